import json
import pickle
import runpy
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

pytestmark = pytest.mark.usefixtures("short_training")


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
def network(shown, short_training):
    return cloning.clone(shown, Crossing.action_space)


@pytest.fixture(scope="module")
def found(shown, network):
    return crl.discover_mask(shown, Crossing(), episodes=12, network=network)


def test_returns_tell_the_cause_from_its_effect(found):
    assert found.history.iloc[0]["lamp"] > 0.3
    assert found.mask == ["light"]
    assert found.inclusion["light"] > 0.8 > 0.1 > found.inclusion["wind"]
    assert found.posterior.index[0] == ("light",)
    assert mean_return(Crossing(), found.policy) > 48


def test_policies_meet_the_same_seeds_and_the_plain_clone_is_among_them(found):
    seeds = found.trials.groupby("mask", sort=False)["seed"].agg(list)
    assert all(own == max(seeds, key=len)[: len(own)] for own in seeds)
    earned = found.trials.groupby("mask")["return"].agg(list)
    count = found.returns.loc["policy", "episodes"]
    ours, plain = (np.mean(earned[mask][:count]) for mask in (found.policy.reads, found.features))
    assert found.returns["return"].tolist() == pytest.approx([ours, plain, ours - plain])
    assert ours > plain + 10
    assert "paired episodes" in repr(found)


def test_equal_returns_decide_nothing_but_an_expert_does(shown, network):
    silent = crl.discover_mask(shown, Crossing(pays=0), episodes=4, network=network)
    assert "lamp" in {*silent.undetermined, *silent.mask}
    assert "do not tell the masks apart" in repr(silent)
    for probe in True, False:
        asked = crl.discover_mask(shown, Crossing(pays=0), episodes=4, network=network, expert=expert, probe=probe)
        assert asked.mask == ["light"]
        assert mean_return(Crossing(), asked.policy) > 48


def test_without_probes_the_expert_sees_only_what_occurred_and_keeps_to_its_budget(shown, network):
    occurred, asked = set(), []

    def key(observation):
        return np.concatenate(list(observation.values())).tobytes()

    class Watched(Crossing):
        def look(self):
            occurred.add(key(observation := super().look()))
            return observation

    def watched(observation):
        assert observation in Crossing().observation_space
        asked.append(key(observation))
        return expert(observation)

    for probe in False, True:
        asked.clear()
        result = crl.discover_mask(
            shown, Watched(), episodes=3, network=network, expert=watched, queries=41, probe=probe
        )
        assert result.queries == len(asked) == 41
        assert (set(asked) <= occurred) != probe


@pytest.mark.parametrize("actions", ["random", "constant"])
def test_demonstrations_that_teach_nothing_leave_every_feature_undetermined(shown, actions):
    taken = np.random.default_rng(0).integers(3, 5 if actions == "random" else 4, len(shown))
    useless = crl.Demonstrations(shown.observations, taken, shown.episode, shown.features)
    result = crl.discover_mask(useless, Crossing(pays=0), episodes=2)
    assert (result.mask, result.undetermined) == ([], ["lamp", "light", "wind"])
    assert ("No clone predicts" if actions == "random" else "same action in every row") in repr(result)


def test_a_users_network_is_trained_in_a_copy_and_stored_as_weights(shown, tmp_path):
    def build():
        return torch.nn.Sequential(
            torch.nn.Linear(4, 16), torch.nn.BatchNorm1d(16), torch.nn.Dropout(0.1), torch.nn.Linear(16, 2)
        )

    own = build()
    before, state = own[0].weight.clone(), torch.get_rng_state()
    result = crl.discover_mask(shown, Crossing(), episodes=12, network=own)
    assert torch.equal(before, own[0].weight)
    assert torch.equal(state, torch.get_rng_state())
    assert mean_return(Crossing(), result.policy) > 46
    result.save(tmp_path)
    twin = crl.MaskDiscovery.load(tmp_path, network=build())
    assert mean_return(Crossing(), twin.policy) == mean_return(Crossing(), result.policy)
    with pytest.raises(FileError, match="network of your own"):
        crl.MaskDiscovery.load(tmp_path)
    with pytest.raises(FileError, match="do not fit"):
        crl.MaskDiscovery.load(tmp_path, network=torch.nn.Linear(4, 2))


@pytest.mark.parametrize(
    "bad",
    [
        torch.nn.Linear(3, 2),
        torch.nn.Linear(4, 5),
        torch.nn.ReLU(),
        torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Flatten(0)),
    ],
)
def test_a_network_of_the_wrong_shape_is_refused(shown, bad):
    with pytest.raises(crl.ModelError, match=r"\(rows, 4\) to \(rows, 2\)"):
        crl.discover_mask(shown, Crossing(), network=bad)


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
        assert twin.returns.equals(found.returns)
        assert repr(twin) == repr(found)
        assert mean_return(Crossing(), twin.policy) == mean_return(Crossing(), found.policy)
    about = json.loads((tmp_path / "discovery.json").read_text())
    (tmp_path / "discovery.json").write_text(json.dumps(about | {"version": 99}))
    with pytest.raises(FileError, match="version 99"):
        crl.MaskDiscovery.load(tmp_path)
    with pytest.raises(FileError, match="whole saved discovery"):
        crl.MaskDiscovery.load(tmp_path / "absent")


@pytest.mark.parametrize("version", [1, 2])
def test_a_result_stored_in_each_format_opens_and_acts_as_it_did(version, tmp_path):
    folder = Path(__file__).parents[1] / "fixtures" / f"discovery-{version}"
    stored = crl.MaskDiscovery.load(folder)
    stored.save(tmp_path)
    for twin in stored, crl.MaskDiscovery.load(tmp_path):
        assert (twin.mask, len(twin.trials), twin.posterior.index[0]) == (["light"], 12, ("light",))
        assert twin.policy.reads == ("light",)
        assert (twin.returns["episodes"] > 0).all() == (version > 1)
        lights = 1e6 + np.arange(-400, 400, 20)
        chosen = [twin.policy({"lamp": [3], "light": [light], "wind": [0, 0]}) for light in lights]
        assert chosen == [4] * 21 + [3] * 19  # As the release that wrote each one has it.


def test_a_failing_environment_loses_no_episodes(shown, network):
    with pytest.raises(DiscoveryInterrupted, match="the rig broke") as caught:
        crl.discover_mask(shown, Crossing(fails_at=4), network=network)
    assert len(caught.value.partial.trials) == 3
    assert "stopped early" in repr(caught.value.partial)


def test_the_policy_refuses_what_is_not_a_number(found):
    with pytest.raises(crl.ModelError, match="not finite"):
        found.policy({"lamp": [3], "light": [np.nan], "wind": [0, 0]})


@pytest.mark.parametrize("answer", [7, 3.5, np.nan, [3, 4], (np.array(3), None)])
def test_a_bad_answer_is_named_and_loses_no_episodes(answer, shown, network):
    env = Crossing()
    with pytest.raises(DiscoveryInterrupted, match="the expert answered") as caught:
        crl.discover_mask(
            shown, env, network=network, expert=lambda seen: answer if env.episodes == 3 else expert(seen)
        )
    assert len(caught.value.partial.trials) == 3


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
    returns = random.normal(-150, 30, 20)
    totals = iter(returns)
    runner = SimpleNamespace(generator=random, run=lambda *_: SimpleNamespace(total=next(totals)))
    search, masks = LinearEnergy(SimpleNamespace(groups=5, standardise=False, actor=lambda mask: None), runner), []
    for _ in returns:
        mask, trial = search.episode()
        masks.append(mask)
        search.learn(trial)
    assert search.inclusion == pytest.approx(1 / (1 + np.exp(-Ridge(1).fit(np.float64(masks), returns).coef_ / 10)))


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
            "--episodes",
            "6",
        ]
    )
    result = crl.MaskDiscovery.load(tmp_path)
    assert json.loads(capsys.readouterr().out)["mask"] == result.mask
    assert mean_return(gymnasium.make(env), result.policy, 10) > least
    assert (tmp_path / "inclusion.png").stat().st_size > 1000


def test_the_command_takes_an_environment_from_a_file(shown, tmp_path, capsys):
    shown.to_frame().to_csv(tmp_path / "shown.csv", index=False)
    main(
        [
            "discover",
            str(tmp_path / "shown.csv"),
            "--env",
            f"{__file__}:Crossing",
            "--episodes",
            "8",
            "--expert",
            f"{__file__}:expert",
            "--no-probe",
        ]
    )
    assert capsys.readouterr().out.endswith("Mask: light\n")


def test_the_guides_lander_goes_from_a_file_to_a_policy_and_a_plot(tmp_path, monkeypatch, capsys):
    pytest.importorskip("Box2D")
    script = Path(__file__).parents[2] / "examples" / "lander" / "leaky.py"
    monkeypatch.chdir(tmp_path)
    env = runpy.run_path(str(script), run_name="__main__")["env"]()
    main(["discover", "lander.csv", "--env", f"{script}:env", "--out", "found"])
    result = crl.MaskDiscovery.load("found")
    assert "leak" not in capsys.readouterr().out.splitlines()[-1]
    assert "leak" not in result.policy.reads
    assert mean_return(env, result.policy) > 100
    assert Path("found/inclusion.png").exists()
