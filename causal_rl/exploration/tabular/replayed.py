"""The settings of the model-free strategies."""

import math
from dataclasses import dataclass
from typing import get_args

import numpy as np

from causal_rl.errors import QueryError, require_choice
from causal_rl.exploration.tabular.chance import Chance
from causal_rl.exploration.tabular.delayed import ATTEMPT, CLOCK, DelayedQ
from causal_rl.exploration.tabular.learned import START
from causal_rl.exploration.tabular.learners import Estimate, Strategy, Task
from causal_rl.exploration.tabular.model_free import MEMORY, PAIR, Bonus, Ensemble, Switch
from causal_rl.scm.domains import as_count

MOST_MEMBERS = 100
RING = 2**18
"""How many of the latest transitions a replay buffer holds."""


@dataclass(frozen=True, kw_only=True)
class ModelFree(Strategy):
    """The defaults are Algorithm 1 with its repairs: shared data, the sd as the bonus, and an optimistic Q_H.

    Members start as Normal(``initial``, ``prior_sd``). Each step's ``backups`` are divided among the tables.
    """

    members: int = 5
    initial: float = 0.0
    prior_sd: float = 0.1
    shared: bool = True
    bonus: Bonus = "sd"
    optimism: float = 1.0
    reach: float = 0.9
    switch: Switch = "value"
    threshold: float = 0.001
    epsilon: float = 0.0
    backups: int = 12
    decay: float = 0.7

    def __post_init__(self) -> None:
        require_choice(self.bonus, "bonus", Bonus)
        require_choice(self.switch, "switch", Switch)
        if self.bonus == "none" and self.switch != "at_once":
            raise QueryError('With bonus="none" there is nothing to target. Set a bonus, or switch="at_once".')
        if as_count(self.members, "members", 1) > MOST_MEMBERS:
            raise QueryError(f"An ensemble has at most {MOST_MEMBERS} members, not {self.members:,}.")
        as_count(self.backups, "backups", 1)
        self.require("initial", -np.inf)
        for name in ("prior_sd", "optimism", "threshold"):
            self.require(name, 0)
        for name, most in (("reach", 0.999), ("epsilon", 1), ("decay", 1)):
            self.require(name, 0, most)

    def explorer(self, task: Task) -> Ensemble:
        members = int(self.members)
        tables, rings = members + (self.bonus != "none"), 1 if self.shared else members
        q = np.random.default_rng(task.seed).normal(self.initial, self.prior_sd, (task.states, tables, task.actions))
        q[:, members:] = self.optimism / (1 - self.reach) if self.optimism else np.abs(q[:, members:] - self.initial)
        q[START] = 0
        return Ensemble(
            q,
            np.zeros((task.states, task.actions), PAIR),
            np.zeros((rings, RING), MEMORY),
            np.zeros(rings, np.int64),
            np.zeros(1, np.int64),
            Chance.seeded(task.seed),
            members,
            max(int(self.backups) // tables - 1, 0),
            get_args(Bonus).index(self.bonus),
            get_args(Switch).index(self.switch),
            self.threshold,
            self.epsilon,
            self.decay,
            task.discount,
            self.reach,
        )

    def estimate(self, explorer: Ensemble, task: Task) -> Estimate:
        return Estimate.greedy(explorer.q[: task.states, : explorer.members].mean(axis=1))


@dataclass(frozen=True, kw_only=True)
class Delayed(Strategy):
    """``samples`` is the paper's m and ``slack`` its ε₁. Values start at ``largest_reward`` / (1 − discount)."""

    samples: int = 5
    slack: float = 1e-4
    largest_reward: float = 1.0

    def __post_init__(self) -> None:
        as_count(self.samples, "samples", 1)
        self.require("slack", 0)
        self.require("largest_reward", -np.inf)

    def explorer(self, task: Task) -> DelayedQ:
        if task.discount == 1:
            raise QueryError("Delayed Q-learning starts from largest_reward / (1 − discount). Pass a discount below 1.")
        shape = task.states, task.actions
        q, chance = np.full(shape, self.largest_reward / (1 - task.discount)), Chance.seeded(task.seed)
        attempts, clock = np.zeros(shape, ATTEMPT), np.zeros(1, CLOCK)
        return DelayedQ(q, attempts, clock, chance, int(self.samples), self.slack, task.discount)

    def estimate(self, explorer: DelayedQ, task: Task) -> Estimate:
        return Estimate.greedy(explorer.q[: task.states].copy())


def pac_samples(states: int, actions: int, discount: float, accuracy: float, risk: float) -> int:
    """The m that Delayed Q-learning's guarantee asks for: ln(3SA(1 + SAκ)/δ) / 2ε₁²(1 − γ)², with δ the ``risk``."""
    step, pairs = accuracy * (1 - discount) ** 2 / 9, states * actions
    return math.ceil(math.log(3 * pairs * (1 + pairs / step) / risk) / (2 * step**2))
