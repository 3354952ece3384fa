"""Opens a local Minari dataset, by its folder or its id. Nothing is downloaded, and no code that it names is run."""

import re
from pathlib import Path
from typing import Any

from causal_rl.errors import FileError

INSTALL_MINARI = 'pip install "minari[hdf5]" pillow'


def require_source(source: Path) -> None:
    """Refuse a path that leads nowhere, unless it could be a dataset's id."""
    if not source.exists() and not re.search(r"-v\d+$", source.name):
        raise FileError(f"There is no file {source}. Check the path.")


def minari_episodes(source: Path) -> list[Any]:
    """Each episode has one more observation than actions."""
    try:
        episodes = _stored_episodes(source)
    except ImportError as error:
        raise FileError(f"{source} needs the `minari` extra ({error}). Install it: {INSTALL_MINARI}") from None
    except (ValueError, KeyError, OSError, AssertionError) as error:
        raise FileError(
            f"{source} cannot be read as a Minari dataset: {error}. "
            "Give a dataset's folder, or an id that `minari list local` shows."
        ) from None
    if not episodes:
        raise FileError(f"{source} has no episodes. Record some.")
    return episodes


def _stored_episodes(source: Path) -> list[Any]:
    from minari import MinariDataset
    from minari.dataset.minari_storage import MinariStorage
    from minari.storage.datasets_root_dir import get_dataset_path

    folder = source if source.is_dir() else get_dataset_path(source.as_posix())
    folder = folder if (folder / "metadata.json").exists() else folder / "data"
    if not {"observation_space", "action_space"} <= MinariStorage.read_raw_metadata(folder).keys():
        raise ValueError("it does not state its spaces, and Minari would run the code that it names to find them")
    return list(MinariDataset(folder).iterate_episodes())
