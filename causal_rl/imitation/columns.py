"""Data in any usual container as named columns of finite numbers, with each fault named by its row and column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from causal_rl.bridges.features import entry_names, key_name
from causal_rl.errors import CausalRLError, FileError, QueryError, listing


@dataclass(frozen=True, eq=False)
class Origin:
    """Where the data came from. ``lines`` holds each row's line, if that was a text file."""

    source: Path | None = None
    lines: np.ndarray | None = None
    subject: str = "the demonstrations"

    def error(self, problem: str, row: int | None = None, column: str | None = None) -> CausalRLError:
        place = [f"In {self.source or self.subject}"]
        if row is not None:
            place.append(f"row {row}" if self.lines is None else f"row {row} (line {self.lines[row]})")
        if column:
            place.append(f"column `{column}`")
        return (FileError if self.source else QueryError)(f"{', '.join(place)}: {problem}")


def columns_of(data: Any, origin: Origin, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Named as `observation_features` names them. The entries of a bare array are ``[0]``, ``[1]`` and so on."""
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        for key, part in data.items():
            yield from columns_of(part, origin, key_name(name, key))
        return
    try:
        array = np.asarray(data)
    except ValueError:
        array = np.fromiter(data, object)
    if array.ndim == 0:
        raise origin.error(f"{data!r:.60} is a single value. Give one entry for each row.", column=name)
    if array.ndim > 2 and isinstance(data, Sequence) and isinstance(data[0], tuple):
        array = np.fromiter(data, object)
    if array.ndim > 2 and len(array):
        problem = (
            f"each row has the shape {array.shape[1:]}, and images are taken only as the whole observation. "
            "Give the frames alone, or encode each as a vector."
        )
        raise origin.error(problem, column=name)
    if array.ndim == 2:
        for entry, column in zip(entry_names(name, array.shape[1]), array.T, strict=True):
            yield from columns_of(column, origin, entry)
    elif array.dtype == object and len(array) and _layout(array[0]) is not None:
        yield from _split(array, origin, name)
    else:
        yield name, array


def matrix(names: Sequence[str], columns: Sequence[np.ndarray], origin: Origin) -> np.ndarray:
    """The columns side by side, in float64."""
    for name, column in zip(names, columns, strict=True):
        require_rows(column, len(columns[0]), origin, name)
    table = np.column_stack([_numbers(column, origin, name) for name, column in zip(names, columns, strict=True)])
    if len(faults := np.argwhere(~np.isfinite(table))):
        row, place = faults[0]
        value = "missing (NaN)" if np.isnan(table[row, place]) else "infinite"
        raise origin.error(f"the value is {value}. Fill it in, or remove the row.", row, names[place])
    return table


def require_rows(column: np.ndarray, rows: int, origin: Origin, name: str) -> None:
    if len(column) != rows:
        raise origin.error(f"there are {len(column)} rows, and the others have {rows}. Make them agree.", column=name)


def _layout(cell: Any) -> set[Any] | int | None:
    """The keys of a dict, the length of a vector, or None for a single value."""
    if isinstance(cell, Mapping):
        return set(cell)
    return len(cell) if isinstance(cell, list | tuple) or getattr(cell, "ndim", 0) > 0 else None


def _split(cells: np.ndarray, origin: Origin, name: str) -> Iterator[tuple[str, np.ndarray]]:
    """The columns within a column of dicts or vectors."""
    first = cells[0]
    layout = _layout(first)
    for row, cell in enumerate(cells):
        if _layout(cell) != layout:
            raise origin.error(f"it has {_words(cell)}, and row 0 has {_words(first)}. Make them agree.", row, name)
    if isinstance(first, Mapping):
        yield from columns_of({key: [cell[key] for cell in cells] for key in first}, origin, name)
    elif getattr(first, "dtype", object) != np.dtype(object):
        yield from columns_of(cells.tolist(), origin, name)
    else:
        for place, entry in enumerate(entry_names(name, len(first))):
            yield from columns_of([cell[place] for cell in cells], origin, entry)


def _words(cell: Any) -> str:
    if isinstance(cell, Mapping):
        return f"the keys {listing(cell)}"
    return repr(cell) if _layout(cell) is None else f"a length of {len(cell)}"


def _numbers(column: np.ndarray, origin: Origin, name: str) -> np.ndarray:
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    numbers = np.empty(len(column))
    for row, cell in enumerate(column.tolist() if column.dtype.kind in "OUS" else column.astype(str).tolist()):
        try:
            numbers[row] = cell
        except (TypeError, ValueError):
            raise origin.error(f"{cell!r:.60} is not a number. Encode it as one.", row, name) from None
    return numbers
