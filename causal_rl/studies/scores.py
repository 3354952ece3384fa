"""How well a policy does, and how close a discovered mask is to a task's known causes."""

import time
from collections.abc import Callable, Sequence
from typing import Any, cast

import gymnasium
import numpy as np
import pandas as pd

from causal_rl.exploration.loop import Episode, Parts, Schedule, play
from causal_rl.imitation.cloning import clone
from causal_rl.imitation.discovery import discover_mask
from causal_rl.imitation.results import Method
from causal_rl.studies.study import Row
from causal_rl.studies.tasks import Task

EVALUATION_SEEDS = 2**31
"""Added to a run's seed, so that a policy is scored on other episodes than those it was chosen on."""


def episode_returns(env: gymnasium.Env, policy: Callable[[Any], Any], episodes: int, seed: int) -> list[float]:
    """Every policy meets the same starts under one ``seed``, so that returns can be compared in pairs."""
    parts, first = Parts(lambda observation, _: policy(observation)), EVALUATION_SEEDS + seed * 10_000
    return [play(env, parts, Schedule(), Episode(env.reset(seed=first + place)[0])).total for place in range(episodes)]


def mean_return(env: gymnasium.Env, policy: Callable[[Any], Any], episodes: int, seed: int) -> float:
    return float(np.mean(episode_returns(env, policy, episodes, seed)))


def is_right(task: Task, inclusion: pd.Series) -> bool:
    kept = inclusion > 0.5
    return bool(kept[list(task.needed)].all() and not kept[list(task.confounders)].any())


def judge(task: Task, inclusion: pd.Series) -> Row:
    """Shares of each kind of feature that are kept, and counts of the features called either way with confidence."""

    def kept(names: Sequence[str]) -> float:
        return (inclusion[list(names)] > 0.5).mean()

    cause = inclusion.index.isin(task.causes)
    called_in, called_out = inclusion >= 0.9, inclusion <= 0.1
    return {
        "right": int(is_right(task, inclusion)),
        "noise_kept": kept(task.noise),
        "position_kept": kept([name for name in task.causes[:1] if name not in task.needed]),
        "called_in": called_in.sum(),
        "causes_called_in": (called_in & cause).sum(),
        "called_out": called_out.sum(),
        "causes_called_out": (called_out & cause).sum(),
    }


def discovery_curve(task: Task, method: str, episodes: int, evaluations: int, seed: int) -> list[Row]:
    """A row after each episode, with the seconds since training began. The last has the final policy's return.

    ``de_haan_standardised`` is the baseline, on standardised features and returns.
    """
    began, search = time.perf_counter(), cast(Method, method.removesuffix("_standardised"))
    network = clone(
        task.demonstrations, task.env.action_space, seed=seed, method=search, standardise=method != "de_haan"
    )
    training = time.perf_counter() - began
    found = discover_mask(task.demonstrations, task.env, episodes=episodes, seed=seed, method=search, network=network)
    rows = [
        {"episodes": episode, "seconds": training + seconds} | judge(task, found.history.iloc[episode])
        for episode, seconds in enumerate([0.0, *found.trials["seconds"]])
    ]
    rows[-1]["return"] = mean_return(task.env, found.policy, evaluations, seed)
    return rows
