"""What the tabular studies share: the steps until the largest error falls below a threshold, and stays there."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from causal_rl.bridges.environment import CausalEnv
from causal_rl.exploration.observations import layout_of
from causal_rl.exploration.tabular.bounds import coverage_bound
from causal_rl.exploration.tabular.references import Reference
from causal_rl.exploration.tabular.runs import Run
from causal_rl.exploration.tabular.strategies import strategy_named
from causal_rl.plots import Figure
from causal_rl.scm.model import CausalMDP
from causal_rl.studies import charts
from causal_rl.studies.intervals import median_interval
from causal_rl.studies.study import Config, Row

OURS = "targeting"
BASELINES = ("count_planning", "count", "posterior_sampling", "optimistic", "epsilon_greedy", "delayed_q")
VARIANTS: dict[str, tuple[str, Row]] = {
    "execute_to_end": (OURS, {"execute": None}),
    "count_bonus": ("count_planning", {"uncertainty": "count"}),
}
FIRST_CHECK, CHECK_GROWTH, FINER = 200, 1.15, 24
LONGEST = 10**7
"""The most steps that our own method gets."""

Tuned = dict[str, Row]
"""Settings for each method."""


@dataclass(frozen=True, kw_only=True)
class ConvergenceConfig(Config):
    """An error must stay low until ``hold`` times the step at which it fell. Others get ``cutoff`` times our steps."""

    methods: tuple[str, ...] = (OURS, "execute_to_end", "model_free", "algorithm_1", *BASELINES)
    hold: float = 3.0
    cutoff: float = 100.0


@dataclass(frozen=True, eq=False)
class Case:
    """``tuned`` has each method's best settings on this task, found on seeds below 1000. Ours has none."""

    name: str
    make: Callable[[], CausalMDP]
    threshold: float
    tuned: Tuned = field(default_factory=dict)

    @cached_property
    def model(self) -> CausalMDP:
        return self.make()

    @cached_property
    def truth(self) -> Reference:
        return Reference.of(self.model, layout_of(CausalEnv(self.model)), self.model.discount)

    @cached_property
    def bound(self) -> float:
        return coverage_bound(self.model)

    def start(self, method: str, seed: int, settings: Row | None = None) -> Run:
        name, implied = VARIANTS.get(method, (method, {}))
        strategy = strategy_named(name, **implied, **(self.tuned.get(method, {}) if settings is None else settings))
        return Run(CausalEnv(self.model), strategy, self.model.discount, seed)

    def error(self, run: Run, steps: int) -> float:
        """`causal_error` over the reachable states, after so many steps."""
        run.advance_to(steps)
        return float(np.nanmax(self.truth.errors(run, run.estimate().q)))


def settle(case: Case, start: Callable[[], Run], hold: float, cutoff: float) -> tuple[float, dict[int, float]]:
    """The step from which the error stays low, or infinity, and the error at each check.

    A run repeats exactly, so a second one looks more closely between the two checks where the error fell.
    """
    run, errors, steps = start(), {}, FIRST_CHECK
    before, since = 0, math.inf
    while steps <= (cutoff * CHECK_GROWTH if since == math.inf else hold * since):
        errors[steps] = case.error(run, steps)
        before, since = (before, min(since, steps)) if errors[steps] < case.threshold else (steps, math.inf)
        steps = math.ceil(steps * CHECK_GROWTH)
    if since < math.inf:
        run, stops = start(), np.linspace(before, since, FINER + 1).round().astype(int).tolist()
        high = [place for place in range(1, FINER) if case.error(run, stops[place]) >= case.threshold]
        since = stops[max(high, default=0) + 1]
    return since if since <= cutoff else math.inf, errors


@functools.lru_cache(maxsize=256)
def _ours(case: Case, seed: int, hold: float) -> tuple[float, dict[int, float]]:
    return settle(case, lambda: case.start(OURS, seed), hold, LONGEST)


def convergence(case: Case, config: ConvergenceConfig, method: str, seed: int) -> list[Row]:
    steps, errors = _ours(case, seed, config.hold)
    if method != OURS:
        cutoff = config.cutoff * min(steps, LONGEST)
        steps, errors = settle(case, lambda: case.start(method, seed), config.hold, cutoff)
    settled = {"case": case.name, "kind": "settled", "steps": steps, "error": errors[max(errors)], "bound": case.bound}
    return [settled, *({"case": case.name, "kind": "check", "steps": at, "error": errors[at]} for at in errors)]


def steps_table(results: pd.DataFrame) -> pd.DataFrame:
    """Median steps with a 95% interval, where inf is past the cut-off, and the median over the bound and over ours."""
    settled = results[results["kind"] == "settled"]
    groups = settled.groupby(["case", "method"], sort=False)
    table = _medians(groups["steps"]).join(groups["steps"].agg(settled=lambda steps: np.isfinite(steps).mean()))
    ours = settled[settled["method"] == OURS].groupby("case")["steps"].median()
    table["over_bound"] = table["median"] / groups["bound"].first()
    table["over_ours"] = table["median"] / table.index.get_level_values("case").map(ours).to_numpy(float)
    table["last_error"] = groups["error"].median()
    cases = {name: place for place, name in enumerate(settled["case"].unique())}
    return table.reset_index().sort_values("case", key=lambda names: names.map(cases), kind="stable")


def error_figure(results: pd.DataFrame) -> Figure:
    """A method's line ends where the first of its runs does."""
    checks = results[results["kind"] == "check"]
    table = _medians(checks.groupby(["case", "method", "steps"], sort=False)["error"]).reset_index()
    whole = table["seeds"] == table.groupby(["case", "method"])["seeds"].transform("max")
    return charts.falling_curves(table[whole], "steps", "case", "causal_error (median)")


def _medians(groups: Any) -> pd.DataFrame:
    rows = {key: median_interval(values.to_numpy()) for key, values in groups}
    index = pd.MultiIndex.from_tuples(rows, names=groups.keys)
    return pd.DataFrame(rows.values(), index, ["median", "low", "high", "seeds"])
