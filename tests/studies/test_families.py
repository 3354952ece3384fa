"""Each family's expert is good, reads exactly its declared causes, and comes out the same from the same seed."""

import copy
import sys
from functools import cache, partial

import numpy as np
import pytest

from causal_rl.errors import CausalRLError, QueryError
from causal_rl.studies.families import FAMILIES, extra_of, is_available, random_task
from tests.studies.episodes import played


def cases(names):
    return [pytest.param(name, marks=pytest.mark.skipif(not is_available(name), reason="no extra")) for name in names]


every_family = pytest.mark.parametrize("name", cases(FAMILIES))


@cache
def task_of(name):
    return FAMILIES[name](1)


def columns(task, groups):
    demonstrations = task.demonstrations
    return [demonstrations.features.index(feature) for group in groups for feature in demonstrations.groups[group]]


episode = partial(played, most_steps=1000)


def answers(task, rows):
    """A copy of a stochastic expert draws the same numbers each time."""
    return map(copy.deepcopy(task.expert), rows)


@every_family
def test_every_group_has_one_role(name):
    task = task_of(name)
    assert sorted(task.causes + task.confounders + task.noise) == sorted(task.demonstrations.groups)
    assert set(task.needed) <= set(task.causes)
    assert task.env.feature_names == task.demonstrations.features
    assert 2000 <= len(task.demonstrations) <= 4000
    assert task.demonstrations.episode.max() + 1 >= (8 if name == "cartpole" else 10)
    task.demonstrations.check_actions(task.env.action_space)


@every_family
def test_the_expert_beats_a_random_policy(name):
    task = task_of(name)
    task.env.action_space.seed(0)
    policies = copy.deepcopy(task.expert), lambda _: task.env.action_space.sample()
    expert, random = (np.mean([episode(task.env, policy, seed)[1] for seed in range(2)]) for policy in policies)
    assert expert > random + 0.1 * abs(random)


@every_family
def test_the_expert_reads_its_causes_and_nothing_else(name):
    task = task_of(name)
    rng = np.random.default_rng(0)
    rows, donors = (rng.permutation(task.demonstrations.observations) for _ in range(2))

    def changes(groups, count):
        mixed, places = rows[:count].copy(), columns(task, groups)
        mixed[:, places] = donors[:count, places]
        return not all(map(np.array_equal, answers(task, rows), answers(task, mixed)))

    assert not changes(task.confounders + task.noise, 200)
    assert [cause for cause in task.causes if not changes([cause], len(rows))] == []


@every_family
def test_a_reset_seed_reproduces_an_episode(name):
    task = task_of(name)
    one, other = (episode(task.env, copy.deepcopy(task.expert), 5) for _ in range(2))
    assert np.array_equal(one[0], other[0]) and one[1] == other[1]


@pytest.mark.parametrize(
    "name", cases(["lander-sloppy", "double-pendulum", "point-mass", "parity", "catch", "pendulum-gusts"])
)
def test_a_seed_reproduces_the_demonstrations(name):
    assert task_of(name).demonstrations.to_frame().equals(FAMILIES[name](1).demonstrations.to_frame())


def test_a_seed_reproduces_a_random_model():
    first, second = (random_task("stochastic", 3, steps=100).demonstrations for _ in range(2))
    assert first.to_frame().equals(second.to_frame())


def test_the_seed_shuffles_the_features():
    assert task_of("parity").features != FAMILIES["parity"](2).features


def test_twins_are_equal_outside_the_demonstrations_too():
    task = task_of("duplicate")
    for rows in task.demonstrations.observations, episode(task.env, task.expert, 0)[0]:
        assert np.array_equal(*rows[:, columns(task, task.twins)].T)


def test_the_display_points_to_another_goal_once_the_expert_has_gone():
    task = task_of("point-mass")

    def error(rows):
        display, x, goal = (rows[:, task.env.feature_names.index(name)] for name in ("display[0]", "x", "goal_x"))
        return display + x - goal

    assert np.allclose(error(task.demonstrations.observations), 0)
    deployed = error(episode(task.env, task.expert, 0)[0])
    assert np.allclose(deployed, deployed[0]) and abs(deployed[0]) > 0.01


def test_the_leak_breaks_once_the_expert_has_gone():
    task = task_of("random-leak")
    (leak,), deployed = columns(task, ["leak"]), episode(task.env, task.expert, 0)[0]
    assert np.mean(task.demonstrations.observations[:, leak] == task.demonstrations.actions) > 0.9
    assert np.mean(deployed[:, leak] == list(answers(task, deployed))) < 0.6


@pytest.mark.skipif(not is_available("lander"), reason="needs box2d")
def test_accelerations_are_logged_a_step_early():
    task = task_of("lander-accelerations")
    places = columns(task, ["velocity_y", "acceleration_y"])
    velocity, acceleration = task.demonstrations.observations[task.demonstrations.episode == 0][:, places].T
    assert np.allclose(np.diff(velocity), acceleration[:-1])
    velocity, acceleration = episode(task.env, task.expert, 0)[0][:, places].T
    assert np.allclose(np.diff(velocity), acceleration[1:])


@pytest.mark.parametrize("features", [8, 300])
def test_a_random_task_has_the_size_asked_for(features):
    assert random_task("leak", 0, features=features, steps=50).demonstrations.observations.shape == (50, features)


@pytest.mark.parametrize("name", [name for name in FAMILIES if extra_of(name)])
def test_a_missing_extra_is_named(name, monkeypatch):
    for module in "Box2D", "mujoco":
        monkeypatch.setitem(sys.modules, module, None)
    assert not is_available(name)
    with pytest.raises(CausalRLError, match=rf'pip install "\.\[{extra_of(name)}\]"'):
        FAMILIES[name](0)


def test_unknown_names_are_refused():
    with pytest.raises(QueryError, match="Did you mean `lander`"):
        extra_of("landr")
    with pytest.raises(QueryError, match="Did you mean `leak`"):
        random_task("leek", 0)
