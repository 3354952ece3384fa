"""Logged episodes as evidence on the nodes of an unrolled world."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from causal_rl.bridges.unrolled import Node
from causal_rl.engine.columns import Columns
from causal_rl.errors import ImpossibleEvidence, QueryError, suggestion
from causal_rl.interventions.episodes import unused


@dataclass(frozen=True)
class Logs:
    """``values`` has an entry for each episode under a node's name, which is NaN where it was not logged."""

    labels: list[object]
    lengths: np.ndarray
    values: Columns


def read_logs(frame: pd.DataFrame, known: Sequence[str], nodes: Sequence[Node]) -> Logs:
    if not isinstance(frame, pd.DataFrame) or frame.empty:
        raise QueryError("`logs` must be a DataFrame with a row for each step, as from rollout(...).to_frame().")
    episode, step = unused("episode", known), unused("step", known)
    for name in frame.columns.difference([episode, step, *known]):
        raise QueryError(f"`logs` has a column `{name}`, which is not a variable. {suggestion(name, known)}")
    episodes, labels = pd.factorize(frame[episode] if episode in frame else np.zeros(len(frame), int))
    steps = _numbers(frame, step) if step in frame else frame.groupby(episodes).cumcount().to_numpy()
    if episodes.min() < 0 or not np.all((steps >= 0) & (steps % 1 == 0)):
        raise QueryError(f"Every row of `logs` needs an `{episode}`, and a `{step}` that counts from 0.")
    if steps.max() >= nodes[-1].step:
        raise QueryError(
            f"`logs` reaches step {steps.max():.0f}, but the program has {nodes[-1].step} steps. "
            "Pass more `steps` to to_pyro, or cut the logs."
        )
    steps, lengths = steps.astype(int), np.zeros(len(labels), int)
    if pd.Index(episodes * nodes[-1].step + steps).has_duplicates:
        raise QueryError(f"`logs` has two rows for one step of an episode. Tell episodes apart by `{episode}`.")
    np.maximum.at(lengths, episodes, steps + 1)

    grids = {name: np.full((lengths.max(), len(labels)), np.nan) for name in {*frame.columns, "terminated"} & {*known}}
    for name in grids.keys() & {*frame.columns}:
        grids[name][steps, episodes] = _numbers(frame, name)
    goes_on = np.arange(lengths.max())[:, None] < lengths - 1
    for at, place in np.argwhere(goes_on & (grids["terminated"] > 0)):
        raise ImpossibleEvidence(f"Episode {labels[place]} goes on after `terminated` at step {at}. Cut it there.")
    grids["terminated"][goes_on] = 0

    values: Columns = {}
    for node in nodes:
        if node.variable.name in grids and node.step < lengths.max():
            column = values[node.name] = grids[node.variable.name][node.step]
            for place in np.flatnonzero(~np.isnan(column) & ~node.accepts(column)):
                raise ImpossibleEvidence(
                    f"`{node.variable.name}` is {column[place]:g} at step {node.step} of episode {labels[place]}, "
                    f"outside its range {node.variable.domain}. Correct the logs, or widen it."
                )
            if node.carried:  # A logged state is also the `next_` variable that it copies, which may be a draw.
                earlier = values.get(node.parents[0], column)
                values[node.parents[0]] = np.where(np.isnan(earlier), column, earlier)
    for at, place in np.argwhere(grids["terminated"] > 0):
        if f"terminated_{at}" not in values:
            raise ImpossibleEvidence(
                f"Episode {labels[place]} is `terminated` at step {at}, where the model cannot end. Drop the column."
            )
    return Logs(labels.tolist(), lengths, values)


def _numbers(frame: pd.DataFrame, name: str) -> np.ndarray:
    try:
        return frame[name].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError):
        raise QueryError(f"The column `{name}` of `logs` does not hold numbers. Convert it, or drop it.") from None
