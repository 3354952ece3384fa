import json
from dataclasses import replace

import pandas as pd
import pytest
from scipy import stats

from causal_rl.cli import main
from causal_rl.envs.minigrid_levels import MiniGridLevels
from causal_rl.errors import CausalRLError
from causal_rl.exploration.ppo import PPO
from causal_rl.studies import load_study, procgen
from causal_rl.studies.overrides import with_settings
from causal_rl.studies.replay_summary import tables

TINY = ["seeds=1", "steps=192", "copies=4", "ppo.rollout_steps=16", "train_levels=3", "held_out_levels=2"]
TINY += ["ppo.epochs=1", "ppo.minibatches=1", "evaluations=3", "encoder=small"]


def test_a_sweep_runs_from_the_command_line(tmp_path, monkeypatch, capsys):
    """MiniGrid stands in for the games, which may not be installed."""
    monkeypatch.setattr(procgen, "ProcGenLevels", lambda game, copies, difficulty: MiniGridLevels("rooms-1-4", copies))
    monkeypatch.setattr(procgen, "STUDY", replace(procgen.STUDY, require=None))
    settings = [*TINY, "games=heist", "methods=plr,target_then_execute", "sweep=staleness", "values=0.2,0.4"]
    main(["study", "procgen", "--out", str(tmp_path), "--workers=1", *(f"--set={setting}" for setting in settings)])
    swept = [f"target_then_execute, staleness {value}" for value in (0.2, 0.4)]
    results = pd.read_csv(tmp_path / "results.csv")
    assert results["sampler"].unique().tolist() == ["plr", *swept]
    assert results["steps"].tolist() == [0, 64, 128, 192] * 3
    samplers = [
        json.loads(path.read_text())["sampler"] for path in sorted(tmp_path.glob("checkpoints/*/heist-*/*.json"))
    ]
    mixtures = [(sampler["temperature"], sampler["staleness"], sampler["exploration"]) for sampler in samplers]
    assert mixtures == [(0.1, 0.1, 0), (0.08, 0.2, 0.05), (0.08, 0.4, 0.05)]
    assert swept[1] in capsys.readouterr().out and (tmp_path / "held_out.png").exists()


def test_a_run_read_back_from_its_checkpoint_gives_the_same_rows(tmp_path, monkeypatch):
    study = load_study("levels")
    config = with_settings(study.config, [*TINY, "games=rooms-1-4"])
    rows = study.run(config, "target_then_execute", 5)
    assert study.resumable(config, "target_then_execute", 5, tmp_path) == rows
    monkeypatch.delattr(PPO, "_update")
    assert study.resumable(config, "target_then_execute", 5, tmp_path) == rows


def test_leads_are_paired_by_seed_and_may_reach_below_zero():
    curves = {"uniform": lambda seed: [0, seed, 9, 5], "plr": lambda seed: [0, seed + 0.1 * seed**2, 9, 3 + seed]}
    results = pd.DataFrame(
        {"game": "maze", "sampler": sampler, "seed": seed, "steps": 10 * part, "held_out": score}
        for sampler, curve in curves.items()
        for seed in range(3)
        for part, score in enumerate(curve(seed))
    )
    leads = tables(results)["leads"].set_index("measure")
    expected = stats.ttest_1samp([0, 0.1, 0.4], 0).confidence_interval()
    assert leads.loc["early", ["low", "high"]].tolist() == pytest.approx(list(expected)) and expected.low < 0
    assert leads.loc["late", "mean"] == -1


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("games=maize", "Did you mean `maze`"),
        ("games=maze,maze", "each named once"),
        ("values=0.1", "those of a sweep"),
        ("sweep=exploration values=2", "exploration must be"),
        ("sweep=exploration values=0.1,0.1", "each named once"),
        ("plr.exploration=0.1", "no use for"),
        ("steps=0", "steps must be"),
    ],
)
def test_a_bad_config_is_refused_as_it_is_made(setting, message):
    with pytest.raises(CausalRLError, match=message):
        with_settings(load_study("procgen").config, setting.split())
