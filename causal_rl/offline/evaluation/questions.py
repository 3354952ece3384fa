"""A question about a policy and logs, checked once and put in the terms that every method works with."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.columns import Columns, take
from causal_rl.engine.noise import as_seed
from causal_rl.errors import NotIdentifiable, QueryError, listing, suggestion
from causal_rl.offline.evaluation.choices import Chooser
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.offline.evaluation.identification import Adjustment, find_adjustment
from causal_rl.offline.evaluation.objectives import Objective
from causal_rl.offline.loggers import graph_of_logs
from causal_rl.offline.logs import Transitions, as_logs, index_columns, read_transitions
from causal_rl.offline.paths import ancestry
from causal_rl.offline.roles import OUTCOMES, Roles, as_names, read_roles
from causal_rl.offline.slips import refuse_forgotten_state
from causal_rl.offline.tables import numbers, require_columns
from causal_rl.scm.domains import as_number
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import Do

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

Names = str | Iterable[str] | None


@dataclass(frozen=True, eq=False)
class LoggedQuestion:
    """``coded`` has a row for each of ``logs``, and ``start`` one for each episode, with any ``do`` applied.

    ``forced`` names what that sets, and ``unlogged`` what is settled before the action and has no column.
    """

    logs: Transitions
    coded: Coded
    start: Columns
    chooser: Chooser
    adjustment: Adjustment
    objective: Objective
    forced: tuple[str, ...]
    unlogged: tuple[str, ...]
    seed: int

    @cached_property
    def continuous(self) -> list[str]:
        return [name for name in (*self.adjustment.context, *self.chooser.actions) if self.coded.is_continuous(name)]

    @property
    def assumptions(self) -> list[str]:
        """Those that estimates and bounds share."""
        found = ["Episodes are independent, and a time-out says nothing of what would have followed."]
        if not self.adjustment.hidden:
            state = listing(self.adjustment.state) or "empty"
            found.append(f"The state is {state}: given it, every step follows the same law, whatever came before.")
        if self.continuous:
            found.append(f"Where it is fitted, what follows an action is smooth in {listing(self.continuous)}.")
        least, most = self.objective.rewards
        if least == most:
            found.append(
                f"Every reward is {least:g}, as in all the logs. The interval allows for no other, so its confidence "
                "holds only if none can come. If one can, pass reward_range=."
            )
        if self.forced:
            found.append(f"At the start, {listing(self.forced)} causes no other state variable.")
        return found


def ask(
    logs: Any,
    policy: Any,
    *,
    graph: Any,
    state: Names,
    actions: Names,
    episode: str | None,
    step: str | None,
    do: Any,
    discount: float | None,
    horizon: int | None,
    reward_range: Any,
    return_range: Any,
    seed: int | None,
) -> LoggedQuestion:
    """The arguments are those of `value_from_logs`."""
    table, model, seed = as_logs(logs), graph if isinstance(graph, CausalMDP) else None, as_seed(seed)
    if graph is None:
        actions = actions or "action"
        graph = _open_graph(table, state, as_names(actions), index_columns((), episode, step))
    elif state is not None:
        raise QueryError("The graph says what the state is: each `x` that has a `next_x`. Leave out state=.")
    roles = read_roles(graph_of_logs(graph, table), actions)
    episode, step = index_columns(model.variables if model else _variables(roles.graph), episode, step)
    _check_hidden(roles, table, (episode, step))
    logged, helpers = ([name for name in names if name in table] for names in (roles.state, roles.before))
    others = [*helpers, *roles.actions, "reward", step]
    transitions = read_transitions(table, logged, others, episode, step)
    if transitions.episodes < 2:
        raise QueryError("The logs hold one episode, and an interval takes at least two. Log more.")

    coded = Coded.of(transitions.table.drop(columns=["reward", "terminated"], errors="ignore"))
    coded.columns.update(reward=numbers(transitions.table, "reward"), terminated=transitions.terminated.astype(int))
    discount, horizon = roles.objective(discount, horizon)
    objective = Objective.of(transitions, coded.columns["reward"], discount, horizon, reward_range, return_range)
    chooser = Chooser(policy, coded, roles.actions, _observed(roles, model, logged), roles.graph, model, seed)
    _check_reads(chooser, roles, coded, [*logged, *helpers, step])

    roles = _with_lasting(roles, coded, transitions, step, step in chooser.reads | chooser.remembers)
    refuse_forgotten_state(roles, table.columns, coded.columns, transitions.step)
    adjustment = find_adjustment(roles, coded, chooser.reads | chooser.remembers)
    if all(f"next_{name}" in table or name not in logged for name in adjustment.state):
        transitions = replace(transitions, has_next=np.ones(len(transitions), bool))
    if horizon == 1 or (horizon and step in adjustment.state):
        transitions = replace(transitions, terminated=transitions.terminated | (transitions.step >= horizon - 1))
    start = take({name: coded.columns[name] for name in adjustment.context}, transitions.step == 0)
    forced = _forced(do, roles, coded, model)
    start |= {name: np.full(transitions.episodes, value) for name, value in forced.items()}
    unlogged = tuple(name for name in (*roles.state, *roles.before) if name not in table)
    return LoggedQuestion(transitions, coded, start, chooser, adjustment, objective, tuple(forced), unlogged, seed)


def _variables(graph: "nx.DiGraph") -> list[str]:
    """The nodes that a model declared. In anyone else's graph, a node `step` is the column that counts steps."""
    return [name for name, kind in graph.nodes(data="kind") if kind]


def _open_graph(table: "pd.DataFrame", state: Names, actions: tuple[str, ...], index: tuple[str, str]) -> "nx.DiGraph":
    """The graph in which nothing is hidden, and everything that can be a cause is one."""
    import networkx as nx

    require_columns(table, [*index, "reward"])
    if absent := [name for name in actions if name not in table]:
        raise QueryError(f"The logs have no column {listing(absent)}. Pass graph=, or name the action with actions=.")
    if state is None:
        known = {*index, *actions, *OUTCOMES, "truncated", "done"}
        state = [name for name in map(str, table.columns) if name not in known and not name.startswith("next_")]
        require_columns(table, [name[5:] for name in map(str, table.columns) if name.startswith("next_")])
        if unsure := [name for name in state if f"next_{name}" not in table]:
            raise QueryError(
                f"The logs do not say whether {listing(unsure)} came before the action or after it. "
                "Pass graph=, or list what came before with state=."
            )
    require_columns(table, state := as_names(state))
    graph = nx.DiGraph()
    graph.add_nodes_from([*state, *actions])
    outcomes = ["reward", *(f"next_{name}" for name in state)]
    graph.add_edges_from((name, effect) for name in state for effect in (*actions, *outcomes))
    graph.add_edges_from((action, effect) for action in actions for effect in outcomes)
    return graph


def _check_hidden(roles: Roles, table: "pd.DataFrame", index: tuple[str, str]) -> None:
    """A node with no column is hidden, unless it looks like a slip."""
    require_columns(table, ["terminated"] * ("terminated" in roles.graph))
    strays = {str(name).lower(): name for name in table.columns if name not in roles.graph and name not in index}
    for name in [name for name in (*roles.state, *roles.before) if name not in table]:
        if close := difflib.get_close_matches(name.lower(), strays, n=1, cutoff=0.8):
            raise QueryError(
                f"The graph's `{name}` has no column, and the column `{strays[close[0]]}` has no node. "
                "Give them one name, or drop the column if they are two things."
            )


def _observed(roles: Roles, model: CausalMDP | None, logged: list[str]) -> list[str]:
    """What the axes of a policy's table, or the inputs of its network, stand for."""
    seen = [name for name in (*roles.state, *roles.before) if roles.graph.nodes[name].get("observed")]
    return list(model.observe) if model else seen or logged


def _check_reads(chooser: Chooser, roles: Roles, coded: Coded, before: list[str]) -> None:
    for name in sorted(chooser.reads.difference(before) | (chooser.remembers - coded.columns.keys())):
        if name in (*roles.state, *roles.before):
            raise NotIdentifiable(f"The policy reads `{name}`, which the logs do not hold. Log it, or do without it.")
        raise QueryError(f"The policy reads `{name}`, which comes after the action. Keep it in a state variable.")


def _with_lasting(roles: Roles, coded: Coded, logs: Transitions, step: str, timed: bool) -> Roles:
    """Complete a graph with what the logs show: the step and what never changes are state, and episodes can end."""
    graph, within = roles.graph.copy(), logs.step[1:] > 0
    columns = coded.columns
    lasting = {
        name: columns[name]
        for name in roles.before
        if name in columns and within.any() and not np.diff(columns[name])[within].any()
    }
    if timed or step in graph:
        lasting[step] = columns[step] + 1
    for name, following in lasting.items():
        graph.add_edge(name, f"next_{name}")
        columns[f"next_{name}"] = following
    if logs.terminated.any() and "terminated" not in graph:
        graph.add_edges_from((name, "terminated") for name in (*roles.state, *lasting, *roles.actions))
    return read_roles(graph, roles.actions)


def _forced(do: Any, roles: Roles, coded: Coded, model: CausalMDP | None) -> Mapping[str, Any]:
    """The constants that ``do`` gives to the state at step 0."""
    forced = {}
    for item in Do.listed(do):
        for name, value in item.values.items():
            if name not in roles.state or name not in coded.columns or list(item.steps[:2]) != [0]:
                raise QueryError(
                    f"From logs, `do` sets only logged state at step 0, and {item!r} does not. "
                    f"To force an action, use a policy that reads `step`. {suggestion(name, roles.state)}"
                )
            labels, column = coded.labels.get(name), coded.columns[name]
            forced[name] = number = (labels.index(value) if value in labels else None) if labels else as_number(value)
            whole = column.dtype.kind == "i"
            if number is None or not column.min() <= number <= column.max() or (whole and number % 1):
                raise NotIdentifiable(
                    f"`do` sets `{name}` to {value!r}, and the logs hold no such value. Pick one that they do."
                )
            forced[name] = column.dtype.type(number)
    if model and forced:
        start = model.unroll(0).reverse()
        moved = ancestry(start, [f"{name}_0" for name in forced])
        if others := [name for name in roles.state if f"{name}_0" in moved and name not in forced]:
            raise QueryError(f"At the start, {listing(forced)} causes {listing(others)}. Set that too, or use `fit`.")
    return forced
