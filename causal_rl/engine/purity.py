"""Catches a function that draws from a global generator in a way that reading its code could not show."""

import random
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from causal_rl.errors import MechanismError
from causal_rl.scm.capture import OWN_NOISE

T = TypeVar("T")


def _generators() -> list[Any]:
    legacy: Any = np.random.get_state()
    states = [random.getstate(), legacy[1].tobytes(), *legacy[2:]]
    if get_state := getattr(sys.modules.get("torch"), "get_rng_state", None):
        states.append(get_state().numpy().tobytes())
    return states


def without_noise(name: str, call: Callable[[], T]) -> T:
    """``call()``. Another thread may be what moved a generator, so it is blamed only if that happens every time."""
    for _ in range(4):
        before, result = _generators(), call()
        if _generators() == before:
            return result
    raise MechanismError(f"`{name}` {OWN_NOISE}")
