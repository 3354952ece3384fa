"""A feature is flagged if its mechanism changes, and not because another policy visits other states."""

import numpy as np
import pytest

from causal_rl.imitation.shifts import Transitions, shifts


def walk(policy, extra, seed, steps=1500):
    rng, rows, actions, position = np.random.default_rng(seed), [], [], 0.0
    for _ in range(steps):
        actions.append([policy(position, rng)])
        rows.append([position, rng.normal(), extra(actions[-1][0], rng)])
        position = 0.9 * position + 0.3 * actions[-1][0] + 0.2 * rng.normal()
    return Transitions.of(np.array(rows), np.array(actions), np.zeros(steps), steps)


def expert(position, rng):
    return np.tanh(3 * position)


def learner(position, rng):
    return rng.uniform(0, 2)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("shown", "tried", "level"),
    [
        (lambda action, rng: rng.normal(), lambda action, rng: rng.normal(), 0),
        (lambda action, rng: action, lambda action, rng: rng.uniform(-1, 1), 2),
        (lambda action, rng: rng.normal(), lambda action, rng: 0.0, 2),
    ],
    ids=["stable", "follows the expert", "frozen"],
)
def test_only_a_changed_mechanism_is_flagged(shown, tried, level, seed):
    found = shifts(walk(expert, shown, seed), walk(learner, tried, seed + 10), np.arange(3), np.arange(3))
    assert found.tolist() == [0, 0, level]


def test_too_few_steps_test_nothing():
    shown, tried = (walk(expert, lambda action, rng: action, 0, steps) for steps in (500, 5))
    assert shifts(shown, tried, np.arange(3), np.arange(3)).tolist() == [-1] * 3


def test_moves_on_a_grid_are_no_shift_though_no_line_fits_them():
    def ring(chance, seed):
        actions = np.random.default_rng(seed).random(1500) < chance
        cells = np.eye(5)[np.append(0, np.where(actions, 1, -1).cumsum()[:-1]) % 5]
        return Transitions.of(cells, 1.0 * actions[:, None], np.zeros(1500), 1500)

    assert shifts(ring(0.95, 0), ring(0.2, 1), np.arange(5), np.arange(5)).tolist() == [0] * 5
