"""Makes the runs that a study's folder lacks, and writes its results, tables and figures."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from causal_rl.errors import FileError, QueryError
from causal_rl.progress import progress
from causal_rl.scm.domains import as_count
from causal_rl.storage import write_table
from causal_rl.studies.folders import Folder, as_json, as_rows, results_of, versions
from causal_rl.studies.sources import digest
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
        code, settings = digest(study.run, study.resumable, type(config)), as_json(asdict(config))
        changed, from_quick = (_changed(settings, other) for other in (study.config, study.quick))
        folder = Folder(Path(out), study.name, settings, code, config.runs(), changed, bool(changed) and not from_quick)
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
    [tables] = finish([Order.of(study, config or study.config, out)], workers, scheduler)
    return tables


def finish(orders: Sequence[Order], workers: int, scheduler: Any) -> list[Tables]:
    """Keep each run as it comes, and summarise each study after its last. An error is raised only at the end."""
    as_count(workers, "workers", 1)
    places, jobs, left, tables = [], [], list[int](), {}
    errors: dict[tuple[int, str, type], Exception] = {}

    def failed(number: int, method: str, what: str, error: Exception) -> None:
        if errors.setdefault((number, method, type(error)), error) is error:
            what = f"{what} of `{orders[number].study.name}`"
            error.add_note(f"That was in {what}. Finished runs are kept, and the same command makes the rest.")
            if any(left):
                warnings.warn(f"The other runs go on after an error in {what}: {error!r}", stacklevel=4)

    def close(number: int) -> None:
        try:
            tables[number] = summarise(orders[number].study, orders[number].folder.path)
        except Exception as error:
            failed(number, "", "the tables and figures", error)

    for number, order in enumerate(orders):
        order.folder.claim()
        work, missing = partial(_run, order.study.run, order.study.resumable, order.config), order.missing()
        places += [(number, *run) for run in missing]
        jobs += [Job(work, (*run, order.folder.checkpoints(*run))) for run in missing]
        left.append(len(missing))
    for number in [number for number, count in enumerate(left) if not count]:
        close(number)
    title = orders[0].study.name if len(orders) == 1 else "Studies"
    with progress(title, len(jobs)) as advance, closing(as_finished(jobs, workers, scheduler)) as outcomes:
        for index, outcome in outcomes:
            number, method, seed = places[index]
            if outcome.error:
                failed(number, method, f"`{method}` on seed {seed}", outcome.error)
            else:
                with _writing(orders[number].folder.path):
                    orders[number].folder.keep(method, seed, outcome.value)
                left[number] -= 1
            advance(1)
            if not left[number]:
                close(number)
    if errors:
        raise next(iter(errors.values()))
    return [tables[number] for number in range(len(orders))]


def summarise(study: Study, out: str | Path) -> Tables:
    """Write results.csv, the tables and the figures from the runs in ``out``, which may be a study cut short."""
    if (results := results_of(Folder.open(out).records())).empty:
        raise FileError(f"No run in {out} has given a row yet, so there is nothing to summarise.")
    with _writing(out):
        write_table(Path(out, "results.csv"), results)
    tables = {name: _flat(table) for name, table in study.tables(results).items()}
    if "results" in map(str.lower, tables):
        raise QueryError("A table cannot be called `results`, since results.csv holds the rows. Give it another name.")
    figures = study.figures(results)
    with _writing(out):
        for name, table in tables.items():
            write_table(Path(out, f"{name}.csv"), table)
        for name, figure in figures.items():
            figure.savefig(Path(out, f"{name}.png"))
    return tables


def _run(run: Callable, resumable: Callable | None, config: Config, method: str, seed: int, checkpoints: Path) -> Row:
    began = time.process_time()
    rows = as_rows(resumable(config, method, seed, checkpoints) if resumable else run(config, method, seed))
    if any((row.get("method", method), row.get("seed", seed)) != (method, seed) for row in rows):
        raise QueryError("The columns `method` and `seed` are those of the run. Give a row's own ones other names.")
    return {"versions": versions(), "cpu_seconds": time.process_time() - began, "rows": rows}


def _changed(settings: Row, other: Config) -> list[str]:
    """The settings that differ, apart from those that only choose the runs."""
    theirs = as_json(asdict(other))
    return [
        name
        for name in settings
        if settings[name] != theirs.get(name) and name not in ("methods", "seeds", "first_seed")
    ]


def _flat(table: pd.DataFrame | pd.Series) -> pd.DataFrame:
    """With any labels of its rows as columns."""
    numbered = table.index.names == [None] and table.index.dtype.kind == "i"
    return pd.DataFrame(table).reset_index(drop=numbered)


@contextmanager
def _writing(folder: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(
            f"Nothing more can be written to {folder}: {error.strerror}. The runs that it holds are kept. "
            "Put that right, and give the same command to go on."
        ) from error
