"""The conventions that change the number a user gets, each on a model small enough to work out by hand."""

import functools
import pickle
import random

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.envs import restock


@pytest.fixture(params=["exact", "simulate"])
def method(request):
    return request.param


@pytest.fixture
def value(method):
    return lambda *arguments, **keywords: crl.value(*arguments, method=method, episodes=200, **keywords).mean


def test_later_evidence_reweights_earlier_rewards(counter, value):
    model = counter(coin=crl.Bernoulli(0.5), next_x=lambda coin: coin, reward=lambda coin: 10 * coin, discount=0)
    assert value(model, 0, given=crl.Given({"x": 1}, at=1)) == pytest.approx(10)


def test_a_question_about_a_step_conditions_on_reaching_it(counter, value, method):
    model = counter(initial={"x": crl.Bernoulli(0.5)}, terminated=lambda x: x == 0)
    assert crl.distribution(model, 0, "x", at=1, method=method).values.tolist() == [1]
    assert value(model, 0, given=crl.Given({"a": 0}, at=2)) == pytest.approx(2)


def test_the_terminating_step_counts_and_nothing_after_it(counter, value):
    assert value(counter(terminated=lambda x: x == 3, discount=1), 1) == pytest.approx(0 + 1 + 2 + 3)


def test_values_ignore_a_time_limit_and_rollouts_obey_it(counter, value):
    limited = counter(reward=1, time_limit=2)
    assert value(limited, 0) == pytest.approx(2) == crl.solve(limited).value.mean
    assert crl.rollout(limited, 0).lengths.tolist() == [2]
    assert value(counter(reward=1, horizon=2), 0) == pytest.approx(1.5)
    assert counter().horizon is None and counter().time_limit is None


def test_a_horizon_makes_the_solution_depend_on_time(counter, value):
    model = counter(reward=lambda x, a: x - 1.5 * a, horizon=4, discount=1)
    best = crl.solve(model)
    assert list(best.axes) == ["step", "x"]
    assert [best.policy(0, step=step) for step in range(4)] == [2, 2, 0, 0]
    assert value(model, best) == pytest.approx(4) == best.value.mean


def test_do_on_the_state_leaves_the_step_before_untouched(counter, value):
    model = counter(reward=lambda next_x: next_x, horizon=3, discount=1)
    frame = crl.rollout(model, 1, do=crl.Do({"x": 7}, at=2)).to_frame()
    assert frame.x.tolist() == [0, 1, 7] and frame.next_x.tolist() == [1, 2, 8]
    assert value(model, 1, do=crl.Do({"x": 7}, at=2)) == pytest.approx(1 + 2 + 8)
    assert value(model, 1, do=crl.Do({"next_x": 7}, at=1)) == pytest.approx(1 + 7 + 8)


def test_a_do_too_late_to_matter_is_not_waited_for(counter, value):
    assert value(counter(reward=1), 0, do=crl.Do({"reward": 0}, at=10**12)) == pytest.approx(2)


def test_a_do_that_names_its_target_reads_the_natural_value(counter, value):
    model = counter(horizon=3, discount=1)
    assert value(model, 1, do=crl.Do({"a": lambda a: a + 1}, crl.ALWAYS)) == pytest.approx(0 + 2 + 4)
    assert value(model, 1, do=crl.Do({"x": lambda x: x + 2}, crl.ALWAYS)) == pytest.approx(2 + 5 + 8)


def test_do_at_the_start_moves_descendants_but_not_siblings(counter, method):
    model = counter(
        state={"x": Discrete(10), "sibling": Discrete(2), "child": Discrete(10)},
        initial={
            "cause": crl.Bernoulli(0.5),
            "x": lambda cause: cause,
            "sibling": lambda cause: cause,
            "child": lambda x: x,
        },
        next_sibling=0,
        next_child=0,
    )
    law = functools.partial(crl.distribution, model, 0, method=method)
    assert law("child", do={"x": 1}).values.tolist() == [1] == law("sibling", given={"x": 1}).values.tolist()
    assert law("sibling", do={"x": 1}).values.tolist() == [0, 1]


def test_solve_sees_hidden_state_only_when_told_to(counter):
    model = counter(observe=[])
    with pytest.raises(crl.QueryError, match=r"`x` is hidden.*full_state=True"):
        crl.solve(model)
    assert np.array_equal(crl.solve(model, full_state=True).v, crl.solve(counter()).v)


def test_observed_step_variables_index_the_policy_and_q(counter):
    model = counter(hint=crl.Categorical([0.5, 0.25, 0.25]), reward=lambda a, hint: a == hint, observe=["x", "hint"])
    best = crl.solve(model)
    assert best.q.shape == (10, 3, 3) and np.asarray(best.policy).tolist() == [[0, 1, 2]] * 10
    assert best.value.mean == pytest.approx(2)


def test_solve_covers_the_declared_domain_unless_restricted(counter):
    model = counter(next_x=lambda x, a: x)
    assert crl.solve(model).v == pytest.approx(2 * np.arange(10))
    assert crl.solve(model, over="reachable").to_frame().x.tolist() == [0]


def test_q_is_the_value_of_a_do_on_state_and_action(shop):
    best = crl.solve(shop)
    for stock, season, order in [(0, 0, 0), (20, 1, 5), (7, 1, 3)]:
        forced = crl.value(shop, best, do={"stock": stock, "season": season, "order": order})
        assert abs(forced.mean - best.q[stock, season, order]) <= best.error_bound + forced.error_bound


def test_worlds_share_their_noise(shop):
    usual, forced = (
        crl.rollout(shop, restock, episodes=50, horizon=9, do=do) for do in (None, crl.Do({"stock": 9, "rush": 1}, 2))
    )
    assert np.array_equal(usual["regulars"], forced["regulars"]) and not np.array_equal(usual["sold"], forced["sold"])
    question = {"do": {"order": 5}, "method": "simulate", "episodes": 1000, "horizon": 30}
    assert crl.effect(shop, restock, **question).stderr < crl.value(shop, restock, **question).stderr / 5
    assert crl.effect(shop, restock, versus={"order": 5}, **question).interval == pytest.approx((0, 0), abs=1e-6)


def test_a_seed_fixes_the_episodes_and_no_global_generator_is_touched(shop):
    before = random.getstate(), pickle.dumps(np.random.get_state())
    returns = lambda seed, episodes=5: crl.rollout(shop, restock, episodes=episodes, horizon=9, seed=seed).returns
    assert returns(1).tolist() == returns(1, 9000)[:5].tolist() != returns(2).tolist()
    assert returns(None).tolist() != returns(None).tolist()
    assert before == (random.getstate(), pickle.dumps(np.random.get_state()))
    simulated = crl.value(shop, restock, horizon=9, method="simulate", episodes=5, seed=1)
    assert (simulated.mean, simulated.stderr) == pytest.approx((returns(1).mean(), returns(1).std(ddof=1) / 5**0.5))


def test_a_predicate_may_read_several_variables_and_params(shop):
    rich = crl.distribution(shop, restock, "sold", given={"sold": lambda sold, order, price: sold > order + price})
    assert rich.values.tolist() == [5, 6]


def test_results_print_convert_and_pickle(shop):
    value, law = crl.value(shop, restock), crl.distribution(shop, restock, "season")
    best, episodes = crl.solve(shop), crl.rollout(shop, restock, episodes=2, horizon=3)
    assert (repr(value), f"{value:.1f}", float(value)) == ("Value(94.672123, exact)", "94.7", value.mean)
    assert (law.mean, law.sd, law.quantile(0.5), law.quantile(0.6), law[7]) == (0.5, 0.5, 0, 1, 0)
    assert list(best.to_frame()) == ["stock", "season", "order", "v"] and len(best.to_frame(q=True)) == 21 * 2 * 6
    assert "21 stock × 2 season" in repr(best) and "2 episodes, 6 steps" in repr(episodes)
    for result in (value, law, best, episodes):
        twin = pickle.loads(pickle.dumps(result))
        assert repr(twin) == repr(result) and twin.to_frame().equals(result.to_frame())


def test_a_log_may_leave_out_what_is_hidden(shop):
    frame = crl.rollout(shop, restock, horizon=3).to_frame(hidden=False)
    assert " ".join(frame) == "episode step stock season order reward next_stock next_season terminated"


def test_evidence_may_be_a_range(shop):
    by_pair = crl.value(shop, crl.envs.restock, given={"stock": (1, 2)})
    assert by_pair == crl.value(shop, crl.envs.restock, given={"stock": lambda stock: stock in (1, 2)})
    assert crl.value(shop, crl.envs.restock, given={"stock": 1}) < by_pair < crl.value(shop, crl.envs.restock)


def test_a_lone_late_reward_is_not_cut_off():
    model = crl.CausalMDP(
        state={"t": Discrete(252)},
        action={"a": Discrete(1)},
        initial={"t": 0},
        step={"next_t": lambda t: min(t + 1, 251), "reward": lambda t: 1e12 * (t == 250)},
        discount=0.9,
    )
    assert crl.value(model, 0, method="simulate", episodes=10).mean == pytest.approx(1e12 * 0.9**250)


def test_solve_points_to_the_reachable_states_when_another_fails():
    model = crl.CausalMDP(
        state={"x": Discrete(3)},
        action={"a": Discrete(1)},
        initial={"x": 0},
        step={"next_x": lambda x: 2 * x, "reward": 1},
        discount=0.5,
    )
    with pytest.raises(crl.MechanismError, match=r'x=2.*over="reachable"'):
        crl.solve(model)
    assert crl.solve(model, over="reachable").value - 2 == pytest.approx(0)
