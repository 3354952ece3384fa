"""A two-step graph from logs."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from causal_rl.errors import NotIdentifiable, QueryError, listing
from causal_rl.interventions.episodes import Episodes
from causal_rl.offline.learning.records import Records, is_continuous, read_records
from causal_rl.offline.loggers import stated_reads
from causal_rl.offline.logs import as_logs, index_columns
from causal_rl.offline.roles import OUTCOMES, as_names
from causal_rl.offline.tables import nearest, require_columns

if TYPE_CHECKING:
    import networkx as nx

Names = str | Collection[str]
MOST_VARIABLES = 60


def discover_graph(
    logs: Any,
    *,
    actions: Names | None = None,
    state: Names | None = None,
    before: Names = (),
    order: Sequence[Names] = (),
    intervened: Mapping[str, str] | None = None,
    episode: str | None = None,
    step: str | None = None,
) -> "nx.DiGraph":
    """The two-step graph that best explains ``logs``, if nothing that matters is hidden. Every column is a node.

    Causes come no later than their effects: the state, the helpers seen ``before`` acting, the actions, the other
    helpers, the next state, then ``terminated`` and ``reward``. ``order`` lists helpers, or groups of them, as they
    come. ``state`` defaults to the columns with a ``next_x``. ``intervened`` maps
    a variable to the column that marks where it was set from outside.

    Each edge says what it was ``oriented_by``: ``"time"``, an ``"intervention"``, only the ``"score"``, or the
    ``"assumption"`` that a helper in neither ``before`` nor ``order`` follows the action. If such a helper may as well
    be a confounder, there is a warning. An edge's ``rivals`` would explain the logs exactly as well as its cause,
    because a deterministic mechanism ties them to it.
    """
    import networkx as nx

    from causal_rl.offline.learning.scores import FamilyScore
    from causal_rl.offline.learning.search import best_graph

    model = logs.model if isinstance(logs, Episodes) else None
    actions = as_names(actions or (model.action if model else "action"))
    table, before = as_logs(logs), as_names(before or (model.observe if model else ()))
    labels = index_columns(model.variables if model else (), episode, step)
    flags = intervened.values() if isinstance(intervened, Mapping) else ()
    require_columns(table, [*actions, *before, "reward"])
    rest = [name for name in table if name not in {*labels, *flags, *actions, *OUTCOMES, "truncated"}]
    if odd := [name for name in rest if not isinstance(name, str)]:
        raise QueryError(f"The column {odd[0]!r} is not named by a string. Rename it, or drop it.")
    if state is None:
        state = [name for name in rest if f"next_{name}" in table]
    if not state:
        raise QueryError(
            f"No column has a `next_x`, so the logs do not say which of {listing(rest)} are state. Pass state=."
        )
    state = list(as_names(state))
    helpers = [name for name in rest if name not in state and name not in {f"next_{item}" for item in state}]
    records = read_records(table, state, [*actions, *helpers, "reward"], intervened, labels)
    traits = [name for name in helpers if records.is_trait(name)]
    records, state, helpers = records.carrying(traits), state + traits, sorted(set(helpers) - set(traits))

    before, groups = (*before, *set(helpers).intersection(stated_reads(table) or ())), list(map(as_names, order))
    tiers = _tiers(records, state, actions, helpers, set(before), groups)
    unplaced, doubtful = set(helpers).difference(before, *groups), dict[str, None]()
    names = [name for tier in tiers for name in tier]
    if len(names) > MOST_VARIABLES:
        raise QueryError(f"The logs give {len(names)} nodes, and the limit is {MOST_VARIABLES}. Drop some columns.")
    tier_of = {name: place for place, tier in enumerate(tiers) for name in tier}
    score = FamilyScore(
        [records.columns[name] for name in names],
        {place for place, name in enumerate(names) if is_continuous(records.columns[name])},
        [records.rows([name], [item for item in names if tier_of[item] <= tier_of[name]]) for name in names],
    )
    found = best_graph(score, [list(map(names.index, tier)) for tier in tiers])
    for action in actions:
        causes = sorted(found.pred[names.index(action)])
        if score.is_fixed(names.index(action), causes):
            raise _never_varied(action, [names[cause] for cause in causes])

    graph = nx.DiGraph()
    graph.add_nodes_from((name, {"kind": _kind(name, state, actions)}) for name in names)
    nx.set_node_attributes(graph, {name: name in (*state, *before) for name in (*state, *helpers)}, "observed")
    for cause, effect in sorted((names[cause], names[effect]) for cause, effect in found.edges):
        forced = any(name in records.forced and records.forced[name].any() for name in (cause, effect))
        reason = "time" if tier_of[cause] < tier_of[effect] else "intervention" if forced else "score"
        parents = set(found.pred[names.index(effect)])
        if cause in actions and effect in unplaced:
            reason = "assumption"
            if not score.is_fixed(names.index(effect), sorted(parents)):
                doubtful[effect] = None
        rivals = tuple(
            name
            for place, name in enumerate(names)
            if place not in parents and name != effect and tier_of[name] <= tier_of[effect]
            if score.are_alike(place, names.index(cause), parents - {names.index(cause)})
        )
        graph.add_edge(cause, effect, oriented_by=reason, rivals=rivals)
    if doubtful:
        warnings.warn(
            f"The graph assumes that {listing(doubtful)} came after {listing(actions)}, and values from it are wrong "
            "if not. List what the logging policy saw in before=, and what followed its action in order=.",
            stacklevel=2,
        )
    return graph


def _tiers(
    records: Records,
    state: Sequence[str],
    actions: Sequence[str],
    helpers: Sequence[str],
    before: set[str],
    order: Sequence[Sequence[str]],
) -> list[list[str]]:
    """Groups of variables, earliest first. Helpers that ``order`` leaves out come after those that it lists."""
    listed = [name for group in order for name in group]
    for name in [*listed, *before.difference(state)]:
        if name not in helpers or listed.count(name) > 1:
            raise QueryError(
                f"`order` and `before` list helpers, each once, and not `{name}`. {nearest(name, helpers)}"
            )
    groups = [*order, [name for name in helpers if name not in listed]]
    early, late = ([[name for name in group if (name in before) == seen] for group in groups] for seen in (True, False))
    following = [[f"next_{name}" for name in state]]
    outcomes = [["terminated"] * bool(records.columns["terminated"].any()), ["reward"]]
    ending = outcomes + following if records.cut_short else following + outcomes
    return [sorted(tier) for tier in (state, *early, actions, *late, *ending) if tier]


def _kind(name: str, state: Collection[str], actions: Collection[str]) -> str:
    kinds = {"state": state, "action": actions, "next": [f"next_{item}" for item in state], "outcome": OUTCOMES}
    return next((kind for kind, members in kinds.items() if name in members), "helper")


def _never_varied(action: str, causes: Sequence[str]) -> NotIdentifiable:
    habit = f"is a function of {listing(causes)}, so their effects look like its own" if causes else "never changes"
    return NotIdentifiable(
        f"The logs cannot show what `{action}` causes: it {habit}. Log some steps that try other actions, "
        "or draw the graph yourself."
    )
