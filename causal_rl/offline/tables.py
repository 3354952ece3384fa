"""Checks of the table and the graph that a question about logs starts from."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import ModelError, QueryError, suggestion
from causal_rl.files import name_key

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

_ARROW = re.compile(r"-+>|→")
_COMMENT = re.compile(r"(^|\s)#.*")


def as_table(table: Any) -> "pd.DataFrame":
    """A DataFrame with rows, from one or from a dict of columns. It may be the caller's own, so never write to it."""
    import pandas as pd

    if isinstance(table, dict):
        try:
            table = pd.DataFrame(table)
        except ValueError as error:
            raise QueryError(f"The dict is not a table ({error}). Give every column one value a row.") from None
    if not isinstance(table, pd.DataFrame):
        raise QueryError(f"The table must be a pandas DataFrame or a dict of columns, not a {type(table).__name__}.")
    if not len(table):
        raise QueryError("The table has no rows.")
    return table


def require_columns(table: "pd.DataFrame", names: Iterable[str]) -> None:
    """Refuse a name that is not that of exactly one column."""
    header = list(table.columns)
    for name in names:
        if name not in header:
            raise QueryError(f"The table has no column `{name}`. {nearest(name, header)}")
        if header.count(name) > 1:
            raise QueryError(f"The table has {header.count(name)} columns named `{name}`. Rename or drop all but one.")


def checked_columns(table: Any, names: Iterable[str]) -> "pd.DataFrame":
    """A new table of the columns ``names``, none of whose values is missing or infinite. Other columns go unread."""
    table, names = as_table(table), list(dict.fromkeys(names))
    require_columns(table, names)
    for name in names:
        column = table[name]
        _refuse_rows(column, column.isna().to_numpy(), "is missing")
        if column.dtype.kind == "f":
            _refuse_rows(column, np.isinf(column.to_numpy(float)), "is infinite")
    return table[names].copy()


def numbers(table: "pd.DataFrame", name: str) -> np.ndarray:
    """A column that has to be numeric, such as an outcome, in float64."""
    import pandas as pd

    column = table[name]
    if column.dtype.kind in "biuf":
        return column.to_numpy(float)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    _refuse_rows(column, ~np.isfinite(values), "is not a number")
    return values


def checked_graph(graph: Any) -> "nx.DiGraph":
    """A new acyclic graph, from a ``DiGraph``, (cause, effect) pairs, or text like ``"W, X -> Y; W -> X"``."""
    import networkx as nx

    if isinstance(graph, str):
        graph = _graph_from_text(graph)
    elif isinstance(graph, list | tuple) and all(isinstance(edge, list | tuple) and len(edge) == 2 for edge in graph):
        graph = nx.DiGraph(list(map(tuple, graph)))
    if not isinstance(graph, nx.DiGraph):
        raise ModelError(
            f'graph must be a networkx DiGraph, a list of (cause, effect) pairs or text like "W -> X; W, X -> Y", '
            f"not a {type(graph).__name__}."
        )
    if odd := [node for node in graph if not isinstance(node, str)]:
        raise ModelError(f"The graph's node {odd[0]!r} is not a string. Name each node after its column.")
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [edge[0] for edge in nx.find_cycle(graph)]
        raise ModelError(
            f"The graph has a cycle, {' → '.join([*cycle, cycle[0]])}. Give a variable one node for each time."
        )
    return nx.DiGraph(graph)


def require_nodes(graph: "nx.DiGraph", names: Iterable[str]) -> None:
    for name in names:
        if name not in graph:
            raise QueryError(f"The graph has no node `{name}`. {nearest(name, graph)}")


def hidden_nodes(graph: "nx.DiGraph", columns: Collection[Any]) -> list[str]:
    """The nodes that have no column. One that is a column in another spelling is refused: its arrows would be lost."""
    spellings = {name_key(str(name)): name for name in columns}
    hidden = [name for name in graph if name not in columns]
    for name in hidden:
        if name_key(name) in spellings:
            raise QueryError(
                f"The graph has `{name}` and the table has `{spellings[name_key(name)]}`. Spell them alike."
            )
    return hidden


def nearest(name: object, known: Collection[Any]) -> str:
    """A `suggestion` among names that may have capitals."""
    spellings = {str(item).lower(): str(item) for item in known}
    return re.sub(r"`([^`]*)`", lambda match: f"`{spellings.get(match[1], match[1])}`", suggestion(name, spellings))


def _refuse_rows(column: "pd.Series", faults: np.ndarray, problem: str) -> None:
    if faults.any():
        first, count = int(faults.argmax()), int(faults.sum())
        value = "the value" if problem == "is missing" else f"`{column.iloc[first]!s:.80}`"
        others = f", as in {count - 1:,} more of its rows" if count > 1 else ""
        place = "Line" if column.index.name == "line" else "Row"
        raise QueryError(
            f"{place} {column.index[first]}, column `{column.name}`: {value} {problem}{others}. "
            "Correct the value, or drop the row if that biases nothing."
        )


def _graph_from_text(text: str) -> "nx.DiGraph":
    """Statements end at a semicolon, a comment or a line's end. Each is a chain of arrows between lists of names."""
    import networkx as nx

    graph = nx.DiGraph()
    for statement in filter(str.strip, re.split(r"[;\n]", _COMMENT.sub("", text))):
        causes: list[str] = []
        for group in _ARROW.split(statement):
            names = [name.strip() for name in group.split(",")]
            if not all(names) or re.search(r"[<←{}]", group):
                raise ModelError(f'The graph cannot be read at `{statement.strip()}`. Write it as "W -> X; W, X -> Y".')
            graph.add_nodes_from(names)
            graph.add_edges_from((cause, name) for cause in causes for name in names)
            causes = names
    return graph
