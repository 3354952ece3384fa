import dataclasses
import pickle

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import causal_rl as crl
from causal_rl.envs import PreviousActions, swing
from causal_rl.errors import CausalRLError
from causal_rl.imitation.demonstrations import Demonstrations, observation_features
from causal_rl.imitation.recording import record

ROWS = [[0.5, 1.0], [1.5, 2.0], [2.5, 3.0]]


@pytest.mark.parametrize(
    ("observations", "features"),
    [
        (ROWS, None),
        (np.array(ROWS, np.float32), None),
        (pd.DataFrame(ROWS), None),
        (pd.DataFrame(ROWS, columns=["a", "b"], index=[9, 4, 7]), ("a", "b")),
        ({"a": [0.5, 1.5, 2.5], "b": np.array([[1], [2], [3]])}, ("a", "b")),
        ({"a": np.array(ROWS)}, ("a[0]", "a[1]")),
        ([{"a": 0.5, "b": {"c": 1}}, {"b": {"c": 2}, "a": 1.5}, {"a": 2.5, "b": {"c": 3}}], ("a", "b.c")),
    ],
)
def test_any_container_gives_the_same_rows(observations, features):
    data = Demonstrations(observations, [0, 1, 0])
    assert data.observations.tolist() == ROWS
    assert (data.features, data.named) == (features or ("x0", "x1"), features is not None)
    assert (data.episode.tolist(), data.source, len(data)) == ([0, 0, 0], None, 3)


@pytest.mark.parametrize(
    ("actions", "dtype", "shape"),
    [
        ([0, 1, 2], np.int64, (3,)),
        ([0.0, 1.0, 2.0], np.int64, (3,)),
        ([[True], [False], [True]], np.int64, (3,)),
        ([[0, 1], [1, 1], [2, 0]], np.int64, (3, 2)),
        ([0.5, 1, 2], np.float64, (3, 1)),
        ([[2.0], [-2.0], [2.0]], np.float64, (3, 1)),
    ],
)
def test_kinds_of_action(actions, dtype, shape):
    taken = Demonstrations(ROWS, actions).actions
    assert (taken.dtype, taken.shape) == (dtype, shape)


def test_they_are_a_frozen_copy():
    rows = np.array(ROWS)
    data = Demonstrations(rows, [0, 1, 0], episode=["z", "a", "z"], features=["a", "b"])
    rows[0] = 9
    with pytest.raises(ValueError, match="read-only"):
        data.observations[0] = 9
    with pytest.raises(dataclasses.FrozenInstanceError):
        data.features = ()
    columns = {"episode": [0, 1, 0], "a": [0.5, 1.5, 2.5], "b": [1, 2, 3], "action": [0, 1, 0]}
    assert pickle.loads(pickle.dumps(data)).to_frame().to_dict("list") == columns
    assert repr(data) == "Demonstrations(3 rows, 2 episodes, 2 features, discrete actions)"


def test_groups_cover_every_feature_once():
    def groups(given):
        return list(Demonstrations({"a": [1], "goal": [[1, 2]], "b": [1]}, [0], groups=given).groups.items())

    assert groups(None) == [("a", ("a",)), ("goal", ("goal[0]", "goal[1]")), ("b", ("b",))]
    assert groups({"rest": ["b", "goal"]}) == [("a", ("a",)), ("rest", ("goal[0]", "goal[1]", "b"))]
    assert groups({"x": "goal[0]"})[1:3] == [("x", ("goal[0]",)), ("goal", ("goal[1]",))]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": []}, "no observations"),
        ({"observations": {}}, "no observations"),
        ({"observations": None}, "single value"),
        ({"observations": [[1, 2], [3], [4, 5]]}, "row 1: it has a length of 1"),
        ({"observations": [{"a": 1}, {"a": 2}, {"b": 3}]}, "row 2: it has the keys `b`"),
        ({"observations": {"a": [1, 2, 3], "b": [1, 2]}}, "column `b`: there are 2 rows"),
        ({"observations": [[1, 2], [3, np.nan], [4, 5]]}, "row 1, column `x1`: the value is missing"),
        ({"observations": [[1, 2], [3, 4], [None, 5]]}, "row 2, column `x0`: the value is missing"),
        ({"observations": {"a": [1, "two", 3]}}, "row 1, column `a`: 'two' is not a number"),
        ({"observations": np.zeros((3, 8, 8))}, "images"),
        ({"actions": [0, 1]}, "column `action`: there are 2 rows"),
        ({"actions": [0, np.inf, 1]}, "row 1, column `action`: the value is infinite"),
        ({"episode": [0, 0, None]}, "row 2, column `episode`: the id is missing"),
        ({"episode": [0, 0]}, "column `episode`: there are 2 rows"),
        ({"features": ["a"]}, "2 features and 1 names"),
        ({"features": ["a", "a"]}, "More than one feature is called `a`"),
        ({"groups": {"g": ["x11"]}}, "Did you mean `x1`"),
        ({"groups": {"g": ["x0"], "h": ["x0"]}}, "groups `g` and `h`"),
        ({"groups": {"x1": ["x0"]}}, "Rename the group"),
    ],
)
def test_bad_data_is_named(changes, message):
    with pytest.raises(CausalRLError, match=message):
        Demonstrations(**{"observations": ROWS, "actions": [0, 1, 0]} | changes)


@pytest.mark.parametrize(
    ("actions", "space", "message"),
    [
        ([1, 2, 0], Discrete(2, start=1), "row 2, column `action`: the action 0 is outside"),
        ([0, 0.5, 1], Discrete(2), "row 1"),
        ([[0, 1], [2, 2], [0, 0]], MultiDiscrete([3, 2]), r"row 1, column `action\[1\]`"),
        (pd.DataFrame({"torque": [0.5, 2.1, 0]}), Box(-2, 2, (1,)), "row 1, column `torque`"),
        ([0, 1, 0], Box(-2, 2, (2,)), "has 1 entries"),
    ],
)
def test_actions_outside_the_space_are_named(actions, space, message):
    with pytest.raises(CausalRLError, match=message):
        Demonstrations(ROWS, actions).check_actions(space)


def test_actions_within_the_space_take_its_form():
    assert Demonstrations(ROWS, [2, -2, 2]).check_actions(Box(-2, 2, (1,))).tolist() == [[2.0], [-2.0], [2.0]]
    assert Demonstrations(ROWS, [0.7, 0, -0.7]).check_actions(Box(-0.7, 0.7, ())).shape == (3,)


def test_a_space_and_its_samples_are_named_alike():
    parts = Tuple([Box(0, 1, (2,)), Box(0, 1, (2,))])
    inner = Dict(angle=Box(0, 1, ()), grip=Box(0, 1, (1,)), pair=Tuple([Discrete(2), MultiBinary(2)]))
    space = Dict(arm=inner, cell=MultiDiscrete([3, 4]), mode=Discrete(3, start=5), parts=parts, seed=0)
    names, flatten = observation_features(space)
    samples = [space.sample() for _ in range(4)]
    data = Demonstrations(samples, [0] * 4)
    assert names[:6] == ("arm.angle", "arm.grip", "arm.pair[0]", "arm.pair[1][0]", "arm.pair[1][1]", "cell[0]")
    assert data.features == names
    assert np.array_equal(data.observations, list(map(flatten, samples)))
    assert list(data.groups) == ["arm.angle", "arm.grip", "arm.pair", "cell", "mode", "parts"]


@pytest.mark.parametrize(("space", "message"), [(Box(0, 1, (8, 8, 3)), "images"), (Dict(task=Text(5)), "`task`")])
def test_spaces_without_features_are_refused(space, message):
    with pytest.raises(CausalRLError, match=message):
        observation_features(space)


def test_recording_pairs_each_observation_with_its_action():
    env = gymnasium.wrappers.RecordEpisodeStatistics(PreviousActions(gymnasium.make("causal_rl/MountainCar-v0")))
    data = record(env, lambda seen: swing(seen[1]), transitions=300, start=lambda rng: {"do": {"position": -0.25}})
    assert (len(data), data.features) == (300, ("position", "velocity", "action_1"))
    assert data.actions.tolist() == list(map(swing, data.observations[:, 1]))
    assert set(data.observations[np.diff(data.episode, prepend=-1) > 0, 0]) == {-0.25}


def test_recording_is_seeded_and_stops_at_the_first_limit():
    env = gymnasium.make("Pendulum-v1", max_episode_steps=5)
    first, again, other = (record(env, lambda _: [2.0], episodes=2, transitions=99, seed=seed) for seed in (1, 1, 2))
    assert (first.actions.shape, first.actions.dtype, first.named) == ((10, 1), np.float64, False)
    assert np.array_equal(first.observations, again.observations)
    assert not np.array_equal(first.observations, other.observations)
    assert not np.array_equal(first.observations[:5], first.observations[5:])
    with pytest.raises(CausalRLError, match="when to stop"):
        record(env, lambda _: [2.0])


def test_a_rollout_is_demonstrations():
    episodes = crl.rollout(crl.envs.shop(), crl.envs.restock, episodes=3, horizon=4, engine="numpy")
    demos, frame = crl.Demonstrations(episodes), episodes.to_frame()
    assert demos.features == ("stock", "season") and demos.episode.tolist() == frame["episode"].tolist()
    assert demos.actions.tolist() == [crl.envs.restock(*row) for row in demos.observations]
    with pytest.raises(crl.CausalRLError, match="holds its own actions"):
        crl.Demonstrations(episodes, frame["order"])
