"""Each study at its smallest, with the training cut short."""

from dataclasses import replace

import pandas as pd
import pytest

from causal_rl.imitation import cloning
from causal_rl.studies import load_study
from causal_rl.studies.runner import run_study


@pytest.fixture(autouse=True)
def brief_training(monkeypatch):
    train = cloning.train

    def briefly(*arguments):
        return train(*(replace(item, steps=30) if isinstance(item, cloning.Schedule) else item for item in arguments))

    monkeypatch.setattr(cloning, "train", briefly)


def test_mountain_car(tmp_path):
    study = load_study("mountain-car")
    config = replace(study.quick, episodes=2, evaluations=1, velocities=(0.06,), starts=("direct", "demonstrated"))
    starts = run_study(study, tmp_path, config)["starts"]
    assert {path.stem for path in tmp_path.glob("*.png")} == {"confusion", "discovery", "de_haan_map", "posterior_map"}
    assert set(pd.read_csv(tmp_path / "results.csv")["method"]) == set(study.config.methods)
    blind = starts.query("method == 'de_haan_map' and states == 'too near' and start == 'direct'")
    assert blind.set_index("measure")["mean"].to_dict() == {"right": 0, "undetermined": 1, "steps": 4}
    gains = starts.query("method == 'de_haan_map' and states == 'too near' and start == 'demonstrated'")
    means = gains.set_index("measure")["mean"]
    assert means["points_over_direct"] == 100 * means["right"]


def test_mask_scaling(tmp_path):
    study = load_study("mask-scaling")
    tables = run_study(study, tmp_path, replace(study.quick, cases=(("pendulum", 8),), episodes=2, evaluations=1))
    assert {path.stem for path in tmp_path.glob("*.png")} == {"right", "masks"}
    assert pd.read_csv(tmp_path / "results.csv")["episodes"].tolist() == [0, 1, 2] * 3
    assert tables["cost"]["method"].tolist() == ["de_haan", "de_haan_standardised", "posterior"]


@pytest.mark.parametrize("method", ["de_haan", "posterior"])
def test_a_run_depends_on_its_arguments_alone(method):
    study = load_study("mask-scaling")
    config = replace(study.quick, cases=(("cartpole", 8),), episodes=3, evaluations=1)
    first, again = (pd.DataFrame(study.run(config, method, 5)).drop(columns="seconds") for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
