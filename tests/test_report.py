import json
import math
import re
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from causal_rl.cli import main
from causal_rl.errors import QueryError
from causal_rl.report import write_report
from causal_rl.report.findings import Claim, Finding, Measurement, by_seed
from causal_rl.report.paper import PAPER
from causal_rl.studies import STUDIES, load_study, reproduction
from causal_rl.studies.runner import run_study
from causal_rl.studies.study import Config, Study


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, text):
        self.text += text


def verdicts(findings):
    return {finding.claim.source: finding.verdict for finding in findings}


@pytest.fixture(scope="module")
def coverage(tmp_path_factory):
    folder, study = tmp_path_factory.mktemp("results"), load_study("linear-coverage")
    config = replace(
        study.config, methods=("on_policy", "one_target", "singular_starts", "even_starts"), steps=(500, 2000)
    )
    run_study(study, folder / "coverage", config)
    return folder


def test_every_figure_table_and_theorem_is_there():
    sources = " ".join(claim.source for claim in PAPER).replace("Figures 6 and 8", "Figure 6 Figure 8")
    counts = {"Figure": 12, "Table": 1, "Theorem": 3, "Observation": 3, "Lemma": 1}
    wanted = {f"{kind} {number + 1}" for kind, count in counts.items() for number in range(count)}
    assert wanted <= set(re.findall(r"\w+ \d+", sources))
    assert {claim.study for claim in PAPER if claim.measure} <= set(STUDIES)


def test_verdicts_come_from_the_runs_and_the_page_needs_no_other_file(coverage):
    found = verdicts(write_report(coverage))
    assert [found[source] for source in ("Observation 2", "Theorem 2", "Lemma 1", "Figure 5", "Figure 1")] == [
        *("Reproduces", "Does not reproduce", "Reproduces", "Not run", "Nothing to test")
    ]
    page = Page(coverage / "index.html")
    assert "80 of 80 runs" in page.text and "own steps" in page.text and "script" not in page.tags
    assert {address[:10] for address in page.addresses} == {"data:,", "data:image", "#coverage"}


def test_other_numbers_give_another_verdict_and_too_few_give_none(coverage, tmp_path):
    shutil.copytree(coverage, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.glob("coverage/runs/singular*"):
        record = json.loads(file.read_text())
        file.write_text(json.dumps(record | {"rows": [row | {"causal_error": 0.1} for row in record["rows"]]}))
    for file in sorted(tmp_path.glob("coverage/runs/on_policy*"))[4:]:
        file.unlink()
    found = verdicts(write_report(tmp_path))
    assert (found["Theorem 2"], found["Observation 2"]) == ("Reproduces", "Undecided")
    assert "64 of 80 runs" in Page(tmp_path / "index.html").text


@pytest.mark.parametrize(
    ("intervals", "verdict"),
    [
        ([(1, 2), (0.1, 3)], "Reproduces"),
        ([(1, 2), (-1, 1)], "Undecided"),
        ([(1, 2), (-2, -1)], "In part"),
        ([(0, 0), (-1, 1)], "Does not reproduce"),
        ([], "Not run"),
    ],
)
def test_a_verdict_needs_whole_intervals(intervals, verdict):
    items = [Measurement("", (low + high) / 2, low, high, 10, above=0) for low, high in intervals]
    context = Measurement("", -9, -10, -8, 10)
    assert Finding(Claim("", "", measure=list), (*items, context)).verdict == verdict


def test_rows_are_picked_by_value_or_by_the_largest():
    results = pd.DataFrame({"seed": [0, 0, 1, 1], "method": [*"aaab"], "steps": [1, 2, 2, 3], "error": [9, 1, 2, 7]})
    assert by_seed(results, "error", method="a", steps=max).to_dict() == {0: 1, 1: 2}
    assert by_seed(results, "absent", method="a").empty


@pytest.mark.parametrize("claim", [claim for claim in PAPER if claim.measure], ids=lambda claim: claim.source)
def test_results_without_the_methods_of_a_claim_leave_it_not_run(claim):
    curve = {"game": "maze", "sampler": "other", "steps": [0, 1, 3], "held_out": 1.0}
    results = pd.DataFrame({"method": "other", "seed": 0} | curve)
    assert Finding(claim, tuple(claim.measure(results))).verdict == "Not run"


@pytest.mark.parametrize("games", [1, 16])
def test_leads_and_sweeps_are_paired_by_seed(games):
    def results(returns):
        rows = [
            {"method": name.split(",")[0], "sampler": name, "seed": seed, "game": game, "steps": steps}
            | {"held_out": (game + 1) * (value + 0.1 * seed + 0.001 * math.sin(seed + value))}
            for name, curve in returns.items()
            for steps, value in zip((1, 3), curve, strict=True)
            for seed, game in np.ndindex(6, games)
        ]
        return pd.DataFrame(rows)

    def judged(source, returns):
        return [
            Finding(claim, tuple(claim.measure(results(returns)))).verdict for claim in PAPER if claim.source == source
        ]

    baselines = {"uniform": (2, 4), "plr": (1, 5)}
    assert judged("Figures 6 and 8", baselines | {"target_then_execute": (1.9, 5)}) == ["Reproduces", "Reproduces"]
    assert judged("Figures 6 and 8", baselines | {"target_then_execute": (1.5, 5)}) == ["Reproduces", "In part"]
    for late, verdict in ((4.5, "Reproduces"), (9, "Does not reproduce")):
        assert judged("Figure 9", {"target_then_execute, a": (1, 4), "target_then_execute, b": (1, late)}) == [verdict]


def test_changes_that_cancel_over_games_are_not_robustness_and_a_missing_baseline_is_not_beaten():
    claims = {claim.source: claim for claim in PAPER}
    swings = pd.DataFrame(
        {"method": "target_then_execute", "seed": seed, "game": game, "sampler": value, "steps": 1}
        | {"held_out": 1 + 0.9 * (-1) ** (game + value)}
        for seed, game, value in np.ndindex(6, 4, 2)
    )
    met = pd.DataFrame({"method": ["targeting", "epsilon_0.01"] * 6, "seed": np.arange(12) // 2, "steps": 1})
    cases = [
        ("Figure 9", swings),
        ("Figure 9", swings.query("sampler == 0")),
        ("Figure 5", met.assign(encounters=[9, 1] * 6)),
    ]
    found = [Finding(claims[source], tuple(claims[source].measure(results))).verdict for source, results in cases]
    assert found == ["Does not reproduce", "Not run", "Not run"]


def test_quick_settings_decide_nothing_and_other_folders_are_passed_over(tmp_path):
    study = load_study("linear-coverage")
    run_study(study, tmp_path / "quick", replace(study.quick, methods=("even_starts",), seeds=6))
    (tmp_path / "tensorboard" / "runs").mkdir(parents=True)
    (tmp_path / "quick" / "empty.csv").write_text("\n")
    lemma = next(finding for finding in write_report(tmp_path) if finding.claim.source == "Lemma 1")
    assert lemma.measurements[0].holds and "A quick run decides nothing" in Page(tmp_path / "index.html").text
    assert replace(lemma, measurements=lemma.measurements[:1]).verdict == "Undecided"


def test_a_users_text_stays_text(tmp_path):
    markup = "<script>alert(1)</script>"
    config = Config(methods=(markup,), seeds=1)
    study = Study(markup, config, config, lambda *_: [{markup: 1}], lambda results: {"<b>": results}, lambda _: {})
    run_study(study, tmp_path)
    assert write_report(tmp_path) == []
    page = Page(tmp_path / "index.html")
    assert page.text.count(markup) >= 3 and not {"script", "b"} & page.tags


def test_reproduce_leaves_out_what_lacks_an_extra_and_reports_the_rest(tmp_path, monkeypatch, capsys):
    def lacking():
        raise QueryError("It needs an extra.")

    studies = {
        "options": load_study("options"),
        "lacking": replace(load_study("options"), name="lacking", require=lacking),
    }
    monkeypatch.setattr(reproduction, "STUDIES", tuple(studies))
    monkeypatch.setattr(reproduction, "load_study", studies.get)
    with pytest.raises(SystemExit, match="needs an extra"):
        main(["reproduce", "--out", str(tmp_path), "--only", "lacking"])
    main(["reproduce", "--out", str(tmp_path), "--quick", "--workers", "1"])
    printed = capsys.readouterr()
    assert "`lacking` is left out" in printed.err and re.search(r"Theorem 1 +Undecided", printed.out)
    assert {path.name for path in tmp_path.iterdir()} == {"options", "index.html"}
    gaps = pd.read_csv(tmp_path / "options" / "agreement.csv").query("measure == 'gap'")["mean"]
    assert np.all(gaps.abs() < [1e-8, 0.05])


def test_an_empty_folder_says_how_to_fill_it(tmp_path):
    with pytest.raises(SystemExit, match="causal-rl reproduce --out"):
        main(["report", str(tmp_path)])
