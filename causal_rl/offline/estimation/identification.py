"""Decides from the graph which formula gives the mean under a plan, and which columns it needs.

One treatment goes to DoWhy, for the back-door and then the front-door criterion. Several go through the sequential
back-door criterion of Pearl and Robins (1995), since DoWhy has none.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

import networkx as nx

from causal_rl.errors import NotIdentifiable, QueryError, listing
from causal_rl.offline.paths import ancestry, open_back_door, open_paths, path_text
from causal_rl.offline.tables import nearest

MOST_ORDERS = 24
MOST_MEDIATORS = 8
"""DoWhy tries every subset of the candidates for a front door."""

Reads = Mapping[str, Collection[str]]


@dataclass(frozen=True)
class Formula:
    """``adjustment`` lists, in order of time, each treatment that matters with the columns that it is adjusted for."""

    name: str
    adjustment: dict[str, tuple[str, ...]]
    mediators: tuple[str, ...] = ()

    @property
    def columns(self) -> list[str]:
        adjusted = [name for history in self.adjustment.values() for name in history]
        return list(dict.fromkeys([*self.adjustment, *adjusted, *self.mediators]))


def identify(graph: nx.DiGraph, reads: Reads, outcome: str, columns: Collection[str]) -> Formula:
    """``reads`` has what each treatment's rule reads. A node that is not among ``columns`` is hidden."""
    _require_earlier(graph, reads)
    causes = ancestry(_under(graph, reads), [outcome])
    reads = {treatment: reads[treatment] for treatment in sorted(reads) if treatment in causes}
    observed = set(columns) & set(graph)
    if not reads:
        return Formula("no-effect", {})
    if len(reads) == 1 and (formula := _back_door(graph, reads, outcome, observed)):
        return formula
    timeline = _timeline(graph, reads)
    failures = []
    for order in _orders(timeline, reads):
        found = _sequential(graph, timeline, order, reads, outcome, observed)
        if isinstance(found, Formula):
            return found
        failures.append(found)
    if len(reads) == 1 and (formula := _front_door(graph, reads, outcome, observed)):
        return formula
    path, text = failures[0]
    raise NotIdentifiable(_refusal(path, text, graph, outcome, columns, several=len(reads) > 1))


def _under(graph: nx.DiGraph, reads: Reads) -> nx.DiGraph:
    """The graph with rules in place of the logging policy. A rule that reads its own target keeps that one's causes."""
    changed = _timeline(graph, reads)
    for treatment, names in reads.items():
        if treatment not in names:
            changed.remove_edges_from((parent, treatment) for parent in graph.pred[treatment] if parent not in names)
    return changed


def _timeline(graph: nx.DiGraph, reads: Reads) -> nx.DiGraph:
    """The arrows of the logs and of the rules together, which say what comes before what."""
    both = graph.copy()
    both.add_edges_from((name, treatment) for treatment, names in reads.items() for name in names if name != treatment)
    return both


def _require_earlier(graph: nx.DiGraph, reads: Reads) -> None:
    if not nx.is_directed_acyclic_graph(timeline := _timeline(graph, reads)):
        name, treatment = next(edge for edge in nx.find_cycle(timeline) if not graph.has_edge(*edge))
        raise QueryError(f"The rule for `{treatment}` reads `{name}`, which comes after it. Read only earlier columns.")


def _orders(timeline: nx.DiGraph, treatments: Collection[str]) -> list[list[str]]:
    """Where the graph leaves the order of the treatments open, one order may pass the criterion and another fail."""
    precedes = nx.DiGraph()
    precedes.add_nodes_from(treatments)
    for treatment in treatments:
        earlier = nx.ancestors(timeline, treatment)
        precedes.add_edges_from((other, treatment) for other in treatments if other in earlier)
    return list(islice(nx.all_topological_sorts(precedes), MOST_ORDERS))


def _sequential(
    graph: nx.DiGraph, timeline: nx.DiGraph, order: Sequence[str], reads: Reads, outcome: str, observed: set[str]
) -> Formula | tuple[list[str], str]:
    """The formula, or else an open path and its wording.

    The criterion is checked on the whole past. Only the part of the past that still bears on the outcome is then
    adjusted for, which in a Markov process is the present state.
    """
    past: set[str] = set()
    adjustment = {}
    for place, treatment in enumerate(order):
        ahead = _under(graph, {later: reads[later] for later in order[place + 1 :]})
        future = ancestry(timeline.reverse(copy=False), order[place:])
        past |= (ancestry(ahead, [treatment, outcome, *reads[treatment]]) & observed) - future
        if path := open_back_door(ahead, treatment, [outcome], past):
            return path, path_text(ahead, path)
        bearing = {path[-1] for path in open_paths(ahead, outcome, past | {treatment})}
        adjustment[treatment] = tuple(sorted(past & bearing.union(reads[treatment])))
        past.add(treatment)
    return Formula("sequential back-door" if len(order) > 1 else "back-door", adjustment)


def _back_door(graph: nx.DiGraph, reads: Reads, outcome: str, observed: set[str]) -> Formula | None:
    """DoWhy's minimal adjustment set, with what the rule reads, if those are all columns and close every back door."""
    from dowhy.causal_identifier.auto_identifier import identify_generalized_adjustment_set

    [(treatment, read)] = reads.items()
    allowed = observed - nx.descendants(graph, treatment)
    for found in identify_generalized_adjustment_set(graph, [treatment], [outcome], sorted(observed)):
        adjusted = {*found.get_adjustment_variables(), *read} - {treatment}
        if adjusted <= allowed and not open_back_door(graph, treatment, [outcome], adjusted):
            return Formula("back-door", {treatment: tuple(sorted(adjusted))})
    return None


def _front_door(graph: nx.DiGraph, reads: Reads, outcome: str, observed: set[str]) -> Formula | None:
    """DoWhy's mediators, in the whole table or else within each value of the baseline columns.

    A baseline column has no hidden ancestor, so that to condition on all of them is to take them out of the graph.
    """
    from dowhy.causal_identifier.auto_identifier import identify_frontdoor

    [(treatment, read)] = reads.items()
    effects, causes = nx.descendants(graph, treatment), ancestry(graph, [outcome, *read])
    baseline = {name for name in causes - effects - {treatment} if ancestry(graph, [name]) <= observed}
    for strata in (ancestry(graph, read), baseline):
        if not set(read) <= strata <= baseline:
            continue
        within = graph.subgraph(set(graph) - strata).copy()
        candidates = [
            name
            for name in nx.lexicographical_topological_sort(within)
            if name in effects & causes & observed - {outcome} and not open_back_door(within, treatment, [name], ())
        ]
        mediators = identify_frontdoor(within, [treatment], [outcome], candidates[:MOST_MEDIATORS])
        if mediators and set(mediators) <= observed:
            return Formula("front-door", {treatment: tuple(sorted(strata))}, tuple(sorted(mediators)))
    return None


def _refusal(
    path: list[str], text: str, graph: nx.DiGraph, outcome: str, columns: Collection[str], several: bool
) -> str:
    hidden = [name for name in path if name not in columns]
    cause = f"the table has no column {listing(hidden)}" if hidden else "no earlier column closes it"
    spare = [name for name in columns if name not in graph and not str(name).startswith("next_")]
    hints = [hint for name in hidden if (hint := nearest(name, spare)).startswith("Did you mean")]
    tried = "The sequential back-door formula does not" if several else "Neither a back door nor a front door can"
    return (
        f"{tried} identify the effect of `{path[0]}` on `{outcome}`: the path {text} is open, and {cause}. "
        + "".join(f"{hint} " for hint in hints[:1])
        + "Log a variable that closes the path, or use `bounds` for the range of values that the data allow."
    )
