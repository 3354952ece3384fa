"""Answers that were published or worked out elsewhere, and faults that users of other libraries have reported."""

import itertools

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.envs import restock

EMPTY = {"stock": 0}
SHOP = [
    ({}, 94.672123, 6),
    ({"do": EMPTY}, 89.896621, 6),
    ({"given": EMPTY}, 82.654996, 6),
    ({"do": EMPTY, "horizon": 20, "discount": 1}, 89.845789, 6),
    ({"given": EMPTY, "horizon": 20, "discount": 1}, 81.064958, 6),
    ({"do": {"order": 5}}, 94.017097, 6),
    ({"do": crl.Do(EMPTY, at=3)}, 91.227, 3),
    ({"given": crl.Given(EMPTY, at=3)}, 93.117, 3),
]


@pytest.mark.parametrize(("question", "answer", "digits"), SHOP)
def test_the_shop(shop, question, answer, digits):
    exact = crl.value(shop, restock, **question)
    assert exact.exact and round(exact.mean, digits) == answer
    simulated = crl.value(shop, restock, method="simulate", **question)
    assert not simulated.exact and abs(simulated.mean - answer) < 4 * simulated.stderr < 2.5


def test_the_shops_optimum(shop):
    best = crl.solve(shop)
    assert round(best.value.mean, 6) == round(crl.value(shop, best).mean, 6) == 95.062876
    assert round(crl.value(shop, best, do=EMPTY).mean, 6) == 90.264293
    assert round(crl.solve(shop, do=EMPTY).value.mean, 6) == 90.264293


@pytest.mark.parametrize(
    ("name", "discount", "answer", "digits"),
    [
        ("FrozenLake-v1", 0.99, 0.542026, 6),
        ("FrozenLake8x8-v1", 0.99, 0.414640, 6),
        ("CliffWalking-v1", 1, -13, 6),
        ("CliffWalking-v1", 0.9, -7.458, 3),
    ],
)
def test_toy_text(name, discount, answer, digits):
    model = crl.from_gymnasium(gymnasium.make(name), discount=discount)
    best = crl.solve(model)
    assert round(best.value.mean, digits) == round(crl.value(model, best).mean, digits) == answer


def test_sutton_and_bartos_gridworld(data):
    model, book = crl.envs.sutton_barto(), pd.read_csv(data / "sutton_barto_gridworld.csv")
    best, wander = crl.solve(model), crl.Categorical([0.25] * 4)
    assert len(book) == 25
    for row, col, v_random, v_star in book.itertuples(index=False):
        assert round(crl.value(model, wander, do={"row": row, "col": col}).mean, 1) == v_random
        assert round(best.v[row, col], 1) == v_star


def test_icu_sepsis(data):
    arrays = np.load(data / "icu_sepsis" / "dynamics.npz")
    model = crl.from_arrays(arrays["tx_mat"], arrays["r_mat"], initial=arrays["d_0"], terminal=[713, 714, 715])
    assert round(crl.value(model, np.full((716, 25), 1 / 25)).mean, 4) == 0.7801
    assert round(crl.value(model, arrays["expert_policy"]).mean, 4) == 0.7818
    assert round(crl.solve(model).value.mean, 4) == 0.8751


def test_the_regimes_of_a_two_stage_trial(data):
    patients = pd.read_csv(data / "codiacs" / "codiacs.csv")
    responds = patients.groupby("A1").O2.mean().to_numpy()
    outcome = patients.groupby(["A1", "O2", "A2"]).Y.mean().to_numpy().reshape(2, 2, 2)
    model = crl.CausalMDP(
        state={"stage": Discrete(2), "first": Discrete(2), "response": Discrete(2)},
        action={"treatment": Discrete(2)},
        initial={"stage": 0, "first": 0, "response": 0},
        step={
            "next_stage": 1,
            "next_first": lambda treatment: treatment,
            "next_response": crl.Bernoulli(lambda treatment: responds[treatment]),
            "reward": lambda stage, first, response, treatment: stage * outcome[first, response, treatment],
            "terminated": lambda stage: stage,
        },
    )
    found = [
        crl.value(model, lambda response, then=then: then[response], do={"treatment": first}).mean
        for first, *then in itertools.product(range(2), repeat=3)
    ]
    assert np.round(found, 2).tolist() == [6.27, 3.33, 10.69, 7.76, 15.45, 9.46, 14.23, 8.24]


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_a_target_may_be_the_parent_of_another(counter, method):
    model = counter(A=crl.Bernoulli(0.3), B=crl.Bernoulli(lambda A: 0.2 * A), C=crl.Bernoulli(lambda A, B: (A + B) / 2))
    assert crl.distribution(model, 0, "C", do={"A": 1, "B": 1}, method=method).values.tolist() == [1]


@pytest.mark.parametrize("method", ["exact", "simulate"])
def test_do_does_not_leak_upstream(counter, method):
    model = counter(A=crl.Bernoulli(0.123), B=crl.Bernoulli(0.1), C=lambda A, B: A | B)
    forced = crl.distribution(model, 0, "A", do={"C": 1}, method=method)
    seen = crl.distribution(model, 0, "A", given={"C": 1}, method=method)
    assert abs(forced[1] - 0.123) <= 4 * forced.stderr + 1e-12
    assert abs(seen[1] - 0.123 / (1 - 0.877 * 0.9)) <= 4 * seen.stderr + 1e-12


def test_evidence_of_tiny_probability_has_an_exact_answer(counter):
    model = counter(coin=crl.Bernoulli(0.2), luck=lambda coin: coin, reward=lambda luck: luck)
    assert crl.value(model, 0, given=crl.Given({"luck": 1}, range(20)), horizon=30, discount=1).mean == pytest.approx(
        22
    )


def test_value_iteration_does_not_stop_early():
    by_action = np.array([[[0.5, 0.5], [0.8, 0.2]], [[0, 1], [0.1, 0.9]]])
    model = crl.from_arrays(by_action.transpose(1, 0, 2), [[5, 10], [-1, 2]], discount=0.99)
    assert crl.solve(model).v.round(4).tolist() == [392.2991, 386.1607]


@pytest.mark.parametrize("discount", [0.0, 0.9, 1.0])
def test_zero_rewards_have_zero_value(discount):
    model = crl.from_arrays(np.full((3, 2, 3), 1 / 3), np.zeros((3, 2)), discount=discount)
    assert not crl.solve(model).v.any()
    assert crl.value(model, 0).mean == 0 == crl.value(model, 0, method="simulate", horizon=5, episodes=10).mean
