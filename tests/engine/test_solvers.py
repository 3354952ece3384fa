"""The solvers against linear programs, brute force and closed forms, by the small methods and the large ones."""

import itertools
import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import spsolve

import causal_rl as crl
from causal_rl.engine.solvers import Tables, optimise, problem, step_error
from causal_rl.errors import NeverEnds, NotConverged, QueryError


@pytest.fixture(params=["small", "large"])
def both_paths(request, monkeypatch):
    if request.param == "large":
        monkeypatch.setattr(problem, "SMALL", 0)


def tabulate(successors, odds, rewards):
    """Tables from ``[state, action, outcome]`` arrays, unsorted and with repeats. A successor of -1 terminates."""
    successors = np.asarray(successors)
    states, actions, _ = successors.shape
    odds = np.broadcast_to(np.asarray(odds, dtype=float), successors.shape)
    kept = (successors >= 0) & (odds > 0)
    starts = np.concatenate([[0], np.cumsum(kept.sum(axis=2))]).astype(np.int32)
    transitions = csr_array((odds[kept], successors[kept].astype(np.int32), starts), shape=(states * actions, states))
    rewards = np.broadcast_to(rewards, (states, actions)).astype(float).ravel()
    return Tables(transitions, rewards, ((successors < 0) & (odds > 0)).any(axis=2).ravel(), actions)


def scattered(states, actions=3, seed=0, ending=0.0):
    random = np.random.default_rng(seed)
    successors = random.integers(states, size=(states, actions, 4))
    successors[random.random(successors.shape) < ending] = -1
    return tabulate(successors, random.dirichlet(np.ones(4), (states, actions)), random.normal(size=(states, actions)))


def grid(side, goal=-1, step=-1.0, prize=0.0, odds=(0.1, 0.8, 0.1, 0.0), holes=()):
    """Actions go left, down, right and up. ``odds`` are of veering right, going straight, veering left and back."""
    heading = (np.arange(4)[:, None] + [-1, 0, 1, 2]) % 4
    down, across = np.divmod(np.arange(side * side)[:, None, None], side)
    down = np.clip(down + np.array([0, 1, 0, -1])[heading], 0, side - 1)
    successors = down * side + np.clip(across + np.array([-1, 0, 1, 0])[heading], 0, side - 1)
    goal %= side * side
    rewards = step + prize * (successors == goal) @ np.array(odds)
    successors[np.isin(successors, [goal, *holes])] = -1
    successors[[goal, *holes]], rewards[[goal, *holes]] = -1, 0
    return tabulate(successors, odds, rewards)


def ring(states, moves, seed=0):
    """Action ``a`` moves by one of ``moves[a]``, all equally likely."""
    rewards = np.random.default_rng(seed).random((states, len(moves)))
    return tabulate((np.arange(states)[:, None, None] + moves) % states, 1 / len(moves[0]), rewards)


def linear_program(tables, discount, least=None):
    """V* is the least V with V ≥ r + γ P V."""
    own = eye_array(tables.states, format="csr")[np.repeat(np.arange(tables.states), tables.actions)]
    result = linprog(np.ones(tables.states), discount * tables.transitions - own, -tables.rewards, bounds=(least, None))
    return result.x


def policy_value(tables, policy, discount):
    rows = np.arange(tables.states) * tables.actions + policy
    return spsolve((eye_array(tables.states) - discount * tables.transitions[rows]).tocsc(), tables.rewards[rows])


def total_reward(tables, policy):
    """The sum of the first 2³⁰ expected rewards, by repeated squaring."""
    rows = np.arange(tables.states) * tables.actions + policy
    power, total = tables.transitions[rows].toarray(), tables.rewards[rows]
    for _ in range(30):
        power, total = power @ power, total + power @ total
    return total


def assert_solves(tables, discount, exact, tolerance=None, oracle_error=1e-10):
    optimum = optimise(tables, discount, tolerance)
    allowed = optimum.error_bound + oracle_error * np.abs(exact).max()
    assert optimum.error_bound <= (tolerance or 1e-8 * np.abs(exact).max())
    assert np.abs(optimum.values - exact).max() <= allowed
    assert np.abs(optimum.values - policy_value(tables, optimum.policy, discount)).max() <= allowed
    return optimum


SHAPES = {
    "scattered": scattered(80),
    "ending": scattered(80, ending=0.1),
    "chain": scattered(250, actions=1),
    "grid": grid(15),
    "prize in the middle": grid(15, goal=112, step=0.0, prize=1.0),
    "periodic": ring(90, [[1], [3]]),
    "closed classes": ring(90, [[-3, 3], [0, 6]]),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("discount", [0.0, 0.9, 0.9999])
@pytest.mark.parametrize("tolerance", [None, 1e-2])
def test_discounted_values_match_a_linear_program(both_paths, shape, discount, tolerance):
    assert_solves(SHAPES[shape], discount, linear_program(SHAPES[shape], discount), tolerance, oracle_error=1e-7)


@pytest.mark.parametrize(
    ("tables", "discount"),
    [
        (scattered(2100), 0.99),
        (grid(60, goal=1830), 0.999),
        (grid(60), 1.0),
        (grid(60, odds=[0.25] * 4), 0.9999),
        (grid(60, odds=[0.25] * 4), 1.0),
        (ring(3000, [[-1, 1], [-2, 2]]), 0.9999),
        (ring(3000, [[1]]), 0.9999),
    ],
)
@pytest.mark.parametrize("tolerance", [1e-1, 1e-5])
def test_the_bound_holds_on_large_problems(tables, discount, tolerance):
    exact = policy_value(tables, optimise(tables, discount, 1e-5).policy, discount)
    for _ in range(2):
        exact = policy_value(tables, tables.backup(exact, discount).argmax(axis=1), discount)
    assert tables.backup(exact, discount).max(axis=1) == pytest.approx(exact, rel=1e-12, abs=1e-10)
    assert_solves(tables, discount, exact, tolerance)


@pytest.mark.parametrize("discount", [0.3, 0.999999, 1.0])
def test_the_bound_covers_rounding(both_paths, discount):
    stay = 1 - 1e-7
    optimum = optimise(tabulate([[[0, -1]]], [stay, 1 - stay], 0.1), discount)
    exact = Fraction(0.1) / (1 - Fraction(discount) * Fraction(stay))
    assert 0 < abs(Fraction(optimum.values[0]) - exact) <= optimum.error_bound


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_the_bound_covers_truncation(both_paths, discount):
    true = tabulate([[[0, -1]]], [0.5 + 1e-6, 0.5 - 1e-6], 1.0)
    cut = replace(tabulate([[[0, -1]]], 0.5, 1.0), truncation=1e-6, largest_reward=1.0)
    optimum = optimise(cut, discount)
    assert abs(optimum.values - policy_value(true, 0, discount)) <= optimum.error_bound < 1e-4
    assert step_error(cut, np.array([-2.0])) == pytest.approx(6e-6)


def test_value_iteration_does_not_stop_early(both_paths):
    odds = [[[0.5, 0.5], [0, 1]], [[0.8, 0.2], [0.1, 0.9]]]
    tables = tabulate(np.broadcast_to([0, 1], (2, 2, 2)), odds, [[5, 10], [-1, 2]])
    assert optimise(tables, 0.99).values == pytest.approx([392.2991, 386.1607], abs=1e-4)


@pytest.mark.parametrize("discount", [0.95, 1.0])
@pytest.mark.parametrize("scale", [0.0, 1e-9, 1e12])
def test_the_default_tolerance_follows_the_values(both_paths, discount, scale):
    tables = grid(8)
    assert_solves(replace(tables, rewards=tables.rewards * scale), discount, scale * linear_program(tables, discount))


@pytest.mark.parametrize("discount", [0.95, 1.0])
def test_a_forbidden_action_costs_no_accuracy(both_paths, discount):
    tables = grid(8)
    tables.rewards[::4] = -1e9
    assert_solves(tables, discount, linear_program(tables, discount))


@pytest.mark.parametrize("discount", [0.9, 1.0])
def test_ties_go_to_the_lowest_action(both_paths, discount):
    tables = tabulate([[[-1]] * 3], 1.0, [[0.1, 0.3, 0.1 + 0.2]])
    assert optimise(tables, discount).policy == [1]


@pytest.mark.parametrize("discount", [0.99, 1.0])
def test_an_impossible_tolerance_names_the_possible_one(both_paths, discount):
    with pytest.raises(NotConverged, match=r"certified to within \d.*e-1\d, but not to the tolerance of 1e-20"):
        optimise(grid(8), discount, 1e-20)


@pytest.mark.parametrize("discount", [1 - 1e-14, 1 - 1e-16])
def test_a_discount_too_near_one_is_refused(both_paths, discount):
    with pytest.raises(NotConverged, match="ower the discount"):
        optimise(scattered(20), discount)


@pytest.mark.parametrize(
    ("reward", "discount", "tolerance", "message"),
    [(1, 1.5, None, "discount"), (1, np.nan, None, "discount"), (1, 0.5, 0, "tolerance"), (np.nan, 0.5, 1, "state 0")],
)
def test_bad_arguments_are_refused(reward, discount, tolerance, message):
    with pytest.raises(QueryError, match=message):
        optimise(tabulate([[[0]]], 1.0, reward), discount, tolerance)


@pytest.mark.parametrize("discount", [0.9999, 1.0])
@pytest.mark.parametrize("actions", [1, 3])
def test_the_tables_are_left_alone(both_paths, discount, actions):
    tables = scattered(250, actions, ending=0.3)
    tables.rewards[:] = np.minimum(tables.rewards, 0)
    arrays = [tables.transitions.data, tables.transitions.indices, tables.transitions.indptr, tables.rewards]
    copies = [array.copy() for array in arrays]
    optimise(tables, discount)
    assert all(np.array_equal(*pair) for pair in zip(arrays, copies, strict=True))


def test_a_small_problem_loads_nothing_heavy():
    script = """
import sys, numpy as np, scipy.sparse as sparse
before = set(sys.modules)
from causal_rl.engine.solvers import Tables, optimise
optimise(Tables(sparse.csr_array(np.full((84, 42), 1 / 42)), np.arange(84.0), np.zeros(84, bool), 2), 0.9)
assert not {"numba", "scipy.sparse.linalg", "scipy.sparse.csgraph"} & (set(sys.modules) - before)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("seed", range(60))
def test_undiscounted_values_match_brute_force(both_paths, seed):
    random = np.random.default_rng(seed)
    successors = random.integers(-1, 5, size=(5, 2, 2))
    successors = np.where(random.random((5, 2, 1)) < 0.6, successors[..., :1], successors)
    tables = tabulate(successors, 0.5, random.normal(-0.5, size=(5, 2)) * (random.random((5, 2)) < 0.4))
    best = np.max([total_reward(tables, policy) for policy in itertools.product([0, 1], repeat=5)], axis=0)
    if np.abs(best).max() > 1e4:
        with pytest.raises(NeverEnds):
            optimise(tables, 1.0)
    else:
        optimum = optimise(tables, 1.0)
        assert optimum.values == pytest.approx(best, abs=optimum.error_bound + 1e-13)
        assert total_reward(tables, optimum.policy) == pytest.approx(best, abs=1e-12)


@pytest.mark.parametrize("costs", ["even", "uneven", "forbidding"])
def test_scattered_ways_to_one_goal_need_only_sweeps(monkeypatch, costs):
    """State 1's cheapest action stays put, so the first policy never ends."""
    monkeypatch.setattr("causal_rl.engine.solvers.costs.iterate_loosely", lambda *_: pytest.fail("sweeps gave up"))
    random = np.random.default_rng(1000)
    successors = random.integers(3000, size=(3000, 3, 4))
    successors[0], successors[1, 0] = -1, 1
    rewards = -1 - random.random((3000, 3)) * (costs != "even")
    rewards[::2, 2] -= 1e9 * (costs == "forbidding")
    rewards[0], rewards[1, 0] = 0, -1
    tables = tabulate(successors, [0.4, 0.3, 0.2, 0.1], rewards)
    best = optimise(tables, 1.0, with_q=True)
    rows, moves = 3 * np.arange(3000) + best.policy, tables.transitions
    truth = np.linalg.solve(np.eye(3000) - moves[rows].toarray(), tables.rewards[rows])
    q = rewards + (moves @ truth).reshape(-1, 3)
    assert q.max(axis=1) == pytest.approx(truth, abs=1e-8)
    assert np.abs(best.values - truth).max() <= best.error_bound < 1e-6 and best.q == pytest.approx(q, rel=1e-8)


def test_the_certificate_leaves_q_behind(both_paths):
    tables = scattered(60)
    q = tables.rewards + 0.9 * tables.transitions @ linear_program(tables, 0.9)
    assert optimise(tables, 0.9, with_q=True).q.ravel() == pytest.approx(q, abs=1e-6)


def test_frozen_lake_without_a_discount(both_paths):
    lake = grid(4, step=0.0, prize=1.0, odds=[1 / 3, 1 / 3, 1 / 3, 0], holes=[5, 7, 11, 12])
    assert assert_solves(lake, 1.0, linear_program(lake, 1.0, least=0)).values[0] == pytest.approx(14 / 17)
    assert optimise(lake, 0.99).values[0] == pytest.approx(0.542026, abs=1e-6)


@pytest.mark.parametrize("odds", [(0, 1, 0, 0), (0.1, 0.8, 0.1, 0), (0.05, 0.85, 0.05, 0.05)])
@pytest.mark.parametrize("side", [30, 60])
def test_the_policy_reaches_the_goal_when_every_action_ties(odds, side):
    tables = grid(side, step=0.0, prize=1.0, odds=odds)
    optimum = assert_solves(tables, 1.0, np.append(np.ones(side * side - 1), 0))
    steps = policy_value(replace(tables, rewards=np.ones_like(tables.rewards)), optimum.policy, 1.0)
    assert 0 < steps.max() < 20 * side


def test_a_long_fair_game_with_the_choice_of_waiting():
    states = 5000
    successors = np.arange(states)[:, None, None] + np.array([[0, 0], [-1, 1]])
    rewards = (successors == states).mean(axis=2)
    tables = tabulate(np.where(successors == states, -1, successors), 0.5, rewards)
    assert_solves(tables, 1.0, np.arange(1, states + 1) / (states + 1), tolerance=1e-5)


def test_idling_is_chosen_only_when_it_is_better(both_paths):
    optimum = optimise(tabulate([[[0], [-1]], [[1], [-1]], [[2], [2]]], 1.0, [[0, -1], [0, 0], [-1, 0]]), 1.0)
    assert optimum.values.tolist() == [0, 0, 0]
    assert optimum.policy.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("successors", "rewards"),
    [
        ([[[-1], [-1]], [[1], [1]]], -1),
        ([[[-1], [-1]], [[-1], [1]]], [[0, 0], [5, 1e-3]]),
        ([[[-1], [-1]], [[-1], [2]], [[-1], [1]]], [[0, 0], [3, 1], [2, -1]]),
    ],
    ids=["must lose", "can gain", "can oscillate"],
)
def test_endless_reward_names_a_state_and_the_way_out(both_paths, successors, rewards):
    with pytest.raises(NeverEnds, match=r"From room 1, .*discount below 1 or a horizon.*`terminated`"):
        optimise(tabulate(successors, 1.0, rewards), 1.0, describe="room {}".format)


@pytest.mark.parametrize("discount", [0.9, 0.9999, 1.0])
def test_a_small_chain_with_scattered_successors_matches_a_dense_solve(discount):
    generator, states = np.random.default_rng(0), 800
    moves = np.zeros((states, 1, states))
    np.add.at(moves[:, 0], (np.arange(states).repeat(5), generator.integers(states, size=5 * states)), 0.2)
    rewards = generator.random((states, 1))
    found = crl.solve(crl.from_arrays(moves, rewards, terminal=[0], discount=discount))
    exact = np.linalg.solve(np.eye(states - 1) - discount * moves[1:, 0, 1:], rewards[1:, 0])
    assert np.asarray(found.v)[1:] == pytest.approx(exact, rel=1e-9)
