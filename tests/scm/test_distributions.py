"""Each law against SciPy's, by its quantiles, its listed outcomes and its density."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy import stats

import causal_rl as crl
from causal_rl.scm.scipy_laws import from_scipy

LEVELS = np.concatenate([[1e-9, 1e-4, 0.9999, 1 - 1e-7], np.random.default_rng(0).random(30)])
DISCRETE = [
    (crl.Bernoulli(0.3), stats.bernoulli(0.3)),
    (crl.Bernoulli(1), stats.bernoulli(1)),
    (crl.Categorical([0.2, 0, 0.5, 0.3], start=-1), stats.rv_discrete(values=([-1, 1, 2], [0.2, 0.5, 0.3]))),
    *[(crl.Binomial(n, p), stats.binom(n, p)) for n in (0, 5, 13, 256, 5000, 10**7) for p in (0, 1e-4, 0.4, 0.93, 1)],
    *[(crl.Poisson(rate), stats.poisson(rate)) for rate in (0, 1e-3, 3.5, 140, 300, 800, 1e6)],
]
CONTINUOUS = [(crl.Normal(2, 3), stats.norm(2, 3)), (crl.Uniform(-1, 3), stats.uniform(-1, 4))]
DISCRETE_ROOTS = [
    stats.geom(0.2),
    stats.nbinom(4, 0.3),
    stats.poisson(3, loc=-2),
    stats.skellam(3, 2),
    stats.randint(-3, 400),
    stats.rv_discrete(values=([1, 5, 6], [0.2, 0.5, 0.3])),
]
CONTINUOUS_ROOTS = [stats.norm(1, 2), stats.uniform(1, 2), stats.expon(scale=2), stats.beta(2, 5), stats.t(5)]
DISCRETE += [(from_scipy(root), root) for root in DISCRETE_ROOTS]
CONTINUOUS += [(from_scipy(root), root) for root in CONTINUOUS_ROOTS]


@pytest.mark.parametrize(("law", "reference"), DISCRETE + CONTINUOUS)
def test_quantiles_densities_and_means(law, reference):
    values = reference.ppf(LEVELS)
    assert [law.quantile(u, *law.parameters) for u in LEVELS] == pytest.approx(values, rel=1e-12)
    points = np.append(values, [-7, 0.5])
    density = reference.pdf(points) if law.continuous else reference.pmf(points)
    assert law.density(points, *law.parameters) == pytest.approx(density, rel=1e-8, abs=1e-15)
    assert law.mean(*law.parameters) == pytest.approx(reference.mean())


@pytest.mark.parametrize(("law", "reference"), DISCRETE)
def test_outcomes(law, reference):
    table, _ = law.outcomes(1, *law.parameters)
    assert table.probabilities == pytest.approx(reference.pmf(table.values), rel=1e-7)
    assert reference.cdf(table.values[0] - 1) + reference.sf(table.values[-1]) <= table.cut + 1e-16
    assert table.quantiles(np.zeros(len(LEVELS), int), LEVELS).tolist() == reference.ppf(LEVELS).tolist()


@pytest.mark.parametrize("root", [*DISCRETE_ROOTS, *CONTINUOUS_ROOTS, stats.zipf(4.5)])
def test_a_frozen_scipy_law_is_a_root(counter, root):
    model = counter(draw=root, reward=lambda draw: draw, horizon=1)
    for method in ("auto", "simulate"):
        found = crl.value(model, 0, method=method, episodes=1000)
        assert abs(found.mean - root.mean()) <= 4 * found.stderr + 1e-9


def test_huge_counts_are_the_same_on_every_engine(counter):
    model = counter(
        state={"x": Box(0, 9, ())},  # With a real parent, the kernel searches where plain Python lists.
        arrivals=crl.Poisson(lambda x: 1e9 - x),
        wins=crl.Binomial(10**9, lambda x: 0.6 + x / 100),
        reward=lambda arrivals, wins: arrivals + wins,
        horizon=1,
    )
    compiled, plain = (
        crl.value(model, 0, method="simulate", episodes=200, engine=engine) for engine in ("compiled", "python")
    )
    assert compiled == plain and abs(plain.mean - 1.6e9) < 4 * plain.stderr


def test_parameters_may_all_be_functions(counter):
    model = counter(
        n=crl.Poisson(lambda a: 3 * a), k=crl.Binomial(lambda n: n, lambda a: a / 4), reward=lambda k: k, horizon=1
    )
    thinned = crl.distribution(model, 2, "k", method="exact")
    assert thinned.probabilities[:15] == pytest.approx(stats.poisson(3).pmf(np.arange(15)))
    simulated = crl.value(model, 2, method="simulate")
    assert abs(simulated.mean - 3) < 4 * simulated.stderr


def test_each_distribution_owns_its_noise(counter):
    draw = crl.Normal(0, 1)
    episodes = crl.rollout(counter(one=draw, other=draw), 0, episodes=2000, horizon=2)
    columns = np.column_stack([episodes[name].reshape(-1, 2) for name in ("one", "other")])
    assert np.abs(np.corrcoef(columns.T) - np.eye(4)).max() < 4 / math.sqrt(2000)
    assert stats.kstest(columns.ravel(), "norm").pvalue > 1e-3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: crl.Bernoulli(1.5), "between 0 and 1"),
        (lambda: crl.Bernoulli(math.nan), "between 0 and 1"),
        (lambda: crl.Bernoulli("half"), "must be a number"),
        (lambda: crl.Categorical([0.5, 0.6]), r"sum to 1\.1"),
        (lambda: crl.Categorical([1.5, -0.5]), "negative"),
        (lambda: crl.Categorical([]), "sequence of numbers"),
        (lambda: crl.Categorical([0.5, 0.5], start=0.5), "start.*whole number"),
        (lambda: crl.Binomial(2.5, 0.5), "whole number"),
        (lambda: crl.Poisson(-1), "rate"),
        (lambda: crl.Uniform(1, 0), "low must not exceed high"),
        (lambda: crl.Normal(0, -1), "sd"),
        (lambda: crl.Normal(crl.Normal(0, 1), 1), "variable of its own"),
    ],
)
def test_bad_parameters_are_refused_at_once(make, message):
    with pytest.raises(crl.ModelError, match=message):
        make()


def test_a_guessed_quantile_that_is_sure_is_right():
    rng = np.random.default_rng(0)
    u = np.append(rng.random(3000), [0, 1e-14, 1 - 1e-14])
    rate, n, p = (
        10 ** rng.uniform(-3, 5, len(u)),
        rng.integers(0, 900, len(u)),
        rng.uniform(-0.1, 1.1, len(u)).clip(0, 1),
    )
    for law, parameters, oracle in (crl.Poisson(1), [rate], stats.poisson), (crl.Binomial(1, 1), [n, p], stats.binom):
        counts, sure = law.guessed(u, *parameters)
        assert sure.mean() > 0.99 and not sure[-3:].any()
        assert np.array_equal(counts[sure], oracle.ppf(u, *parameters)[sure])
