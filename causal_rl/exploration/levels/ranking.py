"""Keeps levels in order of score as the scores change. Levels are known here by their place, from 0."""

import numpy as np

from causal_rl.engine.jit import njit


class Ranking:
    """The highest score comes first, and levels that tie are in order of place."""

    def __init__(self, size: int) -> None:
        self.scores = np.zeros(size)
        self._order: np.ndarray | None = None

    @property
    def order(self) -> np.ndarray:
        """The places by rank. They are first sorted when a draw needs them, so until then a new score costs nothing."""
        if self._order is None:
            self._order = np.argsort(-self.scores, kind="stable").astype(np.int32)
        return self._order

    def assign(self, places: np.ndarray, scores: np.ndarray) -> None:
        """``places`` must rise. Each is cut out of the order and put back where it now belongs, all in one pass."""
        if self._order is not None:
            self._order = _reordered(self._order, self.scores, places, scores)
        self.scores[places] = scores

    def load(self, scores: np.ndarray) -> None:
        self.scores, self._order = scores, None

    def probabilities(self, by_rank: np.ndarray) -> np.ndarray:
        """Each level's chance, given each rank's. Levels that tie share their ranks."""
        _, tie, sizes = np.unique(-self.scores, return_inverse=True, return_counts=True)
        return (np.add.reduceat(by_rank, sizes.cumsum() - sizes) / sizes)[tie]


@njit(cache=True)
def ranks(order: np.ndarray, scores: np.ndarray, sought: np.ndarray, places: np.ndarray) -> np.ndarray:
    """How many levels come before each pair of a ``sought`` score and a place.

    The binary searches advance together, so that they wait for memory together.
    """
    found, width = np.zeros(len(places), np.int64), len(order) + 1
    others, theirs = np.empty(len(places), np.uint32), np.empty(len(places))
    while width > 1:
        half = width // 2
        for search in range(len(places)):
            others[search] = order[np.uint64(found[search] + half - 1)]
        for search in range(len(places)):
            theirs[search] = scores[others[search]]
        for search in range(len(places)):
            tied = theirs[search] == sought[search]
            found[search] += half * ((theirs[search] > sought[search]) | (tied & (others[search] < places[search])))
        width -= half
    return found


@njit(cache=True)
def _reordered(order: np.ndarray, scores: np.ndarray, places: np.ndarray, new: np.ndarray) -> np.ndarray:
    old = scores[places]
    were, will_be = np.argsort(-old, kind="mergesort"), np.argsort(-new, kind="mergesort")
    leaving = ranks(order, scores, old[were], places[were])
    return _spliced(order, leaving, ranks(order, scores, new[will_be], places[will_be]), places[will_be])


@njit(cache=True)
def _spliced(order: np.ndarray, leaving: np.ndarray, arriving: np.ndarray, places: np.ndarray) -> np.ndarray:
    """``order`` without the ranks ``leaving``, and with ``places`` put before the ranks ``arriving``. Both rise."""
    spliced, read, left, arrived = np.empty(len(order), order.dtype), 0, 0, 0
    for _ in range(2 * len(places) + 1):
        leaves = leaving[left] if left < len(places) else len(order)
        arrives = arrived < len(places) and arriving[arrived] <= leaves
        stop = arriving[arrived] if arrives else leaves
        source, target = order[read:stop], spliced[read + arrived - left :]
        for index in range(len(source)):
            target[index] = source[index]
        if arrives:
            target[len(source)] = places[arrived]
            read, arrived = stop, arrived + 1
        else:
            read, left = stop + 1, left + 1
    return spliced
