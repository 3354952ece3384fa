"""The studies of Theorems 2 and 3, at their smallest."""

from dataclasses import replace

import numpy as np
import pytest

from causal_rl.studies import information_gain, linear_coverage
from causal_rl.studies.rooms import room
from causal_rl.studies.runner import run_study


def test_a_rooms_moves_are_those_of_its_model():
    place = room(*information_gain.CORRIDOR)
    np.testing.assert_array_equal(place.q[1:], place.q.max(axis=1)[place.following][1:] - 1)


def test_linear_coverage(tmp_path):
    config = replace(linear_coverage.QUICK, seeds=1, steps=(500, 1500))
    means = run_study(linear_coverage.STUDY, tmp_path, config)["coverage"].set_index(["measure", "method"])["mean"]
    assert [method for method, refused in means["refused"].items() if refused] == ["on_policy", "singular_starts"]
    assert means["shifted_error", "on_policy"] > 900 and means["shifted_error_on_data", "on_policy"] < 2
    assert (tmp_path / "errors.png").exists()


def test_the_most_uncertain_pair_is_the_most_informative_only_under_equal_noise():
    rows = information_gain.run(replace(information_gain.QUICK, steps=(3000,)), "entropy", 0)
    picks = {row["case"]: row["best_picks"] for row in rows}
    assert picks["as assumed"] == picks["uneven travel"] == 1 > picks["uneven noise"]
    assert np.mean([row["coverage"] for row in rows]) == pytest.approx(0.95, abs=4 * (0.0475 / 420) ** 0.5)
