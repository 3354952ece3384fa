import json
import pickle
from dataclasses import replace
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
from causal_rl.imitation.actors import Actions
from causal_rl.imitation.de_haan import LinearEnergy
from causal_rl.imitation.recording import record
from causal_rl.imitation.results import DiscoveryInterrupted
from causal_rl.imitation.training import Schedule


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


@pytest.mark.parametrize("answer", [7, 3.5, np.nan, [3, 4]])
def test_a_bad_answer_is_named_and_loses_no_episodes(answer, shown, network):
    env, brief = Crossing(), replace(network, final=Schedule(0))
    with pytest.raises(DiscoveryInterrupted, match="In the expert's answers") as caught:
        crl.discover_mask(shown, env, network=brief, expert=lambda seen: answer if env.episodes == 3 else expert(seen))
    assert len(caught.value.partial.trials) == 2


def test_targeting_keeps_to_an_environments_own_time_limit(shown, network):
    result = crl.discover_mask(shown, Crossing(), episodes=3, start="targeted", network=network)
    assert result.trials["return"].max() <= 50
    assert result.trials["steps"][1:].max() <= 100


def test_a_models_mask_is_a_policy_of_the_model(shop):
    env, agent = crl.to_gymnasium(shop, time_limit=20), crl.to_agent(shop, crl.envs.restock)
    shown = record(env, agent, transitions=600)
    with pytest.raises(crl.QueryError, match="to_agent"):
        crl.discover_mask(shown, shop, expert=crl.envs.restock)
    with pytest.raises(crl.ModelError, match="Did you mean `stock`"):
        crl.discover_mask(shown, shop, start={"stok": 0})
    with pytest.raises(crl.QueryError, match="sets the action"):
        crl.discover_mask(shown, shop, start={"order": 0})
    result = crl.discover_mask(shown, env, episodes=4, expert=agent)
    assert crl.value(shop, result).mean == pytest.approx(94.672123)


def test_actions_stay_inside_a_float64_box():
    space = spaces.Box(-0.1, 0.1, (2,), np.float64)
    assert Actions.of(space, np.eye(2)).decode(np.array([9.0, -9.0])) in space


def test_columns_in_another_order_are_refused():
    table = np.random.default_rng(0).uniform([-0.07, -1.2], [0.07, 0.6], (200, 2))
    with pytest.raises(crl.QueryError, match=r"row \d+, column `position`.*matched by place"):
        crl.discover_mask(crl.Demonstrations(table, [0] * 200, features=["velocity", "position"]), "MountainCar-v0")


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


def test_the_command_takes_an_environment_from_a_file(shown, tmp_path, capsys):
    shown.to_frame().to_csv(tmp_path / "shown.csv", index=False)
    main(["discover", str(tmp_path / "shown.csv"), "--env", f"{__file__}:Crossing", "--episodes", "8"])
    assert capsys.readouterr().out.endswith("Kept: light\n")
