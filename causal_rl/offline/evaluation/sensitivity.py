"""Bounds at one strength of confounding, and how they move with it."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, SupportsFloat

import numpy as np

from causal_rl.errors import NotConverged, NotIdentifiable, QueryError
from causal_rl.offline.estimation.results import Overlap
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.offline.evaluation.objectives import ROUNDING, Objective
from causal_rl.offline.evaluation.sides import Method, Side, normal_reach
from causal_rl.scm.domains import as_number
from causal_rl.scm.pickling import HoldsFunctions

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

STRONGEST = 1e6
STRENGTHS = (1, 1.2, 1.5, 2, 3, 4, 6, 10)
TIPPING_PRECISION = 1.005


@dataclass(frozen=True, eq=False)
class Analysis:
    """Gives bounds at any strength: the best of ``limited`` at a finite one, and ``free`` with no limit.

    The first of ``limited`` gives the answer at strength 1, which all other bounds hold.
    """

    limited: Sequence[Method]
    free: Method
    objective: Objective
    coded: Coded
    adjustment: Mapping[str, tuple[str, ...]]
    assumptions: tuple[str, ...]
    confidence: float

    @cached_property
    def widest(self) -> tuple[Side, Side]:
        return self.free.side(1, math.inf), self.free.side(-1, math.inf)

    @cached_property
    def narrowest(self) -> np.ndarray:
        """Estimates that cross by no more than their sampling error are of one point."""
        ends = self._ends(1, self.limited[:1])
        if ends[:, 0].sum() > 0:
            point = min(max((ends[0, 0] - ends[1, 0]) / 2, ends[0, 1]), -ends[1, 1])
            ends[:, 0] = point, -point
        return ends

    def _ends(self, strength: float, methods: Sequence[Method]) -> np.ndarray:
        """For each sign, the least that it times the value can be: as estimated, and with the sampling error."""
        reach, ends = normal_reach(self.confidence), []
        for sign, widest, opposite in zip((1, -1), self.widest, self.widest[::-1], strict=True):
            sides = [widest]
            try:
                sides += [method.side(sign, strength) for method in methods]
            except NotConverged as error:
                warnings.warn(f"{error} That bound is the one for no limit, which still holds.", stacklevel=4)
            if len(sides) > 1:
                self.objective.require_range(sign, max(side.outer(-reach) for side in sides[1:]))
            sides = [side.allowing_for_unseen(sign, self.objective.rewards, reach) for side in sides]
            value = min(max(side.value for side in sides), max(-opposite.value, widest.value))
            ends.append((value, max(side.outer(reach) for side in sides)))
        return np.array(ends)

    def at(self, strength: float) -> "Bounds":
        """No strength gives wider bounds than no limit does, or narrower ones than strength 1."""
        if math.isinf(strength := as_strength(strength)):
            ends = own = self._ends(strength, ())
        else:
            own = self.narrowest if strength == len(self.limited) == 1 else self._ends(strength, self.limited)
            ends = self.narrowest if strength == 1 else np.minimum(own, self.narrowest)
        (low, lowest), (high, highest) = ends[0].tolist(), (-ends[1]).tolist()
        if _cross(ends):
            raise NotIdentifiable(
                f"At strength {strength:g} the bounds cross: the value would be at least {low:.6g} and at most "
                f"{high:.6g}. So the logs contradict the range of returns, or the state is not all that matters. "
                "State a wider range, or check the graph."
            )
        return Bounds(low + 0.0, high + 0.0, (min(lowest, low), max(highest, high)), strength, _cross(own), self)


def _cross(ends: np.ndarray) -> bool:
    """Whether the lower bound is above the upper, even with their sampling error."""
    return bool(ends[:, 1].sum() > ROUNDING * np.abs(ends[:, 1]).max(initial=1))


@dataclass(frozen=True, eq=False)
class Bounds(HoldsFunctions):
    """The least and the most that a value can be, if no hidden confounder is stronger than ``strength``.

    ``low`` and ``high`` are estimates. ``interval`` adds their sampling error, and ``value in bounds`` asks about it.
    ``contradicted`` says that the logs themselves show more confounding than that, so that the figures mean nothing.
    """

    low: float
    high: float
    interval: tuple[float, float]
    strength: float
    contradicted: bool
    _analysis: Analysis = field(repr=False)

    @property
    def adjustment(self) -> Mapping[str, tuple[str, ...]]:
        """For each action, the columns within whose values a strength compares its odds."""
        return self._analysis.adjustment

    @property
    def assumptions(self) -> tuple[str, ...]:
        if math.isinf(self.strength):
            return self._analysis.assumptions
        limit = f"Nothing hidden moves the odds of an action by more than a factor of {self.strength:g}."
        return (limit, *self._analysis.assumptions)

    @cached_property
    def overlap(self) -> Overlap:
        """What the logs lack, leaving confounding aside."""
        return self._analysis.limited[0].side(1, 1).overlap(self._analysis.coded)

    def at(self, strength: float) -> "Bounds":
        """The bounds at another strength."""
        return self._analysis.at(strength)

    def sensitivity(self, strengths: Iterable[float] = STRENGTHS) -> "pd.DataFrame":
        """A row of `to_frame` for each strength, and a column ``contradicted`` if any is."""
        import pandas as pd

        if not (found := [self.at(strength) for strength in strengths]):
            raise QueryError("There are no strengths. Give one or more, such as [1, 2, 4].")
        table = pd.concat([item.to_frame() for item in found], ignore_index=True)
        return table.assign(contradicted=flags) if any(flags := [item.contradicted for item in found]) else table

    def tipping_point(self, value: SupportsFloat) -> float:
        """The least strength at which the interval holds ``value``, or infinity if no finite strength does."""
        if value in self.at(1):
            return 1.0
        weak, strong = 1.0, 2.0
        while value not in self.at(strong):
            weak, strong = strong, strong**2
            if strong > STRONGEST:
                return math.inf
        while strong > weak * TIPPING_PRECISION:
            middle = math.sqrt(weak * strong)
            weak, strong = (weak, middle) if value in self.at(middle) else (middle, strong)
        return strong

    def plot(self, strengths: Iterable[float] | None = None, against: SupportsFloat | None = None) -> "Figure":
        """The bounds against the strength, with a line at the value ``against``, such as the logging policy's."""
        from causal_rl.offline.evaluation.drawing import plot_sensitivity

        wanted = {*STRENGTHS, self.strength} if strengths is None else strengths
        table = self.sensitivity(sorted(strength for strength in map(as_strength, wanted) if strength < math.inf))
        free = self.at(math.inf)
        return plot_sensitivity(table, (free.low, free.high), None if against is None else float(against))

    def summary(self) -> str:
        """The bounds and their assumptions, in words."""
        low, high = self.interval
        return "\n".join(
            [
                f"Between {self.low:.6g} and {self.high:.6g}, {self._limit} "
                f"({100 * self._analysis.confidence:g}% interval {low:.6g} to {high:.6g})",
                "Assumptions:",
                *(f"- {assumption}" for assumption in self.assumptions),
            ]
        )

    def to_frame(self) -> "pd.DataFrame":
        import pandas as pd

        row = {"strength": self.strength, "low": self.low, "high": self.high}
        return pd.DataFrame([row | {"interval_low": self.interval[0], "interval_high": self.interval[1]}])

    @property
    def _limit(self) -> str:
        if math.isinf(self.strength):
            return "under any confounding"
        return f"at strength {self.strength:g}" + ", which the logs contradict" * self.contradicted

    def __contains__(self, value: SupportsFloat) -> bool:
        return self.interval[0] <= float(value) <= self.interval[1]

    def __repr__(self) -> str:
        return f"Bounds({self.low:.4g} to {self.high:.4g}, {self._limit})"


def as_strength(value: object) -> float:
    number = as_number(value)
    if number is None or not (1 <= number <= STRONGEST or number == math.inf):
        raise QueryError(
            f"strength is an odds ratio, from 1 for no confounding to {STRONGEST:,.0f}, and {value!r} is not. "
            "Leave it out for no limit."
        )
    return float(number)
