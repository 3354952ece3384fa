"""De Haan, Jayaraman and Levine's policy execution: a linear model of return on the mask, and masks drawn from it."""

import numpy as np

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.trials import Trial

TEMPERATURE, RIDGE, DRAWS = 10.0, 1.0, 256


class LinearEnergy:
    def __init__(self, clone: Clone, generator: np.random.Generator) -> None:
        self._clone, self._generator = clone, generator
        self._masks: list[np.ndarray] = []
        self._returns: list[float] = []
        self.inclusion = np.full(len(clone.in_play), 0.5)

    def next_mask(self) -> np.ndarray:
        return self._generator.random(len(self.inclusion)) < self.inclusion

    def learn(self, mask: np.ndarray, trial: Trial) -> None:
        """Ridge regression with an intercept. A group is kept where its weight is positive."""
        self._masks.append(mask)
        self._returns.append(trial.total)
        masks, returns = (table - np.mean(table, axis=0) for table in (self._masks, self._returns))
        weights = np.linalg.solve(masks.T @ masks + RIDGE * np.eye(len(mask)), masks.T @ returns)
        self.inclusion = (1 + np.tanh(weights / TEMPERATURE / 2)) / 2

    def draws(self) -> np.ndarray:
        return np.array([self.next_mask() for _ in range(DRAWS)])

    def actor(self, inclusion: np.ndarray) -> Actor:
        return self._clone.network.actor(inclusion > 0.5)
