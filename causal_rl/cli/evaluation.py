"""The ``evaluate`` subcommand."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import causal_rl as crl
from causal_rl.cli.arguments import file_and_name, load_model, load_policy, named_in_file
from causal_rl.cli.clauses import read_number
from causal_rl.cli.commands import Json, app
from causal_rl.cli.output import check_output, json_rows, print_json, print_table, save
from causal_rl.cli.plans import graph_text, read_plan
from causal_rl.errors import QueryError
from causal_rl.offline.evaluation.bounds import bounds
from causal_rl.offline.evaluation.values import value_from_logs
from causal_rl.offline.graphs import checked_graph
from causal_rl.offline.reading import read_logs
from causal_rl.offline.settings import MOST_UNSUPPORTED

if TYPE_CHECKING:
    import pandas as pd


@app.command(sort_key=6)
def evaluate(
    logs: str,
    /,
    *,
    policy: str,
    graph: str | None = None,
    model: str | None = None,
    actions: Annotated[tuple[str, ...], Parameter(name="--action")] = (),
    state: tuple[str, ...] = (),
    episode: str | None = None,
    step: str | None = None,
    do: tuple[str, ...] = (),
    discount: float | None = None,
    horizon: int | None = None,
    strength: float | None = None,
    confidence: float = 0.95,
    most_unsupported: float = MOST_UNSUPPORTED,
    reward_range: tuple[float, float] | None = None,
    return_range: tuple[float, float] | None = None,
    seed: int = 0,
    out: Path | None = None,
    as_json: Json = False,
) -> None:
    """What a policy would earn, from logged episodes.

    Parameters
    ----------
    logs
        A CSV or Parquet table with a row for each step, or a Minari dataset.
    policy
        A constant, `order=2` or `file.py:name`. With --model, also `optimal`, `random` or a name in the model's file.
    graph
        A two-step graph, such as "x -> action; x, action -> reward, next_x", or a file of one. A node with no column
        is hidden. With neither this nor --model, nothing is.
    model
        A ready model or `file.py:name`, for its graph, discount and horizon.
    actions
        The action's column, if it is not `action`. May be repeated.
    state
        With no graph, a column that is known before the action. May be repeated. It is needed unless each other
        column has its `next_`.
    episode
        The column that labels episodes (default `episode`).
    step
        The column that counts steps (default `step`).
    do
        `column=value`, for the state at step 0.
    discount
        The default is the model's, or 1.
    horizon
        How many steps the return counts.
    strength
        Give bounds, under hidden confounding of at most this odds ratio. `inf` sets no limit.
    confidence
        The interval's level (default 0.95).
    most_unsupported
        The largest share of the policy's visits that the logs may fail to follow (default 0.05).
    reward_range
        The least and the most that a reward can be. The default is the logged range.
    return_range
        The least and the most that what is left of a return can be.
    seed
        For continuous states and actions (default 0).
    out
        With --strength, save the bounds at several strengths as .csv, or their plot as .png, .svg or .pdf.
    """
    check_output(out, ".csv")
    if graph and model:
        raise QueryError("--model has a graph of its own. Leave out one of --graph and --model.")
    if out and strength is None:
        raise QueryError("--out saves bounds at several strengths. Add --strength.")
    declared = load_model(model) if model else None
    causes = declared.graph if declared else checked_graph(graph_text(graph)) if graph else None
    names = [*(causes or ()), *actions, *state, *(f"next_{name}" for name in state), *filter(None, (episode, step))]
    table = read_logs(logs, names, only=bool(causes or state))
    vector = [name for name in table.columns if name.startswith(("action[", "action."))]
    chosen = (
        load_policy(policy, model, declared, lambda: crl.solve(declared))
        if model and declared
        else _policy(policy, table)
    )
    settings: dict[str, Any] = {
        "graph": declared or causes,
        "actions": actions or vector or None,
        "state": state or None,
        "episode": episode,
        "step": step,
        "do": read_plan(do, "--do", table) or None,
        "discount": discount,
        "horizon": horizon,
        "confidence": confidence,
        "reward_range": reward_range,
        "return_range": return_range,
        "seed": seed,
    }
    result: Any
    if strength is None:
        result = value_from_logs(table, chosen, most_unsupported=most_unsupported, **settings)
    else:
        result = bounds(table, chosen, strength=strength, **settings)
        save(out, result.sensitivity, result.plot)
    _show(result, None if strength not in (None, 1) else result.overlap.unsupported, as_json)


def _policy(text: str, table: "pd.DataFrame") -> Any:
    """With no model, a word is one of the action's labels."""
    if source := file_and_name(text):
        return named_in_file(*source)
    if "=" in text:
        return read_plan([text], "--policy", table)
    return text if read_number(text) is None else read_number(text)


def _show(result: Any, gaps: "pd.DataFrame | None", as_json: bool) -> None:
    if as_json:
        print_json(
            **json_rows(result.to_frame())[0],
            adjustment=result.adjustment,
            assumptions=result.assumptions,
            unsupported=None if gaps is None else json_rows(gaps),
        )
        return
    print(result.summary())
    if gaps is not None:
        print("\nNever logged:")
        print_table(gaps)
