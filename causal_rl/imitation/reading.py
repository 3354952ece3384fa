"""Demonstrations from a file: a table, the `imitation` library's trajectories, or a Minari dataset."""

import os
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from causal_rl.bridges.minari_datasets import minari_episodes, require_source
from causal_rl.errors import FileError, suggestion
from causal_rl.imitation.columns import Origin
from causal_rl.imitation.demonstrations import Demonstrations, Groups
from causal_rl.imitation.regions import Regions, holds_frames, require_size
from causal_rl.imitation.tables import table_demonstrations


def read_demonstrations(
    path: str | os.PathLike[str],
    *,
    actions: str | Iterable[str] | None = None,
    episode: str | None = None,
    features: Iterable[str] | None = None,
    groups: Groups | None = None,
    regions: Regions | None = None,
) -> Demonstrations:
    """Read CSV, Parquet, the `imitation` library's ``.npz``, or a Minari dataset by its folder or its local id.

    In a table, ``actions``, ``episode`` and ``features`` choose columns where the usual names are not enough. Elsewhere
    ``features`` names the entries of a vector observation, or chooses keys of a dict one. Nothing is unpickled or
    downloaded.

    Images come from ``.npz`` or Minari, where ``features`` may choose the one key that holds them. ``groups`` and
    ``regions`` are as in `Demonstrations`.
    """
    source = Path(path).expanduser()
    chosen = None if features is None else _names(features)
    if source.is_file() and source.suffix.lower() != ".npz":
        if regions is not None:
            raise FileError(f"{source} is a table, and only images have regions. Leave out regions=.")
        return table_demonstrations(source, _names(actions or []), episode, chosen, groups)
    require_source(source)
    if actions or episode:
        raise FileError(f"{source} is not a table, so it has no columns to choose. Leave out actions= and episode=.")
    observations, taken, lengths = _trajectories(source) if source.is_file() else _minari(source)
    if isinstance(observations, Mapping) and chosen is not None:
        for key in chosen:
            if key not in observations:
                raise FileError(f"The observations of {source} have no key `{key}`. {suggestion(key, observations)}")
        observations, chosen = {key: observations[key] for key in chosen}, None
    if isinstance(observations, Mapping) and len(observations) == 1 and holds_frames(*observations.values()):
        [observations] = observations.values()
    ids = np.repeat(np.arange(len(lengths)), lengths)
    return Demonstrations(observations, taken, ids, chosen, groups, regions=regions, origin=Origin(source))


def _names(names: str | Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _trajectories(path: Path) -> tuple[Any, Any, Any]:
    """``indices`` splits the actions into episodes, each of which may have one more observation than actions."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
            for key in ("obs", "acts"):
                if key not in stored:
                    raise ValueError(f"it has no array `{key}`")
            actions, indices = stored["acts"], stored.get("indices", np.zeros(0))
            if len(shape := _stored_shape(file, "obs")) > 2:
                require_size(min(shape[0], len(actions)), shape[1:], Origin(path))
            observations = stored["obs"]
        edges = np.concatenate(([0], indices, [len(actions)])).astype(np.int64)
        seen = len(observations)
    except FileError:
        raise
    except (ValueError, TypeError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(
            f"{path} is not a file of trajectories ({error}). "
            "Save plain arrays of numbers with np.savez(path, obs=..., acts=..., indices=...)."
        ) from None
    lengths = np.diff(edges)
    if lengths.min() < 0:
        raise FileError(f"The `indices` of {path} do not rise from 0 to its {len(actions)} actions. Save it again.")
    if seen == len(actions) + len(lengths):
        observations = np.delete(observations, edges[1:] + np.arange(len(lengths)), axis=0)
    elif seen != len(actions):
        raise FileError(
            f"{path} has {seen} observations, {len(actions)} actions and {len(lengths)} episodes. "
            "Give each episode as many observations as actions, or give each one more."
        )
    return observations, actions, lengths


def _stored_shape(file: BinaryIO, key: str) -> tuple[int, ...]:
    """The shape of an array in an ``.npz``, from its header alone."""
    with zipfile.ZipFile(file) as archive, archive.open(f"{key}.npy") as member:
        if np.lib.format.read_magic(member) == (1, 0):
            return np.lib.format.read_array_header_1_0(member)[0]
        return np.lib.format.read_array_header_2_0(member)[0]


def _minari(source: Path) -> tuple[Any, Any, Any]:
    episodes = minari_episodes(source)
    lengths = [len(episode) for episode in episodes]
    observations = _end_to_end([episode.observations for episode in episodes], lengths)
    return observations, _end_to_end([episode.actions for episode in episodes], lengths), lengths


def _end_to_end(parts: list[Any], lengths: list[int]) -> Any:
    """The episodes' arrays joined, within any dicts and tuples, without the observation after the last action."""
    if isinstance(parts[0], Mapping):
        return {key: _end_to_end([part[key] for part in parts], lengths) for key in parts[0]}
    if isinstance(parts[0], tuple):
        entries = [_end_to_end(list(entry), lengths) for entry in zip(*parts, strict=True)]
        return list(zip(*map(_by_row, entries), strict=True))
    return np.concatenate([part[:length] for part, length in zip(parts, lengths, strict=True)])


def _by_row(data: Any) -> Any:
    if isinstance(data, Mapping):
        return [dict(zip(data, row, strict=True)) for row in zip(*map(_by_row, data.values()), strict=True)]
    return data
