"""One logged episode as evidence on the factual half of a twin world."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from causal_rl.engine.twins import factual
from causal_rl.errors import ImpossibleEvidence, QueryError, suggestion
from causal_rl.interventions.episodes import Episodes, unused
from causal_rl.scm.evidence import Condition, Evidence, Moment
from causal_rl.scm.world import World

LOGGED_DIGITS = 1e-6
"""Logged reals match to this share of their column's largest value, which allows for float32."""


@dataclass(frozen=True)
class Log:
    """``columns`` have a row for each step, and NaN where nothing was logged. A further row may hold the last state."""

    columns: dict[str, list[float]]
    steps: int

    @classmethod
    def of(cls, episode: Any, world: World, horizon: int | None) -> "Log":
        known = [*world.model.variables, *world.dynamics.names]
        names, table = _numbers(episode)
        columns = dict(zip(names, table.T, strict=True))
        labels, order = (columns.pop(unused(name, known), None) for name in ("episode", "step"))
        if labels is not None and len(np.unique(labels)) > 1:
            raise QueryError(
                f"The log holds {len(np.unique(labels))} episodes. Pick one, as in frame[frame.episode == 0]."
            )
        for name in columns.keys() - known:
            raise QueryError(
                f"The log has a column `{name}`, which is not a variable. {suggestion(name, dict.fromkeys(known))}"
            )
        if not columns or not len(table):
            raise QueryError("The log is empty. It needs a row for each step, and a column for at least one variable.")
        if order is not None:
            columns = _in_order(columns, order)
        rows = len(next(iter(columns.values())))
        last = [name for name, column in columns.items() if not np.isnan(column[-1])]
        steps = rows - (bool(last) and all(name in world.dynamics.initial for name in last))
        if not steps:
            raise QueryError("The log holds a start and no step. Use value(model, policy, given=..., do=...) for that.")
        if world.model.horizon and steps > max(world.model.horizon, horizon or 0):
            raise ImpossibleEvidence(
                f"The log has {steps} steps, and the model's horizon is {world.model.horizon}. "
                "Cut it there, or pass `horizon`."
            )
        return cls({name: column.tolist() for name, column in columns.items()}, steps)

    def steps_with(self, name: str) -> frozenset[int]:
        return frozenset(step for step, value in enumerate(self.columns.get(name, ())) if value == value)

    def evidence(self, world: World, tolerance: float) -> Evidence:
        """Reals match to within ``tolerance``, or the rounding of float32 if that is more."""
        evidence, dynamics = Evidence(world, None, None), world.dynamics
        for name, column in self.columns.items():
            domain = world.domain(name)
            scale = 0.0 if domain and domain.integer else max((abs(x) for x in column if math.isfinite(x)), default=0)
            slack = LOGGED_DIGITS * 2.0 ** math.ceil(math.log2(scale)) if scale else 0.0
            slack = 0.0 if domain and domain.integer else max(slack, tolerance)
            for step, value in enumerate(
                column[:1] if name in dynamics.initial and name not in dynamics.state else column
            ):
                if value != value:
                    continue
                if domain and domain.integer:
                    accepted = domain.accept(value)
                else:
                    low, high = domain.limits if domain else (-math.inf, math.inf)
                    accepted = min(max(value, low), high) if low - slack <= value <= high + slack else None
                if accepted is None:
                    raise ImpossibleEvidence(
                        f"`{name}` is {value:g} at step {step}, outside its range {domain}. Correct the log."
                    )
                if place := self._place(world, name, step):
                    _add(
                        evidence,
                        place[0],
                        Condition(factual(place[1]), accepted, f"`{name}` = {value:g} at step {step}", None, slack),
                    )
        for step in range(self.steps - 1):
            if world.step(step).can_end:
                _add(
                    evidence,
                    (step, True),
                    Condition(factual("terminated"), 0, f"the episode going on after step {step}"),
                )
        evidence.conditions.setdefault((self.steps - 1, True), ())
        return evidence

    def _place(self, world: World, name: str, step: int) -> tuple[Moment, str] | None:
        """The moment at which a logged value came about, and the variable that it was then."""
        if name not in world.dynamics.initial:
            return (step, True), name
        if step and name in world.arrival(step).inputs:
            return (step - 1, True), f"next_{name}"
        if step < self.steps:
            return (step, False), name
        if world.arrival(step).by_name[name].parents:
            raise QueryError(f"The model's own `do` sets `{name}` in the log's last row. Leave that value out.")
        return None


def _add(evidence: Evidence, moment: Moment, condition: Condition) -> None:
    """A state and the next_x before it are one value, which a log may well hold twice."""
    for other in evidence.at(moment):
        if other.name == condition.name and other.holds(np.array(float(condition.value))):
            return
    evidence.add(moment, condition)


def _numbers(episode: Any) -> tuple[list[Any], np.ndarray]:
    import pandas as pd

    frame = episode.to_frame() if isinstance(episode, Episodes) else episode
    try:
        frame = frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise QueryError(f"The episode must be a DataFrame with a row for each step: {error}.") from None
    if levels := [name for name in ("episode", "step") if name in frame.index.names and name not in frame]:
        frame = frame.reset_index(levels)
    names = list(frame.columns)
    for name in [name for name in names if names.count(name) > 1]:
        raise QueryError(f"The log has two columns named `{name}`. Keep one.")
    try:
        return names, frame.to_numpy(float)
    except (TypeError, ValueError):
        pass
    table = np.empty(frame.shape)
    for place, name in enumerate(names):
        column = frame[name]
        numbers = (
            pd.to_numeric(column, errors="coerce")
            if name != "episode"
            else pd.Series(pd.factorize(column)[0], column.index)
        )
        for row in np.flatnonzero(numbers.isna() & column.notna()):
            raise QueryError(
                f"`{name}` is {column.iloc[row]!r} in row {row} of the log. "
                "Give its number, leave it empty, or drop a column that is no variable."
            )
        table[:, place] = numbers.to_numpy(float, na_value=np.nan)
    return names, table


def _in_order(columns: dict[str, np.ndarray], steps: np.ndarray) -> dict[str, np.ndarray]:
    """Rows by their step. A step with no row is one at which nothing was logged."""
    if not np.all((steps >= 0) & (steps < 10**6) & (steps % 1 == 0)) or len(np.unique(steps)) < len(steps):
        raise QueryError("The log's `step` must count from 0, with each step at most once and none past a million.")
    ordered = np.full((len(columns), int(steps.max()) + 1), np.nan)
    ordered[:, steps.astype(int)] = list(columns.values())
    return dict(zip(columns, ordered, strict=True))
