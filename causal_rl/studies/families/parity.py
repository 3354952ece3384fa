"""The parity of 4 bits among 12. No cause says anything about the action without the other three."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from causal_rl.studies.families.assembly import assemble
from causal_rl.studies.tasks import Task

BITS = tuple(f"bit_{place}" for place in range(12))
COUNTED = 4
TIME_LIMIT = 50


class Parity(gymnasium.Env):
    """Fresh random bits at each step. The reward is 1 for giving the parity of the first four."""

    feature_names = BITS

    def __init__(self) -> None:
        self.observation_space = Box(0, 1, (len(BITS),), np.float64)
        self.action_space = Discrete(2)
        self._answer = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self._draw(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = float(action == self._answer)
        return self._draw(), reward, False, False, {}

    def _draw(self) -> np.ndarray:
        bits = self.np_random.integers(2, size=len(BITS)).astype(np.float64)
        self._answer = _parity_of(bits[:COUNTED])
        return bits


def parity(seed: int) -> Task:
    """The other eight bits are noise."""
    return assemble(TimeLimit(Parity(), TIME_LIMIT), _parity_of, BITS[:COUNTED], seed, noise=BITS[COUNTED:])


def _parity_of(bits: np.ndarray) -> int:
    return int(np.count_nonzero(bits > 0.5) % 2)
