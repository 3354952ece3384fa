"""A misspelt or missing ``next_x`` makes ``x`` fresh at each step, which gives a wrong value and no other sign."""

from collections.abc import Collection
from typing import Any

import numpy as np

from causal_rl.engine.columns import Columns
from causal_rl.errors import QueryError
from causal_rl.offline.learning.records import BINS, binned, coded
from causal_rl.offline.paths import ancestry
from causal_rl.offline.roles import Roles

ROWS_TESTED = 5000
PLAINLY = 1e-7
"""The p-value below which a column plainly depends on the step before."""


def refuse_forgotten_state(
    roles: Roles, header: Collection[Any], columns: Columns, steps: np.ndarray, forced: Collection[str] = ()
) -> None:
    """``header`` has all of the caller's columns, and ``columns`` those that were read, sorted as ``steps`` is.

    A variable in ``forced`` was at times set from outside, by a hand that may have remembered the step before.
    """
    graph, helpers = roles.graph, (*roles.before, *roles.after)
    for name in (*roles.state, *helpers):
        written = f"next_{name}" if name in roles.state else name
        declared = graph.nodes[name].get("kind")
        if not (declared or graph.succ[name] or name in header or written in header):
            raise QueryError(
                f"The graph's `{written}` is not logged and leads nowhere. If it is the next value of a column `x`, "
                "spell it `next_x`. Otherwise take it out."
            )
    for name in [name for name in helpers if f"next_{name}" in header]:
        raise QueryError(
            f"The logs have a column `next_{name}` and the graph has no such node, so `{name}` would not be state. "
            f"Add `next_{name}` to the graph with its causes, or drop the column."
        )
    remembering = ancestry(graph.reverse(copy=False), [*roles.state, *forced])
    for name in [name for name in roles.before if name in columns and name not in remembering]:
        earlier = [item for item in (name, *roles.state, *roles.actions, "reward") if item in columns]
        if cause := _earlier_cause(columns, steps, name, earlier):
            raise QueryError(
                f"The graph has no `next_{name}`, so `{name}` would be drawn afresh at each step. In the logs it "
                f"depends on `{cause}` of the step before. Add `next_{name}` to the graph, with its causes. "
                "If it was at times set from outside, `fit` takes the column that marks them as intervened=."
            )


def _earlier_cause(columns: Columns, steps: np.ndarray, name: str, candidates: list[str]) -> str | None:
    from causal_rl.offline.learning.independence import stratified_chi_square

    rows = np.flatnonzero(steps)
    if not len(rows := rows[:: len(rows) // ROWS_TESTED + 1]):
        return None
    now, strata, weights = _levels(columns[name][rows]), np.zeros(len(rows), np.int64), np.ones(len(rows))
    for candidate in candidates:
        if stratified_chi_square(now, _levels(columns[candidate][rows - 1]), strata, weights) < PLAINLY:
            return candidate
    return None


def _levels(column: np.ndarray) -> np.ndarray:
    ranks = coded(column)
    return ranks if ranks.max() < BINS else binned(column)
