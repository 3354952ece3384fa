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
    + [(name, np.int64) for name in ("state", "seen", "elapsed", "episodes", "steps", "random", "cuts")]
)
SHORTEST_CUT, CUT_PER_STATE = 1000, 10
"""With no time limit, an episode is cut after this many steps, so that no trap holds the learner for ever."""

SHORT_LIMIT = 200
"""Under a time limit of at most this, a trap costs little, and episodes run their course."""


def call_python(address: int) -> None:
    """Call the function whose ``id`` this is."""
    ctypes.cast(address, ctypes.py_object).value()


def call_kernel(address: int, slots: np.ndarray) -> bool:
    """Whether the kernel could answer. One that cannot leaves the slots as they were."""
    return bool(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address)(slots.ctypes.data))


class Port(NamedTuple):
    """``states[code]`` numbers the environment's own codes, and ``codes[state]`` undoes that.

    A state is ``live`` once the learner has stood in it with the episode not terminated. With no ``time_limit``,
    ``successors`` holds where each pair last led. The learner sets ``restless[0]`` to ask for a fresh episode, which it
    gets after this step, unless the time limit is short.
    """

    slots: np.ndarray
    states: np.ndarray
    codes: np.ndarray
    live: np.ndarray
    visits: np.ndarray
    successors: np.ndarray
    restless: np.ndarray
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
        late = self.overdue(before, action) if self.time_limit == NO_LIMIT else slots["elapsed"] >= self.time_limit
        leaving, self.restless[0] = self.restless[0] and self.time_limit > SHORT_LIMIT, False
        return state, slots["reward"], slots["terminated"] != 0, slots["truncated"] != 0 or late or leaving, None

    def overdue(self, before: int, action: int) -> bool:
        """Whether to cut an episode that has no time limit, after this step.

        Where moves are certain, no state is more steps away than there are states. Once one has proved random, a state
        may take any time to reach. The cuts then come at 1, 2, 1, 4, 1, 2, 1, 8, ... times that length, which gives
        each length an equal share of the steps.
        """
        slots = self.slots[0]
        if self.successors[before, action] != 0 and self.successors[before, action] != slots["state"]:
            slots["random"] = 1
        self.successors[before, action] = slots["state"]
        turn = slots["cuts"] + 1
        stretch = turn & -turn  # The largest power of two that divides it.
        if slots["elapsed"] < stretch * max(SHORTEST_CUT, CUT_PER_STATE * slots["seen"]):
            return False
        slots["cuts"] += slots["random"]
        return True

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
