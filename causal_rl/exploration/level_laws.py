"""The two laws that level replay mixes. Neither looks at every level on every draw.

Levels are known here by their place, from 0.
"""

from bisect import bisect_left, bisect_right
from random import Random

import numpy as np

_SPARE_RANKS = 8
"""How many times deeper than a draw needs the scores are sorted, so that later draws need no sorting."""


class Ranking:
    """P(level) ∝ rank^(−1 / temperature), where the highest score has rank 1. Levels that tie share their ranks."""

    def __init__(self, size: int, temperature: float) -> None:
        self.scores = np.zeros(size)
        weights = np.arange(1.0, size + 1) ** (-1 / temperature)
        self._by_rank = weights / weights.sum()
        self._cumulative = np.unique(self._by_rank.cumsum()).tolist()
        self._leaders = self._keys = np.empty(0)

    def assign(self, places: int | slice | np.ndarray, scores: float | np.ndarray) -> None:
        self.scores[places] = scores
        self._leaders = self._leaders[:0]

    def draw(self, random: Random) -> int:
        rank = bisect_left(self._cumulative, random.random() * self._cumulative[-1])
        if rank >= len(self._leaders):
            self._sort(_SPARE_RANKS * rank + 1)
        key = self._keys[rank]
        return self._leaders.item(random.randrange(bisect_left(self._keys, key), bisect_right(self._keys, key)))

    def probabilities(self) -> np.ndarray:
        _, tie, sizes = np.unique(-self.scores, return_inverse=True, return_counts=True)
        return (np.add.reduceat(self._by_rank, sizes.cumsum() - sizes) / sizes)[tie]

    def _sort(self, count: int) -> None:
        """Put the best ``count`` levels in order, with any that tie with them. Most draws need only the very best."""
        count = min(count, len(self.scores))
        least = self.scores.max() if count == 1 else np.partition(self.scores, -count)[-count]
        leaders = np.flatnonzero(self.scores >= least)
        self._leaders = leaders[np.argsort(-self.scores[leaders], kind="stable")]
        self._keys = -self.scores[self._leaders]


class Staleness:
    """P(level) ∝ the number of draws since it was last drawn."""

    def __init__(self, drawn_at: np.ndarray) -> None:
        """``drawn_at`` holds the number, from 1, of each level's latest draw, or 0."""
        self.drawn_at, self.draws = drawn_at, int(drawn_at.max())
        self._stalest: int | None = None

    def mark(self, place: int) -> None:
        self.draws += 1
        self.drawn_at[place] = self.draws
        if place == self._stalest:
            self._stalest = None

    def draw(self, random: Random) -> int:
        """By rejection, against the stalest level."""
        if self._stalest is None:
            self._stalest = int(self.drawn_at.argmin())
        most = self.draws - self.drawn_at.item(self._stalest)
        while True:
            place = random.randrange(len(self.drawn_at))
            if random.random() * most <= self.draws - self.drawn_at.item(place):
                return place

    def probabilities(self) -> np.ndarray:
        ages = self.draws - self.drawn_at
        return ages / ages.sum() if ages.any() else np.ones(1)
