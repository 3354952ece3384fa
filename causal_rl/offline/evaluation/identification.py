"""Which logged columns a value depends on, and whether they are enough. It looks at one step, whatever the horizon."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from causal_rl.engine.columns import take
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.offline.paths import ancestry, open_path, path_text
from causal_rl.offline.roles import OUTCOMES, Roles
from causal_rl.scm.outcomes import distinct_rows

SURPRISE = 1e-4
"""The p-value below which the logs show that the action depends on a column."""
QUARTILES = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class Adjustment:
    """The logged ``state`` and ``helpers`` to condition on, and the ``hidden`` state that matters.

    ``back_door`` is a path from an action that they leave open, if there is one.
    """

    state: tuple[str, ...]
    helpers: tuple[str, ...]
    hidden: tuple[str, ...]
    back_door: str | None

    @property
    def context(self) -> tuple[str, ...]:
        return (*self.state, *self.helpers)


def find_adjustment(roles: Roles, coded: Coded, reads: Collection[str]) -> Adjustment:
    """The smallest of three sets that closes every back door, or else the smallest.

    The first leaves out what moves only the logging policy, which costs overlap and removes no bias.
    """
    graph, logged = roles.graph, coded.columns
    relevant = _closure(roles, reads, through_actions=False)
    everything = _closure(roles, reads, through_actions=True)
    parents = {parent for action in roles.actions for parent in graph.pred[action]}
    attempts = [(relevant, relevant & ancestry(graph, roles.actions)), (everything, parents), (everything, everything)]
    if not logged.keys() >= relevant.intersection(roles.state):
        del attempts[0]  # Hidden state calls for weighting by the logging policy, which needs all that it reads.
    found = []
    for needed, wanted in attempts:
        state = tuple(name for name in roles.state if name in needed and name in logged)
        hidden = tuple(name for name in roles.state if name in needed and name not in logged)
        candidates = [name for name in roles.before if name in needed and name in logged]
        helpers = [name for name in candidates if name in wanted or name in reads]
        for name in candidates:
            if name not in helpers and _moves_actions(coded, name, roles.actions, [*state, *helpers]):
                helpers.append(name)
        found.append(Adjustment(state, tuple(helpers), hidden, _back_door(roles, state, helpers, hidden)))
        if not found[-1].back_door:
            return found[-1]
    return found[0]


def earlier_driver(coded: Coded, steps: np.ndarray, actions: Collection[str], context: Collection[str]) -> str | None:
    """A column of the step before on which the action depends, even given a discrete ``context``."""
    rows = np.flatnonzero(steps)
    if not len(rows) or any(map(coded.is_continuous, (*actions, *context))):
        return None
    now = take({name: coded.columns[name] for name in (*actions, *context)} | {"(step)": steps}, rows)
    for name in (*actions, *context, "reward"):
        lagged = Coded(now | {"(before)": coded.columns[name][rows - 1]}, {})
        if _moves_actions(lagged, "(before)", actions, ["(step)", *context]):
            return name
    return None


def _closure(roles: Roles, reads: Collection[str], through_actions: bool) -> set[str]:
    """What the reward, termination and the policy depend on, at this step or any before it."""
    graph = roles.graph.copy()
    graph.add_edges_from((f"next_{name}", name) for name in roles.state)
    if not through_actions:
        graph.remove_edges_from(list(graph.in_edges(roles.actions)))
    return ancestry(graph, [name for name in (*OUTCOMES, *roles.actions, *reads) if name in graph])


def _back_door(roles: Roles, state: Collection[str], helpers: Collection[str], hidden: Collection[str]) -> str | None:
    graph = roles.graph.copy()
    graph.remove_edges_from([edge for edge in graph.out_edges(roles.actions) if edge[1] not in roles.actions])
    outcomes = [name for name in OUTCOMES if name in graph] + [f"next_{name}" for name in (*state, *hidden)]
    for targets in (outcomes, hidden):
        for action in roles.actions:
            if path := open_path(graph, action, targets, [*state, *helpers]):
                return path_text(graph, path)
    return None


def _moves_actions(coded: Coded, name: str, actions: Collection[str], context: Collection[str]) -> bool:
    """Pearson's test within each context. A model's graph draws what agents observe; a logging policy may read more.

    The statistic is set against its exact mean under shuffling, which holds however small the groups are.
    """
    from scipy.special import chdtrc

    size = len(coded.columns[name])
    strata = distinct_rows(_binned(coded, context), size)[1]
    column, taken = _binned(coded, [name]), _binned(coded, actions)
    counts, shares, levels = np.bincount(strata), [], []
    for keys in (column, taken, [*column, *taken]):
        chosen, groups = distinct_rows([strata, *keys], size)
        shares.append(np.bincount(groups)[groups].astype(float))
        levels.append(np.bincount(strata[chosen]) - 1)
    statistic = (counts[strata] * shares[2] / (shares[0] * shares[1])).sum() - size
    freedom = (levels[0] * levels[1] * counts / np.maximum(counts - 1, 1)).sum()
    return bool(freedom and chdtrc(freedom, statistic) < SURPRISE)


def _binned(coded: Coded, names: Collection[str]) -> list[np.ndarray]:
    columns = {name: coded.columns[name] for name in names}
    return [
        np.digitize(column, np.quantile(column, QUARTILES)) if coded.is_continuous(name) else column
        for name, column in columns.items()
    ]
