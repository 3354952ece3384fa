import copy
import itertools
import json
import pickle
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from torch import nn

import causal_rl as crl
from causal_rl.errors import CausalRLError, FileError, NotConverged, QueryError
from causal_rl.exploration.deep import DeepExploration, explore_deep, record_transitions
from causal_rl.exploration.deep.learner import GAP
from causal_rl.exploration.deep.stack import Stack

SMALL = {"members": 3, "widths": (16,), "batch": 16, "warm_up": 20, "discount": 0.5}


class Chain(gymnasium.Env):
    """Action 1 moves right and 0 stays. Leaving the last cell pays and ends the episode. It reuses one array."""

    def __init__(self, cells=3, pay=1.0, hook=None):
        self.observation_space, self.action_space = Box(0, cells, (1,)), Discrete(2)
        self.cells, self.pay, self.hook, self.place, self.steps = cells, pay, hook, np.zeros(1, np.float32), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place[0] = 0
        return self.place, {}

    def step(self, action):
        self.steps += 1
        if self.hook:
            self.hook(self)
        self.place += action
        ended = bool(self.place[0] == self.cells)
        return self.place, self.pay * ended, ended, False, {}


class Pictures(gymnasium.Env):
    def __init__(self, shape=(36, 36, 3)):
        self.observation_space, self.action_space = Box(0, 255, shape, np.uint8), Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.np_random.integers(256, size=self.observation_space.shape, dtype=np.uint8), {}

    def step(self, action):
        assert self.action_space.contains(action)
        return self.reset()[0], float(action == 6), False, False, {}


class Encoder(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.weight, self.dropout = nn.Parameter(torch.linspace(-1, 1, width)), nn.Dropout()

    def forward(self, observations):
        return self.dropout((observations[:, :1] * self.weight).tanh())


def cartpole():
    return gymnasium.make("CartPole-v1")


def stored(result):
    return result._run.learner.replay.filled


def assert_same(first, second):
    assert first.history.equals(second.history)
    assert all(np.array_equal(stored(first)[name], stored(second)[name]) for name in stored(first).dtype.names)
    ours, theirs = (result._run.learner.tensors() for result in (first, second))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_the_stack_and_its_gradient_match_separate_torch_networks():
    generator, stack = torch.Generator().manual_seed(0), Stack(3, [5, 8, 7, 2], torch.device("cpu"))
    stack.draw(generator, 1, 1)
    inputs, slope = torch.randn(6, 5, generator=generator), torch.randn(3, 6, 2, generator=generator)
    gradient, trace = torch.zeros_like(stack.weights), []
    outputs = stack(inputs, trace)
    at_inputs = stack.slope_at_inputs(stack.backward(trace, slope, stack.layers_of(gradient)))

    weights = stack.weights.clone().requires_grad_()
    inputs.requires_grad_()
    for member in range(3):
        hidden = inputs
        for depth, (matrix, bias) in enumerate(stack.layers_of(weights)):
            hidden = nn.functional.layer_norm(hidden, hidden.shape[1:]).relu() if depth else hidden
            hidden = hidden @ matrix[member] + bias[member]
        torch.testing.assert_close(outputs[member], hidden)
        hidden.backward(slope[member])
    torch.testing.assert_close(gradient, weights.grad)
    torch.testing.assert_close(at_inputs, inputs.grad)


@pytest.mark.parametrize(
    ("strategy", "pay"), [("targeting", 1000.0), ("posterior_sampling", 1.0), ("epsilon_greedy", 0.001)]
)
def test_it_learns_q_star_through_time_outs_at_any_scale_of_reward(strategy, pay):
    env = gymnasium.wrappers.TimeLimit(Chain(pay=pay), 4)
    result = explore_deep(env, steps=700, strategy=strategy, epsilon=0.3, learning_rate=0.01, **SMALL)
    cells = np.arange(3.0)[:, None]
    errors = abs(result.q(cells) / pay - 0.5 ** (3 - cells - [0, 1]))
    assert errors[:, 1].max() < 0.05
    assert errors[:, 0].max() < 0.05 or strategy == "posterior_sampling"  # It soon stops trying the worse action.
    assert result.policy(cells).tolist() == [1, 1, 1]
    assert (result.history["targeting"].sum() > 0) == (strategy == "targeting")


def test_members_disagree_where_there_is_no_data_and_targeting_goes_there():
    data = record_transitions(Chain(), lambda _: 1, steps=60)
    result = explore_deep(Chain(), steps=0, offline=data, pretrain=300, learning_rate=0.01, **SMALL | {"members": 8})
    untried, tried = result.posterior.sd(np.arange(3.0)[:, None]).T
    assert untried.mean() > 3 * tried.mean()
    assert 0 in stored(result.resume(Chain(), steps=9))["action"]


def test_the_executor_gets_its_steps_where_targeting_ends_every_episode():
    env = gymnasium.wrappers.TimeLimit(Chain(), 1)
    history = explore_deep(env, steps=16, offline=ROW, pretrain=1, horizon=3, **SMALL).history
    assert history["targeting"].tolist() == [1, 0, 0, 0] * 4


def test_targeting_that_never_arrives_hands_over_after_the_steps_that_the_discount_looks_ahead():
    result = explore_deep(Chain(), steps=0, offline=ROW, pretrain=1, **SMALL | {"discount": 0.75})
    result._run.learner.networks.online.stack.layers[-1][1][-1] = 1e6  # Far more always seems to lie ahead.
    result.resume(gymnasium.wrappers.TimeLimit(Chain(99), 18), steps=18)
    assert result.history["targeting"].tolist() == [4 + 4 + 2]


def test_the_bonus_lays_less_of_the_best_actions_doubt_on_a_known_one_than_the_outputs_do():
    learner = explore_deep(Chain(), steps=1, **SMALL)._run.learner
    untried, known = torch.tensor([1.0, 2, 3, 0]), 0.5
    outputs = torch.stack([untried, untried + GAP * (known - untried)], 1)
    spread = learner.targeting(outputs)[0]
    assert spread[0] == 1 and spread[1] < outputs[:-1, 1].std() * 0.6


def test_an_eighth_of_a_batch_is_from_the_latest_rows_when_the_buffer_has_wrapped():
    replay = explore_deep(Chain(), steps=1, buffer=100, **SMALL)._run.learner.replay
    for number in range(1, 205):
        replay.add((0, number, False, 1, 0, 0, 0, 0))
    drawn = replay.sample(16_000, np.random.default_rng(0))["reward"]
    assert set(drawn) == set(range(105, 205))
    assert (drawn > 204 - 16).mean() == pytest.approx(1 / 8 + 7 / 8 * 0.16, abs=0.012)


def test_results_move_less_from_update_to_update_than_the_networks_that_act():
    cells, reported, acting = np.arange(3, dtype=np.float32)[:, None], [], []

    def watch(result):
        reported.append(result.q(cells).max(1))
        acting.append([result._run.learner.values(cell)[:-1].max(1).mean() for cell in cells])

    explore_deep(Chain(), steps=300, learning_rate=0.01, **SMALL).resume(Chain(), steps=30, callback=watch)
    assert np.diff(reported, axis=0).std() < np.diff(acting, axis=0).std() / 2


class SameStepReset(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated or truncated:
            info = {"final_obs": observation.copy()}
            observation = self.env.reset()[0]
        return observation, reward, terminated, truncated, info


@pytest.mark.parametrize("wrapper", [gymnasium.wrappers.Autoreset, SameStepReset])
def test_autoreset_stores_no_false_transition(wrapper):
    rows = stored(explore_deep(wrapper(gymnasium.wrappers.TimeLimit(Chain(), 4)), steps=60, **SMALL))
    assert (rows["next_observation"][:, 0] == rows["observation"][:, 0] + rows["action"]).all()
    assert (rows["terminated"] == (rows["next_observation"][:, 0] == 3)).all()


@pytest.mark.parametrize(
    "settings", [{}, {"strategy": "epsilon_greedy", "buffer": 30}, {"encoder": Encoder(), "train_every": 2}]
)
@pytest.mark.parametrize("cut", [10, 47])
def test_a_saved_run_goes_on_bit_for_bit(tmp_path, settings, cut):
    whole = explore_deep(cartpole(), steps=80, **SMALL | settings)
    explore_deep(cartpole(), steps=cut, **SMALL | settings).save(tmp_path)
    loaded = DeepExploration.load(tmp_path, encoder=settings.get("encoder"))
    assert_same(copy.deepcopy(loaded).resume(cartpole(), steps=80 - cut), whole)
    assert loaded.steps == cut


def test_a_new_episode_begins_where_the_old_one_cannot_be_retraced():
    result = explore_deep(Chain(50), steps=30, **SMALL)
    assert stored(result)["next_observation"][-1] > 1
    result.resume(Chain(50, hook=lambda env: env.place.fill(0)), steps=1)
    assert stored(result)["observation"][-1] == 0


def test_the_first_saved_version_still_opens():
    result = DeepExploration.load(Path(__file__).parents[1] / "fixtures" / "ensemble")
    assert result.q([2.0]) == pytest.approx([0.5, 1], abs=0.1)
    assert result.resume(Chain(), steps=5).steps == 405


def test_the_seed_decides_and_global_generators_are_left_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, again, other = (explore_deep(Pictures(), steps=23, seed=seed, **SMALL) for seed in (1, 1, 2))
    assert_same(first, again)
    assert stored(first)["action"].tolist() != stored(other)["action"].tolist()
    assert torch.equal(before[0], torch.get_rng_state()) and (before[1] == np.random.get_state()[1]).all()
    assert stored(first)["observation"].dtype == np.uint8
    assert first.policy(Pictures().reset()[0]) in (5, 6)


def test_a_copy_of_the_users_encoder_is_trained(tmp_path):
    encoder = Encoder()
    result = explore_deep(Chain(), steps=40, encoder=encoder, checkpoint=tmp_path, **SMALL)
    assert torch.equal(encoder.weight, Encoder().weight) and not torch.equal(encoder.weight, result.encoder.weight)
    with pytest.raises(FileError, match="its own encoder"):
        DeepExploration.load(tmp_path)
    with pytest.raises(FileError, match="same form"):
        DeepExploration.load(tmp_path, encoder=Encoder(5))


def test_a_policy_learned_on_a_model_is_one_of_its_policies():
    model = crl.CausalMDP(
        state={"x": Box(0, 1)},
        action={"a": Discrete(2, start=1), "b": Discrete(2)},
        initial={"x": crl.Uniform(0, 1)},
        step={"next_x": lambda x: x, "reward": lambda a, b: a - b, "terminated": 1},
    )
    result = crl.explore(model, steps=220, learning_rate=0.01, **SMALL)
    assert result.policy([0.5]).tolist() == [2, 0]
    assert crl.value(model, result, episodes=50).mean == 2


def test_ctrl_c_keeps_what_was_learned(tmp_path):
    def interrupt(env):
        if env.steps == 41:
            raise KeyboardInterrupt

    with pytest.warns(UserWarning, match="Interrupted after 40 steps"):
        result = explore_deep(Chain(hook=interrupt), steps=100, checkpoint=tmp_path, **SMALL)
    assert result.interrupted
    assert_same(DeepExploration.load(tmp_path), explore_deep(Chain(), steps=40, **SMALL))
    assert len(result.plot().axes[0].lines[0].get_xdata()) == len(result.history) > 0


def test_pretraining_that_ctrl_c_cut_off_is_finished_on_resuming():
    calls, encoder = itertools.count(), Encoder()

    def interrupt(*_):
        if next(calls) == 20:
            raise KeyboardInterrupt

    encoder.register_forward_hook(interrupt)
    with pytest.warns(UserWarning, match="Interrupted"):
        result = explore_deep(Chain(), steps=0, offline=ROW, pretrain=30, encoder=encoder, **SMALL)
    assert "30 updates" not in repr(result)
    assert "30 updates" in repr(result.resume(Chain(), steps=0))


def test_a_nan_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    def spoil(result):
        if result.steps == 45:
            stored(result)["reward"] = np.nan

    with pytest.raises(NotConverged, match=r"(?s)loss.*as it was at step 40") as caught:
        explore_deep(Chain(), steps=100, checkpoint=tmp_path, checkpoint_every=20, callback=spoil, **SMALL)
    assert np.isfinite(caught.value.partial.q([0.0])).all()
    assert_same(DeepExploration.load(tmp_path), explore_deep(Chain(), steps=40, **SMALL))
    with pytest.raises(FileError, match="holds a run already"):
        explore_deep(Chain(), steps=1, checkpoint=tmp_path)


def test_a_new_largest_reward_leaves_the_values_as_they_were():
    result, cells = explore_deep(Chain(), steps=150, **SMALL), np.arange(3, dtype=np.float32)[:, None]
    learner, before = result._run.learner, result.posterior.members(cells)

    def goals_and_bonuses():
        rows = stored(result)[:150].copy()
        goals, _ = learner._goals({name: torch.from_numpy(rows[name]) for name in rows.dtype.names})
        bonuses = learner.targeting(torch.from_numpy(learner.values(cells[0])))[1]
        return goals[:-1] * learner.scale, goals[-1], bonuses, torch.from_numpy(rows["prior"]) * learner.scale

    earlier = goals_and_bonuses()
    learner.add((cells[2], 1, 100.0, cells[2] + 1, True))
    assert learner.scale == 100
    np.testing.assert_allclose(result.posterior.members(cells), before, atol=1e-4)
    torch.testing.assert_close(goals_and_bonuses(), earlier, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("encoder", [None, Encoder()])
def test_a_pickled_run_goes_on_bit_for_bit(encoder):
    result = explore_deep(Chain(), steps=25, encoder=encoder, **SMALL)
    assert_same(pickle.loads(pickle.dumps(result)).resume(Chain(), steps=10), result.resume(Chain(), steps=10))


def test_a_callback_waits_for_the_first_update_and_can_keep_what_it_sees():
    kept = {}

    def keep(result):
        kept[result.steps] = result.q, result.policy, result.q([0.0])

    result = explore_deep(Chain(), steps=30, encoder=Encoder(), callback=keep, **SMALL)
    assert list(kept) == list(range(20, 31))
    q, policy, then = kept[20]
    assert q([0.0]).tolist() == policy.posterior.mean([0.0]).tolist() == then.tolist() != result.q([0.0]).tolist()


@pytest.mark.parametrize(("steps", "every"), [(40, 1), (20, 100)])
def test_diverged_networks_do_not_replace_the_checkpoint(tmp_path, steps, every):
    settings = SMALL | {"learning_rate": 1e30, "widths": (16, 16), "checkpoint_every": every}
    with pytest.raises(NotConverged, match="holds the run as it was"):
        explore_deep(cartpole(), steps=steps, checkpoint=tmp_path, **settings)
    mended = DeepExploration.load(tmp_path).resume(cartpole(), steps=25, learning_rate=1e-3)
    assert abs(mended.q(np.zeros(4))).max() < 10


def test_diverged_pretraining_is_not_saved(tmp_path):
    data = record_transitions(cartpole(), lambda _: 0, steps=20)
    with pytest.raises(NotConverged, match="not finite"):
        explore_deep(cartpole(), steps=0, offline=data, pretrain=1, learning_rate=1e30, checkpoint=tmp_path)
    assert not list(tmp_path.iterdir())


def test_resuming_replaces_only_the_runs_own_checkpoint(tmp_path):
    first = explore_deep(Chain(), steps=5, checkpoint=tmp_path, **SMALL).resume(Chain(), steps=1, checkpoint=tmp_path)
    DeepExploration.load(tmp_path).resume(Chain(), steps=2, checkpoint=tmp_path)
    for other in (explore_deep(cartpole(), steps=9, **SMALL), first):  # The folder has moved on from the first.
        with pytest.raises(FileError, match="holds a run already"):
            other.resume(Chain() if other is first else cartpole(), steps=1, checkpoint=tmp_path)
    assert DeepExploration.load(tmp_path).steps == 8


def test_a_recorded_policy_sees_what_the_environment_gives():
    env, seen = gymnasium.make("causal_rl/Traffic-v0"), []
    data = record_transitions(env, lambda observation: seen.append(observation["image"]) or 1, steps=12)
    assert np.array_equal(seen, data["observations"])


@pytest.mark.parametrize("name", ["CartPole-v1", "causal_rl/Traffic-v0"])
def test_all_that_reset_returns_is_not_an_observation(name):
    env = gymnasium.make(name)
    with pytest.raises(QueryError, match="only the first item"):
        explore_deep(env, steps=20, **SMALL).q(env.reset(seed=0))


def test_a_damaged_folder_is_refused(tmp_path):
    explore_deep(Chain(), steps=5, checkpoint=tmp_path, **SMALL)
    about = json.loads((path := tmp_path / "ensemble.json").read_text())
    path.write_text(json.dumps(about | {"replay": {"offline": 0, "added": 9}}))
    with pytest.raises(FileError, match="does not fit"):
        DeepExploration.load(tmp_path)


def with_spaces(**spaces):
    env = Chain()
    vars(env).update(spaces)
    return env


ROW = {"observations": [[0]], "actions": [1], "rewards": [0], "next_observations": [[1]], "terminated": [False]}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env": Pictures((512, 512, 3)), "buffer": 10**9}, "GiB.*Lower `buffer`"),
        ({"device": "cuda:99"}, "device 'cuda:99' cannot be used"),
        ({"device": "abacus"}, "cannot be used"),
        ({"strategy": "count"}, "'targeting', 'posterior_sampling'"),
        ({"membres": 4}, "Did you mean `members`"),
        ({"learning_rate": np.nan}, "learning_rate must be"),
        ({"patience": 0}, "patience must be"),
        ({"callback": 3}, "callback must be a function"),
        ({"encoder": nn.LazyLinear(8)}, "lazy layers"),
        ({"encoder": nn.Flatten(0)}, r"For 2 rows it gave torch.float32 \[2\]"),
        ({"encoder": nn.Linear(3, 2)}, "encoder must turn"),
        ({"env": gymnasium.vector.SyncVectorEnv([Chain])}, "vector environment"),
        ({"env": with_spaces(action_space=Box(0, 1))}, "DiscretizeAction"),
        ({"env": with_spaces(action_space=MultiDiscrete([10] * 12))}, "at most 1,024"),
        ({"env": with_spaces(observation_space=Dict(x=Box(0, 1)))}, "FlattenObservation"),
        ({"env": Chain(pay=np.nan)}, "reward nan"),
        ({"env": Chain(hook=lambda env: env.place.fill(np.inf))}, "NaN or infinity"),
        ({"offline": {"observations": [[0]]}}, "lacks `actions`"),
        ({"offline": ROW | {"rewards": [0, 1]}}, "same number of rows"),
        ({"offline": ROW | {"rewards": [np.inf]}}, "finite reward"),
        ({"offline": ROW | {"actions": [2]}}, "not one of the environment's actions"),
        ({"offline": ROW | {"terminated": [0.5]}}, "True or False"),
        ({"offline": ROW | {"observations": [[0, 1]]}}, r"shape \(1,\)"),
    ],
)
def test_bad_input(settings, message):
    with pytest.raises(CausalRLError, match=message):
        explore_deep(**{"env": Chain(), "steps": 5} | settings)


def test_a_run_that_has_not_learned_gives_no_values_and_cannot_change_its_form():
    result = explore_deep(Chain(), steps=5, **SMALL)
    with pytest.raises(NotConverged, match="Nothing has been learned"):
        result.q([0.0])
    with pytest.raises(QueryError, match="cannot change its `members`"):
        result.resume(Chain(), steps=1, members=4)
    with pytest.raises(QueryError, match="not the run's"):
        result.resume(cartpole(), steps=1)
