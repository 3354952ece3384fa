"""What every method works with: the Bellman operator T, and how far arithmetic on it can be trusted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from causal_rl.engine.solvers.tables import Tables

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]
Goal = Callable[[Floats], float]  # The residual max|TV − V| to aim for, given the values so far.

SMALL = 2000  # Up to this many states, a direct solve is over before Numba would have loaded.
FAR = 128  # A move over more indices than this is no step on a small grid.
NOTHING = np.empty(0)


def size(values: Floats) -> float:
    """max|V|."""
    return float(max(values.max(initial=0), -values.min(initial=0)))


class Candidate(NamedTuple):
    """Values, the row chosen in each state, an error bound, and the number of steps over which errors add up."""

    values: Floats
    rows: Integers
    bound: float
    horizon: float


@dataclass(frozen=True)
class Accuracy:
    """The error of one backup, and the error wanted of the answer, as functions of the scale max|V|."""

    rounding: float
    truncation: float
    largest_reward: float
    tolerance: float | None

    @classmethod
    def of(cls, tables: Tables, tolerance: float | None = None) -> Self:
        """A sum of k products errs by k roundoffs; the discount, the reward and a residual add a few more.

        Rounding is monotone, so a huge cost on an action that is not the best does not reach the maximum.
        """
        longest_row = int(np.diff(tables.transitions.indptr).max(initial=0))
        return cls((longest_row + 4) * 2.0**-53, tables.truncation, tables.largest_reward, tolerance)

    @property
    def relative(self) -> float:
        """How fast ``slack`` grows with the scale."""
        return self.rounding + 2 * self.truncation

    def slack(self, scale: float) -> float:
        return self.relative * scale + 2 * self.truncation * self.largest_reward

    def wanted(self, scale: float, horizon: float) -> float:
        """The tolerance. By default it gives way to rounding, though never beyond three digits, and to truncation."""
        if self.tolerance is not None:
            return self.tolerance
        relative = min(max(1e-9, 16 * self.rounding * horizon), 1e-3)
        return relative * scale + 16 * self.truncation * (self.largest_reward + scale) * horizon


@dataclass(frozen=True, eq=False)
class Problem:
    """State ``s`` chooses among rows ``first[s]`` to ``first[s + 1]``, so a policy is one row for each state."""

    transitions: csr_array
    rewards: Floats
    ends: Flags
    first: Integers
    discount: float

    @classmethod
    def of(cls, tables: Tables, discount: float) -> Self:
        first = np.arange(0, len(tables.rewards) + 1, tables.actions)
        return cls(tables.transitions, tables.rewards, tables.ends, first, discount)

    @property
    def states(self) -> int:
        return len(self.first) - 1

    @property
    def large(self) -> bool:
        return self.states > SMALL

    @cached_property
    def owners(self) -> Integers:
        """The state that each row belongs to."""
        return np.repeat(np.arange(self.states, dtype=self.transitions.indices.dtype), np.diff(self.first))

    @property
    def arrays(self) -> tuple[Any, ...]:
        """The problem as the kernels take it. Unsigned indices spare Numba its test for negative ones."""
        indices = (self.first, self.transitions.indptr, self.transitions.indices)
        return *(each.view(f"u{each.itemsize}") for each in indices), self.transitions.data, self.rewards, self.discount

    def backup(self, values: Floats) -> Floats:
        """Q = r + γ P V, for each row."""
        return self.rewards + self.discount * (self.transitions @ values)

    def best(self, scores: Floats, tie: float = 0.0) -> tuple[Floats, Integers]:
        """The highest score among each state's rows, and the first row that comes within ``tie`` of it."""
        highest = np.maximum.reduceat(scores, self.first[:-1])
        good = np.flatnonzero(~(scores < (highest - tie)[self.owners]))
        return highest, good[np.searchsorted(good, self.first[:-1])]

    def greedy(self, values: Floats, tie: float = 0.0, q: Floats = NOTHING) -> tuple[Floats, Integers]:
        """TV, and a policy that comes within ``tie`` of it. The same pass fills ``q``, if one is given."""
        if not self.large:
            scores = self.backup(values)
            q[:] = scores[: len(q)]
            return self.best(scores, tie)
        from causal_rl.engine.solvers import kernels

        highest, rows = np.empty(self.states), np.empty(self.states, dtype=np.intp)
        kernels.greedy(self.arrays, values, tie, highest, rows, q)
        return highest, rows

    def best_rewards(self) -> Floats:
        if not self.large:
            return self.best(self.rewards)[0]
        from causal_rl.engine.solvers import kernels

        return kernels.best_rewards(self.arrays)

    def following(self, rows: Integers) -> Self:
        """The Markov chain of a policy."""
        if len(rows) == len(self.rewards):
            return self
        return replace(
            self,
            transitions=self.transitions[rows],
            rewards=self.rewards[rows],
            ends=self.ends[rows],
            first=np.arange(self.states + 1),
        )

    @cached_property
    def local(self) -> bool:
        """Whether neighbouring states move to neighbouring states, as on a grid, judged by a sample."""
        successors = self.transitions.indices
        return len(np.unique(successors[len(successors) // 2 :][:512] // 16)) < 100

    @cached_property
    def factorable(self) -> bool:
        """Whether a chain's LU factors stay sparse. Many moves to far indices fill them in, even in a small one."""
        if self.large:
            return self.narrow
        moves = self.transitions
        distances = np.abs(moves.indices - np.repeat(self.owners, np.diff(moves.indptr)))
        return int(np.count_nonzero(distances > FAR)) < 1.5 * max(self.states, 2 * FAR)

    @cached_property
    def narrow(self) -> bool:
        """Whether every move is to a state with a nearby index, which makes LU factors cheap."""
        from causal_rl.engine.solvers import kernels

        return kernels.within_band(self.arrays, 32)
