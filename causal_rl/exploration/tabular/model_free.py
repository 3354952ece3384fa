"""Q-learning with replay, on an ensemble and a targeting table. Algorithm 1 and most baselines are settings of it."""

from typing import Literal, NamedTuple, get_args

import numpy as np

from causal_rl.exploration.loop import Transition
from causal_rl.exploration.tabular.chance import Chance
from causal_rl.exploration.tabular.learned import START

Bonus = Literal["none", "sd", "dispersion", "count"]
"""What rewards the targeting table: the members' sd, their variance over their mean, or 1 / √visits."""

Switch = Literal["at_once", "value", "bonus", "never"]
"""When targeting hands over to a member."""

# Compiled code knows a choice by its place.
SPREAD, COUNT = map(get_args(Bonus).index, ("sd", "count"))
AT_ONCE, LOW_VALUE, HIGH_BONUS = map(get_args(Switch).index, ("at_once", "value", "bonus"))

MEMORY = np.dtype([(name, np.uint32) for name in ("state", "action", "following")] + [("reward", float)], align=True)
PAIR = np.dtype([(name, np.int64) for name in ("visits", "following", "varies")] + [("reward", float), ("rate", float)])


class Ensemble(NamedTuple):
    """``q`` is ``[state, table, action]``. The table after the ``members`` is Q_H, the targeting policy's.

    Terminations lead to row 0, which stays 0. ``memories`` has a ring for each member, or one for all, and ``stored``
    counts what went into each. A pair's step size is 1 until it has had two different outcomes, and then its visits to
    the power of −``decay``.
    """

    q: np.ndarray
    pairs: np.ndarray
    memories: np.ndarray
    stored: np.ndarray
    member: np.ndarray
    chance: Chance
    members: int
    replays: int
    bonus: int
    switch: int
    threshold: float
    epsilon: float
    decay: float
    discount: float
    reach: float

    def arrived(self, state: int) -> bool:
        if self.switch == LOW_VALUE or self.switch == HIGH_BONUS:
            action = self.steer(state)
            if self.switch == LOW_VALUE:
                return self.q[state, self.members, action] < self.threshold
            return self.uncertainty(state, action) > self.threshold
        return self.switch == AT_ONCE

    def steer(self, state: int) -> int:
        return self.chance.best(self.q[state, self.members])

    def execute(self, state: int, elapsed: int) -> int:
        if self.epsilon > 0 and self.chance.uniform() < self.epsilon:
            return self.chance.below(self.q.shape[2])
        uncertain = self.switch == HIGH_BONUS and elapsed == 0
        return self.chance.best(self.q[state, self.members if uncertain else self.member[0]])

    def learn(self, step: Transition) -> None:
        rings, size = self.memories.shape
        own = self.member[0] if rings > 1 else 0
        following = START if step.terminated else step.next_observation
        self.set_rate(step, following)
        memory = self.memories[own, self.stored[own] % size]
        memory["state"], memory["action"] = step.observation, step.action
        memory["following"], memory["reward"] = following, step.reward
        self.stored[own] += 1
        for table in range(self.q.shape[1]):
            if rings == 1 or table == own or table == self.members:
                self.replay(table, memory)
        for _ in range(self.replays):
            for table in range(self.q.shape[1]):
                ring = own if rings == 1 or table == self.members else table
                if self.stored[ring]:
                    self.replay(table, self.memories[ring, self.chance.below(min(self.stored[ring], size))])
        if step.terminated or step.truncated:
            self.member[0] = self.chance.below(self.members)

    def set_rate(self, step: Transition, following: int) -> None:
        pair = self.pairs[step.observation, step.action]
        pair["varies"] |= pair["visits"] > 0 and (pair["following"] != following or pair["reward"] != step.reward)
        pair["visits"] += 1
        pair["following"], pair["reward"] = following, step.reward
        pair["rate"] = float(pair["visits"]) ** -self.decay if pair["varies"] else 1.0

    def replay(self, table: int, memory: np.void) -> None:
        state, action, following = memory["state"], memory["action"], memory["following"]
        reward, discount = memory["reward"], self.discount
        if table == self.members:
            reward, discount = self.uncertainty(state, action), self.reach
        ahead, before = self.q[following, table, 0], self.q[state, table, action]
        for other in range(1, self.q.shape[2]):
            ahead = max(ahead, self.q[following, table, other])
        self.q[state, table, action] += self.pairs[state, action]["rate"] * (reward + discount * ahead - before)

    def uncertainty(self, state: int, action: int) -> float:
        if self.bonus == COUNT:
            return 1 / np.sqrt(max(self.pairs[state, action]["visits"], 1))
        mean = variance = 0.0
        for member in range(self.members):
            mean += self.q[state, member, action]
        mean /= self.members
        for member in range(self.members):
            gap = self.q[state, member, action] - mean
            variance += gap * gap / self.members
        if self.bonus == SPREAD:
            return np.sqrt(variance)
        return variance / mean if mean else 0.0
