"""Imitation tasks whose true causes are known: an environment, an expert, and features that mislead."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TransformAction

from causal_rl.bridges.environment import to_gymnasium
from causal_rl.envs.car import TOP_SPEED, mountain_car
from causal_rl.envs.confounders import LeakedAction, NoiseFeatures, PreviousActions, Shuffled
from causal_rl.errors import QueryError, suggestion
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.recording import record
from causal_rl.scm.distributions import Bernoulli, Normal, Uniform
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import DoLike
from causal_rl.studies.experts import balance_pole, drive_car, raise_pendulum, regulate, swing_car

MOST_LAGS = 3
GUSTS = 0.5


@dataclass(frozen=True)
class Task:
    """The expert reads ``causes``. A mask is right if it keeps those in ``needed`` and drops all ``confounders``.

    Every name is one of ``demonstrations.groups``. ``twins`` are those whose status no data can decide without an
    expert to ask: features that determine one another, of which some are causes.
    """

    env: gymnasium.Env
    demonstrations: Demonstrations
    expert: Callable[[np.ndarray], Any]
    features: tuple[str, ...]
    causes: tuple[str, ...]
    needed: tuple[str, ...]
    confounders: tuple[str, ...]
    noise: tuple[str, ...]
    twins: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Recipe:
    """``causes`` and ``needed`` are places in the plain observation.

    The confounders are previous actions or, given ``flip``, a leak of the expert's action that is that often random.
    """

    env: Callable[[], gymnasium.Env]
    expert: Callable[[np.ndarray], Any]
    causes: tuple[int, ...]
    needed: tuple[int, ...]
    start: Callable[[np.random.Generator], dict[str, Any]] | None = None
    flip: float | None = None


def _car() -> gymnasium.Env:
    return to_gymnasium(mountain_car())


def _gusty_pendulum() -> gymnasium.Env:
    """Gusts keep pushing it off the top, so that the demonstrations show how the expert brings it back."""
    env = gymnasium.make("Pendulum-v1")
    return TransformAction(env, lambda torque: torque + env.np_random.normal(0, GUSTS), env.action_space)


def _room() -> gymnasium.Env:
    """A room to keep near 20 degrees, where it costs to switch the heater. ``heating`` is the previous action."""
    room = CausalMDP(
        state={"degrees": Box(-np.inf, np.inf, ()), "heating": Discrete(2)},
        action={"heat": Discrete(2)},
        initial={"degrees": Uniform(15, 25), "heating": Bernoulli(0.5)},
        step={
            "next_degrees": Normal(lambda degrees, heat: degrees + 0.05 * (10 + 20 * heat - degrees), 0.15),
            "next_heating": lambda heat: heat,
            "reward": lambda degrees, heat, heating: -0.05 * (degrees - 20) ** 2 - (heat != heating),
        },
        time_limit=100,
    )
    return to_gymnasium(room)


def _scattered(generator: np.random.Generator) -> dict[str, Any]:
    """De Haan et al.'s starts for the car's demonstrations: x ~ U(−1, 0.5), and v ~ N(0, 0.07²) clipped."""
    velocity = np.clip(generator.normal(0, TOP_SPEED), -TOP_SPEED, TOP_SPEED)
    return {"do": {"position": generator.uniform(-1, 0.5), "velocity": float(velocity)}}


TASKS = {
    "mountain-car": _Recipe(_car, drive_car, causes=(0, 1), needed=(1,), start=_scattered),
    "mountain-car-swing": _Recipe(_car, swing_car, causes=(1,), needed=(1,), start=_scattered),
    "cartpole": _Recipe(partial(gymnasium.make, "CartPole-v1"), balance_pole, causes=(0, 1, 2, 3), needed=(2, 3)),
    "pendulum": _Recipe(partial(gymnasium.make, "Pendulum-v1"), raise_pendulum, causes=(0, 1, 2), needed=(0, 1, 2)),
    "pendulum-gusts": _Recipe(_gusty_pendulum, raise_pendulum, causes=(0, 1, 2), needed=(0, 1, 2)),
    "thermostat": _Recipe(_room, regulate, causes=(0, 1), needed=(0, 1), flip=0.2),
}
TASKS["mountain-car-leak"] = replace(TASKS["mountain-car"], flip=0)


def make_task(name: str, features: int, seed: int, *, transitions: int | None = None) -> Task:
    """The task's own features, then its confounders, then noise, all in an order drawn from ``seed``.

    The demonstrations have 1,000 transitions, or de Haan et al.'s 300 where there are three features.
    """
    if name not in TASKS:
        raise QueryError(f"There is no task `{name}`. {suggestion(name, TASKS)}")
    recipe = TASKS[name]
    plain = recipe.env()
    size = gymnasium.spaces.flatdim(plain.observation_space)
    if features <= size:
        raise QueryError(f"`{name}` has {size} features of its own. Ask for more, to leave room for a confounder.")
    confounded = _confounded(plain, recipe, features, recipe.expert)
    names, env = list(confounded.feature_names), _padded(confounded, features, seed)
    places = [env.feature_names.index(own) for own in names[:size]]

    def expert(observation: np.ndarray) -> Any:
        return recipe.expert(observation[places])

    return Task(
        _padded(_confounded(plain, recipe, features), features, seed),
        record(env, expert, transitions=transitions or (300 if features == 3 else 1000), seed=seed, start=recipe.start),
        expert,
        features=tuple(env.feature_names),
        causes=tuple(names[place] for place in recipe.causes),
        needed=tuple(names[place] for place in recipe.needed),
        confounders=tuple(names[size:]),
        noise=tuple(feature for feature in env.feature_names if feature not in names),
    )


def car_from(name: str, start: DoLike, features: int, seed: int, time_limit: int | None = None) -> gymnasium.Env:
    """The environment of one of the car's tasks, with ``start`` as its own start."""
    car = _Started(to_gymnasium(mountain_car(), time_limit=time_limit), start)
    return _padded(_confounded(car, TASKS[name], features), features, seed)


class _Started(gymnasium.Wrapper):
    """Unlike a `do` on the model, this start gives way to a `do` that is passed to ``reset``."""

    def __init__(self, env: gymnasium.Env, start: DoLike) -> None:
        super().__init__(env)
        self.start = start

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(seed=seed, options=options or {"do": self.start})


def _confounded(
    env: gymnasium.Env, recipe: _Recipe, features: int, leaking: Callable[[np.ndarray], Any] | None = None
) -> PreviousActions | LeakedAction:
    if recipe.flip is not None:
        return LeakedAction(env, leaking, recipe.flip)
    return PreviousActions(env, min(features - gymnasium.spaces.flatdim(env.observation_space), MOST_LAGS))


def _padded(env: PreviousActions | LeakedAction, features: int, seed: int) -> Shuffled:
    spare = features - len(env.feature_names)
    return Shuffled(NoiseFeatures(env, spare) if spare else env, seed)
