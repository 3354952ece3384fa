"""A table with `estimate`'s arguments, as episodes: a step for each treatment, and the outcome as the reward."""

import math
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causal_rl.errors import NotIdentifiable, QueryError
from causal_rl.offline.estimation.rules import Rule, as_rules
from causal_rl.offline.evaluation.choices import Choices
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.offline.evaluation.episodewise import Decision, Episodewise
from causal_rl.offline.evaluation.objectives import Objective
from causal_rl.offline.evaluation.sides import Side
from causal_rl.offline.graphs import require_nodes
from causal_rl.offline.loggers import graph_of_logs
from causal_rl.offline.paths import ancestry
from causal_rl.offline.settings import as_range
from causal_rl.offline.tables import as_table, checked_columns, numbers, require_columns


class Treatments(Episodewise):
    """``adjustment`` gives the columns within whose values each treatment's odds are compared."""

    def __init__(self, table: Any, graph: Any, do: Any, outcome: str, outcome_range: Any, seed: int) -> None:
        graph = graph_of_logs(graph, table := as_table(table))
        require_columns(table, [outcome])
        require_nodes(graph, [outcome])
        if not (rules := as_rules(do, table, graph, outcome)):
            raise QueryError("do is empty, so there is nothing to bound. Name a column and its value.")
        self.natural = [name for name, rule in rules.items() if name in rule.reads]
        self.adjustment = _contexts(graph, rules, outcome, set(table.columns))
        table = checked_columns(
            table, [outcome, *rules, *(name for names in self.adjustment.values() for name in names)]
        )
        if len(table) < 2:
            raise QueryError("The table has one row, which gives no interval. Log more.")
        outcomes, rows, decisions = numbers(table, outcome), np.arange(len(table)), list[Decision]()
        self.coded = coded = Coded.of(table.drop(columns=outcome))
        for treatment, context in self.adjustment.items():
            last = len(decisions) == len(rules) - 1
            decisions.append(
                Decision(
                    rows,
                    Coded({name: coded.columns[name] for name in context}, coded.labels),
                    {treatment: coded.columns[treatment]},
                    Choices(rows, np.ones(len(rows)), {treatment: _coded(rules[treatment], table, coded)}),
                    outcomes * last,
                    np.full(len(rows), last),
                    any(map(coded.is_continuous, context)),
                    seed,
                )
            )
        limits = as_range(outcome_range, "outcome_range", outcomes)
        going = (0, 0) if len(rules) > 1 else limits  # Any step before the last earns nothing.
        objective = Objective(1, None, going, limits, limits, len(rules))
        super().__init__(decisions, objective, list(filter(coded.is_continuous, rules)))

    def side(self, sign: int, strength: float, tuning: float | None = 1) -> Side:
        if self.natural and not math.isinf(strength):
            raise NotIdentifiable(
                f"The rule for `{self.natural[0]}` reads its logged value, which a confounder moves. "
                "Leave out the strength, or give a rule that reads only earlier columns."
            )
        return super().side(sign, strength, tuning)


def _contexts(graph: nx.DiGraph, rules: dict[str, Rule], outcome: str, logged: set[str]) -> dict[str, tuple[str, ...]]:
    """The treatments in order, each with the logged causes that neither it nor a later treatment affects."""
    graph.add_edges_from((read, name) for name, rule in rules.items() for read in rule.reads if read != name)
    if not nx.is_directed_acyclic_graph(graph):
        raise QueryError("A rule reads a column that its own treatment affects. Let it read only earlier columns.")
    order = list(nx.topological_sort(graph))
    treatments, causes = [name for name in order if name in rules], ancestry(graph, [outcome, *rules]) & logged
    if outcome in ancestry(graph, treatments):
        raise QueryError(f"`{outcome}` comes before a treatment that `do` sets. Leave that treatment out.")
    later = [ancestry(graph.reverse(copy=False), treatments[index:]) | {outcome} for index in range(len(treatments))]
    return {
        treatment: tuple(name for name in order if name in causes - affected)
        for treatment, affected in zip(treatments, later, strict=True)
    }


def _coded(rule: Rule, table: pd.DataFrame, coded: Coded) -> np.ndarray:
    """What a rule sets in each row. Text that was never logged joins the treatment's labels."""
    values = rule.apply(table).rename(rule.treatment)
    if rule.treatment not in coded.labels:
        return numbers(values.to_frame(), rule.treatment)
    coded.labels[rule.treatment] = labels = tuple(dict.fromkeys([*coded.labels[rule.treatment], *values.unique()]))
    return pd.Index(labels).get_indexer(values)
