import json
import os
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pytest

from causal_rl.cli import main
from causal_rl.errors import CausalRLError, FileError
from causal_rl.studies import charts
from causal_rl.studies.intervals import interval, over_seeds, readable
from causal_rl.studies.overrides import with_settings
from causal_rl.studies.runner import run_study, summarise
from causal_rl.studies.sources import digest
from causal_rl.studies.study import Config, Study


def toss(config, method, seed):
    if seed == 13:
        raise RuntimeError("unlucky")
    return [{"coin": "penny", "draw": np.random.default_rng(seed).normal() + (method == "lifted")}]


def means(results):
    return over_seeds(results, ["coin", "method"], ["draw"])


CONFIG = Config(methods=("plain", "lifted"), seeds=3)
COINS = Study(
    "coins",
    CONFIG,
    replace(CONFIG, seeds=1),
    toss,
    tables=lambda results: {"means": means(results)},
    figures=lambda results: {"means": charts.dots(means(results), "coin", {"draw": "draw"})},
)


def test_a_study_writes_its_config_results_tables_and_figures(tmp_path):
    tables = run_study(COINS, tmp_path)
    assert set(os.listdir(tmp_path)) == {"config.json", "runs", "results.csv", "means.csv", "means.png"}
    results, config = pd.read_csv(tmp_path / "results.csv"), json.loads((tmp_path / "config.json").read_text())
    assert list(zip(results["method"], results["seed"], strict=True)) == CONFIG.runs()
    assert results["seed"].min() == config["config"]["first_seed"] == 1000
    assert (config["format"], config["versions"]["numpy"]) == (1, np.__version__)
    assert np.diff(tables["means"]["mean"]) == pytest.approx(1)


def test_a_failure_is_told_at_once_and_stops_no_other_run(tmp_path):
    with pytest.raises(RuntimeError, match="`plain` on seed 13"), pytest.warns(UserWarning, match="unlucky") as notes:
        run_study(COINS, tmp_path, replace(CONFIG, first_seed=12))
    assert len(notes) == 2
    assert summarise(COINS, tmp_path)["means"]["seeds"].tolist() == [2, 2]
    assert pd.read_csv(tmp_path / "results.csv")["seed"].tolist() == [12, 12, 14, 14]


def test_a_folder_of_the_first_format_opens(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "study", tmp_path, dirs_exist_ok=True)
    summarise(COINS, tmp_path)
    draws = pd.read_csv(tmp_path / "results.csv")["draw"]
    assert draws.tolist() == pytest.approx([toss(None, *run)[0]["draw"] for run in COINS.quick.runs()])


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "config.json").write_text('{"format": 2}')
    with pytest.raises(FileError, match="Upgrade"):
        summarise(COINS, tmp_path)


def test_any_name_serves_for_a_method_and_stays_text(tmp_path):
    config = Config(methods=("=1+1", "../a/b", "../A/b", "None", "ε"), seeds=1)
    tables = run_study(replace(COINS, config=config), tmp_path)
    assert tuple(tables["means"]["method"]) == config.methods and len(os.listdir(tmp_path / "runs")) == 5
    assert (tmp_path / "results.csv").read_text().splitlines()[1].startswith("'=1+1,")


CODE = """
import functools
RATE, SEEN = 0.1, []
class Settings:
    width = 3
class Scaled:
    def __init__(self, scale):
        self.scale = scale
    def __call__(self):
        return self.scale
@functools.cache
def helper():
    return RATE + 4
def run(scale, shift=5):
    SEEN.append(scale)
    return [helper() for _ in range(scale)]
code = functools.partial(run, scale=6), Settings, Scaled(7)
"""


@pytest.mark.parametrize("edit", ["0.1", "3", "4", "5", "6", "7"])
@pytest.mark.parametrize("in_a_file", [True, False])
def test_an_edit_changes_the_digest_and_running_does_not(edit, in_a_file, tmp_path):
    def loaded(text):
        (file := tmp_path / f"{len(text)}.py").write_text(text)
        exec(compile(text, file if in_a_file else "<prompt>", "exec"), scope := {"__name__": "own"})
        return scope["code"]

    used = loaded(CODE)
    used[0]()
    assert digest(*used) == digest(*loaded(CODE)) != digest(*loaded(CODE.replace(edit, f"{edit}1")))


def test_a_table_keeps_its_row_labels_and_small_numbers(tmp_path):
    study = replace(COINS, tables=lambda results: {"tiny": results.groupby("method")["draw"].count() * 1e-5})
    assert readable(run_study(study, tmp_path)["tiny"]).values.tolist() == [["lifted", 3e-5], ["plain", 3e-5]]
    with pytest.raises(CausalRLError, match="cannot be called `results`"):
        run_study(replace(COINS, tables=lambda results: {"Results": results.head(1)}), tmp_path)
    assert len(pd.read_csv(tmp_path / "results.csv")) == 6


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (3.0, "a list of dicts"),
        ([{"agent": object()}], "numbers, text"),
        ([{(1, 2): 0}], "keys must be"),
        ([{"seed": 1}], "other names"),
    ],
)
def test_rows_that_cannot_be_stored_are_refused(tmp_path, rows, message):
    with pytest.raises(CausalRLError, match=message), pytest.warns(UserWarning):
        run_study(replace(COINS, run=lambda *_: rows), tmp_path)


@pytest.mark.parametrize("other", [None, "[]", "{"])
def test_other_results_are_never_overwritten(tmp_path, other):
    run_study(COINS, tmp_path)
    run_study(COINS, tmp_path)
    before = (tmp_path / "results.csv").read_text()
    if other:
        (tmp_path / "config.json").write_text(other)
    with pytest.raises(FileError, match="another study or config"):
        run_study(COINS, tmp_path, COINS.quick)
    assert (tmp_path / "results.csv").read_text() == before


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seeds": 0}, "seeds must be"),
        ({"first_seed": -1}, "first_seed must be"),
        ({"methods": ("plane",)}, "Did you mean `plain`"),
        ({"methods": ("plain", "plain")}, "each named once"),
        ({"methods": ()}, "one or more"),
    ],
)
def test_a_bad_config_is_refused_before_anything_is_written(tmp_path, changes, message):
    with pytest.raises(CausalRLError, match=message):
        run_study(COINS, tmp_path / "out", replace(CONFIG, **changes))
    assert not (tmp_path / "out").exists()


def test_the_command_passes_its_options_on(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("causal_rl.cli.studies.load_study", lambda name: COINS)
    main(["study", "coins", "--out", str(tmp_path), "--quick", "--first-seed", "0", "--method", "lifted"])
    assert pd.read_csv(tmp_path / "results.csv")[["method", "seed"]].values.tolist() == [["lifted", 0]]
    assert "penny" in capsys.readouterr().out


def test_each_resumable_run_has_a_folder_of_its_own(tmp_path):
    study = replace(COINS, resumable=lambda *run: [row | {"folder": run[3]} for row in toss(*run[:3])])
    run_study(study, tmp_path, COINS.quick)
    folders = pd.read_csv(tmp_path / "results.csv")["folder"].tolist()
    assert [name[:-9] for name in folders] == [f"{tmp_path}/checkpoints/{name}-1000" for name in CONFIG.methods]


@dataclass(frozen=True)
class Mint:
    bias: float = 0.5
    polished: bool = False


@dataclass(frozen=True, kw_only=True)
class Purse(Config):
    mint: Mint = Mint()
    side: Literal["heads", "tails"] | None = "heads"
    coins: tuple[tuple[str, int], ...] = ()


def test_settings_are_read_by_their_fields_types():
    settings = ["first-seed=2e3", "methods=a, b", "mint.bias=1e-2", "mint.polished=True", "side=none"]
    changed = with_settings(Purse(methods=()), [*settings, 'coins=[["penny", 3]]'])
    mint = Mint(0.01, True)
    assert changed == Purse(methods=("a", "b"), first_seed=2000, mint=mint, side=None, coins=(("penny", 3),))
    assert type(changed.first_seed) is int


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("seeds", "has no `=`"),
        ("mint.bais=1", "Did you mean `mint.bias`"),
        ("seeds=1.5", "takes a whole number"),
        ("mint.bias=nan", "takes a number"),
        ("mint.polished=2", "true or false"),
        ("side=edge", "one of heads, tails or none"),
        ('coins=[["penny"]]', "takes a list"),
    ],
)
def test_a_bad_setting_is_refused(setting, message):
    with pytest.raises(CausalRLError, match=message):
        with_settings(Purse(methods=()), [setting])


def test_the_command_sets_any_field(tmp_path, monkeypatch):
    monkeypatch.setattr("causal_rl.cli.studies.load_study", lambda name: COINS)
    main(["study", "coins", "--out", str(tmp_path), "--set", "seeds=2", "--set", "methods=plain", "--workers", "1"])
    assert pd.read_csv(tmp_path / "results.csv")["method"].tolist() == ["plain", "plain"]


def test_the_command_names_the_nearest_study(tmp_path):
    with pytest.raises(SystemExit, match="Did you mean `mountain-car`"):
        main(["study", "mountaincar", "--out", str(tmp_path)])


def test_intervals_match_the_tables():
    assert interval(np.array([1.0] * 8 + [0.0] * 2), share=True) == pytest.approx((0.8, 0.4902, 0.9433), abs=1e-4)
    assert interval(np.array([2.0, 3.0, 4.0])) == pytest.approx((3, 3 - 4.3027 / 3**0.5, 3 + 4.3027 / 3**0.5), abs=1e-3)
    assert interval(np.array([0.1, 0.9])) == pytest.approx((0.5, 0.5 - 12.7062 * 0.4, 0.5 + 12.7062 * 0.4), abs=1e-3)


def test_only_a_column_of_truths_is_taken_for_a_share():
    results = pd.DataFrame({"method": [*"aaabbb"], "seed": [0, 1, 2] * 2, "won": False, "error": [0, 0, 0, 2, 3, 4]})
    highs = over_seeds(results, ["method"], ["won", "error"]).query("method == 'a'")["high"]
    assert highs.tolist() == pytest.approx([0.5615, 0], abs=1e-4)


def test_a_seed_counts_once_however_many_rows_it_has():
    results = pd.DataFrame({"method": "a", "seed": [0, 0, 0, 1, 2], "score": [1, 2, 3, 8, None]})
    assert over_seeds(results, ["method"], ["score"])[["mean", "seeds"]].values.tolist() == [[5, 2]]


def test_a_readable_table_has_a_column_for_each_measure():
    results = pd.DataFrame({"method": "a", "seed": range(3), "score": [2, 3, 4], "rare": [0.5, None, None]})
    table = readable(over_seeds(results, ["method"], ["score", "rare"]))
    assert table.to_dict("records") == [{"method": "a", "score": "3.0 (0.5, 5.5)", "rare": "0.50"}]
