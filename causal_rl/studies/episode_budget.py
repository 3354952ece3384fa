"""The paper's own protocol on its gridworlds (C.3): a budget of episodes, and Q-learning without replay."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causal_rl.exploration.tabular.results import Exploration
from causal_rl.exploration.tabular.runs import Run
from causal_rl.interventions.values import value
from causal_rl.studies.convergence import Case, ConvergenceConfig, Tuned, convergence
from causal_rl.studies.intervals import over_seeds
from causal_rl.studies.study import Row

PRIOR_SD = 1 / 15
AS_IN_THE_PAPER: Tuned = {
    "epsilon_greedy": {"backups": 1, "prior_sd": PRIOR_SD},
    "optimistic": {"backups": 1},
    "posterior_sampling": {"backups": 5, "prior_sd": PRIOR_SD},
    "algorithm_1": {"backups": 6, "prior_sd": PRIOR_SD},
}
"""One backup a step for each table. The other methods keep their tuned settings."""


@dataclass(frozen=True, kw_only=True)
class GridConfig(ConvergenceConfig):
    episodes: tuple[int, ...] = (5, 10, 25, 50, 100, 200)


def grid_rows(case: Case, config: GridConfig, method: str, seed: int) -> list[Row]:
    """Steps to converge, the scores after each number of episodes, and for the first seed the final values."""
    run, rows = case.start(method, seed, AS_IN_THE_PAPER.get(method)), convergence(case, config, method, seed)
    for episodes in config.episodes:
        while run.finished < episodes:
            run.advance_to(run.steps + episodes - run.finished)
        with warnings.catch_warnings():  # That a baseline has found no reward yet is what is being measured.
            warnings.filterwarnings("ignore", "Q is 0 everywhere")
            result = Exploration.of(run, method, [], case.truth)
        rows.append({"case": case.name, "kind": "episodes", "episodes": episodes} | _scores(case, run, result))
    if seed == config.first_seed:
        values = np.where(np.isnan(case.truth.q[:, 0]).reshape(run.layout.shape), np.nan, result.q.max(axis=-1))
        rows += [{"kind": "map", "row": row, "col": col, "value": top} for (row, col), top in np.ndenumerate(values)]
    return rows


def _scores(case: Case, run: Run, result: Exploration) -> Row:
    """A return is the chance of reaching a goal in time. The pairs whose Q* is 1 are those that enter a goal."""
    best, live = case.truth.q, ~np.isnan(case.truth.q[:, 0])
    chosen = np.take_along_axis(best, np.asarray(result.policy).reshape(-1, 1), axis=1)[:, 0]
    return {
        "steps": run.steps,
        "error": case.error(run, run.steps),
        "optimal": np.isclose(chosen, best.max(axis=1))[live].mean(),
        "train": result.visits.reshape(best.shape)[np.isclose(best, 1)].sum() / run.finished,
        "test": round(value(case.model, result.policy, horizon=case.model.time_limit, discount=1).mean),
    }


def scores(results: pd.DataFrame, measures: list[str], last: bool = False) -> pd.DataFrame:
    rows = results[results["kind"] == "episodes"].astype({"episodes": int})
    rows = rows[rows["episodes"] == rows["episodes"].max()] if last else rows
    return over_seeds(rows, ["method", "episodes"], measures)
