"""Values from logs against exact ones: under a hidden confounder, on random models, and at a long horizon."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from causal_rl.interventions.episodes import rollout
from causal_rl.interventions.values import value
from causal_rl.offline.estimation.results import Estimate
from causal_rl.offline.evaluation.bounds import bounds
from causal_rl.offline.evaluation.drawing import plot_sensitivity
from causal_rl.offline.evaluation.values import value_from_logs
from causal_rl.plots import Figure
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.logged_tasks import (
    DOCTOR,
    WARD_STRENGTH,
    other_tasks,
    random_task,
    ward,
    weighted_importance_sampling,
)
from causal_rl.studies.study import Config, Row, Study

STRENGTHS = (1, 1.25, 1.5, WARD_STRENGTH, 3, 5, math.inf)
DEPARTURES = (0.1, 0.5, 0.8)
HORIZON = 20


@dataclass(frozen=True, kw_only=True)
class LogsConfig(Config):
    methods: tuple[str, ...] = ("confounding", "coverage", "horizon", "others")
    seeds: int = 500
    few_seeds: int = 100
    episodes: int = 1000

    def runs(self) -> list[tuple[str, int]]:
        """Only a coverage rate needs all the seeds."""
        last = self.first_seed + self.few_seeds
        return [(method, seed) for method, seed in super().runs() if method == "coverage" or seed < last]


def run(config: LogsConfig, method: str, seed: int) -> list[Row]:
    parts = {"confounding": _confounding, "coverage": _coverage, "horizon": _horizon, "others": _others}
    return parts[method](config.episodes, seed)


def _confounding(episodes: int, seed: int) -> list[Row]:
    """What always treating would earn. The naive answer takes logs without `frail` as if nothing were hidden."""
    model = ward()
    exact, recorded = value(model, 1).mean, rollout(model, DOCTOR, episodes=episodes, seed=seed, engine="numpy")
    graph, without = model.graph, recorded.to_frame(hidden=False)
    graph.add_edge("frail", "treat")
    without.attrs.clear()  # As real records, which do not say what the doctor saw.
    rows = [
        _scored("naive", value_from_logs(without, 1, actions="treat", horizon=model.horizon), exact),
        _scored("adjusted", value_from_logs(recorded, 1, graph=graph, horizon=model.horizon), exact),
    ]
    for found in map(bounds(without, 1, graph=graph, horizon=model.horizon).at, STRENGTHS):
        measures = found.to_frame().iloc[0].to_dict() | {"exact": exact, "covers": exact in found}
        rows.append({"case": f"bounds at {found.strength:g}"} | measures)
    return rows


def _coverage(episodes: int, seed: int) -> list[Row]:
    """Episodes are cut after 10 steps, so both returns reach beyond them."""
    rows = []
    for case, discount, horizon in (("discount 0.9", 0.9, None), (f"horizon {HORIZON}", 1.0, HORIZON)):
        task = random_task(seed, discount)
        logs = rollout(task.model, task.logging, episodes=episodes, horizon=10, seed=seed, engine="numpy")
        found = value_from_logs(logs, task.target, graph=task.model, horizon=horizon)
        rows.append(_scored(case, found, value(task.model, task.target, horizon=horizon).mean))
    return rows


def _horizon(episodes: int, seed: int) -> list[Row]:
    tasks, rows = [random_task(seed, departure=departure) for departure in DEPARTURES], []
    model = tasks[0].model
    logs = rollout(model, tasks[0].logging, episodes=episodes, horizon=HORIZON, seed=seed, engine="numpy").to_frame()
    for departure, task in zip(DEPARTURES, tasks, strict=True):
        exact = value(model, task.target, horizon=HORIZON).mean
        row = _scored(f"departure {departure}", value_from_logs(logs, task.target, graph=model, horizon=HORIZON), exact)
        rows.append(row | {"sampled": weighted_importance_sampling(logs, task, HORIZON)})
    return rows


def _others(episodes: int, seed: int) -> list[Row]:
    rows = []
    for case, (model, logging, target), exact in _solved_others():
        logs = rollout(model, logging, episodes=episodes, horizon=model.horizon or 10, seed=seed, engine="numpy")
        rows.append(_scored(case, value_from_logs(logs.to_frame(hidden=False), target, graph=model, seed=seed), exact))
    return rows


@functools.cache
def _solved_others() -> list[tuple[str, Any, float]]:
    """A continuous model's value is simulated, from 500 times the episodes that an estimate has."""
    return [(case, task, value(task[0], task[2], episodes=2**19).mean) for case, task in other_tasks().items()]


def _scored(case: str, found: Estimate, exact: float) -> Row:
    low, high = found.interval
    row = {"case": case, "estimate": found.mean, "interval_low": low, "interval_high": high, "exact": exact}
    return row | {"covers": low <= exact <= high, "width": high - low}


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    found = {}
    for method, part in results.groupby("method", sort=False):
        if method == "confounding":
            found[method] = over_seeds(part, ["case"], ["exact", "estimate", "low", "high", "covers"])
        elif method in ("coverage", "others"):
            found[method] = over_seeds(part, ["case"], ["covers", "width"])
        else:
            squares = part[["estimate", "sampled"]].sub(part["exact"], axis=0) ** 2
            errors = np.sqrt(squares.groupby(part["case"]).mean()).set_axis(["rmse", "rmse_sampled"], axis=1)
            found[method] = errors.assign(ratio=errors["rmse"] / errors["rmse_sampled"]).reset_index()
    return found


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    if "strength" not in results:
        return {}
    columns = ["low", "high", "interval_low", "interval_high", "exact"]
    means = results.groupby("strength")[columns].mean().reset_index()
    free = means.iloc[-1]
    return {"bounds": plot_sensitivity(means.iloc[:-1], (free["low"], free["high"]), free["exact"], "exact value")}


STUDY = Study("confounded-logs", LogsConfig(), LogsConfig(seeds=5), run, tables, figures)
