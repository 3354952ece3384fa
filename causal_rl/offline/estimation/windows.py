"""How near a logged continuous action must be to count as the wanted one."""

import numpy as np
from scipy.special import ndtr, ndtri

from causal_rl.offline.estimation.stages import Stage

NORMAL_IQR = 1.349
CROWDED = 1.5
"""A window is crowded if it spans this many times the normal scores that it would on normal actions."""
FEWEST_IN_A_WINDOW = 20


def window(stage: Stage) -> np.ndarray:
    """For each row, the distance to either side of the wanted action.

    It is σ n^(-1/4), so that its bias falls faster than the interval shrinks. Where the actions crowd together or come
    to an end, the outcome can turn on a finer scale than σ, and the window spans only n^(-1/4) in normal scores. Where
    most of the actions in it are the wanted one exactly, as with a dose of zero, only those count.
    """
    if stage.taken.discrete:
        return np.zeros(stage.rows)
    logged, step = np.sort(stage.taken.values), stage.rows**-0.25
    spread = np.subtract(*np.quantile(logged, [0.75, 0.25])) / NORMAL_IQR
    widths = np.full(stage.rows, min(spread or np.inf, logged.std()) * step)
    if not stage.relative:
        centres = stage.wanted.values.clip(logged[0], logged[-1])
        # It stops just short of the action that it reaches, which may be a heap such as the untreated.
        narrow = np.maximum(np.nextafter(_reach(logged, centres, step), 0), _to_hold_enough(logged, centres))
        widths = np.where(_reach(logged, centres, CROWDED * step) <= widths, np.minimum(narrow, widths), widths)
    distances = np.abs(stage.taken.values - stage.wanted.values)
    return np.zeros(stage.rows) if 2 * np.sum(distances == 0) > np.sum(distances <= widths) else widths


def _reach(logged: np.ndarray, centres: np.ndarray, step: float) -> np.ndarray:
    """The distance to the nearer of the two sorted actions that lie ``step`` normal scores from each centre."""
    rows = len(logged)
    ranks = (np.searchsorted(logged, centres, "left") + np.searchsorted(logged, centres, "right")) / 2
    scores = ndtri(ranks / rows)
    below = np.ceil(rows * ndtr(scores - step)).astype(int) - 1
    above = np.floor(rows * ndtr(scores + step)).astype(int)
    return np.minimum(centres - logged[below], logged[above] - centres)


def _to_hold_enough(logged: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """The distance from each centre that takes in its `FEWEST_IN_A_WINDOW` nearest sorted actions."""
    count = min(FEWEST_IN_A_WINDOW, len(logged))
    first = np.searchsorted((logged[:-count] + logged[count:]) / 2, centres)
    return np.maximum(centres - logged[first], logged[first + count - 1] - centres)
