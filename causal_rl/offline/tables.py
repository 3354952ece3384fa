"""Checks of the table that a question about logs starts from."""

import re
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import QueryError, suggestion

if TYPE_CHECKING:
    import pandas as pd


def as_table(table: Any) -> "pd.DataFrame":
    """A DataFrame with rows, from one or from a dict of columns. It may be the caller's own, so never write to it."""
    import pandas as pd

    if isinstance(table, dict):
        try:
            table = pd.DataFrame(table)
        except ValueError as error:
            raise QueryError(f"The dict is not a table ({error}). Give every column one value a row.") from None
    if not isinstance(table, pd.DataFrame):
        raise QueryError(f"The table must be a pandas DataFrame or a dict of columns, not a {type(table).__name__}.")
    if not len(table):
        raise QueryError("The table has no rows.")
    return table


def require_columns(table: "pd.DataFrame", names: Iterable[str]) -> None:
    """Refuse a name that is not that of exactly one column."""
    header = list(table.columns)
    for name in names:
        if name not in header:
            raise QueryError(f"The table has no column `{name}`. {nearest(name, header)}")
        if header.count(name) > 1:
            raise QueryError(f"The table has {header.count(name)} columns named `{name}`. Rename or drop all but one.")


def checked_columns(table: Any, names: Iterable[str]) -> "pd.DataFrame":
    """A new table of the columns ``names``, none of whose values is missing or infinite. Other columns go unread."""
    table, names = as_table(table), list(dict.fromkeys(names))
    require_columns(table, names)
    for name in names:
        column = table[name]
        _refuse_rows(column, column.isna().to_numpy(), "is missing")
        if column.dtype.kind == "f":
            _refuse_rows(column, np.isinf(column.to_numpy(float)), "is infinite")
    return table[names].copy(deep=False)


def numbers(table: "pd.DataFrame", name: str) -> np.ndarray:
    """A column that has to be numeric, such as an outcome, in float64."""
    import pandas as pd

    column = table[name]
    if column.dtype.kind in "biuf":
        return column.to_numpy(float)
    values = pd.to_numeric(column.astype(object), errors="coerce").to_numpy(float)
    _refuse_rows(column, ~np.isfinite(values), "is not a number")
    return values


def nearest(name: object, known: Collection[Any]) -> str:
    """A `suggestion` among names that may have capitals."""
    spellings = {str(item).lower(): str(item) for item in known}
    return re.sub(r"`([^`]*)`", lambda match: f"`{spellings.get(match[1], match[1])}`", suggestion(name, spellings))


def place_of(table: "pd.DataFrame | pd.Series", row: int) -> str:
    """A row's label, or its line if the table was read from a text file."""
    return f"{'Line' if table.index.name == 'line' else 'Row'} {table.index[row]}"


def _refuse_rows(column: "pd.Series", faults: np.ndarray, problem: str) -> None:
    if faults.any():
        first, count = int(faults.argmax()), int(faults.sum())
        value = "the value" if problem == "is missing" else f"`{column.iloc[first]!s:.80}`"
        others = f", as in {count - 1:,} more of its rows" if count > 1 else ""
        raise QueryError(
            f"{place_of(column, first)}, column `{column.name}`: {value} {problem}{others}. "
            "Correct the value, or drop the row if that biases nothing."
        )
