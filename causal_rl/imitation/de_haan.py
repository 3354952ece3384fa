"""De Haan, Jayaraman and Levine's policy execution: a linear model of return on the mask, and masks drawn from it."""

import numpy as np

TEMPERATURE, RIDGE = 10.0, 1.0


class LinearEnergy:
    def __init__(self, groups: int, generator: np.random.Generator) -> None:
        self.inclusion, self.generator = np.full(groups, 0.5), generator

    def next_mask(self) -> np.ndarray:
        return self.generator.random(len(self.inclusion)) < self.inclusion

    def learn(self, masks: np.ndarray, returns: np.ndarray) -> None:
        """Ridge regression with an intercept. A group is kept where its weight is positive."""
        centred = masks - masks.mean(axis=0)
        weights = np.linalg.solve(
            centred.T @ centred + RIDGE * np.eye(masks.shape[1]), centred.T @ (returns - returns.mean())
        )
        self.inclusion = (1 + np.tanh(weights / TEMPERATURE / 2)) / 2

    def draws(self) -> np.ndarray:
        return np.array([self.next_mask() for _ in range(400)])
