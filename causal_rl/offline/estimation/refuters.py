"""Runs DoWhy's refuters on our estimators.

DoWhy is handed only the numbers of the rows, so it cannot write to a table. It permutes them, samples them or adds
noise beside them, and `_Estimator` builds the table that this describes.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from dowhy.causal_estimator import CausalEstimate
from dowhy.causal_identifier import IdentifiedEstimand
from dowhy.causal_refuters import refute_data_subset, refute_placebo_treatment, refute_random_common_cause
from dowhy.causal_refuters.placebo_treatment_refuter import PlaceboType

from causal_rl.offline.estimation.questions import Question, mean_of

LEVEL = 0.05
ROUNDING = 1e-9
COIN = "a random common cause"


@dataclass(frozen=True, eq=False)
class _Estimator:
    """As much of DoWhy's `CausalEstimator` as its refuters call."""

    question: Question
    table: pd.DataFrame
    _effect_modifier_names = _target_units = None

    def get_new_estimator_object(self, estimand: IdentifiedEstimand) -> "_Estimator":
        return self

    def fit(self, rows: pd.DataFrame, **_: Any) -> None:
        """Models are fitted with the estimate."""

    def estimate_effect(self, rows: pd.DataFrame, **_: Any) -> SimpleNamespace:
        question, table, baseline = self.question, self.table.iloc[rows["row"]], 0.0
        if "placebo" in rows:
            treatments = {name for plan in question.plans for name in plan.formula.adjustment}
            table = table.assign(**{name: self.table[name].array[rows["placebo"].to_numpy()] for name in treatments})
            baseline = table[question.outcome].mean() if len(question.plans) == 1 else 0.0
        if "w_random" in rows:
            # A coin keeps a discrete table discrete, so that the estimator stays the one under test.
            question, table = _adjusting_for_coin(question), table.assign(**{COIN: rows["w_random"].to_numpy() > 0})
        return SimpleNamespace(value=mean_of(question.fits(table)) - baseline)


def refute(
    question: Question, table: pd.DataFrame, mean: float, stderr: float, simulations: int, seed: int
) -> pd.DataFrame:
    """A refuter passes if DoWhy's test does, or if the simulations end within a standard error of what is expected."""
    rows = pd.DataFrame({"row": np.arange(len(table))})
    estimand = IdentifiedEstimand(
        None, ["row"], [question.outcome], backdoor_variables={"backdoor": []}, identifier_method="backdoor"
    )
    estimate = CausalEstimate(rows, ["row"], [question.outcome], mean, estimand, None, 0, 1)
    estimate.add_estimator(_Estimator(question, table))
    settings = {"num_simulations": simulations, "random_state": np.random.RandomState(seed % 2**32)}
    with np.errstate(divide="ignore", invalid="ignore"):  # DoWhy divides by the simulations' spread, which can be 0.
        placebo = refute_placebo_treatment(
            rows, estimand, estimate, ["row"], placebo_type=PlaceboType.PERMUTE, **settings
        )
        results = {
            "placebo treatment": (0.0, placebo),
            "random common cause": (mean, refute_random_common_cause(rows, estimand, estimate, **settings)),
            "data subset": (mean, refute_data_subset(rows, estimand, estimate, **settings)),
        }
    report = pd.DataFrame(
        [(expected, result.new_effect, result.refutation_result["p_value"]) for expected, result in results.values()],
        index=pd.Index(results, name="refuter"),
        columns=["expected", "found", "p_value"],
    )
    near = (report.found - report.expected).abs() <= stderr + ROUNDING * table[question.outcome].abs().max()
    return report.assign(passed=near | (report.p_value > LEVEL))


def _adjusting_for_coin(question: Question) -> Question:
    plans = []
    for plan in question.plans:
        adjustment = {treatment: (*history, COIN) for treatment, history in plan.formula.adjustment.items()}
        plans.append(replace(plan, formula=replace(plan.formula, adjustment=adjustment)))
    return replace(question, plans=plans)
