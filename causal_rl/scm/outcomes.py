"""Discrete laws written out in full, many to a table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Outcomes:
    """Law ``i`` takes ``values[starts[i]:starts[i + 1]]``, in rising order, each with a positive probability.

    ``cut`` bounds the probability that any one law lost with the tail of an unbounded count.
    """

    starts: Integers
    values: np.ndarray
    probabilities: Floats
    cut: float = 0.0

    @classmethod
    def dense(cls, values: np.ndarray, weights: Floats, cut: float = 0.0) -> "Outcomes":
        """From a row of weights for each law. Rows are scaled to sum to one, and zeros are dropped."""
        possible = weights > 0
        starts = np.concatenate([[0], np.cumsum(possible.sum(axis=1))])
        probabilities = (weights / weights.sum(axis=1, keepdims=True))[possible]
        return cls(starts, np.broadcast_to(values, weights.shape)[possible], probabilities, cut)

    @cached_property
    def counts(self) -> Integers:
        return np.diff(self.starts)

    @cached_property
    def cumulative(self) -> Floats:
        """Each law's running total, summed apart from the others' so that no rounding carries over."""
        total = self.probabilities.copy()
        for count in np.unique(self.counts):
            places = self.starts[:-1][self.counts == count, None] + np.arange(count)
            total[places] = np.cumsum(total[places], axis=1)
        return total

    def quantiles(self, laws: Integers, u: Floats) -> np.ndarray:
        """The first value of each given law whose running total reaches ``u``."""
        low, high = self.starts[laws], self.starts[laws + 1] - 1
        for _ in range(int((high - low).max(initial=0)).bit_length()):
            middle = (low + high) >> 1
            above = (self.cumulative[middle] < u) & (low < high)
            low, high = np.where(above, middle + 1, low), np.where(above, high, middle)
        return self.values[low]

    def spread(self, laws: Integers) -> tuple[Integers, Integers]:
        """For every outcome of the given laws: which of them it belongs to, and its place in the table."""
        if len(self.starts) == 2:
            return np.arange(len(laws)).repeat(len(self.values)), np.tile(np.arange(len(self.values)), len(laws))
        return spread(self.starts, laws)

    def expect(self, laws: Integers, of: np.ndarray) -> Floats:
        """The mean of ``of``, which has an entry for each place in the table, under each given law."""
        return np.add.reduceat(self.probabilities * of, self.starts[:-1])[laws]


def spread(starts: np.ndarray, rows: Integers) -> tuple[Integers, Integers]:
    """Walk the chosen rows of a ragged table: each entry's position in ``rows``, and its place in the table."""
    first = starts[rows]
    counts = starts[rows + 1] - first
    source = np.repeat(np.arange(len(rows)), counts)
    return source, np.arange(len(source)) + (first - (np.cumsum(counts) - counts))[source]


def distinct_rows(columns: list[np.ndarray], size: int) -> tuple[Integers, Integers]:
    """One row from each group of equal rows, in rising order of the rows' values, and the group of every row."""
    codes, span = np.zeros(size, np.int64), 1
    for column in columns:
        if np.ndim(column) == 0 or size == 0:
            continue
        if column.dtype.kind == "i" and (width := int(column.max()) - int(column.min()) + 1) <= 4 * size:
            levels = column - column.min()
        else:
            values, levels = np.unique(column, return_inverse=True)
            width = len(values)
        if span * width > 2**62:
            span, codes = size, np.unique(codes, return_inverse=True)[1]
        codes, span = codes * width + levels, span * width
    if span > 8 * size:
        return np.unique(codes, return_index=True, return_inverse=True)[1:]
    chosen = np.full(span, -1)
    chosen[codes] = np.arange(size)
    present = chosen >= 0
    return chosen[present], (np.cumsum(present) - 1)[codes]
