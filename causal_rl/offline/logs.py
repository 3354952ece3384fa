"""Episodes in long form, with a row for each step, and the two-step graph that says what their columns are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import ModelError, QueryError, listing
from causal_rl.interventions.episodes import Episodes, unused
from causal_rl.offline.paths import ancestry
from causal_rl.offline.tables import as_table, checked_columns, checked_graph, numbers, require_columns, require_nodes
from causal_rl.scm.model import CausalMDP

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd

OUTCOMES = ("reward", "terminated")
_AMBIGUOUS_ENDS = ("done", "dones", "terminal", "terminals", "terminations")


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


@dataclass(frozen=True, eq=False)
class Transitions:
    """Checked logs, sorted by episode and step. ``table`` keeps the caller's row labels, and is a copy.

    ``episode`` and ``step`` count from 0. ``has_next`` is false where an episode's last row does not say which state
    came next; its ``next_x`` then merely repeats ``x``. A last row that is not ``terminated`` is a time-out.
    """

    table: "pd.DataFrame"
    episode: np.ndarray
    step: np.ndarray
    terminated: np.ndarray
    has_next: np.ndarray

    @property
    def episodes(self) -> int:
        return int(self.episode[-1]) + 1

    @property
    def last(self) -> np.ndarray:
        """Whether each row is the last of its episode."""
        return np.append(self.step[1:] == 0, True)

    def __len__(self) -> int:
        return len(self.step)


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def read_roles(graph: Any, actions: str | Iterable[str] | None = None) -> Roles:
    """Read a `CausalMDP`, its ``.graph``, or any graph over ``x``, the actions, ``reward`` and ``next_x``.

    ``actions`` defaults to the nodes whose ``kind`` is ``"action"``, or else to the node named ``action``.
    """
    import networkx as nx

    graph = checked_graph(graph.graph if isinstance(graph, CausalMDP) else graph)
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


def as_logs(logs: Any) -> "pd.DataFrame":
    """A table from a DataFrame, a dict of columns or `Episodes`, with any named index as columns. Never write to it."""
    table = as_table(logs.to_frame() if isinstance(logs, Episodes) else logs)
    levels = [name for name in table.index.names if name not in (None, "line") and name not in table]
    return table.reset_index(levels) if levels else table


def index_columns(variables: Iterable[str], episode: str | None = None, step: str | None = None) -> tuple[str, str]:
    """The names of the columns that label a row. By default they are those of `Episodes.to_frame`."""
    taken = set(variables)
    return episode or unused("episode", taken), step or unused("step", taken)


def read_transitions(
    logs: Any, state: Iterable[str], others: Iterable[str], episode: str = "episode", step: str = "step"
) -> Transitions:
    """The columns ``state`` and ``others``, and each ``next_x``: its own column, or else the following row's ``x``.

    Rows may come in any order. An episode's last row may hold only the state, which is then where its last step led.
    If that row is ``terminated``, so is the step.
    """
    table, state = as_logs(logs), list(state)
    others = [name for name in others if name not in {"terminated", *(f"next_{x}" for x in state)}]
    following = [f"next_{name}" for name in state if f"next_{name}" in table]
    ending = _ending_column(table)
    require_columns(table, [*state, *others, *following, *ending])
    order, steps = _in_order(checked_columns(table, [episode, step]), episode, step)
    table = table[list(dict.fromkeys([episode, *state, *others, *following, *ending]))].take(order)

    last = np.append(steps[1:] == 0, True)
    acts = [name for name in others if name not in state and name != step]
    closing = last & (steps > 0) & table[acts].isna().all(axis=1).to_numpy() & bool(acts)
    rows = np.flatnonzero(~closing)
    checked = checked_columns(table.take(rows) if closing.any() else table, [*state, *others, *following, *ending])
    has_next = np.ones(len(rows), bool)
    for name in [name for name in state if f"next_{name}" not in following]:
        has_next = ~last[rows]
        checked[f"next_{name}"] = checked_columns(table, [name])[name].array.take(rows + has_next)

    steps = steps[rows]
    if ending:
        terminated = _flags(checked, "terminated")
        marked = np.flatnonzero(closing & table["terminated"].notna().to_numpy())
        terminated[np.searchsorted(rows, marked - 1)] |= _flags(table.take(marked), "terminated")
    else:
        _require_one_length(steps)
        terminated = np.zeros(len(rows), bool)
    if (early := terminated[:-1] & (steps[1:] > 0)).any():
        row = int(early.argmax())
        raise QueryError(
            f"{_place(checked, row)}, column `terminated`: episode {table[episode].iloc[rows[row]]} ends here, and yet "
            "it has later steps. Drop them, or give them an episode of their own."
        )
    return Transitions(checked, np.cumsum(steps == 0) - 1, steps, terminated, has_next)


def _ending_column(table: "pd.DataFrame") -> list[str]:
    if "terminated" in table:
        return ["terminated"]
    for name in [name for name in table.columns if str(name).lower() in ("terminated", *_AMBIGUOUS_ENDS)]:
        raise QueryError(
            f"The logs have a column `{name}` and no `terminated`. If it marks true ends and never time-outs, "
            "rename it `terminated`. Otherwise drop it."
        )
    return []


def _require_one_length(steps: np.ndarray) -> None:
    """With no `terminated`, only a limit that all episodes share shows that they timed out."""
    lengths = steps[np.append(steps[1:] == 0, True)] + 1
    if lengths.min() < lengths.max():
        raise QueryError(
            f"Episodes have from {lengths.min()} to {lengths.max()} steps, and the logs do not say which ended and "
            "which were cut short. Add a column `terminated`: true on the last row of an episode that really ended, "
            "and false everywhere else. If all were cut short, it is false throughout."
        )


def _in_order(labels: "pd.DataFrame", episode: str, step: str) -> tuple[np.ndarray, np.ndarray]:
    """The order that sorts the rows, and their steps in that order, counted from the earliest in the logs."""
    import pandas as pd

    ids, steps = pd.factorize(labels[episode], sort=True)[0], numbers(labels, step)
    in_order = np.all((ids[1:] > ids[:-1]) | ((ids[1:] == ids[:-1]) & (steps[1:] > steps[:-1])))
    order = np.arange(len(ids)) if in_order else np.lexsort((steps, ids))
    ids, steps = ids[order], steps[order]
    first = np.append(True, ids[1:] != ids[:-1])
    origin = steps.min()
    expected = np.where(first, origin, np.roll(steps, 1) + 1)
    if (faults := steps != expected).any():
        row = int(faults.argmax())
        where = f"{_place(labels, order[row])}, column `{step}`: episode {labels[episode].iloc[order[row]]}"
        if steps[row] == expected[row] - 1:
            raise QueryError(f"{where} repeats step {steps[row]:g}. Keep one row for each step of an episode.")
        raise QueryError(
            f"{where} skips step {expected[row]:g}, and goes to step {steps[row]:g}. "
            "Steps must rise by 1 from the same start in every episode: add the row, or end the episode before the gap."
        )
    return order, np.rint(steps - origin).astype(np.int64)


def _flags(table: "pd.DataFrame", name: str) -> np.ndarray:
    values = numbers(table, name)
    if (faults := (values != 0) & (values != 1)).any():
        row = int(faults.argmax())
        raise QueryError(
            f"{_place(table, row)}, column `{name}`: {values[row]:g} is neither true nor false. Correct it."
        )
    return values == 1


def _place(table: "pd.DataFrame", row: int) -> str:
    return f"{'Line' if table.index.name == 'line' else 'Row'} {table.index[row]}"
