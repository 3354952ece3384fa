"""A finite world as a pgmpy Bayesian network.

A table needs a column for every combination of its parents' states. A mechanism may fail on some that cannot occur,
so those get a placeholder, and a pass over what can occur then shows that none of them does.
"""

import math
from dataclasses import dataclass
from typing import NoReturn

import numpy as np
from pgmpy.factors.discrete import TabularCPD
from pgmpy.models import DiscreteBayesianNetwork

from causal_rl.bridges.unrolled import Node, unroll
from causal_rl.engine.columns import Columns, take
from causal_rl.errors import NotEnumerable, listing
from causal_rl.scm.outcomes import Outcomes, distinct_rows
from causal_rl.scm.world import World

MOST_COLUMNS, MOST_ENTRIES, MOST_IN_ALL = 2**20, 2**24, 2**26
MOST_CASES = 2**22
LISTED_WHOLE = 64
"""An integer domain of up to this many values has all of them as states, whether or not they come up."""


@dataclass(frozen=True, eq=False)
class Table:
    """A law over the places in ``states`` for each combination of the parents' ``levels``.

    The mechanism ``failed`` on some combinations: it raised, or gave the value in ``strays``.
    """

    node: Node
    levels: Columns
    states: np.ndarray
    laws: Outcomes
    failed: np.ndarray
    strays: np.ndarray

    def combination(self, places: Columns, size: int) -> np.ndarray:
        """Which law each row follows, given the place of each parent's value among its states."""
        found = np.zeros(size, np.int64)
        for parent, states in self.levels.items():
            found = found * len(states) + places[parent]
        return found

    def fail(self, combination: int) -> NoReturn:
        _, inputs = self.node.inputs(_grid(self.levels, np.array([combination])), 1)
        self.node.fail(self.node.row(inputs, 0, {}), self.strays[combination])

    def as_cpd(self) -> TabularCPD:
        entries = np.zeros((len(self.states), len(self.failed)))
        entries[self.laws.values, np.repeat(np.arange(len(self.failed)), self.laws.counts)] = self.laws.probabilities
        names = {name: states.tolist() for name, states in {self.node.name: self.states, **self.levels}.items()}
        sizes = [len(states) for states in self.levels.values()]
        return TabularCPD(self.node.name, len(self.states), entries, list(self.levels), sizes, state_names=names)


def bayesian_network(world: World, steps: int) -> DiscreteBayesianNetwork:
    nodes = unroll(world, steps)
    if continuous := dict.fromkeys(node.variable.name for node in nodes if node.variable.law.continuous):
        raise NotEnumerable(
            f"A discrete Bayesian network cannot hold continuous variables: {listing(continuous)}. "
            "Give them finite laws, or use to_pyro or to_dowhy."
        )
    tables: dict[str, Table] = {}
    entries = 0
    for node in nodes:
        table = tables[node.name] = _tabulate(node, {parent: tables[parent].states for parent in node.parents})
        if (entries := entries + len(table.states) * len(table.failed)) > MOST_IN_ALL:
            raise NotEnumerable(f"By `{node.name}` the tables hold over {MOST_IN_ALL:,} entries. Unroll fewer steps.")
    suspects = [name for name, table in tables.items() if table.failed.any()]
    try:
        _rule_out_failures(tables, suspects)
    except NotEnumerable:  # One at a time is slower, but follows fewer variables at once.
        for name in suspects:
            _rule_out_failures(tables, [name])
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(list(tables))
    network.add_edges_from([(parent, node.name) for node in nodes for parent in node.parents])
    network.add_cpds(*(table.as_cpd() for table in tables.values()))
    return network


def _tabulate(node: Node, levels: Columns) -> Table:
    size, domain = math.prod(map(len, levels.values())), node.variable.domain
    _require_room(node, size, 1)
    rows, inputs = node.inputs(_grid(levels, np.arange(size)), size)
    failed, strays = np.zeros(size, bool), np.zeros(size, object)
    lawful, parameters = node.parameters(inputs, len(rows), {})
    failed[np.delete(rows, lawful)] = True
    source, values, weights = _outcomes(node, parameters, rows[lawful])
    outside = ~node.accepts(values)
    failed[source[outside]], strays[source[outside]] = True, values[outside]

    kept = ~failed[source]
    idle = np.setdiff1d(np.arange(size), source[kept])
    source = np.concatenate([source[kept], idle])
    values = np.concatenate([values[kept], np.full(len(idle), node.rest)]).astype(
        domain.dtype if domain else values.dtype
    )
    weights = np.concatenate([weights[kept], np.ones(len(idle))])
    whole = domain is not None and domain.integer and domain.size <= LISTED_WHOLE
    states = np.arange(int(domain.low), int(domain.high) + 1) if domain and whole else np.unique(values)
    _require_room(node, size, len(states))
    order = np.argsort(source, kind="stable")
    starts = np.searchsorted(source[order], np.arange(size + 1))
    return Table(
        node, levels, states, Outcomes(starts, states.searchsorted(values[order]), weights[order]), failed, strays
    )


def _outcomes(node: Node, parameters: list, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, the value and the probability of every outcome."""
    law = node.variable.law
    if not len(rows):
        return rows, np.zeros(0, np.int64), np.zeros(0)
    if not node.variable.random:
        return rows, np.broadcast_to(parameters[0], len(rows)), np.ones(len(rows))
    _require_room(node, len(rows), law.width(*parameters))
    table, laws = law.outcomes(len(rows), *parameters)
    source, places = table.spread(laws)
    return rows[source], table.values[places], table.probabilities[places]


def _grid(levels: Columns, combinations: np.ndarray) -> Columns:
    """Each parent's value in these combinations. The last parent changes fastest, as pgmpy has it."""
    places = np.unravel_index(combinations, tuple(map(len, levels.values()))) if levels else ()
    return {parent: states[place] for (parent, states), place in zip(levels.items(), places, strict=True)}


def _require_room(node: Node, columns: int, states: float) -> None:
    if columns > MOST_COLUMNS or columns * states > MOST_ENTRIES:
        raise NotEnumerable(
            f"The table of `{node.name}` is too large: {columns:,} combinations of its parents, by at least "
            f"{states:,.0f} values. The limits are {MOST_COLUMNS:,} combinations and {MOST_ENTRIES:,} entries. "
            "Split it into helpers with fewer parents or values, or use to_pyro or to_dowhy."
        )


def _rule_out_failures(tables: dict[str, Table], suspects: list[str]) -> None:
    """Follow every joint value that the suspects' ancestors can take, and raise at a failure that is among them."""
    last_reader = {name: name for name in suspects}
    for name in reversed(tables):
        if name in last_reader:
            for parent in tables[name].levels:
                if last_reader.get(parent, parent) == parent:
                    last_reader[parent] = name
    places: Columns = {}
    size = 1
    for name in filter(last_reader.__contains__, tables):
        table = tables[name]
        combinations = table.combination(places, size)
        if (failed := table.failed[combinations]).any():
            table.fail(combinations[failed.argmax()])
        if table.laws.counts[combinations].sum() > MOST_CASES:
            raise NotEnumerable(
                f"`{suspects[-1]}` fails on some combinations of its parents, and there are too many cases to tell "
                "whether they can occur. Make its mechanism handle every combination."
            )
        source, outcomes = table.laws.spread(combinations)
        places = take(places, source) | {name: table.laws.values[outcomes]}
        places = {kept: column for kept, column in places.items() if last_reader[kept] != name}
        chosen, _ = distinct_rows(list(places.values()), len(source))
        places, size = take(places, chosen), len(chosen)
