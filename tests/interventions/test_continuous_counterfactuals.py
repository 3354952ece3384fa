"""Counterfactuals with continuous noise, against closed forms."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from gymnasium.spaces import Box

import causal_rl as crl
from causal_rl.errors import ImpossibleEvidence, QueryError

LINE = Box(-np.inf, np.inf, (), np.float64)
PUSH = crl.Do({"a": 1.0}, at=0)
DRAWN = {"next_x": crl.Normal(lambda x, a: 0.8 * x + a, 0.5)}
ADDED = {"wind": crl.Normal(0, 0.5), "next_x": lambda x, a, wind: 0.8 * x + a + wind}
HEAVY = ADDED | {"wind": scipy.stats.laplace(0, 0.5)}


def _line(step, reward=lambda next_x: next_x):
    return crl.CausalMDP(
        state={"x": LINE},
        action={"a": LINE},
        initial={"x": crl.Normal(0, 1)},
        step=step | {"reward": reward},
        discount=1,
        horizon=50,
    )


def _steady(x):
    return -0.3 * x


@pytest.mark.parametrize("step", [DRAWN, ADDED, HEAVY])
@pytest.mark.parametrize("columns", [["x", "a", "next_x"], ["x", "a", "reward"], None])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_full_log_pins_the_noise(step, columns, dtype):
    """The push at step 0 changes x by 1 - a, and that change halves at each step."""
    model = _line(step)
    log = crl.rollout(model, _steady, horizon=6, seed=2).to_frame()
    expected = log.reward.sum() + (1 - log.a[0]) * (0.5 ** np.arange(6)).sum()
    result = crl.counterfactual(model, _steady, log[columns or log.columns].astype(dtype), do=PUSH, episodes=200)
    assert result.value.mean == pytest.approx(expected, abs=1e-4)
    assert result.factual_value.mean == pytest.approx(log.reward.sum(), abs=1e-4)


@pytest.mark.parametrize("step", [DRAWN, ADDED])
def test_a_noisy_sensor_matches_gaussian_conditioning(step):
    model, readings = _line(step | {"y": crl.Normal(lambda x: x, 0.7)}), np.array([1.0, 0.2, -0.5, 0.9])
    loads = np.tril(0.8 ** np.subtract.outer(np.arange(5.0), np.arange(5))) * [1, 0.5, 0.5, 0.5, 0.5]
    prior = loads @ loads.T
    states = prior[:, :4] @ np.linalg.solve(prior[:4, :4] + 0.49 * np.eye(4), readings)
    result = crl.counterfactual(model, 0.0, {"y": readings}, do=PUSH)
    expected = states[1:].sum() + (0.8 ** np.arange(4)).sum()
    assert abs(result.value.mean - expected) < 4.5 * result.value.stderr < 0.2
    worlds = result.trajectories.pivot(index=["episode", "step"], columns="world", values="next_x")
    assert (worlds.counterfactual - worlds.factual).to_numpy() == pytest.approx(np.tile(0.8 ** np.arange(4), 200))


@pytest.mark.parametrize("logged", [[4.0, -1.0, 30.0], [4.0, np.nan, 1.0], [np.nan] * 3])
@pytest.mark.parametrize("added", [False, True])
def test_a_continuous_reward_keeps_its_luck(counter, logged, added):
    if added:
        model = counter(luck=crl.Normal(0, 1), reward=lambda x, a, luck: x + (1 + a) * luck)
    else:
        model = counter(reward=crl.Normal(lambda x: x, lambda a: 1.0 + a))
    scores = np.nan_to_num((np.array(logged) - [0, 1, 2]) / 2)
    result = crl.counterfactual(model, 1, {"a": [1] * 3, "reward": logged}, do=crl.Do({"a": 2}, crl.ALWAYS), discount=1)
    assert abs(result.value.mean - (6 + 3 * scores.sum())) <= 4.5 * result.value.stderr + 1e-6
    assert result.value.exact or added or not np.isnan(logged).all()


def test_a_draw_of_another_family_keeps_its_quantile():
    model = _line({"next_x": crl.Normal(lambda x: x, 2.0)})
    result = crl.counterfactual(model, 0.0, {"x": [1.0, 2.0]}, do={"next_x": crl.Uniform(0, 10)}, episodes=100)
    assert result.value.mean == pytest.approx(10 * scipy.stats.norm.cdf(0.5))


def _drive(env, first):
    observation, rows = env.reset(seed=3)[0], []
    while True:
        action = first if len(rows) < 10 and first is not None else 2 * int(observation[1] >= 0)
        rows.append([*observation, action])
        observation, _, ended, *_ = env.step(action)
        if ended:
            return rows


@pytest.mark.parametrize("first", [0, 1, 2])
def test_a_float32_log_of_mountain_car(first):
    env, car = gymnasium.make("MountainCar-v0").unwrapped, crl.envs.mountain_car()
    (action,) = car.action
    log = pd.DataFrame(_drive(env, None), columns=["position", "velocity", action])
    do = crl.Do({action: first}, range(10))
    result = crl.counterfactual(car, lambda velocity: 2 * (velocity >= 0), log, do=do, discount=1, episodes=50)
    assert (result.value.mean, result.factual_value.mean) == (-len(_drive(env, first)), -len(log))


def test_an_impossible_continuous_log_is_named():
    model = _line(DRAWN)
    log = crl.rollout(model, _steady, horizon=5).to_frame()[["x", "a"]]
    log.loc[3, "a"] += 0.01
    with pytest.raises(ImpossibleEvidence, match=r"cannot have produced .*`a` = \S+ at step 3"):
        crl.counterfactual(model, _steady, log, do=PUSH, episodes=200)


def test_a_rounded_log_needs_a_tolerance():
    model = _line(ADDED)
    log = crl.rollout(model, _steady, horizon=6).to_frame()[["x", "a", "reward"]]
    with pytest.raises(ImpossibleEvidence, match="`tolerance`"):
        crl.counterfactual(model, _steady, log.round(3), do=PUSH, episodes=200)
    result = crl.counterfactual(model, _steady, log.round(3), do=PUSH, episodes=200, tolerance=1e-3)
    assert result.value.mean == pytest.approx(log.reward.sum() + (1 - log.a[0]) * (2 - 0.5**5), abs=6e-3)


@pytest.mark.parametrize("side", [1, -1])
def test_a_value_at_its_bound_leaves_the_noise_in_a_tail(side):
    """A wind of at least 4 sd took x to its bound. Against a push of 3, it would have got to wind - 3."""
    model = _line(ADDED | {"next_x": lambda a, wind: min(max(a + wind, -2.0), 2.0)})
    log = {"next_x": [2.0 * side] * 10}
    result = crl.counterfactual(model, 0.0, log, do=crl.Do({"a": -3.0 * side}, crl.ALWAYS), episodes=500).value
    expected = 10 * side * (0.5 * scipy.stats.truncnorm(4, np.inf).mean() - 3)
    assert abs(result.mean - expected) < 4.5 * result.stderr < 0.1


def test_a_reward_that_does_not_pin_the_noise_says_what_to_log():
    model = _line(ADDED, lambda next_x: -(next_x**2))
    with pytest.raises(QueryError, match="`reward` = -1 at step 1 does not pin down its noise"):
        crl.counterfactual(model, 0.0, {"x": [0, 0.5], "reward": [-0.25, -1]}, episodes=200)
    result = crl.counterfactual(model, 0.0, {"x": [0, 0.5, 1], "reward": [-0.25, -1, None]}, do=PUSH, episodes=200)
    assert result.value.mean == pytest.approx(-(1.5**2) - 1.8**2)


@pytest.mark.parametrize("seen", [3, 40])
def test_a_count_whose_rate_is_hidden_keeps_its_noise(counter, seen):
    model = counter(rate=crl.Uniform(2, 2.5), n=crl.Poisson(lambda rate, a: rate * (1 + a)), reward=lambda n: n)
    found = crl.counterfactual(model, 0, pd.DataFrame({"n": [seen]}), do={"a": 1}).value
    if seen == 40:  # Beyond the cut, it takes the nearest count that is left.
        assert 28 < found.mean <= 40
        return
    rate, share = np.linspace(2, 2.5, 101)[:, None], (np.arange(200) + 0.5) / 200
    chance = scipy.stats.poisson.pmf(seen, rate)
    counts = scipy.stats.poisson.ppf(scipy.stats.poisson.cdf(seen - 1, rate) + share * chance, 2 * rate)
    assert found.mean == pytest.approx(np.average(counts.mean(axis=1), weights=chance[:, 0]), abs=4 * found.stderr)
