"""Experts with known causes, among features built to mislead. The environment pays for doing as the expert would."""

import itertools

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import causal_rl as crl
from causal_rl.imitation.cloning import clone
from causal_rl.imitation.explanations import explanations_of
from causal_rl.imitation.posterior import Evidence, infer
from causal_rl.imitation.recording import record
from causal_rl.studies.scores import mean_return

pytestmark = pytest.mark.usefixtures("short_training")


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


def discovered(rule, extra, **options):
    studio = Quiz(rule, extra, recording=True)
    return crl.discover_mask(
        record(studio, lambda _: studio.right, transitions=1200), Quiz(rule, extra), episodes=15, **options
    )


@pytest.mark.parametrize(
    ("rule", "extra", "causes"),
    [
        (lambda x, y, last: (x > 0) ^ last, lambda env: env.last, ["x", "extra"]),
        (lambda x, y, last: x + 1.5 * last > 0.75, lambda env: env.last, ["x", "extra"]),
        (total, lambda env: env.right * env.recording, ["x", "y"]),
        (total, lambda env: env.right == env.recording, ["x", "y"]),
        (total, lambda env: env.last, ["x", "y"]),
        (total, lambda env: env.state[1] + env.np_random.normal(0, 0.5), ["x", "y"]),
    ],
    ids=["last action flips the rule", "last action shifts it", "frozen leak", "reversed leak", "echo", "noisy proxy"],
)
def test_the_causes_are_found(rule, extra, causes):
    found = discovered(rule, extra)
    assert found.mask == causes
    assert mean_return(Quiz(rule, extra), found.policy, 5, seed=0) > 57


def test_two_copies_of_a_cause_cannot_be_told_apart():
    found = discovered(total, lambda env: 3 * env.state[0])
    assert found.inclusion[["x", "extra"]].between(0.25, 0.75).all()
    assert mean_return(Quiz(total, lambda env: 3 * env.state[0]), found.policy, 5, seed=0) > 57


@pytest.mark.parametrize("sloppiness", [0, 0.15])
def test_an_expert_that_can_be_asked_tells_two_copies_apart(sloppiness):
    rng = np.random.default_rng(0)

    def expert(observation):
        return rng.integers(2) if rng.random() < sloppiness else int(observation[0] + observation[1] > 0)

    found = discovered(total, lambda env: 3 * env.state[0], expert=expert)
    assert (found.mask, found.undetermined) == (["x", "y"], [])


def test_the_search_gives_the_posterior_of_a_clone_for_every_mask():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(1000, 8))
    table[:, 3], table[:, 4] = table[:, 0], table[:, 1] + rng.normal(0, 0.5, 1000)
    actions = table[:, 0] * table[:, 1] + 0.5 * table[:, 2] + rng.normal(0, 0.1, 1000)
    fits = clone(crl.Demonstrations(table, actions[:, None]), spaces.Box(-np.inf, np.inf, (1,))).boundaries.fits
    searched, visited = infer(Evidence(explanations_of(fits, []))).inclusion, len(fits.fits)
    fits.add(np.array(list(itertools.product([False, True], repeat=8))))
    assert visited < 256 / 2
    assert searched == pytest.approx(infer(Evidence(explanations_of(fits, []))).inclusion, abs=0.15)
    assert searched == pytest.approx([0.5, 1, 1, 0.5, 0, 0, 0, 0], abs=0.2)


@pytest.mark.parametrize("shown_as", [lambda y: -abs(y), lambda y: 0 * y], ids=["one-sided", "constant"])
def test_probes_find_a_cause_that_the_demonstrations_never_bring_out(shown_as):
    def rule(x, y, last=None):
        return int((x > 0) != (y > 0.1))

    table = np.random.default_rng(0).normal(size=(600, 4))
    table[:, 1] = shown_as(table[:, 1])
    shown = crl.Demonstrations(table, [rule(*row[:2]) for row in table], features=Quiz.feature_names)
    env = Quiz(rule, lambda env: env.np_random.normal())
    found = crl.discover_mask(shown, env, episodes=12, expert=lambda observation: rule(*observation[:2]))
    assert (found.mask, found.undetermined) == (["x", "y"], [])
    assert mean_return(env, found.policy, 5, seed=0) > 50


class Copies(Quiz):
    observation_space = spaces.Box(-np.inf, np.inf, (11,), np.float64)
    feature_names = ("x", "y", "idle", *(f"copy_{place}" for place in range(8)))


def test_many_copies_of_a_leak_do_not_crowd_out_the_causes():
    def leak(env):
        return np.full(8, env.right if env.recording else env.np_random.integers(2))

    studio, env = Copies(total, leak, recording=True), Copies(total, leak)
    found = crl.discover_mask(record(studio, lambda _: studio.right, transitions=1200), env, episodes=15)
    assert found.mask == ["x", "y"]
    assert mean_return(env, found.policy, 5, seed=0) > 57
