"""pgmpy's own inference on an exported network gives our answers."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from pgmpy.inference import VariableElimination

import causal_rl as crl
from causal_rl.envs import restock
from tests.random_models import Trial


def law(network, node, **evidence):
    factor = VariableElimination(network).query([node], evidence, show_progress=False)
    return dict(zip(factor.state_names[node], factor.values, strict=True))


def value(network, steps, discount, **evidence):
    laws = (law(network, f"reward_{step}", **evidence) for step in range(steps))
    return sum(discount**step * reward * p for step, rewards in enumerate(laws) for reward, p in rewards.items())


def test_the_shop_has_our_graph_and_real_values_as_states(shop):
    network = crl.to_pgmpy(shop, restock, 2)
    assert network.check_model()
    assert set(network.edges) == set(shop.unroll(2).edges)
    assert network.states["stock_2"] == list(range(21))


def test_seeing_and_doing_differ_as_ours_do(shop):
    seen = value(crl.to_pgmpy(shop, restock, 3), 3, 0.95, stock_0=0)
    done = value(crl.to_pgmpy(shop, restock, 3, do={"stock": 0}), 3, 0.95)
    assert seen == pytest.approx(crl.value(shop, restock, given={"stock": 0}, horizon=3).mean)
    assert done == pytest.approx(crl.value(shop, restock, do={"stock": 0}, horizon=3).mean)


def test_pgmpy_can_force_a_value_that_the_policy_never_takes(shop):
    network = crl.to_pgmpy(shop, 1, 2).do(["order_0"])
    network.get_cpds("order_0").values[:] = 1 / 6
    expected = crl.value(shop, 1, do={"order": 5}, horizon=2).mean
    assert value(network, 2, 0.95, order_0=5) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
def test_random_models_under_random_interventions(seed):
    trial = Trial(seed)
    _, do = trial.interventions()
    network = crl.to_pgmpy(trial.model, trial.policy, 3, do)
    expected = crl.value(trial.model, trial.policy, do=do, horizon=3, discount=0.9).mean
    assert value(network, 3, 0.9) == pytest.approx(expected)


def test_a_state_is_that_of_the_episodes_still_running(counter):
    model = counter(terminated=crl.Bernoulli(lambda x: x / 10))
    policy = crl.Categorical([0.2, 0.3, 0.5])
    expected = crl.distribution(model, policy, "x", at=3)
    found = law(crl.to_pgmpy(model, policy, 4), "x_3", running_3=1)
    assert [found[x] for x in expected.values] == pytest.approx(expected.probabilities)


def test_policies_with_memory_and_a_horizon(shop, counter):
    repeat = crl.Policy(lambda last: min(last, 5), {"last": Discrete(7)}, {"last": 2}, {"next_last": lambda sold: sold})
    assert value(crl.to_pgmpy(shop, repeat, 2), 2, 0.95) == pytest.approx(crl.value(shop, repeat, horizon=2).mean)
    model = counter(horizon=3, reward=lambda x, a: x - 0.6 * a)
    best = crl.solve(model)
    assert value(crl.to_pgmpy(model, best), 3, 0.5) == pytest.approx(best.value.mean)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"next_x": lambda x, a: x + 2 * a}, "`next_x` left its range 0..9 at step 2: it was 12"),
        ({"reward": lambda x: 1 / (x - 4)}, "`reward` raised ZeroDivisionError .* at step 2, from x=4"),
        ({"next_x": crl.Binomial(lambda x: x + 4, 0.5)}, "`next_x` left its range 0..9 at step 2"),
    ],
)
def test_a_failure_is_an_error_only_if_it_can_occur(counter, entries, message):
    assert crl.to_pgmpy(counter(**entries), 2, 2).check_model()
    with pytest.raises(crl.MechanismError, match=message):
        crl.to_pgmpy(counter(**entries), 2, 3)


def test_what_a_network_cannot_hold_is_refused_by_name(shop, counter):
    with pytest.raises(crl.NotEnumerable, match="continuous variables: `position`"):
        crl.to_pgmpy(crl.envs.mountain_car(), 1, 2)
    dice = {name: crl.Categorical(np.full(200, 0.005)) for name in "pqrs"}
    with pytest.raises(crl.NotEnumerable, match="`reward_0` is too large"):
        crl.to_pgmpy(counter(reward=lambda p, q, r, s: p + q + r + s, **dice), 1, 2)
    with pytest.raises(crl.QueryError, match="Pass `steps`"):
        crl.to_pgmpy(shop, restock)
