"""Which columns of a table hold the actions, the episode and the features."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from causal_rl.errors import FileError, listing, suggestion
from causal_rl.files import Table, name_key, open_table
from causal_rl.imitation.columns import Origin
from causal_rl.imitation.demonstrations import Demonstrations, Groups, vector_name

ACTIONS = ("action", "actions", "act", "acts")
EPISODES = ("episode", "episode_id", "episode_index", "ep", "eps_id", "traj", "traj_id", "trajectory", "trajectory_id")
OBSERVATIONS = ("observation", "observations", "obs", "state")
STEPS = ("step", "timestep", "time_step")
ENDINGS = ("terminated", "truncated", "done", "dones", "terminal", "terminals", "terminations", "truncations")
BOOKKEEPING = (*EPISODES, *STEPS, *ENDINGS, "reward", "rewards", "info", "infos", "index", "unnamed:_0", "")


def table_demonstrations(
    path: Path, actions: list[str], episode: str | None, features: list[str] | None, groups: Groups | None
) -> Demonstrations:
    asked = [*actions, *([episode] if episode else []), *(features or [])]
    table = open_table(path, [*ACTIONS, *filter(None, BOOKKEEPING), *asked])
    free = [name for name in table.header if name not in asked]
    action_columns = _chosen(table, actions) or _usual_actions(table, free)
    episode = episode or _only(table, [name for name in free if name.rstrip("_") in EPISODES], "episode")
    others = [name for name in table.header if name not in (*action_columns, episode)]
    seen = [name for name in others if not _is_bookkeeping(name, table.header)]
    if len(seen) == 1 and name_key(seen[0]) in OBSERVATIONS and _is_nested(table, seen[0]) and features != seen:
        observations = _values(table, seen[0])
    else:
        seen, features = seen if features is None else _chosen(table, features), None
        if shared := [name for name in seen if name in action_columns]:
            raise FileError(f"The column {listing(shared)} of {path} is both a feature and an action. Choose one.")
        observations = {name: _values(table, name) for name in seen}
    taken = {name: _values(table, name) for name in action_columns}
    if all(
        column.dtype == float and np.all(np.abs(column) < 2**53) and not np.any(column % 1) for column in taken.values()
    ):
        taken = {name: column.astype(np.int64) for name, column in taken.items()}
    ids = table.cells(_place(table, episode)).replace("", None) if episode else _episodes_from_ends(table, seen)
    return Demonstrations(observations, taken, ids, features, groups, origin=Origin(path, table.lines))


def _place(table: Table, name: str) -> int:
    if name not in table.header:
        raise FileError(f"{table.path} has no column `{name}`. {suggestion(name, filter(None, table.header))}")
    if table.header.count(name) > 1:
        raise FileError(f"{table.path} has more than one column `{name}`. Rename or remove the others.")
    return table.header.index(name)


def _chosen(table: Table, names: list[str]) -> list[str]:
    """A name stands for its column, or for the columns of its vector."""
    vectors = ([column for column in table.header if name in (column, vector_name(column))] or [name] for name in names)
    return [column for vector in vectors for column in vector]


def _only(table: Table, candidates: list[str], option: str) -> str | None:
    if len(candidates := list(dict.fromkeys(candidates))) > 1:
        raise FileError(f"In {table.path}, any of {listing(candidates)} could be the {option}. Choose with {option}=.")
    return candidates[0] if candidates else None


def _usual_actions(table: Table, free: list[str]) -> list[str]:
    """``action``, or ``action[0]``..., or ``action_0``... Without those, ``action_1`` may be a previous action."""
    numbered = [name for name in free if re.fullmatch(rf"({'|'.join(ACTIONS)})_?\d+", name_key(name))]
    zeroth = [name for name in numbered if re.search(r"\D0$", name)]
    whole = [vector_name(name) for name in free if name_key(vector_name(name)).rstrip("_") in ACTIONS]
    if not (found := _only(table, whole + zeroth, "actions")):
        raise FileError(
            f"{table.path} has no column `action`. Say which of {listing(filter(None, table.header))} hold the "
            "actions, with actions=."
        )
    return sorted(numbered, key=lambda name: (len(name), name)) if zeroth else _chosen(table, [found])


def _is_bookkeeping(name: str, header: list[str]) -> bool:
    """Where ``step`` is a variable, `Episodes.to_frame` calls its own column ``step_``."""
    key = name_key(vector_name(name))
    return key.startswith("next_") or (key.rstrip("_") in BOOKKEEPING and f"{name}_" not in header)


def _is_nested(table: Table, name: str) -> bool:
    return table.columns[_place(table, name)].type.num_fields > 0


def _values(table: Table, name: str) -> Any:
    if _is_nested(table, name):
        return table.cells(_place(table, name))
    return table.numbers(_place(table, name), "Correct it, or choose the columns to read with features=.")


def _episodes_from_ends(table: Table, features: list[str]) -> np.ndarray | None:
    """Without ids, an episode begins after a row that ends one, and wherever the step falls back."""
    marks = [name for name in table.header if name in (*STEPS, *ENDINGS) and name not in features]
    begins = [
        np.diff(values, prepend=-np.inf) <= 0 if name in STEPS else np.roll(values, 1) > 0
        for name, values in ((name, _values(table, name)) for name in marks)
    ]
    return np.cumsum(np.any(begins, axis=0)) if begins else None
