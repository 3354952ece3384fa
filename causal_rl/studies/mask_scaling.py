"""Mask discovery as the features grow from 3 to 300."""

from dataclasses import dataclass

import pandas as pd

from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.scores import discovery_curve
from causal_rl.studies.study import Config, Row, Study
from causal_rl.studies.tasks import make_task

RELIABLE = 0.8
CASE = ["case", "method"]
LABELS = {"right": "right", "noise_kept": "noise kept", "position_kept": "position kept", "seconds": "seconds"}


@dataclass(frozen=True, kw_only=True)
class ScalingConfig(Config):
    """A case is a task and a number of features. ``evaluations`` episodes score the final policy."""

    methods: tuple[str, ...] = ("de_haan", "de_haan_standardised", "posterior")
    seeds: int = 3
    cases: tuple[tuple[str, int], ...] = (("mountain-car", 3), ("mountain-car", 30), ("mountain-car", 300))
    episodes: int = 100
    evaluations: int = 10


def run(config: ScalingConfig, method: str, seed: int) -> list[Row]:
    return [
        {"case": f"{name}, {features}", "features": features} | row
        for name, features in config.cases
        for row in discovery_curve(make_task(name, features, seed), method, config.episodes, config.evaluations, seed)
    ]


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {
        "masks": over_seeds(_last(results), CASE, [*LABELS, "return"]),
        "cost": _cost(results),
        "calibration": _calibration(_last(results)),
    }


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    shares = over_seeds(results, [*CASE, "episodes"], ["right"])
    return {
        "right": charts.curves(shares, "episodes", "case", "share of runs with a right mask"),
        "masks": charts.dots(over_seeds(_last(results), CASE, list(LABELS)), "case", LABELS),
    }


def _last(results: pd.DataFrame) -> pd.DataFrame:
    return results[results["episodes"] == results["episodes"].max()]


def _cost(results: pd.DataFrame) -> pd.DataFrame:
    """The episodes, and their mean seconds, after which 80% of runs are first right. Empty if they never are."""
    means = results.groupby([*CASE, "episodes"], sort=False)[["right", "seconds"]].mean().reset_index()
    reached = means[means["right"] >= RELIABLE].drop_duplicates(CASE)
    return means[CASE].drop_duplicates().merge(reached.drop(columns="right"), how="left")


def _calibration(last: pd.DataFrame) -> pd.DataFrame:
    """The share of causes among the features given 0.9 or more, and 0.1 or less, and the share given either."""
    shares = {
        "causes_among_in": last["causes_called_in"] / last["called_in"],
        "causes_among_out": last["causes_called_out"] / last["called_out"],
        "decided": (last["called_in"] + last["called_out"]) / last["features"],
    }
    return over_seeds(last.assign(**shares), CASE, list(shares))


QUICK = ScalingConfig(seeds=1, cases=(("mountain-car", 10),), episodes=10)
STUDY = Study("mask-scaling", ScalingConfig(), QUICK, run, tables, figures)
