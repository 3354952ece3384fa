"""Mixtures of options end in the law that an intervention gives."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.errors import QueryError, Unreachable


def _arrivals(model, mixture, episodes):
    frame = crl.rollout(model, mixture.then(0), episodes=episodes, horizon=150).to_frame()
    return frame[frame.switched == 1].groupby("episode").first()


def test_the_shop(shop):
    mixture = crl.realize(shop, {"season": 1})
    law = mixture.termination.xs(1, level="season")
    expected = np.array([1, 6, 15, 20, 15, 6, 1]) * 0.6 ** np.arange(7) * 0.4 ** np.arange(6, -1, -1)
    assert law.to_numpy() == pytest.approx(expected)
    ends = _arrivals(shop, mixture, 1500)
    assert np.all(np.abs(np.bincount(ends.stock, minlength=7) / 1500 - expected) < 4.5 * (expected / 1500) ** 0.5)
    assert abs(ends.step.mean() - mixture.expected_steps) < 4.5 * ends.step.sem()
    copy = pickle.loads(pickle.dumps(mixture))
    assert copy[2].expected_steps == pytest.approx(mixture.to_frame().expected_steps[2])
    assert crl.value(shop, copy.then(3)) == crl.value(shop, pickle.loads(pickle.dumps(mixture.then(3))))


def test_options_that_can_fail_are_drawn_more_often(counter):
    model = counter(terminated=crl.Bernoulli(lambda a: 0.1 * a), action={"a": Discrete(2)})
    mixture = crl.realize(model, {"x": crl.Categorical([0, 0.5, 0, 0, 0, 0, 0, 0.5])})
    assert mixture.termination.to_dict() == pytest.approx({1: 0.5, 7: 0.5})
    frame = crl.rollout(model, mixture.then(0), episodes=4000, horizon=9).to_frame()
    ends = frame.groupby("episode").next_x.last()
    assert mixture.weights == pytest.approx(np.array([1, 0.9**-6]) / (1 + 0.9**-6))
    assert abs((ends == 7).mean() - mixture.success_probability / 2) < 4.5 * (0.25 / 4000) ** 0.5


def test_options_that_can_fail_on_the_lake():
    lake = crl.from_gymnasium("FrozenLake-v1")
    law = np.zeros(16)
    law[[1, 6, 14]] = 0.2, 0.3, 0.5
    mixture = crl.realize(lake, {"state": crl.Categorical(law)})
    best = crl.solve(lake, discount=0.9)
    assert mixture.success_probability < 0.95
    assert crl.value(lake, mixture.then(best), from_switch=True, discount=0.9).mean == pytest.approx(law @ best.v)


@pytest.mark.parametrize("slip", [0.0, 0.2])
@pytest.mark.parametrize("goals", [[], [(7, 7), (15, 3)]])
def test_many_targets_at_once_match_one_at_a_time(slip, goals):
    room = crl.envs.gridworld(16, goals=goals, walls=[(row, 5) for row in range(12)], slip=slip)
    mixture = crl.realize(room, {"row": crl.Binomial(15, 0.5), "col": crl.Categorical([0.125] * 8, start=6)})
    frame = mixture.to_frame()
    assert len(frame) == 128
    for index in [*range(0, 128, 13), 57]:
        option = crl.target(room, {"row": frame.row[index], "col": frame.col[index]})
        assert frame.expected_steps[index] == pytest.approx(option.expected_steps, rel=1e-6)
        assert frame.success_probability[index] == pytest.approx(option.success_probability, rel=1e-6)


def test_it_starts_from_the_models_own_do(counter):
    mixture = crl.realize(counter().do(x=3), {"x": 7})
    assert (mixture.termination.to_dict(), mixture.expected_steps) == ({7: 1}, 2)


def test_the_timer_on_the_wall():
    room = crl.CausalMDP(
        state={"x": Discrete(5), "timer": Discrete(8)},
        action={"move": Discrete(3, start=-1)},
        initial={"x": 0, "timer": crl.Categorical([0.25] * 4)},
        step={
            "next_x": lambda x, move: min(max(x + move, 0), 4),
            "next_timer": lambda timer: min(timer + 1, 7),
            "reward": 0,
        },
    )
    with pytest.raises(Unreachable, match=r"50% .*x=2, timer=0; x=2, timer=1") as caught:
        crl.realize(room, {"x": 2})
    assert caught.value.states == [{"x": 2, "timer": 0}, {"x": 2, "timer": 1}]
    assert pickle.loads(pickle.dumps(caught.value)).states == caught.value.states
    with pytest.raises(Unreachable, match="x=2, timer=0"):
        crl.realize(room, {"x": 2}, over="reachable")


@pytest.mark.parametrize("do", [crl.Do({"stock": 0}, at=2), {"order": 1}])
def test_only_the_start_can_be_realized(shop, do):
    with pytest.raises(QueryError, match="intervention on the start"):
        crl.realize(shop, do)
