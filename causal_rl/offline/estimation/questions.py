"""An identified question, and its answer on a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from causal_rl.errors import QueryError
from causal_rl.offline.estimation import counting, skewness
from causal_rl.offline.estimation.columns import Column
from causal_rl.offline.estimation.identification import Formula
from causal_rl.offline.estimation.rules import Rule
from causal_rl.offline.estimation.stages import Scores, Stage

FEWEST_TO_MODEL = 20
SUBSAMPLES = 20
LARGEST_SUBSAMPLE = 50_000


@dataclass(frozen=True, eq=False)
class Plan:
    rules: Mapping[str, Rule]
    formula: Formula


@dataclass(frozen=True, eq=False)
class Fit:
    """The scores of one plan. A fitted g-formula or weighting also has its estimates on ``subsamples``."""

    scores: Scores
    counted: bool
    subsamples: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Question:
    """The mean of ``outcome`` under the first of ``plans``, less that under the second if there is one."""

    plans: Sequence[Plan]
    outcome: str
    method: str
    outcome_model: Any
    treatment_model: Any
    seed: int

    def shuffled(self, table: pd.DataFrame) -> pd.DataFrame:
        """The rows in a random order that depends on their contents and the seed, and not on the order they came in."""
        coded = pd.DataFrame({name: Column.of(table[name]).values for name in sorted(table.columns)})
        order = np.argsort(pd.util.hash_pandas_object(coded, index=False).to_numpy())
        return table.iloc[self._generator().permutation(order)]

    def fits(self, table: pd.DataFrame, subsample: bool = False) -> list[Fit]:
        """One for each plan, on a `shuffled` table."""
        columns = {name: Column.of(table[name]) for name in table.columns}
        outcome, parts = columns[self.outcome].values, []
        for plan in self.plans:
            stages = [_stage(plan, treatment, table, columns) for treatment in plan.formula.adjustment]
            parts.append((stages, [columns[name] for name in plan.formula.mediators]))
        fits_models = self.outcome_model is not None or self.treatment_model is not None
        if not fits_models and all(
            counting.countable([*stage.history, *mediators], stage.taken)
            for stages, mediators in parts
            for stage in stages
        ):
            return [Fit(_counted(stages, mediators, outcome), counted=True) for stages, mediators in parts]
        return [self._modelled(stages, mediators, outcome, subsample) for stages, mediators in parts]

    def _modelled(self, stages: list[Stage], mediators: list[Column], outcome: np.ndarray, subsample: bool) -> Fit:
        from sklearn.base import is_classifier

        from causal_rl.offline.estimation.modelling import Modeller, front_door_stages

        rows = len(outcome)
        if stages and rows < FEWEST_TO_MODEL:
            raise QueryError(f"The table has {rows} rows, and models need at least {FEWEST_TO_MODEL}. Log more.")
        if self.outcome_model is not None and is_classifier(self.outcome_model) and not np.isin(outcome, (0, 1)).all():
            raise QueryError(f"outcome_model is a classifier, and `{self.outcome}` is not 0 or 1. Give a regressor.")
        modeller = Modeller(self.method, self.outcome_model, self.treatment_model, self._generator(1))
        if mediators:
            stages = front_door_stages(stages[0], mediators, modeller.generator)

        def scores(stages: list[Stage], outcome: np.ndarray, diagnose: bool) -> Scores:
            return modeller.scores(stages, outcome, diagnose) if stages else counting.sequential([], outcome)

        whole = scores(stages, outcome, diagnose=True)
        if not subsample or self.method == "doubly_robust":
            return Fit(whole, counted=False)
        generator, means = self._generator(2), []  # Both plans get the same subsamples.
        for _ in range(SUBSAMPLES):
            part = generator.choice(rows, _subsample_size(rows), replace=False)
            means.append(scores([stage.take(part) for stage in stages], outcome[part], diagnose=False).values.mean())
        return Fit(whole, counted=False, subsamples=np.array(means))

    def _generator(self, purpose: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed % 2**64, purpose])


def contrast(parts: Sequence[Any]) -> Any:
    """The first, less the second if there is one."""
    return parts[0] - parts[1] if len(parts) > 1 else parts[0]


def mean_of(fits: Sequence[Fit]) -> float:
    return float(contrast([fit.scores.values.mean() for fit in fits]))


def stderr_and_interval(
    fits: Sequence[Fit], outcome: np.ndarray, confidence: float, outcome_range: tuple[float, float] | None
) -> tuple[float, tuple[float, float]]:
    """Unsupported visits earn the worst of ``outcome_range`` at each end of the interval, if it is given.

    Each end is Student's or, on the long side of a rare or skewed outcome, the score interval's if that is farther.
    """
    level = (1 + confidence) / 2
    z = float(ndtri(level))
    values = contrast([fit.scores.values for fit in fits])
    ends = []
    for sign in (-1, 1):
        end = values
        if outcome_range:
            worst = outcome_range[::-sign]
            end = contrast([fit.scores.if_lost_earn(earned) for fit, earned in zip(fits, worst, strict=False)])
        stderr, freedom = _spread(fits, end)
        sides = zip(fits, (sign, -sign), strict=False)
        growth = max(skewness.variance_growth(fit.scores, outcome, side, z) for fit, side in sides)
        margin = max(stdtrit(freedom, level) * stderr, skewness.score_margin(stderr, growth, z))
        ends.append(float(end.mean() + sign * margin))
    if skewness.is_binary(outcome):
        mean, least = mean_of(fits), 0.0 if len(fits) == 1 else -1.0
        ends = [max(ends[0], min(least, mean)), min(ends[1], max(1.0, mean))]
    return _spread(fits, values)[0], (ends[0], ends[1])


def _spread(fits: Sequence[Fit], values: np.ndarray) -> tuple[float, float]:
    """The standard error of the mean of ``values``, and its degrees of freedom."""
    rows = len(values)
    if fits[0].subsamples is not None:
        size, errors = _subsample_size(rows), contrast([fit.subsamples for fit in fits]) - mean_of(fits)
        return float(np.sqrt(np.mean(errors**2) * size / (rows - size))), SUBSAMPLES
    variances = (values - values.mean()) ** 2 + sum(fit.scores.slack for fit in fits)
    if not (total := variances.sum()):
        return 0.0, rows
    # Satterthwaite's rule: where a few heavy rows make up the variance, it is itself uncertain.
    return float(np.sqrt(total / rows / (rows - 1))), float(1 / np.sum((variances / total) ** 2))


def _subsample_size(rows: int) -> int:
    return min(rows // 2, LARGEST_SUBSAMPLE)


def _stage(plan: Plan, treatment: str, table: pd.DataFrame, columns: Mapping[str, Column]) -> Stage:
    rule = plan.rules[treatment]
    history = tuple(columns[name] for name in plan.formula.adjustment[treatment])
    return Stage(history, *columns[treatment].beside(rule.apply(table)), relative=treatment in rule.reads)


def _counted(stages: list[Stage], mediators: list[Column], outcome: np.ndarray) -> Scores:
    return counting.front_door(stages[0], mediators, outcome) if mediators else counting.sequential(stages, outcome)
