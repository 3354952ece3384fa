"""LSTD against exact values, and its refusals."""

import numpy as np
import pytest

import causal_rl as crl
from causal_rl.exploration.lstd import NotCovered, coverage, lstd


def chain(generator, count, features):
    """Off-policy transitions of a chain that can end, with rewards that make its values features · (1, 2, 3, ...)."""
    states, weights = len(features), 1.0 + np.arange(features.shape[1])
    moves = np.random.default_rng(0).dirichlet(np.ones(states + 1), states)
    means = features @ weights - 0.9 * moves[:, :states] @ features @ weights
    now = generator.integers(states, size=count)
    then = (generator.random((count, 1)) > moves.cumsum(axis=1)[now]).sum(axis=1)
    steps = features[now], generator.normal(means[now], 1 + now % 3), features[then % states]
    return lstd(*steps, discount=0.9, terminated=then == states), moves, means


def test_a_table_gives_the_exact_values():
    fit, moves, means = chain(np.random.default_rng(0), 20_000, np.eye(5))
    transitions = np.vstack([moves, np.eye(6)[5]])[:, None]
    model = crl.from_arrays(transitions, np.append(means, 0)[:, None], terminal=[5], discount=0.9)
    exact = [crl.value(model, 0, do={"state": state}).mean for state in range(5)]
    assert (np.abs(fit(np.eye(5)) - exact) < 4 * fit.stderr).all() and fit.stderr.max() < 0.2


def test_standard_errors_match_the_spread_of_the_weights():
    generator = np.random.default_rng(1)
    features = generator.normal(size=(12, 3))
    fits = [chain(generator, 300, features)[0] for _ in range(300)]
    scores = np.array([(fit.weights - [1, 2, 3]) / fit.stderr for fit in fits])
    assert np.abs(scores.mean(axis=0)).max() < 4 / 300**0.5
    assert np.abs(scores.std(axis=0) - 1).max() < 4 / 600**0.5


def test_the_formula_holds_in_any_units():
    generator, units = np.random.default_rng(0), np.array([1e-9, 1, 1e9])
    now, then, rewards = *generator.normal(size=(2, 200, 3)), generator.normal(size=200)
    fit = lstd(now * units, rewards, then * units, discount=0.5)
    np.testing.assert_allclose(fit.weights * units, np.linalg.solve(now.T @ (now - 0.5 * then), now.T @ rewards))
    assert fit.coverage.condition == pytest.approx(coverage(now, then, discount=0.5).condition)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_directions_that_are_not_covered_are_named(dtype):
    now = np.random.default_rng(0).normal(size=(50, 4))
    now[:, 1], now[:, 3] = now[:, 0] / 3, 0
    names = ["light", "leader", "speed", "rain"]
    with pytest.raises(NotCovered, match=r"2 of 4 directions.*`light − 3 leader` and `rain`") as refusal:
        lstd(now.astype(dtype), now[:, 0], now[::-1], discount=0.9, names=names)
    np.testing.assert_allclose(refusal.value.coverage.uncovered, [[1, -3, 0, 0], [0, 0, 0, 1]], atol=1e-5)


@pytest.mark.parametrize("sampled", [False, True])
def test_full_rank_is_not_enough(sampled):
    generator = np.random.default_rng(0)
    now = generator.choice([1.0, 2.0, 2.0], (30_000, 1)) if sampled else np.array([[1.0], [2.0], [2.0]])
    with pytest.raises(NotCovered, match=r"full rank, but .* singular along `x0`"):
        lstd(now, generator.normal(now[:, 0] - 1.8), np.full_like(now, 2), discount=0.9)


def test_an_exact_fit_is_accepted_however_weak():
    now = np.array([[1.0]] * 11 + [[2.0]] * 20)
    assert lstd(now, now[:, 0] - 1.8, np.full_like(now, 2), discount=0.9).weights == pytest.approx([1])


def test_a_small_table_is_solved_and_one_step_a_state_claims_no_precision():
    fit = lstd(np.eye(2)[[0, 0, 1]], [0, 0, 1], np.eye(2)[[0, 1, 1]], discount=0.9, terminated=[0, 0, 1])
    assert fit.weights == pytest.approx([0.45 / 0.55, 1]) and (fit.stderr > 0).all()
    assert np.isnan(lstd(np.eye(2), [0, 1], np.eye(2), discount=0.5).stderr).all()
    with pytest.raises(NotCovered, match=r"singular along `x0 \+ x1`"):
        lstd(np.eye(2), [0, 1], np.eye(2)[::-1], discount=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"features": [1, 2]}, "shapes"),
        ({"rewards": [1]}, "each of the 2 transitions"),
        ({"next_features": [[1, np.inf], [0, 0]]}, "holds inf at index 0, 1"),
        ({"terminated": [0, 2]}, "`terminated` holds 2"),
        ({"names": ["a"]}, "1 `names` for 2"),
        ({"discount": 1.5}, "discount must be"),
        ({"features": np.zeros((2, 2))}, "0 of 2 directions"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(crl.CausalRLError, match=message):
        lstd(**{"features": np.eye(2), "rewards": [0, 1], "next_features": np.eye(2), "discount": 0.5} | changes)
