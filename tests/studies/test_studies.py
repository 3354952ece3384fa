"""Each study at its smallest, with the training cut short."""

from dataclasses import replace

import pandas as pd
import pytest

from causal_rl.studies import load_study
from causal_rl.studies.runner import run_study
from tests.brief_training import brief_training


@pytest.fixture(autouse=True)
def very_brief_training():
    with brief_training(0.02):
        yield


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


@pytest.mark.parametrize("name", ["mask-suite", "mask-unseen"])
def test_the_suites_set_every_method_beside_the_references(name, tmp_path):
    study = load_study(name)
    config = replace(study.quick, confused=study.quick.families, fewer_queries=(20,), evaluations=3)
    tables = run_study(study, tmp_path, config)
    assert list(tables["returns"])[1:4] == ["expert", "plain clone", "clone of the causes"]
    assert len(tables["returns"].dropna(axis=1).columns) == 9
    means, gains = tables["returns"].iloc[0], tables["gains"].set_index("policy")["gain"]
    assert gains.to_dict() == pytest.approx((means[gains.index] - means["plain clone"]).to_dict())
    assert {"DAgger, 20", "ours, with the expert, 60"} < set(tables["queries"])
    assert tables["calibration"]["features"].sum() == 2 * pd.read_csv(tmp_path / "results.csv")["features"].max()
    assert (tmp_path / "gains.png").exists()


@pytest.mark.parametrize("method", ["de_haan", "posterior"])
def test_a_run_depends_on_its_arguments_alone(method):
    study = load_study("mask-scaling")
    config = replace(study.quick, cases=(("cartpole", 8),), episodes=3, evaluations=1)
    first, again = (pd.DataFrame(study.run(config, method, 5)).drop(columns="seconds") for _ in range(2))
    pd.testing.assert_frame_equal(first, again)
