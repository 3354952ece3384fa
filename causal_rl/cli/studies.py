"""The ``study``, ``reproduce`` and ``report`` commands."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from causal_rl.cli.arguments import file_and_name, named_in_file
from causal_rl.cli.commands import app
from causal_rl.cli.output import print_table
from causal_rl.engine.threads import thread_count
from causal_rl.errors import QueryError
from causal_rl.studies import STUDIES, load_study

Workers = Annotated[int | None, Parameter(help="How many processes share the runs. By default, one for each core.")]
Scheduler = Annotated[str | None, Parameter(help="The address of a Dask scheduler, whose workers make the runs.")]


@app.command(sort_key=7)
def study(
    name: Annotated[str, Parameter(help=f"One of {', '.join(STUDIES)}; or your own, as file.py:name.")],
    /,
    *,
    out: Path,
    quick: bool = False,
    seeds: int | None = None,
    first_seed: int | None = None,
    method: tuple[str, ...] = (),
    settings: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Run an experiment, and write its results, config and figures.

    Parameters
    ----------
    out
        The folder to write in. It is made if need be, and the runs that it already holds are not made again.
    quick
        A small version, which shows that the study runs and proves nothing.
    seeds
        How many to run.
    first_seed
        Where they start (default 1000). Tune on those below.
    method
        Run only this one of the study's methods. Repeat it for several.
    settings
        Another value for a field of the config: `steps=1e6`, `games=maze,heist`, `ppo.epochs=4`. May be repeated.
    """
    from causal_rl.studies.intervals import readable
    from causal_rl.studies.overrides import with_settings
    from causal_rl.studies.runner import run_study

    chosen = _own_study(*split) if (split := file_and_name(name)) else load_study(name)
    asked: dict[str, Any] = {"seeds": seeds, "first_seed": first_seed, "methods": method or None}
    changes = {key: value for key, value in asked.items() if value is not None}
    config = replace(with_settings(chosen.quick if quick else chosen.config, settings), **changes)
    for title, table in run_study(chosen, out, config, **_where(workers, scheduler)).items():
        print(title)
        print_table(readable(table), f"{title}.csv has them all.")
        print()
    print(f"Intervals are 95%, over seeds. The results, config and figures are in {out}.")


@app.command(sort_key=8)
def reproduce(
    *, out: Path, quick: bool = False, only: tuple[str, ...] = (), workers: Workers = None, scheduler: Scheduler = None
) -> None:
    """Run every study of the paper, and write the report.

    Parameters
    ----------
    out
        The folder to write in. After an interruption, the same command goes on from what it holds.
    quick
        Small versions, which show that the studies run and prove little.
    only
        Run this study and no other. Repeat it for several.
    """
    from causal_rl.studies import reproduction

    reproduction.reproduce(out, quick=quick, only=only, **_where(workers, scheduler))
    report(out)


@app.command(sort_key=9)
def report(folder: Path, /) -> None:
    """Write index.html: each claim of the paper, beside what the folder's runs measured.

    Parameters
    ----------
    folder
        What `reproduce` wrote, finished or not, or one study's folder.
    """
    from causal_rl.report import write_report

    for finding in write_report(folder):
        print(f"{finding.claim.source:<22} {finding.verdict:<19} {finding.claim.text}")
    print(f"\nThe report is {folder / 'index.html'}.")


def _own_study(file: str, name: str) -> Any:
    from causal_rl.studies.study import Study

    if not isinstance(found := named_in_file(file, name or "STUDY"), Study):
        raise QueryError(f"`{name or 'STUDY'}` in {file} is not a Study. Name the one that is, as in {file}:name.")
    return found


def _where(workers: int | None, scheduler: str | None) -> dict[str, Any]:
    default = 1 if scheduler else thread_count(None)
    return {"workers": default if workers is None else workers, "scheduler": scheduler}
