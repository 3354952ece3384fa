"""Logs from a file: a CSV or Parquet table, or a Minari dataset."""

import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from causal_rl.bridges.features import entry_names, key_name, made_up_names
from causal_rl.bridges.minari_datasets import minari_episodes, require_source
from causal_rl.errors import FileError, listing
from causal_rl.files import MOST_BYTES, name_key, open_table
from causal_rl.offline.roles import OUTCOMES

if TYPE_CHECKING:
    import pandas as pd

USUAL = ("episode", "step", "action", *OUTCOMES, "truncated", "done")
ROW_NUMBERS = ("", "index", "unnamed:_0")


def read_logs(path: str | os.PathLike[str], names: Collection[str] = (), only: bool = False) -> "pd.DataFrame":
    """A table for `value_from_logs`. A Minari dataset is given by its folder or its local id.

    A header's spellings of ``names`` are corrected, in case and spacing. With ``only``, other columns are left empty.
    """
    require_source(source := Path(path).expanduser())
    return read_columns(source, [*USUAL, *names], only) if source.is_file() else _minari_logs(source)


def read_columns(path: Path, names: Collection[str], only: bool, numeric: Collection[str] = ()) -> "pd.DataFrame":
    """A table of numbers and labels, indexed by line if it is text. The columns ``numeric`` cannot hold labels.

    With ``only``, columns other than ``names`` are left empty, so that a message can still suggest them.
    """
    import pandas as pd

    if path.stat().st_size > MOST_BYTES:
        raise FileError(f"{path} is larger than {MOST_BYTES // 2**20} MiB. Load it with pandas, and pass the table.")
    stored = open_table(path, names)
    following = {name_key(f"next_{name}"): f"next_{name}" for name in stored.header}
    stored.header[:] = [name if name in names else following.get(name_key(name), name) for name in stored.header]
    if not set(names).intersection(stored.header):
        raise FileError(f"{path} has no header that names any of {listing(names)}. Add one.")

    def column(place: int, name: str) -> "pd.Series":
        if name in numeric:
            return pd.Series(stored.numbers(place, "An outcome has to be one."), name=name)
        return stored.numbers_or_labels(place) if name in names or not only else pd.Series(name=name)

    kept = [
        (place, name) for place, name in enumerate(stored.header) if name in names or name_key(name) not in ROW_NUMBERS
    ]
    table = pd.concat([column(place, name) for place, name in kept], axis=1)
    return table if stored.lines is None else table.set_axis(pd.Index(stored.lines, name="line"))


def _minari_logs(source: Path) -> "pd.DataFrame":
    """A dict observation's keys name its columns. Otherwise they are ``state`` alone, or ``x0``, ``x1``..."""
    import pandas as pd

    parts: dict[str, list[np.ndarray]] = {}
    for number, episode in enumerate(minari_episodes(source)):
        seen = dict(_entries(episode.observations, "", source))
        if not isinstance(episode.observations, Mapping):
            seen = dict(zip(made_up_names(len(seen)) if len(seen) > 1 else ["state"], seen.values(), strict=True))
        columns = {"episode": np.full(len(episode), number), "step": np.arange(len(episode))}
        columns |= dict(_entries(episode.actions, "action", source))
        columns |= {"reward": episode.rewards, "terminated": episode.terminations}
        for name, column in seen.items():
            if name in columns:
                raise FileError(
                    f"An observation of {source} is called `{name}`, as a column of the logs is. Rename it."
                )
            columns |= {name: column[:-1], f"next_{name}": column[1:]}
        for name, column in columns.items():
            parts.setdefault(name, []).append(column)
    return pd.DataFrame({name: np.concatenate(pieces) for name, pieces in parts.items()})


def _entries(data: Any, name: str, source: Path) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(data, Mapping):
        parts = [(key_name(name, key), part) for key, part in data.items()]
    elif isinstance(data, tuple) or np.ndim(data) == 2:
        members = data if isinstance(data, tuple) else np.transpose(data)
        parts = list(zip(entry_names(name, len(members)), members, strict=True))
    elif np.ndim(data) == 1:
        parts = []
        yield name, np.asarray(data)
    else:
        raise FileError(f"{source} holds images, which are not taken. Encode each as a vector.")
    for entry, part in parts:
        yield from _entries(part, entry, source)
