"""Least-squares temporal differences, w = [Xᵀ(X − γX′)]⁻¹ Xᵀ r, and whether the data determine it.

Two things can leave w open. The visited features may miss a direction (Lyle et al., Observation 2). Or, off-policy,
they may span every direction and the matrix be singular all the same, which the paper's Theorem 2 overlooks. A sample
of a singular matrix is seldom exactly singular, so it is tested against its own sampling error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from causal_rl.errors import QueryError
from causal_rl.exploration.inputs import finite
from causal_rl.exploration.lstd_coverage import ROUNDING, Coverage, System

if TYPE_CHECKING:
    import pandas as pd


class NotCovered(QueryError):
    """The transitions do not determine the weights. ``coverage`` holds the directions that they leave open."""

    coverage: Coverage


@dataclass(frozen=True, eq=False)
class LinearValues:
    """Call it on rows of features for their values. ``covariance`` holds where the true values are linear in them."""

    weights: np.ndarray
    covariance: np.ndarray = field(repr=False)
    coverage: Coverage

    @property
    def stderr(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    def __call__(self, features: ArrayLike) -> np.ndarray:
        rows = finite(features, "features")
        if rows.shape[-1:] != self.weights.shape:
            raise QueryError(
                f"`features` has shape {rows.shape}. Its last axis must hold {len(self.weights)} features."
            )
        return rows @ self.weights

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({"feature": self.coverage.names, "weight": self.weights, "stderr": self.stderr})


def lstd(
    features: ArrayLike,
    rewards: ArrayLike,
    next_features: ArrayLike,
    *,
    discount: float,
    terminated: ArrayLike = False,
    names: Sequence[str] | None = None,
) -> LinearValues:
    """The value of the policy that made these transitions, as weights on the features. Raises `NotCovered`.

    There is a row for each transition, and they may start anywhere. For Q, give the features of each pair and of the
    policy's next pair. A time-out is not ``terminated``: its next features are bootstrapped from like any others.
    """
    system, rewards = System(features, next_features, discount, terminated, names), finite(rewards, "rewards")
    if rewards.shape != (count := len(system.visited),):
        raise QueryError(f"`rewards` has shape {rewards.shape}. Give one for each of the {count:,} transitions.")
    report = system.coverage()
    if len(report.uncovered) or np.isinf(report.condition):
        raise _refusal(report)
    influence = np.linalg.solve(system.matrix, system.visited.T / count)
    weights = influence @ rewards
    errors = rewards - system.differences @ weights
    # Weights that fit every transition exactly are right, however near to singular the matrix is.
    if len(report.singular) and np.abs(errors).max() > ROUNDING * np.abs(rewards).max():
        raise _refusal(report)
    spread = system.basis @ influence * np.sqrt(_error_variances(system.visited, errors))
    return LinearValues(system.basis @ weights, spread @ spread.T, report)


def coverage(
    features: ArrayLike,
    next_features: ArrayLike,
    *,
    discount: float,
    terminated: ArrayLike = False,
    names: Sequence[str] | None = None,
) -> Coverage:
    """What `lstd` would report of these transitions, whether or not they determine the weights."""
    return System(features, next_features, discount, terminated, names).coverage()


def _error_variances(visited: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Each transition's variance, allowing for its pull on the fit. One that is fitted alone takes the others' mean."""
    slack = 1 - (visited**2).sum(axis=1) / len(visited)
    free = slack > np.sqrt(ROUNDING)
    variances = errors**2 / np.where(free, slack, 1)
    return np.where(free, variances, variances[free].mean() if free.any() else np.nan)


def _refusal(report: Coverage) -> NotCovered:
    if len(report.uncovered):
        error = NotCovered(
            f"The transitions cover {report.rank} of {len(report.names)} directions, so they leave the weights open "
            f"along {report.describe(report.uncovered)}. That sum of features is 0 in every transition. Target states "
            "where it is not, or drop a feature."
        )
    else:
        error = NotCovered(
            f"The features have full rank, but Xᵀ(X − γX′) is singular along {report.describe(report.singular)}, or "
            f"too near it to tell ({report.margin:.1f} standard errors away). Collect more transitions, and start more "
            "of them where the policy leads."
        )
    error.coverage = report
    return error
