"""Evidence on continuous models, against Gaussian conditioning and closed forms."""

import math

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

import causal_rl as crl

LINE, STEPS, KEEP, PUSH, BLUR = Box(-np.inf, np.inf, ()), 6, 0.8, 0.5, 0.7
FORMS = {
    "laws": {"y": crl.Normal(lambda x: x, BLUR), "next_x": crl.Normal(lambda x, a: KEEP * x + a, PUSH)},
    "sums": {
        "blur": crl.Normal(0, BLUR),
        "push": crl.Normal(0, 1),
        "y": lambda x, blur: x + blur,
        "next_x": lambda x, a, push: KEEP * x + a - PUSH * push,
    },
}


def drifting(form):
    return crl.CausalMDP(
        state={"x": LINE},
        action={"a": LINE},
        initial={"x": crl.Normal(1, 1)},
        step=FORMS[form] | {"reward": lambda x: x},
        horizon=STEPS,
    )


def smoothed(seen):
    """The mean and variance of x at each step, by a Kalman filter and the Rauch-Tung-Striebel smoother."""
    mean, variance, filtered = 1.0, 1.0, []
    for step in range(STEPS):
        for name, noise in (("y", BLUR**2), ("x", 0.0)):
            if (name, step) in seen:
                gain = variance / (variance + noise)
                mean, variance = mean + gain * (seen[name, step] - mean), (1 - gain) * variance
        filtered.append((mean, variance))
        mean, variance = KEEP * mean, KEEP**2 * variance + PUSH**2
    laws = [filtered.pop()]
    for mean, variance in reversed(filtered):
        ahead = KEEP**2 * variance + PUSH**2
        gain = KEEP * variance / ahead
        laws.insert(0, (mean + gain * (laws[0][0] - KEEP * mean), variance + gain**2 * (laws[0][1] - ahead)))
    return laws


def assert_close(simulated, truth, precision=0.1):
    assert abs(simulated.mean - truth) <= 4 * simulated.stderr + 1e-7 < 4 * precision


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "seen",
    [
        {("x", 0): -0.5},
        {("x", 4): 2.0},
        {("y", 0): 2.0, ("y", 5): -1.0},
        {("y", 1): 0.3, ("x", 1): 1.0, ("x", 3): -0.2},
        {("y", step): y for step, y in enumerate([1.5, 0.2, 0.9, -0.8, -0.1, 0.6])},
    ],
)
def test_evidence_at_any_step_matches_a_kalman_smoother(form, seen):
    model, laws = drifting(form), smoothed(seen)
    question = {"given": [crl.Given({name: x}, at) for (name, at), x in seen.items()], "engine": "numpy"}
    assert_close(crl.value(model, 0, **question), sum(mean for mean, _ in laws))
    for at in (2, 5):
        law, (mean, variance) = crl.distribution(model, 0, "x", at=at, **question), laws[at]
        assert_close(law, mean)
        edge = mean + math.sqrt(variance)
        assert_close(law.probability(lambda x, edge=edge: x < edge), stats.norm.cdf(1))


@pytest.mark.parametrize("form", FORMS)
def test_episodes_drawn_under_evidence_agree_with_it(form):
    episodes = crl.rollout(drifting(form), 0, episodes=400, given=crl.Given({"x": 2.0}, at=4))
    x, following = (episodes[name].reshape(400, STEPS) for name in ("x", "next_x"))
    assert (x[:, 4] == 2).all() and np.array_equal(x[:, 1:], following[:, :-1])
    for step, (mean, variance) in enumerate(smoothed({("x", 4): 2.0})):
        assert abs(x[:, step].mean() - mean) <= 5 * math.sqrt(variance / 400) + 1e-12


def test_evidence_holds_in_the_intervened_model():
    law = crl.distribution(drifting("sums"), 0, "x", do=crl.Do({"x": 3}, at=2), given=crl.Given({"y": 9.0}, at=2))
    assert_close(law, 1.0)


def test_a_predicate_truncates():
    law = crl.distribution(drifting("laws"), 0, "x", at=1, given={"x": lambda x: x > 2})
    assert_close(law, KEEP * stats.truncnorm(1, np.inf, loc=1).mean())


def coin_and(**step):
    return crl.CausalMDP(
        state={"coin": Discrete(2)},
        action={"a": Discrete(1)},
        initial={"coin": crl.Bernoulli(0.5)},
        step={"next_coin": 0, "reward": lambda coin: coin, "noise": crl.Normal(0, 1), **step},
        horizon=1,
    )


pdf, cdf = stats.norm.pdf, stats.norm.cdf
clipped = lambda coin, noise: min(max(coin + noise, 0.0), 2.0)


@pytest.mark.parametrize(
    ("y", "seen", "tails", "heads"),
    [
        (clipped, 0.0, cdf(0), cdf(-1)),
        (clipped, 2.0, cdf(-2), cdf(-1)),
        (clipped, 1.5, pdf(1.5), pdf(0.5)),
        (lambda coin, noise: 0.3 * coin + noise, 6.5, pdf(6.5), pdf(6.2)),
        (lambda coin, noise: 0.1 * coin + noise, -15.0, pdf(15), pdf(15.1)),
        (lambda coin, noise: max(0.0, (coin + noise) ** 2 - 1), 0.0, cdf(1) - cdf(-1), cdf(0) - cdf(-2)),
        (lambda coin, noise: (1 + 2 * coin) * noise, 1.0, pdf(1), pdf(1 / 3) / 3),
        (lambda coin, noise: math.exp(noise) if coin else noise, 2.0, pdf(2), pdf(math.log(2)) / 2),
        (lambda coin, noise: 0.5 if coin else noise, 0.5, 0, 1),
        (lambda coin, noise: 0.5 if coin else noise, 0.6, 1, 0),
        (lambda coin, noise: round(coin + noise), 0, cdf(0.5) - cdf(-0.5), cdf(-0.5) - cdf(-1.5)),
        (lambda coin, noise: round(coin + noise, 1), 0.3, cdf(0.35) - cdf(0.25), cdf(-0.65) - cdf(-0.75)),
        (crl.Normal(0, lambda coin: 1 - coin), 0.0, 0, 1),
        (crl.Uniform(0, lambda coin: 1 + 3 * coin), 0.5, 1, 0.25),
        (crl.Poisson(lambda coin: 1 + coin), 9, stats.poisson.pmf(9, 1), stats.poisson.pmf(9, 2)),
    ],
)
def test_evidence_weighs_by_probability_or_else_by_density(y, seen, tails, heads):
    found = crl.value(coin_and(y=y), 0, given={"y": seen}, method="simulate", engine="numpy")
    assert_close(found, heads / (tails + heads), 0.03)


@pytest.mark.parametrize(
    ("y", "seen", "error", "message"),
    [
        (lambda coin, noise: (coin + noise) ** 2, 1.0, crl.QueryError, "`y` must rise or fall steadily.*a range"),
        (clipped, 3.0, crl.ImpossibleEvidence, "`y` = 3.0"),
        (crl.Uniform(0, 1), 2.0, crl.ImpossibleEvidence, "`y` = 2.0"),
        (crl.Normal(lambda noise: noise, 1e-4), 0.0, crl.ImpossibleEvidence, "`y` = 0.0, too few.*Raise `episodes`"),
    ],
)
def test_evidence_that_cannot_be_weighed_is_refused(y, seen, error, message):
    with pytest.raises(error, match=message):
        crl.value(coin_and(y=y), 0, given={"y": seen})


@pytest.mark.parametrize(("first", "second"), [("noise", "other"), ("other", "noise")])
def test_the_order_of_declaration_does_not_decide_which_draw_is_solved_for(first, second):
    total = crl.Mechanism(lambda one, another, coin: one + another + coin, [first, second, "coin"])
    precise = coin_and(other=crl.Normal(0, 1e-4), y=total)
    assert_close(crl.value(precise, 0, given={"y": 2.0}), pdf(1) / (pdf(1) + pdf(2)))
    twice = coin_and(other=crl.Normal(0, 1), y=total, z=crl.Mechanism(lambda draw: 2 * draw, [first]))
    assert_close(crl.value(twice, 0, given={"y": 2.0, "z": 1.0}), pdf(0.5) / (pdf(0.5) + pdf(1.5)))


def test_a_real_value_that_earlier_noise_fixed_needs_a_range():
    ask = lambda seen: crl.distribution(crl.envs.mountain_car(), 1, "position", given=crl.Given({"position": seen}, 1))
    with pytest.raises(crl.ImpossibleEvidence, match=r"`position` = -0\.5.*earlier noise.*give a range"):
        ask(-0.5)
    assert_close(ask(lambda x: abs(x + 0.5) < 0.01), -0.5 + 0.0025 * math.cos(1.5))


def test_an_exact_answer_needs_a_finite_model_but_not_a_finite_reward(counter):
    with pytest.raises(crl.NotEnumerable, match=r"`x` is continuous.*simulate"):
        crl.value(drifting("laws"), 0, method="exact")
    with pytest.raises(crl.NotEnumerable, match="`x` is continuous"):
        crl.solve(drifting("laws"))
    noisy = crl.value(counter(reward=crl.Normal(lambda a: a, 5)), 2)
    assert noisy.exact and noisy.mean == pytest.approx(4)
