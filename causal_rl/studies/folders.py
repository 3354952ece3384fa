"""A study's folder: what was asked for, and a file for each run that has finished."""

import functools
import hashlib
import json
import math
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, SupportsFloat

import pandas as pd

from causal_rl.errors import FileError, QueryError
from causal_rl.storage import write_whole
from causal_rl.studies.study import Row

FORMAT = 1
LIBRARIES = (
    *("causal-rl", "dowhy", "envpool", "gymnasium", "minigrid", "networkx", "numba", "numpy", "pandas", "pgmpy"),
    *("pyro-ppl", "scikit-learn", "scipy", "torch"),
)


@dataclass(frozen=True)
class Folder:
    """``code`` is a digest of the study's source, and ``runs`` lists every method and seed in order.

    ``changed`` names the settings that are not the study's own, and ``quick`` says that they are its quick ones.
    """

    path: Path
    study: str
    config: Row
    code: str
    runs: list[tuple[str, int]]
    changed: list[str]
    quick: bool

    @classmethod
    def open(cls, path: str | Path) -> "Folder":
        file = Path(path, "config.json")
        try:
            about = json.loads(file.read_bytes())
            if about["format"] > FORMAT:
                raise FileError(f"{file} has version {about['format']} of the format. Upgrade causal_rl to read it.")
            runs = [(method, seed) for method, seed in about["runs"]]
            return cls(
                Path(path),
                str(about["study"]),
                dict(about["config"]),
                about["code"],
                runs,
                about["changed"],
                about["quick"],
            )
        except FileError:
            raise
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FileError(f"{path} is not a study's folder: {file.name} cannot be read ({error!r}).") from None

    def require_free(self) -> None:
        """Refuse a folder that holds anything else's results."""
        if self.path.is_file():
            raise FileError(f"{self.path} is a file, and a study's results go in a folder. Pick another path.")
        if not any((self.path / name).exists() for name in ("config.json", "results.csv", "runs")):
            return
        try:
            differences = self._differences(Folder.open(self.path))
        except FileError as error:
            differences = [str(error)]
        if differences:
            raise FileError(
                f"{self.path} holds the results of another study or config. {' '.join(differences[:3])} "
                "Pick another folder, or empty it."
            )

    def claim(self) -> None:
        self.require_free()
        (self.path / "runs").mkdir(parents=True, exist_ok=True)
        if not (file := self.path / "config.json").exists():
            more = {"changed": self.changed, "quick": self.quick, "versions": versions(), "runs": self.runs}
            write_whole(file, json.dumps(self._about() | more).encode())

    def keep(self, method: str, seed: int, made: Row) -> None:
        """``made`` has the run's rows, its seconds, and the versions where it ran."""
        record = self._about() | {"method": method, "seed": seed} | made
        write_whole(self._file(method, seed), json.dumps(record).encode())

    def records(self) -> Iterator[Row]:
        """The finished runs, in order. One whose file is damaged counts as not run."""
        for method, seed in self.runs:
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                record = json.loads(self._file(method, seed).read_bytes())
                if (record["method"], record["seed"]) == (method, seed) and isinstance(record["rows"], list):
                    yield record

    def checkpoints(self, method: str, seed: int) -> Path:
        return self.path.resolve() / "checkpoints" / self._file(method, seed).stem

    def _file(self, method: str, seed: int) -> Path:
        """The digest keeps apart other configs, and methods that a file system would take for the same."""
        digest = hashlib.sha256(json.dumps([self._about(), method], sort_keys=True).encode()).hexdigest()[:8]
        return self.path / "runs" / f"{re.sub(r'[^A-Za-z0-9_.]+', '-', method)[:60]}-{seed}-{digest}.json"

    def _about(self) -> Row:
        return {"format": FORMAT, "study": self.study, "config": self.config, "code": self.code}

    def _differences(self, there: "Folder") -> list[str]:
        if there.study != self.study:
            return [f"They are of `{there.study}`."]
        before, now = (
            {name: json.dumps(item, sort_keys=True) for name, item in side.config.items()} for side in (there, self)
        )
        changed = [name for name in before | now if before.get(name) != now.get(name)]
        if changed:
            return [f"`{name}` was {before.get(name)!s:.60}, and is now {now.get(name)!s:.60}." for name in changed]
        return [] if (there.code, there.runs) == (self.code, self.runs) else ["The study's code has changed since."]


def results_of(records: Iterable[Row]) -> pd.DataFrame:
    return pd.DataFrame(
        {"method": record["method"], "seed": record["seed"]}
        | {name: math.nan if cell is None else cell for name, cell in row.items()}
        for record in records
        for row in record["rows"]
    )


def as_rows(found: Any) -> list[Row]:
    """What a run returned, as it will be read back from its file."""
    rows = found.to_dict("records") if isinstance(found, pd.DataFrame) else found
    if not isinstance(rows, list | tuple) or not all(isinstance(row, Mapping) for row in rows):
        raise QueryError(f"A study's `run` returns a list of dicts, one for each row, and not {found!r:.80}.")
    return as_json([dict(row) for row in rows])


def as_json(item: Any) -> Any:
    try:
        return json.loads(json.dumps(item, default=_plain))
    except TypeError as error:
        raise QueryError(f"A study's config and rows are stored as JSON, in which {error}.") from None


def _plain(item: Any) -> Any:
    if item is pd.NA:
        return None
    if hasattr(item, "tolist"):
        return item.tolist()
    if isinstance(item, SupportsFloat):
        return float(item)
    if isinstance(item, Path):
        return str(item)
    raise QueryError(f"A study's config and rows hold numbers, text, and lists of them, and not {item!r:.80}.")


@functools.cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            found[library] = version(library)
    return found
