"""A model learned from steps: for each pair that was tried, the outcomes that it has had."""

from typing import NamedTuple

import numpy as np

from causal_rl.exploration.loop import Transition

START = 0
"""A state that stands for a reset. Its first action leads to the start states, and a termination leads to it."""

PAIR = np.dtype([("visits", np.int64), ("first", np.int64)])
EDGE = np.dtype(
    [(name, np.int64) for name in ("pair", "state", "times", "next")] + [("reward", float), ("squares", float)]
)


class LearnedModel(NamedTuple):
    """Each pair heads a linked list of ``edges``, which ends at edge 0, and ``used[0]`` is the last edge in use.

    An edge holds how often it was taken, its mean reward, and the sum of squares about that mean.
    """

    pairs: np.ndarray
    edges: np.ndarray
    used: np.ndarray

    @staticmethod
    def empty(states: int, actions: int, edges: int) -> "LearnedModel":
        return LearnedModel(np.zeros((states, actions), PAIR), np.zeros(edges, EDGE), np.zeros(1, np.int64))

    def record(self, step: Transition) -> None:
        self.add(step.observation, step.action, START if step.terminated else step.next_observation, step.reward)

    def add(self, state: int, action: int, following: int, reward: float) -> None:
        pair = self.pairs[state, action]
        place = pair["first"]
        while place != 0 and self.edges[place]["state"] != following:
            place = self.edges[place]["next"]
        if place == 0:
            place = self.used[0] + 1
            edge = self.edges[place]
            edge["pair"], edge["state"], edge["next"] = state * self.pairs.shape[1] + action, following, pair["first"]
            self.used[0] = pair["first"] = place
        edge = self.edges[place]
        pair["visits"] += 1
        edge["times"] += 1
        surprise = reward - edge["reward"]
        edge["reward"] += surprise / edge["times"]
        edge["squares"] += surprise * (reward - edge["reward"])

    def expect(self, state: int, action: int, values: np.ndarray) -> float:
        """The mean of ``values`` over where the pair has led, or 0 if it was never tried."""
        pair, total = self.pairs[state, action], 0.0
        place = pair["first"]
        while place != 0:
            edge = self.edges[place]
            total, place = total + edge["times"] * values[edge["state"]], edge["next"]
        return total / max(pair["visits"], 1)
