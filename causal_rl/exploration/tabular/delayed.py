"""Delayed Q-learning (Strehl, Li, Wiewiora, Langford and Littman, 2006), the subject of Observation 1."""

from typing import NamedTuple

import numpy as np

from causal_rl.exploration.loop import Transition
from causal_rl.exploration.tabular.chance import Chance

ATTEMPT = np.dtype([(name, np.int64) for name in ("samples", "began", "resting")] + [("total", float)])
CLOCK = np.dtype([("now", np.int64), ("changed", np.int64)])


class DelayedQ(NamedTuple):
    """Greedy from an optimistic start. A value falls to the mean of ``samples`` targets, plus ``slack``.

    It does so only if that is a fall of ``slack`` or more. A pair whose attempt fails, with no value changed since the
    attempt began, rests until one does.
    """

    q: np.ndarray
    attempts: np.ndarray
    clock: np.ndarray
    chance: Chance
    samples: int
    slack: float
    discount: float

    def arrived(self, state: int) -> bool:
        return True

    def steer(self, state: int) -> int:
        return self.chance.best(self.q[state])

    def execute(self, state: int, elapsed: int) -> int:
        return self.steer(state)

    def learn(self, step: Transition) -> None:
        clock, pair = self.clock[0], (step.observation, step.action)
        attempt = self.attempts[pair]
        clock["now"] += 1
        if attempt["resting"] and attempt["began"] > clock["changed"]:
            return
        if attempt["samples"] == 0:
            attempt["began"], attempt["resting"], attempt["total"] = clock["now"], False, 0.0
        ahead = 0.0 if step.terminated else self.q[step.next_observation, self.steer(step.next_observation)]
        attempt["total"] += step.reward + self.discount * ahead
        attempt["samples"] = (attempt["samples"] + 1) % self.samples
        if attempt["samples"] == 0:
            mean = attempt["total"] / self.samples
            if self.q[pair] - mean >= 2 * self.slack:
                self.q[pair], clock["changed"] = mean + self.slack, clock["now"]
            else:
                attempt["resting"] = attempt["began"] > clock["changed"]
