"""Simulations that keep values: one variable at one step, or whole episodes."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from causal_rl.engine.columns import Columns
from causal_rl.engine.exact.transitions import MOST_CASES_BY_DEFAULT, Budget
from causal_rl.engine.functions import evaluate
from causal_rl.engine.simulation.estimates import over_swarms, require_founders, require_survivors
from causal_rl.engine.simulation.swarm import History, Plan, Swarm
from causal_rl.errors import NotEnumerable, QueryError
from causal_rl.scm.dynamics import is_internal
from causal_rl.scm.evidence import Moment
from causal_rl.scm.variables import Variable

MOST_RECORDED = 2**28
"""The most values that a rollout keeps, which is 2 GiB of them."""


@dataclass(frozen=True)
class Sample:
    """Weighted draws. The weights sum to one, and draws with different founders are independent."""

    values: np.ndarray
    weights: np.ndarray
    founders: np.ndarray


def sample_variable(
    plan: Plan, variable: Variable, moment: Moment | None, episodes: int, seed: int, threads: int
) -> tuple[Sample, float]:
    """A function of the variables at a moment, or with none at the last step, and the chance of getting there."""
    model, marks = plan.world.model, () if moment is None else (moment,)
    names = tuple(name for name in variable.parents if name not in model.params)
    plan = replace(
        plan, recorded=lambda stage: names * (stage.moment == moment if moment else stage.program.scored), marks=marks
    )
    domains = {name: plan.world.domain(name) for name in names}
    _require_room((3 + len(names)) * episodes)

    def run(first: int, count: int) -> tuple[Moment | None, tuple[float, float], Sample]:
        swarm = Swarm(plan, seed, first, count)
        swarm.settle()
        values = np.empty(0)
        if not swarm.failed_at:
            columns = {name: column for (_, name), column in sorted(swarm.history.items())}
            values = evaluate(variable, columns if moment else _at_the_end(swarm, columns), domains, model.params)
        return (
            swarm.failed_at,
            (swarm.log_scale, swarm.log_evidence),
            Sample(values, swarm.weights, swarm.founders + first),
        )

    results = list(over_swarms([plan], episodes, threads, run))
    require_survivors(plan, [failure for failure, _, _ in results], episodes)
    parts = [(log_scale, part) for failure, (log_scale, _), part in results if not failure]
    largest = max(log_scale for log_scale, _ in parts)
    weights = np.concatenate([part.weights * np.exp(log_scale - largest) for log_scale, part in parts])
    values, founders = (np.concatenate([getattr(part, field) for _, part in parts]) for field in ("values", "founders"))
    reach = weights.sum() / np.exp(np.array([log_evidence for _, (_, log_evidence), _ in results]) - largest).sum()
    weights /= weights.sum()
    require_founders(plan, 1 / np.square(np.bincount(founders, weights)).sum(), episodes)
    return Sample(values, weights, founders), 1.0 if reach > 1 - 1e-12 else float(reach)


def _at_the_end(swarm: Swarm, so_far: Columns) -> Columns:
    """The recorded variables at the last step of each episode, by slot."""
    latest = {name: column.copy() for name, column in so_far.items()}

    def record(slots: np.ndarray, seen: History) -> None:
        for (_, name), column in seen.items():
            held = latest.setdefault(name, np.zeros(len(swarm.weights), column.dtype))
            latest[name] = held.astype(np.result_type(held, column), copy=False)
            latest[name][slots] = column

    swarm.finish(record)
    return latest


@dataclass(frozen=True)
class Recording:
    """A row for each step of each episode, in order. ``start`` has a row for each episode."""

    returns: np.ndarray
    lengths: np.ndarray
    steps: Columns
    start: Columns

    @property
    def index(self) -> tuple[np.ndarray, np.ndarray]:
        """The episode and the step of each row."""
        episodes = np.repeat(np.arange(len(self.lengths)), self.lengths)
        return episodes, np.arange(len(episodes)) - (np.cumsum(self.lengths) - self.lengths)[episodes]


def record_episodes(plan: Plan, episodes: int, seed: int, threads: int, names: tuple[str, ...] = ()) -> Recording:
    """With every variable that a user declared, or else these ``names`` of a step."""
    plan.require_an_end()
    model, dynamics = plan.world.model, plan.world.dynamics
    helpers = tuple(name for name in dynamics.initial if not (names or name in dynamics.state or is_internal(name)))
    names = names or tuple(name for name in [*dynamics.state, *model.action, *dynamics.step] if not is_internal(name))
    plan = replace(plan, recorded=lambda stage: names if stage.program.scored else helpers * (stage.step == 0))
    _require_room(episodes * len(names) * (1 if plan.world.step(plan.world.settles).can_end else plan.length))
    kept = 0

    def run(first: int, count: int) -> Recording:
        swarm = _settled(plan, seed, first, count)
        batches: dict[str, list[tuple[int, np.ndarray, np.ndarray]]] = defaultdict(list)

        def record(slots: np.ndarray, seen: History) -> None:
            nonlocal kept
            kept += len(slots) * len(seen)
            _require_room(kept)
            for (step, name), column in seen.items():
                batches[name].append((step, slots, column))

        record(np.arange(count), swarm.history)
        swarm.finish(record)
        lengths = np.zeros(count, np.int64)
        for step, slots, _ in batches[names[0]]:
            lengths[slots] = step + 1
        starts, steps = np.cumsum(lengths) - lengths, {}
        places = np.concatenate([starts[slots] + step for step, slots, _ in batches[names[0]]])
        order = np.empty_like(places)
        order[places] = np.arange(len(places))
        for name in names:
            steps[name] = np.concatenate([column for _, _, column in batches.pop(name)]).take(order)
        return Recording(swarm.returns, lengths, steps, {name: batches[name][0][2] for name in helpers})

    parts = list(over_swarms([plan], episodes, threads, run))
    return Recording(
        np.concatenate([part.returns for part in parts]),
        np.concatenate([part.lengths for part in parts]),
        {name: np.concatenate([part.steps.pop(name) for part in parts]) for name in names},
        {name: np.concatenate([part.start[name] for part in parts]) for name in helpers},
    )


def _settled(plan: Plan, seed: int, first: int, count: int) -> Swarm:
    """``count`` episodes of equal weight, just past the last evidence."""
    if plan.conditions and plan.listable:
        with contextlib.suppress(NotEnumerable):
            swarm = Swarm(plan, seed, first, count)
            swarm.settle_exactly(Budget(MOST_CASES_BY_DEFAULT))
            return swarm
    spare = max(8, 8192 // count) if plan.conditions else 1  # Evidence thins out the episodes.
    swarm = Swarm(plan, seed, first * spare, count * spare)
    swarm.settle(draw=count)
    require_survivors(plan, [swarm.failed_at], count * spare)
    if plan.conditions:
        require_founders(plan, swarm.effective, count * spare)
    return swarm


def _require_room(values: int) -> None:
    if values > MOST_RECORDED:
        raise QueryError(
            f"This would keep more than {MOST_RECORDED:,} values in memory. Ask for fewer episodes or a shorter "
            "horizon, or use `value`, which keeps none."
        )
