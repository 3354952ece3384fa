"""The one way to store a result: a folder with versioned JSON, and arrays in safetensors. Nothing is pickled."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from causal_rl.errors import FileError


def write_whole(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new, and never part of one."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_table(path: Path, frame: Any) -> None:
    """As CSV, in which no text is one that a spreadsheet would run as a formula."""
    frame = frame.rename(columns=_inert)
    for place in np.flatnonzero([kind.kind == "O" for kind in frame.dtypes]):
        frame.isetitem(place, frame.iloc[:, place].map(_inert))
    write_whole(path, frame.to_csv(index=False).encode())


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


@dataclass(frozen=True)
class Format:
    """A kind of result, stored as ``NAME.json`` and the ``NAME-DIGEST.safetensors`` that it names."""

    name: str
    version: int

    def save(self, folder: str | Path, about: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
        """The JSON is replaced last, so a save that is cut short leaves the earlier one whole."""
        from safetensors.numpy import save

        folder, content = Path(folder), save({name: np.asarray(array, order="C") for name, array in arrays.items()})
        stored = folder / f"{self.name}-{hashlib.sha256(content).hexdigest()[:12]}.safetensors"
        header = {"format": f"causal_rl {self.name}", "version": self.version, "arrays": stored.name}
        text = json.dumps(header | dict(about), indent=1)
        if folder.is_file():
            raise FileError(f"{folder} is a file, and a {self.name} is saved in a folder. Pick another path.")
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(stored, content)
        write_whole(folder / f"{self.name}.json", text.encode())
        for earlier in set(folder.glob(f"{self.name}-{'[0-9a-f]' * 12}.safetensors")) - {stored}:
            earlier.unlink()

    @contextmanager
    def reading(self, folder: str | Path) -> Iterator[tuple[dict[str, Any], dict[str, np.ndarray]]]:
        """Yield what was saved. An entry that the caller finds missing is reported as a damaged folder."""
        from safetensors import SafetensorError
        from safetensors.numpy import load

        if not (path := Path(folder, f"{self.name}.json")).is_file():
            raise FileError(
                f"{folder} is not a folder with a whole saved {self.name}: there is no {path}. Check the path."
            )
        try:
            about = json.loads(path.read_bytes())
            if about["version"] > self.version:
                raise FileError(
                    f"{folder} holds version {about['version']} of a saved {self.name}. Upgrade causal_rl to read it."
                )
            yield about, load(Path(folder, Path(about["arrays"]).name).read_bytes())
        except (OSError, KeyError, TypeError, json.JSONDecodeError, UnicodeDecodeError, SafetensorError) as error:
            raise FileError(f"{folder} does not hold a whole saved {self.name} ({error!r}). Save it again.") from None
