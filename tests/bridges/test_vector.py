import copy
import math
import pickle
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as wrappers

import causal_rl as crl
from causal_rl.envs import restock
from tests.random_models import Trial

COPIES = 5


class Copy(gymnasium.Wrapper):
    """A single environment that plays every ``COPIES``-th episode of a seed, from episode ``index``."""

    def __init__(self, env, index, seed):
        super().__init__(env)
        self.index, self.seed, self.begun = index, seed, 0

    def reset(self, *, seed=None, options=None):
        for skipped in range(COPIES - 1 if self.begun else self.index):
            self.env.reset(seed=None if self.begun or skipped else self.seed)
        self.begun += 1
        return self.env.reset(seed=self.seed if (self.begun, self.index) == (1, 0) else None, options=options)


def assert_same(ours, theirs):
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), [theirs[key] for key in ours]
    if isinstance(ours, tuple | list) or getattr(ours, "dtype", None) == np.object_:
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def compare(model, mode="SameStep", do=None, steps=20, engine="auto", **settings):
    """Step beside Gymnasium's vector of single environments. Comparing at the end shows that nothing is overwritten."""
    ours = crl.to_vector_env(model, COPIES, autoreset_mode=mode, engine=engine, **settings)
    makers = [lambda i=i: Copy(crl.to_gymnasium(model, **settings), i, 7) for i in range(COPIES)]
    theirs = SyncVectorEnv(makers, autoreset_mode=mode)
    for name in ("observation_space", "action_space", "single_observation_space", "single_action_space", "metadata"):
        assert getattr(ours, name) == getattr(theirs, name)
    pairs = [[env.reset(seed=7, options={"do": do}) for env in (ours, theirs)]]
    ours.action_space.seed(0)
    for step in range(steps):
        actions = ours.action_space.sample()
        pairs.append([env.step(actions) for env in (ours, theirs)])
        mask = (pairs[-1][0][2] | pairs[-1][0][3]) & (mode == "Disabled")
        mask[step % COPIES] |= step % 3 == 0
        if mask.any():
            pairs.append(
                [env.reset(options={"reset_mask": mask, "do": do if step % 2 else None}) for env in (ours, theirs)]
            )
    for pair in pairs:
        assert_same(*pair)


@pytest.mark.parametrize("seed", range(24))
def test_random_models_step_as_single_environments_do(seed):
    trial, mode = Trial(seed), list(AutoresetMode)[seed % 3].value
    do = trial.interventions()[1]
    if seed % 2 and not any("sensor" in item.values for item in do):
        compare(trial.model, mode, do=do, time_limit=4)
    else:
        compare(trial.model.do(do), mode, time_limit=5)


@pytest.mark.parametrize("mode", [mode.value for mode in AutoresetMode])
def test_the_kernel_steps_as_single_environments_do(counter, mode):
    model = counter(
        initial={"x": crl.Binomial(3, 0.5)},
        gauge=crl.Normal(lambda x: math.sin(x), 1),
        reward=lambda gauge, a: math.cos(gauge) * a,
        terminated=crl.Bernoulli(0.15),
        observe=["gauge"],
        horizon=7,
    )
    do = [crl.Do({"x": lambda x: x // 2}, range(1, 9, 3)), crl.Do({"gauge": 3}, 2)]
    compare(model, mode, do=do, steps=40, engine="compiled")


@pytest.mark.parametrize(
    "changes",
    [
        {"state": {"x": Discrete(12, start=-2)}, "action": {"a": Discrete(3, start=1)}},
        {"state": {"x": Box(0, 9, (1,), np.float64)}, "action": {"a": Box(0, 1, ())}},
        {"observe": []},
        {"observe": ["y", "x"], "y": crl.Categorical([0.5, 0.5], start=4)},
        {"action": {"a": Discrete(3), "b": Discrete(2, start=5)}, "reward": lambda a, b: a * b},
        {"action": {"a": Discrete(3, start=1), "b": Box(-1, 0.7, ())}, "reward": lambda a, b: a * b},
        {"reward": crl.Mechanism(lambda x, a: np.sqrt(x) * a, batched=True)},
        {"horizon": 1},
        {
            "state": {"x": Discrete(10), "y": Discrete(10), "z": Discrete(10)},
            "initial": {"x": 1, "y": 2, "z": 3},
            "next_x": lambda y: y,
            "next_y": lambda x: x,
            "next_z": lambda x: x,
        },
    ],
)
def test_odd_shapes(counter, changes):
    compare(counter(**changes), time_limit=3, steps=8)


def test_a_function_that_does_not_compile(counter):
    with pytest.warns(crl.UncompiledWarning):
        compare(counter(reward=lambda x, a: len(str(x * 7 + a))), time_limit=6)


def test_a_forced_policy_with_memory(counter):
    turns = crl.Policy(
        lambda odd: 2 * odd, memory={"odd": Discrete(2)}, initial={"odd": 0}, step={"next_odd": lambda odd: 1 - odd}
    )
    compare(counter(), do=crl.Do({"a": turns}, crl.ALWAYS), time_limit=5)


def test_episodes_have_the_noise_of_a_rollout(shop):
    expected = crl.rollout(shop, restock, episodes=12, horizon=3, seed=4).to_frame().reward.to_numpy()
    env = crl.to_vector_env(shop, 4, time_limit=3)
    observations, rewards = env.reset(seed=4)[0], []
    for _ in range(9):
        observations, reward, *_ = env.step([restock(*row) for row in observations])
        rewards.append(reward)
    assert np.reshape(rewards, (3, 3, 4)).transpose(0, 2, 1).ravel().tolist() == expected.tolist()


def test_mountain_car_is_gymnasiums_to_the_bit():
    ours = crl.to_vector_env(crl.envs.mountain_car(), 4, engine="compiled")
    observations, theirs, endings = ours.reset(seed=0)[0], [gymnasium.make("MountainCar-v0") for _ in range(4)], []
    over = np.ones(4, bool)
    for _ in range(260):
        for i in np.flatnonzero(over):
            theirs[i].reset()
            theirs[i].unwrapped.state = (ours.state["position"][i], ours.state["velocity"][i])
        actions = np.where(observations[:, 1] >= 0, 2, 0) * [1, 1, 1, 0]
        observations, rewards, terminated, truncated, info = ours.step(actions)
        over = terminated | truncated
        for i, env in enumerate(theirs):
            seen, *outcome, _ = env.step(actions[i])
            assert_same(info["final_obs"][i] if over[i] else observations[i], seen)
            assert [rewards[i], terminated[i], truncated[i]] == outcome
        endings.append((terminated.sum(), truncated.sum()))
    assert np.sum(endings, axis=0).tolist() == [6, 1]


def test_autoreset_stores_no_false_transition():
    env = crl.to_vector_env(crl.from_gymnasium("CliffWalking-v1"), 2, time_limit=2)
    before, stored = env.reset(seed=0)[0], set()
    for _ in range(6):
        after, _, terminated, truncated, info = env.step([0, 0])
        stored |= set(zip(before, np.where(terminated | truncated, info.get("final_obs"), after), strict=True))
        before = after
    assert stored == {(36, 24), (24, 12)}


@pytest.mark.parametrize(("mode", "steps"), [("SameStep", 6), ("NextStep", 7)])
def test_gymnasiums_wrappers(counter, mode, steps):
    env = crl.to_vector_env(counter(), 2, time_limit=3, autoreset_mode=mode)
    env = wrappers.RecordEpisodeStatistics(env)
    env = wrappers.NormalizeObservation(wrappers.FlattenObservation(env)) if mode == "NextStep" else env
    env = wrappers.DictInfoToList(wrappers.NormalizeReward(env))
    env.reset(seed=0)
    infos = [env.step(np.array([1, 2]))[-1] for _ in range(steps)][-1]
    assert [(info["episode"]["r"], info["episode"]["l"]) for info in infos] == [(3, 3), (6, 3)]


def test_it_serves_as_a_vector_entry_point(shop):
    spec = gymnasium.envs.registration.EnvSpec("Shop-v0", vector_entry_point=crl.to_vector_env, kwargs={"model": shop})
    with warnings.catch_warnings(action="error"):
        assert gymnasium.make_vec(spec, 3).reset(seed=0)[0].shape == (3, 2)


@pytest.mark.parametrize("clone", [lambda env: pickle.loads(pickle.dumps(env)), copy.deepcopy])
def test_a_copy_goes_on_as_the_original_does(shop, clone):
    env = crl.to_vector_env(shop, 3, time_limit=4)
    env.reset(seed=3, options={"do": crl.Do({"stock": lambda stock: stock + 1}, range(1, 4))})
    env.step([1, 2, 3])
    assert_same(*[[twin.step([1, 0, 2]) for _ in range(6)] for twin in (clone(env), env)])


def test_changing_what_a_step_returned_changes_nothing(counter):
    env, actions = crl.to_vector_env(counter(next_x=lambda a: a), 2, autoreset_mode="NextStep"), np.array([1, 2])
    env.reset()
    for array in (*env.step(actions)[:4], actions, env.state["x"]):
        array[:] = 7
    assert env.step([0, 0])[1].tolist() == [1, 2]


@pytest.mark.parametrize("engine", ["numpy", "compiled"])
def test_an_error_names_the_true_step(counter, engine):
    env = crl.to_vector_env(counter(next_x=lambda x, a: x + 2 * a), 2, engine=engine)
    env.reset()
    env.step([0, 2]), env.step([0, 2])
    env.reset(options={"reset_mask": np.array([True, False])})
    with pytest.raises(crl.MechanismError, match=r"`next_x` left its range 0\.\.9 at step 2: it was 12"):
        env.step([2, 2])
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0, 0])


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([0, 1, 3], "copy 2.*`a` was 3"),
        ([0, -1, 1], "copy 1.*`a` was -1"),
        ([0.5, 1, 1], "copy 0.*`a` was 0.5"),
        ([0, np.nan, 1], "copy 1.*`a` was nan"),
        ([0, None, 1], "copy 1.*`a` was None"),
        ([0, [1, 2], 1], "copy 1"),
        (np.array([0, 0, 2**64 - 1], np.uint64), "copy 2"),
        ({"a": [0, 4, 0]}, "copy 1.*`a` was 4"),
        ({"b": [0, 0, 0]}, "a column for each of `a`"),
        ([0, 1], r"shape \(2,\)"),
        (1, r"shape \(\)"),
    ],
)
def test_bad_actions_are_refused_before_anything_moves(counter, actions, message):
    env = crl.to_vector_env(counter(), 3)
    env.reset()
    with pytest.raises(crl.ModelError, match=message):
        env.step(actions)
    assert env.step([0.0, 1.0, 2.0])[0].tolist() == [0, 1, 2]


def test_misuse(counter):
    model = counter(horizon=1)
    for arguments, message in (({"num_envs": 0}, "num_envs"), ({"num_envs": 2, "autoreset_mode": "same"}, "SameStep")):
        with pytest.raises(crl.ModelError, match=message):
            crl.to_vector_env(model, **arguments)
    env = crl.to_vector_env(model, 2, autoreset_mode=AutoresetMode.DISABLED)
    for early in (lambda: env.step([0, 0]), lambda: env.reset(options={"reset_mask": [True, False]})):
        with pytest.raises(gymnasium.error.ResetNeeded):
            early()
    for arguments, message in (
        ({"seed": [1, 2]}, "seed"),
        ({"options": {"x": 1}}, "option `x`"),
        ({"options": {"reset_mask": [0, 1]}}, "reset_mask"),
        ({"options": {"do": {"y": 1}}}, "`y`"),
    ):
        with pytest.raises(crl.ModelError, match=message):
            env.reset(**arguments)
    env.reset()
    env.step([0, 0])
    env.reset(options={"reset_mask": [True, False]})
    with pytest.raises(gymnasium.error.ResetNeeded, match="copy 1"):
        env.step([0, 0])
