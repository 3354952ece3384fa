"""Reads a table of numbers as people save it: any usual separator, a title above the header, any letter case."""

import csv
import difflib
import math
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from causal_rl.errors import FileError, listing

if TYPE_CHECKING:
    import pandas as pd

MOST_BYTES = 2**28
MOST_TITLE_LINES = 50
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0} | dict.fromkeys(
    ["", "na", "n/a", "#n/a", "null", "none"], math.nan
)


def read_table(path: Path, names: Collection[str]) -> "pd.DataFrame":
    """The header is the line that has most of ``names``, which its columns are given whatever their case.

    Other columns are left out, with a warning, unless one looks like a misspelling of a name that is missing.
    """
    import pandas as pd

    if path.stat().st_size > MOST_BYTES:
        raise FileError(f"{path} is larger than {MOST_BYTES // 2**20} MiB. Cut it down to the rows that are needed.")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        first, separator = _header(path, lines, names)
        rows = list(enumerate(csv.reader(lines[first:], delimiter=separator, skipinitialspace=True), first + 1))
    except (UnicodeDecodeError, csv.Error):
        raise FileError(f"{path} is not a text table in UTF-8. Save it as CSV UTF-8.") from None
    spellings = {_key(name): name for name in names}
    header = [cell.strip() if cell.strip() in names else spellings.get(_key(cell), cell.strip()) for cell in rows[0][1]]
    body = [(line, cells) for line, cells in rows[1:] if "".join(cells).strip() and cells != rows[0][1]]
    kept = [place for place, name in enumerate(header) if name in names]
    _pass_over(
        [name for name in header if name and name not in names], [name for name in names if name not in header], path
    )
    commas = any(re.fullmatch(r"\s*[+-]?\d+,\d+(e[+-]?\d+)?\s*", cell, re.I) for _, cells in body for cell in cells)
    table = []
    for line, cells in body:
        if "".join(cells[len(header) :]).strip():
            raise FileError(
                f"Line {line} of {path} has {len(cells)} cells, and the header has {len(header)}. Make them agree."
            )
        cells += [""] * (len(header) - len(cells))
        table.append(
            [_number(cells[place], commas, f"Line {line} of {path}, column `{header[place]}`") for place in kept]
        )
    return pd.DataFrame(table, columns=[header[place] for place in kept], dtype=float)


def _pass_over(others: list[str], missing: list[str], path: Path) -> None:
    for name in others:
        if close := difflib.get_close_matches(_key(name), missing, n=1, cutoff=0.75):
            raise FileError(f"{path} has a column `{name}`. Did you mean `{close[0]}`? Rename it, or remove it.")
    if others:
        warnings.warn(f"The column {listing(others)} of {path} is not a variable, and is left out.", stacklevel=3)


def _key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _header(path: Path, lines: list[str], names: Collection[str]) -> tuple[int, str]:
    keys = set(map(_key, names))

    def matches(choice: tuple[int, str]) -> int:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        return len(keys.intersection(map(_key, cells)))

    choices = [(line, separator) for line in range(min(len(lines), MOST_TITLE_LINES)) for separator in ";\t|,"]
    if not choices or not matches(best := max(choices, key=matches)):
        raise FileError(f"{path} has no header that names any of {listing(names)}. Add one.")
    return best


def _number(cell: str, commas: bool, where: str) -> float:
    """With ``commas``, some cell of the file has a decimal comma."""
    text = cell.strip().casefold().replace("−", "-")
    if text in _WORDS:
        return _WORDS[text]
    if commas and ("." in text or re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text)):
        raise FileError(f"{where}: {cell!r} could have a decimal mark or a thousands mark. Write numbers as 1234.5.")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise FileError(f"{where}: {cell!r} is not a number. Correct it, or leave the cell empty.") from None
