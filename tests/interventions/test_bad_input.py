"""A question that cannot be answered gets an error that names the variable and the way out."""

import math

import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.envs import restock

WAYS = {
    "exact": lambda model, policy, **question: crl.value(model, policy, method="exact", **question),
    "numpy": lambda model, policy, **question: crl.value(model, policy, method="simulate", episodes=100, **question),
    "python": lambda model, policy, **question: crl.rollout(model, policy, engine="python", **question),
}


@pytest.fixture(params=WAYS)
def ask(request):
    return WAYS[request.param]


FAULTS = [
    (
        {"next_x": lambda x, a: x + a},
        r"`next_x` left its range 0\.\.9.*it was 10, from x=9, a=1\. Clip.*state\[\"x\"\]",
    ),
    ({"next_x": lambda x: x + 0.5}, r"`next_x` is not a whole number.*0\.5"),
    ({"next_x": crl.Poisson(1000)}, r"`next_x` left its range"),
    ({"reward": lambda x: math.nan if x == 2 else 0.0}, "`reward` was NaN.*x=2"),
    ({"reward": lambda x: math.inf if x == 2 else 0.0}, "`reward` left its range.*finite"),
    ({"reward": lambda x: 1 / (x - 2)}, "`reward` raised ZeroDivisionError.*x=2"),
    ({"reward": lambda x: (1, 2, 3)[x]}, "`reward` raised IndexError.*x=3"),
    ({"terminated": lambda x: x * (x == 2)}, "`terminated` left its range.*true or false"),
    ({"next_x": crl.Categorical(lambda x: [0.5, 0.4])}, r"`next_x` has no distribution.*sum to 0\.9"),
    ({"reward": crl.Bernoulli(lambda x: x / 2)}, r"`reward` has no distribution.*p=1\.5, from x=3"),
    ({"reward": crl.Normal(0, lambda x: 1 - x)}, "`reward` has no distribution.*sd must not be negative"),
    ({"initial": {"x": crl.Poisson(1000)}}, "`x` left its range"),
    ({"reward": lambda x: None}, "`reward` got None.*one real number"),
    ({"reward": lambda x: crl.Bernoulli(0.5)}, "`reward` got Bernoulli.*whole entry"),
    ({"reward": crl.Mechanism(lambda x: x[1:], batched=True)}, "`reward` got .* of shape"),
]


@pytest.mark.filterwarnings("ignore::causal_rl.errors.UncompiledWarning")
@pytest.mark.parametrize(("entries", "message"), FAULTS)
def test_a_faulty_mechanism(counter, ask, entries, message):
    with pytest.raises(crl.MechanismError, match=message):
        ask(counter(**entries), 1)


def test_a_kernel_and_the_solver_name_a_fault_too(counter):
    model = counter(next_x=lambda x, a: x + a)
    with pytest.raises(crl.MechanismError, match=r"`next_x` left its range 0\.\.9 at step 9: it was 10"):
        crl.value(model, 1, method="simulate", engine="compiled")
    with pytest.raises(crl.MechanismError, match="`next_x` left its range"):
        crl.solve(model)


def test_a_fault_that_is_never_reached_is_no_error(counter, ask):
    result = ask(counter(next_x=lambda x, a: x + a, reward=1, horizon=9, discount=1), 1)
    assert (result.returns[0] if isinstance(result, crl.Episodes) else result.mean) == pytest.approx(9)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"do": {"stok": 0}}, "`stok`.*Did you mean `stock`"),
        ({"do": {"stock": 21}}, r"`stock` to 21, outside its range 0\.\.20"),
        ({"do": {"order": 1.5}}, "`order` to 1.5, outside"),
        ({"do": {"sold": math.nan}}, "`sold` was NaN"),
        ({"do": {"stock": "none"}}, "`stock` is 'none'"),
        ({"do": {"price": 5}}, "`price` is a param.*with_params"),
        ({"do": {"order": lambda order: order + 9}}, "`order` left its range.*Clip it in the `do`"),
        ({"do": [{"order": 1}, {"order": 2}]}, "both set `order` at step 0"),
        ({"do": [crl.Do({"rush": 1}, range(1, 30, 4)), crl.Do({"rush": 0}, range(0, 30, 7))]}, "`rush` at step 21"),
        ({"do": [crl.Do({"rush": 1}, crl.ALWAYS), crl.Do({"rush": 0}, 5)]}, "`rush` at step 5"),
        ({"do": {"shelf": lambda sold: sold}}, "cycle.*`shelf`"),
        ({"do": crl.Do({"stock": lambda sold: sold}, 2)}, "`stock` reads `sold`.*`next_stock`"),
        ({"do": crl.Given({"stock": 0})}, "do= takes a dict, a Do"),
        ({"given": {"seson": 0}}, "`seson`.*Did you mean `season`"),
        ({"given": {"price": 4}}, "`price` is a param"),
        ({"given": {"stock": 99}}, "`stock` cannot be 99"),
        ({"given": {"stock": 15}}, "`stock` = 15.*`do`"),
        ({"given": crl.Given({"stock": 15}, 2)}, "`stock` = 15.*`do`"),
        ({"given": {"sold": lambda sold: sold > 6}}, "`sold`"),
        ({"given": {"stock": 1}, "do": {"stock": 0}}, "`stock` = 1"),
        ({"given": [{"stock": 1}, {"stock": 0}]}, "cannot both hold"),
        ({"given": {"stock": [0, 1]}}, "`stock` must be a number or a predicate"),
        ({"given": {"stock": crl.Bernoulli(0.5)}}, "`stock` must be a number or a predicate"),
        ({"given": crl.Given({"rush": 1}, crl.ALWAYS)}, "never ends"),
        ({"given": crl.Given({"rush": 1}, 5), "horizon": 5}, "`rush` has no value at step 5"),
        ({"given": crl.Do({"stock": 0})}, "given= takes a dict, a Given"),
        ({"discount": 1}, "never end|for ever"),
        ({"discount": 1.1}, "discount must be"),
        ({"horizon": 0}, "horizon must be"),
        ({"seed": 0.5}, "seed must be"),
        ({"threads": 0}, "threads must be"),
    ],
)
def test_a_bad_question(shop, ask, question, message):
    with pytest.raises(crl.CausalRLError, match=message):
        ask(shop, restock, **question)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shop: crl.value(crl.envs.shop, restock), "Call it"),
        (lambda shop: crl.value(shop, restock, method="exactly"), "method must be"),
        (lambda shop: crl.value(shop, restock, engine="jit"), "engine must be"),
        (lambda shop: crl.value(shop, restock, episodes=1), "episodes must be"),
        (lambda shop: crl.distribution(shop, restock, "sol"), "Did you mean `sold`"),
        (lambda shop: crl.distribution(shop, restock, ["sold", "rush"]), "law of one number"),
        (lambda shop: crl.distribution(shop, restock, "sold", at=-2), "must be a whole number"),
        (lambda shop: crl.distribution(shop, restock, "sold").quantile(95), "from 0 to 1"),
        (lambda shop: crl.rollout(shop, restock, horizon=2)["sol"], "Did you mean `sold`"),
        (lambda shop: crl.rollout(shop, restock, episodes=10**9), "memory.*`value`"),
        (lambda shop: crl.solve(shop, tolerance=0), "tolerance must be"),
        (lambda shop: crl.solve(shop, tolerance=1e-30), "tolerance"),
        (lambda shop: crl.solve(shop, over="all"), "over must be"),
        (lambda shop: crl.solve(shop, given={"rush": 1}), "start state only"),
        (lambda shop: crl.solve(shop, given={"stock": 15}), "`stock` = 15"),
    ],
)
def test_a_bad_call(shop, call, message):
    with pytest.raises(crl.CausalRLError, match=message):
        call(shop)


def test_a_return_that_only_the_policy_keeps_from_ending(counter):
    model = counter(terminated=lambda x: x == 9, reward=1, discount=1)
    assert crl.value(model, 1).mean == pytest.approx(10)
    for call in (
        lambda: crl.value(model, 0),
        lambda: crl.value(model, 0, method="simulate", episodes=2),
        lambda: crl.solve(model),
    ):
        with pytest.raises(crl.NeverEnds, match="discount"):
            call()


def test_a_query_too_large_for_memory_is_refused_or_simulated():
    names = [f"x{index}" for index in range(12)]
    model = crl.CausalMDP(
        state=dict.fromkeys(names, Discrete(30)),
        action={"a": Discrete(2)},
        initial=dict.fromkeys(names, 0),
        step={f"next_{name}": crl.Binomial(29, 0.5) for name in names} | {"reward": lambda x0, x11: x0 + x11},
        horizon=3,
    )
    with pytest.raises(crl.NotEnumerable, match=r"limit.*simulate"):
        crl.value(model, 0, method="exact")
    with pytest.raises(crl.NotEnumerable, match="limit"):
        crl.solve(model)
    found = crl.value(model, 0, episodes=1000)
    assert not found.exact and abs(found.mean - 58) < 4 * found.stderr
