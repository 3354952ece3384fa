import json
import pickle
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces

import causal_rl as crl
from causal_rl.cli import main
from causal_rl.errors import FileError
from causal_rl.imitation import cloning
from causal_rl.imitation.de_haan import LinearEnergy
from causal_rl.imitation.recording import record
from causal_rl.imitation.results import DiscoveryInterrupted


class Crossing(gymnasium.Env):
    """Go when the light is low. A brake lamp shows what the expert does, and is random for anyone else."""

    action_space = spaces.Discrete(2, start=3)

    def __init__(self, recording=False, pays=1.0, fails_at=None):
        self.observation_space = spaces.Dict(
            {name: spaces.Box(-np.inf, np.inf, (size,)) for name, size in (("lamp", 1), ("light", 1), ("wind", 2))}
        )
        self.recording, self.pays, self.fails_at, self.episodes = recording, pays, fails_at, 0

    def look(self):
        light, random = self.np_random.normal(size=1), self.np_random
        self.right = 3 + int(light[0] < 0)
        lamp = [self.right if self.recording else 3 + random.integers(2)]
        return {
            "lamp": np.float32(lamp),
            "light": np.float32(1e6 + 1e4 * light),
            "wind": np.float32(random.normal(size=2)),
        }

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.episodes = 0, self.episodes + 1
        if self.episodes == self.fails_at:
            raise RuntimeError("the rig broke")
        return self.look(), {}

    def step(self, action):
        reward, self.steps = self.pays * (action == self.right), self.steps + 1
        return self.look(), reward, False, self.steps == 50, {}


def expert(observation):
    return 3 + int(observation["light"][0] < 1e6)


def mean_return(env, policy, episodes=5):
    total = 0.0
    for seed in range(episodes):
        observation, over = env.reset(seed=500 + seed)[0], False
        while not over:
            observation, reward, terminated, truncated, _ = env.step(policy(observation))
            total, over = total + reward, terminated or truncated
    return total / episodes


@pytest.fixture(scope="module")
def shown():
    return record(Crossing(recording=True), expert, transitions=500)


@pytest.fixture(scope="module")
def network(shown):
    return cloning.clone(shown, Crossing.action_space)


@pytest.fixture(scope="module")
def found(shown, network):
    return crl.discover_mask(shown, Crossing(), episodes=12, network=network)


def test_returns_tell_the_cause_from_its_effect(found):
    assert found.history.iloc[0]["lamp"] > 0.5
    assert found.mask == ["light"]
    assert found.inclusion["light"] > 0.9 > 0.1 > found.inclusion["wind"]
    assert found.posterior.index[0] == ("light",)
    assert mean_return(Crossing(), found.policy) > 48


def test_equal_returns_decide_nothing_but_an_expert_does(shown, network):
    silent = crl.discover_mask(shown, Crossing(pays=0), episodes=4, network=network)
    assert {"lamp", "light"} <= set(silent.undetermined)
    assert silent.trials["mask"].nunique() > 2
    assert crl.discover_mask(shown, Crossing(pays=0), episodes=4, network=network, expert=expert).mask == ["light"]


def test_a_seed_fixes_the_result_and_no_global_generator_moves(shown, network, found):
    state, threads = torch.get_rng_state(), torch.get_num_threads()
    again = crl.discover_mask(shown, Crossing(), episodes=12, network=network)
    assert again.history.equals(found.history)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.get_num_threads() == threads


def test_a_result_is_stored_whole(found, tmp_path):
    found.save(tmp_path)
    for twin in crl.MaskDiscovery.load(tmp_path), pickle.loads(pickle.dumps(found)):
        assert twin.history.equals(found.history)
        assert twin.trials.equals(found.trials)
        assert mean_return(Crossing(), twin.policy) == mean_return(Crossing(), found.policy)
    about = json.loads((tmp_path / "discovery.json").read_text())
    (tmp_path / "discovery.json").write_text(json.dumps(about | {"version": 99}))
    with pytest.raises(FileError, match="version 99"):
        crl.MaskDiscovery.load(tmp_path)
    with pytest.raises(FileError, match="whole saved discovery"):
        crl.MaskDiscovery.load(tmp_path / "absent")


def test_a_result_stored_in_format_1_opens():
    stored = crl.MaskDiscovery.load(Path(__file__).parents[1] / "fixtures" / "discovery-1")
    assert (stored.mask, len(stored.trials), stored.posterior.index[0]) == (["light"], 12, ("light",))
    assert mean_return(Crossing(), stored.policy) > 48


def test_a_failing_environment_loses_no_episodes(shown, network):
    with pytest.raises(DiscoveryInterrupted, match="the rig broke") as caught:
        crl.discover_mask(shown, Crossing(fails_at=4), network=network)
    assert len(caught.value.partial.trials) == 3


def test_features_that_do_not_match_are_refused(shown):
    with pytest.raises(crl.ModelError, match=r"`light.*`position`"):
        crl.discover_mask(shown, crl.envs.mountain_car())
    with pytest.raises(crl.ModelError, match=r"have 3 features.*have 4"):
        crl.discover_mask(crl.Demonstrations(np.eye(3), [0, 1, 0]), "CartPole-v1")


@pytest.mark.parametrize("start", ["targeted", "demonstrated", {"position": -0.9}])
def test_each_kind_of_start(start):
    env = crl.envs.PreviousActions(crl.to_gymnasium(crl.envs.mountain_car()))
    shown = record(env, lambda seen: crl.envs.swing(seen[1]), transitions=500)
    result = crl.discover_mask(shown, env, episodes=6, start=start)
    assert "velocity" in result.mask
    assert "action_1" not in result.mask
    assert (result.trials["steps"][0] > 200) == (start == "targeted")
    if isinstance(start, dict):
        assert result.trials["return"].max() > -100


def test_the_baseline_is_ridge_regression():
    from sklearn.linear_model import Ridge

    random = np.random.default_rng(0)
    masks, returns = random.random((20, 5)) < 0.5, random.normal(-150, 30, 20)
    search = LinearEnergy(SimpleNamespace(in_play=np.ones(5, bool)), random)
    for mask, total in zip(masks, returns, strict=True):
        search.learn(mask, SimpleNamespace(total=total))
    assert search.inclusion == pytest.approx(1 / (1 + np.exp(-Ridge(1).fit(1.0 * masks, returns).coef_ / 10)))


@pytest.mark.parametrize(
    ("name", "env", "least"), [("cartpole", "CartPole-v1", 400), ("pendulum", "Pendulum-v1", -400)]
)
def test_third_party_demonstrations_from_the_command_line(name, env, least, data, tmp_path, capsys):
    main(
        [
            "discover",
            str(data / "expert_rollouts" / f"{name}_final.npz"),
            "--env",
            env,
            "--out",
            str(tmp_path),
            "--json",
        ]
    )
    result = crl.MaskDiscovery.load(tmp_path)
    assert json.loads(capsys.readouterr().out)["mask"] == result.mask
    assert mean_return(gymnasium.make(env), result.policy, 10) > least
    assert (tmp_path / "inclusion.png").stat().st_size > 1000
