"""Finds and words an open path, which is what a refusal to identify has to show."""

from collections import deque
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import networkx as nx


def ancestry(graph: "nx.DiGraph", nodes: Collection[str]) -> set[str]:
    """``nodes`` and all their ancestors."""
    found, waiting = set(nodes), list(nodes)
    while waiting:
        new = set(graph.pred[waiting.pop()]) - found
        found |= new
        waiting += new
    return found


def open_paths(graph: "nx.DiGraph", source: str, given: Collection[str]) -> Iterator[list[str]]:
    """Paths from ``source`` to each node that it is d-connected to by the rest of ``given``, shortest first."""
    given = set(given)
    open_colliders = ancestry(graph, given)
    # A visit is a node, and whether the path came into it along an arrow.
    paths = {(source, False): [source]}
    waiting = deque(paths)
    while waiting:
        node, along = visit = waiting.popleft()
        yield paths[visit]
        passes = node not in given
        onward = [(child, True) for child in sorted(graph.succ[node]) if passes]
        if node in open_colliders if along else passes:
            onward += [(parent, False) for parent in sorted(graph.pred[node])]
        for step in onward:
            if step not in paths:
                paths[step] = [*paths[visit], step[0]]
                waiting.append(step)


def open_path(graph: "nx.DiGraph", source: str, targets: Collection[str], given: Collection[str]) -> list[str] | None:
    """A shortest path from ``source`` to any of ``targets`` that ``given`` leaves open, or None if there is none."""
    return next((path for path in open_paths(graph, source, given) if path[-1] in targets), None)


def open_back_door(
    graph: "nx.DiGraph", treatment: str, outcomes: Collection[str], given: Collection[str]
) -> list[str] | None:
    """An `open_path` that starts with an arrow into ``treatment``."""
    import networkx as nx

    return open_path(nx.restricted_view(graph, [], list(graph.out_edges(treatment))), treatment, outcomes, given)


def path_text(graph: "nx.DiGraph", path: Sequence[str]) -> str:
    """A path with its arrows, such as ``X ← U → Y``."""
    return path[0] + "".join(f" {'→' if graph.has_edge(one, other) else '←'} {other}" for one, other in pairwise(path))
