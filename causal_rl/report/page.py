"""Reads a folder of results, and writes a page that needs no other file."""

import base64
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from causal_rl.errors import FileError
from causal_rl.report.findings import FEWEST_SEEDS, Claim, Finding
from causal_rl.report.paper import PAPER
from causal_rl.storage import write_whole
from causal_rl.studies import STUDIES
from causal_rl.studies.folders import Folder, results_of
from causal_rl.studies.intervals import readable
from causal_rl.studies.study import Row

MOST_ROWS = 200


def write_report(folder: str | Path) -> list[Finding]:
    """Write ``folder``/index.html, from the studies in the folder or the one that it is, and return the findings."""
    sections = [Section(Folder.open(path)) for path in _study_folders(Path(folder))]
    order = {name: place for place, name in enumerate(STUDIES)}
    sections.sort(key=lambda section: order.get(section.folder.study, len(order)))
    of_the_paper = {claim.study for claim in PAPER} & {section.folder.study for section in sections}
    findings = [finding for claim in PAPER for finding in _findings(claim, sections)] if of_the_paper else []
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = pages.get_template("page.html").render(
        findings=findings,
        verdicts=Counter(finding.verdict for finding in findings),
        sections=sections,
        fewest_seeds=FEWEST_SEEDS,
    )
    write_whole(Path(folder, "index.html"), page.encode())
    return findings


@dataclass(frozen=True)
class Section:
    """One study's part of the page."""

    folder: Folder

    @property
    def name(self) -> str:
        return self.folder.path.resolve().name

    @cached_property
    def records(self) -> list[Row]:
        return list(self.folder.records())

    @cached_property
    def results(self) -> pd.DataFrame:
        return results_of(self.records)

    @property
    def minutes(self) -> float:
        return sum(record["cpu_seconds"] for record in self.records) / 60

    @property
    def versions(self) -> list[str]:
        """Runs that were made at different times, or on different machines, may have several of one library."""
        return sorted({f"{name} {number}" for record in self.records for name, number in record["versions"].items()})

    @property
    def pictures(self) -> dict[str, str]:
        files = sorted(self.folder.path.glob("*.png"))
        return {file.stem: base64.b64encode(file.read_bytes()).decode() for file in files}

    @property
    def tables(self) -> dict[str, dict[str, Any]]:
        files = sorted(set(self.folder.path.glob("*.csv")) - {self.folder.path / "results.csv"})
        return {file.name: _shown(file) for file in files}


def _study_folders(folder: Path) -> list[Path]:
    places = [folder, *sorted(folder.glob("*/"))]
    found = [place for place in places if (place / "runs").is_dir() and (place / "config.json").is_file()]
    if not found:
        raise FileError(f"There are no results in {folder}. Make them with: causal-rl reproduce --out {folder}")
    return found


def _findings(claim: Claim, sections: Sequence[Section]) -> list[Finding]:
    """One for each folder that bears on the claim. Folders are never pooled, since their configs differ."""
    return [
        Finding(
            claim, tuple(claim.measure(section.results)), section.name, section.folder.changed, section.folder.quick
        )
        for section in sections
        if claim.measure and section.folder.study == claim.study and not section.results.empty
        if all(section.folder.config.get(name) == value for name, value in claim.config.items())
    ] or [Finding(claim)]


def _shown(file: Path) -> dict[str, Any]:
    try:
        table = readable(pd.read_csv(file, keep_default_na=False, na_values=[""]))
    except pd.errors.EmptyDataError:
        table = pd.DataFrame()
    except ValueError as error:
        raise FileError(f"{file} is not a table as a study writes it ({error}). Move it out of the folder.") from None
    rows = table.head(MOST_ROWS).astype(object).fillna("").to_numpy().tolist()
    return {"columns": list(table), "rows": rows, "more": len(table) - len(rows)}
