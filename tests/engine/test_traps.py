"""The ways in which compiled code could part from Python, each through a whole query on every engine."""

import math
import re
import warnings

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl

WAYS = {
    **{engine: {"method": "simulate", "engine": engine, "episodes": 40} for engine in ("python", "numpy", "compiled")},
    "exact": {"method": "exact"},
}
every_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
TABLE, SHORT, LONG = np.arange(21) * 1.5, [5, 6, 7], list(range(100, 140))
KEYED = {key: key * key for key in range(0, 20, 2)}


def counter(reward, **step):
    """x counts up from wherever it is put."""
    return crl.CausalMDP(
        state={"x": Discrete(101, start=-50)},
        action={"action": Discrete(2)},
        initial={"x": 0},
        step={"next_x": lambda x: min(x + 1, 50), "reward": reward, **step},
    )


def at(step, way):
    """An exact table serves every step, so its errors name none."""
    return "" if way["method"] == "exact" else f" at step {step}"


def total(model, start, steps, way):
    return crl.value(model, 0, do={"x": start}, horizon=steps, **way).mean


@every_way
@pytest.mark.parametrize(
    ("reward", "first", "last", "error"),
    [
        (lambda x: TABLE[x], -21, 20, "IndexError"),
        (lambda x: LONG[x] + SHORT[x % 3 - 3], -40, 39, "IndexError"),
        (lambda x: KEYED[2 * x], 0, 9, "KeyError"),
        (lambda x: 7 // (x * (x - 9)) + 7 % (x * (x - 9)) + 1 / (x * (x - 9)), 1, 8, "ZeroDivisionError"),
        (lambda x: math.sqrt(9 - x * x), -3, 3, "ValueError"),
    ],
    ids=["array", "list", "dict", "division", "root"],
)
def test_a_function_works_to_its_edges_and_fails_by_name_beyond_them(reward, first, last, error, way):
    model, steps = counter(reward), last - first + 1
    assert total(model, first, steps, way) == pytest.approx(sum(map(reward, range(first, last + 1))), rel=1e-12)
    with pytest.raises(crl.MechanismError, match=rf"`reward` raised {error} .*\){at(steps, way)}, from x={last + 1}\."):
        total(model, first, steps + 1, way)
    with pytest.raises(crl.MechanismError, match=rf"`reward` raised {error} .*\){at(0, way)}, from x={first - 1}\."):
        total(model, first - 1, 1, way)


@every_way
def test_integers_are_pythons(way):
    def reward(x, huge):
        return 2 ** min(x, 3) + x // 7 + x % -7 + 3 ** abs(x) % 11 + (x << 62) % 13 + huge % 17

    model = counter(reward, huge=lambda x: x**13 + 1)
    assert total(model, -45, 90, way) == pytest.approx(sum(reward(x, x**13 + 1) for x in range(-45, 45)), rel=1e-13)


@every_way
def test_what_never_runs_never_fails(way):
    model = counter(
        lambda x: TABLE[x + 18] + (1 / x if x else 0),
        terminated=crl.Bernoulli(lambda x: 1.0 if x == 2 else 0.5 if x else 0.0),
    )
    episodes = {"episodes": 4000} if "episodes" in way else {}
    found = crl.value(model, 0, horizon=9, **way | episodes)
    assert found.mean == pytest.approx(27 + 29.5 + 0.5 * 30.5, abs=4 * found.stderr + 1e-9)


@every_way
@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"next_x": lambda x: x + 20}, "`next_x` left its range -50..50 at step 2: it was 60, from x=40."),
        ({"next_x": lambda x: x + 1 if x < 2 else 2.5}, "`next_x` is not a whole number at step 2: it was 2.5"),
        ({"reward": lambda x: (1e308 * x) * 0}, "`reward` was NaN at step 2, from x=2."),
        ({"reward": lambda x: (x + 2) ** 40 if x < 2 else math.nan}, "`reward` was NaN at step 2, from x=2."),
        ({"reward": lambda x: 1 if x < 2 else None}, "`reward` got None at step 2, from x=2."),
        ({"reward": crl.Bernoulli(lambda x: 0.6 * x)}, "`reward` has no distribution at step 2: it had p=1.2"),
    ],
    ids=["range", "fraction", "nan", "nan among huge", "none", "probability"],
)
def test_a_bad_value_names_its_variable_step_and_inputs(step, message, way):
    with pytest.raises(crl.MechanismError, match=re.escape(message.replace(" at step 2", at(2, way)))):
        total(counter(**{"reward": lambda x: x} | step), 0, 5, way)


def noisy(reward, **step):
    return counter(reward, **{"next_x": crl.Binomial(9, lambda action: 0.3 + 0.4 * action)} | step)


def plain(x):
    return 1 / x if x else 0.0


def test_uncompilable_and_batched_functions_give_the_same_answers_with_one_warning():
    def careful(x):
        try:
            return 1 / x
        except ZeroDivisionError:
            return 0.0

    batched = crl.Mechanism(lambda x: np.where(x == 0, 0, 1 / np.maximum(x, 1)), batched=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for way in WAYS.values():
            means = {crl.value(noisy(f), crl.Bernoulli(0.5), horizon=6, **way).mean for f in (plain, careful, batched)}
            assert max(means) == pytest.approx(min(means), rel=1e-14)
    (warning,) = caught
    assert warning.category is crl.UncompiledWarning
    assert re.search(r"`reward` \(.*careful, .*test_traps.py:\d+\) .* try or with block", str(warning.message))


def test_a_table_for_two_actions_compiles():
    model = crl.CausalMDP(
        state={"x": Discrete(3)},
        action={"a": Discrete(4), "b": Discrete(4)},
        initial={"x": 0},
        step={"next_x": lambda x: (x + 1) % 3, "reward": lambda a, b: 10 * a + b},
    )
    table = np.array([[1, 2], [3, 0], [0, 1]])
    for policy in (table, lambda x: table[x], lambda x: {"a": table[x, 0], "b": table[x, 1]}):
        assert crl.value(model, policy, horizon=3, **WAYS["numpy"]).mean == 43


@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.filterwarnings("ignore::causal_rl.errors.UncompiledWarning")
def test_noise_drawn_deep_inside_a_library_is_refused(method):
    import pandas as pd
    import torch

    class Actor(torch.nn.Module):
        def forward(self, seen):
            return torch.distributions.Categorical(logits=torch.zeros(len(seen), 3)).sample()

    past = pd.Series([0, 1, 2])
    for policy in Actor(), lambda stock: past.sample().iloc[0]:
        with pytest.raises(crl.ModelError, match="draws random numbers of its own"):
            crl.value(crl.envs.shop(), policy, method=method, episodes=10, horizon=2)
