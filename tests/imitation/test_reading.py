import json
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

import causal_rl as crl
from causal_rl.envs import restock, shop
from causal_rl.errors import FileError
from causal_rl.imitation.demonstrations import Demonstrations, observation_features
from causal_rl.imitation.reading import read_demonstrations


def read(tmp_path, text, **options):
    (tmp_path / "demos.csv").write_text(text, encoding="utf-8")
    return read_demonstrations(tmp_path / "demos.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "episode,speed,action\n4,0.5,1\n4,1.5,0\n2,2.5,1\n",
        "Expert runs, day 2\n\nEpisode ID;speed;Action;Reward\nb;0,5;1;3\nb;1,5;0;3\n;;;\na;2,5;1;3\n",
        ",speed,act,next_speed,done\n0,0.5,1.0,1.5,False\n1,1.5,0.0,9,True\n2,2.5,1.0,9,False\n",
        "step\tspeed\taction_0\n0\t0.5\t1\n1\t1.5\t0\n0\t2.5\t1\n",
    ],
)
def test_columns_are_found_by_their_usual_names(tmp_path, text):
    data = read(tmp_path, text)
    assert data.to_frame().to_dict("list") == {"episode": [0, 0, 1], "speed": [0.5, 1.5, 2.5], "action": [1, 0, 1]}
    assert (data.actions.dtype, data.source) == (np.int64, tmp_path / "demos.csv")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("actions", [[0, 2], [[0, 1], [2, 3]], [[0.1], [2.0]], [[0.1, 1.0], [0.3, 2.0]]])
def test_a_saved_frame_reads_back(tmp_path, suffix, actions):
    data = Demonstrations({"goal": [[0.1, 1 / 3], [2, 3]], "action_1": [1, 0]}, actions, episode=[0, 1])
    getattr(data.to_frame(), f"to_{suffix}")(tmp_path / f"demos.{suffix}")
    again = read_demonstrations(tmp_path / f"demos.{suffix}")
    assert again.to_frame().equals(data.to_frame())
    assert again.groups == data.groups


def test_a_rollout_reads_given_its_action(tmp_path):
    episodes = crl.rollout(shop(), restock, episodes=3, horizon=4)
    data = read(tmp_path, episodes.to_frame(hidden=False).to_csv(), actions="order")
    assert (data.features, data.episode.max()) == (("stock", "season"), 2)
    assert np.array_equal(data.actions, episodes["order"])


def test_columns_can_be_chosen(tmp_path):
    text = "run,Note,Reward,goal[0],goal[1],u,v\n7,fine,1,2,3,0.5,1\n"
    data = read(tmp_path, text, actions=["v", "u"], episode="run", features=["goal", "reward"])
    assert (data.features, data.actions.tolist()) == (("goal[0]", "goal[1]", "reward"), [[1, 0.5]])


def test_parquet_columns_may_hold_vectors(tmp_path):
    path = tmp_path / "demos.parquet"
    pd.DataFrame({"obs": [[1.0, 2.0], [3.0, 4.0]], "action": [[0.5], [1.0]]}).to_parquet(path)
    data = read_demonstrations(path, features=["a", "b"])
    assert (data.observations.tolist(), data.actions.tolist()) == ([[1, 2], [3, 4]], [[0.5], [1]])
    assert list(read_demonstrations(path).groups) == ["x0", "x1"]
    pd.DataFrame({"goal": [[1.0, 2.0], [3.0]], "action": [0, 1]}).to_parquet(path)
    with pytest.raises(FileError, match=r"demos.parquet, row 1, column `goal`: it has a length of 1"):
        read_demonstrations(path)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "no header"),
        ("1,2\n3,4\n", {}, "no header"),
        ("speed,action\n", {}, "no observations"),
        ("speed,push\n1,2\n", {}, "which of `speed`, `push` hold the actions"),
        ("speed,action_1\n1,2\n", {}, "hold the actions"),
        ("speed,push\n1,2\n", {"actions": "psh"}, "Did you mean `push`"),
        ("speed,action,act\n1,2,3\n", {}, "`action`, `act` could be the actions"),
        ("speed,action,episode,traj\n1,2,3,4\n", {}, "Choose with episode="),
        ("speed,speed,action\n1,2,3\n", {}, "more than one column `speed`"),
        ("speed,action\n1,2\n", {"actions": "action", "features": ["action"]}, "both a feature and an action"),
        ("speed,action,reward\n1,0,1\n0,1\n", {}, "Line 3 of .*demos.csv has 2 cells"),
        ("speed,action\n1,0\n\n,1\n", {}, r"demos.csv, row 1 \(line 4\), column `speed`: the value is missing"),
        ("speed,action\n1,left\n", {}, "Line 2 .* `action`: 'left' is not a number"),
        ("episode,speed,action\n0,1,0\n,1,0\n", {}, r"\(line 3\), column `episode`: the id is missing"),
    ],
)
def test_what_is_wrong_or_ambiguous_in_a_table_is_named(tmp_path, text, options, message):
    with pytest.raises(FileError, match=message):
        read(tmp_path, text, **options)


def test_an_action_outside_the_space_is_traced_to_its_line(tmp_path):
    with pytest.raises(FileError, match=r"demos.csv, row 1 \(line 3\), column `push`"):
        read(tmp_path, "speed,push\n1,0\n1,3\n", actions="push").check_actions(Discrete(3))


@pytest.mark.parametrize("seen", [[0, 1, 9, 2, 9], [0, 1, 2]])
def test_trajectories_lose_their_last_observations(tmp_path, seen):
    np.savez(tmp_path / "demos.npz", obs=seen, acts=[1, 0, 1], indices=[2], infos=np.array([{}] * 3))
    data = read_demonstrations(tmp_path / "demos.npz", features=["cell"])
    assert data.to_frame().to_dict("list") == {"episode": [0, 0, 1], "cell": [0, 1, 2], "action": [1, 0, 1]}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"obs": [0, 1]}, "no array `acts`"),
        ({"obs": np.array([{}, {}]), "acts": [0]}, "plain arrays"),
        ({"obs": [0, 1, 2, 3], "acts": [0]}, "4 observations, 1 actions"),
        ({"obs": [0, 1], "acts": [0, 1], "indices": [5]}, "`indices`"),
        ({"obs": [0, np.nan], "acts": [0, 1]}, "demos.npz, row 1, column `x0`"),
    ],
)
def test_bad_trajectories_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "demos.npz", **arrays)
    with pytest.raises(FileError, match=message):
        read_demonstrations(tmp_path / "demos.npz")


def test_a_file_that_is_absent_or_not_what_it_says_is_named(tmp_path):
    with pytest.raises(FileError, match="no file"):
        read_demonstrations(tmp_path / "demos.npz")
    (tmp_path / "demos.npz").write_text("speed,action\n")
    with pytest.raises(FileError, match="not a file of trajectories"):
        read_demonstrations(tmp_path / "demos.npz")


def test_the_imitation_librarys_rollouts(data):
    pendulum = read_demonstrations(data / "expert_rollouts" / "pendulum_final.npz")
    assert pendulum.check_actions(gymnasium.make("Pendulum-v1").action_space).shape == (56 * 200, 1)
    cart = read_demonstrations(data / "expert_rollouts" / "cartpole_final.npz")
    assert np.bincount(cart.episode).mean() == pytest.approx(473.05, abs=0.005)
    pushed_right = np.diff(cart.observations[:, 1]) > 0
    assert (pushed_right == cart.actions[:-1])[np.diff(cart.episode) == 0].all()


@pytest.fixture
def minari(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return pytest.importorskip("minari")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_dataset_by_id_or_folder(minari, tmp_path, data_format):
    space = Dict(goal=Box(0, 9, (2,)), pair=Tuple([Discrete(9), Dict(on=Discrete(2))]))
    seen = {"goal": np.arange(6, dtype=np.float32).reshape(3, 2), "pair": (np.arange(3), {"on": np.array([1, 0, 1])})}
    ends = {"rewards": [0, 0], "terminations": [False, True], "truncations": [False, False]}
    episode = minari.data_collector.EpisodeBuffer(observations=seen, actions=np.array([1, 0]), **ends)
    minari.create_dataset_from_buffers(
        "toy/demos-v0", [episode] * 2, observation_space=space, action_space=Discrete(2), data_format=data_format
    )
    for source in ["toy/demos-v0", tmp_path / "toy/demos-v0", tmp_path / "toy/demos-v0/data"]:
        data = read_demonstrations(source)
        assert data.features == observation_features(space)[0]
        assert data.observations.tolist() == [[0, 1, 0, 1], [2, 3, 1, 0]] * 2
        assert (data.actions.tolist(), data.episode.tolist()) == ([1, 0, 1, 0], [0, 0, 1, 1])
    assert read_demonstrations("toy/demos-v0", features=["goal"]).features == ("goal[0]", "goal[1]")


def test_minari_neither_downloads_nor_makes_an_environment(minari, tmp_path):
    with pytest.raises(FileError, match="minari list local"):
        read_demonstrations("toy/absent-v0")
    (tmp_path / "metadata.json").write_text(json.dumps({"env_spec": gymnasium.spec("CartPole-v1").to_json()}))
    with pytest.raises(FileError, match="does not state its spaces"):
        read_demonstrations(tmp_path)


def test_a_missing_extra_gives_its_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(FileError, match="pip install"):
        read_demonstrations("toy/demos-v0")
