"""Logs as NumPy columns, with the rows in which each variable followed its own mechanism."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.columns import Columns, take
from causal_rl.errors import QueryError
from causal_rl.offline.logs import read_transitions
from causal_rl.offline.tables import nearest, numbers
from causal_rl.scm.domains import LARGEST_INTEGER
from causal_rl.scm.outcomes import distinct_rows

if TYPE_CHECKING:
    import pandas as pd

FEW_LEVELS, BINS = 32, 8
MOST_SINGLES = 0.05
"""A column of fractions is continuous if more than this share of its rows hold a value that no other row has."""


@dataclass(frozen=True, eq=False)
class Records:
    """Sorted steps. ``forced`` marks the rows in which a variable was set, and ``unknown`` those that lack it.

    ``cut_short`` has each ``next_x`` that is known only where the episode went on.
    """

    columns: Columns
    step: np.ndarray
    forced: Columns
    unknown: Columns
    cut_short: tuple[str, ...]

    def rows(self, natural: Iterable[str], known: Iterable[str]) -> np.ndarray:
        """Where none of ``natural`` was forced, and all of those and of ``known`` have values."""
        natural = list(natural)
        masks = [self.forced.get(name) for name in natural] + [self.unknown.get(name) for name in [*natural, *known]]
        return ~np.any([np.zeros(len(self.step), bool), *(mask for mask in masks if mask is not None)], axis=0)

    def is_trait(self, name: str) -> bool:
        """Whether a column differs between episodes and never within one, as a patient's age does."""
        column, later = self.columns[name], self.step[1:] > 0
        changes = column[1:] != column[:-1]
        return bool(later.any() and changes.any() and not (changes & later).any())

    def at_start(self) -> "Records":
        rows = np.flatnonzero(self.step == 0)
        return Records(take(self.columns, rows), self.step[rows], take(self.forced, rows), {}, ())

    def carrying(self, traits: Iterable[str]) -> "Records":
        return replace(self, columns=self.columns | {f"next_{name}": self.columns[name] for name in traits})


def read_records(
    table: "pd.DataFrame",
    state: Collection[str],
    others: Collection[str],
    intervened: Mapping[str, str] | None,
    labels: tuple[str, str],
) -> Records:
    """``intervened`` maps a variable to the column that is true where it was set from outside."""
    intervened = {} if intervened is None else intervened
    if not isinstance(intervened, Mapping):
        raise QueryError('intervened must map variables to true-or-false columns, as in {"shelf": "restocked"}.')
    names = [*state, *others, *(f"next_{name}" for name in state)]
    for name in intervened.keys() - set(names):
        raise QueryError(f"`intervened` names `{name}`, which is no logged variable. {nearest(name, names)}")
    logs = read_transitions(table, state, [*others, *intervened.values()], *labels)
    columns = {name: _numeric(logs.table, name) for name in names if name != "terminated"}
    columns["terminated"] = logs.terminated.astype(np.int64)
    forced = {name: numbers(logs.table, column) != 0 for name, column in intervened.items()}
    unknown = {}
    for name in [name for name in state if f"next_{name}" not in table]:
        overwritten = np.roll(forced[name], -1) & ~logs.last if name in forced else False
        if (missing := ~logs.has_next | overwritten).any():
            # An episode that terminates never times out, so its last row would tilt the others that are left.
            unknown[f"next_{name}"] = missing | logs.terminated
    return Records(columns, logs.step, forced, unknown, tuple(unknown) if logs.terminated.any() else ())


def is_continuous(column: np.ndarray) -> bool:
    if column.dtype.kind != "f":
        return False
    counts = np.unique(column, return_counts=True)[1]
    return len(counts) > FEW_LEVELS and bool((counts == 1).sum() > MOST_SINGLES * len(column))


def binned(column: np.ndarray) -> np.ndarray:
    """The quantile that each value falls in."""
    return np.unique(np.quantile(column, np.arange(1, BINS) / BINS)).searchsorted(column)


def coded(column: np.ndarray) -> np.ndarray:
    """Each value's rank among the distinct ones."""
    return distinct_rows([column], len(column))[1]


def _numeric(table: Any, name: str) -> np.ndarray:
    """In int64 where every value is whole, however the file typed it."""
    if table[name].dtype.kind in "bi":
        return table[name].to_numpy(np.int64)
    values = numbers(table, name)
    whole = np.abs(values).max() <= LARGEST_INTEGER and (values == np.rint(values)).all()
    return values.astype(np.int64) if whole else values
