"""What the level families share: each is a Gymnasium vector environment in which the seed is the level."""

from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from causal_rl.errors import QueryError
from causal_rl.scm.domains import as_count

Outcome = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Each copy's reward, and whether it terminated, and whether it was truncated."""


class LevelFamily(VectorEnv):
    """No copy resets itself. ``reset(seed=levels, options={"reset_mask": chosen})`` starts the chosen ones afresh."""

    def __init__(self, copies: int, observations: Box, actions: Discrete) -> None:
        self.num_envs = as_count(copies, "copies", 1)
        self.metadata = {"autoreset_mode": AutoresetMode.DISABLED}
        self.single_observation_space, self.single_action_space = observations, actions
        self.observation_space = batch_space(observations, self.num_envs)
        self.action_space = batch_space(actions, self.num_envs)
        self._action_count = int(actions.n)
        self._observations = np.zeros((self.num_envs, *observations.shape), observations.dtype)
        self._levels = np.full(self.num_envs, -1)
        self._ended = np.ones(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """``seed`` is a level for each copy, or the first of a run of levels. ``info["level_seed"]`` reports them."""
        levels = np.asarray(seed)
        if levels.dtype.kind not in "iu" or levels.shape not in ((), (self.num_envs,)) or levels.min() < 0:
            raise QueryError(
                f"seed picks the levels, so it must be a whole number from 0, or {self.num_envs} of them, not {seed!r}."
            )
        levels = levels if levels.ndim else levels + np.arange(self.num_envs)
        for copy in np.flatnonzero((options or {}).get("reset_mask", np.ones(self.num_envs))).tolist():
            self._levels[copy] = self._start(copy, levels.item(copy))
            self._ended[copy] = False
        return self._observations.copy(), {"level_seed": self._levels.copy()}

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self._ended.any():
            raise ResetNeeded(f"Copy {self._ended.argmax()} has no episode to step. Reset it, or use LevelReplay.")
        actions = np.asarray(actions)
        whole = actions.shape == (self.num_envs,) and actions.dtype.kind in "iu"
        if not whole or actions.min() < 0 or actions.max() >= self._action_count:
            raise QueryError(f"actions must be {self.num_envs} whole numbers below {self._action_count}: {actions}.")
        rewards, terminated, truncated = self._advance(actions)
        self._ended = terminated | truncated
        return self._observations.copy(), rewards, terminated, truncated, {}

    def _start(self, copy: int, level: int) -> int:
        """Start one copy and write its observation. Return the level that it says it is in."""
        raise NotImplementedError

    def _advance(self, actions: np.ndarray) -> Outcome:
        """Step every copy and write their observations."""
        raise NotImplementedError
