"""Experts with known causes, among features built to mislead. The environment pays for doing as the expert would."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import causal_rl as crl
from causal_rl.imitation.recording import record
from causal_rl.studies.scores import mean_return


class Quiz(gymnasium.Env):
    action_space = spaces.Discrete(2)
    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float64)
    feature_names = ("x", "y", "idle", "extra")

    def __init__(self, rule, extra, recording=False):
        self.rule, self.extra, self.recording = rule, extra, recording

    def look(self):
        self.right = int(self.rule(*self.state[:2], self.last))
        return np.append(self.state, self.extra(self))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.last, self.steps = self.np_random.normal(size=3), self.np_random.integers(2), 0
        return self.look(), {}

    def step(self, action):
        reward, self.last, self.steps = float(action == self.right), action, self.steps + 1
        self.state = 0.8 * self.state + 0.6 * self.np_random.normal(size=3)
        return self.look(), reward, False, self.steps == 60, {}


def total(x, y, last):
    return x + y > 0


def discovered(rule, extra):
    studio = Quiz(rule, extra, recording=True)
    return crl.discover_mask(record(studio, lambda _: studio.right, transitions=1200), Quiz(rule, extra), episodes=15)


@pytest.mark.parametrize(
    ("rule", "extra", "causes"),
    [
        (lambda x, y, last: (x > 0) ^ last, lambda env: env.last, ["x", "extra"]),
        (lambda x, y, last: x + 1.5 * last > 0.75, lambda env: env.last, ["x", "extra"]),
        (total, lambda env: env.right * env.recording, ["x", "y"]),
        (total, lambda env: env.right == env.recording, ["x", "y"]),
        (total, lambda env: env.state[1] + env.np_random.normal(0, 0.5), ["x", "y"]),
    ],
    ids=["last action flips the rule", "last action shifts it", "frozen leak", "reversed leak", "noisy proxy"],
)
def test_the_causes_are_found(rule, extra, causes):
    found = discovered(rule, extra)
    assert found.mask == causes
    assert mean_return(Quiz(rule, extra), found.policy, 5, seed=0) > 57


def test_two_copies_of_a_cause_cannot_be_told_apart():
    found = discovered(total, lambda env: 3 * env.state[0])
    assert {"x", "extra"} & set(found.undetermined)
    assert found.inclusion[["x", "extra"]].min() > 0.1
    assert mean_return(Quiz(total, lambda env: 3 * env.state[0]), found.policy, 5, seed=0) > 57
