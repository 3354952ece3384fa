"""An environment as the loop sees it, in a way that can be taken up again mid-episode without pickling it."""

import math
from typing import Any

import gymnasium
import numpy as np

from causal_rl.errors import QueryError
from causal_rl.exploration.deep.interface import Interface

_FINAL_KEYS = ("final_obs", "final_observation", "terminal_observation")
"""Where environments that reset themselves within a step put the observation that the step really led to."""


class Episodes:
    """Episode n is reset with a seed of its own, so n and the ``actions`` since are the environment's state."""

    def __init__(self, env: gymnasium.Env, interface: Interface, seed: int, number: int) -> None:
        self.env, self.interface, self.seed, self.number = env, interface, seed, number
        self.actions: list[int] = []
        self.total = 0.0
        self.seen: Any = None
        """The latest observation, as the environment gave it."""

    def reset(self) -> tuple[np.ndarray, dict[str, Any]]:
        self.number, self.actions, self.total = self.number + 1, [], 0.0
        seed = int(np.random.SeedSequence([self.seed, self.number]).generate_state(1)[0] >> 1)
        self.seen, info = self.env.reset(seed=seed)
        return self.interface.read(self.seen), info

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        observation, given, terminated, truncated, info = self.env.step(self.interface.action(action))
        if terminated or truncated:
            observation = next((info[key] for key in _FINAL_KEYS if key in info), observation)
        if not math.isfinite(reward := float(given)):
            raise QueryError(f"The environment gave the reward {reward} in episode {self.number}. Clip or replace it.")
        self.actions.append(action)
        self.seen, self.total = observation, self.total + reward
        return self.interface.read(observation), reward, terminated, truncated, info

    def retrace(self, actions: list[int], observation: np.ndarray) -> bool:
        """Play the latest episode's ``actions`` again. True if they lead to ``observation``, as they did before."""
        self.number -= 1
        reached = self.reset()[0]
        for action in actions:
            reached, _, terminated, truncated, _ = self.step(action)
            if terminated or truncated:
                return False
        return np.array_equal(reached, observation)
