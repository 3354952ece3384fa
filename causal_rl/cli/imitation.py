"""The ``discover`` subcommand."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import causal_rl as crl
from causal_rl.cli.arguments import load_environment, load_expert
from causal_rl.cli.commands import Json, app
from causal_rl.cli.output import json_rows, print_json
from causal_rl.errors import FileError
from causal_rl.imitation.results import DiscoveryInterrupted


@app.command(sort_key=6)
def discover(
    demos: str,
    /,
    *,
    env: str,
    episodes: int = 30,
    expert: str | None = None,
    queries: int = 300,
    no_probe: bool = False,
    actions: Annotated[tuple[str, ...], Parameter(name="--action")] = (),
    features: Annotated[tuple[str, ...], Parameter(name="--feature")] = (),
    start: Literal["direct", "targeted", "demonstrated"] = "direct",
    method: Literal["posterior", "de_haan"] = "posterior",
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """Which features an expert really acts on.

    Parameters
    ----------
    demos
        Demonstrations: a CSV or Parquet table, an `imitation` .npz, or a Minari dataset.
    env
        A Gymnasium id, a ready model, or `file.py:name` for a model or an environment of your own.
    episodes
        How many to spend on trying masks (default 30).
    expert
        `file.py:name` of a function from an observation to an action, if the expert can be asked.
    queries
        The most times that it is asked (default 300).
    no_probe
        Ask it only about observations that really occurred.
    actions
        The action's column, if it has no usual name. May be repeated.
    features
        A column to use as a feature. May be repeated; the default is all that are not bookkeeping.
    start
        How episodes start (default direct).
    method
        `de_haan` is the baseline.
    seed
        For the training and the episodes (default 0).
    out
        A folder to save the result and its plot in.
    """
    demonstrations = crl.read_demonstrations(demos, actions=list(actions) or None, features=list(features) or None)
    environment = load_environment(env)
    asked = load_expert(expert) if expert else None
    if out:
        if out.is_file():
            raise FileError(f"{out} is a file, and --out takes a folder. Pick another path.")
        out.mkdir(parents=True, exist_ok=True)
    try:
        result = crl.discover_mask(
            demonstrations,
            environment,
            episodes=episodes,
            expert=asked,
            queries=queries,
            probe=not no_probe,
            seed=seed,
            start=start,
            method=method,
        )
    except (DiscoveryInterrupted, KeyboardInterrupt) as error:
        if out and hasattr(error, "partial"):
            error.partial.save(out)
            error.add_note(f"That partial result is saved in {out}.")
        raise
    if out:
        result.save(out)
        result.plot().savefig(out / "inclusion.png")
    if as_json:
        print_json(
            inclusion=result.inclusion.to_dict(),
            mask=result.mask,
            undetermined=result.undetermined,
            reads=result.policy.reads,
            returns=json_rows(result.returns.reset_index(names="of")),
            queries=result.queries,
            remarks=result.remarks,
        )
    else:
        print(f"{result}\n\nMask: {', '.join(result.mask) or 'nothing'}")
