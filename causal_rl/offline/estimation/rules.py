"""What a ``do`` sets each column to: a constant, or a rule that reads earlier columns."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from causal_rl.errors import MechanismError, ModelError, QueryError
from causal_rl.offline.estimation.columns import cell_codes, first_rows
from causal_rl.offline.graphs import require_nodes
from causal_rl.offline.tables import nearest, require_columns
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.pickling import HoldsFunctions


@dataclass(frozen=True, eq=False)
class Rule(HoldsFunctions):
    """Sets ``treatment`` to a constant or to what a mechanism gives, which may read the logged ``treatment`` too."""

    treatment: str
    choice: Any

    @property
    def reads(self) -> tuple[str, ...]:
        return self.choice.reads if isinstance(self.choice, Mechanism) else ()

    def apply(self, table: pd.DataFrame) -> pd.Series:
        """The value that is set in each row."""
        if not isinstance(self.choice, Mechanism):
            return pd.Series(self.choice, table.index)
        values = self._in_a_batch(table) if self.choice.batched else self._cell_by_cell(table)
        if (missing := values.isna()).any():
            raise self._failure(table, int(missing.argmax()), "gave no value")
        return values

    def _in_a_batch(self, table: pd.DataFrame) -> pd.Series:
        try:
            values = np.asarray(self.choice.fn(*(table[name].to_numpy(copy=True) for name in self.reads)))
            return pd.Series(values.reshape(len(table)), table.index)
        except Exception as error:
            raise MechanismError(
                f"The batched rule for `{self.treatment}` did not give one value for each row: {error!r}."
            ) from error

    def _cell_by_cell(self, table: pd.DataFrame) -> pd.Series:
        """Calls the function once for each distinct input."""
        cells = cell_codes([table[name] for name in self.reads], len(table))
        rows = first_rows(cells)
        values = []
        for row, *inputs in zip(rows, *(table[name].iloc[rows].tolist() for name in self.reads), strict=True):
            try:
                value = self.choice.fn(*inputs)
            except Exception as error:
                raise self._failure(table, row, f"raised {error!r}") from error
            values.append(value.item() if isinstance(value, np.ndarray) and value.size == 1 else value)
            if not pd.api.types.is_scalar(values[-1]):
                raise self._failure(table, row, f"gave a {type(value).__name__}, not one value")
        return pd.Series(values).iloc[cells].set_axis(table.index)

    def _failure(self, table: pd.DataFrame, row: int, problem: str) -> MechanismError:
        inputs = "".join(f", {name}={table[name].iloc[row]}" for name in self.reads)
        return MechanismError(
            f"The rule for `{self.treatment}` {problem} at row {table.index[row]}{inputs}. "
            "It must give a value for every row."
        )


def as_rules(do: Any, table: pd.DataFrame, graph: nx.DiGraph, outcome: str) -> dict[str, Rule]:
    """A rule for each entry of ``do``, whose names are all both columns and nodes."""
    if not isinstance(do, Mapping):
        raise QueryError(f'do must be a dict from columns to constants or rules, such as {{"X": 1}}, not {do!r}.')
    if outcome in do:
        raise QueryError(f"`{outcome}` is both the outcome and set by `do`. Ask about a column that it affects.")
    require_columns(table, do)
    require_nodes(graph, do)
    rules = {name: Rule(name, _choice(name, choice, table.columns)) for name, choice in do.items()}
    for rule in rules.values():
        for name in rule.reads:
            if name not in table.columns:
                advice = "A rule cannot read a hidden variable." if name in graph else nearest(name, table.columns)
                raise QueryError(f"The rule for `{rule.treatment}` reads `{name}`, which is not a column. {advice}")
        require_nodes(graph, rule.reads)
    return rules


def _choice(name: str, choice: Any, columns: Collection[str]) -> Any:
    if pd.api.types.is_scalar(choice) and not pd.isna(choice):
        return choice
    if not callable(choice) and not isinstance(choice, Mechanism):
        raise QueryError(f"`{name}` cannot be set to {choice!r:.80}. Give one value, or a function of earlier columns.")
    try:
        return (choice if isinstance(choice, Mechanism) else Mechanism(choice)).captured(columns)
    except ModelError as error:
        raise ModelError(f"The rule for `{name}` {error}") from None
