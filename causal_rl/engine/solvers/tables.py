"""A finite decision problem as sparse arrays: what the enumerator writes and the solvers read."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class Tables:
    """Row ``state * actions + action`` describes one pair. A Markov chain is the case of one action.

    ``transitions`` holds the probability of going on to each state, so a row sums to one less the probability of
    terminating. It stores no zeros, but a row may be unsorted and may name a successor twice. ``ends`` marks the rows
    that can terminate. ``rewards`` are expectations. ``truncation`` bounds the probability, in any one row, that was
    moved by cutting the tail of an unbounded count, and ``largest_reward`` bounds the size of any single reward.
    """

    transitions: csr_array
    rewards: NDArray[np.float64]
    ends: NDArray[np.bool_]
    actions: int = 1
    truncation: float = 0.0
    largest_reward: float = 0.0

    @property
    def states(self) -> int:
        return self.transitions.shape[1]

    def backup(self, values: NDArray[np.float64], discount: float) -> NDArray[np.float64]:
        """Q = r + γ P V, as ``[state, action]``."""
        return (self.rewards + discount * (self.transitions @ values)).reshape(-1, self.actions)
