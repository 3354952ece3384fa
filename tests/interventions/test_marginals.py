"""Laws of functions, laws at the end, and the ways round what cannot be asked directly."""

import pandas as pd
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl

pytestmark = pytest.mark.filterwarnings("error")
METHODS = pytest.mark.parametrize("method", ["exact", "simulate"])


@pytest.fixture
def fragile(counter):
    """Under action 1 it climbs by one at each step, and then breaks with probability 0.4."""
    return counter(terminated=crl.Bernoulli(0.4), coin=crl.Bernoulli(0.25))


def agrees(law, expected):
    assert set(law.values) <= set(expected)
    for value, chance in expected.items():
        assert law[value] == pytest.approx(chance, abs=1e-9 if law.exact else 4 * (chance / 10_000) ** 0.5)


@METHODS
def test_the_law_of_a_function(fragile, method):
    law = crl.distribution(fragile, 1, lambda x, coin: x + 10 * coin, at=2, method=method)
    assert law.values.tolist() == [2, 12]
    assert law[12] == pytest.approx(0.25, abs=1e-12 + 4 * law.probability(12).stderr)
    assert str(law).startswith("f(x, coin) at step 2")


@METHODS
@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("x", None, 0.6**3),
        ("coin", None, 0.6**3),
        ("x", crl.Given({"coin": 1}, at=1), 0.6**2),
        ("x", crl.Given({"x": 2}, at=2), 0.6),
        ("x", crl.Given({"coin": 1}, at=4), 1),
    ],
)
def test_the_probability_of_reaching_the_step(fragile, method, name, given, expected):
    law = crl.distribution(fragile, 1, name, at=3, given=given, method=method)
    assert law.reach_probability == pytest.approx(expected, rel=1e-12 if law.exact else 0.08)
    assert ("of episodes that reach it" in str(law)) == (expected < 1)


@METHODS
def test_the_law_at_the_end(fragile, method):
    def end(variable, **settings):
        return crl.distribution(fragile, 1, variable, at=-1, method=method, **settings)

    agrees(end("x"), {x: 0.4 * 0.6 ** (x - 1) for x in range(1, 9)} | {9: 0.6**8})
    agrees(end("x", horizon=3), {1: 0.4, 2: 0.24, 3: 0.36})
    agrees(end("reward", horizon=3), {0: 0.4, 1: 0.24, 2: 0.36})
    agrees(end(lambda x, a: 10 * x + a, horizon=2), {1: 0.4, 11: 0.6})
    agrees(end("x", horizon=3, do=crl.Do({"x": 6}, at=1)), {1: 0.4, 7: 0.24, 8: 0.36})
    agrees(end("coin", horizon=3, given={"coin": 1}), {1: 0.4 + 0.6 * 0.25, 0: 0.6 * 0.75})
    agrees(end("x", horizon=3, given=crl.Given({"x": 1}, at=1)), {2: 0.4, 3: 0.6})
    agrees(end("x", horizon=3, given=crl.Given({"coin": 0}, at=2)), {3: 1})


def test_an_episode_that_may_go_on_for_ever_has_no_end(counter):
    for model in counter(), counter(terminated=crl.Bernoulli(lambda x: 0.5 * (x == 0))):
        with pytest.raises(crl.NeverEnds, match="no last step"):
            crl.distribution(model, 1, "x", at=-1)


def test_a_refusal_names_the_way_that_works(counter):
    model = counter()
    for ask, way in [
        (lambda: crl.distribution(model, 1, ["x", "a"]), "Pass a function"),
        (lambda: crl.distribution(model, 1, "x", at=range(3)), "for step in"),
        (lambda: crl.distribution(model, 1, "x", at=-2), "-1 for the end"),
        (lambda: crl.distribution(model, 1, lambda: 1), "reads no variable"),
        (lambda: crl.Do({"a": 0}, at=[2, 5]), r"\[Do\(values, at=step\) for step in \[2, 5\]\]"),
        (lambda: crl.value(model, lambda step: step < 3), r"at=range.*clock"),
        (lambda: crl.effect(model, crl.Bernoulli(0.5), do={"a": 0}, given={"a": 1}), "counterfactual"),
        (lambda: crl.value(model, 1, discount=1), "long-run average"),
        (lambda: crl.value(model, 1, discount=1, method="simulate"), "long-run average"),
    ]:
        with pytest.raises(crl.CausalRLError, match=way):
            ask()


def test_the_effect_on_the_treated_is_a_counterfactual():
    clinic = crl.CausalMDP(
        state={"frail": Discrete(2)},
        action={"dose": Discrete(2)},
        initial={"frail": crl.Bernoulli(0.5)},
        step={"next_frail": lambda frail: frail, "reward": lambda frail, dose: dose * (1 + 4 * frail)},
        horizon=3,
    )
    doctor = crl.Bernoulli(lambda frail: 0.8 if frail else 0.2)
    untreated = crl.counterfactual(clinic, doctor, pd.DataFrame({"dose": [1]}), do={"dose": 0}, horizon=3)
    assert crl.value(clinic, doctor, given={"dose": 1}) - untreated.value == pytest.approx(0.8 * 5 + 0.2)
