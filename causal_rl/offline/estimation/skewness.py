"""Wilson's score interval, carried over to any rare or skewed outcome.

If the truth is δ beyond the estimate on the side of the outcome's long tail, the logs held too few of the large values
that make up the variance, which is then stderr² + growth × δ. The end of the interval solves δ² = z² × that variance.
"""

import numpy as np

from causal_rl.offline.estimation.stages import Scores

NEARLY_NORMAL = 0.2
"""The skewness of a mean below which the normal interval serves. This is Cochran's rule, and about 25 rare events."""


def variance_growth(scores: Scores, outcome: np.ndarray, sign: int, z: float) -> float:
    """The variance gained for each unit that the truth lies above the estimate, or below it if ``sign`` is -1.

    The outcome's moments under the plan take in one made-up row, for the event that the plan's rows may have missed. It
    is a 1 or a 0 for a binary outcome, and otherwise as far out as any row of the table is from its fitted value.
    """
    weights = scores.weights[-1] if scores.weights else np.ones(len(outcome))
    if not weights.any():
        return 0.0
    total, squares = weights.sum(), weights @ weights
    mean, effective_rows = weights @ outcome / total, total**2 / squares
    surprises = np.array([0, 1]) - mean if is_binary(outcome) else scores.residuals
    deviations, missed = sign * (outcome - mean), np.max(sign * surprises)
    second, third = (weights @ deviations**power / total + missed**power / effective_rows for power in (2, 3))
    if third <= NEARLY_NORMAL * second**1.5 * np.sqrt(effective_rows):
        return 0.0
    # The variance comes from the heavy rows, so they set the worth of one more event.
    heavy_rows = total * squares / np.sum(weights**3)
    return float(third / second / (heavy_rows + z**2))


def score_margin(stderr: float, growth: float, z: float) -> float:
    shift = z**2 * growth / 2
    return float(shift + np.hypot(shift, z * stderr))


def is_binary(outcome: np.ndarray) -> bool:
    return bool(((outcome == 0) | (outcome == 1)).all())
