"""Figure 4: a grid with two goals, where an agent can succeed at one and never learn the way to the other."""

from functools import partial

import pandas as pd

from causal_rl import envs
from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.convergence import Case, Tuned, error_figure, steps_table
from causal_rl.studies.episode_budget import GridConfig, grid_rows, scores
from causal_rl.studies.study import Study

TUNED: Tuned = {
    "algorithm_1": {"prior_sd": 0.01, "initial": 1, "threshold": 0.1, "reach": 0.99},
    "count": {"reach": 0.99},
    "posterior_sampling": {"members": 2, "prior_sd": 0.01, "initial": 3},
    "optimistic": {"initial": 1.5, "epsilon": 0},
    "epsilon_greedy": {"prior_sd": 0.001, "epsilon": 1},
    "delayed_q": {"samples": 1, "slack": 1e-6, "largest_reward": 0.01},
}
CASE = Case("two goals", envs.two_goals, 0.001, TUNED)
MAPPED = ("targeting", "model_free", "algorithm_1", "posterior_sampling", "optimistic", "epsilon_greedy")


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {"steps": steps_table(results), "episodes": scores(results, ["steps", "error", "optimal"], last=True)}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    maps = results[results["kind"] == "map"]
    shown = maps[maps["method"].isin(MAPPED)] if maps["method"].nunique() > len(MAPPED) else maps
    return {"error": error_figure(results), "values": charts.grids(shown, "value", "method")}


QUICK = GridConfig(seeds=1, cutoff=10, episodes=(10,))
STUDY = Study("two-goals", GridConfig(episodes=(200,)), QUICK, partial(grid_rows, CASE), tables, figures)
