"""Runs a study, and writes its config, results, tables and figures to a folder."""

import itertools
import json
import platform
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd

from causal_rl.errors import FileError, QueryError, suggestion
from causal_rl.plots import Figure
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count
from causal_rl.storage import write_whole

FORMAT = 1
LIBRARIES = ("causal-rl", "envpool", "gymnasium", "minigrid", "numba", "numpy", "pandas", "pyro-ppl", "scipy", "torch")

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Config:
    """What every study's config holds. Seeds below 1000 are left for tuning."""

    methods: tuple[str, ...]
    seeds: int = 20
    first_seed: int = 1000

    def runs(self) -> list[tuple[str, int]]:
        """Every method and seed. Methods take turns, so that a study cut short still compares them."""
        seeds = range(self.first_seed, self.first_seed + self.seeds)
        return [(method, seed) for seed, method in itertools.product(seeds, self.methods)]


Settings = TypeVar("Settings", bound=Config)


@dataclass(frozen=True)
class Study(Generic[Settings]):
    """``run`` gives the rows of one method and seed. Timings aside, they depend on its arguments alone.

    A study with long runs also has ``resumable``, which gives the same rows and keeps checkpoints in a folder.
    """

    name: str
    config: Settings
    quick: Settings
    run: Callable[[Settings, str, int], list[Row]]
    tables: Callable[[pd.DataFrame], Mapping[str, pd.DataFrame]]
    figures: Callable[[pd.DataFrame], Mapping[str, Figure]]
    resumable: Callable[[Settings, str, int, Path], list[Row]] | None = None


def run_study(study: Study[Settings], out: str | Path, config: Settings | None = None) -> Mapping[str, pd.DataFrame]:
    """Write config.json, results.csv, a .csv for each table and a .png for each figure, and return the tables."""
    out, config = Path(out), config or study.config
    _check(study, config)
    _claim(out, study.name, config)
    rows: list[Row] = []
    with progress(study.name, len(config.runs())) as advance:
        for method, seed in config.runs():
            folder = out / "checkpoints" / f"{method}-{seed}"
            found = (
                study.resumable(config, method, seed, folder) if study.resumable else study.run(config, method, seed)
            )
            rows += [{"method": method, "seed": seed} | row for row in found]
            write_whole(out / "results.csv", pd.DataFrame(rows).to_csv(index=False).encode())
            advance(1)
    return summarise(study, out)


def summarise(study: Study, out: str | Path) -> Mapping[str, pd.DataFrame]:
    """Make the tables and figures from the results.csv in ``out``, which may be that of a study cut short."""
    results = pd.read_csv(Path(out, "results.csv"))
    tables = study.tables(results)
    for name, table in tables.items():
        write_whole(Path(out, f"{name}.csv"), table.to_csv(index=False).encode())
    for name, figure in study.figures(results).items():
        figure.savefig(Path(out, f"{name}.png"))
    return tables


def _check(study: Study, config: Config) -> None:
    as_count(config.seeds, "seeds", 1)
    as_count(config.first_seed, "first_seed")
    for method in config.methods:
        if method not in study.config.methods:
            raise QueryError(f"`{study.name}` has no method `{method}`. {suggestion(method, study.config.methods)}")
    if not 0 < len(config.methods) == len(set(config.methods)):
        raise QueryError("A study takes one or more methods, each named once.")


def _claim(out: Path, name: str, config: Config) -> None:
    """Record what is about to run, unless the folder holds something else's files."""
    path = out / "config.json"
    wanted = json.loads(json.dumps({"format": FORMAT, "study": name, "config": asdict(config)}))
    if (path.exists() or (out / "results.csv").exists()) and not _records(path, wanted):
        raise FileError(f"{out} holds the results of another study or config. Pick another folder, or empty it.")
    out.mkdir(parents=True, exist_ok=True)
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[library] = version(library)
    write_whole(path, json.dumps(wanted | {"versions": versions}, indent=2).encode())


def _records(path: Path, wanted: Row) -> bool:
    try:
        found = json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return isinstance(found, dict) and all(found.get(key) == value for key, value in wanted.items())
