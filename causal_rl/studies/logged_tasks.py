"""Models whose exact values are known, with policies to log them by and policies to ask about."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete, Space

from causal_rl.bridges.arrays import from_arrays
from causal_rl.scm.distributions import Bernoulli, Categorical, Normal
from causal_rl.scm.model import CausalMDP

WARD_STRENGTH = 2
"""The odds of treatment are 2 for a frail patient and ½ for another, against 1 for both together."""
DOCTOR = Bernoulli(lambda frail: 2 / 3 if frail else 1 / 3)


def ward() -> CausalMDP:
    """Treatment helps. A patient is frail on half the days, which hurts more, and which only the doctor sees."""

    def course(health: int, treat: int, frail: int) -> list[float]:
        better = 0.55 + 0.15 * treat - 0.45 * frail
        chances = [0.0] * 4
        chances[min(health + 1, 3)] += better
        chances[max(health - 1, 0)] += 1 - better
        return chances

    table = np.array([[[course(health, treat, frail) for frail in (0, 1)] for treat in (0, 1)] for health in range(4)])
    return CausalMDP(
        state={"health": Discrete(4)},
        action={"treat": Discrete(2)},
        initial={"health": Categorical([0.25] * 4)},
        step={
            "frail": Bernoulli(0.5),
            "next_health": Categorical(lambda health, treat, frail: table[health, treat, frail]),
            "reward": lambda next_health: next_health / 3,
        },
        horizon=10,
    )


def _pendulum(action: Space, push: Callable[[float], float]) -> CausalMDP:
    """A noisy pendulum, paid for hanging still. ``push`` is what an action adds to its speed."""
    reals = Box(-np.inf, np.inf, ())
    return CausalMDP(
        state={"angle": reals, "speed": reals},
        action={"action": action},
        initial={"angle": Normal(0, 1), "speed": Normal(0, 0.5)},
        step={
            "next_angle": Normal(lambda angle, speed: 0.7 * angle + 0.4 * speed, 0.3),
            "next_speed": Normal(
                lambda angle, speed, action: 0.6 * speed - 0.3 * math.sin(2 * angle) + push(action), 0.3
            ),
            "reward": Normal(lambda angle, speed: math.cos(angle) - 0.3 * speed**2, 0.3),
        },
        discount=0.9,
    )


def other_tasks() -> dict[str, tuple[CausalMDP, Any, Any]]:
    """For each of the estimators that do not count: a model, a logging policy and a target."""
    lasting = CausalMDP(
        state={"ill": Discrete(2), "frail": Discrete(2)},
        action={"action": Discrete(2)},
        initial={"ill": 1, "frail": Bernoulli(0.4)},
        step={
            "next_ill": Bernoulli(lambda frail, action: 0.4 + 0.5 * frail - 0.3 * action),
            "next_frail": lambda frail, next_ill: frail * next_ill,
            "reward": lambda next_ill: 1 - next_ill,
        },
        observe=["ill"],
        horizon=4,
    )
    switch = _pendulum(Discrete(2), lambda action: 0.6 * action - 0.3)
    dial = _pendulum(Box(-np.inf, np.inf, ()), lambda action: 0.4 * math.tanh(action))
    return {
        "continuous state": (switch, Bernoulli(0.5), lambda angle, speed: int(angle + speed < 0)),
        "continuous action": (dial, Normal(0, 1), Normal(lambda angle: -0.5 * angle, 0.3)),
        "hidden state": (lasting, Bernoulli(lambda ill: 0.6 if ill else 0.3), lambda ill: ill),
    }


@dataclass(frozen=True, eq=False)
class RandomTask:
    """``logging`` and ``target`` are probabilities, as ``[state, action]``."""

    model: CausalMDP
    logging: np.ndarray
    target: np.ndarray


def random_task(seed: int, discount: float = 1.0, departure: float = 1.0) -> RandomTask:
    """3 to 10 states and 2 to 4 actions, each of which is logged at least half as often as by chance.

    The target leaves the logging policy for one fixed action in each state, with the chance ``departure``.
    """
    generator = np.random.default_rng(seed)
    states, actions = int(generator.integers(3, 11)), int(generator.integers(2, 5))
    model = from_arrays(
        generator.dirichlet(np.full(states, 0.5), (states, actions)),
        generator.random((states, actions, states)),
        initial=generator.dirichlet(np.ones(states)),
        discount=discount,
    )
    logging = (generator.dirichlet(np.ones(actions), states) + 1 / actions) / 2
    fixed = np.eye(actions)[generator.integers(actions, size=states)]
    return RandomTask(model, logging, departure * fixed + (1 - departure) * logging)


def weighted_importance_sampling(logs: pd.DataFrame, task: RandomTask, horizon: int) -> float:
    """The weighted per-decision estimate, with the true logging policy, from sorted episodes of one length."""
    ratios = (task.target / task.logging)[logs["state"], logs["action"]].reshape(-1, horizon).cumprod(axis=1)
    means = (ratios * logs["reward"].to_numpy().reshape(-1, horizon)).sum(axis=0) / ratios.sum(axis=0)
    return float(means @ task.model.discount ** np.arange(horizon))
