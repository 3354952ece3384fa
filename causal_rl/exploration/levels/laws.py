"""The two laws that level replay mixes. Neither looks at every level on every draw.

Levels are known here by their place, from 0.
"""

from bisect import bisect_left, bisect_right
from random import Random
from typing import Any

import numpy as np

_SPARE_RANKS = 32
"""How much further down than a draw needs the leaders are sought, so that later draws need no search."""


class Ranking:
    """P(level) ∝ rank^(−1 / temperature), where the highest score has rank 1. Levels that tie share their ranks.

    Only the leaders are ever sorted: the levels that score at least a bar, which moves when they are too few or many.
    """

    def __init__(self, size: int, temperature: float) -> None:
        self.scores = np.zeros(size)
        weights = np.arange(1.0, size + 1) ** (-1 / temperature)
        self._by_rank = weights / weights.sum()
        self._cumulative = np.unique(self._by_rank.cumsum()).tolist()
        self._bar, self._leaders = np.inf, np.empty(0, np.int64)
        self._keys = np.empty(0)
        """Minus the leaders' scores while they are in order, and otherwise empty."""
        self._at_rank: dict[int, np.ndarray] = {}

    def assign(self, places: np.ndarray, scores: Any) -> None:
        """No place may be listed twice."""
        outsiders = places[self.scores[places] < self._bar]
        self.scores[places] = scores
        contenders = np.concatenate([self._leaders, outsiders])
        self._leaders = contenders[self.scores[contenders] >= self._bar]
        self._keys, self._at_rank = self._keys[:0], {}

    def draw(self, random: Random) -> int:
        rank = bisect_left(self._cumulative, random.random() * self._cumulative[-1])
        if rank not in self._at_rank:
            if rank >= len(self._keys):
                self._sort(rank)
            key = self._keys[rank]
            self._at_rank[rank] = self._leaders[bisect_left(self._keys, key) : bisect_right(self._keys, key)]
        tied = self._at_rank[rank]
        return tied.item(random.randrange(len(tied)))

    def probabilities(self) -> np.ndarray:
        _, tie, sizes = np.unique(-self.scores, return_inverse=True, return_counts=True)
        return (np.add.reduceat(self._by_rank, sizes.cumsum() - sizes) / sizes)[tie]

    def _sort(self, rank: int) -> None:
        wanted = min(4 * rank + _SPARE_RANKS, len(self.scores))
        if not rank < len(self._leaders) <= 4 * wanted:
            self._bar = np.partition(self.scores, -wanted)[-wanted]
            self._leaders = np.flatnonzero(self.scores >= self._bar)
        self._leaders = self._leaders[np.lexsort((self._leaders, -self.scores[self._leaders]))]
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
