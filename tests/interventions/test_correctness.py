"""Causal error, against a loop over every intervention on the start."""

import itertools
import os
import pickle

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.errors import ModelError
from tests.brute_force import Forced, Law, Oracle
from tests.random_models import Trial

SEEDS = int(os.environ.get("CAUSAL_RL_SEEDS", 0))


def _terminal(oracle):
    """States where nothing can happen, and those that only terminating steps lead to."""
    entered, ended, idle = {oracle.state_of(case) for case, _ in oracle.arrivals((), 0)}, set(), set(oracle.states)
    for state, actions in itertools.product(oracle.states, itertools.product(*oracle.process.action.values())):
        for case, _ in oracle.moves(state, 0, actions):
            (ended if case["terminated"] else entered).add(ahead := oracle.state_of(case, "next_"))
            if not case["terminated"] or case["reward"] or ahead != state:
                idle.discard(state)
    return idle | (ended - entered)


@pytest.mark.parametrize("seed", range(SEEDS or 15))
def test_random_models_match_a_loop_over_interventions(seed):
    trial = Trial(seed)
    process, oracle = trial.process, Oracle(trial.process)
    sensors = [name for name in process.observe if name not in process.state]
    names, (_, best) = [*process.state, *sensors, *process.action], oracle.optimum(25, 0.4)

    def q(*values):
        return sum(weight * value for weight, value in zip([0.7, -0.4, 0.3, 1.1, -0.6], values, strict=False))

    errors, actions = {}, list(itertools.product(*process.action.values()))
    for state in set(oracle.states) - _terminal(oracle):
        seen = [(tuple(case[name] for name in sensors), p) for case, p in oracle.moves(state, 0, actions[0])]
        errors[state] = sum(p * max(abs(q(*state, *s, *a) - best[state, s, a]) for a in actions) for s, p in seen)

    def under(values):
        forced = [Forced(name, Law("point", (), lambda x=x: x), range(1)) for name, x in values.items()]
        return sum(p * errors.get(oracle.state_of(case), 0) for case, p in Oracle(process, forced).arrivals((), 0))

    choices = itertools.product(*([None, *values] for values in process.state.values()))
    dos = [{name: x for name, x in zip(process.state, row, strict=True) if x is not None} for row in choices]
    model = trial.model._replaced(discount=0.4)
    result = crl.causal_error(model, crl.Mechanism(q, names), full_state=True)
    assert result.epsilon == pytest.approx(max(map(under, dos)), abs=1e-6)
    assert result.epsilon == pytest.approx(under(result.worst.values), abs=1e-6)
    assert [result.under(do) for do in dos] == pytest.approx([under(do) for do in dos], abs=1e-6)


def test_every_form_of_q(shop):
    torch = pytest.importorskip("torch")
    stock, season, order = np.indices((21, 2, 6))
    table, layer = 80.0 + 2 * stock + 9 * season - order, torch.nn.Linear(2, 6)
    with torch.no_grad():
        layer.weight.copy_(torch.tensor([2.0, 9.0]))
        layer.bias.copy_(80 - torch.arange(6.0))
    forms = [
        table,
        table.reshape(42, 6),
        torch.tensor(table, requires_grad=True),
        lambda stock, season, order: 80 + 2 * stock + 9 * season - order,
        lambda stock, season: [80 + 2 * stock + 9 * season - order for order in range(6)],
        lambda stock, season: table[stock, season],
        crl.Mechanism(lambda stock, season: table[stock, season], batched=True),
        layer,
    ]
    best = crl.solve(shop)
    assert [crl.causal_error(shop, q).epsilon for q in forms] == pytest.approx([np.abs(table - best.q).max()] * 8)
    assert crl.causal_error(shop, best).epsilon == 0
    with pytest.raises(ModelError, match="a value for each action"):
        crl.causal_error(shop, lambda stock: stock)
    with pytest.raises(ModelError, match=r"must be \(21, 2, 6\)"):
        crl.causal_error(shop, np.zeros((21, 6)))
    with pytest.raises(ModelError, match="NaN at stock=3, season=0"):
        crl.causal_error(shop, np.where(stock == 3, np.nan, table))


def test_a_family(shop):
    family, q = [shop, shop.with_params(price=5.0), shop.do({"stock": 20})], crl.solve(shop).q
    errors = [np.abs(crl.solve(model).q - q).max(axis=2) for model in family]
    result = crl.causal_error(family, q)
    assert (result.epsilon, result.worst_model) == (pytest.approx(errors[1].max()), 1)
    counts, k = np.array([1, 6, 15, 20, 15, 6, 1]), np.arange(7)
    start = np.column_stack([counts * p**k * (1 - p) ** (6 - k) / 2 for p in (0.2, 0.6)])
    assert result.start_error == pytest.approx((start * errors[1][:7]).sum())
    assert result.under({"stock": 4}) == pytest.approx(errors[1][4].mean())
    assert result.to_frame().error.tolist() == pytest.approx(sorted(np.ravel(errors), reverse=True), abs=1e-9)
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert result.plot().axes[0].get_title() == "max |Q − Q*|"


def test_terminal_states_are_left_out():
    lake = crl.from_gymnasium("FrozenLake-v1", discount=0.99)
    q = crl.solve(lake).q.copy()
    q[[5, 7, 11, 12, 15]] = 100
    q[9, 2] += 0.5
    result = crl.causal_error(lake, q)
    assert (result.epsilon, result.worst, len(result.to_frame())) == (pytest.approx(0.5), crl.Do({"state": 9}), 11)


def test_with_a_horizon_a_state_counts_at_the_steps_when_it_can_occur():
    step = {"next_x": lambda x, a: min(x + a, 9), "reward": lambda x, a: x - 1.5 * a}
    model = crl.CausalMDP(state={"x": Discrete(10)}, action={"a": Discrete(2)}, initial={"x": 0}, step=step, horizon=6)
    assert crl.causal_error(model, crl.explore(model, steps=400), over="reachable").epsilon < 1e-9
    q = crl.solve(model).q.copy()
    q[2, 3] += 7
    q[3, 3] += 2
    q[0, 0] += 1
    result = crl.causal_error(model, q, over="reachable")
    assert (result.epsilon, result.start_error) == pytest.approx((2, 1)) and result.worst == crl.Do({"x": 3}, at=3)
    assert result.to_frame().x.tolist()[:2] == [3, 0] and len(result.to_frame()) == 6
    assert crl.causal_error(model, q).epsilon == pytest.approx(1)
    with pytest.raises(crl.QueryError, match="not reachable at step 0"):
        result.under({"x": 1})


def test_theorem_1(shop):
    """For a fixed Q, the worst start law is as bad as the worst option's termination law."""
    best = crl.solve(shop).q
    q = best + np.random.default_rng(0).normal(size=best.shape)
    errors = np.abs(q - best).max(axis=2)
    laws = [crl.target(shop, {"stock": stock, "season": season}).termination for stock, season in np.ndindex(21, 2)]
    by_option = [sum(p * errors[state] for state, p in law.items()) for law in laws]
    assert crl.causal_error(shop, q).epsilon == pytest.approx(max(by_option))
