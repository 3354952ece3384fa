"""Prints and saves results."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import causal_rl as crl
from causal_rl.errors import QueryError
from causal_rl.storage import write_table

ROWS_SHOWN = 50


def shown(result: crl.Value) -> str:
    if result.exact:
        return f"{result.mean:.8g} (exact, to within {result.error_bound:.0e})"
    return f"{result.mean:.6g} ± {result.stderr:.2g} (standard error, from {result.episodes:,} episodes)"


def print_json(**fields: Any) -> None:
    print(json.dumps(fields))


def json_rows(frame: Any) -> list[dict[str, Any]]:
    """Rows for JSON, with null for NaN."""
    return json.loads(frame.to_json(orient="records", double_precision=15, default_handler=str))


def print_table(frame: Any, more: str = "") -> None:
    print(frame.head(ROWS_SHOWN).to_string(index=False))
    if len(frame) > ROWS_SHOWN:
        print(f"... and {len(frame) - ROWS_SHOWN:,} more rows. {more}".strip())


def check_output(out: Path | None, *also: str) -> None:
    """Before the work is done, not after."""
    kinds = (*also, ".png", ".svg", ".pdf")
    if out and out.suffix.lower() not in kinds:
        raise QueryError(f"--out must end in {', '.join(kinds)}, and {out.name} does not.")
    if out and not out.parent.is_dir():
        raise QueryError(f"There is no folder {out.parent} to write {out.name} in.")


def save(out: Path | None, table: Callable[[], Any], picture: Callable[[], Any]) -> None:
    if out and out.suffix.lower() == ".csv":
        write_table(out, table())
    elif out:
        picture().savefig(out)
