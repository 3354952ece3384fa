"""The ``study`` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from causal_rl.cli.commands import app
from causal_rl.cli.output import print_table
from causal_rl.studies import STUDIES, load_study


@app.command(sort_key=7)
def study(
    name: Annotated[str, Parameter(help=f"One of {', '.join(STUDIES)}.")],
    /,
    *,
    out: Path,
    quick: bool = False,
    seeds: int | None = None,
    first_seed: int | None = None,
    method: tuple[str, ...] = (),
    settings: Annotated[tuple[str, ...], Parameter(name="--set")] = (),
) -> None:
    """Run an experiment, and write its results, config and figures.

    Parameters
    ----------
    out
        The folder to write in. It is made if need be.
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

    chosen = load_study(name)
    asked: dict[str, Any] = {"seeds": seeds, "first_seed": first_seed, "methods": method or None}
    changes = {key: value for key, value in asked.items() if value is not None}
    config = replace(with_settings(chosen.quick if quick else chosen.config, settings), **changes)
    for title, table in run_study(chosen, out, config).items():
        print(title)
        print_table(readable(table), f"{title}.csv has them all.")
        print()
    print(f"Intervals are 95%, over seeds. The results, config and figures are in {out}.")
