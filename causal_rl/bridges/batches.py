"""Columns of named variables as members of Gymnasium's batched spaces, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from causal_rl.bridges.spaces import unpack
from causal_rl.engine.columns import Columns
from causal_rl.errors import ModelError, listing
from causal_rl.scm.domains import Domain


def pack_batch(columns: Sequence[np.ndarray], space: spaces.Space) -> np.ndarray:
    """A new member of the batched ``space``, from a column for each variable."""
    batch = np.zeros(space.shape or (), space.dtype)
    table = batch.reshape(len(batch), -1)
    for place, column in enumerate(columns):
        table[:, place] = column
    return batch


def unpack_batch(actions: Any, domains: Mapping[str, Domain], size: int) -> Columns:
    """A column for each action variable, from a member of the batched action space or from a dict of columns."""
    named = isinstance(actions, Mapping)
    if named and actions.keys() != domains.keys():
        raise ModelError(f"The actions name {listing(actions)}. They need a column for each of {listing(domains)}.")
    if named:
        parts = [_as_table(actions[name], [name], size)[:, 0] for name in domains]
    else:
        parts = list(_as_table(actions, list(domains), size).T)
    if not all(map(_fits, parts, domains.values())):
        rows = [np.fromiter(row, object) for row in zip(*parts, strict=True)]
        return _one_by_one(rows, domains)
    return {name: part.astype(domain.dtype) for part, (name, domain) in zip(parts, domains.items(), strict=True)}


def _as_table(actions: Any, names: list[str], size: int) -> np.ndarray:
    shape = (size, len(names))
    try:
        table = np.asarray(actions)
    except ValueError:
        table = np.asarray(actions, object)
    if table.shape != shape and (*table.shape, 1) != shape:
        raise ModelError(
            f"The actions have shape {table.shape}, not {shape}. Give each copy a value for each of {listing(names)}."
        )
    return table.reshape(shape)


def _fits(part: np.ndarray, domain: Domain) -> bool:
    low, high = domain.limits
    if part.dtype.kind not in "biuf" or not low <= part.min().item() <= part.max().item() <= high:
        return False
    return not (domain.integer and part.dtype.kind == "f" and np.any(part % 1))


def _one_by_one(rows: list[np.ndarray], domains: Mapping[str, Domain]) -> Columns:
    """What single environments make of each copy's action."""
    found = []
    for copy, row in enumerate(rows):
        try:
            found.append(unpack(row, domains))
        except ModelError as error:
            raise ModelError(f"In copy {copy}: {error}") from None
    return {name: np.array([row[name] for row in found], domain.dtype) for name, domain in domains.items()}
