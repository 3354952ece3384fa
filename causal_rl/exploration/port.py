"""An environment as tabular learners meet it: states are numbered from 1 as they are first seen, and actions from 0.

The port is plain Python that Numba also compiles. It leaves a request in ``slots``, and a model's compiled kernel
answers it, or else a Python function does.
"""

import ctypes
from typing import NamedTuple

import numpy as np

from causal_rl.exploration.loop import NO_LIMIT

RESET = -1
"""In place of an action."""

SLOTS = np.dtype(
    [("reward", np.float64), ("stream", np.uint64)]
    + [(name, np.int64) for name in ("action", "code", "terminated", "truncated")]
    + [(name, np.int64) for name in ("state", "seen", "elapsed", "episodes", "steps")]
)
SHORTEST_CUT, CUT_PER_STATE = 1000, 10
"""An episode that nothing else ends is cut after this many steps, so that no trap holds the learner for ever."""


def call_python(address: int) -> None:
    """Call the function whose ``id`` this is."""
    ctypes.cast(address, ctypes.py_object).value()


def call_kernel(address: int, slots: np.ndarray) -> bool:
    """Whether the kernel could answer. One that cannot leaves the slots as they were."""
    return bool(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)(slots.ctypes.data))


class Port(NamedTuple):
    """``states[code]`` numbers the environment's own codes, and ``codes[state]`` undoes that.

    A state is ``live`` once the learner has stood in it with the episode not terminated.
    """

    slots: np.ndarray
    states: np.ndarray
    codes: np.ndarray
    live: np.ndarray
    visits: np.ndarray
    python: int
    kernel: int = 0
    time_limit: int = NO_LIMIT

    def reset(self) -> tuple[int, None]:
        slots = self.slots[0]
        slots["elapsed"] = 0
        state = self.request(RESET)
        slots["episodes"] += 1
        return state, None

    def step(self, action: int) -> tuple[int, float, bool, bool, None]:
        slots = self.slots[0]
        before = slots["state"]
        state = self.request(action)
        self.visits[before, action] += 1
        slots["elapsed"] += 1
        slots["steps"] += 1
        limit = min(self.time_limit, max(SHORTEST_CUT, CUT_PER_STATE * slots["seen"]))
        truncated = slots["truncated"] != 0 or slots["elapsed"] >= limit
        return state, slots["reward"], slots["terminated"] != 0, truncated, None

    def request(self, action: int) -> int:
        slots = self.slots[0]
        slots["action"] = action
        if self.kernel == 0 or not call_kernel(self.kernel, self.slots):
            call_python(self.python)
        state = self.states[slots["code"]]
        if state == 0:
            slots["seen"] += 1
            state = self.states[slots["code"]] = slots["seen"]
            self.codes[state] = slots["code"]
        self.live[state] |= slots["terminated"] == 0
        slots["state"] = state
        return state
