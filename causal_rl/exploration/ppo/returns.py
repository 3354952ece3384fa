"""From rewards to advantages. Arrays are ``[step, copy]``."""

from dataclasses import dataclass

import numpy as np

LARGEST_REWARD = 10.0
LEAST_VARIANCE = 1e-8


def advantages(
    rewards: np.ndarray, values: np.ndarray, next_values: np.ndarray, ended: np.ndarray, discount: float, decay: float
) -> np.ndarray:
    """Generalised advantage estimates: Σ_k (γλ)^k δ_{t+k} within each episode, where δ = r + γ V(s′) − V(s).

    ``next_values`` is 0 after a termination. After a time-out it is the value of the true last observation.
    """
    estimates = rewards + discount * next_values - values
    carried = discount * decay * ~ended
    for step in reversed(range(len(estimates) - 1)):
        estimates[step] += carried[step] * estimates[step + 1]
    return estimates


@dataclass
class ReturnScale:
    """Divides rewards by the standard deviation, over all training so far, of each copy's running discounted return."""

    running: np.ndarray
    moments: np.ndarray
    """The number of running returns seen, their sum, and the sum of their squares."""

    def scaled(self, rewards: np.ndarray, ended: np.ndarray, discount: float) -> np.ndarray:
        returns = np.empty(rewards.shape)
        for step in range(len(rewards)):
            returns[step] = discount * self.running + rewards[step]
            self.running = returns[step] * ~ended[step]
        self.moments = self.moments + np.array([returns.size, returns.sum(), np.square(returns).sum()])
        _, mean, mean_square = self.moments / self.moments[0]
        deviation = np.sqrt(np.maximum(mean_square - mean**2, LEAST_VARIANCE))
        return np.clip(rewards / deviation, -LARGEST_REWARD, LARGEST_REWARD)
