import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiDiscrete
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, TransformAction, TransformObservation

from causal_rl.envs import LeakedAction, NoiseFeatures, PreviousActions, Shuffled
from causal_rl.errors import ModelError


def car():
    return gymnasium.make("causal_rl/MountainCar-v0")


def confounded(env):
    return NoiseFeatures(PreviousActions(LeakedAction(env), lags=2), 2)


def run(env, actions, seed=0):
    return np.array([env.reset(seed=seed)[0], *(env.step(action)[0] for action in actions)])


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4", "causal_rl/Shop-v0"])
def test_gymnasiums_checker_passes(name):
    env = Shuffled(confounded(gymnasium.make(name)), seed=1, units=True)
    check_env(env, skip_render_check=True)
    assert np.array_equal(env.spec.make().reset(seed=3)[0], env.reset(seed=3)[0])


def test_names_come_from_the_inner_environment():
    env = confounded(car())
    assert env.confounders == ("leak", "action_1", "action_2", "noise_0", "noise_1")
    assert env.feature_names == ("position", "velocity", *env.confounders)
    assert NoiseFeatures(gymnasium.make("MountainCar-v0"), 1).feature_names == ("x0", "x1", "noise_0")
    keyed = TransformObservation(
        gymnasium.make("MountainCar-v0"), lambda seen: {"car": seen}, Dict(car=Box(-2, 2, (2,)))
    )
    assert NoiseFeatures(keyed, 0).feature_names == ("car[0]", "car[1]")
    stacked = FlattenObservation(FrameStackObservation(car(), 2))
    assert NoiseFeatures(stacked, 0).feature_names == ("x0", "x1", "x2", "x3")


def test_the_inner_environment_draws_what_it_would_have_and_gets_its_options():
    plain, wrapped = gymnasium.make("CartPole-v1"), confounded(gymnasium.make("CartPole-v1"))
    for seed in (5, None, None):
        assert np.array_equal(run(plain, [0, 1], seed), run(wrapped, [0, 1], seed)[:, :4])
    assert confounded(car()).reset(options={"do": {"position": 0.25}})[0][0] == 0.25


def test_previous_actions_follow_a_random_start():
    env = PreviousActions(car(), lags=2)
    assert run(env, [2, 0, 1])[2:, 2:].tolist() == [[0, 2], [1, 0]]
    assert {env.reset()[0][2] for _ in range(50)} == {0, 1, 2}
    pair = PreviousActions(TransformAction(car(), lambda action: action[0], MultiDiscrete([3, 2])))
    assert pair.confounders == ("action_1[0]", "action_1[1]")
    assert run(pair, [[2, 1]])[1, 2:].tolist() == [2, 1]


def test_noise_is_standard_normal_and_seeded():
    env = NoiseFeatures(car(), 100)
    noise = run(env, [1] * 99)[:, 2:]
    assert abs(noise.mean()) < 4 / 100 and abs(noise.std() - 1) < 4 / 141
    assert np.array_equal(noise[0], env.reset(seed=0)[0][2:])
    assert not np.array_equal(noise[0], env.reset(seed=1)[0][2:])


@pytest.mark.parametrize(("flip", "present", "agreement"), [(0, True, 1), (0.5, True, 2 / 3), (0, False, 1 / 3)])
def test_the_leak_tells_only_while_the_expert_is_there(flip, present, agreement):
    env = LeakedAction(gymnasium.make("MountainCar-v0"), lambda seen: 2 * int(seen[1] >= 0), flip)
    env.expert = env.expert if present else None
    seen = run(env, [1] * 899)
    error = np.sqrt(agreement * (1 - agreement) / 900)
    assert np.mean(seen[:, 2] == 2 * (seen[:, 1] >= 0)) == pytest.approx(agreement, abs=4 * error)


def test_shuffling_keeps_names_with_their_values():
    inner, env, scaled = confounded(car()), Shuffled(confounded(car()), 0), Shuffled(confounded(car()), 0, units=True)
    seen = run(inner, [0, 2])
    assert (env.feature_names != inner.feature_names, env.confounders) == (True, inner.confounders)
    assert np.array_equal(run(env, [0, 2]), seen[:, list(map(inner.feature_names.index, env.feature_names))])
    assert not np.allclose(run(scaled, [0, 2]), run(env, [0, 2]))
    assert np.allclose(scaled.restore(run(scaled, [0, 2])), seen)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda env: PreviousActions(env, -1), "lags"),
        (lambda env: LeakedAction(env, flip=2), "probability"),
        (lambda env: NoiseFeatures(NoiseFeatures(env, 1), 1), "`noise_0`"),
    ],
)
def test_bad_settings_are_refused(wrap, message):
    with pytest.raises(ModelError, match=message):
        wrap(car())
