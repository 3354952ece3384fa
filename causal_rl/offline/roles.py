"""The two-step graph that says what the columns of logged episodes are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causal_rl.errors import ModelError, listing
from causal_rl.offline.graphs import checked_graph, require_nodes
from causal_rl.offline.paths import ancestry
from causal_rl.scm.domains import as_count, as_discount

if TYPE_CHECKING:
    import networkx as nx

OUTCOMES = ("reward", "terminated")


@dataclass(frozen=True, eq=False)
class Roles:
    """The nodes of a two-step graph, in causal order. ``state`` has each ``x`` for which there is a ``next_x``.

    ``before`` has the helpers that are settled when the agent acts, and ``after`` those that its actions affect.
    """

    graph: "nx.DiGraph"
    state: tuple[str, ...]
    actions: tuple[str, ...]
    before: tuple[str, ...]
    after: tuple[str, ...]

    @property
    def outcomes(self) -> tuple[str, ...]:
        """What a step leads to: the reward, whether the episode ends, and the next state."""
        return (*(name for name in OUTCOMES if name in self.graph), *(f"next_{name}" for name in self.state))

    def objective(self, discount: float | None, horizon: int | None) -> tuple[float, int | None]:
        """As given, or else as the graph's attributes have them: a model's graph carries its own."""
        discount = self.graph.graph.get("discount", 1.0) if discount is None else discount
        horizon = self.graph.graph.get("horizon") if horizon is None else horizon
        return as_discount(discount), None if horizon is None else as_count(horizon, "horizon", 1)


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def read_roles(graph: Any, actions: str | Iterable[str] | None = None) -> Roles:
    """Read a `CausalMDP`, its ``.graph``, or any graph over ``x``, the actions, ``reward`` and ``next_x``.

    ``actions`` defaults to the nodes whose ``kind`` is ``"action"``, or else to the node named ``action``.
    """
    import networkx as nx

    graph = checked_graph(graph)
    if actions is None:
        actions = [name for name, kind in graph.nodes(data="kind") if kind == "action"] or {"action"} & set(graph)
    if not (actions := as_names(actions)):
        raise ModelError("The graph does not say which of its nodes is the action. Name it with actions=.")
    require_nodes(graph, [*actions, "reward"])
    graph.add_nodes_from([name[5:] for name in graph if name.startswith("next_")])
    place = {name: index for index, name in enumerate(graph)}
    order = list(nx.lexicographical_topological_sort(graph, key=place.get))
    state = tuple(name for name in graph if f"next_{name}" in graph)
    affected = ancestry(graph.reverse(copy=False), actions)
    for name in affected.intersection(state):
        raise ModelError(
            f"In the graph, {listing(actions)} causes `{name}`, the state in which it is taken. "
            f"Point the arrow at `next_{name}`."
        )
    named = {*state, *actions, *OUTCOMES, *(f"next_{name}" for name in state)}
    helpers = [name for name in order if name not in named]
    before, after = (tuple(name for name in helpers if (name in affected) == late) for late in (False, True))
    return Roles(graph, state, tuple(sorted(actions, key=place.__getitem__)), before, after)
