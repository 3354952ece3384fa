"""A run is the same however it is executed, and its parts do what their sources say."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

import causal_rl as crl
from causal_rl import envs
from causal_rl.exploration.loop import Transition
from causal_rl.exploration.tabular import runs
from causal_rl.exploration.tabular.chains import Chain
from causal_rl.exploration.tabular.replayed import pac_samples
from causal_rl.exploration.tabular.routes import Router
from causal_rl.exploration.tabular.runs import Run
from causal_rl.exploration.tabular.strategies import STRATEGIES, strategy_named

NOISY = crl.CausalMDP(
    state={"x": Discrete(30, start=-3), "y": Discrete(2)},
    action={"push": Discrete(2, start=1), "flip": Discrete(2)},
    initial={"x": crl.Binomial(3, 0.5), "y": crl.Bernoulli(0.5)},
    step={
        "gust": crl.Poisson(1.0),
        "next_x": lambda x, push, gust: min(max(x + push - gust, -3), 26),
        "next_y": lambda y, flip: y ^ flip,
        "terminated": crl.Bernoulli(0.02),
        "reward": crl.Normal(lambda x, y: x * y / 10, 0.5),
    },
    discount=0.9,
    time_limit=40,
)


def outcome(strategy, stops, model=NOISY, **how):
    run = Run(crl.to_gymnasium(model), strategy, model.discount, 3, **how)
    for stop in stops:
        run.advance_to(stop)
    return run.keys(), run.visits(), run.estimate().q


@pytest.mark.parametrize("name", [name for name in STRATEGIES if name != "bayesian"])
def test_compiling_pausing_and_growing_change_nothing(name, monkeypatch):
    compiled = outcome(STRATEGIES[name], [300])
    monkeypatch.setattr(runs, "SPARE_VALUES", 1)
    plain = outcome(STRATEGIES[name], [7, 100, 300], kernel=False, compiled=False)
    for ours, theirs in zip(compiled, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)


def test_a_kernel_that_cannot_answer_leaves_the_step_to_python(counter):
    """One step overflows 64 bits on the way to a fine answer, and another leaves the state's range."""
    model = counter(next_x=lambda x, a: x + a, reward=lambda x: (x + 1) ** 30 % 7)
    run = Run(crl.to_gymnasium(model), STRATEGIES["targeting"], 0.0, 0)
    assert run.port.kernel
    with pytest.raises(crl.MechanismError, match="`next_x` left its range"):
        run.advance_to(100)
    tried = run.visits() > 0
    assert run.keys().max() > 5
    assert np.array_equal(
        run.estimate().q[tried], np.tile([(x + 1) ** 30 % 7 for x in run.keys()[:, 0].tolist()], (3, 1)).T[tried]
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_route_ends_at_the_cheapest_owed_state(seed):
    generator, router = np.random.default_rng(seed), Router.empty(31, 2, 400, seed)
    times = np.zeros((31, 2, 31))
    for state, action, following in generator.integers([1, 0, 1], [31, 2, 31], (150, 3)):
        router.model.add(state, action, following, 0.0)
        times[state, action, following] += 1
    chances = (times / np.maximum(times.sum(axis=2, keepdims=True), 1)).max(axis=1)
    costs = dijkstra(np.divide(1, chances, out=np.zeros_like(chances), where=chances > 0), indices=1)
    for state in (10, 20, 30):
        router.owe(state, 0)
    assert costs[router.nearest(1)] == pytest.approx(costs[[10, 20, 30]].min())


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("size", "tolerance"), [(50, 1e-9), (1500, 0.01)])
def test_a_small_chain_is_solved_and_a_large_scattered_one_is_summed_to_two_digits(size, tolerance, backwards):
    generator = np.random.default_rng(0)
    places = np.arange(size).repeat(3), generator.integers(size, size=3 * size)
    chain, gains = sparse.csr_array((np.full(3 * size, 0.32), places), (size, size)), generator.random((size, 2))
    exact = np.linalg.solve(np.eye(size) - (chain.T if backwards else chain).toarray(), gains)
    np.testing.assert_allclose(Chain(chain).total(gains, backwards), exact, rtol=tolerance)


def fresh(name, **settings):
    return Run(crl.to_gymnasium(envs.hard_mdp(2)), strategy_named(name, **settings), 0.5, 0, kernel=False).explorer


def test_delayed_q_waits_for_its_samples_and_falls_by_no_less_than_its_slack():
    learner, values = fresh("delayed_q", samples=2, slack=0.1), []
    for reward in (0.0, 1.0, 0.5, 0.5):
        learner.learn(Transition(1, 0, reward, 2, True, False, False))
        values.append(learner.q[1, 0])
    assert values == [2, 0.6, 0.6, 0.6]


def test_algorithm_1_as_listed_feeds_one_member_and_rewards_variance_over_mean():
    learner = fresh("algorithm_1", members=2, initial=1, prior_sd=0, backups=3)
    learner.learn(Transition(1, 0, 5.0, 2, True, False, True))
    assert learner.q[1, :, 0].tolist() == [5, 1, pytest.approx(4 / 3)]


def test_the_step_size_falls_only_once_a_pair_has_varied():
    learner, values = fresh("optimistic", backups=1, decay=1), []
    for reward in (3.0, 3.0, 0.0):
        learner.learn(Transition(1, 0, reward, 2, True, False, False))
        values.append(learner.q[1, 0, 0])
    assert values == [3, 3, 2]


def test_executing_to_the_end_follows_the_greedy_policy():
    model = envs.gridworld(1, 4, time_limit=10)
    brief, whole = (crl.explore(model, steps=300, execute=steps).visits[..., 1].sum() for steps in (0, None))
    assert whole > 1.1 * brief


def test_the_pac_sample_size():
    step = 0.9 * 0.5 / 9
    expected = np.log(3 * 6 * (1 + 6 / (0.5 * step)) / 0.1) / (2 * step**2 * 0.25)
    assert pac_samples(3, 2, 0.5, 0.9, 0.1) == np.ceil(expected)


def test_the_hard_mdp_has_the_papers_values():
    q = crl.solve(envs.hard_mdp(3, leaf=2)).q
    assert q.shape == (2**3 + 3, 2) and q[0, 0] == pytest.approx(10)
    assert q[0, 1] == pytest.approx(-1 + 0.9**4 + 0.9**6 * 10)
    assert q[6, 0] - q[6, 1] == pytest.approx(0.9) and q[5, 0] == pytest.approx(q[5, 1])
