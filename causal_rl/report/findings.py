"""A claim, the measurements that bear on it, and the verdict that follows from their intervals."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

from causal_rl.studies.intervals import interval, with_interval

FEWEST_SEEDS = 5
"""Fewer decide nothing, however alike they happen to be."""

Verdict = Literal["Reproduces", "In part", "Does not reproduce", "Undecided", "Not run", "Nothing to test"]


@dataclass(frozen=True)
class Measurement:
    """A mean over seeds. The claim needs it ``above`` one number or ``below`` another; with neither, it is context."""

    label: str
    mean: float
    low: float
    high: float
    seeds: int
    above: float = -math.inf
    below: float = math.inf

    @property
    def counts(self) -> bool:
        return math.isfinite(self.above) or math.isfinite(self.below)

    @property
    def holds(self) -> bool | None:
        """Whether the whole interval is as the claim needs, or none of it is. Otherwise it is not known."""
        if self.seeds < FEWEST_SEEDS:
            return None
        if self.above < self.low and self.high < self.below:
            return True
        return False if self.high <= self.above or self.below <= self.low else None

    @property
    def figure(self) -> str:
        return with_interval(self.mean, self.low, self.high) if self.seeds else "not run"

    @property
    def need(self) -> str:
        above, below = (f"{float(f'{bound:.2g}'):g}" for bound in (self.above, self.below))
        return f"below {below}" if above == "-inf" else f"above {above}" if below == "inf" else f"{above} to {below}"


def measured(label: str, by_seed: pd.Series, *, geometric: bool = False, **need: float) -> Measurement:
    values = by_seed.dropna().to_numpy(float)
    if not len(values):
        return Measurement(label, math.nan, math.nan, math.nan, 0, **need)
    mean, low, high = np.exp(interval(np.log(values))) if geometric else interval(values)
    return Measurement(label, mean, low, high, len(values), **need)


def by_seed(results: pd.DataFrame, measure: str, **where: Any) -> pd.Series:
    """Each seed's mean over the rows that match. ``max`` matches a column's largest value among them."""
    if not {measure, *where} <= set(results):
        return pd.Series(dtype=float)
    for name, wanted in where.items():
        results = results[results[name] == (results[name].max() if wanted is max else wanted)]
    return results[measure].astype(float).groupby(results["seed"]).mean()


@dataclass(frozen=True)
class Claim:
    """What ``source`` says. ``measure`` reads the results of a ``study`` whose config has the values in ``config``."""

    source: str
    text: str
    study: str = ""
    measure: Callable[[pd.DataFrame], Iterable[Measurement]] | None = None
    note: str = ""
    config: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Finding:
    """``folder`` names the results that were measured, and ``changed`` their settings that are not the study's own."""

    claim: Claim
    measurements: tuple[Measurement, ...] = ()
    folder: str = ""
    changed: Sequence[str] = ()
    quick: bool = False

    @property
    def verdict(self) -> Verdict:
        if not self.claim.measure:
            return "Nothing to test"
        if not any(item.seeds for item in self.measurements if item.counts):
            return "Not run"
        outcomes = {None if self.quick else item.holds for item in self.measurements if item.counts}
        if False in outcomes:
            return "In part" if True in outcomes else "Does not reproduce"
        return "Undecided" if None in outcomes else "Reproduces"
