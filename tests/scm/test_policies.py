"""Every form of a policy gives the value of the plain function that it stands for."""

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete

import causal_rl as crl
from causal_rl.envs import restock

TABLE = np.array([[restock(stock, season) for season in range(2)] for stock in range(21)])
PAIRS = np.array([[1, x % 2] for x in range(10)])


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def assert_same(model, policy, reference, **question):
    for method in ("auto", "simulate"):
        found, expected = (
            crl.value(model, item, horizon=5, method=method, episodes=200, **question) for item in (policy, reference)
        )
        assert found.mean == pytest.approx(expected.mean, rel=1e-6)


@pytest.mark.parametrize(
    "policy",
    [
        TABLE,
        TABLE.tolist(),
        TABLE.astype(np.float32),
        pd.DataFrame(TABLE),
        np.eye(6)[TABLE],
        dict(np.ndenumerate(TABLE)),
        {"order": restock},
        lambda season, stock: TABLE[stock, season],
        crl.Policy(restock),
        crl.Categorical(lambda stock, season: np.eye(6)[TABLE[stock, season]]),
        crl.Mechanism(lambda *state: TABLE[state], ["stock", "season"]),
        crl.Mechanism(lambda stock, season: TABLE[stock, season], batched=True),
        crl.Mechanism(lambda stock, season: np.eye(6)[TABLE[stock, season]], batched=True),
        crl.Mechanism(lambda stock, season: -abs(np.arange(6) - TABLE[stock, season, None]), batched=True),
    ],
)
def test_forms_of_one_policy(shop, policy):
    assert_same(shop, policy, restock)
    assert crl.value(shop, 0, do=crl.Do({"order": policy}, crl.ALWAYS)).mean == pytest.approx(94.672123)


def test_constants_and_distributions(shop):
    assert_same(shop, np.int64(2), lambda: 2)
    assert_same(shop, np.full((21, 2, 6), 1 / 6, np.float32), crl.Categorical([1 / 6] * 6))
    assert_same(shop, crl.Bernoulli(0.3), crl.Categorical([0.7, 0.3]))


def test_tables_respect_the_start_of_a_domain(counter):
    model = counter(
        state={"x": Discrete(3, start=-1)}, action={"a": Discrete(3, start=-1)}, initial={"x": 1}, next_x=lambda a: a
    )
    for table in ([1, 0, -1], np.eye(3)[::-1], {-1: 1, 0: 0, 1: -1}):
        assert crl.rollout(model, table, horizon=3)["a"].tolist() == [-1, 1, -1]


def test_a_solution_is_a_policy_a_function_and_a_table(shop):
    best = crl.solve(shop)
    table = np.asarray(best.policy)
    assert np.array_equal(table, best.q.argmax(-1))
    assert best.policy(1, 1) == best.policy(season=1, stock=1) == best.policy(np.array([1, 1])) == table[1, 1]
    assert_same(shop, best, table)
    assert_same(shop, best.policy, table)


def test_a_solution_that_depends_on_time_may_be_forced_later(counter):
    model = counter(reward=lambda x, a: x - 1.5 * a, horizon=4, discount=1)
    best = crl.solve(model)
    assert crl.rollout(model, 1, do=crl.Do({"a": best}, range(1, 4)))["a"].tolist() == [1, 2, 0, 0]
    assert crl.rollout(model, best, do=crl.Do({"a": best}, 1))["a"].tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_a_solution_does_not_guess_where_it_was_not_solved(counter, method):
    model = counter(next_x=lambda x: x, reward=lambda a: a)
    best = crl.solve(model, over="reachable")
    assert crl.value(model, best, method=method).mean == pytest.approx(4)
    with pytest.raises(crl.MechanismError, match=r"`a`.*x=3.*solve it under the same `do`"):
        crl.value(model, best, do={"x": 3}, method=method)


def test_a_row_of_zeros_matters_only_where_the_agent_acts(counter):
    model, table = counter(terminated=lambda next_x: next_x == 2), np.zeros((10, 3))
    table[:2, 1] = 1
    assert_same(model, table, 1)
    with pytest.raises(crl.MechanismError, match=r"`a` has no distribution.*x=5"):
        crl.value(model, table, do={"x": 5})


def test_batched_scores_may_read_params(counter):
    model = counter(params={"scores": np.eye(3)[[1] * 10]})
    assert_same(model, crl.Mechanism(lambda x, scores: scores[x], batched=True), 1)


def test_memory(counter):
    turning = crl.Policy(
        lambda done: 0 if done else 2, {"done": Discrete(2)}, {"done": 0}, {"next_done": lambda done, x: done or x > 1}
    )
    model = counter(horizon=5, discount=1)
    assert crl.rollout(model, turning)["done"].tolist() == [0, 0, 1, 1, 1]
    assert crl.value(model, turning).mean == pytest.approx(0 + 2 + 4 + 4 + 4)
    assert crl.distribution(model, turning, "done", at=2).values.tolist() == [1]
    assert crl.value(model, 0, do=crl.Do({"a": turning}, crl.ALWAYS)).mean == pytest.approx(14)


def test_a_confounded_policy_makes_seeing_an_action_differ_from_doing_it(counter):
    model = counter(mood=crl.Bernoulli(0.25), reward=lambda mood: mood, horizon=1)
    assert crl.value(model, lambda mood: mood, given={"a": 1}).mean == pytest.approx(1)
    assert crl.value(model, lambda mood: mood, do={"a": 1}).mean == pytest.approx(0.25)


@pytest.mark.parametrize(
    "policy",
    [
        lambda x: (1, x % 2),
        lambda x: [1, x % 2],
        lambda x: np.array([1, x % 2]),
        lambda x: PAIRS[x],
        lambda x: {"b": x % 2, "a": 1},
        {"a": 1, "b": lambda x, a: x % 2 * a},
        PAIRS,
        crl.Mechanism(lambda x: np.column_stack([x * 0 + 1, x % 2]), batched=True),
        crl.Mechanism(lambda x: (x * 0 + 1, x % 2), batched=True),
    ],
)
def test_several_actions(counter, policy):
    model = counter(action={"a": Discrete(3), "b": Discrete(2)}, reward=lambda x, b: x * b, horizon=6, discount=1)
    assert crl.value(model, policy).mean == crl.rollout(model, policy).returns[0] == 1 + 3 + 5
    assert crl.value(model, policy, do=crl.Do({"b": 1}, 2)).mean == 1 + 2 + 3 + 5


def test_a_policy_that_is_passed_again_uses_its_present_values(counter):
    model, table = counter(reward=lambda a: a, horizon=1), np.zeros(10, int)
    policy = lambda x: table[x]
    for choice in range(3):
        table[0] = choice
        for form in (policy, table):
            assert crl.value(model, form).mean == crl.rollout(model, form).returns[0] == choice


def test_a_torch_module_gives_scores_or_probabilities(shop, torch):
    layer = torch.nn.Linear(2, 6)
    weights = np.random.default_rng(0).normal(size=(6, 3))
    layer.weight.data, layer.bias.data = torch.tensor(weights[:, :2]), torch.tensor(weights[:, 2])
    scores = np.moveaxis(np.mgrid[:21, :2], 0, -1) @ weights[:, :2].T + weights[:, 2]
    assert_same(shop, torch.nn.Sequential(layer, torch.nn.Dropout()), scores.argmax(-1))
    softmax = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    assert_same(shop, torch.nn.Sequential(layer, torch.nn.Softmax(-1)), softmax)
    layer.bias.data[3] += 1000
    assert_same(shop, layer, 3)
    assert layer.training


def test_an_embedding_is_a_q_table_and_a_tensor_is_a_table(counter, torch):
    scores = torch.tensor(np.random.default_rng(1).normal(size=(10, 3)), requires_grad=True)
    assert_same(counter(), torch.nn.Embedding.from_pretrained(scores), scores.argmax(1).numpy())
    assert_same(counter(), scores.softmax(1), scores.softmax(1).tolist())
    with pytest.raises(crl.MechanismError, match=r"`a`.*one tensor.*not a tuple"):
        crl.value(counter(), torch.nn.GRU(1, 3))


def test_a_torch_module_gives_a_real_action_or_is_a_mechanism(counter, torch):
    layer = torch.nn.Linear(1, 1)
    layer.weight.data[:], layer.bias.data[:] = -0.5, 1
    model = counter(state={"x": Box(0, 9, ())}, action={"a": Box(-9, 9, ())}, reward=crl.Mechanism(layer, ["x"]))
    episode = crl.rollout(model, layer, horizon=3)
    assert episode["a"].tolist() == episode["reward"].tolist() == [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (None, "no policy"),
        ("restock", "`order` is 'restock'"),
        (6, r"`order` left its range 0\.\.5"),
        (lambda stock: stock + 9, "`order` left its range.*Clip it in the policy"),
        (lambda stok: 0, "Did you mean `stock`"),
        (lambda sold: sold, "cycle"),
        ({"ordr": 1}, "Did you mean `order`"),
        ({(0, 0): 1}, "`order` raised KeyError"),
        (TABLE.T, r"shape \(2, 21\).*must be \(21, 2\)"),
        ([[0, 1], [2]], "table"),
        (np.ones((21, 2, 6)), "argmax"),
        (crl.Mechanism(lambda stock: np.ones((len(stock), 4)), batched=True), "4 scores.*`order` has 6"),
        (crl.Policy(0, {"m": Discrete(2)}, {"m": 0}), "`next_m` has no entry"),
        (crl.Policy(0, {"stock": Discrete(2)}, {"stock": 0}, {"next_stock": 0}), "`stock` is declared twice"),
    ],
)
def test_a_bad_policy(shop, policy, message):
    with pytest.raises(crl.ModelError, match=message):
        crl.value(shop, policy)


@pytest.mark.parametrize("stock", [99, -1, 2.5, float("nan")])
def test_a_solved_policy_names_the_input_that_it_does_not_cover(shop, stock):
    with pytest.raises(crl.QueryError, match=rf"covers 0\.\.20, and has no action for {stock}"):
        crl.solve(shop).policy(stock, 0)


def test_a_function_that_calls_a_solved_policy_still_compiles(shop):
    best = crl.solve(shop).policy
    ask = {"method": "simulate", "episodes": 100, "horizon": 5}
    assert crl.value(shop, lambda stock, season: best(stock, season), **ask) == crl.value(shop, best, **ask)
