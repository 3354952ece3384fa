"""The Q posteriors against textbook formulas, quadrature, Pyro's own inference, and their intervals' coverage."""

import subprocess
import sys

import numpy as np
import pyro
import pytest
import torch
from safetensors.numpy import load, save
from scipy import stats
from scipy.special import softmax

import causal_rl as crl
from causal_rl.exploration.posterior import QPosterior
from causal_rl.exploration.posterior import model as posterior_model

RETURNS = [1.0, 2.5, -0.5, 3.0]
SETTINGS = [
    {"prior_mean": -1.0, "prior_sd": 2.0, "noise_sd": 1.5},
    {"noise_sd": 1.5},
    {"prior_mean": -1.0, "prior_sd": 2.0, "noise_guess": 0.7},
    {},
]


def fed(**settings):
    posterior = QPosterior(2, 2, **settings)
    posterior.update(0, 1, RETURNS)
    return posterior


def test_known_noise_gives_the_conjugate_answer():
    posterior = fed(**SETTINGS[0])
    variance = 1 / (1 / 4 + 4 / 2.25)
    law = stats.norm(variance * (-1 / 4 + 6 / 2.25), variance**0.5)
    assert (posterior.mean[0, 1], posterior.sd[0, 1]) == pytest.approx((law.mean(), law.std()))
    assert [end[0, 1] for end in posterior.interval(0.9)] == pytest.approx(law.interval(0.9))
    assert (posterior.mean[1, 1], posterior.sd[1, 1]) == pytest.approx((-1, 2))
    assert posterior.entropy()[0, 1] == pytest.approx(law.entropy())
    gain, before = posterior.information_gain()[0, 1], posterior.entropy()[0, 1]
    posterior.update(0, 1, 99.0)
    assert gain == pytest.approx(before - posterior.entropy()[0, 1])


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_pyro_model_has_this_posterior(settings):
    """The model's own density, summed over a grid."""
    posterior, learned = fed(**settings), "noise_sd" not in settings
    q, precision = np.linspace(-30, 32, 1501), np.geomspace(1e-3, 10, 80) if learned else np.ones(1)
    values = {"q": torch.tensor(q)[:, None, None], "precision": torch.tensor(precision)[:, None]}
    trace = pyro.poutine.trace(pyro.condition(posterior.model, values)).get_trace()
    trace.compute_log_prob()
    logs = sum(site["log_prob"] for site in trace.nodes.values() if "log_prob" in site)[..., 0].numpy()
    mass = softmax(logs + np.log(precision)).sum(axis=1)
    low, high = (end[0, 1] for end in posterior.interval(0.9))
    assert mass @ q == pytest.approx(posterior.mean[0, 1], abs=1e-4)
    assert np.sqrt(mass @ (q - mass @ q) ** 2) == pytest.approx(posterior.sd[0, 1], rel=1e-3)
    assert np.interp([low, high], q, mass.cumsum() - mass / 2) == pytest.approx([0.05, 0.95], abs=1e-3)
    assert stats.entropy(mass) + np.log(q[1] - q[0]) == pytest.approx(posterior.entropy()[0, 1], abs=1e-3)


def test_pyros_importance_sampler_agrees():
    posterior = fed(prior_mean=1.0, prior_sd=1.0, noise_guess=1.5)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        logs, trace, _ = pyro.infer.importance.vectorized_importance_weights(
            posterior.model,
            pyro.poutine.block(posterior.model, expose=["pairs", "q", "precision"]),
            num_samples=40_000,
            max_plate_nesting=1,
        )
    weights, q = softmax(logs.numpy()), trace.nodes["q"]["value"].numpy().ravel()
    error = posterior.sd[0, 1] * np.sqrt(weights @ weights)
    assert weights @ q == pytest.approx(posterior.mean[0, 1], abs=4 * error)
    assert np.sqrt(weights @ (q - weights @ q) ** 2) == pytest.approx(posterior.sd[0, 1], abs=8 * error)


def test_information_gain_with_learned_noise_is_the_expected_drop_in_entropy():
    count, settings = 100_000, {"prior_mean": 1.0, "prior_sd": 2.0, "noise_guess": 3.0}
    posterior, generator = QPosterior(count, 1, **settings), np.random.default_rng(0)
    gain, before = posterior.information_gain()[0, 0], posterior.entropy()
    sd = 3 / np.sqrt(generator.gamma(1.5, 1 / 1.5, count))
    posterior.update(np.arange(count), 0, generator.normal(generator.normal(1, 2 * sd / 3), sd))
    drops = (before - posterior.entropy()).ravel()
    assert drops.mean() == pytest.approx(gain, abs=4 * stats.sem(drops))


@pytest.mark.parametrize("settings", SETTINGS)
def test_samples_fall_in_the_interval_as_often_as_it_says(settings):
    posterior = fed(**settings)
    draws, (low, high) = posterior.sample(20_000, seed=1), posterior.interval(0.8)
    assert ((low < draws) & (draws < high))[:, 0, 1].mean() == pytest.approx(0.8, abs=4 * (0.16 / 20_000) ** 0.5)
    np.testing.assert_array_equal(draws, posterior.sample(20_000, seed=1))


@pytest.mark.parametrize(("settings", "uneven"), [({"prior_sd": 1, "noise_sd": 1}, 0), ({}, 0), ({}, 0.7)])
def test_intervals_cover_the_truth(settings, uneven):
    generator = np.random.default_rng(0)
    q, sd = generator.normal(size=(1000, 4)), np.exp(uneven * generator.normal(size=(1000, 4)))
    returns, posterior = generator.normal(q, sd, (30, 1000, 4)), QPosterior(1000, 4, **settings)
    posterior.update(*np.indices(returns.shape)[1:], returns)
    low, high = posterior.interval()
    assert 0.95 - 3 * (0.0475 / 4000) ** 0.5 < ((low < q) & (q < high)).mean() < (0.98 if uneven else 0.961)


def test_batches_order_and_scale_make_no_difference():
    generator = np.random.default_rng(0)
    states, actions, returns = *generator.integers(3, size=(2, 60)), generator.normal(size=60)
    whole, parts = QPosterior(3, 3), QPosterior(3, 3)
    whole.update(states, actions, returns)
    for rows in np.array_split(generator.permutation(60), 25):
        parts.update(states[rows], actions[rows], 1e12 - 1e3 * returns[rows])
    np.testing.assert_allclose((1e12 - parts.mean) / 1e3, whole.mean, atol=1e-6)
    np.testing.assert_allclose(parts.sd / 1e3, whole.sd, rtol=1e-5)


def test_a_pair_without_returns_has_no_answer():
    posterior = fed()
    assert posterior.unobserved.tolist() == [[True, False], [True, True]]
    row = posterior.to_frame().iloc[3]
    assert np.isnan(row["mean"]) and (row["low"], row["high"], row["information_gain"]) == (-np.inf, np.inf, np.inf)
    assert repr(posterior) == "QPosterior(Q of the executor: 4 returns, on 1 of 4 pairs; noise learned)"
    assert repr(fed(optimal=True)).startswith("QPosterior(Q*:")


def test_an_episode_counts_from_first_visits():
    episode = [1, 0, 1, 0], [0, 1, 0, 1], [8, 4, 2, 8]
    every, one = QPosterior(2, 2), QPosterior(2, 2)
    assert every.add_episode(*episode, discount=0.5, terminated=True, bootstrap=99) == 2
    assert (every.mean[1, 0], every.mean[0, 1]) == (11.5, 7)
    assert one.add_episode(*episode, discount=0.5, terminated=False, bootstrap=16, target=(0, 1)) == 1
    assert one.add_episode(*episode, discount=0.5, terminated=True, target=(0, 0)) == 0
    assert (one.mean[0, 1], one.counts.sum(), one.bootstrapped) == (9, 1, 1)


@pytest.mark.parametrize("settings", [*SETTINGS, {"noise_sd": [1.0, 2.0], "executor": "π", "optimal": True}])
def test_arrays_hold_everything(settings):
    posterior = fed(**settings)
    posterior.add_episode([1], [0], [2], discount=1, terminated=False, bootstrap=1)
    again = QPosterior.from_arrays(load(save(posterior.to_arrays())))
    assert (repr(again), again.executor) == (repr(posterior), posterior.executor)
    assert again.to_frame().equals(posterior.to_frame())


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda posterior: posterior.update(-1, 0, 1.0), "`states` holds -1"),
        (lambda posterior: posterior.update(0, 0.5, 1.0), "`actions` holds 0.5"),
        (lambda posterior: posterior.update([0, 0], 0, [1, np.nan]), "`returns` holds nan at index 1"),
        (lambda posterior: posterior.update([0, 1], [0, 1], [1.0]), "shapes"),
        (lambda posterior: posterior.add_episode([0], [0], [1], discount=1, terminated=False), "Pass `bootstrap`"),
        (lambda posterior: posterior.interval(95), "level must lie"),
        (lambda posterior: posterior.share(np.ones((2, 2))), r"\[state, action, feature\]"),
        (lambda posterior: posterior.share(np.ones((2, 2, 20_000))), "too many"),
        (lambda posterior: posterior.share(np.ones((2, 2, 1))), "needs returns from 3 pairs"),
        (lambda _: QPosterior(2, 2, prior_mean=1), "Give `prior_sd`"),
        (lambda _: QPosterior(2, 2, noise_sd=0), "above 0"),
        (lambda _: QPosterior(2, 2, prior_mean=[1, 2, 3]), "broadcasts"),
        (lambda _: QPosterior(2, 2, noise_sd=1, noise_guess=1), "not both"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(mistake, message):
    posterior = fed()
    with pytest.raises(crl.CausalRLError, match=message):
        mistake(posterior)
    assert posterior.counts.sum() == 4


def test_torch_loads_only_when_it_is_needed():
    code = (
        "import sys; from causal_rl.exploration import lstd, selection, posterior; q = posterior.QPosterior(1, 1);"
        "q.update(0, 0, [1, 2]); q.sample(); assert not {'torch', 'pyro', 'pandas', 'numba'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def linear_task(states, returns, deviation, sd=1.0, **settings):
    generator = np.random.default_rng(0)
    features = generator.normal(size=(states, 2, 3))
    q = 5 + features @ [1, -2, 0.5] + deviation * generator.normal(size=(states, 2))
    pairs = generator.integers(states, size=returns), generator.integers(2, size=returns)
    posterior = QPosterior(states, 2, **settings)
    posterior.update(*pairs, generator.normal(q[pairs], np.broadcast_to(sd, q.shape)[pairs]))
    return posterior, features, q


def test_sharing_agrees_with_quadrature_over_a_gaussian_process():
    posterior, features, _ = linear_task(20, 70, 1.0, noise_sd=1.0)
    shared, seen = posterior.share(features), ~posterior.unobserved.ravel()
    rows, averages = stats.zscore(features.reshape(40, 3)), posterior.mean.ravel()[seen]
    noise = 1 / posterior.counts.ravel()[seen]
    scale, logs, means, squares = np.sqrt(averages.var() + noise.mean()), [], [], []
    for weight, deviation in np.stack(np.meshgrid(*[np.geomspace(0.03, 5, 30)] * 2), -1).reshape(-1, 2):
        prior = scale**2 * (100 + weight**2 * rows @ rows.T + deviation**2 * np.eye(40))
        observed, centred = prior[seen][:, seen] + np.diag(noise), averages - averages.mean()
        gain = np.linalg.solve(observed, prior[seen]).T
        fit = -(np.linalg.slogdet(observed)[1] + centred @ np.linalg.solve(observed, centred)) / 2
        logs.append(fit + np.log(weight / (1 + 4 * weight**2) * deviation / (1 + deviation**2)))
        means.append(averages.mean() + gain @ centred)
        squares.append(means[-1] ** 2 + np.diag(prior - gain @ prior[seen]))
    mean = softmax(logs) @ means
    sd = np.sqrt(softmax(logs) @ squares - mean**2)
    assert np.abs((shared.mean.ravel() - mean) / sd).max() < 0.05
    np.testing.assert_allclose(shared.sd.ravel(), sd, rtol=0.05)
    draws = shared.sample(20_000)
    assert np.abs((draws.mean(axis=0) - shared.mean) / shared.sd).max() < 4.5 / 20_000**0.5
    np.testing.assert_allclose(draws.std(axis=0), shared.sd, rtol=0.03)


@pytest.mark.parametrize("deviation", [0.4, 3.0])
def test_shared_intervals_cover_under_uneven_unknown_noise(deviation):
    sd = np.exp(0.7 * np.random.default_rng(1).normal(size=(4000, 2)))
    posterior, features, q = linear_task(4000, 24_000, deviation, sd)
    shared = posterior.share(features)
    low, high = shared.interval()
    assert 0.92 < ((low < q) & (q < high)).mean() < 0.98
    assert shared.deviation == pytest.approx(deviation, abs=0.15)
    np.testing.assert_allclose(shared.weights, [1, -2, 0.5], atol=0.15)


def test_sharing_bears_exact_and_repeated_features_and_touches_nothing_global():
    posterior, features, q = linear_task(20, 15, 0.0, 0.0, noise_sd=1e-9)
    state, names = torch.get_rng_state(), set(pyro.get_param_store().keys())
    with torch.no_grad():
        shared = posterior.share(np.dstack([features, features, np.ones((20, 2))]))
    np.testing.assert_allclose(shared.mean, q, atol=1e-6)
    assert torch.equal(state, torch.get_rng_state()) and set(pyro.get_param_store().keys()) == names


def test_an_unconverged_fit_is_refused(monkeypatch):
    monkeypatch.setattr(posterior_model, "MOST_ITERATIONS", 1)
    posterior, features, _ = linear_task(20, 70, 1.0)
    with pytest.raises(crl.NotConverged, match="after 1 iterations"):
        posterior.share(features)
