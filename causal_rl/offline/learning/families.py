"""What each logged variable has to be conditioned on, when other variables of the graph are hidden.

Logged variables that hidden causes link form a district. Given its parents, a district's joint law is the product of
each member's law given the earlier members and all their parents (Tian and Pearl's factorisation).
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causal_rl.errors import ModelError, NotIdentifiable
from causal_rl.offline.learning.records import Records, read_records
from causal_rl.offline.logs import as_logs, index_columns
from causal_rl.offline.paths import ancestry, path_text
from causal_rl.offline.roles import OUTCOMES, Roles, read_roles

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Family:
    """``linked`` has the earlier members of the variable's district, and ``parents`` what else it is conditioned on.

    A linked variable stands in for hidden causes, so what counts is the value that it took of itself. One in
    ``entangled`` is a cause as well, and no data can tell its two parts apart. ``hidden`` has those hidden causes.
    """

    name: str
    parents: tuple[str, ...]
    linked: tuple[str, ...]
    entangled: tuple[str, ...]
    hidden: tuple[str, ...]

    @property
    def given(self) -> tuple[str, ...]:
        return *self.parents, *self.linked


def families(graph: "nx.DiGraph", order: Sequence[str]) -> Iterator[Family]:
    """``order`` has the logged nodes, causes first. Every other node is hidden."""
    hidden = graph.subgraph(set(graph) - set(order))
    sources = {name: ancestry(hidden, set(graph.pred[name]) - set(order)) for name in order}
    districts: list[set[str]] = []
    for name in order:
        joined = [group for group in districts if any(sources[name] & sources[member] for member in group)]
        district = {name}.union(*joined)
        districts = [group for group in districts if group not in joined] + [district]
        behind = set().union(*(sources[member] for member in district))
        causes = {parent for node in district | behind for parent in graph.pred[node]}
        parents = tuple(item for item in order if item in causes - district)
        linked = tuple(item for item in order if item in district - {name})
        yield Family(name, parents, linked, tuple(item for item in linked if item in causes), tuple(sorted(behind)))


@dataclass(frozen=True, eq=False)
class Layout:
    """A two-step graph together with its logs. ``families`` covers every logged node, in causal order."""

    roles: Roles
    records: Records
    families: dict[str, Family]

    @property
    def state(self) -> list[str]:
        """The logged state variables."""
        return [name for name in self.roles.state if name in self.families]

    def lasting(self, family: Family) -> list[str]:
        """The hidden causes of a variable that outlive a step: hidden state, and hidden causes of the state."""
        return [name for name in family.hidden if name in ancestry(self.roles.graph, self.roles.state)]

    def require_identified(self, family: Family) -> None:
        name, graph = family.name, self.roles.graph
        for cause in self.lasting(family):
            raise NotIdentifiable(
                f"The mechanism of `{name}` cannot be learned from these logs: `{cause}` is hidden and lasts from step "
                f"to step, and the path {self._path(family, cause)} is open. Log `{cause}`, or use `bounds`."
            )
        for action in set(family.linked).intersection(self.roles.actions):
            raise NotIdentifiable(
                f"The mechanism of `{name}` cannot be learned from these logs: the path {self._path(family, action)} "
                f"confounds it with `{action}`. Log the hidden variable on that path, or use `bounds`. "
                "If the logged actions ignored it, take that arrow out of the graph."
            )
        for cause in self.records.cut_short:
            if name not in self.records.cut_short and cause in family.given:
                raise NotIdentifiable(
                    f"`{name}` depends on `{cause}`, which the logs lack where episodes end. Log `{cause}`, or draw "
                    f"`{name}` as an effect of {', '.join(f'`{item}`' for item in graph.pred[cause])} in its place."
                )

    def _path(self, family: Family, source: str) -> str:
        """From ``source`` to the variable, through its district and the hidden causes."""
        import networkx as nx

        graph = self.roles.graph
        inside = {family.name, *family.linked, *family.hidden}
        links = nx.Graph([(cause, node) for cause in family.hidden for node in graph.succ[cause] if node in inside])
        return path_text(graph, nx.shortest_path(links, source, family.name))


def read_layout(
    logs: Any,
    graph: Any,
    actions: str | Collection[str] | None,
    intervened: Mapping[str, str] | None,
    episode: str | None,
    step: str | None,
) -> Layout:
    """A node with no column is hidden. A root that never changes within an episode joins the state."""
    import networkx as nx

    roles, table = read_roles(graph, actions), as_logs(logs)
    graph, state = roles.graph, [name for name in roles.state if name in table]
    others = [*roles.actions, *(name for name in (*roles.before, *roles.after) if name in table)]
    outcomes = [name for name in OUTCOMES if name in graph]
    if "terminated" in graph and "terminated" not in table:
        raise ModelError("The graph has `terminated`, and the logs have no such column. Add it, or drop the node.")
    records = read_records(table, state, others + outcomes, intervened, index_columns(graph, episode, step))
    if "terminated" not in graph and records.columns["terminated"].any():
        raise ModelError("Some logged episodes terminate, and the graph has no `terminated`. Add it, with its causes.")

    roots = [name for name in roles.before if name in others and not graph.pred[name]]
    if traits := [name for name in roots if records.is_trait(name)]:
        graph.add_edges_from((name, f"next_{name}") for name in traits)
        roles, records, state = read_roles(graph, roles.actions), records.carrying(traits), state + traits
    for name in ancestry(graph, roles.state).intersection(records.columns).difference(roles.state):
        raise ModelError(f"`{name}` causes a state variable, and is not one. Add `next_{name}` to the graph.")

    affected, first = ancestry(graph.reverse(copy=False), roles.actions), ancestry(graph, roles.state)
    sensed = ancestry(graph, roles.actions)

    def lateness(name: str) -> tuple[Any, ...]:
        """What an agent may read comes first. An action waits for all that it cannot affect."""
        late = name in records.cut_short, name in affected, name not in sensed, name not in roles.before
        return name not in first, *late, name in OUTCOMES, name

    order = [name for name in nx.lexicographical_topological_sort(graph, key=lateness) if name in records.columns]
    return Layout(roles, records, {family.name: family for family in families(graph, order)})
