import copy
import pickle

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from gymnasium.utils.env_checker import check_env

import causal_rl as crl
from causal_rl.envs import restock
from tests.random_models import Trial

pytestmark = pytest.mark.filterwarnings("ignore:.*(Box|render)")


@pytest.mark.parametrize("name", ["FrozenLake-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1", "Taxi-v4"])
def test_a_toy_text_model_takes_only_the_steps_in_its_table(name):
    env = gymnasium.make(name)
    model, actions = crl.from_gymnasium(env), int(env.action_space.n)
    assert model.time_limit == env.spec.max_episode_steps
    frame = crl.rollout(model, crl.Categorical([1 / actions] * actions), episodes=20, horizon=30).to_frame()
    for row in frame.itertuples():
        outcomes = [entry[1:] for entry in env.unwrapped.P[row.state][row.action]]
        assert (row.next_state, row.reward, row.terminated) in outcomes
    assert env.unwrapped.initial_state_distrib[frame.state[frame.step == 0]].all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: "CartPole-v1", "no table `P`"),
        (lambda: "FrozenLak-v1", "FrozenLake"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle"),
        (lambda: gymnasium.wrappers.ClipReward(gymnasium.make("FrozenLake-v1"), 0, 0.5), "ClipReward"),
        (lambda: 3, "one Gymnasium environment"),
    ],
)
def test_an_environment_that_cannot_be_read_is_refused(make, message):
    with pytest.raises(crl.ModelError, match=message):
        crl.from_gymnasium(make())


@pytest.mark.parametrize("name", [name for name in gymnasium.registry if name.startswith("causal_rl/")])
def test_ready_models_pass_check_env(name):
    check_env(gymnasium.make(name).unwrapped)
    vector = gymnasium.make_vec(name, 2, render_mode=None)
    vector.reset(seed=0)
    assert vector.step(vector.action_space.sample())[0] in vector.observation_space


@pytest.mark.parametrize(
    ("changes", "space"),
    [
        ({"state": {"x": Discrete(12, start=-2)}}, Discrete(12, start=-2)),
        ({"state": {"x": Box(0, 9, (1,), np.float64)}}, Box(0, 9, (1,), np.float64)),
        ({"state": {"x": Box(0, 9, (), np.int64)}}, Discrete(10)),
        ({"observe": []}, Discrete(1)),
        ({"observe": ["y", "x"], "y": crl.Binomial(2, lambda x: x / 9)}, MultiDiscrete([3, 10])),
        ({"observe": ["y"], "y": crl.Categorical([0.5, 0.5], start=4)}, Discrete(2, start=4)),
        ({"observe": ["y"], "y": crl.Normal(lambda x: x, 1)}, Box(-np.inf, np.inf, (1,))),
        ({"action": {"a": Discrete(3), "b": Discrete(2, start=5)}}, Discrete(10)),
        ({"action": {"a": Discrete(3), "b": Box(-1, 0.7, ())}}, Discrete(10)),
        ({"action": {"a": Box(0, 1, ())}, "state": {"x": Box(0, 9, ())}}, Box(0, 9, (1,))),
        ({"horizon": 1}, Discrete(10)),
    ],
)
def test_odd_shapes_pass_check_env(counter, changes, space):
    env = crl.to_gymnasium(counter(**changes))
    assert env.observation_space == space
    check_env(env)


@pytest.mark.parametrize("seed", range(20))
def test_an_environment_replays_a_rollout(seed):
    trial = Trial(seed)
    model, do = trial.model, trial.interventions()[1]
    frame = crl.rollout(model, trial.policy, episodes=4, horizon=6, do=do, seed=seed).to_frame()
    do = [item for item in do if not item.values.keys() & model.action.keys()]
    widens = any("sensor" in item.values for item in do)
    env, do = (crl.to_gymnasium(model, do=do), None) if widens else (crl.to_gymnasium(model), do)
    for row in frame.to_dict("records"):
        if row["step"] == 0:
            observation, _ = env.reset(seed=None if row["episode"] else seed, options={"do": do})
        assert np.ravel(observation).tolist() == [row[name] for name in model.observe]
        observation, reward, terminated, _, info = env.step([row[name] for name in model.action])
        assert (reward, terminated, info) == (row["reward"], row["terminated"], {})
        assert env.last_step.items() <= row.items()


def test_a_do_cannot_take_an_observation_out_of_its_space(counter):
    model, do = counter(lamp=crl.Bernoulli(0.5), observe=["lamp"]), crl.Do({"lamp": 4}, at=2)
    for env in crl.to_gymnasium(model), crl.to_vector_env(model, 2):
        with pytest.raises(crl.ModelError, match=r"`lamp` can leave the range 0\.\.1"):
            env.reset(options={"do": do})
    assert crl.to_gymnasium(model, do=do).observation_space.contains(4)


def test_a_do_at_reset_lasts_one_episode(counter):
    env = crl.to_gymnasium(counter(), do=crl.Do({"a": lambda a: a + 1}, 1))
    assert env.reset(options={"do": {"x": 5}})[0] == 5
    assert [env.step(1)[0] for _ in range(3)] == [6, 8, 9]
    assert env.reset()[0] == 0


def test_a_solution_forced_at_reset_overrules_the_agent(counter):
    model = counter(reward=lambda x, a: x - 1.5 * a, horizon=4, discount=1)
    env = crl.to_gymnasium(model)
    env.reset(options={"do": crl.Do({"a": crl.solve(model)}, crl.ALWAYS)})
    assert [env.step(1)[0] for _ in range(4)] == [2, 4, 4, 4]


def test_a_horizon_terminates_and_a_time_limit_truncates(counter):
    for changes, flags in (({"horizon": 2}, (True, False)), ({"time_limit": 2}, (False, True))):
        env = crl.to_gymnasium(counter(**changes))
        env.reset()
        assert [env.step(1)[2:4] for _ in range(2)] == [(False, False), flags]


@pytest.mark.parametrize("clone", [lambda env: pickle.loads(pickle.dumps(env)), copy.deepcopy])
def test_a_copy_goes_on_as_the_original_does(shop, clone):
    env = clone(crl.to_gymnasium(shop))
    env.reset(seed=3, options={"do": crl.Do({"stock": lambda stock: stock + 1}, range(1, 4))})
    env.step(2)

    def play(env):
        return [env.step(restock(**env.state))[1] for _ in range(6)], env.reset()[0].tolist()

    assert play(clone(env)) == play(env)


def test_misuse(counter):
    env = crl.to_gymnasium(counter(next_x=lambda x, a: x + 9 * a))
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step(0)
    with pytest.raises(crl.ModelError, match="option `x`"):
        env.reset(options={"x": 1})
    env.reset()
    for action, message in (
        (3, "`a` was 3"),
        (0.5, "`a` was 0.5"),
        ([1, 1], "one value for each"),
        (2, "`next_x` left"),
    ):
        with pytest.raises(crl.ModelError, match=message):
            env.step(action)
    assert env.step(np.int64(1))[0] == 9
