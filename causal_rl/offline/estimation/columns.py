"""A table's columns as numbers, whether they are discrete, continuous or text, and the cells that they form."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from causal_rl.errors import QueryError

FEW_CELLS = 32
ROWS_PER_CELL = 30
MOST_LEVELS = 256
BEYOND_ONE_SD = 0.317
SAME_VALUE = 1e-6
"""The relative distance within which a set value is taken for a logged one, so that 0.1 + 0.2 is 0.3."""


@dataclass(frozen=True, eq=False)
class Column:
    """``values`` are floats. For text and categories they are places in ``levels``."""

    name: str
    values: np.ndarray
    discrete: bool
    levels: pd.Index | None = None

    @classmethod
    def of(cls, logged: pd.Series) -> "Column":
        logged = logged.infer_objects()
        if logged.dtype.kind in "mM":
            logged = (logged - logged.min()) / pd.Timedelta(days=1)
        if logged.dtype.kind not in "biuf":
            if not pd.api.types.is_scalar(first := logged.iloc[0]):
                raise QueryError(f"`{logged.name}` holds a {type(first).__name__} in a cell. Give each part a column.")
            codes, levels = pd.factorize(logged)
            order = np.argsort(np.array([str(level) for level in levels]))
            return cls(str(logged.name), np.argsort(order)[codes].astype(float), True, levels[order].astype(object))
        values = logged.to_numpy(float) + 0.0  # Minus zero becomes zero.
        distinct = pd.unique(values)
        whole = (distinct == np.round(distinct)).all()
        most = most_cells(len(values)) if whole else min(FEW_CELLS, len(values) // 2)
        return cls(str(logged.name), values, len(distinct) <= most)

    def beside(self, chosen: pd.Series) -> tuple["Column", "Column"]:
        """This column and the values that a rule sets it to, in one coding."""
        if self.levels is not None:
            codes, wanted = pd.factorize(chosen.astype(object))
            levels = self.levels.append(wanted[self.levels.get_indexer(wanted) < 0])
            values = levels.get_indexer(wanted)[codes].astype(float)
            return replace(self, levels=levels), replace(self, values=values, levels=levels)
        values = pd.to_numeric(chosen, errors="coerce").to_numpy(float)
        if (wrong := ~np.isfinite(values)).any():
            raise QueryError(f"`{self.name}` holds numbers, so it cannot be set to `{chosen.iloc[wrong.argmax()]}`.")
        if self.discrete:
            logged = np.sort(pd.unique(self.values))
            nearest = logged[np.searchsorted((logged[1:] + logged[:-1]) / 2, values)]
            same = np.isclose(values, nearest, rtol=SAME_VALUE, atol=0) & (values != np.round(values))
            values = np.where(same, nearest, values)
        return self, replace(self, values=values)

    def as_read_for(self, outcome: np.ndarray) -> "Column":
        """As labels, if these are codes such as a site's: repeated whole numbers whose neighbours say nothing of them.

        A model would smooth over such codes, and leave the confounding in.
        """
        if self.levels is not None or (self.values % 1).any():
            return self
        levels, codes, counts = np.unique(self.values, return_inverse=True, return_counts=True)
        if not FEW_CELLS < len(levels) <= len(codes) / 3:
            return self
        means = np.bincount(codes, outcome) / counts
        noise = ((outcome - means[codes]) ** 2).sum() / (len(codes) - len(levels)) / counts
        bends, by_chance = np.diff(means, 2) ** 2, np.convolve(noise, [1, 4, 1], "valid")
        jagged = np.mean(bends > by_chance) > BEYOND_ONE_SD + 3 / len(levels) ** 0.5
        if not (jagged and np.median(bends) > means.var()):
            return self
        if len(levels) > MOST_LEVELS:
            raise QueryError(
                f"`{self.name}` looks like {len(levels):,} codes, since the outcome jumps from each to the next, and a "
                f"model takes at most {MOST_LEVELS} labels. Merge the codes into groups, or pass an `outcome_model`."
            )
        return Column(self.name, codes.astype(float), True, pd.Index(levels.astype(int), dtype=object))

    def take(self, rows: np.ndarray) -> "Column":
        return replace(self, values=self.values[rows])

    def shown(self, row: int) -> Any:
        """The value in a row, as the table has it."""
        value = float(self.values[row])
        if self.levels is not None:
            return self.levels[int(value)]
        return int(value) if value.is_integer() else value

    def features(self) -> np.ndarray:
        """What a model is given: the numbers, or an indicator for each level but the first."""
        if self.levels is None or len(self.levels) <= 2:
            return self.values[:, None]
        if len(self.levels) > (most := min(MOST_LEVELS, most_cells(3 * len(self.values)))):
            raise QueryError(
                f"`{self.name}` has {len(self.levels):,} different labels, and a model of {len(self.values):,} rows "
                f"takes at most {most}. Convert it to numbers, or merge its rare labels."
            )
        return self.values[:, None] == np.arange(1, len(self.levels))


def most_cells(rows: int) -> int:
    """The most cells that a table can have and still be answered by counting."""
    return max(FEW_CELLS, rows // ROWS_PER_CELL)


def cell_codes(arrays: Iterable[Any], rows: int) -> np.ndarray:
    """Numbers the distinct rows of ``arrays`` from 0, in order of appearance."""
    cells = np.zeros(rows, np.int64)
    for array in arrays:
        codes, levels = pd.factorize(array)
        cells = pd.factorize(cells * len(levels) + codes)[0]
    return cells


def cells_of(columns: Iterable[Column], rows: int) -> np.ndarray:
    return cell_codes((column.values for column in columns), rows)


def first_rows(cells: np.ndarray) -> np.ndarray:
    """Where each of `cell_codes` first appears."""
    return np.flatnonzero(np.diff(np.maximum.accumulate(cells), prepend=-1))


def features(columns: Sequence[Column], rows: int) -> np.ndarray:
    return np.hstack([np.empty((rows, 0)), *(column.features() for column in columns)])
