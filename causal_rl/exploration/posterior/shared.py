"""A posterior over Q-values in which pairs inform one another through their features."""

import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from causal_rl.errors import QueryError
from causal_rl.exploration.inputs import finite, generator_from
from causal_rl.exploration.posterior.laws import Belief, Returns
from causal_rl.exploration.posterior.model import Regression, fit_guide
from causal_rl.exploration.posterior.tables import QTables

FEWEST_PAIRS = 3
MOST_WORK = 10**9
"""Pairs times the square of the features."""

VARIANCE_STEP = 0.1


class _Conditional(NamedTuple):
    """Given one draw of the sds, the weights are ``mean`` + ``root`` · Normal, and deviations have sd ``deviation``."""

    mean: np.ndarray
    root: np.ndarray
    deviation: float


class SharedPosterior(QTables):
    """Q = intercept + features · weights + a deviation for each pair, from `QPosterior.share`.

    How large weights and deviations tend to be is inferred variationally, and given that the rest is exact. Features
    that fit badly therefore widen the intervals, and well-observed pairs keep their own averages. The tables treat
    each pair's posterior as Normal, and `sample` keeps the correlations between pairs.
    """

    def __init__(self, returns: Returns, separate: Belief, features: ArrayLike, name: str, seed: int | None) -> None:
        self._returns, self.name = copy.deepcopy(returns), name
        self._design, self._feature_scales = _standardised(features, returns.count.shape)
        seen = returns.count.ravel() > 0
        if seen.sum() < FEWEST_PAIRS:
            raise QueryError(f"Sharing needs returns from {FEWEST_PAIRS} pairs, and has {seen.sum()}. Observe more.")
        self._noise = separate.noise
        with np.errstate(divide="ignore"):
            average, variance = returns.average.ravel(), (self._noise**2 / returns.count).ravel()
        self._shift, self._scale = average[seen].mean(), np.sqrt(average[seen].var() + variance[seen].mean())
        self._average, self._variance = (average - self._shift) / self._scale, variance / self._scale**2
        fitted = variance if np.isinf(separate.freedom).all() else _variances_by_count(returns, self._noise)
        regression = _compressed(self._design[seen], self._average[seen], fitted[seen] / self._scale**2)
        self._conditionals = [_Conditional(*draw) for draw in fit_guide(regression, generator_from(seed))]
        self._marginal = self._moments()

    @property
    def weights(self) -> np.ndarray:
        """The posterior mean of each feature's weight, in the units that the features came in."""
        return np.mean([each.mean[1:] for each in self._conditionals], axis=0) * self._scale / self._feature_scales

    @property
    def deviation(self) -> float:
        """The posterior mean of the sd of what the features leave unexplained in Q."""
        return float(np.mean([each.deviation for each in self._conditionals]) * self._scale)

    def __repr__(self) -> str:
        count = self._returns.count
        return (
            f"SharedPosterior({self.name}: {len(self._feature_scales):,} features, fitted on "
            f"{np.count_nonzero(count):,} of {count.size:,} pairs; deviation {self.deviation:.2g})"
        )

    def _belief(self) -> Belief:
        return copy.deepcopy(self._marginal)

    def _draw(self, draws: int, generator: np.random.Generator) -> np.ndarray:
        tables, chosen = np.empty((draws, len(self._design))), generator.integers(len(self._conditionals), size=draws)
        for index, (mean, root, deviation) in enumerate(self._conditionals):
            count, own = np.count_nonzero(chosen == index), self._own_share(deviation)
            linear = (mean + generator.standard_normal((count, len(mean))) @ root.T) @ self._design.T
            jitter = deviation * np.sqrt(1 - own) * generator.standard_normal(linear.shape)
            tables[chosen == index] = own * self._average + (1 - own) * linear + jitter
        return (self._shift + self._scale * tables).reshape(draws, *self._noise.shape)

    def _own_share(self, deviation: float) -> np.ndarray:
        """How far each pair's Q leans from the linear part to its own average."""
        return deviation**2 / (deviation**2 + self._variance)

    def _moments(self) -> Belief:
        means, variances, shape = [], [], self._noise.shape
        for mean, root, deviation in self._conditionals:
            own = self._own_share(deviation)
            means.append(own * self._average + (1 - own) * (self._design @ mean))
            variances.append((1 - own) ** 2 * ((self._design @ root) ** 2).sum(axis=1) + (1 - own) * deviation**2)
        centre = self._shift + self._scale * np.mean(means, axis=0).reshape(shape)
        variance = self._scale**2 * (np.mean(variances, axis=0) + np.var(means, axis=0)).reshape(shape)
        return Belief(centre, self._noise, self._noise**2 / variance, np.full(shape, np.inf))


def _standardised(features: ArrayLike, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """A row for each pair, with an intercept and then features of mean 0 and sd 1, and the sds that they had."""
    table = finite(features, "features")
    if table.ndim != 3 or table.shape[:2] != shape or not table.size:
        raise QueryError(
            f"`features` has shape {table.shape}. It must be [state, action, feature]: ({shape[0]}, {shape[1]}, d)."
        )
    if table.size * table.shape[2] > MOST_WORK:
        raise QueryError(
            f"{table.shape[2]:,} features on {shape[0] * shape[1]:,} pairs are too many: pairs × features² may be up "
            f"to {MOST_WORK:,}. Use fewer features."
        )
    rows = table.reshape(-1, table.shape[2])
    scales = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), np.inf)
    return np.column_stack([np.ones(len(rows)), (rows - rows.mean(axis=0)) / scales]), scales


def _variances_by_count(returns: Returns, noise: np.ndarray) -> np.ndarray:
    """The sampling variance of each average, from the returns of all pairs that have about as many.

    The deviation is what sampling variance leaves unexplained, so that variance must be unbiased. A pair's own is not:
    it leans on the pooled noise, which would pass the deviations of quiet pairs off as noise.
    """
    count = np.maximum(returns.count.ravel(), 1)
    classes = np.log2(np.maximum(count, 2)).astype(int)
    squares, freedom = np.bincount(classes, returns.squares.ravel()), np.bincount(classes, count - 1)
    return (squares[classes] + noise.ravel() ** 2) / (freedom[classes] + 1) / count


def _compressed(design: np.ndarray, average: np.ndarray, variance: np.ndarray) -> Regression:
    """Pairs whose variances are within a tenth of each other are pooled, so that fitting does not slow as they grow.

    Rotating a pool's rows keeps its likelihood, and leaves all but a few of them zero.
    """
    pools, rows = np.round(np.log(variance) / VARIANCE_STEP), np.column_stack([design, average])
    parts = []
    for pool in np.unique(pools):
        members = pools == pool
        kept = np.pad(np.linalg.qr(rows[members], mode="r"), ((0, 1), (0, 0)))
        repeats = np.append(np.ones(len(kept) - 1), members.sum() - len(kept) + 1)
        parts.append((kept[:, :-1], kept[:, -1], np.full(len(kept), variance[members].mean()), repeats))
    return Regression(*map(np.concatenate, zip(*parts, strict=True)))
