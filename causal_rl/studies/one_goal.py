"""Figure 12: a room with one far goal, and the return in training and from the greedy policy."""

from functools import partial

import pandas as pd

from causal_rl import envs
from causal_rl.plots import Figure
from causal_rl.studies import charts
from causal_rl.studies.convergence import Case, Tuned, error_figure, steps_table
from causal_rl.studies.episode_budget import AS_IN_THE_PAPER, GridConfig, grid_rows, scores
from causal_rl.studies.study import Study

TUNED: Tuned = {
    "algorithm_1": {"prior_sd": 0.01, "initial": 1, "threshold": 0.1},
    "count": {"reach": 0.99},
    "posterior_sampling": {"members": 4, "prior_sd": 0.01, "initial": 1},
    "optimistic": {"epsilon": 0},
    "epsilon_greedy": {"epsilon": 0.8},
    "delayed_q": {"samples": 1, "slack": 1e-6, "largest_reward": 0.012},
}
CASE = Case("one goal", envs.one_goal, 0.001, TUNED)
DRAWN = ("targeting", "model_free", *AS_IN_THE_PAPER)


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {"steps": steps_table(results), "episodes": scores(results, ["steps", "train", "test"], last=True)}


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    returns = scores(results, ["train", "test"])
    shown = returns[returns["method"].isin(DRAWN)] if returns["method"].nunique() > len(DRAWN) else returns
    figure = charts.curves(shown, "episodes", "measure", "return")
    figure.axes[0].legend().remove()
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return {"error": error_figure(results), "returns": figure}


QUICK = GridConfig(seeds=1, cutoff=10, episodes=(5, 10))
STUDY = Study("one-goal", GridConfig(), QUICK, partial(grid_rows, CASE), tables, figures)
