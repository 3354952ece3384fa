"""The values that a variable may take."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from gymnasium.spaces import Box, Discrete, Space

from causal_rl.errors import ModelError

Number = int | float

LARGEST_INTEGER = 2**53
"""Every integer up to this size is a float64 too. Larger ones are left to Python."""

LARGEST_FLOAT = float(np.finfo(np.float64).max)


@dataclass(frozen=True)
class Domain:
    """The integers, or the finite reals, from ``low`` to ``high``.

    ``rounded`` is a real interval widened to all that rounds into it: a float32 ``Box`` stores 0.7 as 0.69999999, and
    a mechanism that clips at 0.7 has not left it.
    """

    integer: bool
    low: Number
    high: Number
    rounded: tuple[float, float] = (-math.inf, math.inf)

    @classmethod
    def of(cls, space: Space, owner: str) -> "Domain":
        if isinstance(space, Discrete):
            return cls(True, int(space.start), int(space.start) + int(space.n) - 1)
        if not isinstance(space, Box) or space.shape not in ((), (1,)):
            raise ModelError(
                f"{owner} is {space!r}. A domain is a gymnasium.spaces.Discrete or a scalar Box, "
                "as in Discrete(5) or Box(0, 1, ()). Declare one variable for each number."
            )
        low, high = space.low.flat[0], space.high.flat[0]
        if space.dtype.kind != "f":
            return cls(True, max(int(low), -LARGEST_INTEGER), min(int(high), LARGEST_INTEGER))
        return cls(False, float(str(low)), float(str(high)), (_outermost(low, -math.inf), _outermost(high, math.inf)))

    @cached_property
    def limits(self) -> tuple[Number, Number]:
        """The least and the greatest value accepted."""
        if self.integer:
            return self.low, self.high
        return max(self.rounded[0], -LARGEST_FLOAT), min(self.rounded[1], LARGEST_FLOAT)

    @property
    def size(self) -> int:
        return int(self.high - self.low + 1)

    @property
    def dtype(self) -> type:
        return np.int64 if self.integer else np.float64

    def accept(self, value: Number) -> Number | None:
        """``value`` as this domain's type of number, or None if it lies outside."""
        low, high = self.limits
        if not low <= value <= high:
            return None
        if not self.integer:
            return float(value)
        return int(value) if int(value) == value else None

    def __str__(self) -> str:
        if self.integer:
            return f"{self.low}..{self.high}"
        return "of finite numbers" if self.high == -self.low == math.inf else f"[{self.low:g}, {self.high:g}]"


def _outermost(end: np.floating, outward: float) -> float:
    if not 0 < abs(float(end)) < 1e30:
        return float(end)
    return float(end) + 0.4999999 * (float(np.nextafter(end, end.dtype.type(outward))) - float(end))


REALS = Domain(False, -math.inf, math.inf)
FLAG = Domain(True, 0, 1)


def as_number(value: object) -> Number | None:
    """``value`` as a Python int or float, or None if it is not one real number. True and False are 1 and 0."""
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if hasattr(value, "shape"):
        return as_number(value.item()) if math.prod(value.shape) == 1 and hasattr(value, "item") else None
    if hasattr(value, "as_integer_ratio"):
        return float(value)  # type: ignore[arg-type]
    return None


def as_count(value: object, name: str, least: int = 0) -> int:
    """``value`` as a whole number no less than ``least``."""
    number = None if isinstance(value, bool) else as_number(value)
    if number is None or not least <= number <= LARGEST_INTEGER or number != int(number):
        raise ModelError(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(number)


def as_discount(value: object) -> float:
    number = as_number(value)
    if number is None or not 0 <= number <= 1:
        raise ModelError(f"discount must be a number from 0 to 1, not {value!r}.")
    return float(number)
