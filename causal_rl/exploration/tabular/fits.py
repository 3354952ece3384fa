"""The values of a learned model."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.solvers import Tables, optimise
from causal_rl.errors import NeverEnds
from causal_rl.exploration.tabular.learned import START, LearnedModel

LARGEST_DISCOUNT = 0.999
"""Targets are picked under no higher a discount, since a half-learned model may have loops that never end."""


@dataclass(frozen=True, eq=False)
class Fit:
    """Flat arrays have an entry for each pair, ``state * actions + action``. A state with no tried pair is worth 0."""

    edges: np.ndarray
    shape: tuple[int, int]
    discount: float

    @classmethod
    def of(cls, model: LearnedModel, states: int, discount: float) -> "Fit":
        edges, actions = model.edges[1 : model.used[0] + 1], model.pairs.shape[1]
        return cls(edges[(edges["pair"] // actions != START) & (edges["times"] > 0)], (states, actions), discount)

    @cached_property
    def visits(self) -> np.ndarray:
        return self.summed(self.edges["times"])

    @property
    def tried(self) -> np.ndarray:
        return self.visits.reshape(self.shape) > 0

    @cached_property
    def tables(self) -> Tables:
        edges, (states, actions) = self.edges, self.shape
        shares, onward = edges["times"] / self.visits[edges["pair"]], edges["state"] != START
        moves = csr_array((shares[onward], (edges["pair"][onward], edges["state"][onward])), (states * actions, states))
        ends = (self.summed(~onward) > 0) | (self.visits == 0)
        return Tables(moves, self.summed(shares * edges["reward"]), ends, actions)

    @cached_property
    def solution(self) -> tuple[np.ndarray, np.ndarray]:
        """V* and a best action, among those tried. At a discount of 1 they may never end, so the others are exits."""
        tables, rows = self.tables, np.arange(len(self.visits)).reshape(self.shape)
        if self.discount < 1:
            rows = np.where(self.tried, rows, rows[:, :1] + self.tried.argmax(axis=1, keepdims=True))
        kept = rows.ravel()
        problem = Tables(tables.transitions[kept], tables.rewards[kept], tables.ends[kept], tables.actions)
        try:
            best = optimise(problem, self.discount)
        except NeverEnds:
            raise NeverEnds(
                "In what has been seen of the environment, some rewards go on for ever, so they have no total at a "
                "discount of 1. Pass a discount below 1, or explore for more steps."
            ) from None
        return best.values, rows[np.arange(len(rows)), best.policy] % self.shape[1]

    @property
    def values(self) -> np.ndarray:
        return self.solution[0]

    @property
    def policy(self) -> np.ndarray:
        return self.solution[1]

    @cached_property
    def q(self) -> np.ndarray:
        return self.tables.backup(self.values, self.discount)

    def summed(self, by_edge: np.ndarray) -> np.ndarray:
        return np.bincount(self.edges["pair"], by_edge, self.shape[0] * self.shape[1]).astype(float)
