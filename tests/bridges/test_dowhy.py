"""DoWhy's own questions on an exported model give our answers."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from dowhy import gcm
from gymnasium.spaces import Box

import causal_rl as crl
from causal_rl.envs import restock
from tests.random_models import Trial

N = 4000


def agrees(samples, expected):
    return abs(samples.mean() - float(expected)) <= 4.5 * samples.sem() + 1e-9


def test_seeing_and_doing_in_the_shop(shop):
    model = crl.to_dowhy(shop, restock, 3)
    assert set(model.graph.edges) == {*shop.unroll(3).edges, *((f"reward_{step}", "return") for step in range(3))}
    seen = gcm.draw_samples(model, N).query("stock_0 == 0")
    done = gcm.interventional_samples(model, {"stock_0": lambda _: 0}, num_samples_to_draw=N)
    assert agrees(seen["return"], crl.value(shop, restock, given={"stock": 0}, horizon=3))
    assert agrees(done["return"], crl.value(shop, restock, do={"stock": 0}, horizon=3))


@pytest.mark.parametrize("seed", range(12))
def test_random_models_give_our_value_and_keep_their_past(seed):
    trial = Trial(seed)
    _, do = trial.interventions()
    model = crl.to_dowhy(trial.model, trial.policy, 3, do)
    samples = gcm.draw_samples(model, N)
    assert agrees(samples["return"], crl.value(trial.model, trial.policy, do=do, horizon=3))
    pd.testing.assert_frame_equal(gcm.counterfactual_samples(model, {}, samples), samples)


def test_a_categorical_counterfactual_follows_the_inverse_cdf(counter):
    model = counter(reward=crl.Categorical(lambda a: [0.2, 0.4, 0.4] if a else [0.5, 0.3, 0.2]))
    exported = crl.to_dowhy(model, 0, 1)
    seen = gcm.draw_samples(exported, N).query("reward_0 == 0").reset_index(drop=True)
    other = gcm.counterfactual_samples(exported, {"a_0": lambda _: 1}, seen)["reward_0"]
    assert set(other) == {0, 1} and agrees(other, 0.3 / 0.5)


def test_continuous_noise_is_recovered_even_from_an_outlier():
    model = crl.CausalMDP(
        state={"x": Box(-np.inf, np.inf, ())},
        action={"a": Box(0, 9, ())},
        initial={"x": 1.0},
        step={
            "gust": scipy.stats.gamma(2),
            "next_x": crl.Normal(lambda x, a: x + a, 0.5),
            "reward": crl.Uniform(lambda a: a, lambda a, gust: a + gust),
            "terminated": crl.Bernoulli(0.3),
        },
    )
    exported = crl.to_dowhy(model, 1.0, 2)
    seen = gcm.interventional_samples(exported, {"next_x_0": lambda x: x + 10}, num_samples_to_draw=50)
    other = gcm.counterfactual_samples(exported, {"a_0": lambda _: 3.0}, seen)
    assert np.allclose(other[["x_1", "return"]], seen[["x_1", "return"]] + 2)


def test_the_seed_decides_and_copies_draw_other_noise(shop):
    before = np.random.get_state()[1].copy()
    first, same, other = (crl.to_dowhy(shop, restock, 2, seed=seed) for seed in (1, 1, 2))
    samples = gcm.draw_samples(first, 500)
    assert samples.equals(gcm.draw_samples(same, 500))
    copies = [other, first.clone(), first.clone(), pickle.loads(pickle.dumps(first)), pickle.loads(pickle.dumps(first))]
    assert len({gcm.draw_samples(copy, 50)["return"].sum() for copy in copies}) == len(copies)
    assert np.array_equal(before, np.random.get_state()[1])


def test_bad_data_and_interventions_are_refused_by_name(shop):
    model = crl.to_dowhy(shop, restock, 2)
    samples = gcm.draw_samples(model, 5)
    with pytest.raises(crl.ImpossibleEvidence, match="`regulars` cannot be 9 at step 1"):
        gcm.counterfactual_samples(model, {}, samples.assign(regulars_1=9))
    with pytest.raises(crl.QueryError, match=r"`order_0` was given the value 7, outside its range 0\.\.5"):
        gcm.interventional_samples(model, {"order_0": lambda _: 7}, samples)
    with pytest.raises(crl.QueryError, match="need no fitting"):
        gcm.fit(model, samples)
