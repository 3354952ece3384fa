"""Observation 1: a PAC learner leaves the maze alone for good, and so is wrong when it is started inside."""

import functools
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causal_rl.envs.maze import ROOT, hard_mdp
from causal_rl.exploration.tabular.replayed import pac_samples
from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.convergence import (
    BASELINES,
    OURS,
    Case,
    ConvergenceConfig,
    Tuned,
    convergence,
    error_figure,
    steps_table,
)
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.study import Row, Study

TUNED: Tuned = {
    "model_free": {"prior_sd": 0.001, "optimism": 0.1, "reach": 0.7},
    "algorithm_1": {"prior_sd": 0.01, "threshold": 1e-5},
    "count": {"reach": 0.5},
    "posterior_sampling": {"members": 2, "prior_sd": 1, "initial": 30},
    "optimistic": {"initial": 30, "epsilon": 0},
    "epsilon_greedy": {"prior_sd": 0.001, "epsilon": 1},
    "delayed_q": {"samples": 1, "slack": 1e-6, "largest_reward": 3},
}
CASE = Case("hard MDP", hard_mdp, 0.001, TUNED)
ACCURACY, RISK = 0.1, 0.1


@dataclass(frozen=True, kw_only=True)
class MazeConfig(ConvergenceConfig):
    """Regret is measured after ``steps``, in mazes of these ``depths``, with Delayed Q's m at each of ``samples``."""

    methods: tuple[str, ...] = (OURS, "model_free", "algorithm_1", *BASELINES)
    depths: tuple[int, ...] = (3, 5, 7, 9)
    samples: tuple[int, ...] = (1, 10, 100)
    steps: int = 20_000


@functools.cache
def _maze(depth: int) -> Case:
    return Case(f"depth {depth}", functools.partial(hard_mdp, depth), CASE.threshold)


def regret(depth: int, method: str, settings: Row, steps: int, seed: int) -> float:
    """The expected loss in Q* from the first action at the paying leaf's parent, with ties broken at random."""
    case, parent = _maze(depth), ROOT + 2 ** (depth - 2) - 1
    run = case.start(method, seed, settings)
    run.advance_to(steps)
    q, best = run.layout.spread(run.keys(), run.estimate().q)[parent], case.truth.q[parent]
    return float(best.max() - np.mean(best[q == q.max()]))


def run(config: MazeConfig, method: str, seed: int) -> list[Row]:
    learners: dict[str, dict[str, Row]] = {
        OURS: {OURS: {}},
        "delayed_q": {f"delayed_q, m = {samples}": {"samples": samples} for samples in config.samples},
    }
    return convergence(CASE, config, method, seed) + [
        {"kind": "regret", "learner": name, "depth": depth, "regret": regret(depth, method, chosen, config.steps, seed)}
        for name, chosen in learners.get(method, {}).items()
        for depth in config.depths
    ]


def _regrets(results: pd.DataFrame) -> pd.DataFrame:
    rows = results[results["kind"] == "regret"]
    return over_seeds(rows.assign(method=rows["learner"]).astype({"depth": int}), ["method", "depth"], ["regret"])


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    if "regret" not in results:
        return {"steps": steps_table(results)}
    depths = (regrets := _regrets(results))["depth"].unique().tolist()
    samples = [f"{pac_samples(ROOT + 2**depth - 1, 2, CASE.model.discount, ACCURACY, RISK):.2g}" for depth in depths]
    return {"steps": steps_table(results), "regret": regrets, "pac": pd.DataFrame({"depth": depths, "m": samples})}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    drawn = {"error": error_figure(results)}
    if "regret" in results:
        drawn["regret"] = charts.curves(_regrets(results), "depth", "measure", "regret above the paying leaf")
    return drawn


QUICK = MazeConfig(seeds=1, cutoff=10, depths=(3, 7), samples=(10,), steps=5000)
STUDY = Study("hard-mdp", MazeConfig(), QUICK, run, tables, figures)
