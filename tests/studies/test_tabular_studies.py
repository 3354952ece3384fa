"""The tabular studies at their smallest, and the measure that they share."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import causal_rl as crl
from causal_rl.exploration.tabular import runs
from causal_rl.studies import load_study
from causal_rl.studies.allocation import headroom
from causal_rl.studies.convergence import Case, settle
from causal_rl.studies.intervals import median_interval
from causal_rl.studies.runner import run_study


@pytest.fixture(autouse=True)
def no_kernels(monkeypatch):
    """These runs are too short to repay compiling one."""
    monkeypatch.setattr(runs, "kernel_for", lambda model: None)


def brief(name, folder, **changes):
    study = load_study(name)
    return run_study(study, folder, replace(study.quick, **{"hold": 1.1, "cutoff": 2} | changes))


def test_two_goals(tmp_path):
    steps = brief("two-goals", tmp_path, methods=("targeting", "epsilon_greedy"), episodes=(2,))["steps"]
    assert steps["settled"].tolist() == [1, 0] and 1 < steps["over_bound"][0] < 1.3
    assert {path.stem for path in tmp_path.glob("*.png")} == {"error", "values"}


def test_one_goal(tmp_path):
    scores = brief("one-goal", tmp_path, methods=("targeting",), episodes=(12,))["episodes"].set_index("measure")
    assert scores["mean"]["test"] == 1 and 0 < scores["mean"]["train"] < 1


def test_hard_mdp(tmp_path):
    regret = brief("hard-mdp", tmp_path, methods=("targeting", "delayed_q"), depths=(7,), steps=2000)["regret"]
    assert regret["mean"].tolist() == pytest.approx([0, 0.45])


def test_noisy_goals(tmp_path):
    assert brief("noisy-goals", tmp_path, methods=("targeting",), cases=("slippery, γ = 0.99",))["steps"]["settled"][0]


class Scripted:
    """A case whose error is low from step 1,000, but for a relapse from 2,000 to 5,000."""

    threshold = 0.5

    def error(self, run, steps):
        return float(steps < 1000 or 2000 <= steps < 5000)


@pytest.mark.parametrize(("hold", "cutoff", "expected"), [(1.5, 1e4, 1000), (3, 1e4, 5000), (3, 4900, np.inf)])
def test_an_error_must_stay_low(hold, cutoff, expected):
    assert settle(Scripted(), lambda: None, hold, cutoff)[0] == pytest.approx(expected, rel=0.007)


def test_a_medians_interval_is_between_order_statistics():
    assert median_interval(np.arange(1.0, 21)) == (10.5, 6, 15, 20)


def test_the_headroom_of_a_bandit_with_one_noisy_arm():
    """A fair coin has sd ½, and |z| has the median 0.674. Even coverage wastes half of its steps on the sure arm."""
    moves, rewards = np.zeros((2, 3, 2, 3))
    moves[:, 0, 1], moves[:, 1, 1:], rewards[0, 1, 2] = 1, 0.5, 1
    moves[1:] = np.eye(3)[0]
    make = partial(crl.from_arrays, moves, rewards, initial=0, terminal=[1, 2], discount=0.0)
    found = headroom(Case("bandit", make, 0.05))
    assert found == pytest.approx({"even": 2 * 6.74**2, "informed": 6.74**2}, rel=0.15)
