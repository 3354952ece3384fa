"""Bounds against linear programs, and against exact values under a known confounder."""

import math

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete
from scipy.optimize import linprog

import causal_rl as crl
from causal_rl.errors import NotIdentifiable
from causal_rl.studies.logged_tasks import DOCTOR, WARD_STRENGTH, random_task, ward


def logged(model, policy, episodes, horizon=None, hidden=False):
    return crl.rollout(model, policy, episodes=episodes, horizon=horizon, seed=1000, engine="numpy").to_frame(hidden)


def program(logs, target, strength, discount, horizon, sign):
    """The least signed value over all flows: visits to each state, each logged move and the worst case, by step.

    With no horizon there is one step, which feeds itself.
    """
    moves = logs.groupby(["state", "action", "next_state", "reward"]).size().rename("count").reset_index()
    cell, seen = (moves.groupby(by)["count"].transform("sum") for by in (["state", "action"], "state"))
    states, steps, free = len(target), horizon or 1, math.isinf(strength)
    cells = moves.groupby(["state", "action"]).ngroup().to_numpy()
    width = states + len(moves) + cells.max() + 1
    chance = target[moves.state, moves.action]
    cost, equal, sides, below = np.zeros((steps, width)), [], [], []

    def row(*entries):
        coefficients = np.zeros((steps, width))
        for step, places, values in entries:
            coefficients[step, places] += values
        return coefficients.ravel()

    for step in range(steps):
        left = sum(discount**ahead for ahead in range(horizon - step)) if horizon else 1 / (1 - discount)
        cost[step, states:] = [*(sign * moves.reward), *[(sign * moves.reward).min() * left] * (cells.max() + 1)]
        for state in range(states):
            arrivals = states + np.flatnonzero(moves.next_state == state)
            equal.append(row((step, state, 1), (step - 1, arrivals, -discount * (step > 0 or not horizon))))
            sides.append((logs.state[logs.step == 0] == state).mean() * (step == 0))
        for index in range(cells.max() + 1):
            members, spill = np.flatnonzero(cells == index), states + len(moves) + index
            own = (step, moves.state[members[0]], -chance[members[0]])
            equal.append(row((step, states + members, 1), (step, spill, int(free)), own))
            sides.append(0)
            below += [] if free else [row((step, spill, 1))]
        for move, (state, joint, propensity) in enumerate(
            zip(moves.state, moves["count"] / seen, cell / seen, strict=True)
        ):
            least, most = (
                chance[move] * joint * (1 + (1 / propensity - 1) * odds) for odds in (1 / strength, strength)
            )
            below.append(row((step, state, least), (step, states + move, -1)))
            below += [] if free else [row((step, state, -most), (step, states + move, 1))]
    return sign * linprog(cost.ravel(), below, np.zeros(len(below)), equal, sides).fun


@pytest.mark.parametrize(("discount", "horizon"), [(0.9, 3), (0.8, None)])
@pytest.mark.parametrize(("seed", "strength"), [(1000, 1.5), (1001, 4), (1002, math.inf)])
def test_markov_bounds_are_a_linear_programs(seed, strength, discount, horizon):
    task = random_task(seed, departure=0.7)
    logs = logged(task.model, task.logging, 200, 6)
    found = crl.bounds(logs, task.target, strength=strength, discount=discount, horizon=horizon)
    expected = [program(logs, task.target, strength, discount, horizon, sign) for sign in (1, -1)]
    assert [found.low, found.high] == pytest.approx(expected, abs=1e-6)


@pytest.fixture(scope="module")
def table():
    generator = np.random.default_rng(1000)
    hidden, seen = generator.integers(2, size=(2, 600))
    treated = (generator.random(600) < np.where(hidden, 0.6, 0.3) + 0.1 * seen).astype(int)
    return pd.DataFrame({"W": seen, "X": treated, "Y": treated + seen + 2 * hidden + generator.normal(size=600)})


ASKED = {"graph": "U, W -> X, Y; X -> Y", "do": {"X": 1}, "outcome": "Y"}


def test_a_tables_bounds_are_a_linear_programs(table):
    found, treated = crl.bounds(table, strength=2, **ASKED), table[table.X == 1]
    odds = 1 / table.groupby("W").X.mean()[treated.W].to_numpy() - 1
    balance = {"A_eq": [treated.W == 0, treated.W == 1], "b_eq": np.bincount(table.W)}
    limits = np.column_stack([1 + odds / 2, 1 + odds * 2])
    expected = [sign * linprog(sign * treated.Y, bounds=limits, **balance).fun / len(table) for sign in (1, -1)]
    assert [found.low, found.high] == pytest.approx(expected)
    assert 2.5 in found and 2.5 not in found.at(1)
    manski = [table.Y.where(table.X == 1, end).mean() for end in (-9, 9)]
    free = crl.bounds(table, outcome_range=(-9, 9), **ASKED)
    assert [free.low, free.high] == pytest.approx(manski)


def test_two_treatments_with_a_rule_and_text(table):
    later = table.assign(Z=np.where(np.arange(600) % 3, "on", "off"))
    asked = {"graph": "W -> X -> Z; W, X, Z -> Y", "do": {"X": lambda W: W, "Z": "on"}, "outcome": "Y"}
    found, followed = crl.bounds(later, **asked), (later.X == later.W) & (later.Z == "on")
    assert found.low == pytest.approx(later.Y.where(followed, later.Y.min()).mean())
    assert found.at(1).low == pytest.approx(later[followed].groupby("W").Y.mean()[later.W].mean())
    never = crl.bounds(later, strength=1, **asked | {"do": {"Z": "twice"}})
    assert [never.low, never.high] == pytest.approx([later.Y.min(), later.Y.max()])
    assert set(never.overlap.unsupported.Z) == {"twice"}


def test_a_continuous_covariate_against_the_normal_law():
    """With Y normal about its mean and even odds, each bound is ½ (Γ − 1/Γ) φ(Φ⁻¹(1/(1 + Γ))) from that mean."""
    generator = np.random.default_rng(1000)
    seen, noise = generator.normal(size=(2, 8000))
    table = pd.DataFrame({"W": seen, "X": generator.integers(2, size=8000), "Y": np.sin(2 * seen) + noise})
    logs = table.rename(columns={"X": "action", "Y": "reward"}).assign(episode=table.index, step=0)
    for found in (crl.bounds(table, strength=2, **ASKED), crl.bounds(logs, 1, state="W", strength=2, horizon=1)):
        assert [found.low, found.high] == pytest.approx([-0.2727, 0.2727], abs=0.06)


@pytest.fixture(scope="module")
def on_the_ward():
    return crl.bounds(logged(ward(), DOCTOR, 1000), 1, graph=ward(), strength=WARD_STRENGTH)


def test_bounds_grow_with_the_strength_and_hold_the_truth_from_the_true_one(on_the_ward):
    exact, rows = crl.value(ward(), 1), on_the_ward.sensitivity([1, 1.5, 2, 10, math.inf])
    assert rows.low.is_monotonic_decreasing and rows.high.is_monotonic_increasing
    assert on_the_ward.low < exact.mean < on_the_ward.high
    tipping = on_the_ward.tipping_point(exact)
    assert exact in on_the_ward.at(tipping) and exact not in on_the_ward.at(tipping / 1.01)
    assert on_the_ward.tipping_point(11) == math.inf


def test_the_plot_shows_the_table(on_the_ward):
    low = on_the_ward.plot([2, 1], against=4).axes[0].lines[0].get_xydata()
    assert low.tolist() == on_the_ward.sensitivity([1, 2])[["strength", "low"]].to_numpy().tolist()


def test_the_interval_of_a_bound_is_as_wide_as_its_spread():
    logs = logged(ward(), DOCTOR, 200 * 40, 5)
    found = [crl.bounds(part, 1, actions="treat", horizon=3, strength=2) for _, part in logs.groupby(logs.episode % 40)]
    stderr = np.mean([item.interval[1] - item.high for item in found]) / 1.96
    assert np.std([item.high for item in found]) == pytest.approx(stderr, rel=0.35)


@pytest.mark.parametrize(
    ("lasts", "objective"), [(True, {"horizon": 3}), (False, {"horizon": 3}), (False, {"discount": 0.7})]
)
def test_a_confounder_that_lasts_or_not_with_a_continuous_state(lasts, objective):
    step = {"next_x": crl.Normal(lambda x, u, a: 0.5 * x - u + 0.5 * a, 0.3), "reward": lambda next_x: next_x}
    frail = {"u": crl.Bernoulli(0.5)}
    model = crl.CausalMDP(
        state={"x": Box(-np.inf, np.inf, ())} | ({"u": Discrete(2)} if lasts else {}),
        action={"a": Discrete(2)},
        initial={"x": crl.Normal(0, 1)} | (frail if lasts else {}),
        step=step | ({"next_u": lambda u: u} if lasts else frail),
        observe=["x"],
        **objective,
    )
    logs = logged(model, crl.Bernoulli(lambda u: 0.6 if u else 0.4), 2000, 3)
    found = crl.bounds(logs, 1, graph=model, strength=2.25 if lasts else 1.5)  # Always treating has the value 0.
    free = found.at(math.inf)
    assert free.low < found.low < 0 < found.high < free.high and 0 not in found.at(1)


def lasting(policy, episodes):
    """A patient's `frail` is hidden and never changes. Treating helps, and frailty harms."""
    step = {"next_frail": lambda frail: frail, "reward": lambda next_well: next_well}
    model = crl.CausalMDP(
        state={"well": Discrete(2), "frail": Discrete(2)},
        action={"a": Discrete(2)},
        initial={"well": 0, "frail": crl.Bernoulli(0.4)},
        step=step | {"next_well": crl.Bernoulli(lambda well, frail, a: 0.5 + 0.1 * well - 0.5 * frail + 0.2 * a)},
        observe=["well"],
        horizon=5,
    )
    return crl.bounds(logged(model, policy, episodes), 1, graph=model), crl.value(model, 1)


@pytest.mark.parametrize(("lift", "true_strength"), [(0, 1), (0.1, 1.5), (0.4, 6)])
def test_bounds_under_a_lasting_confounder_are_nested_from_strength_one(lift, true_strength):
    found, exact = lasting(crl.Bernoulli(lambda frail: 0.4 + lift * frail), 3000)
    rows = found.sensitivity([1, 1.0001, 1.05, 1.2, 1.5, 2, 2.5, 3, 4, 10, 1000, math.inf])
    ends = rows[["low", "high", "interval_low", "interval_high"]].to_numpy() * [-1, 1, -1, 1]
    assert (np.diff(ends, axis=0) >= -1e-9).all() and ends[1] == pytest.approx(ends[0], abs=0.01)
    assert exact in found.at(true_strength) and not found.at(true_strength).contradicted
    assert lift < 0.4 or (rows.contradicted[0] and "which the logs contradict" in repr(found.at(1.05)))


def test_bad_input(table):
    for change, error, message in [
        ({"strength": 0.5}, crl.QueryError, "odds ratio"),
        ({"horizon": 2}, crl.QueryError, "`horizon` is for logged episodes"),
        ({"versus": {"X": 0}}, crl.QueryError, "Bound each of the two"),
        ({"outcome": None}, crl.QueryError, "Pass a policy"),
        ({"outcome_range": (0, 1)}, crl.QueryError, "Widen it"),
        ({"do": {"X": lambda X: 1 - X}, "strength": 2}, NotIdentifiable, "reads its logged value"),
        ({"do": {"X": "one"}}, crl.QueryError, "not a number"),
    ]:
        with pytest.raises(error, match=message):
            crl.bounds(table, **ASKED | change)


def test_time_outs_leave_an_undiscounted_return_without_a_range():
    """Four successes end an episode, and each try costs 1. At a chance of 0.2 that is worth -20."""
    step = {"won": crl.Bernoulli(lambda action: 0.2 + 0.5 * action), "next_x": lambda x, won: min(x + won, 4)}
    step |= {"reward": -1, "terminated": lambda next_x: next_x == 4}
    model = crl.CausalMDP(state={"x": Discrete(5)}, action={"action": Discrete(2)}, initial={"x": 0}, step=step)
    logs = logged(model, crl.Bernoulli(0.5), 1000, 10)
    assert crl.value_from_logs(logs, 0).mean == pytest.approx(-20, abs=2)
    with pytest.raises(NotIdentifiable, match=r"timed out.*return_range="):
        crl.bounds(logs, 0)
    rows = crl.bounds(logs, 0, return_range=(-200, 0)).sensitivity([1, 1.1, 3, math.inf])
    assert rows.low.is_monotonic_decreasing and rows.high.is_monotonic_increasing
    assert (rows.interval_low < -20).all() and (rows.interval_high > -20).all()
    with pytest.raises(NotIdentifiable, match="the bounds cross"):
        crl.bounds(logs, 0, strength=1, return_range=(-10, 0))
    with pytest.raises(NotIdentifiable, match=r"can lie outside.*return_range="):
        crl.bounds(logged(model, crl.Bernoulli(0.5), 300, 200), 0, strength=3)
