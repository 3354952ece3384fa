"""Uneven reward noise and slippery moves: where going by the ensemble's disagreement can beat going by counts."""

from dataclasses import dataclass
from functools import partial

import pandas as pd

from causal_rl import envs
from causal_rl.bridges.toy_text import from_gymnasium
from causal_rl.plots import Figure
from causal_rl.studies.allocation import headroom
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
from causal_rl.studies.study import Row, Study

THRESHOLD = 0.05
PLANNERS = (OURS, "count_planning", "count_bonus")
NOISY: Tuned = {
    "count_bonus": {"power": 8, "reach": 0.95},
    "count": {"decay": 1},
    "model_free": {"decay": 0.5},
    "posterior_sampling": {"decay": 0.5, "initial": 3, "members": 2, "prior_sd": 0.1},
    "optimistic": {"decay": 1, "epsilon": 0.5, "initial": 1.5},
    "epsilon_greedy": {"decay": 1, "epsilon": 1},
    "delayed_q": {"samples": 100, "slack": 0.001, "largest_reward": 0.01},
}
SLIPPERY: Tuned = NOISY | {
    "count_bonus": {"power": 8, "reach": 0.99},
    "count": {"decay": 0.5},
    "optimistic": {"decay": 1, "epsilon": 0},
    "epsilon_greedy": {"epsilon": 1},
    "delayed_q": NOISY["delayed_q"] | {"samples": 10},
}
STEEP: Tuned = NOISY | {
    "count": {},
    "model_free": {"decay": 0.85},
    "posterior_sampling": NOISY["posterior_sampling"] | {"decay": 0.8},
    "delayed_q": {"samples": 10, "slack": 0.001, "largest_reward": 0.1},
}
LAKE: Tuned = STEEP | {
    "count_bonus": {"power": 4, "reach": 0.99},
    "count": {"decay": 0.85},
    "posterior_sampling": NOISY["posterior_sampling"],
    "optimistic": {"epsilon": 0.5, "initial": 1.5},
    "epsilon_greedy": {"decay": 1, "epsilon": 0.5},
    "delayed_q": NOISY["delayed_q"],
}
LARGE_LAKE = "FrozenLake 8×8"
CASES = {
    name: Case(name, make, THRESHOLD, tuned)
    for name, make, tuned in (
        ("noisy goals", partial(envs.two_goals, goal_noise=0.3), NOISY),
        ("slippery, γ = 0.99", partial(envs.two_goals, slip=0.2), SLIPPERY),
        ("slippery, γ = 0.9", partial(envs.two_goals, slip=0.2, discount=0.9), STEEP),
        ("FrozenLake", partial(from_gymnasium, "FrozenLake-v1", discount=0.99), LAKE),
        (LARGE_LAKE, partial(from_gymnasium, "FrozenLake8x8-v1", discount=0.99), LAKE),
    )
}
WITH_HEADROOM = ("slippery, γ = 0.9", "FrozenLake", LARGE_LAKE)
"""Those where the moves' noise sets the steps, and not the reward's or the first tour of the pairs."""


@dataclass(frozen=True, kw_only=True)
class NoisyConfig(ConvergenceConfig):
    """The long runs get fewer seeds: model-free ones mostly go on to the cut-off, and the large lake takes millions."""

    methods: tuple[str, ...] = (*PLANNERS, "model_free", *BASELINES[1:])
    cases: tuple[str, ...] = tuple(CASES)
    model_free_seeds: int = 1
    large_lake_seeds: int = 3

    def runs(self) -> list[tuple[str, int]]:
        runs, last = super().runs(), self.first_seed + self.model_free_seeds
        planned = [(method, seed) for method, seed in runs if method in PLANNERS]
        return planned + [(method, seed) for method, seed in runs if method not in PLANNERS and seed < last]


def run(config: NoisyConfig, method: str, seed: int) -> list[Row]:
    large = method in (OURS, "count_bonus") and seed < config.first_seed + config.large_lake_seeds
    names = [name for name in config.cases if large or name != LARGE_LAKE]
    rows = [row for name in names for row in convergence(CASES[name], config, method, seed)]
    if (method, seed) == (OURS, config.first_seed):
        rows += [{"case": name, "kind": "headroom"} | headroom(CASES[name]) for name in names if name in WITH_HEADROOM]
    return rows


def tables(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    found = {"steps": steps_table(results)}
    if "even" in results:
        rows = results.loc[results["kind"] == "headroom", ["case", "even", "informed"]]
        found["headroom"] = rows.assign(gain=rows["even"] / rows["informed"])
    return found


def figures(results: pd.DataFrame) -> dict[str, Figure]:
    return {"error": error_figure(results)}


QUICK = NoisyConfig(seeds=1, cutoff=10, cases=("noisy goals", "FrozenLake"))
STUDY = Study("noisy-goals", NoisyConfig(), QUICK, run, tables, figures)
