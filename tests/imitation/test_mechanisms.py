import numpy as np
import pytest

from causal_rl.imitation.mechanisms import Steps, echoes, follows_action, lost_predictability, persists


def drifting(random, rows=1000):
    values = np.zeros(rows)
    for row in range(1, rows):
        values[row] = 0.95 * values[row - 1] + random.normal()
    return values


def steps(features, actions):
    return Steps(np.column_stack(features), np.eye(2)[actions], np.zeros(len(actions), int))


def test_each_kind_of_feature_is_told_apart():
    random = np.random.default_rng(0)
    state, noise = drifting(random), random.normal(size=1000)
    actions = (state > 0).astype(int)
    shown = steps(
        [state, 7 - 2.0 * np.roll(actions, 2), np.roll(actions, 1) + noise / 3, actions, noise, 0 * noise], actions
    )
    assert echoes(shown).tolist() == [False, True, True, False, False, False]
    assert follows_action(shown).tolist() == [True, True, True, True, False, False]
    assert persists(shown)[[0, 4, 5]].tolist() == [True, False, False]


def test_a_leak_loses_its_meaning_and_the_state_does_not():
    random = np.random.default_rng(1)
    before, after, coins = drifting(random), 3 * drifting(random), random.integers(2, size=(2, 1000))
    shown = steps([before, before > 0], (before > 0).astype(int))
    lost = lost_predictability(shown, steps([after, coins[0]], coins[1]), np.arange(2))
    assert lost[:, 0].max() < 0 and lost[:, 1].min() > 0.1
    assert np.isnan(lost_predictability(shown, steps([after[:9], coins[0, :9]], coins[1, :9]), np.arange(2))).all()


def test_a_reversed_relation_implicates_both_sides():
    before, after = np.random.default_rng(2).normal(size=(2, 1000))
    shown, tried = steps([before, before > 0], 1 * (before > 0)), steps([after, after < 0], 1 * (after < 0))
    from_past, from_each_other = lost_predictability(shown, tried, np.arange(2))
    assert from_past.max() < 0.03
    assert from_each_other == pytest.approx(2 / np.pi, abs=0.06)
