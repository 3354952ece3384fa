import warnings

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.env_checker import check_env
from stable_baselines3.common.env_util import make_vec_env

import causal_rl as crl

SMALL = {"policy_kwargs": {"net_arch": [16]}, "learning_rate": 0.02, "gamma": 0.0, "seed": 0, "device": "cpu"}


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def guessing(action, **more):
    """The best guess is the sign that is shown. Neither variable's range starts at 0."""
    sign = crl.Categorical([0.5, 0, 0.5], start=-1)
    return crl.CausalMDP(
        state={"sign": Discrete(3, start=-1)},
        action={"guess": action, **more},
        initial={"sign": sign},
        step={"next_sign": sign, "reward": lambda sign, guess: -abs(sign - guess)},
        discount=0.9,
        time_limit=8,
    )


def mean_reward(agent, env):
    observation, rewards = env.reset(seed=0)[0], []
    for _ in range(8):
        observation, reward, *_ = env.step(agent.predict(observation, deterministic=True)[0])
        rewards.append(reward)
    return np.mean(rewards)


@pytest.mark.parametrize(
    "make",
    [
        *crl.envs.MODELS.values(),
        lambda: crl.from_gymnasium("MiniGrid-DoorKey-5x5-v0"),
        lambda: guessing(Discrete(3, start=-1)),
        lambda: guessing(Discrete(3, start=-1), spare=Discrete(2, start=5)),
        lambda: guessing(Box(-1, 1, ())),
    ],
)
def test_the_checker_has_no_complaint(make):
    env = crl.to_gymnasium(make(), from_zero=True)
    with warnings.catch_warnings(action="error"):
        check_env(env)


def test_ppo_learns_with_several_actions():
    model = guessing(Discrete(3, start=-1), spare=Discrete(2, start=5))
    agent = PPO(
        "MlpPolicy", make_vec_env(lambda: crl.to_gymnasium(model, from_zero=True), 4), n_steps=32, n_epochs=4, **SMALL
    )
    assert mean_reward(agent.learn(768), crl.to_gymnasium(model, from_zero=True)) == 0


def test_dqn_learns():
    env = crl.to_gymnasium(guessing(Discrete(3, start=-1)), from_zero=True)
    assert mean_reward(DQN("MlpPolicy", env, buffer_size=500, **SMALL).learn(400), env) == 0


def test_sac_learns():
    env = crl.to_gymnasium(guessing(Box(-1, 1, ())), from_zero=True)
    agent = SAC("MlpPolicy", env, buffer_size=500, batch_size=32, ent_coef=0.01, **SMALL)
    assert mean_reward(agent.learn(200), env) > -0.2


def test_an_action_that_sac_rounds_past_its_range_is_taken_as_the_end():
    model = guessing(Box(-1, 0.7, ()))
    env, vector = crl.to_gymnasium(model), crl.to_vector_env(model, 1)
    action = SAC("MlpPolicy", env, buffer_size=1).policy.unscale_action(np.ones(1, np.float32))
    assert action > env.action_space.high
    env.reset(seed=0), vector.reset(seed=0)
    assert env.step(action)[1] == vector.step([action])[1] and env.last_step["guess"] == 0.7
    with pytest.raises(crl.ModelError, match=r"`guess` was 0\.701"):
        env.step(0.701)
