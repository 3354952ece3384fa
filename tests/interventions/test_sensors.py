"""Observed step variables: sensors, counts with a cut tail, and a learner that sees only those."""

import itertools

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import stats

import causal_rl as crl
from causal_rl.engine.exact import control


def guessing(observe, **settings):
    """`hint` pays, and `echo` tells of it. `lamp` and `lamps` tell only of the state."""
    step = {
        "lamp": crl.Binomial(lambda x: x, 0.6),
        "lamps": lambda lamp: 2 * lamp,
        "hint": crl.Bernoulli(0.3),
        "echo": crl.Bernoulli(lambda hint: 0.9 if hint else 0.2),
        "next_x": lambda x, a: (x + a) % 3,
        "reward": lambda x, a, hint: x + 2 * (a == hint),
    }
    spaces = {"state": {"x": Discrete(3)}, "action": {"a": Discrete(2)}}
    return crl.CausalMDP(**spaces, initial={"x": 0}, step=step, observe=observe, discount=0.5, **settings)


def guessing_q():
    """``[x, echo, a]``, by value iteration."""
    joint = np.array([[0.7 * 0.8, 0.3 * 0.1], [0.7 * 0.2, 0.3 * 0.9]])
    echo, x, v = joint.sum(axis=1), np.arange(3), np.zeros(3)
    for _ in range(60):
        q = x[:, None, None] + 2 * joint / echo[:, None] + 0.5 * v[(x[:, None] + np.arange(2)) % 3][:, None]
        v = q.max(axis=2) @ echo
    return q, echo


def test_a_sensor_keeps_its_axis_and_stays_out_of_the_solver(monkeypatch):
    sizes, optimise = [], control.optimise
    monkeypatch.setattr(control, "optimise", lambda *a, **k: sizes.append(a[0].states) or optimise(*a, **k))
    best, (q, _) = crl.solve(guessing(["lamp", "echo", "lamps"]), full_state=True), guessing_q()
    assert sizes == [6]
    assert best.axes == {"x": range(3), "lamp": range(3), "echo": range(2), "lamps": (0, 2, 4)}
    expected = np.full((3, 3, 2, 3, 2), np.nan)
    for x, lamp in itertools.product(range(3), repeat=2):
        expected[x, lamp, :, lamp] = q[x] if lamp <= x else np.nan
    np.testing.assert_allclose(best.q, expected, atol=1e-8)
    assert best.policy(x=2, lamp=1, echo=1, lamps=2) == q[2, 1].argmax()


def test_a_sensor_that_a_later_do_reads_is_solved_for():
    model, pays = guessing(["x", "lamp"], horizon=2), crl.Do({"reward": lambda a, lamp: 5 * (a == min(lamp, 1))}, at=1)
    assert crl.solve(model, do=pays).value.mean == pytest.approx(2 * 0.7 + 0.5 * 5)


def test_a_continuous_sensor_has_no_axis(counter):
    best = crl.solve(counter(gauge=crl.Normal(lambda x: x, 1), observe=["gauge"]), full_state=True)
    np.testing.assert_allclose(best.q, crl.solve(counter()).q)


def test_an_option_is_the_same_at_every_reading():
    option = crl.target(guessing(["lamp"]), {"x": 0}, full_state=True)
    np.testing.assert_allclose(option.steps, [[0, np.nan, np.nan], [2, 2, np.nan], [1, 1, 1]])


def test_causal_error_averages_over_a_sensor():
    result = crl.causal_error(guessing(["lamp", "echo"]), lambda lamp, a: 3 * lamp + a, full_state=True)
    q, echo = guessing_q()
    errors = [
        sum(stats.binom.pmf(k, x, 0.6) * echo @ np.abs(3 * k + np.arange(2) - q[x]).max(axis=1) for k in range(3))
        for x in range(3)
    ]
    np.testing.assert_allclose(result.to_frame().sort_values("x")["error"], errors)


def test_a_learner_that_sees_less_is_judged_at_every_hidden_state():
    model, (q, echo) = guessing(["echo"], time_limit=20), guessing_q()
    learned = crl.explore(model, steps=300)
    expected = (np.abs(learned.q - q).max(axis=2) @ echo).max()
    assert crl.causal_error(model, learned, full_state=True).epsilon == pytest.approx(expected)


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_a_solution_acts_beyond_the_cut_tail(counter, method):
    count = crl.Poisson(lambda x: 0.1 + x)
    model = counter(n=count, reward=lambda n, a: (n - 1.5) * (a == 1), observe=["x", "n"], horizon=1)
    found = crl.value(model, crl.solve(model), do={"n": crl.Poisson(45)}, method=method)
    assert found.mean == pytest.approx(45 - 1.5, abs=1e-9 + 4 * found.stderr)


def test_options_act_beyond_the_cut_tail(counter):
    moves = {"n": crl.Poisson(lambda x: 1 + x), "next_x": lambda x, a, n: min(x + (a == min(n, 2)), 9)}
    model, flood = counter(**moves, observe=["x", "n"]), crl.Do({"n": 40}, at=crl.ALWAYS)
    for steering in crl.target(model, {"x": 3}), crl.realize(model, {"x": 3}):
        assert crl.distribution(model, steering.policy, "x", at=3, do=flood)[3] == pytest.approx(1)


def test_a_reading_that_was_never_listed_is_refused_with_a_way_out():
    model = guessing(["x", "lamps"])
    best = crl.solve(model)
    with pytest.raises(crl.QueryError, match=r"some of 0\.\.4, and has no action for 3"):
        best.policy(x=2, lamps=3)
    with pytest.raises(crl.MechanismError, match=r"`a` has no action.*lamps=3.*under the same `do`"):
        crl.value(model, best, do={"lamps": 3})
    assert crl.value(model, crl.solve(model, do={"lamps": 3}), do={"lamps": 3}).mean == pytest.approx(best.value.mean)


def test_a_capped_count_has_no_tail_to_act_beyond(counter):
    model = counter(n=crl.Poisson(1), some=lambda n: min(n, 1), reward=lambda a, some: a * some, observe=["x", "some"])
    with pytest.raises(crl.QueryError, match=r"covers 0\.\.1, and has no action for 7"):
        crl.solve(model).policy(x=0, some=7)


def test_a_do_after_the_end_is_not_passed_over(counter):
    with pytest.raises(crl.QueryError, match="use at=2"):
        crl.distribution(counter(), 0, "x", at=-1, horizon=2, do=crl.Do({"x": 2}, at=2))
