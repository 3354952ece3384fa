"""What a study is: a config, one run for each method and seed, and tables and figures made from the runs."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd

from causal_rl.errors import QueryError, suggestion
from causal_rl.plots import Figure
from causal_rl.scm.domains import as_count

Row = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Config:
    """What every study's config holds. Seeds below 1000 are left for tuning."""

    methods: tuple[str, ...]
    seeds: int = 20
    first_seed: int = 1000

    def runs(self) -> list[tuple[str, int]]:
        """Every method and seed. Methods take turns, so that a study cut short still compares them."""
        seeds = range(self.first_seed, self.first_seed + self.seeds)
        return [(method, seed) for seed, method in itertools.product(seeds, self.methods)]


Settings = TypeVar("Settings", bound=Config)


@dataclass(frozen=True)
class Study(Generic[Settings]):
    """``run`` gives the rows of one method and seed. Timings aside, they depend on its arguments alone.

    A study with long runs also has ``resumable``, which gives the same rows and keeps checkpoints in a folder.
    One whose ``config`` is too much for a desktop has a ``desktop`` one for `reproduce`. ``require`` raises if an extra
    is missing.
    """

    name: str
    config: Settings
    quick: Settings
    run: Callable[[Settings, str, int], list[Row]]
    tables: Callable[[pd.DataFrame], Mapping[str, pd.DataFrame]]
    figures: Callable[[pd.DataFrame], Mapping[str, Figure]]
    resumable: Callable[[Settings, str, int, Path], list[Row]] | None = None
    desktop: Settings | None = None
    require: Callable[[], object] | None = None

    def check(self, config: Config) -> None:
        as_count(config.seeds, "seeds", 1)
        as_count(config.first_seed, "first_seed")
        for method in config.methods:
            if method not in self.config.methods:
                raise QueryError(f"`{self.name}` has no method `{method}`. {suggestion(method, self.config.methods)}")
        if not 0 < len(config.methods) == len(set(config.methods)):
            raise QueryError("A study takes one or more methods, each named once.")
        if self.require:
            self.require()
