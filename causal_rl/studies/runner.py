"""Makes the runs that a study's folder lacks, and writes its results, tables and figures."""

import hashlib
import inspect
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from causal_rl.errors import FileError
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count
from causal_rl.storage import write_table
from causal_rl.studies.folders import Folder, as_json, as_rows, versions
from causal_rl.studies.study import Config, Row, Settings, Study
from causal_rl.workers import Job, as_finished

Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class Order:
    """A study, the config to run it with, and the folder for its results."""

    study: Study
    config: Config
    folder: Folder

    @classmethod
    def of(cls, study: Study, config: Config, out: str | Path) -> "Order":
        study.check(config)
        folder = Folder(Path(out), study.name, as_json(asdict(config)), _code(study.run), config.runs())
        folder.require_free()
        return cls(study, config, folder)

    def missing(self) -> list[tuple[str, int]]:
        finished = {(record["method"], record["seed"]) for record in self.folder.records()}
        return [run for run in self.folder.runs if run not in finished]


def run_study(
    study: Study[Settings], out: str | Path, config: Settings | None = None, *, workers: int = 1, scheduler: Any = None
) -> Tables:
    """Make the runs that ``out`` lacks, write results.csv, each table and each figure, and return the tables.

    The runs go to ``workers`` processes, or to the Dask cluster at ``scheduler``. Neither changes the results.
    """
    order = Order.of(study, config or study.config, out)
    if error := run_missing([order], workers, scheduler):
        raise error
    return summarise(study, out)


def run_missing(orders: Sequence[Order], workers: int, scheduler: Any) -> Exception | None:
    """Keep each run as it finishes. One that fails stops no other, and the first such error is returned."""
    as_count(workers, "workers", 1)
    places, jobs, first = [], [], None
    for order in orders:
        order.folder.claim()
        work = partial(_run, order.study.run, order.study.resumable, order.config)
        for method, seed in order.missing():
            places.append((order.folder, method, seed))
            jobs.append(Job(work, (method, seed, order.folder.checkpoints(method, seed))))
    with progress(orders[0].study.name if len(orders) == 1 else "Studies", len(jobs)) as advance:
        for index, outcome in as_finished(jobs, workers, scheduler):
            folder, method, seed = places[index]
            if outcome.error is None:
                _keep(folder, method, seed, outcome.value)
            elif first is None:
                first, run = outcome.error, f"`{method}` on seed {seed} of `{folder.study}`"
                first.add_note(f"That was {run}. Finished runs are kept, and the same command makes the rest.")
                warnings.warn(f"{run} failed, and the other runs go on: {first!r}", stacklevel=3)
            advance(1)
    return first


def summarise(study: Study, out: str | Path) -> Tables:
    """Write results.csv, the tables and the figures from the runs in ``out``, which may be a study cut short."""
    if (results := Folder.open(out).results()).empty:
        raise FileError(f"No run in {out} has given a row yet, so there is nothing to summarise.")
    write_table(Path(out, "results.csv"), results)
    tables = study.tables(results)
    for name, table in tables.items():
        write_table(Path(out, f"{name}.csv"), table)
    for name, figure in study.figures(results).items():
        figure.savefig(Path(out, f"{name}.png"))
    return tables


def _run(run: Callable, resumable: Callable | None, config: Config, method: str, seed: int, checkpoints: Path) -> Row:
    began = time.process_time()
    rows = as_rows(resumable(config, method, seed, checkpoints) if resumable else run(config, method, seed))
    return {"versions": versions(), "cpu_seconds": time.process_time() - began, "rows": rows}


def _keep(folder: Folder, method: str, seed: int, made: Row) -> None:
    try:
        folder.keep(method, seed, made)
    except OSError as error:
        raise FileError(
            f"A run cannot be written to {folder.path}: {error.strerror}. Those before it are kept. "
            "Put that right, and give the same command to go on."
        ) from error


def _code(run: Callable) -> str:
    """A digest of the source of ``run`` itself, where Python has it, so that editing it counts as a change."""
    while isinstance(run, partial):
        run = run.func
    try:
        source = inspect.getsource(run)
    except (OSError, TypeError):
        source = getattr(run, "__qualname__", "")
    return hashlib.sha256(source.encode()).hexdigest()[:12]
