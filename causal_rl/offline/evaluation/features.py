"""A smooth basis over continuous and discrete columns: a quadratic in them, and Gaussian bumps."""

from collections.abc import Collection

import numpy as np

from causal_rl.engine.columns import Columns

FEWEST_BUMPS, BUMPS_ON_A_LINE, MOST_BUMPS = 6, 16, 120
GROWTH = 0.4
"""The number of bumps is the number of rows to this power."""
MOST_CROSSED = 10
"""Beyond this many columns, their products are left out."""
SAMPLE = 4000
WIDTH = 3.0
"""A bump's standard deviation, in usual distances from a centre to its nearest neighbour."""
RIDGE = 1e-3


class Basis:
    """Fitted to ``columns``, for regressions on about ``rows`` rows. Those named in ``text`` are one-hot."""

    def __init__(self, columns: Columns, text: Collection[str], rows: int, seed: int, most: int = MOST_BUMPS) -> None:
        from scipy.spatial import KDTree
        from sklearn.cluster import kmeans_plusplus

        self._levels = {name: np.unique(column) if name in text else None for name, column in columns.items()}
        size = len(next(iter(columns.values())))
        sample = np.random.default_rng(seed).choice(size, min(size, SAMPLE), replace=False)
        points = self._points({name: column[sample] for name, column in columns.items()})
        self._mean, self._scale = points.mean(axis=0), np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), 1)
        points = np.unique((points - self._mean) / self._scale, axis=0)
        most = min(most, MOST_BUMPS, BUMPS_ON_A_LINE * points.shape[1] ** 2, len(points))
        count = min(max(int(rows**GROWTH), FEWEST_BUMPS), most)
        self._centres = kmeans_plusplus(points, count, random_state=seed % 2**32)[0]
        self._width = WIDTH * np.median(KDTree(self._centres).query(self._centres, [2])[0])
        crossed = points.shape[1] if points.shape[1] <= MOST_CROSSED else 0
        self._pairs = np.triu_indices(crossed)
        self.size = 1 + points.shape[1] + len(self._pairs[0]) + count

    def __call__(self, columns: Columns) -> np.ndarray:
        from scipy.spatial.distance import cdist

        points = (self._points(columns) - self._mean) / self._scale
        bumps = np.exp(np.maximum(cdist(points, self._centres, "sqeuclidean") / (-2 * self._width**2), -50))
        return np.column_stack(
            [np.ones(len(points)), points, points[:, self._pairs[0]] * points[:, self._pairs[1]], bumps]
        )

    def _points(self, columns: Columns) -> np.ndarray:
        parts = [
            columns[name] if levels is None else columns[name][:, None] == levels
            for name, levels in self._levels.items()
        ]
        return np.column_stack(parts).astype(float)


def whitening(gram: np.ndarray) -> np.ndarray:
    """The map that makes features with this Gram matrix orthonormal, so that a regression on them is one product."""
    sizes, directions = np.linalg.eigh(gram)
    return directions / np.sqrt(np.maximum(sizes, 0) + RIDGE)


def action_probabilities(features: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """The logging policy, as ``[row, action]``, by logistic regression of the actions ``taken``, numbered from 0."""
    from sklearn.linear_model import LogisticRegression

    if not taken.any():
        return np.ones((len(taken), 1))
    classifier = LogisticRegression(solver="newton-cholesky" if taken.max() < 8 else "newton-cg", C=10)
    return classifier.fit(features, taken).predict_proba(features)
