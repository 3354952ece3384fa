"""The one loop that takes a batch of episodes from their start to their end.

Evidence makes it a particle filter. Every episode remembers its ``founder``, the one that it descends from through
resampling. Founders are independent, so sums by founder give honest standard errors (Chan and Lai, 2013).
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from causal_rl.engine import noise
from causal_rl.engine.columns import Columns, take
from causal_rl.engine.exact.sampling import draw_given
from causal_rl.engine.exact.transitions import Budget
from causal_rl.engine.simulation.runner import Advanced, Engine, Runner
from causal_rl.engine.simulation.weighting import Weighing
from causal_rl.engine.solvers import LONG_RUN
from causal_rl.errors import NeverEnds
from causal_rl.scm.evidence import Condition, Evidence, Moment
from causal_rl.scm.programs import Program
from causal_rl.scm.timeline import Stage, timeline
from causal_rl.scm.world import World

NEGLIGIBLE_WEIGHT = 1e-9
"""An endless discounted episode is cut where rewards count for less than this."""

MOST_STEPS = 100_000
"""How long an undiscounted episode with no horizon may last."""

STEPS_AT_ONCE = 1024

History = dict[tuple[int, str], np.ndarray]
"""Columns by step and variable."""


@dataclass
class Plan:
    """What to simulate. ``recorded`` says which variables to keep at a moment, if any.

    Without ``listable``, the world is known to have no exact answer, so none is tried.
    """

    world: World
    evidence: Evidence
    horizon: int | None
    discount: float
    engine: Engine
    recorded: Callable[[Stage], tuple[str, ...]] | None = None
    marks: tuple[Moment, ...] = ()
    listable: bool = True
    cancelled: bool = False
    unmet: dict[Moment, Condition] = field(default_factory=dict)
    _runners: dict[tuple[Program, tuple[str, ...]], Runner] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A state's value is drawn as the step before's next_x, so that is where evidence on it can be met exactly.
        self.conditions: dict[Moment, tuple[Condition, ...]] = dict.fromkeys(self.evidence, ())
        for moment in self.evidence:
            step, scored = moment
            for condition in self.evidence.at(moment):
                carried = step and not scored and condition.name in self.world.arrival(step).inputs
                home = (step - 1, True) if carried else moment
                moved = replace(condition, name=f"next_{condition.name}") if carried else condition
                self.conditions[home] = (*self.conditions.get(home, ()), moved)
        self.last = max([*self.conditions, *self.marks], default=(0, False))

    def require_an_end(self) -> None:
        world = self.world
        if self.horizon is None and self.discount == 1 and not world.step(world.settles).can_end:
            if not any(override.name == "terminated" for override in world.overrides):
                raise NeverEnds(
                    "The return is undiscounted and the episodes never end, because there is no `terminated`. "
                    f"Use a discount below 1 or a horizon. {LONG_RUN}"
                )

    def runner(self, program: Program, recorded: tuple[str, ...]) -> Runner:
        if (program, recorded) not in self._runners:
            self._runners[program, recorded] = Runner(program, self.engine, recorded)
        return self._runners[program, recorded]

    def stages(self) -> Iterator[Stage]:
        return timeline(self.world, [*self.conditions, *self.marks], self.horizon)

    @property
    def length(self) -> int:
        """The number of steps after which an episode stops, or is no longer worth following."""
        if self.horizon is not None:
            return self.horizon
        if self.discount == 1:
            return MOST_STEPS
        return math.ceil(math.log(NEGLIGIBLE_WEIGHT) / math.log(self.discount)) if self.discount else 1


class Swarm:
    """Episodes ``first`` onwards. Call `settle`, and then `finish`.

    ``state``, ``history`` and ``own`` have a row for each episode that is still running. Once the evidence is in,
    each has a fixed ``slot`` in ``weights``, ``founders`` and ``returns``. ``log_evidence`` is the log of the total
    weight just as the evidence was met.
    """

    def __init__(self, plan: Plan, seed: int, first: int, count: int) -> None:
        self.plan, self.stages = plan, plan.stages()
        self.all_keys = noise.episode_keys(seed, np.arange(first, first + count, dtype=np.uint64))
        self.own: Columns = {"key": self.all_keys, "return": np.zeros(count), "slot": np.arange(count)}
        self.state: Columns = {}
        self.history: History = {}
        self.weights, self.log_scale = np.ones(count), 0.0
        self.failed_at: Moment | None = None
        self.tail, self.log_evidence = 0.0, -math.inf

    def settle(self, draw: int | None = None) -> None:
        """Run through the last evidence. ``draw`` asks for that many episodes of equal weight."""
        plan, met = self.plan, self.plan.evidence.last or (0, False)
        for stage in self.stages:
            for step, length in self._pieces(stage):
                ended = self._advance(stage, step, length, self.history)
                if stage.moment == met and len(ended):
                    self.log_evidence = self.log_scale + math.log(self.weights.sum())
                if stage.moment < plan.last:
                    self._keep(~ended)
                    ended = ended[~ended]
                if not len(ended):
                    self.failed_at = step + length - 1, stage.program.scored
                    break
            if self.failed_at or stage.moment >= plan.last:
                break
            self._resample_if_uneven(stage.moment)
        self.effective = float(self.weights.sum() ** 2 / max(np.square(self.weights).sum(), 1e-300))
        if not self.failed_at and plan.conditions:
            ended = ended[self._resample(plan.last, draw) if draw else self._resample_if_uneven(plan.last)]
        self._settled(ended)

    def settle_exactly(self, budget: Budget) -> None:
        """`settle`, for a finite model: every episode is an independent draw given the evidence."""
        plan, ended = self.plan, np.zeros(len(self.all_keys), bool)
        assert plan.recorded
        self.stages = timeline(plan.world, plan.evidence, plan.horizon)
        for stage, step, columns in draw_given(self.stages, plan.evidence, plan.recorded, self.all_keys, budget):
            self.state = {source: columns[name] for source, name in stage.program.outputs.items()}
            self.history.update({(step, name): columns[name] for name in plan.recorded(stage)})
            if stage.program.scored:
                self.own["return"], ended = (
                    self.own["return"] + plan.discount**step * columns["reward"],
                    columns["terminated"] != 0,
                )
        self._settled(ended & stage.program.scored)

    def _settled(self, ended: np.ndarray) -> None:
        self.founders, self.returns = self.own["slot"], self.own["return"].copy()
        self.own["slot"] = np.arange(len(self.returns))
        self._ended = ended

    def finish(self, record: Callable[[np.ndarray, History], Any] | None = None) -> None:
        """Run every episode to its end. ``record`` is given the slots and the variables of each step."""
        plan, self.history = self.plan, {}
        self._keep(~self._ended, weighted=False)
        for stage in self.stages:
            for step, length in self._pieces(stage):
                if not len(self.own["slot"]) or plan.cancelled or (not record and plan.discount**step < 1e-200):
                    return
                slots, before = self.own["slot"], self.own["return"]
                seen: History = {}
                ended = self._advance(stage, step, length, seen)
                self.returns[slots] = self.own["return"]
                if record:
                    record(slots, seen)
                if ended.any():
                    self._keep(~ended, weighted=False)
                if stage.endless and step + length >= plan.length and len(self.own["slot"]):
                    if self._has_converged(slots, self.returns[slots] - before, step, length):
                        return

    def _pieces(self, stage: Stage) -> Iterator[tuple[int, int]]:
        """A stage in runs that are short enough to interrupt. An endless one ends in runs that show what is left."""
        plan, step, end = self.plan, stage.step, stage.step + stage.length
        most = 1 if plan.recorded and plan.recorded(stage) else STEPS_AT_ONCE
        last_run = min(most, max(plan.length // 8, 1))
        while step < end:
            length = min(most, end - step)
            if stage.endless:
                length = min(length, plan.length - last_run - step) if step < plan.length - last_run else last_run
            yield step, length
            step += length

    def _has_converged(self, slots: np.ndarray, gained: np.ndarray, step: int, length: int) -> bool:
        discount = self.plan.discount
        if discount == 1:
            raise NeverEnds(
                f"An undiscounted episode was still running after {step + length:,} steps, so its return may have no "
                "value. Use a discount below 1 or a horizon, or make `terminated` reachable under this policy."
            )
        shrink = discount**length
        remaining = gained * (shrink / (1 - shrink)) * self.weights[slots]
        self.tail = float(remaining.sum())
        earned = np.abs(self.returns * self.weights).sum()
        if np.abs(remaining).sum() <= 1e3 * NEGLIGIBLE_WEIGHT * earned:
            return earned > 0 or discount**step < NEGLIGIBLE_WEIGHT**3  # With nothing yet, a late reward is all.
        if discount**step < 1e-100:
            raise NeverEnds(
                "The rewards grow as fast as the discount shrinks them. Lower the discount, or set a horizon."
            )
        return False

    def _advance(self, stage: Stage, step: int, length: int, seen: History) -> np.ndarray:
        plan, program = self.plan, stage.program
        recorded = plan.recorded(stage) if plan.recorded else ()
        weights = plan.discount ** np.arange(step, step + length, dtype=float)
        if conditions := plan.conditions.get(stage.moment):
            result = self._weigh(program, conditions, step, weights[0], recorded)
        else:
            result = plan.runner(program, recorded).advance(
                self.state, self.own["key"], self.own["return"], step, weights
            )
        if len(result.ended):
            self.state = {source: result.values[name] for source, name in program.outputs.items()}
            self.own["return"] = result.returns
            (self.history if conditions else seen).update({(step, name): result.values[name] for name in recorded})
        return result.ended

    def _weigh(
        self, program: Program, conditions: tuple[Condition, ...], step: int, weight: float, recorded: tuple[str, ...]
    ) -> Advanced:
        weighing = Weighing(program, conditions, np.inf if self.plan.engine == "python" else 0, step)
        weighing.run(self.state, self.own["key"], [*program.results, *recorded])
        self._keep(weighing.rows)
        columns, returns = weighing.columns, self.own["return"]
        if weighing.unmet:
            self.plan.unmet[step, program.scored] = weighing.unmet
            return Advanced({}, returns, np.zeros(0, bool))
        logs = np.log(self.weights) + weighing.log_weights
        self.weights, self.log_scale = np.maximum(np.exp(logs - logs.max()), 1e-300), self.log_scale + logs.max()
        if not program.scored:
            return Advanced(columns, returns, np.zeros(len(returns), bool))
        return Advanced(columns, returns + weight * columns["reward"], columns["terminated"] != 0)

    def _keep(self, rows: np.ndarray, weighted: bool = True) -> None:
        if rows.dtype == bool and rows.all():
            return
        self.state, self.own = take(self.state, rows), take(self.own, rows)
        for key, column in take(self.history, rows).items():
            self.history[key] = column
        if weighted:
            self.weights = self.weights[rows]

    def _resample_if_uneven(self, moment: Moment) -> np.ndarray | slice:
        count = len(self.all_keys)
        if self.plan.conditions and self.weights.sum() ** 2 < count / 2 * np.square(self.weights).sum():
            return self._resample(moment, count)
        return slice(None)

    def _resample(self, moment: Moment, count: int) -> np.ndarray:
        """Draw ``count`` episodes by weight. Each takes the key of its new place, so copies part ways from here."""
        keys, totals = self.all_keys[:count], np.cumsum(self.weights)
        rows = totals.searchsorted(noise.draw(keys, f"(resampling {moment[1]})", moment[0]) * totals[-1])
        self._keep(rows)
        self.own["key"], self.weights = keys, np.ones(count)
        self.log_scale += math.log(totals[-1] / count)
        return rows
