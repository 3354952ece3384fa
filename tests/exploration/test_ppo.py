import shutil
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from scipy import stats
from stable_baselines3.common.buffers import RolloutBuffer

from causal_rl.envs.level_family import LevelFamily
from causal_rl.errors import CausalRLError, FileError, NotConverged, QueryError
from causal_rl.exploration.encoders import make_encoder
from causal_rl.exploration.levels import LevelReplay, LevelSampler
from causal_rl.exploration.ppo import PPO, Settings, learner, updates
from causal_rl.exploration.ppo.network import draw_actions
from causal_rl.exploration.ppo.optimiser import ClippedAdam
from causal_rl.exploration.ppo.returns import ReturnScale, advantages
from causal_rl.exploration.ppo.rollouts import Player

FIXTURE = Path(__file__).parents[1] / "fixtures" / "ppo"
SMALL = Settings(rollout_steps=8, epochs=2, minibatches=2, learning_rate=0.01, discount=0.5)


class Signs(LevelFamily):
    """Level n lasts 2 + n % 5 steps, and pays for action n % 2. It shows that, the step and the last action.

    Episodes are cut short, or with ``terminates`` really end.
    """

    def __init__(self, copies=4, terminates=False, space=None, pay=1.0):
        super().__init__(copies, space or Box(0, np.array([1, 6, 1]), dtype=np.uint8), Discrete(2))
        self.terminates, self.pay, self.shown = terminates, pay, self._observations.reshape(copies, -1)

    def _start(self, copy, level):
        self.shown[copy, :3] = level % 2, 0, 0
        return level

    def _advance(self, actions):
        self.shown[:, 1] += 1
        self.shown[:, 2] = actions
        over = self.shown[:, 1] == 2 + self._levels % 5
        return self.pay * (actions == self.shown[:, 0]), over & self.terminates, over


def make(envs=None, settings=SMALL, seed=0, strategy="target_then_execute", **options):
    return PPO(envs or Signs(), LevelSampler(range(10), strategy, seed=0), settings, seed=seed, **options)


def weights(ppo):
    return torch.nn.utils.parameters_to_vector(weight.contiguous() for weight in ppo.network.parameters()).detach()


def test_it_learns_and_generalises_without_the_global_generators():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    ppo, levels = make(Signs(16)), np.arange(10, 40)
    best = 2 + levels % 5
    assert ppo.evaluate(Signs(), levels, seed=0).sum() < 0.7 * best.sum()
    returns = ppo.train(1500).evaluate(Signs(), levels, seed=0)
    assert (returns <= best).all() and returns.sum() > 0.97 * best.sum()
    assert ppo.steps == 1536 and ppo.history[-1]["return"] > 2
    assert min(ppo.sampler.state_dict()["scores"]) > 0 < min(ppo.sampler.state_dict()["disagreements"])
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()


@pytest.mark.parametrize("terminates", [False, True])
def test_only_time_outs_are_bootstrapped_and_from_the_true_last_observation(terminates):
    network = make().network
    player = Player(LevelReplay(Signs(terminates=terminates), LevelSampler(range(10), seed=0)), 20)
    rollout = player.play(network, np.random.default_rng(0))
    sign, step, _ = rollout.observations.reshape(-1, 3).T
    following = np.column_stack([sign, step + 1, rollout.actions.ravel()])
    values = network.predict(following)[1].mean(axis=1).reshape(20, 4)
    assert rollout.observations.dtype == np.uint8 and rollout.ended.sum() > 10
    np.testing.assert_allclose(rollout.next_values, values * ~(rollout.ended & terminates), atol=1e-6)


def test_the_heads_agree_where_they_have_trained_more_than_elsewhere():
    ppo = PPO(Signs(16), LevelSampler([0], seed=0), replace(SMALL, learning_rate=0.003), seed=0).train(2500)
    spread = ppo.network.predict(np.array([[0, 0, 0], [0, 1, 0], [1, 4, 1], [1, 5, 1]]))[1].std(axis=1)
    assert spread[:2].max() < spread[2:].min()


def test_advantages_match_stable_baselines():
    random = np.random.default_rng(0)
    rewards, values, ended = random.normal(size=(9, 3)), random.normal(size=(10, 3)), random.random((9, 3)) < 0.3
    theirs = RolloutBuffer(9, Discrete(1), Discrete(1), gamma=0.9, gae_lambda=0.8, n_envs=3)
    theirs.rewards, theirs.values, theirs.episode_starts[1:] = rewards, values[:-1], ended[:-1]
    theirs.compute_returns_and_advantage(torch.tensor(values[-1]), ended[-1])
    ours = advantages(rewards, values[:-1], values[1:] * ~ended, ended, 0.9, 0.8)
    np.testing.assert_allclose(ours, theirs.advantages, atol=1e-6)


def test_rewards_are_scaled_by_the_spread_of_running_returns():
    scale = ReturnScale(np.zeros(1), np.zeros(3))
    scale.scaled(np.array([[2.0], [2.0], [4.0]]), np.array([[False], [True], [False]]), 0.5)
    assert scale.scaled(np.array([[6.0]]), np.array([[False]]), 0.5).item() == pytest.approx(6 / np.std([2, 3, 4, 8]))


def test_the_loss_on_literal_numbers():
    """The ratios are 2 and 0.5, so both are clipped, and only the first clip binds."""
    columns = [0, 0], [0, 1], np.log([0.25, 1.0]), [3.0, 1.0], [1.0, 0.0], [[1.0, 2.0], [1.0, 1.0]]
    values, halves = torch.tensor([[2.0, 3.0], [0.0, 1.0]]), torch.full((2, 2), 0.5).log()
    terms = updates.loss_terms(halves, values, updates.Batch(*map(torch.tensor, columns)), clip=0.2)
    assert terms.tolist() == pytest.approx([-(1.2 * 3 + 0.5), (1 + 2 * 4 + 1) / 2, 2 * np.log(2)])


def test_the_optimiser_matches_torchs_adam_after_clipping():
    start = torch.randn(4, 3, 2, 2, generator=torch.Generator().manual_seed(0)).to(memory_format=torch.channels_last)
    ours, theirs = ([start.clone().requires_grad_(), torch.ones(2, requires_grad=True)] for _ in range(2))
    clipped, plain = ClippedAdam(ours, SMALL), torch.optim.Adam(theirs, SMALL.learning_rate, eps=SMALL.adam_epsilon)
    for scale in (1, 0.001, 30):
        for first, second in (ours, theirs):
            (scale * (first.sin().sum() + second.square().sum())).backward()
        clipped.step()
        torch.nn.utils.clip_grad_norm_(theirs, SMALL.gradient_norm)
        plain.step()
        plain.zero_grad()
    torch.testing.assert_close(ours, theirs)


def test_actions_follow_the_policy():
    chances = np.array([0.5, 0.2, 0.05, 0.25], np.float32)
    counts = np.bincount(draw_actions(np.log(np.tile(chances, (20_000, 1))), np.random.default_rng(0)))
    assert stats.chisquare(counts, [10_000, 4000, 1000, 5000]).pvalue > 0.001


def test_chunks_do_not_change_the_update(monkeypatch):
    whole = weights(make().train(1))
    monkeypatch.setattr(updates, "CHUNK_BYTES", 0)
    monkeypatch.setattr(updates, "LEAST_CHUNK", 5)
    assert torch.allclose(whole, weights(make().train(1)), atol=1e-4)
    assert not torch.allclose(whole, weights(make()), atol=1e-2)


@pytest.mark.parametrize("space", [None, Box(0, 255, (36, 40, 3), np.uint8)], ids=["codes", "pictures"])
def test_a_resumed_run_is_the_same_run(tmp_path, space):
    def measure(ppo):
        return {"held_out": ppo.evaluate(Signs(space=space), [10, 11], seed=0).mean()}

    whole = make(Signs(space=space)).train(96)
    make(Signs(space=space)).train(32, checkpoints=tmp_path, measure=measure)
    resumed = make(Signs(space=space), seed=None).train(96, checkpoints=tmp_path)
    assert resumed.history[0].pop("held_out") >= 0
    assert resumed.history == whole.history and torch.equal(weights(resumed), weights(whole))
    assert resumed.sampler.state_dict() == whole.sampler.state_dict()


def test_a_checkpoint_of_the_first_version_resumes(tmp_path):
    shutil.copytree(FIXTURE, tmp_path / "run")
    sampler = LevelSampler(range(10), temperature=0.08, staleness=0.05, exploration=0.05)
    ppo = PPO(Signs(16), sampler, replace(SMALL, value_heads=2)).train(0, checkpoints=tmp_path / "run")
    assert ppo.steps == 1536 and ppo.evaluate(Signs(), [14, 19], seed=0).tolist() == [6, 6]
    assert ppo.train(1537).history[-1]["entropy"] < 0.2


@pytest.mark.parametrize("fault", ["reward", "observation", "overflow"])
def test_a_nan_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch, fault):
    def spoil(ppo):
        if ppo.steps == 64 and fault == "observation":
            envs.shown[0, 3] = np.nan
        elif ppo.steps == 64:
            envs.pay = np.nan if fault == "reward" else 1e30
        return {}

    monkeypatch.setattr(learner, "CHECKPOINT_SECONDS", -1)
    space, settings = Box(-np.inf, np.inf, (4,)), replace(SMALL, normalise_returns=False)
    envs = Signs(space=space)
    with pytest.raises(NotConverged, match=r"not finite.*from step 64, is kept"):
        make(envs, settings).train(1000, checkpoints=tmp_path, measure=spoil)
    resumed = make(Signs(space=space), settings).train(96, checkpoints=tmp_path)
    assert torch.equal(weights(resumed), weights(make(Signs(space=space), settings).train(96)))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: make(seed=1), "another run or seed"),
        (lambda: make(seed=None).train(96), "another run or seed"),
        (lambda: make(settings=replace(SMALL, clip=0.1)), "other `clip`"),
        (lambda: make(strategy="plr"), "other `strategy`"),
    ],
)
def test_another_runs_checkpoint_is_left_alone(tmp_path, other, message):
    make().train(32, checkpoints=tmp_path)
    before = (tmp_path / "ppo.json").read_bytes()
    with pytest.raises(CausalRLError, match=message):
        other().train(128, checkpoints=tmp_path)
    assert (tmp_path / "ppo.json").read_bytes() == before


def test_a_checkpoint_of_another_environment_is_refused(tmp_path):
    space = Box(-1, 9, (4,))
    make(Signs(space=space)).train(32, checkpoints=tmp_path)
    changed = Signs(space=space)
    changed.shown[:, 3] = 1
    with pytest.raises(FileError, match="other observations"):
        make(changed).restore(tmp_path)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: make().evaluate(Signs(), range(5, 15)), "also training levels"),
        (lambda: make(envs := Signs()).evaluate(envs, [10]), "middle of its episodes"),
        (lambda: make().evaluate(Signs(space=Box(0, 1, (5,))), [10]), "other observations"),
        (lambda: make(device="abacus"), "'abacus' cannot be used"),
        (lambda: make(encoder="impala"), "reads images"),
        (lambda: make(Signs(space=Box(0, 255, (3, 64, 64), np.uint8))), "Transpose"),
        (lambda: make(settings=Settings(value_heads=1)), "cannot disagree"),
        (lambda: make(settings=Settings(rollout_steps=1)), "too few for 8 minibatches"),
        (lambda: make(settings=Settings(rollout_steps=10**14)), "GB"),
        (lambda: Settings(discount=1.5), r"discount must be a number in \[0, 1\]"),
        (lambda: Settings(learning_rate=np.nan), "learning_rate must be"),
        (lambda: Settings(epochs=0), "epochs must be"),
    ],
)
def test_bad_input_is_refused(act, message):
    with pytest.raises(CausalRLError, match=message):
        act()


def test_impala_has_the_published_size_and_agrees_with_itself_in_half_precision():
    space = Box(0, 255, (64, 64, 3), np.uint8, seed=0)
    encoder, features = make_encoder("impala", space, seed=0)
    convolutions = [(3, 16), (16, 32), *[(16, 16)] * 4, *[(32, 32)] * 9]
    expected = sum((9 * inputs + 1) * outputs for inputs, outputs in convolutions) + (32 * 8 * 8 + 1) * 256
    assert (sum(map(torch.numel, encoder.parameters())), features) == (expected, 256)
    pictures = torch.tensor(space.sample()[None])
    with torch.autocast("cpu", torch.bfloat16):
        half = encoder(pictures)
    assert (half - encoder(pictures)).norm() < 0.05 * half.norm()


def test_the_layer_for_codes_matches_a_dense_layer_on_their_one_hot_form():
    space = Box(np.array([-1, 2, 0]), np.array([1, 3, 0]), dtype=np.int64)
    layer, codes = make_encoder("small", space, seed=0)[0][0], torch.tensor([[-1, 3, 0], [1, 2, 0], [0, 3, 0]])
    expected = torch.tensor([[0.0, 0, 1], [0, 1, 0], [1, 0, 1]]) @ layer.weight + layer.bias
    for found in (layer(codes), layer.densely(codes)):
        gradients = (
            torch.autograd.grad(sums.sin().sum(), layer.weight, retain_graph=True) for sums in (found, expected)
        )
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*gradients)
    with pytest.raises(CausalRLError, match="outside its space"):
        layer(torch.tensor([[2, 2, 0]]))


def test_settings_of_the_wrong_type_are_refused():
    with pytest.raises(QueryError, match="bfloat16 must be True or False"):
        Settings(bfloat16="no")
    envs = gymnasium.make_vec("CartPole-v1", 2, "sync", vector_kwargs={"autoreset_mode": "Disabled"})
    with pytest.raises(QueryError, match=r"must be a `ppo\.Settings`"):
        PPO(envs, LevelSampler([1]), {"clip": 0.1})
