"""A simulated answer is as far from the truth as its standard error says, however the work is divided."""

import functools
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import causal_rl as crl
from causal_rl.envs import restock

SEEDS = 100
RARE = [crl.Given({"stock": 0}, at=1), crl.Given({"sold": 5}, at=2), crl.Given({"season": 0}, at=3)]
QUESTIONS = {
    "value": functools.partial(crl.value, horizon=5),
    "effect": functools.partial(crl.effect, do={"rush": 1}, versus={"order": 2}, horizon=5),
    "distribution": functools.partial(crl.distribution, variable="reward", at=1),
}


@pytest.mark.parametrize("given", [None, RARE[1:]], ids=["plain", "resampled"])
@pytest.mark.parametrize("question", QUESTIONS)
def test_errors_are_standard_normal(shop, question, given):
    ask = functools.partial(QUESTIONS[question], shop, restock, given=given)
    truth = ask(method="exact").mean
    found = [ask(method="simulate", episodes=3000, seed=seed, engine="numpy") for seed in range(SEEDS)]
    scores = np.array([(item.mean - truth) / item.stderr for item in found])
    assert abs(scores.mean()) < 4 / SEEDS**0.5
    assert 1e-4 < stats.chi2.cdf(np.square(scores).sum(), SEEDS) < 1 - 1e-4


@pytest.mark.parametrize("given", [None, RARE], ids=["plain", "resampled"])
@pytest.mark.parametrize("question", QUESTIONS)
def test_threads_do_not_change_an_estimate(shop, question, given):
    ask = functools.partial(QUESTIONS[question], shop, restock, given=given)
    one, two = (ask(method="simulate", episodes=50_000, threads=count, engine="numpy") for count in (1, 2))
    assert (one.mean, one.stderr) == (two.mean, two.stderr)
    assert abs(one.mean - ask(method="exact").mean) < 4 * one.stderr


@pytest.mark.parametrize("given", [None, RARE[0]])
def test_threads_do_not_change_a_rollout(shop, given):
    one, two = (
        crl.rollout(shop, restock, episodes=33_000, horizon=2, given=given, threads=count, engine="numpy").to_frame()
        for count in (1, 2)
    )
    assert one.equals(two)


@pytest.mark.parametrize("given", [None, crl.Given({"coin": 1}, at=1)])
def test_the_memory_of_value_is_flat_in_the_episodes(counter, given):
    model = counter(coin=crl.Bernoulli(0.4), reward=lambda coin: coin, horizon=2)

    def peak(episodes):
        tracemalloc.start()
        try:
            crl.value(model, 1, given=given, method="simulate", episodes=episodes, threads=1, engine="numpy")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2**19) > peak(2**21) / 1.2
