"""Turns rollouts into a score for each level, across the cuts between rollouts."""

import numpy as np

from causal_rl.engine.jit import njit
from causal_rl.errors import QueryError


class Episodes:
    """Levels are given by name and returned by their place in ``levels``."""

    def __init__(self, levels: np.ndarray) -> None:
        self._levels, self._sorter = levels, np.argsort(levels)
        self.unfinished = np.empty((0, 4))
        """For each copy's episode in progress: its level's place, its steps, and the sums of its two measures."""

    def place(self, level: int) -> int:
        whole = isinstance(level, int | np.integer) and 0 <= level < 2**63
        if not whole or (place := _place(self._levels, self._sorter, int(level))) < 0:
            raise QueryError(f"Level {level} is not a training level. Report only those that are.")
        return place

    def finish(
        self, levels: np.ndarray, advantages: np.ndarray, ended: np.ndarray, disagreements: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The places, rising, of levels on which an episode ended, and the two means of the latest such episode."""
        copies = levels.shape[1]
        running = self.unfinished.copy() if len(self.unfinished) == copies else np.zeros((copies, 4))
        keys, means, fault = _tally(self._levels, self._sorter, levels, advantages, ended, disagreements, running)
        if fault >= 0:
            self.place(levels.item(fault))
            if not (np.isfinite(advantages).all() and np.isfinite(disagreements).all()):
                raise QueryError("The rollout's advantages and disagreements must be finite, and some are not.")
            raise QueryError("A copy changes level within an episode. `ended` must mark each episode's last step.")
        self.unfinished = running
        return _latest(keys, levels.size, means, keys.argsort())


@njit(cache=True)
def _place(known: np.ndarray, sorter: np.ndarray, level: int) -> int:
    """−1 for an unknown level. Levels are most often a range, which needs no search."""
    if 0 <= level - known[0] < len(known) and known[level - known[0]] == level:
        return level - known[0]
    low, high = 0, len(known) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if known[sorter[middle]] < level else (low, middle)
    return sorter[low] if known[sorter[low]] == level else -1


@njit(cache=True)
def _tally(
    known: np.ndarray,
    sorter: np.ndarray,
    levels: np.ndarray,
    advantages: np.ndarray,
    ended: np.ndarray,
    disagreements: np.ndarray,
    running: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each episode's key and means, and the index of a faulty entry or −1. Keys rise with place, and then with time."""
    steps, copies = levels.shape
    keys, means, count = np.empty(levels.size, np.int64), np.empty((levels.size, 2)), 0
    for copy in range(copies):
        place, length, error, spread = int(running[copy, 0]), running[copy, 1], running[copy, 2], running[copy, 3]
        level = levels[0, copy]
        for step in range(steps):
            if step == 0 or ended[step - 1, copy]:
                level = levels[step, copy]
                found = _place(known, sorter, level)
                if found != place:
                    place, length, error, spread = found, 0.0, 0.0, 0.0
            length, error, spread = length + 1, error + abs(advantages[step, copy]), spread + disagreements[step, copy]
            if place < 0 or levels[step, copy] != level or not np.isfinite(error + spread):
                return keys, means, step * copies + copy
            if ended[step, copy]:
                keys[count] = place * levels.size + (step + 1) * copies - 1 - copy
                means[count, 0], means[count, 1] = error / length, spread / length
                count, length, error, spread = count + 1, 0.0, 0.0, 0.0
        running[copy, 0], running[copy, 1], running[copy, 2], running[copy, 3] = place, length, error, spread
    return keys[:count], means, -1


@njit(cache=True)
def _latest(
    keys: np.ndarray, span: int, means: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    kept, scores, disagreements, count = np.empty(len(order), np.int64), np.empty(len(order)), np.empty(len(order)), 0
    for episode in order:
        count += count == 0 or kept[count - 1] != keys[episode] // span
        kept[count - 1] = keys[episode] // span
        scores[count - 1], disagreements[count - 1] = means[episode, 0], means[episode, 1]
    return kept[:count], scores[:count], disagreements[:count]
