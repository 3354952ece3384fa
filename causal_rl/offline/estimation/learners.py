"""The default models, and one way to fit any scikit-learn model for a conditional mean."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin, clone, is_classifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from causal_rl.errors import QueryError

SMOOTH_ROWS = 50_000
"""Rows enough to fit a smooth model or to choose among models, and the rows predicted at a time."""
FEWEST_TO_BOOST = 100
FEWEST_IN_A_CLASS = 10
MOST_INTERACTING = 12
KNOTS = (0.1, 0.3, 0.5, 0.7, 0.9)
REACH = 3.0
BOOSTING = {"max_iter": 300, "max_leaf_nodes": 15, "early_stopping": True, "n_iter_no_change": 5}

Predictor = Callable[[np.ndarray], np.ndarray]


class Curves(TransformerMixin, BaseEstimator):
    """Standardised features, their products, and a broken line in each.

    The products are those of every pair or, among many features, those with the first, which is the treatment where
    there is one. Their factors stop at `REACH` standard deviations, so that an outlier is not squared.
    """

    def fit(self, features: np.ndarray, target: Any = None) -> "Curves":
        self.scaler_ = StandardScaler().fit(features)
        scaled = self.scaler_.transform(features)
        self.knots_ = [
            (place, knot)
            for place, column in enumerate(scaled.T)
            for knot in np.unique(np.quantile(column, KNOTS, method="nearest"))
            if column.min() < knot < column.max()
        ]
        return self

    def transform(self, features: np.ndarray) -> np.ndarray:
        scaled = self.scaler_.transform(features)
        held, count = scaled.clip(-REACH, REACH), scaled.shape[1]
        products = [held[:, [first]] * held[:, first:] for first in range(count if count <= MOST_INTERACTING else 1)]
        bends = [np.maximum(scaled[:, [place]] - knot, 0) for place, knot in self.knots_]
        return np.hstack([scaled, *products, *bends])


class LayeredRegressor(RegressorMixin, BaseEstimator):
    """A line, then `Curves` on what it leaves, then boosted trees on what they leave.

    Linear data are fitted as well as by a line, since the later layers are shrunk or stopped where they do not help.
    """

    def __init__(self, random_state: int | None = None) -> None:
        self.random_state = random_state

    def fit(self, features: np.ndarray, target: np.ndarray) -> "LayeredRegressor":
        line = make_pipeline(StandardScaler(), LinearRegression())
        curves = make_pipeline(Curves(), RidgeCV(np.logspace(-2, 6, 9)))
        trees = HistGradientBoostingRegressor(**BOOSTING, random_state=self.random_state)
        layers = [(line, None), (curves, SMOOTH_ROWS), (trees, None)][: 3 if len(target) >= FEWEST_TO_BOOST else 2]
        # Boosting stops at an absolute tolerance, so the target is brought to a known scale.
        self.scale_, self.layers_ = target.std(), []
        residual = target / self.scale_
        for layer, rows in layers:
            self.layers_.append(layer.fit(features[:rows], residual[:rows]))
            residual = residual - _in_blocks(layer.predict, features)
        return self

    def predict(self, features: np.ndarray) -> np.ndarray:
        return self.scale_ * sum(layer.predict(features) for layer in self.layers_)


def chosen_classifier(features: np.ndarray, labels: np.ndarray, generator: np.random.Generator) -> Any:
    """Whichever does best on held-out rows of a logistic line, logistic `Curves` and boosted trees."""
    line, curves = (
        make_pipeline(step, LogisticRegression(solver="newton-cholesky")) for step in (StandardScaler(), Curves())
    )
    trees = HistGradientBoostingClassifier(**BOOSTING, l2_regularization=1.0)
    rows = generator.permutation(len(labels))[:SMOOTH_ROWS]
    held, kept = np.split(rows, [len(rows) // 4])
    if len(kept) < FEWEST_TO_BOOST or min(labels[kept].sum(), (1 - labels[kept]).sum()) < FEWEST_IN_A_CLASS:
        return line

    def loss(model: Any) -> float:
        return log_loss(
            labels[held], fit_mean(model, features[kept], labels[kept], generator)(features[held]), labels=[0, 1]
        )

    return min([line, curves, trees], key=loss)


def require_model(model: Any, name: str) -> None:
    if isinstance(model, type) or not all(hasattr(model, method) for method in ("fit", "predict", "get_params")):
        raise QueryError(f"{name} must be a scikit-learn model, such as LinearRegression(), not {model!r:.80}.")
    if is_classifier(model) and not hasattr(model, "predict_proba"):
        raise QueryError(f"{name} gives no probabilities. Wrap it in CalibratedClassifierCV, or choose another.")


def fit_mean(model: Any, features: np.ndarray, target: np.ndarray, generator: np.random.Generator) -> Predictor:
    """Fits a seeded copy of ``model`` for E[target | features].

    A classifier is given labels drawn with the probabilities ``target``, which have the same mean.
    """
    if classifies := is_classifier(model):
        target = (generator.random(len(target)) < target).astype(int)
    if not features.shape[1] or target.min() == target.max():
        return lambda at: np.full(len(at), target.mean())
    model = clone(model)
    unseeded = [name for name, value in model.get_params().items() if name.endswith("random_state") and value is None]
    model.set_params(**{name: int(generator.integers(2**31)) for name in unseeded}).fit(features, target)
    predict = (lambda block: model.predict_proba(block)[:, 1]) if classifies else model.predict
    return lambda at: _in_blocks(predict, at)


def _in_blocks(predict: Predictor, features: np.ndarray) -> np.ndarray:
    starts = range(0, len(features), SMOOTH_ROWS)
    return np.concatenate([np.ravel(predict(features[start : start + SMOOTH_ROWS])) for start in starts])
