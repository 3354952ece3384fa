"""Episodes in long form, with a row for each step: checked, sorted and joined to what came next."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.errors import QueryError
from causal_rl.interventions.episodes import Episodes, unused
from causal_rl.offline.tables import as_table, checked_columns, numbers, place_of, require_columns

if TYPE_CHECKING:
    import pandas as pd

_AMBIGUOUS_ENDS = ("done", "dones", "terminal", "terminals", "terminations")


@dataclass(frozen=True, eq=False)
class Transitions:
    """Checked logs, sorted by episode and step. ``table`` keeps the caller's row labels, and is a new frame.

    ``episode`` and ``step`` count from 0. ``has_next`` is false where an episode's last row does not say which state
    came next; its ``next_x`` then merely repeats ``x``. A last row that is not ``terminated`` is a time-out.
    """

    table: "pd.DataFrame"
    step: np.ndarray
    terminated: np.ndarray
    has_next: np.ndarray

    @cached_property
    def episode(self) -> np.ndarray:
        return np.cumsum(self.step == 0) - 1

    @property
    def episodes(self) -> int:
        return int(self.episode[-1]) + 1

    @property
    def last(self) -> np.ndarray:
        """Whether each row is the last of its episode."""
        return np.append(self.step[1:] == 0, True)

    def __len__(self) -> int:
        return len(self.step)


def as_logs(logs: Any) -> "pd.DataFrame":
    """A table from a DataFrame, a dict of columns or `Episodes`, with any named index as columns. Never write to it."""
    table = as_table(logs.to_frame() if isinstance(logs, Episodes) else logs)
    levels = [name for name in table.index.names if name not in (None, "line") and name not in table]
    return table.reset_index(levels) if levels else table


def index_columns(variables: Iterable[str], episode: str | None = None, step: str | None = None) -> tuple[str, str]:
    """The names of the columns that label a row. By default they are those of `Episodes.to_frame`."""
    taken = set(variables)
    return episode or unused("episode", taken), step or unused("step", taken)


def read_transitions(
    logs: Any, state: Iterable[str], others: Iterable[str], episode: str = "episode", step: str = "step"
) -> Transitions:
    """The columns ``state`` and ``others``, and each ``next_x``: its own column, or else the following row's ``x``.

    Rows may come in any order. An episode's last row may hold only the state, which is then where its last step led.
    If that row is ``terminated``, so is the step.
    """
    table, state = as_logs(logs), list(state)
    others = [name for name in others if name not in {"terminated", *(f"next_{x}" for x in state)}]
    following = [f"next_{name}" for name in state if f"next_{name}" in table]
    ending = _ending_column(table)
    require_columns(table, [*state, *others, *following, *ending])
    order, steps = _in_order(checked_columns(table, [episode, step]), episode, step)
    table = table[list(dict.fromkeys([episode, *state, *others, *following, *ending]))].iloc[order]

    last = np.append(steps[1:] == 0, True)
    acts = [name for name in others if name not in state and name != step]
    closing = last & (steps > 0) & bool(acts)
    for name in acts:
        closing &= table[name].isna().to_numpy()
    rows = np.flatnonzero(~closing)
    checked = checked_columns(table.take(rows) if closing.any() else table, [*state, *others, *following, *ending])
    has_next = np.ones(len(rows), bool)
    for name in [name for name in state if f"next_{name}" not in following]:
        has_next = ~last[rows]
        checked[f"next_{name}"] = checked_columns(table, [name])[name].array.take(rows + has_next)

    steps = steps[rows]
    if ending:
        terminated = _flags(checked, "terminated")
        marked = np.flatnonzero(closing & table["terminated"].notna().to_numpy())
        terminated[np.searchsorted(rows, marked - 1)] |= _flags(table.take(marked), "terminated")
    else:
        _require_one_length(steps)
        terminated = np.zeros(len(rows), bool)
    if (early := terminated[:-1] & (steps[1:] > 0)).any():
        row = int(early.argmax())
        raise QueryError(
            f"{place_of(checked, row)}, column `terminated`: episode {table[episode].iloc[rows[row]]} ends here, and "
            "yet it has later steps. Drop them, or give them an episode of their own."
        )
    return Transitions(checked, steps, terminated, has_next)


def _ending_column(table: "pd.DataFrame") -> list[str]:
    if "terminated" in table:
        return ["terminated"]
    for name in [name for name in table.columns if str(name).lower() in ("terminated", *_AMBIGUOUS_ENDS)]:
        raise QueryError(
            f"The logs have a column `{name}` and no `terminated`. If it marks true ends and never time-outs, "
            "rename it `terminated`. Otherwise drop it."
        )
    return []


def _require_one_length(steps: np.ndarray) -> None:
    """With no `terminated`, only a limit that all episodes share shows that they timed out."""
    lengths = steps[np.append(steps[1:] == 0, True)] + 1
    if lengths.min() < lengths.max():
        raise QueryError(
            f"Episodes have from {lengths.min()} to {lengths.max()} steps, and the logs do not say which ended and "
            "which were cut short. Add a column `terminated`: true on the last row of an episode that really ended, "
            "and false everywhere else. If all were cut short, it is false throughout."
        )


def _in_order(labels: "pd.DataFrame", episode: str, step: str) -> tuple[np.ndarray | slice, np.ndarray]:
    """The order that sorts the rows, and their steps in that order, counted from the earliest in the logs."""
    import pandas as pd

    ids = labels[episode]
    ids = ids.to_numpy() if ids.dtype.kind == "i" else pd.factorize(ids, sort=True)[0]
    steps = labels[step].to_numpy(np.int64) if labels[step].dtype.kind == "i" else numbers(labels, step)
    in_order = np.all((ids[1:] > ids[:-1]) | ((ids[1:] == ids[:-1]) & (steps[1:] > steps[:-1])))
    order = slice(None) if in_order else np.lexsort((steps, ids))
    ids, steps, origin = ids[order], steps[order], steps.min()
    expected = np.roll(steps, 1)
    expected += 1
    expected[np.append(True, ids[1:] != ids[:-1])] = origin
    if (faults := steps != expected).any():
        row, labels = int(faults.argmax()), labels.iloc[order]
        where = f"{place_of(labels, row)}, column `{step}`: episode {labels[episode].iloc[row]}"
        if steps[row] == expected[row] - 1:
            raise QueryError(f"{where} repeats step {steps[row]:g}. Keep one row for each step of an episode.")
        raise QueryError(
            f"{where} skips step {expected[row]:g}, and goes to step {steps[row]:g}. "
            "Steps must rise by 1 from the same start in every episode: add the row, or end the episode before the gap."
        )
    return order, steps - origin if steps.dtype.kind == "i" else np.rint(steps - origin).astype(np.int64)


def _flags(table: "pd.DataFrame", name: str) -> np.ndarray:
    values = numbers(table, name)
    if (faults := (values != 0) & (values != 1)).any():
        row = int(faults.argmax())
        raise QueryError(
            f"{place_of(table, row)}, column `{name}`: {values[row]:g} is neither true nor false. Correct it."
        )
    return values == 1
