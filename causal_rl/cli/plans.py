"""Reads the graphs and treatment plans that the commands on logged data take."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from causal_rl.cli.arguments import file_and_name, named_in_file
from causal_rl.cli.clauses import read_number
from causal_rl.errors import FileError, QueryError

if TYPE_CHECKING:
    import pandas as pd


def graph_text(text: str) -> str:
    if "->" in text or "→" in text:
        return text
    if not Path(text).is_file():
        raise FileError(f'--graph `{text}` has no arrow and is no file. Write it in quotes, as "W -> X; W, X -> Y".')
    return Path(text).read_text(encoding="utf-8-sig", errors="replace")


def read_plan(clauses: Iterable[str], option: str, table: "pd.DataFrame") -> dict[str, Any]:
    """Commas part several clauses, as they do for other commands. A value is a label if its column has that label."""
    plan: dict[str, Any] = {}
    for clause in (part for text in clauses for part in re.split(r",(?=[^,=]+=)", text)):
        name, _, text = map(str.strip, clause.partition("="))
        if not name or not text or name in plan:
            raise QueryError(f"{option} cannot read `{clause}`. Write column=value or column=file.py:name, once each.")
        if rule := file_and_name(text):
            plan[name] = named_in_file(*rule)
        else:
            is_label = name in table.columns and text in table[name].to_numpy(object)
            plan[name] = text if is_label or read_number(text) is None else read_number(text)
    return plan
