"""`causal-rl evaluate` gives the library's answer from each kind of file."""

import json

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Discrete

import causal_rl as crl
from causal_rl.cli import main
from causal_rl.studies.confounded_logs import STUDY, LogsConfig
from causal_rl.studies.logged_tasks import DOCTOR, ward
from causal_rl.studies.runner import run_study

GRAPH = "health, treat, frail -> next_health -> reward; frail -> treat"
ASKED = ["--policy", "1", "--action", "treat", "--horizon", "10"]


@pytest.fixture(scope="module")
def logs():
    frame = crl.rollout(ward(), DOCTOR, episodes=50, engine="numpy").to_frame(hidden=False)
    frame.attrs.clear()  # As if from a file, which does not say what its policy read.
    return frame


def answer(capsys, *arguments):
    main(["evaluate", *map(str, arguments), "--json"])
    return json.loads(capsys.readouterr().out)


def test_csv_and_parquet(logs, tmp_path, capsys):
    logs.rename(columns=str.title).to_csv(tmp_path / "logs.csv", sep=";")
    logs.to_parquet(tmp_path / "logs.parquet")
    expected = crl.value_from_logs(logs, 1, actions="treat", horizon=10)
    for name in ("logs.csv", "logs.parquet"):
        found = answer(capsys, tmp_path / name, *ASKED)
        assert (found["low"], found["high"]) == pytest.approx(expected.interval)


def test_a_refusal_then_bounds(logs, tmp_path, capsys):
    logs.to_csv(file := tmp_path / "logs.csv", index=False)
    with pytest.raises(SystemExit, match="treat ← frail"):
        answer(capsys, file, *ASKED, "--graph", GRAPH)
    found = answer(capsys, file, *ASKED, "--graph", GRAPH, "--strength", 2, "--out", tmp_path / "bounds.csv")
    assert found["high"] == pytest.approx(crl.bounds(logs, 1, graph=ward(), strength=2).high)
    assert pd.read_csv(tmp_path / "bounds.csv").set_index("strength").high[2] == pytest.approx(found["high"])


def test_a_fault_names_its_line(logs, tmp_path, capsys):
    logs.drop(index=3).to_csv(file := tmp_path / "logs.csv", index=False)
    with pytest.raises(SystemExit, match="Line 5, column `step`: episode 0 skips step 3"):
        answer(capsys, file, *ASKED)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari_keeps_the_last_observation_and_tells_time_outs_from_ends(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    minari = pytest.importorskip("minari")
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations=np.array(seen),
            actions=np.array([0]),
            rewards=[paid],
            terminations=[ends],
            truncations=[not ends],
        )
        for seen, paid, ends in [([0, 1], 1.0, False), ([1, 2], 10.0, True)]
    ]
    minari.create_dataset_from_buffers("toy/logs-v0", episodes, observation_space=Discrete(3), action_space=Discrete(2))
    assert answer(capsys, "toy/logs-v0", "--policy", 0)["mean"] == pytest.approx((11 + 10) / 2)


def test_the_study(tmp_path):
    found = run_study(STUDY, tmp_path, LogsConfig(methods=("confounding", "coverage", "horizon"), seeds=1))[
        "confounding"
    ]
    covers = found[found.measure == "covers"].set_index("case")["mean"]
    assert covers[["naive", "bounds at 2"]].tolist() == [0, 1] and (tmp_path / "bounds.png").exists()
