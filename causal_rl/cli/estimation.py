"""The ``estimate`` subcommand."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from causal_rl.cli.commands import Json, app
from causal_rl.cli.output import json_rows, print_json, print_table
from causal_rl.cli.plans import graph_text, read_plan
from causal_rl.offline.estimation import estimates
from causal_rl.offline.graphs import checked_graph
from causal_rl.offline.reading import read_columns
from causal_rl.offline.settings import MOST_UNSUPPORTED


@app.command(sort_key=6)
def estimate(
    file: Path,
    /,
    *,
    graph: str,
    do: tuple[str, ...],
    outcome: str,
    versus: tuple[str, ...] = (),
    method: estimates.Method = "doubly_robust",
    confidence: float = 0.95,
    most_unsupported: float = MOST_UNSUPPORTED,
    outcome_range: tuple[float, float] | None = None,
    refute: Annotated[bool, Parameter(negative=())] = False,
    seed: int = 0,
    as_json: Json = False,
) -> None:
    """The mean of an outcome under an intervention, from a table and a graph.

    Parameters
    ----------
    file
        A CSV or Parquet table, with a row for each unit.
    graph
        Arrows, such as "W -> X; W, X -> Y", or a file of them. A node with no column is hidden.
    do
        `column=value`, or `column=file.py:name` for a rule. May be repeated.
    outcome
        The column whose mean is wanted.
    versus
        Another plan, written like --do, whose mean is subtracted.
    method
        The estimator, where the table is not answered by counting.
    confidence
        The interval's level (default 0.95).
    most_unsupported
        The largest share of visits at which the logs may lack the plan's action (default 0.05).
    outcome_range
        The least and the most that the outcome can be. The default is its logged range.
    refute
        Also run DoWhy's refuters.
    seed
        For the models and the refuters (default 0).
    """
    causes = checked_graph(graph_text(graph))
    table = read_columns(file, list(causes), only=True, numeric=[outcome])
    result = estimates.estimate(
        table,
        graph=causes,
        do=read_plan(do, "--do", table),
        outcome=outcome,
        versus=read_plan(versus, "--versus", table) if versus else None,
        method=method,
        confidence=confidence,
        most_unsupported=most_unsupported,
        outcome_range=outcome_range,
        seed=seed,
    )
    refutations = result.refute(seed=seed).reset_index() if refute else None
    assert result.overlap and result.overlap.unsupported is not None
    gaps = result.overlap.unsupported
    if as_json:
        print_json(
            **json_rows(result.to_frame())[0],
            adjustment=result.adjustment,
            assumptions=result.assumptions,
            overlap=vars(result.overlap) | {"unsupported": json_rows(gaps)},
            refutations=None if refutations is None else json_rows(refutations),
        )
        return
    print(result.summary())
    for title, rows in {"Never logged": gaps, "Refuters": refutations}.items():
        if rows is not None and len(rows):
            print(f"\n{title}:")
            print_table(rows)
