"""Checks on the numbers that learners, posteriors and estimators are fed."""

import math
from typing import Any

import numpy as np

from causal_rl.engine.noise import as_seed
from causal_rl.errors import QueryError
from causal_rl.scm.domains import as_number


def finite(values: Any, name: str) -> np.ndarray:
    try:
        array = np.asarray(values, float)
    except (TypeError, ValueError):
        raise QueryError(f"`{name}` must be an array of numbers, with rows of one length.") from None
    if not (good := np.isfinite(array)).all():
        place = f" at index {', '.join(map(str, np.argwhere(~good)[0]))}" if array.ndim else ""
        raise QueryError(f"`{name}` holds {array[~good][0]}{place}. Give finite numbers only.")
    return array


def indices(values: Any, name: str, size: int) -> np.ndarray:
    array = finite(values, name)
    if (wrong := (array < 0) | (array >= size) | (array % 1 != 0)).any():
        raise QueryError(f"`{name}` holds {array[wrong][0]:g}. Give whole numbers from 0 to {size - 1}.")
    return array.astype(np.int64)


def within(value: object, name: str, interval: str) -> float:
    """``interval`` is written as in mathematics, such as "[0, 1)" or "(0, inf)"."""
    low, high = map(float, interval[1:-1].split(","))
    number = math.nan if (given := as_number(value)) is None else given
    if not (low < number < high or (number, interval[0]) == (low, "[") or (number, interval[-1]) == (high, "]")):
        raise QueryError(f"{name} must be a number in {interval}, not {value!r}.")
    return float(number)


def as_level(level: object, name: str = "level") -> float:
    number = as_number(level)
    if number is None or not 0 < number < 1:
        raise QueryError(f"{name} must lie strictly between 0 and 1, as 0.95 does, not {level!r}.")
    return float(number)


def generator_from(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(as_seed(seed) % 2**64)
