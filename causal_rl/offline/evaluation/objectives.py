"""Which return is asked about, and the worst and best that it can be where the logs are silent."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from causal_rl.errors import NeverEnds, NotIdentifiable
from causal_rl.offline.logs import Transitions
from causal_rl.offline.settings import Range, as_range

ANYTHING = (-math.inf, math.inf)
ROUNDING = 1e-6
Standing = Literal["sure", "logged", "unknown"]


@dataclass(frozen=True)
class Objective:
    """A step that goes on earns within ``going``, and one that terminates within ``ending``, if any can.

    What is left of a return always lies within ``returns``. ``length`` is the mean length of episodes that terminate.
    The ``standing`` of that range is ``"logged"`` if it is only that of the logged returns, and ``"unknown"`` if
    time-outs hide some of those too. No answer may then rest on it.
    """

    discount: float
    horizon: int | None
    going: Range
    ending: Range | None = None
    returns: Range = ANYTHING
    length: float = math.inf
    standing: Standing = "sure"

    @classmethod
    def of(
        cls,
        logs: Transitions,
        rewards: np.ndarray,
        discount: float,
        horizon: int | None,
        reward_range: Any,
        return_range: Any,
    ) -> "Objective":
        """A range that is not stated is that of the logs."""
        ends = logs.terminated
        going, ending = (
            as_range(reward_range, "reward_range", part if len(part) else rewards)
            for part in (rewards[~ends], rewards[ends])
        )
        returns = ANYTHING if return_range is None else as_range(return_range, "return_range", rewards[ends])
        standing: Standing = "sure"
        if discount == 1 and horizon is None:
            if not ends.any():
                raise NeverEnds(
                    "No logged episode terminates, so an undiscounted return has no end. A last row is a time-out "
                    f"unless the column `terminated` marks it. Pass discount=, or horizon={logs.step.max() + 1} for "
                    "the length of the logs."
                )
            returns = as_range(return_range, "return_range", _returns_to_go(logs, rewards))
            timed_out = not ends[logs.last].all()
            if return_range is None and going != (0, 0):
                standing = "unknown" if timed_out else "logged"
            elif return_range is None and timed_out:  # Only an end pays, and it may never come.
                returns = min(returns[0], 0), max(returns[1], 0)
        if not ends.any():
            return cls(discount, horizon, going, None, returns)
        return cls(discount, horizon, going, ending, returns, len(logs) / ends.sum(), standing)

    @property
    def rewards(self) -> Range:
        """What any step can earn."""
        ends = (*self.going, *(self.ending or ()))
        return min(ends), max(ends)

    def require_range(self, sign: int = 1, value: float = math.inf) -> None:
        """Refuse to rest on a range that the logs cannot give, or that ``sign`` times a ``value`` falls short of."""
        if self.standing == "unknown":
            cause = "some episodes timed out before theirs was known"
        elif self.standing == "logged" and value < self.worst(sign) - ROUNDING * max(map(abs, self.returns)):
            cause = f"the policy's can lie outside their {self.returns[0]:g} to {self.returns[1]:g}"
        else:
            return
        raise NotIdentifiable(
            f"The answer rests on the least and the most that a return can be. With no discount and no horizon the "
            f"logs do not give those, since {cause}. Pass return_range=, discount= or horizon=."
        )

    def worst(self, sign: int, step: int = 0) -> float:
        """The least that ``sign`` times the return can be, counted from ``step`` on."""
        left, floor = self._left(step), min(sign * end for end in self.returns)
        if left == 0 or math.isinf(self._discounted(left)):
            return 0.0 if left == 0 else floor
        each = min(sign * end for end in self.going)
        totals = [each * self._discounted(left)]
        if self.ending:
            last = min(sign * end for end in self.ending)
            totals += [last, each * self._discounted(left - 1) + self.discount ** (left - 1) * last]
        return max(min(totals), floor)

    def visits(self, step: int = 0) -> float:
        """About how many discounted steps an episode has left."""
        return min(self._discounted(self._left(step)), self.length)

    def describe(self) -> str:
        steps = "until termination" if self.discount == 1 else "with no horizon"
        return f"The return has discount {self.discount:g}, {f'over {self.horizon} steps' if self.horizon else steps}."

    def describe_range(self) -> str:
        return (
            f"Where the logs are silent, the return lies between {self.worst(1):.6g} and {0 - self.worst(-1):.6g}. "
            "That follows from the logged range, unless one was stated."
        )

    def _left(self, step: int) -> float:
        return math.inf if self.horizon is None else max(self.horizon - step, 0)

    def _discounted(self, steps: float) -> float:
        return steps if self.discount == 1 else (1 - self.discount**steps) / (1 - self.discount)


def _returns_to_go(logs: Transitions, rewards: np.ndarray) -> np.ndarray:
    """From each step of each episode that terminated, to nine digits, since differences of sums round."""
    totals, last = np.cumsum(rewards), np.flatnonzero(logs.last)[logs.episode]
    return np.round(totals[last] - totals + rewards, 9)[logs.terminated[last]]
