"""What the logging policy read. A model cannot say: its graph draws only what its agents observe."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from causal_rl.errors import NotIdentifiable, QueryError, listing
from causal_rl.offline.graphs import checked_graph
from causal_rl.offline.paths import ancestry
from causal_rl.scm.model import CausalMDP

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

READS = "policy_reads"


def stated_reads(table: "pd.DataFrame") -> Sequence[str] | None:
    """What the table's ``attrs`` say that the logging policy read, if they say."""
    reads = table.attrs.get(READS)
    if reads is not None and not (isinstance(reads, list | tuple) and all(isinstance(name, str) for name in reads)):
        raise QueryError(f"attrs['{READS}'] must be a list of names, not {reads!r}.")
    return reads


def graph_of_logs(graph: Any, table: "pd.DataFrame", wary: bool = False) -> "nx.DiGraph":
    """`checked_graph`. A model's gains an arrow into its actions from each of the `stated_reads`.

    If none are stated and we are ``wary``, the policy may have read anything that is logged and came before it.
    """
    network, reads = checked_graph(graph), stated_reads(table)
    if reads is None:
        reads = list(table.columns) if wary and isinstance(graph, CausalMDP) else []
    actions, earlier = _around_actions(network)
    network.add_edges_from((name, action) for name in earlier if name in reads for action in actions)
    return network


def check_confounders(model: Any, table: "pd.DataFrame") -> None:
    """Warn of a model's hidden causes, unless the logs say what their policy read. A graph is the caller's own word.

    Logs that say it read something unknown are refused.
    """
    reads = stated_reads(table)
    absent = [name for name in reads or () if name not in table]
    nodes = checked_graph(model) if absent and model is not None else ()
    if unknown := [name for name in absent if name not in nodes]:
        raise NotIdentifiable(
            f"logs.attrs['{READS}'] says that the logging policy read {listing(unknown)}, which neither the logs nor "
            "the graph have, and which may be a confounder. Add it to the graph, or correct the list."
        )
    if not isinstance(model, CausalMDP) or reads is not None:
        return
    earlier = _around_actions(graph := model.graph)[1]
    unlogged = graph.subgraph(name for name in graph if name not in table and name.removeprefix("next_") not in table)
    effects = [name for name in graph if name not in unlogged and name not in earlier]
    causes = ancestry(unlogged, {cause for name in effects for cause in graph.pred[name] if cause in unlogged})
    if doubtful := [name for name in earlier if name in causes]:
        warnings.warn(
            f"The answer is wrong if the logging policy read {listing(doubtful)}, which the logs lack. "
            f"List what it read in logs.attrs['{READS}'], or pass model.graph with an arrow from each to the action.",
            stacklevel=3,
        )


def _around_actions(graph: "nx.DiGraph") -> tuple[list[str], list[str]]:
    """The actions that a graph marks, and the state and helpers that they do not affect."""
    kinds = dict(graph.nodes(data="kind"))
    actions = [name for name, kind in kinds.items() if kind == "action"]
    affected = ancestry(graph.reverse(copy=False), actions)
    return actions, [name for name, kind in kinds.items() if kind in ("state", "helper") and name not in affected]
