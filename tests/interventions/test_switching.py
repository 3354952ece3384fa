"""`option.then(policy)` in every query, and the score from the switch."""

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.errors import ModelError, QueryError, Unreachable

restock = crl.envs.restock
STATE = {"stock": 9, "season": 1}
ALTERNATE = crl.Policy(lambda odd: 5 * odd, {"odd": Discrete(2)}, {"odd": 1}, {"next_odd": lambda odd: 1 - odd})


def _network(_):
    torch = pytest.importorskip("torch")
    layer = torch.nn.Linear(2, 6)
    with torch.no_grad():
        layer.weight.copy_(torch.outer(torch.arange(6.0), torch.tensor([-1.0, 2.0])))
        layer.bias.copy_(5.2 * torch.arange(6.0) - torch.arange(6.0) ** 2 / 2)
    return layer


EXECUTORS = {
    "function": lambda shop: restock,
    "constant": lambda shop: 2,
    "distribution": lambda shop: crl.Binomial(5, lambda stock: 1 - stock / 20),
    "table": lambda shop: np.arange(42).reshape(21, 2) % 5,
    "odds": lambda shop: np.full((21, 2, 6), 1 / 6),
    "dict": lambda shop: {"order": restock},
    "solution": crl.solve,
    "timed": lambda shop: crl.solve(shop, horizon=4),
    "memory": lambda shop: ALTERNATE,
    "network": _network,
    "option": lambda shop: crl.target(shop, {"stock": 0}),
}


@pytest.mark.parametrize("kind", EXECUTORS)
@pytest.mark.parametrize("horizon", [None, 4])
def test_observation_3(shop, kind, horizon):
    """Steering to a state and scoring from there is the same as starting there."""
    executor = EXECUTORS[kind](shop)
    steered = crl.target(shop, STATE).then(executor)
    expected = crl.value(shop, executor, do=STATE, horizon=horizon).mean
    exact = crl.value(shop, steered, from_switch=True, horizon=horizon)
    assert exact.exact
    assert exact.mean == pytest.approx(expected, abs=1e-6)
    if horizon or kind == "function":
        drawn = crl.value(shop, steered, from_switch=True, horizon=horizon, method="simulate", episodes=400)
        assert abs(drawn.mean - expected) <= 4.5 * drawn.stderr + 1e-9


def test_it_switches_once_and_nests(counter):
    ring = counter(next_x=lambda x, a: (x + a) % 10)
    policy = crl.target(ring, {"x": 4}).then(crl.target(ring, {"x": 2}).then(1))
    path = [0, 2, 4, 6, 8, 0, 2, 3, 4, 5, 6, 7, 8, 9, 0, 1, 2, 3]
    episode = crl.rollout(ring, policy, horizon=18)
    assert episode["x"].tolist() == path
    assert episode["switched"].tolist() == [0] * 6 + [1] * 12
    assert crl.value(ring, policy, horizon=18, discount=1).mean == sum(path)
    assert crl.value(ring, policy, horizon=3, discount=1, from_switch=True).mean == pytest.approx(9)
    assert crl.distribution(ring, policy, "x", at=9).mean == 5
    assert crl.distribution(ring, policy, "switched", at=6).mean == 1
    assert crl.effect(ring, policy, do={"x": 4}, horizon=3, discount=1).mean == 12

    forced = crl.Do({"a": policy}, crl.ALWAYS)
    assert crl.rollout(ring, 0, do=forced, horizon=18)["x"].tolist() == path
    assert crl.counterfactual(ring, 0, {"a": [0] * 18}, do=forced, discount=1).value.mean == sum(path)
    moved = crl.counterfactual(ring, policy, episode, do={"x": 4}, discount=1)
    assert moved.to_frame(1).query("world == 'counterfactual'").x.tolist() == [*path[2:], 4, 5]

    env, agent = crl.to_gymnasium(ring), crl.to_agent(ring, policy)
    for _ in range(2):
        seen = [env.reset(seed=0)[0]]
        for _ in range(17):
            seen.append(env.step(agent(seen[-1]))[0])
        assert seen == path
        agent.reset()
    env = crl.to_gymnasium(ring.do(forced))
    assert [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(17))] == path


def test_a_forced_policy_may_share_the_memory_of_the_one_it_replaces(counter):
    ring = counter(next_x=lambda x, a: (x + a) % 10)
    first, second = crl.target(ring, {"x": 2}).then(0), crl.target(ring, {"x": 6}).then(1)
    forced = crl.Do({"a": second}, crl.ALWAYS)
    assert crl.rollout(ring, first, do=forced, horizon=6)["x"].tolist() == [0, 2, 4, 6, 7, 8]
    log = crl.rollout(ring, first, horizon=6)
    result = crl.counterfactual(ring, first, log, do=forced, discount=1)
    assert (result.value.mean, result.factual_value.mean) == (27, 10)


def test_mixtures_nest(shop):
    mixture = crl.realize(shop, {"stock": 3})
    steered = mixture.then(mixture.then(restock))
    expected = crl.value(shop, restock, do={"stock": 3}).mean
    assert crl.value(shop, steered, from_switch=True).mean == pytest.approx(expected, abs=1e-6)
    both = crl.rollout(shop, steered, episodes=400, horizon=1, do={"stock": 3})["switched"]
    assert abs(both.mean() - 0.25) < 4.5 * (0.1875 / 400) ** 0.5


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_episodes_that_never_switch_are_left_out(method):
    lake = crl.from_gymnasium("FrozenLake-v1", discount=0.99)
    best, option = crl.solve(lake), crl.target(lake, {"state": 14})
    assert option.success_probability < 0.9
    result = crl.value(lake, option.then(best), from_switch=True, method=method, episodes=2000)
    assert abs(result.mean - best.v[14]) <= 4.5 * result.stderr + 1e-7
    with pytest.raises(Unreachable, match="No episode switches"):
        crl.value(lake, crl.target(lake, {"state": 15}).then(best), from_switch=True, method=method, episodes=100)


def test_from_switch_needs_a_switch(shop):
    with pytest.raises(QueryError, match="needs a policy that switches"):
        crl.value(shop, restock, from_switch=True)


def test_a_model_with_its_own_switched_is_told_why(counter):
    model = counter(switched=lambda x: x > 6)
    with pytest.raises(ModelError, match="Rename the model's"):
        crl.value(model, crl.target(model, {"x": 4}).then(1))


def test_the_second_policy_need_not_cover_the_way_there(counter):
    model = counter()
    option, expected = crl.target(model, {"x": 6}), crl.solve(model).v[6]
    for executor in ({6: 2, 8: 2, 9: 0}, crl.solve(model, do={"x": 6}, over="reachable")):
        assert crl.value(model, option.then(executor), from_switch=True).mean == pytest.approx(expected)


def test_a_policy_forced_for_a_while_leaves_the_other_its_memory(counter):
    def cycling(size):
        return crl.Policy(lambda m: m, {"m": Discrete(3)}, {"m": 0}, {"next_m": lambda m: (m + 1) % size})

    episode = crl.rollout(counter(), cycling(2), do=crl.Do({"a": cycling(3)}, range(3)), horizon=6)
    assert episode["a"].tolist() == [0, 1, 2, 1, 0, 1]


def test_an_agent_draws_from_its_policy(shop):
    agent = crl.to_agent(shop, crl.Binomial(5, lambda season: 0.2 + 0.6 * season))
    orders = [agent(np.array([3, 1])) for _ in range(500)]
    assert abs(np.mean(orders) - 4) < 4.5 * (0.8 / 500) ** 0.5
    with pytest.raises(ModelError, match="does not fit"):
        agent([3])
    with pytest.raises(ModelError, match="`rush`"):
        crl.to_agent(shop, lambda rush: rush)


def test_an_agent_counts_discrete_spaces_as_the_environment_does(counter):
    model = counter(state={"x": Discrete(7, start=3)}, action={"a": Discrete(3, start=-1)}, initial={"x": 4})
    env, agent = crl.to_gymnasium(model), crl.to_agent(model, lambda x: 1 if x < 7 else -1)
    observation, rewards = env.reset(seed=0)[0], []
    for _ in range(6):
        observation, reward, *_ = env.step(agent(observation))
        rewards.append(reward)
    assert rewards == [4, 5, 6, 7, 6, 7]
