"""A basis over continuous and discrete columns: a quadratic in them, Gaussian bumps, and a spline in each."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from causal_rl.engine.columns import Columns, take
from causal_rl.offline.evaluation.coding import FEW_LEVELS

FEWEST_BUMPS, BUMPS_ON_A_LINE, MOST_BUMPS = 6, 16, 120
GROWTH = 0.4
"""The number of bumps is the number of rows to this power."""
MOST_CROSSED = 10
"""Beyond this many columns, their products are left out."""
SAMPLE = 4000
WIDTH = 3.0
"""A bump's standard deviation, in usual distances from a centre to its nearest neighbour."""
RIDGE = 1e-3
MOST_KNOTS, KNOT_GROWTH = 15, 0.3
LONG_TAIL = 2.0
"""A column is ranked if one of its tails is this many times as long as a normal law's with the same quartiles."""
TAIL, QUARTILE = 2.576, 0.674
"""The normal scores of the 99.5th and the 75th percentile."""
SCORES = np.linspace(-4, 4, 33)


@dataclass(frozen=True, eq=False)
class Ranking:
    """Takes ``values`` to their normal ``scores``, so that a long tail does not squeeze most rows into one bump."""

    values: np.ndarray
    scores: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray) -> "Ranking | None":
        """None for a column that is well spread as it is."""
        from scipy.special import ndtr

        least, lower, median, upper, most = np.quantile(column, ndtr([-TAIL, -QUARTILE, 0, QUARTILE, TAIL]))
        if max(most - median, median - least) <= LONG_TAIL * TAIL * (upper - lower) / (2 * QUARTILE):
            return None
        values, ties = np.unique(np.quantile(column, ndtr(SCORES), method="nearest"), return_inverse=True)
        return cls(values, np.bincount(ties, SCORES) / np.bincount(ties))

    def __call__(self, column: np.ndarray) -> np.ndarray:
        return np.interp(column, self.values, self.scores)


class Basis:
    """Fitted to ``columns``, for regressions on about ``rows`` rows. Those named in ``text`` are one-hot.

    The first ``coarse`` features make a smaller basis, with half of the bumps and no splines. A ranked column also
    enters as it is, which keeps lines exact and shows when a point is far outside the logs.
    """

    def __init__(
        self,
        columns: Columns,
        text: Collection[str],
        rows: int,
        seed: int,
        most: int = MOST_BUMPS,
        splines: bool = False,
    ) -> None:
        from scipy.spatial import KDTree
        from sklearn.cluster import kmeans_plusplus

        self._levels = {name: np.unique(column) if name in text else None for name, column in columns.items()}
        size = len(next(iter(columns.values())))
        chosen = np.random.default_rng(seed).choice(size, min(size, SAMPLE), replace=False)
        sample = take(columns, chosen)
        varied = [name for name in columns if name not in text and len(np.unique(sample[name])) > FEW_LEVELS]
        self._rankings = {name: ranking for name in varied if (ranking := Ranking.of(columns[name]))}
        points = self._points(sample)
        self._mean, self._scale = points.mean(axis=0), np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
        self._axes = points.shape[1] - len(self._rankings)
        points = np.unique(((points - self._mean) / self._scale)[:, : self._axes], axis=0)
        count = min(
            max(int(rows**GROWTH), FEWEST_BUMPS), most, MOST_BUMPS, BUMPS_ON_A_LINE * self._axes**2, len(points)
        )
        self._centres = kmeans_plusplus(points, count, random_state=seed % 2**32)[0]
        self._width = WIDTH * np.median(KDTree(self._centres).query(self._centres, [2])[0])
        self._pairs = np.triu_indices(self._axes if self._axes <= MOST_CROSSED else 0)

        knots = min(int(rows**KNOT_GROWTH), MOST_KNOTS, min(most, MOST_BUMPS) // max(len(varied), 1)) if splines else 0
        shares, self._knots = np.arange(1, knots + 1) / (knots + 1), {}
        for name in varied:
            column = self._ranked(name, columns[name])
            self._knots[name] = np.unique(np.quantile(column, shares)), column.std()
        quadratic = 1 + len(self._mean) + len(self._pairs[0])
        self.coarse = quadratic + count // 2
        self.size = quadratic + count + sum(len(places) for places, _ in self._knots.values())

    def __call__(self, columns: Columns) -> np.ndarray:
        from scipy.spatial.distance import cdist

        points = (self._points(columns) - self._mean) / self._scale
        distances = cdist(points[:, : self._axes], self._centres, "sqeuclidean")
        bumps = np.exp(np.maximum(distances / (-2 * self._width**2), -50))
        hinges = [
            np.maximum(self._ranked(name, columns[name])[:, None] - places, 0) / scale
            for name, (places, scale) in self._knots.items()
        ]
        return np.column_stack(
            [np.ones(len(points)), points, points[:, self._pairs[0]] * points[:, self._pairs[1]], bumps, *hinges]
        )

    def _ranked(self, name: str, column: np.ndarray) -> np.ndarray:
        return self._rankings[name](column) if name in self._rankings else column

    def _points(self, columns: Columns) -> np.ndarray:
        parts = [
            self._ranked(name, columns[name]) if levels is None else columns[name][:, None] == levels
            for name, levels in self._levels.items()
        ]
        return np.column_stack([*parts, *(columns[name] for name in self._rankings)]).astype(float)


def whitening(gram: np.ndarray) -> np.ndarray:
    """The map that makes features with this Gram matrix orthonormal, so that a regression on them is one product.

    It is triangular, so the first few that it gives span the first few that it takes.
    """
    sizes, directions = np.linalg.eigh(gram)
    return np.linalg.inv(np.linalg.qr((directions * np.sqrt(np.maximum(sizes, 0) + RIDGE)).T, mode="r"))


def action_probabilities(features: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The logging policy, as ``[row, action]``, by logistic regression of the actions ``taken``, numbered from 0."""
    from sklearn.linear_model import LogisticRegression

    if not taken.any():
        return np.ones((len(taken), 1))
    classifier = LogisticRegression(solver="newton-cholesky" if taken.max() < 8 else "newton-cg", C=10)
    return classifier.fit(features, taken).predict_proba(features)
