"""The graph that a question about logs starts from, in each form that users write it."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

from causal_rl.errors import ModelError, QueryError
from causal_rl.files import name_key
from causal_rl.offline.tables import nearest
from causal_rl.scm.model import CausalMDP

if TYPE_CHECKING:
    import networkx as nx

_ARROW = re.compile(r"-+>|→")
_COMMENT = re.compile(r"(^|\s)#.*")


def checked_graph(graph: Any) -> "nx.DiGraph":
    """A new acyclic graph, from a model, a ``DiGraph``, (cause, effect) pairs, or text like ``"W, X -> Y"``."""
    import networkx as nx

    if isinstance(graph, CausalMDP):
        graph = graph.graph
    elif isinstance(graph, str):
        graph = _graph_from_text(graph)
    elif isinstance(graph, list | tuple) and all(isinstance(edge, list | tuple) and len(edge) == 2 for edge in graph):
        graph = nx.DiGraph(list(map(tuple, graph)))
    if not isinstance(graph, nx.DiGraph):
        raise ModelError(
            "graph must be a networkx DiGraph, a CausalMDP, a list of (cause, effect) pairs or text like "
            f'"W -> X; W, X -> Y", '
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
