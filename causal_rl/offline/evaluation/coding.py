"""Logged columns as the numbers that the engine works with, and the grouping of rows by them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.engine.columns import Columns
from causal_rl.errors import QueryError
from causal_rl.scm.domains import LARGEST_INTEGER
from causal_rl.scm.outcomes import distinct_rows

if TYPE_CHECKING:
    import pandas as pd

FEW_LEVELS = 20


@dataclass(frozen=True, eq=False)
class Coded:
    """Whole numbers are int64 and others float64. Text is the place of each value among its sorted ``labels``."""

    columns: Columns
    labels: dict[str, tuple[Any, ...]]

    @classmethod
    def of(cls, table: "pd.DataFrame") -> "Coded":
        """``next_x`` is coded as ``x`` is."""
        import pandas as pd

        columns: Columns = {}
        labels: dict[str, tuple[Any, ...]] = {}
        for name in table:
            if name in columns:
                continue
            family = [name, f"next_{name}"] if f"next_{name}" in table else [name]
            values = np.concatenate([_plain(table[member]) for member in family])
            if values.dtype.kind not in "biuf":
                try:
                    values, levels = pd.factorize(values, sort=True)
                except TypeError:
                    raise QueryError(
                        f"The column `{name}` holds neither numbers nor labels. Give each entry of a vector a column."
                    ) from None
                labels |= dict.fromkeys(family, tuple(levels.tolist()))
            whole = values.dtype.kind != "f" or np.all((values == np.rint(values)) & (abs(values) < LARGEST_INTEGER))
            values = values.astype(np.int64 if whole else float, copy=False)
            columns |= zip(family, np.split(values, len(family)), strict=True)
        return cls(columns, labels)

    def is_continuous(self, name: str) -> bool:
        """Whether a column has fractions, and too many values for each to be counted by itself."""
        import pandas as pd

        column = self.columns[name]
        return column.dtype.kind == "f" and len(pd.unique(column)) > max(FEW_LEVELS, math.sqrt(len(column)))

    def decoded(self, columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {
            name: np.array(self.labels[name], object)[column] if name in self.labels else column
            for name, column in columns.items()
        }


def _plain(column: "pd.Series") -> np.ndarray:
    return column.to_numpy() if column.dtype.kind in "biuf" else column.astype(object).infer_objects().to_numpy()


def places(known: Sequence[np.ndarray], sought: Sequence[np.ndarray]) -> np.ndarray:
    """For each row of ``sought``, the row of ``known`` that equals it, or -1. Reals match if they do in float32."""
    joined = [np.concatenate(pair) for pair in zip(known, sought, strict=True)]
    joined = [column.astype(np.float32) if column.dtype.kind == "f" else column for column in joined]
    chosen, groups = distinct_rows(joined, len(joined[0]))
    found, size = np.full(len(chosen), -1), len(known[0])
    found[groups[:size]] = np.arange(size)
    return found[groups[size:]]
