"""The g-formula, inverse weighting and the doubly robust estimator, with fitted models.

With f the outcome at the last stage, and the next stage's Q at its wanted action before that, each stage fits
Q(h, a) = E[f | h, a] and a weight w, the density of (h, a) under the plan over that in the logs. The g-formula is the
mean of the first Q, weighting is the mean of the last w times the outcome, and the doubly robust estimate adds
Σ w (f − Q) to the g-formula.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.offline.estimation.columns import Column, cells_of, features
from causal_rl.offline.estimation.learners import LayeredRegressor, chosen_classifier, fit_mean
from causal_rl.offline.estimation.stages import Gap, Scores, Stage
from causal_rl.offline.estimation.windows import window

MANY_ROWS = 10_000
FOLDS, FOLDS_OF_MANY_ROWS = 5, 2
FEWEST_EXPECTED = 5
"""An empty cell is unsupported if the action's overall rate would have put this many rows in it."""


@dataclass(frozen=True, eq=False)
class Modeller:
    """Fits the stages of a plan, on rows that are in random order."""

    method: str
    outcome_model: Any
    treatment_model: Any
    generator: np.random.Generator

    def scores(self, stages: Sequence[Stage], outcome: np.ndarray, diagnose: bool = True) -> Scores:
        """Without ``diagnose``, the g-formula leaves out the weights and residuals, which its mean does not need."""
        rows = len(outcome)
        if self.outcome_model is None and self.treatment_model is None:
            stages = [
                replace(stage, history=tuple(column.as_read_for(outcome) for column in stage.history))
                for stage in stages
            ]
        weights, missed = self._weights(stages) if diagnose or self.method != "g_formula" else ([], [])
        gaps = [Gap(stage.history, stage.wanted, part / rows) for stage, part in zip(stages, missed, strict=False)]
        lost = sum(missed, np.zeros(rows))
        if self.method == "inverse_weighting":
            guessed = lost * outcome.mean()
            return Scores(weights[-1] * outcome + guessed, lost, guessed, weights, gaps, outcome - outcome.mean())
        model = LayeredRegressor() if self.outcome_model is None else self.outcome_model
        target, values, guessed, residuals = outcome, np.zeros(rows), np.zeros(rows), np.zeros(rows)
        for place, stage in reversed(list(enumerate(stages))):
            taken, wanted = _inputs(stage)
            if self.method == "g_formula":
                predict = fit_mean(model, taken, target, self.generator)
                residuals += target - predict(taken) if diagnose else 0
                target = predict(wanted)
            else:
                fitted, *planned = self._cross_fit(model, taken, target, taken, *self._around(wanted, stage))
                values += weights[place] * (target - fitted)
                residuals += target - fitted
                target = np.mean(planned, axis=0)
            guessed += missed[place] * target if missed else 0
        return Scores(values + target, lost, guessed, weights, gaps, residuals)

    def _around(self, wanted: np.ndarray, stage: Stage) -> list[np.ndarray]:
        """The inputs at which Q is read: for a continuous action, a pair of points to either side of the wanted one.

        The residuals correct Q's mean error over the window, not its error at the centre, such as a tree's step.
        """
        if stage.relative or not (widths := window(stage)).any():
            return [wanted]
        offsets = np.zeros_like(wanted)
        offsets[:, 0] = widths * self.generator.random(stage.rows)
        return [wanted - offsets, wanted + offsets]

    def _weights(self, stages: Sequence[Stage]) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """For each stage, the weights, and the weight that arrives where the wanted action is unsupported.

        Where a history forgets the one before, the weight that arrives is replaced by its mean given the history.
        This keeps the weights from multiplying up over a long Markov plan.
        """
        weights: list[np.ndarray] = []
        arriving, missed = np.ones(stages[0].rows), []
        earlier: set[str] = set()
        for stage in stages:
            ratio, unsupported = self._shift_ratio(stage) if stage.relative else self._inverse_propensity(stage)
            missed.append(arriving * unsupported)
            remaining = arriving.sum() - missed[-1].sum()
            history = {column.name for column in stage.history}
            if not earlier <= history:
                taken, wanted = _inputs(stage)
                at = taken if stage.relative else wanted
                arriving = self._cross_fit(LayeredRegressor(), wanted, arriving, at)[0].clip(0)
            weight = arriving * ratio
            if weight.any():
                weight *= remaining / weight.sum()
            else:
                missed[-1] = weights[-1] if weights else arriving
            weights.append(weight)
            arriving, earlier = weight, history | {stage.taken.name}
        return weights, missed

    def _inverse_propensity(self, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
        """1 / P(the logs follow the rule | history) in the rows that do, and which rows are unsupported."""
        follows = np.abs(stage.taken.values - stage.wanted.values) <= window(stage)
        history = features(stage.history, stage.rows)
        chance = self._chances(history, follows.astype(float))
        floor = max(follows.mean(), 1 / stage.rows) * _rarest(stage.rows)
        unsupported = ((chance < floor) & ~follows) | _never_taken(stage)
        return (follows & ~unsupported) / np.maximum(chance, floor), unsupported

    def _shift_ratio(self, stage: Stage) -> tuple[np.ndarray, np.ndarray]:
        """The density of the wanted action over that of the logged one, as the odds of telling them apart."""
        both = np.stack(_inputs(stage), axis=1).reshape(2 * stage.rows, -1)
        chance = self._chances(both, np.tile([0.0, 1.0], stage.rows), run=2)
        floor = _rarest(stage.rows)
        odds = chance / np.maximum(1 - chance, floor)
        return odds[::2], (1 - chance[1::2] < floor) | _never_taken(stage)

    def _chances(self, inputs: np.ndarray, labels: np.ndarray, run: int = 1) -> np.ndarray:
        model = self.treatment_model
        if model is None:
            model = chosen_classifier(inputs, labels, self.generator)
        return self._cross_fit(model, inputs, labels, inputs, run=run)[0].clip(0, 1)

    def _cross_fit(
        self, model: Any, inputs: np.ndarray, target: np.ndarray, *at: np.ndarray, run: int = 1
    ) -> list[np.ndarray]:
        """Predictions for each of ``at``, from fits that left the row out. Each ``run`` of rows shares a fold."""
        rows = len(target) // run
        folds = FOLDS if rows < MANY_ROWS else FOLDS_OF_MANY_ROWS
        fold_of = np.repeat(np.arange(rows) % folds, run)
        predictions = [np.empty(len(target)) for _ in at]
        for fold in range(folds):
            held = fold_of == fold
            predict = fit_mean(model, inputs[~held], target[~held], self.generator)
            for prediction, points in zip(predictions, at, strict=True):
                prediction[held] = predict(points[held])
        return predictions


def front_door_stages(stage: Stage, mediators: Sequence[Column], generator: np.random.Generator) -> list[Stage]:
    """The front-door formula as a plan: set the action for the mediators, then take another row's for the outcome."""
    if continuous := [column.name for column in stage.history if not column.discrete]:
        raise QueryError(
            f"The front-door formula holds within each value of `{continuous[0]}`, which is continuous. "
            "Cut it into a few ranges."
        )
    strata = cells_of(stage.history, stage.rows)
    donors = np.empty(stage.rows, int)
    donors[np.argsort(strata, kind="stable")] = np.lexsort([generator.random(stage.rows), strata])
    return [stage, Stage((*stage.history, *mediators), stage.taken, stage.taken.take(donors), relative=True)]


def _inputs(stage: Stage) -> tuple[np.ndarray, np.ndarray]:
    return features([stage.taken, *stage.history], stage.rows), features([stage.wanted, *stage.history], stage.rows)


def _rarest(rows: int) -> float:
    """The least propensity, relative to the action's overall rate, that counts as support. It falls as rows grow."""
    return float(2 / (np.sqrt(rows) * np.log(rows)))


def _never_taken(stage: Stage) -> np.ndarray:
    """Rows whose wanted action the logs plainly lack, whatever a smooth model makes of it."""
    taken, wanted = stage.taken.values, stage.wanted.values
    if not stage.taken.discrete:
        widths = window(stage)
        return (wanted < taken.min() - widths) | (wanted > taken.max() + widths)
    logged, planned, size = replace(stage, history=()).cells()
    rate = np.bincount(logged, minlength=size)[planned] / stage.rows
    discrete = tuple(column for column in stage.history if column.discrete)
    logged, planned, size = replace(stage, history=discrete).cells()
    states = cells_of(discrete, stage.rows)
    expected = rate * np.bincount(states)[states]
    return (np.bincount(logged, minlength=size)[planned] == 0) & ((expected >= FEWEST_EXPECTED) | (rate == 0))
