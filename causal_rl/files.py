"""Reads a table as people save it: Parquet, or text with any usual separator, a title above it and any letter case."""

import csv
import difflib
import re
import unicodedata
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import FileError, listing

if TYPE_CHECKING:
    import pandas as pd

MOST_BYTES = 2**28
MOST_TITLE_LINES = 50
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"} | dict.fromkeys(
    ["", "na", "n/a", "#n/a", "null", "none"], "nan"
)
_NUMBER = r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)"
_COMMA_NUMBER = r"[+-]?\d+,\d+([eE][+-]?\d+)?"
_THOUSANDS = r"[+-]?[1-9]\d{0,2},\d{3}"
_NUMBER_LIKE = r"\W{0,3}\d[\d.,'\s\x{a0}\x{202f}]*(e[+-]?\d+)?\W{0,3}|true|false"
_NO_LABEL = ["", "na", "n/a", "#n/a", "null", "nan"]


@dataclass(frozen=True, eq=False)
class Table:
    """Arrow ``columns`` under a ``header``. A column is read as numbers only when it is asked for.

    A text file has the line of each row in ``lines``, and ``commas`` if any of its cells has a decimal comma.
    """

    path: Path
    header: list[str]
    columns: list[Any]
    lines: np.ndarray | None = None
    commas: bool = False

    def cells(self, place: int) -> "pd.Series":
        """A column as it was stored."""
        return self.columns[place].to_pandas().rename(self.header[place])

    def numbers(self, place: int, advice: str = "Correct it, or leave the cell empty.") -> np.ndarray:
        """A column in float64, with NaN where a cell is empty."""
        try:
            if not self.commas:
                return np.asarray(self.columns[place].cast("float64", safe=False))
        except (ValueError, NotImplementedError):
            pass
        cells = self.cells(place)

        def refuse(faults: "pd.Series", problem: str) -> None:
            if faults.any():
                row = int(faults.argmax())
                where = f"Row {row}" if self.lines is None else f"Line {self.lines[row]}"
                raise FileError(f"{where} of {self.path}, column `{cells.name}`: {cells.iloc[row]!r:.80} {problem}")

        text = cells.astype("string[pyarrow]").fillna("").str.lower().str.replace("−", "-")
        if self.commas:
            unsure = text.str.fullmatch(_THOUSANDS)
            settled = (text.str.fullmatch(_COMMA_NUMBER) & ~unsure).any()
            dotted = text.str.contains(".", regex=False) & text.str.fullmatch(r"[\d.,e+-]+")
            problem = "could have a decimal mark or a thousands mark. Write numbers as 1234.5."
            refuse(dotted | (unsure & (not settled)), problem)
            text = text.str.replace(",", ".")
        text = text.replace(_WORDS)
        refuse(~text.str.fullmatch(_NUMBER), f"is not a number. {advice}")
        return text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)

    def numbers_or_labels(self, place: int) -> "pd.Series":
        """A column as numbers if most of its cells look like numbers, and otherwise as labels, with NaN where empty.

        So a mistyped number is refused, and does not turn its column into labels. Parquet's own types are kept.
        """
        cells = self.cells(place)
        if self.lines is None:
            return cells
        text = cells.astype("string[pyarrow]").str.lower()
        filled = ~text.isin(_NO_LABEL)
        if 2 * text.str.fullmatch(_NUMBER_LIKE).sum() < filled.sum():
            labels = cells.str.normalize("NFC").where(filled)
            self._require_one_spelling(labels)
            return labels
        values = self.numbers(place, "Correct it or, if the column holds labels, start each with a letter.")
        whole = (np.abs(values) < 2**53).all() and (values == np.round(values)).all()
        return type(cells)(values.astype(int) if whole else values, name=cells.name)

    def _require_one_spelling(self, labels: "pd.Series") -> None:
        """`Drug` beside `drug` may be one label or two, and only the file's author knows."""
        assert self.lines is not None
        spellings: dict[str, str] = {}
        for label in labels.value_counts().index:
            usual = spellings.setdefault(name_key(unicodedata.normalize("NFKC", label)).rstrip("."), label)
            if usual != label:
                raise FileError(
                    f"Line {self.lines[(labels == label).idxmax()]} of {self.path}, column `{labels.name}`: "
                    f"{label!a:.80} is nearly {usual!a:.80}. Spell them alike or, if they differ, rename one."
                )


def open_table(path: Path, names: Collection[str], short_rows: bool = False) -> Table:
    """The header is the line that has most of ``names``, which its columns are given whatever their case.

    With ``short_rows``, a row may stop before the header does, and the rest of its cells are empty.
    """
    parquet = path.suffix.lower() in (".parquet", ".pq")
    table = _parquet_table(path) if parquet else _text_table(path, names, short_rows)
    spellings = {name_key(name): name for name in names}
    table.header[:] = [cell if cell in names else spellings.get(name_key(cell), cell) for cell in table.header]
    return table


def read_table(path: Path, names: Collection[str]) -> "pd.DataFrame":
    """The columns that are among ``names``, as numbers.

    Other columns are left out, with a warning, unless one looks like a misspelling of a name that is missing.
    """
    import pandas as pd

    if path.stat().st_size > MOST_BYTES:
        raise FileError(f"{path} is larger than {MOST_BYTES // 2**20} MiB. Cut it down to the rows that are needed.")
    table = open_table(path, names, short_rows=True)
    header = table.header
    if not (kept := [place for place, name in enumerate(header) if name in names]):
        raise FileError(f"{path} has no header that names any of {listing(names)}. Add one.")
    _pass_over(
        [name for name in header if name and name not in names], [name for name in names if name not in header], path
    )
    return pd.DataFrame(np.column_stack(list(map(table.numbers, kept))), columns=[header[place] for place in kept])


def name_key(name: str) -> str:
    """What the spellings of one column's name have in common."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _pass_over(others: list[str], missing: list[str], path: Path) -> None:
    for name in others:
        if close := difflib.get_close_matches(name_key(name), missing, n=1, cutoff=0.75):
            raise FileError(f"{path} has a column `{name}`. Did you mean `{close[0]}`? Rename it, or remove it.")
    if others:
        warnings.warn(f"The column {listing(others)} of {path} is not a variable, and is left out.", stacklevel=3)


def _parquet_table(path: Path) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            stored = pq.ParquetFile(file).read()
    except (pa.ArrowException, OSError) as error:
        raise FileError(f"{path} cannot be read as Parquet ({error}). Save it again.") from None
    header = [re.sub(r"^__index_level_\d+__$", "", name.strip()) for name in stored.column_names]
    return Table(path, header, stored.columns)


def _text_table(path: Path, names: Collection[str], short_rows: bool) -> Table:
    import pyarrow.compute as pc

    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        first, separator = _header(path, lines, names)
        rows = _rows(lines[first:], separator)
    except (UnicodeDecodeError, csv.Error):
        raise FileError(f"{path} is not a text table in UTF-8. Save it as CSV UTF-8.") from None
    del lines
    cells, edges = pc.utf8_trim_whitespace(rows.values), rows.offsets.to_numpy()
    starts, lengths = edges[:-1], np.diff(edges)
    header = cells[: lengths[0]].to_pylist()
    filled_before = np.append(0, np.cumsum(pc.binary_length(cells).to_numpy() > 0))
    filled = np.diff(filled_before[edges]) > 0
    filled_beyond = filled_before[edges[1:]] > filled_before[starts + np.minimum(lengths, len(header))]
    last_named = max(place for place, name in enumerate(header) if name)
    if (ragged := filled_beyond | (filled & (lengths <= last_named) & (not short_rows))).any():
        row = ragged.argmax()
        raise FileError(
            f"Line {first + 1 + row} of {path} has {lengths[row]} cells, and the header has {len(header)}. "
            "Make them agree."
        )

    def column(place: int, kept: np.ndarray) -> Any:
        return cells.take(pc.if_else(lengths[kept] > place, starts[kept] + place, None)).fill_null("")

    repeats = np.flatnonzero(filled)
    for place, name in enumerate(header):
        repeats = repeats[np.asarray(pc.equal(column(place, repeats), name))]
    filled[repeats] = False
    body = np.flatnonzero(filled)
    commas = pc.any(pc.match_substring_regex(cells.filter(pc.match_substring(cells, ",")), f"^{_COMMA_NUMBER}$"))
    columns = [column(place, body) for place in range(len(header))]
    return Table(path, header, columns, first + 1 + body, bool(commas.as_py()))


def _header(path: Path, lines: list[str], names: Collection[str]) -> tuple[int, str]:
    """The line and the separator that give most of ``names`` or, failing that, most words."""
    keys = set(map(name_key, names))

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        return len(keys.intersection(map(name_key, cells))), sum(cell[:1].isalpha() for cell in cells)

    choices = [(line, separator) for line in range(min(len(lines), MOST_TITLE_LINES)) for separator in ";\t|,"]
    if not choices or not any(fit(best := max(choices, key=fit))):
        raise FileError(f"{path} has no header. Add a line that names the columns.")
    return best


def _rows(lines: list[str], separator: str) -> Any:
    """An Arrow array of each row's cells. Without quotes, splitting the lines is enough, and is much faster."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if any('"' in line for line in lines):
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return pa.array(map(tuple, rows), pa.list_(pa.large_string()))
    return pc.split_pattern(pa.array(lines, pa.large_string()), separator)
