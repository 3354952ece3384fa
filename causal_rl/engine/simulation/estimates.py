"""Means of returns and their standard errors. A swarm leaves a few sums behind, and none of its episodes."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from causal_rl.engine.simulation.swarm import Plan, Swarm
from causal_rl.engine.threads import in_order
from causal_rl.errors import ImpossibleEvidence
from causal_rl.progress import progress
from causal_rl.scm.evidence import Condition, Moment
from causal_rl.workers import Job, as_finished

R = TypeVar("R")
Combination = Callable[[np.ndarray], tuple[float, np.ndarray]]
"""From the expected returns of some worlds to an answer, and its slope in each."""

FEWEST_FOUNDERS = 30
"""With fewer effective independent episodes than this, a standard error cannot be trusted."""

WORTH_COMPILING = 1_000_000

SWARMS_A_JOB, FEWEST_JOBS, MOST_JOBS = 16, 16, 4096
"""A swarm may take less time than a cluster needs to hand it out, so they go in batches."""


class Unmet(ImpossibleEvidence):
    """No simulated episode agreed with the evidence that has this ``label``."""

    def __init__(self, message: str, label: str = "") -> None:
        super().__init__(message)
        self.label = label


def over_swarms(
    plans: Sequence[Plan], episodes: int, threads: int, work: Callable[[int, int], R], scheduler: Any = None
) -> Iterator[R]:
    """``work(first, count)`` for each swarm, in order. The sizes depend on the question alone, never on the workers."""
    smallest = 16_384 if any(plan.conditions for plan in plans) else 4096
    swarms = max(1, min(episodes // smallest, 16), -(-episodes // 32_768))
    size = -(-episodes // swarms)
    for plan in plans:
        if plan.engine == "auto" and episodes * min(plan.length, 200) >= WORTH_COMPILING:
            plan.engine = "compiled"
    pieces, piece = range(0, episodes, size), lambda first: work(first, min(size, episodes - first))
    results = (
        in_order(piece, pieces, min(threads, swarms))
        if scheduler is None
        else _from_cluster(plans, piece, pieces, scheduler)
    )
    try:
        with progress("Simulating", episodes) as advance:
            for result in results:
                advance(size)
                yield result
    finally:
        for plan in plans:
            plan.cancelled = True


def _from_cluster(plans: Sequence[Plan], work: Callable[[int], R], pieces: range, scheduler: Any) -> Iterator[R]:
    """A worker has its own copy of the plans, so it sends back the evidence that it found unmet."""

    def batch(firsts: range) -> tuple[list[R], list[dict[Moment, Condition]]]:
        return list(map(work, firsts)), [plan.unmet for plan in plans]

    size = max(-(-len(pieces) // MOST_JOBS), min(len(pieces) // FEWEST_JOBS, SWARMS_A_JOB), 1)
    jobs = [Job(batch, (pieces[start : start + size],)) for start in range(0, len(pieces), size)]
    early, due = {}, 0
    for index, outcome in as_finished(jobs, scheduler=scheduler):
        early[index] = outcome
        while due in early:
            results, unmet = early.pop(due).result()
            for plan, found in zip(plans, unmet, strict=True):
                plan.unmet |= found
            yield from results
            due += 1


@dataclass(frozen=True)
class _Summary:
    """One swarm in each world. ``products`` is the Gram matrix of the founders' weights and centred returns."""

    log_scales: np.ndarray
    weights: np.ndarray
    means: np.ndarray
    tails: np.ndarray
    products: np.ndarray
    failures: list[Moment | None]


def mean_return(
    plans: Sequence[Plan], combine: Combination, episodes: int, seed: int, threads: int, scheduler: Any = None
) -> tuple[float, float]:
    """A function of the worlds' expected returns, and its standard error on their shared noise."""
    for plan in plans:
        plan.require_an_end()

    def summarise(first: int, count: int) -> _Summary:
        swarms, rows, means = [Swarm(plan, seed, first, count) for plan in plans], [], []
        for swarm in swarms:
            swarm.settle()
            swarm.finish()
            means.append(float(np.average(swarm.returns, weights=swarm.weights)) if len(swarm.weights) else 0.0)
            for column in (swarm.weights, swarm.weights * (swarm.returns - means[-1])):
                rows.append(
                    np.bincount(swarm.founders, column, count)
                    if swarm.plan.last > (0, False) or swarm.plan.conditions
                    else column
                )
        return _Summary(
            np.array([-math.inf if swarm.failed_at else swarm.log_scale for swarm in swarms]),
            np.array([swarm.weights.sum() for swarm in swarms]),
            np.array(means),
            np.array([swarm.tail for swarm in swarms]),
            np.array([[np.einsum("i,i", one, other) for other in rows] for one in rows]),
            [swarm.failed_at for swarm in swarms],
        )

    summaries = list(over_swarms(plans, episodes, threads, summarise, scheduler))
    log_scales, weights, means, tails, products = (
        np.array([getattr(summary, name) for summary in summaries])
        for name in ("log_scales", "weights", "means", "tails", "products")
    )
    for world, plan in enumerate(plans):
        require_survivors(plan, [summary.failures[world] for summary in summaries], episodes)
    scales = np.exp(log_scales - log_scales.max(axis=0))
    scales /= (scales * weights).sum(axis=0)
    overall = means[0] + (scales * weights * (means - means[0])).sum(axis=0)
    founders = [1 / np.sum(scales[:, k] ** 2 * products[:, 2 * k, 2 * k]) for k in range(len(plans))]
    for plan, effective in zip(plans, founders, strict=True):
        require_founders(plan, effective, episodes)
    answer, slopes = combine(overall)
    influence = (np.stack([scales * (means - overall), scales], axis=2) * slopes[:, None]).reshape(len(summaries), -1)
    variance = max(float(np.einsum("si,sij,sj", influence, products, influence)), 0.0) / (1 - 1 / min(founders))
    return answer, math.hypot(math.sqrt(variance), slopes @ (scales * tails).sum(axis=0))


def require_survivors(plan: Plan, failures: list[Moment | None], episodes: int) -> None:
    if all(failures):
        moment = max(moment for moment in failures if moment)
        if not (condition := plan.unmet.get(moment)):
            raise ImpossibleEvidence(
                f"None of {episodes:,} episodes reached step {plan.last[0]}. Ask about an earlier step."
            )
        program = plan.world.step(moment[0]) if moment[1] else plan.world.arrival(moment[0])
        reason = "It is impossible, or too rare to meet by chance: raise `episodes`"
        if condition.name in program.spread_out:
            reason = (
                "It is impossible, or else earlier noise has already fixed a real value, which is then never met "
                f"exactly: give a range, as in lambda x: abs(x - {condition.value:g}) < 0.01"
            )
        missed = f"None of {episodes:,} episodes met the evidence {condition.label}"
        raise Unmet(f"{missed}. {reason}, or use `do` to force a value.", condition.label)


def require_founders(plan: Plan, effective: float, episodes: int) -> None:
    if effective < min(FEWEST_FOUNDERS, 0.75 * episodes) or effective < 1.5:
        labels = dict.fromkeys(item.label for conditions in plan.conditions.values() for item in conditions)
        what = f"the evidence {' and '.join(list(labels)[:3])}" if labels else f"reaching step {plan.last[0]}"
        enough = math.ceil(3 * FEWEST_FOUNDERS * episodes / effective)
        raise ImpossibleEvidence(
            f"Only about {effective:.0f} of {episodes:,} episodes carry weight under {what}, too few for an honest "
            f"answer. Raise `episodes` to {enough:,} or more, or loosen the evidence."
        )
