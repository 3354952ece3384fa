"""The mixture of laws that picks a level. Levels are known here by their place, from 0."""

import numpy as np

from causal_rl.engine.noise import stream
from causal_rl.exploration.levels.draws import DRAWS, draw_places, take_back
from causal_rl.exploration.levels.ranking import Ranking

_STEEPEST = 1000.0
"""At this power, the second rank already has no chance."""
_BLOCKS, _LONGEST_BLOCK = 3, 128
_UNSORTED = np.empty(0, np.int32)


class Laws:
    """``shares`` are those of draws by score, by disagreement, by staleness, and uniformly.

    A rank has weight rank^(−1 / temperature), and a level's staleness is the number of draws since its last. Unless
    all draws are uniform, ``first_pass`` comes before them.

    A call costs more than its draws. So those between two updates are made ahead, in a few blocks, and any that are
    left over are taken back. That changes no draw.
    """

    def __init__(
        self, levels: np.ndarray, temperature: float, shares: tuple[float, float, float, float], seed: int
    ) -> None:
        self._levels, size = levels, len(levels)
        self.by_score, self.by_disagreement = Ranking(size), Ranking(size)
        self._shares, self._bounds = shares, tuple((np.cumsum(shares)[:3] / np.cumsum(shares)[3]).tolist())
        self._power = min(1 / temperature, _STEEPEST)
        key = stream(f"levels {seed}")
        self.load([key], np.random.default_rng(key).permutation(size), np.zeros(size, np.int64))

    def load(self, entropy: list[int], first_pass: np.ndarray, drawn_at: np.ndarray) -> None:
        self.entropy, self.first_pass, self._drawn_at = entropy, first_pass, drawn_at
        self._opening = first_pass if any(self._shares[:3]) else first_pass[:0]
        self._clock = np.array([stream(str(entropy)) >> 2, drawn_at.max(), -1], np.int64)
        self._ahead: list[int] = []
        self._places = self._before = first_pass[:0]
        self._block, self._updated_at = 0, self.draws

    @property
    def draws(self) -> int:
        return self._clock.item(DRAWS) - len(self._ahead)

    @property
    def drawn_at(self) -> np.ndarray:
        """The number, from 1, of each level's latest draw, or 0."""
        self._take_back()
        return self._drawn_at

    def draw(self, count: int) -> list[int]:
        """Levels, not their places."""
        if count > len(self._ahead):
            self._draw_ahead(max(count, self._block))
        levels = self._ahead[:count]
        del self._ahead[:count]
        return levels

    def assign(self, places: np.ndarray, scores: np.ndarray, disagreements: np.ndarray) -> None:
        """``places`` must rise."""
        self._take_back()
        self._block, self._updated_at = min((self.draws - self._updated_at) // _BLOCKS, _LONGEST_BLOCK), self.draws
        self.by_score.assign(places, scores)
        self.by_disagreement.assign(places, disagreements)

    def probabilities(self) -> np.ndarray:
        size, ages = len(self.drawn_at), self.draws - self.drawn_at
        if self.draws < len(self._opening):
            return (self.drawn_at == 0) / (size - self.draws)
        uniform, weights = np.full(size, 1 / size), np.arange(1.0, size + 1) ** -self._power
        ranked = [ranking.probabilities(weights / weights.sum()) for ranking in (self.by_score, self.by_disagreement)]
        return np.dot(self._shares, [*ranked, ages / ages.sum() if ages.any() else uniform, uniform])

    def _draw_ahead(self, count: int) -> None:
        self._take_back()
        replays, score, disagreement = self.draws + count > len(self._opening), self.by_score, self.by_disagreement
        self._places, self._before = draw_places(
            count,
            self._clock,
            self._drawn_at,
            self._opening,
            self._bounds,
            self._power,
            score.order if replays and self._shares[0] else _UNSORTED,
            score.scores,
            disagreement.order if replays and self._shares[1] else _UNSORTED,
            disagreement.scores,
        )
        self._ahead = self._levels[self._places].tolist()

    def _take_back(self) -> None:
        if self._ahead:
            take_back(len(self._ahead), self._places, self._before, self._clock, self._drawn_at)
            self._ahead = []
