"""Checks of the settings that the questions about tables and about episodes share."""

import math

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.scm.domains import as_number

MOST_UNSUPPORTED = 0.05
Range = tuple[float, float]


def as_most_unsupported(value: object) -> float:
    number = as_number(value)
    if number is None or not 0 <= number <= 1:
        raise QueryError(f"most_unsupported must be a share from 0 to 1, not {value!r}.")
    return float(number)


def as_range(stated: object, name: str, logged: np.ndarray) -> Range:
    """The ``stated`` range, which must hold the ``logged`` values, or else their own."""
    least, most = float(logged.min(initial=math.inf)), float(logged.max(initial=-math.inf))
    if stated is None:
        return least, most
    ends = [as_number(end) for end in stated] if isinstance(stated, tuple | list | np.ndarray) else []
    low, high = ends if len(ends) == 2 else (None, None)
    if low is None or high is None or not -math.inf < low <= high < math.inf:
        raise QueryError(f"{name} must be two finite numbers, the lower first, not {stated!r}.")
    if least < low or high < most:
        raise QueryError(f"{name} is {low:g} to {high:g}, and the logs run from {least:g} to {most:g}. Widen it.")
    return float(low), float(high)
