"""Bounds at one strength of confounding, and how they move with it."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, SupportsFloat

from causal_rl.errors import NotConverged, NotIdentifiable, QueryError
from causal_rl.offline.estimation.results import Overlap
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.offline.evaluation.objectives import ROUNDING, Objective
from causal_rl.offline.evaluation.sides import Method, Side, normal_reach
from causal_rl.scm.domains import as_number

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

STRONGEST = 1e6
STRENGTHS = (1, 1.2, 1.5, 2, 3, 4, 6, 10)
TIPPING_PRECISION = 1.005


@dataclass(frozen=True, eq=False)
class Analysis:
    """Gives bounds at any strength: ``limited`` at a finite one, and ``free`` with no limit."""

    limited: Method
    free: Method
    objective: Objective
    coded: Coded
    adjustment: Mapping[str, tuple[str, ...]]
    assumptions: tuple[str, ...]
    confidence: float

    @cached_property
    def widest(self) -> tuple[Side, Side]:
        return self.free.side(1, math.inf), self.free.side(-1, math.inf)

    def at(self, strength: float) -> "Bounds":
        """No strength gives wider bounds than no limit does."""
        strength, reach, ends = as_strength(strength), normal_reach(self.confidence), []
        for sign, widest in zip((1, -1), self.widest, strict=True):
            sides = [widest]
            try:
                sides += [] if math.isinf(strength) else [self.limited.side(sign, strength)]
            except NotConverged as error:
                warnings.warn(f"{error} That bound is the one for no limit, which still holds.", stacklevel=3)
            if len(sides) > 1:
                self.objective.require_range(sign, sides[1].outer(-reach))
            sides = [side.allowing_for_unseen(sign, self.objective.rewards, reach) for side in sides]
            ends.append((sign * max(side.value for side in sides), sign * max(side.outer(reach) for side in sides)))
        (low, lowest), (high, highest) = ends
        if lowest - highest > ROUNDING * max(abs(lowest), abs(highest), 1):
            raise NotIdentifiable(
                f"At strength {strength:g} the bounds cross: the value would be at least {low:.6g} and at most "
                f"{high:.6g}. So the logs contradict the range of returns, or the state is not all that matters. "
                "State a wider range, or check the graph."
            )
        if low > high:  # By no more than their sampling error, so the two estimates are of one point.
            low = high = min(max((low + high) / 2, lowest), highest)
        return Bounds(low + 0.0, high + 0.0, (min(lowest, low), max(highest, high)), strength, self)


@dataclass(frozen=True, eq=False)
class Bounds:
    """The least and the most that a value can be, if no hidden confounder is stronger than ``strength``.

    ``low`` and ``high`` are estimates. ``interval`` adds their sampling error, and ``value in bounds`` asks about it.
    """

    low: float
    high: float
    interval: tuple[float, float]
    strength: float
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
        return self._analysis.limited.side(1, 1).overlap(self._analysis.coded)

    def at(self, strength: float) -> "Bounds":
        """The bounds at another strength."""
        return self._analysis.at(strength)

    def sensitivity(self, strengths: Iterable[float] = STRENGTHS) -> "pd.DataFrame":
        """A row of `to_frame` for each strength."""
        import pandas as pd

        if not (frames := [self.at(strength).to_frame() for strength in strengths]):
            raise QueryError("There are no strengths. Give one or more, such as [1, 2, 4].")
        return pd.concat(frames, ignore_index=True)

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
        return "under any confounding" if math.isinf(self.strength) else f"at strength {self.strength:g}"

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
