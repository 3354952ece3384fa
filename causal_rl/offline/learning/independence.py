"""Tests of conditional independence that hold their level on sparse tables and deterministic mechanisms."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from causal_rl.scm.outcomes import distinct_rows

LEAST_STRATUM = 4


def stratified_chi_square(first: np.ndarray, second: np.ndarray, strata: np.ndarray, weights: np.ndarray) -> float:
    """The p-value of Pearson's statistic summed over ``strata``, or NaN if no stratum varies in both variables.

    Degrees of freedom mean little where most cells are empty. The null law is instead a gamma with the statistic's
    exact mean and variance under shuffles within strata (Haldane and Dawson).
    """
    sizes = np.bincount(strata, weights)
    (first, kept), (second, also) = (_pooled(column, strata, weights, sizes) for column in (first, second))
    first, second, strata, weights = (column[kept & also] for column in (first, second, strata, weights))
    if not len(strata):
        return np.nan
    n = np.bincount(strata, weights, len(sizes))
    margins, levels, inverses = [], [], []
    for column in (first, second):
        chosen, groups = distinct_rows([strata, column], len(strata))
        totals = np.bincount(groups, weights)
        margins.append(totals[groups])
        levels.append(np.bincount(strata[chosen], minlength=len(n)))
        inverses.append(np.bincount(strata[chosen], 1 / totals, len(n)))
    chosen, cells = distinct_rows([strata, first, second], len(strata))
    ratios = np.bincount(cells, weights) ** 2 / (margins[0] * margins[1])[chosen]
    pearson = n * (np.bincount(strata[chosen], ratios, len(n)) - 1)

    telling = (levels[0] > 1) & (levels[1] > 1) & (n >= LEAST_STRATUM)
    n, counts, inverse = n[telling], np.array(levels)[:, telling], np.array(inverses)[:, telling]
    even, uneven = (counts - 1) * (n - counts) / (n - 1), (n * inverse - counts**2) / (n - 2)
    mean = np.sum((counts - 1).prod(axis=0) * n / (n - 1))
    variance = np.sum(2 * n / (n - 3) * (even - uneven).prod(axis=0) + n**2 / (n - 1) * uneven.prod(axis=0))
    if variance < 1e-9:
        return np.nan
    return float(stats.gamma.sf(pearson[telling].sum(), mean**2 / variance, scale=variance / mean))


def _pooled(
    column: np.ndarray, strata: np.ndarray, weights: np.ndarray, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A stratum's rare values as one, and the rows that are then not rare. Two rare values that meet prove nothing."""

    def common(values: np.ndarray) -> np.ndarray:
        groups = distinct_rows([strata, values], len(values))[1]
        return np.bincount(groups, weights)[groups] ** 2 >= sizes[strata]

    pooled = np.where(common(column), column, -1)
    return pooled, common(pooled)


def residual_covariance(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> float:
    """The p-value that some pair of residuals has a mean product other than zero, by Bonferroni's bound."""
    products = [one * other for one in first for other in second]
    scores = [abs(item.mean()) / item.std() * np.sqrt(len(item)) for item in products if item.std() > 0]
    return min(1.0, 2 * len(scores) * float(stats.norm.sf(max(scores)))) if scores else np.nan
