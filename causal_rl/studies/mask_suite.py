"""Mask discovery on many families of task, beside the expert, plain clones and other cures for causal confusion."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from causal_rl.imitation.cloning import clone, plain_clone
from causal_rl.imitation.discovery import discover_mask
from causal_rl.imitation.results import SURE, MaskDiscovery
from causal_rl.studies import suite_summary
from causal_rl.studies.families import FAMILIES, IMAGE_FAMILIES, is_available, make_family
from causal_rl.studies.imitation_baselines import dagger, keyframes
from causal_rl.studies.scores import episode_returns
from causal_rl.studies.study import Config, Row, Study
from causal_rl.studies.tasks import Task


@dataclass(frozen=True, kw_only=True)
class SuiteConfig(Config):
    """Each policy is scored on the same ``evaluations`` episodes. A family whose extra is not installed is left out.

    The families in ``confused`` are also run with each of the ``fewer_queries``. De Haan et al.'s method gets
    ``baseline_episodes``. Images are left out of that method, and of those that ask the expert.
    """

    methods: tuple[str, ...] = ("posterior", "references", "dagger", "de_haan", "keyframes")
    seeds: int = 2
    families: tuple[str, ...] = (*FAMILIES, *IMAGE_FAMILIES)
    episodes: int = 30
    queries: int = 300
    baseline_episodes: int = 120
    evaluations: int = 30
    confused: tuple[str, ...] = (
        "lander-accelerations",
        "point-mass",
        "pendulum-gusts",
        "mountain-car-leak",
        "random-leak",
    )
    fewer_queries: tuple[int, ...] = (75, 150)


def run(config: SuiteConfig, method: str, seed: int) -> list[Row]:
    rows = []
    for family in filter(is_available, config.families):
        task, budgets = make_family(family, seed), []
        if family not in IMAGE_FAMILIES:
            budgets = [*config.fewer_queries * (family in config.confused), config.queries]
        began = time.process_time()
        for name, policy, more in _policies(config, task, method, budgets, seed):
            seconds, returns = time.process_time() - began, episode_returns(task.env, policy, config.evaluations, seed)
            row = {"family": family, "policy": name, "return": np.mean(returns), "returns": returns, "seconds": seconds}
            rows.append(row | {"full": more.get("queries", config.queries) == config.queries} | more)
            began = time.process_time()
    return rows


def _policies(
    config: SuiteConfig, task: Task, method: str, budgets: list[int], seed: int
) -> Iterator[tuple[str, Callable[[Any], Any], Row]]:
    """Each policy of a method, with its name and what else is known of it."""
    shown, space = task.demonstrations, task.env.action_space
    discover = partial(discover_mask, shown, task.env, seed=seed)
    if method == "references":
        yield "expert", task.expert, {}
        yield "plain clone", plain_clone(shown, space, shown.groups, seed=seed), {}
        yield "clone of the causes", plain_clone(shown, space, task.causes, seed=seed), {}
    elif method == "posterior":
        network = clone(shown, space, seed=seed)
        found = discover(network=network, episodes=config.episodes)
        yield "ours", found.policy, _judged(task, found, task.twins)
        for queries in budgets:
            found = discover(network=network, episodes=config.episodes, expert=task.expert, queries=queries)
            yield "ours, with the expert", found.policy, _judged(task, found, ()) | {"queries": queries}
    elif method == "dagger":
        for queries in budgets:
            yield "DAgger", dagger(task, queries, seed), {"queries": queries}
    elif method == "keyframes":
        yield "keyframes", keyframes(task, seed), {}
    elif shown.regions is None:
        network = clone(shown, space, seed=seed, method="de_haan", standardise=True)
        found = discover(network=network, episodes=config.baseline_episodes, method="de_haan")
        yield "de Haan et al.", found.policy, _judged(task, found, task.twins)


def _judged(task: Task, found: MaskDiscovery, undecidable: tuple[str, ...]) -> Row:
    """A mask is *exact* if it is the causes, and *right* if it may also keep noise. Neither looks at ``undecidable``.

    ``right_from`` is the episode from which it stays right, and None if it ends wrong. Images have no known mask.
    """
    history = found.history
    cause, judged = history.columns.isin(task.causes), ~history.columns.isin(undecidable)
    wrong, last = ((history > 0.5) != cause).to_numpy(), history.iloc[-1].to_numpy()
    if task.demonstrations.regions is not None:
        return {"confounders_dropped": int((last[history.columns.isin(task.confounders)] < 0.5).all())}
    right = ~wrong[:, judged & ~history.columns.isin(task.noise)].any(axis=1)
    sure = np.abs(last - 0.5) > SURE - 0.5
    counts = {"features": len(last), "sure": sure.sum(), "sure_and_wrong": (sure & wrong[-1]).sum()}
    since = np.flatnonzero(~right).max(initial=-1) + 1 if right[-1] else None
    masks = {"exact": int(not wrong[-1, judged].any()), "right_from": since}
    return counts | {"inclusion": last.tolist(), "cause": cause.tolist()} | (masks if judged[cause].any() else {})


def suite_study(name: str, config: SuiteConfig, quick_family: str) -> Study[SuiteConfig]:
    quick = SuiteConfig(seeds=1, families=(quick_family,), episodes=6, queries=60, baseline_episodes=6, evaluations=5)
    return Study(name, config, quick, run, suite_summary.tables, suite_summary.figures)


STUDY = suite_study("mask-suite", SuiteConfig(), "thermostat")
