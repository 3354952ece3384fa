"""scikit-learn models for mechanisms with continuous parents, and the region in which they have data."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.scm.outcomes import distinct_rows

Predict = Callable[[np.ndarray], np.ndarray]

LEAST_ROWS, MOST_ROWS = 20, 200_000
HELD_OUT = 0.2
MOST_TERMS = 200
WORTH_IT = 0.99
"""A more flexible model must bring the held-out loss down to this share of a plainer one's."""

BEYOND_CHANCE = 15
"""The chi-square that a split must reach, before the spread is taken to differ across it."""

MOST_ANCHORS = 20_000
THINNEST = 0.05
"""However closely the parents are tied together, they are taken to spread by this many of their own sds."""


@dataclass(frozen=True)
class Learner:
    """Tries plain models before flexible ones, unless the user has given one."""

    regressor: Any = None
    classifier: Any = None
    seed: int = 0

    def moments(self, inputs: np.ndarray, values: np.ndarray, rounding: float) -> tuple[Predict, Any, np.ndarray]:
        """The mean, the sd, and held-out residuals in sds. The sd is None if none of those exceeds ``rounding``."""
        from sklearn.tree import DecisionTreeRegressor

        train, test = self.split(len(values))
        fit, errors = self.best_mean(inputs, values, train, test)
        rows = np.concatenate([train, test])
        mean = fit(inputs[rows], values[rows])
        if np.abs(errors).max() <= rounding:
            return mean, None, errors
        unit = float(np.sqrt(np.mean(errors**2)))
        squares = (errors / unit) ** 2
        chance = BEYOND_CHANCE * squares.var() / len(squares)
        tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=50, min_impurity_decrease=chance)
        tree = self._copy(tree).fit(inputs[test], squares)

        def sd(rows: np.ndarray) -> np.ndarray:
            return unit * np.sqrt(tree.predict(rows)) + rounding

        return mean, sd, errors / sd(inputs[test])

    def best_mean(
        self, inputs: np.ndarray, values: np.ndarray, train: np.ndarray, test: np.ndarray
    ) -> tuple[Callable[[np.ndarray, np.ndarray], Predict], np.ndarray]:
        """The way of fitting that does best on the ``test`` rows, and its errors there."""
        width = inputs.shape[1]
        degrees = [1] + [degree for degree in (3, 5) if math.comb(width + degree, degree) <= MOST_TERMS]
        fits = [_polynomial(degree) for degree in degrees] + [self._boosted]
        if self.regressor is not None:
            fits = [lambda x, y: self._copy(self.regressor).fit(x, y).predict]
        best, errors = fits[0], values[test] - fits[0](inputs[train], values[train])(inputs[test])
        for fit in fits[1:]:
            if np.abs(errors).max() <= 1e-12 * np.abs(values).max():
                break
            found = values[test] - fit(inputs[train], values[train])(inputs[test])
            if found @ found < WORTH_IT * (errors @ errors):
                best, errors = fit, found
        return best, errors

    def chances(self, inputs: np.ndarray, labels: np.ndarray) -> Predict:
        """The probability of each of the labels 0, 1, …, all of which occur."""
        from sklearn.ensemble import HistGradientBoostingClassifier
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler
        from sklearn.tree import DecisionTreeClassifier

        train, test = self.split(len(labels))
        train = np.union1d(train, np.unique(labels, return_index=True)[1])
        models = [
            make_pipeline(StandardScaler(), LogisticRegression(C=1e4, max_iter=500)),
            DecisionTreeClassifier(max_leaf_nodes=16, min_samples_leaf=5),
            HistGradientBoostingClassifier(max_depth=3, l2_regularization=1.0, early_stopping=False),
        ]

        def loss(model: Any) -> float:
            found = self._copy(model).fit(inputs[train], labels[train]).predict_proba(inputs[test])
            return float(-np.log(found[np.arange(len(test)), labels[test]] + 1e-6).mean())

        best = self.classifier
        if best is None:
            best = models[np.argmin([loss(model) / WORTH_IT**place for place, model in enumerate(models)])]
        rows = np.union1d(train, test)
        return self._copy(best).fit(inputs[rows], labels[rows]).predict_proba

    def split(self, size: int) -> tuple[np.ndarray, np.ndarray]:
        if size < LEAST_ROWS:
            raise QueryError(f"A mechanism with continuous causes needs {LEAST_ROWS} logged steps, and has {size}.")
        rows = np.random.default_rng(self.seed).permutation(size)[:MOST_ROWS]
        held = int(HELD_OUT * len(rows))
        return rows[held:], rows[:held]

    def _boosted(self, inputs: np.ndarray, values: np.ndarray) -> Predict:
        """Trees on what a line leaves. Alone, they would turn a state that barely moves into a staircase."""
        from sklearn.ensemble import HistGradientBoostingRegressor

        line = _polynomial(1)(inputs, values)
        rest = values - line(inputs)
        unit = float(rest.std()) or 1.0
        trees = self._copy(HistGradientBoostingRegressor(early_stopping=True)).fit(inputs, rest / unit)
        return lambda rows: line(rows) + unit * trees.predict(rows)

    def _copy(self, model: Any) -> Any:
        """An unfitted copy, which never draws from NumPy's global generator."""
        from sklearn.base import clone

        unseeded = [
            name for name, value in model.get_params().items() if name.endswith("random_state") and value is None
        ]
        return clone(model).set_params(**dict.fromkeys(unseeded, self.seed))


def _polynomial(degree: int) -> Callable[[np.ndarray, np.ndarray], Predict]:
    def fit(inputs: np.ndarray, values: np.ndarray) -> Predict:
        from sklearn.linear_model import LinearRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import PolynomialFeatures, StandardScaler

        steps = StandardScaler(), PolynomialFeatures(degree, include_bias=False), LinearRegression()
        return make_pipeline(*steps).fit(inputs, values).predict

    return fit


class Support:
    """The inputs that lie near a logged row with the same discrete values.

    Distance is Mahalanobis's, so an action that only ever followed the state leaves the other actions uncovered.
    Near means half the distance from the mean to the farthest row, or more where the rows lie far apart.
    """

    def __init__(self, inputs: np.ndarray, real: Sequence[bool], seed: int) -> None:
        from scipy.spatial import KDTree

        self.real = np.array(real)
        points = inputs[:, self.real]
        self.centre, scale = points.mean(axis=0), np.maximum(points.std(axis=0), 1e-12)
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov((points - self.centre) / scale, rowvar=False, ddof=0)))
        self.whitening = axes / np.sqrt(np.maximum(variances, THINNEST**2)) / scale[:, None]
        placed = self._placed(inputs)
        extent = np.linalg.norm(placed[:, : self.real.sum()], axis=1).max()
        # One row from each small cell keeps the tails, which a random sample would lose.
        anchors = placed[distinct_rows(list(np.rint(4 * placed).T), len(placed))[0]]
        self.tree = KDTree(np.random.default_rng(seed).permutation(anchors)[:MOST_ANCHORS])
        gaps = self.tree.query(self.tree.data[:2000], k=[2], distance_upper_bound=2 * extent + 1)[0]
        self.radius = max(extent / 2, 2 * np.quantile(np.append(gaps[np.isfinite(gaps)], 0), 0.9), 0.5)

    def covers(self, rows: np.ndarray) -> np.ndarray:
        return np.isfinite(self.tree.query(self._placed(rows), distance_upper_bound=self.radius)[0])

    def _placed(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack([(rows[:, self.real] - self.centre) @ self.whitening, 1e6 * rows[:, ~self.real]])
