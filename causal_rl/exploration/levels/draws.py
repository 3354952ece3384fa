"""Compiled draws from the laws of level replay. Levels are known here by their place, from 0."""

import math

import numpy as np

from causal_rl.engine.jit import njit
from causal_rl.engine.noise import GOLDEN
from causal_rl.engine.simulation.lanes import VOCABULARY
from causal_rl.exploration.levels.ranking import ranks

KEY, DRAWS, STALEST = range(3)
"""A clock's entries: the noise's key, the draws so far, and the stalest place, which is −1 until it is sought."""
_TICK, _TICKS_A_DRAW = np.uint64(GOLDEN), 2**32 + 1
_uniform = VOCABULARY["uniform"]
_kernel = njit(cache=True, error_model="numpy")
_inlined = njit(cache=True, error_model="numpy", forceinline=True)


@_kernel
def draw_places(
    count: int,
    clock: np.ndarray,
    drawn_at: np.ndarray,
    opening: np.ndarray,
    bounds: tuple[float, float, float],
    power: float,
    by_score: np.ndarray,
    scores: np.ndarray,
    by_disagreement: np.ndarray,
    disagreements: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The places, and what `drawn_at` held for each, so that a draw can be taken back.

    A draw's noise is a hash of its number, so it does not matter how many are asked for at once.
    """
    places, before, size = np.empty(count, np.int64), np.empty(count, np.int64), len(drawn_at)
    envelope = _area(1.5, power) - 1, _area(size + 0.5, power), 2 - _end(_area(2.5, power) - 2.0**-power, power)
    for index in range(count):
        at = clock[KEY] + clock[DRAWS] * _TICKS_A_DRAW
        law = _noise(at)
        if clock[DRAWS] < len(opening):
            place = opening[clock[DRAWS]]
        elif law < bounds[0]:
            place = _at_rank(_zipf(at + 2, power, size, envelope) - 1, by_score, scores, at + 1)
        elif law < bounds[1]:
            place = _at_rank(_zipf(at + 2, power, size, envelope) - 1, by_disagreement, disagreements, at + 1)
        elif law < bounds[2]:
            place = _by_staleness(at + 1, clock, drawn_at)
        else:
            place = int(_noise(at + 1) * size)
        clock[DRAWS] += 1
        places[index], before[index], drawn_at[place] = place, drawn_at[place], clock[DRAWS]
        if place == clock[STALEST]:
            clock[STALEST] = -1
    return places, before


@_inlined
def _noise(at: int) -> float:
    return _uniform(np.uint64(at) * _TICK)


@_inlined
def _at_rank(rank: int, order: np.ndarray, scores: np.ndarray, at: int) -> int:
    """Any of the levels that tie there."""
    score = scores[order[rank]]
    if scores[order[rank - 1]] == score or scores[order[(rank + 1) % len(order)]] == score:
        first, end = ranks(order, scores, np.full(2, score), np.arange(2) * len(order))
        rank = first + int(_noise(at) * (end - first))
    return order[rank]


@_inlined
def _zipf(at: int, power: float, size: int, envelope: tuple[float, float, float]) -> int:
    """P(k) ∝ k^−power for k from 1 to ``size``, by rejection and inversion. A table would be searched out of the cache.

    The `_area` from k − ½ to k + ½ is at least k^−power, and a point in that much of its upper end is accepted.
    ``envelope`` holds the least and most area to draw, and how far below k a point is accepted for every k.
    """
    least, most, slack = envelope
    while True:
        area = least + _noise(at) * (most - least)
        point = _end(area, power)
        rank = max(1, int(min(point, size) + 0.5))
        if rank == 1 or rank - point <= slack or area >= _area(rank + 0.5, power) - math.pow(rank, -power):
            return rank
        at += 1


@_inlined
def _area(end: float, power: float) -> float:
    """∫ x^−power dx, from 1."""
    return math.log(end) if power == 1 else math.expm1((1 - power) * math.log(end)) / (1 - power)


@_inlined
def _end(area: float, power: float) -> float:
    """The inverse of `_area`."""
    return math.exp(area if power == 1 else math.log1p(max((1 - power) * area, -1.0)) / (1 - power))


@_inlined
def _by_staleness(at: int, clock: np.ndarray, drawn_at: np.ndarray) -> int:
    """By rejection, against the age of the stalest level."""
    if clock[STALEST] < 0:
        clock[STALEST] = 0
        for place in range(len(drawn_at)):
            if drawn_at[place] < drawn_at[clock[STALEST]]:
                clock[STALEST] = place
    most = clock[DRAWS] - drawn_at[clock[STALEST]]
    while True:
        place = int(_noise(at) * len(drawn_at))
        if _noise(at + 1) * most <= clock[DRAWS] - drawn_at[place]:
            return place
        at += 2


@_kernel
def take_back(count: int, places: np.ndarray, before: np.ndarray, clock: np.ndarray, drawn_at: np.ndarray) -> None:
    """Undo the last ``count`` of these draws."""
    for index in range(len(places) - 1, len(places) - 1 - count, -1):
        drawn_at[places[index]] = before[index]
        if clock[STALEST] >= 0 and before[index] < drawn_at[clock[STALEST]]:
            clock[STALEST] = places[index]
    clock[DRAWS] -= count
