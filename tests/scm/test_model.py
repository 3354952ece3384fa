import copy
import functools
import pickle
import random

import networkx as nx
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import stats

import causal_rl as crl
from causal_rl.envs import restock


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gain": 1, "reward": lambda gian: gian}, "`reward` reads `gian`, which is not defined. Did you mean `gain`"),
        ({"p": lambda q: q, "q": lambda p: p}, "cycle: `p` → `q` → `p`"),
        ({"reward": lambda reward: reward}, "cycle: `reward` → `reward`"),
        ({"initial": {"x": lambda p: p, "p": lambda x: x}}, "cycle"),
        ({"next_x": None}, "`next_x` has no entry in `step`"),
        ({"next_x": None, "nxt_x": 0}, "Is `nxt_x` a misspelling"),
        ({"reward": None, "rewards": 0}, "Is `rewards` a misspelling"),
        ({"initial": {}}, "`x` has no entry in `initial`"),
        ({"initial": {"x": 10}}, r"`x` left its range 0\.\.9"),
        ({"initial": {"x": lambda a: a}}, "`x` reads `a`, which does not exist before step 0"),
        ({"initial": {"x": 0, "cause": 1}, "reward": lambda cause: cause}, "`cause`, which exists only in `initial`"),
        ({"next_y": 0}, "`y` is not in `state`"),
        ({"done": lambda x: x == 9}, "Did you mean `terminated`"),
        ({"x": 0}, "`x` is declared twice"),
        ({"params": {"a": 0}}, "`a` is declared twice"),
        ({"params": {"cost": np.nan}}, "`cost` is NaN"),
        ({"state": {"x": MultiDiscrete([2, 2])}}, r'state\["x"\].*scalar Box'),
        ({"action": {"a": 3}}, r'action\["a"\].*Discrete'),
        ({"action": {}}, "`action` is empty"),
        ({"observe": ["xx"]}, "Did you mean `x`"),
        ({"observe": ["next_x"]}, "`next_x`, which is not known until the agent has acted"),
        ({"reward": "x"}, "`reward` is 'x'"),
        ({"reward": lambda *values: 0}, "`reward` takes.*parents="),
        ({"reward": crl.Mechanism(lambda x: x, ["x", "a"])}, "`reward` has the parents"),
        ({"reward": lambda x: random.random()}, "`reward` draws random numbers"),
        ({"reward": stats.gamma}, "`reward` is scipy.stats.gamma without its parameters"),
        ({"reward": stats.norm(0, -1)}, "`reward` is norm"),
        ({"reward": crl.Bernoulli}, "`reward` is the class Bernoulli"),
        ({"discount": -0.1}, "discount"),
        ({"time_limit": 0}, "time_limit"),
    ],
)
def test_a_mistake_is_refused_at_construction(counter, changes, message):
    with pytest.raises(crl.ModelError, match=message):
        counter(**changes)


def test_every_offender_is_listed(counter):
    with pytest.raises(crl.ModelError, match=r"(?s)`y`.*`z`"):
        counter(next_x=lambda y: y, reward=lambda z: z)


class Scaled:
    def __call__(self, x):
        return self.twice(x)

    def twice(self, x):
        return 2 * x


@pytest.mark.filterwarnings("ignore::causal_rl.errors.UncompiledWarning")
@pytest.mark.parametrize("method", ["exact", "simulate"])
@pytest.mark.parametrize(
    "reward",
    [
        lambda x, factor=2: factor * x,
        lambda *, x, two: two * x,
        lambda x, table: table[x],
        functools.partial(lambda x, a: a * x, a=2),
        Scaled(),
        Scaled().twice,
        crl.Mechanism(lambda one, other: one + other, ["x", "x"]),
        crl.Mechanism(np.add, ["x", "x"]),
        crl.Mechanism(lambda x, two, table: two * table[x] / 2, batched=True),
        lambda x: int(str(x)) * 2,
    ],
)
def test_any_callable_is_a_mechanism(counter, reward, method):
    model = counter(reward=reward, params={"two": 2, "table": 2 * np.arange(10)}, horizon=4, discount=1)
    assert crl.value(model, 1, method=method, episodes=10).mean == pytest.approx(12)


def test_a_model_is_immutable(counter):
    table, state = np.arange(10.0), {"x": Discrete(10)}
    model = counter(state=state, reward=lambda x, bonus: table[x] + bonus[x], params={"bonus": table}, horizon=2)
    table[:], state["x"] = 0, Discrete(1)
    assert crl.value(model, 1).mean == 1
    with pytest.raises(AttributeError, match="immutable"):
        model.discount = 0.1
    with pytest.raises(TypeError):
        model.params["bonus"] = 1
    with pytest.raises(ValueError, match="read-only"):
        model.params["bonus"][1] = 5


@pytest.mark.parametrize("clone", [lambda item: pickle.loads(pickle.dumps(item)), copy.deepcopy])
def test_models_interventions_and_evidence_pickle_with_their_lambdas(shop, clone):
    do, given = (
        crl.Do({"rush": crl.Bernoulli(lambda season: season / 2)}, crl.ALWAYS),
        crl.Given({"sold": lambda s: s > 1}),
    )
    policy = crl.Policy(crl.Binomial(5, lambda m: m / 2), {"m": Discrete(2)}, {"m": 0}, {"next_m": lambda rush: rush})
    model = shop.with_params(price=5).do(order=lambda order: order // 2)
    expected = crl.value(model, policy, do=do, given=given)
    assert crl.value(clone(model), policy, do=clone(do), given=clone(given)) == expected
    assert repr(clone(model)) == repr(model)


def test_with_params_and_do_return_changed_copies(shop):
    values = [crl.value(shop.with_params(price=price), restock).mean for price in (3, 4, 5)]
    assert values[2] - values[1] == pytest.approx(values[1] - values[0]) and values[0] < values[1]
    both = crl.value(shop, restock, do=[{"stock": 0}, crl.Do({"order": 1}, 2)])
    assert crl.value(shop.do(stock=0).do(crl.Do({"order": 1}, 2)), restock) == both
    assert crl.value(shop, restock).mean == pytest.approx(values[1])
    with pytest.raises(crl.ModelError, match="Did you mean `price`"):
        shop.with_params(prize=1)
    with pytest.raises(crl.ModelError, match="use `do`"):
        shop.with_params(stock=1)
    with pytest.raises(crl.ModelError, match="cycle"):
        shop.do(crl.Do({"shelf": lambda sold: sold}, 7))


def test_a_model_prints_its_declaration(shop):
    text = repr(shop.do(stock=0))
    for part in ("stock in 0..20", "price = 4.0", "rush ~ Bernoulli(0.3)", "shelf = f(stock, order)", "{'stock': 0}"):
        assert part in text


def test_the_graph_has_an_edge_for_each_argument(shop):
    assert set(shop.graph.predecessors("reward")) == {"sold", "order", "next_stock"}
    assert set(shop.graph.predecessors("order")) == {"stock", "season"}
    assert "price" not in shop.graph and "terminated" not in shop.graph
    assert not list(shop.do(shelf=3).graph.predecessors("shelf"))
    assert set(shop.do(shelf=lambda shelf, rush: shelf).graph.predecessors("shelf")) == {"stock", "order", "rush"}


def test_unrolling_joins_the_steps_except_where_a_do_cuts_them(shop):
    graph = shop.do(crl.Do({"stock": 0}, at=2)).unroll(3)
    assert nx.is_directed_acyclic_graph(graph) and "stock_3" in graph and "order_3" not in graph
    assert [list(graph.predecessors(f"stock_{step}")) for step in range(4)] == [
        ["season_0"],
        ["next_stock_0"],
        [],
        ["next_stock_2"],
    ]
    assert [name for name, forced in graph.nodes(data="intervened") if forced] == ["stock_2"]


def test_the_graph_marks_what_is_hidden(counter):
    graph = counter(sensor=crl.Normal(lambda x: x, 1), observe=["sensor"]).graph
    assert {name for name, observed in graph.nodes(data="observed") if not observed} == {"x", "next_x"}
    assert list(graph.predecessors("a")) == ["sensor"]


def test_a_float32_box_accepts_its_own_bounds_and_no_more(counter):
    model = counter(state={"x": Box(0, 0.7, ())}, next_x=lambda x, a: min(x + a, 0.7), horizon=2)
    assert crl.rollout(model, 1)["x"].tolist() == [0, 0.7]
    with pytest.raises(crl.ModelError, match=r"`x` to 0\.7001"):
        model.do(x=0.7001)


def test_dos_that_do_the_same_are_equal_and_do_not_conflict(shop):
    for make in (int, crl.Bernoulli, lambda n: np.full((21, 2), n), lambda n: lambda stock: n):
        one, same, other = (crl.Do({"order": make(n)}) for n in (1, 1, 0))
        assert one == same != other
        assert crl.value(shop, restock, do=[one, same]) == crl.value(shop, restock, do=one)


def test_a_do_is_a_frozen_printable_value():
    do = crl.Do({"order": 5}, at=range(2, 4))
    assert repr(do) == "Do({'order': 5}, at=range(2, 4))"
    assert len({do, crl.Do({"order": 5}, range(3, 1, -1)), crl.Do({"order": 5}), crl.Given({"order": 5})}) == 3
    with pytest.raises(AttributeError):
        do.at = 1
    for at in (-1, 0.5, range(0), "always", [1, 2]):
        with pytest.raises(crl.ModelError, match="at"):
            crl.Do({"order": 5}, at)
