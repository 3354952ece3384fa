"""Graphs found in logs, and graphs tested against them."""

import itertools

import numpy as np
import pytest
import scipy.stats
from gymnasium.spaces import Box, Discrete

import causal_rl as crl
from causal_rl.envs.inventory import restock
from causal_rl.offline.learning.checking import check_graph
from causal_rl.offline.learning.independence import stratified_chi_square

COIN = crl.Bernoulli(0.5)


@pytest.fixture(scope="module")
def episodes(shop):
    return crl.rollout(shop, crl.Categorical([1 / 6] * 6), episodes=3000, horizon=10, engine="numpy")


def play(policy=COIN, space=None, start=COIN, episodes=1000, do=None, observe=None, **step):
    model = crl.CausalMDP(
        state={"x": space or Discrete(2)}, action={"a": Discrete(2)}, initial={"x": start}, step=step, observe=observe
    )
    return crl.rollout(model, policy, episodes=episodes, horizon=3, do=do, engine="numpy")


def test_the_shops_graph_is_found_up_to_what_determinism_hides(shop, episodes):
    graph = crl.discover_graph(episodes)
    assert set(graph.edges) ^ {edge for edge in shop.graph.edges if edge[1] != "order"} == {
        ("shelf", "reward"),
        ("next_stock", "reward"),
    }
    assert graph.edges["shelf", "reward"]["rivals"] == ("next_stock",)
    assert graph.edges["season", "regulars"] == {"oriented_by": "time", "rivals": ()}
    assert graph.edges["rush", "sold"]["oriented_by"] == "score"
    assert abs(crl.value(crl.fit(episodes, graph, discount=0.95), restock) - crl.value(shop, restock)) < 3


def test_causes_that_only_matter_together_are_found():
    logs = play(u=COIN, next_x=lambda x, a, u: x ^ a ^ u, reward=lambda x: x)
    assert set(crl.discover_graph(logs).edges) == {("x", "next_x"), ("a", "next_x"), ("u", "next_x"), ("x", "reward")}


@pytest.mark.parametrize(("cause", "effect"), ["uv", "vu"])
def test_an_intervention_or_an_order_settles_a_direction(cause, effect):
    follows = crl.Bernoulli(crl.Mechanism(lambda value: 0.1 + 0.8 * value, [cause]))
    logs = play(do=crl.Do({effect: COIN}, at=1), next_x=COIN, reward=0, **{cause: COIN, effect: follows}).to_frame()
    graph = crl.discover_graph(logs.assign(set=logs["step"] == 1), actions="a", intervened={effect: "set"})
    assert list(graph.edges(data="oriented_by")) == [(cause, effect, "intervention")]
    graph = crl.discover_graph(logs, actions="a", order=[cause])
    assert list(graph.edges(data="oriented_by")) == [(cause, effect, "time")]


def test_what_the_agent_saw_comes_before_its_action():
    policy = crl.Bernoulli(lambda u: 0.2 + 0.6 * u)
    logs = play(policy, observe=["x", "u"], u=COIN, next_x=COIN, reward=lambda u, a: u - a)
    graph = crl.discover_graph(logs.to_frame(), actions="a", before="u")
    assert set(graph.edges) == set(crl.discover_graph(logs).edges) == {("u", "a"), ("u", "reward"), ("a", "reward")}
    assert crl.fit(logs, graph).observe == ("x", "u")


def drift(policy):
    moves, pays = crl.Normal(lambda x, a: 0.8 * x + 0.2 * a, 0.5), crl.Normal(lambda x: x * x, 1)
    return play(policy, Box(-np.inf, np.inf, ()), crl.Normal(0, 1), 600, next_x=moves, reward=pays)


def test_continuous_variables():
    logs = drift(COIN)
    graph = crl.discover_graph(logs)
    assert set(graph.edges) == {("x", "next_x"), ("a", "next_x"), ("x", "reward")}
    graph.remove_edge("a", "next_x")
    graph.add_edge("x", "a")
    assert [str(claim) for claim in check_graph(logs, graph).violations] == ["a is related to next_x, given x"]


def test_a_policy_that_never_varies_is_refused(shop):
    with pytest.raises(crl.NotIdentifiable, match="function of `season`, `stock`"):
        crl.discover_graph(crl.rollout(shop, restock, episodes=100, horizon=10))
    with pytest.raises(crl.NotIdentifiable, match="function of `x`"):
        crl.discover_graph(drift(lambda x: x > 0.3))


def test_bad_input(episodes):
    logs = episodes.to_frame().head(50)
    with pytest.raises(crl.QueryError, match="no column `action`"):
        crl.discover_graph(logs)
    with pytest.raises(crl.QueryError, match="Pass state="):
        crl.discover_graph(logs.drop(columns=["next_stock", "next_season"]), actions="order")
    with pytest.raises(crl.QueryError, match="Did you mean `shelf`"):
        crl.discover_graph(logs, actions="order", order=["shelv"])
    with pytest.raises(crl.QueryError, match="level must"):
        check_graph(logs, episodes.model, level=5)


def test_the_true_graph_passes_and_a_missing_edge_is_named(shop, episodes):
    for hidden in (True, False):
        check = check_graph(episodes.to_frame(hidden), shop)
        assert len(check.claims) > 10 and not check.rejected
    graph = shop.graph
    graph.remove_edge("rush", "sold")
    check = check_graph(episodes, graph)
    assert "sold is related to rush, given regulars, shelf" in repr(check) and check.p_value < 1e-9
    assert check.to_frame()["violated"].sum() == len(check.violations)


def test_hidden_state_shows_as_memory(episodes):
    logs = episodes.to_frame(hidden=False).drop(columns=["season", "next_season"])
    check = check_graph(logs, crl.discover_graph(logs, actions="order"))
    assert check.rejected and all(claim.other.startswith("previous") for claim in check.violations)


def test_the_null_law_has_the_moments_of_every_shuffle():
    first, second = np.repeat([0, 1], [4, 3]), np.array([0, 0, 1, 0, 1, 1, 1])

    def pearson(values):
        return scipy.stats.chi2_contingency(scipy.stats.contingency.crosstab(first, values).count, False).statistic

    shuffles = [pearson(values) for values in set(itertools.permutations(second))]
    mean, variance = np.mean(shuffles), np.var(shuffles)
    expected = scipy.stats.gamma.sf(pearson(second), mean**2 / variance, scale=variance / mean)
    assert stratified_chi_square(first, second, np.zeros(7, int), np.ones(7)) == pytest.approx(expected)


def test_a_check_with_nothing_to_test_is_no_pass():
    logs = play(next_x=lambda x: x, reward=lambda x, a: x * a, observe=[]).to_frame(hidden=False)
    with pytest.raises(crl.NotIdentifiable, match="cannot test the graph, since `x` is hidden and lasts"):
        check_graph(logs, "x -> next_x; x, a -> reward", actions="a")
