"""Means with 95% intervals. The seed is the unit, since the rows of one seed share their data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats


def over_seeds(results: pd.DataFrame, by: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    """A row for each group and measure, with ``mean``, ``low``, ``high`` and ``seeds``. Empty cells are left out."""
    shares = {name for name in measures if _holds_truths(results[name])}
    means = results.astype(dict.fromkeys(measures, float)).groupby([*by, "seed"], sort=False)[list(measures)].mean()
    rows = [
        (*group, measure, *interval(values.to_numpy(), measure in shares), len(values))
        for group, part in means.reset_index().groupby(list(by), sort=False)
        for measure in measures
        if len(values := part[measure].dropna())
    ]
    return pd.DataFrame(rows, columns=[*by, "measure", "mean", "low", "high", "seeds"])


def interval(values: np.ndarray, share: bool = False) -> tuple[float, float, float]:
    """The mean, with Student's interval. A ``share`` stays within 0 and 1, and has Wilson's if no seed is between."""
    mean, count = float(values.mean()), len(values)
    if share and np.isin(values, (0, 1)).all():
        low, high = stats.binomtest(int(values.sum()), count).proportion_ci(method="wilson")
        return mean, low, high
    if count == 1:
        return mean, np.nan, np.nan
    reach = float(stats.t.ppf(0.975, count - 1) * stats.sem(values))
    return (mean, max(mean - reach, 0), min(mean + reach, 1)) if share else (mean, mean - reach, mean + reach)


def median_interval(values: np.ndarray) -> tuple[float, float, float, int]:
    """The interval is between order statistics, so it holds with runs that were cut off. Under 6 seeds give none."""
    ordered, outside = np.sort(values), int(stats.binom.ppf(0.025, len(values), 0.5))
    low, high = (ordered[outside - 1], ordered[-outside]) if outside else (np.nan, np.nan)
    return float(np.median(ordered)), low, high, len(values)


def _holds_truths(column: pd.Series) -> bool:
    """Whether every cell that is filled is 0 or 1."""
    return bool(column.dropna().isin((0, 1)).all())


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table from `over_seeds` with a column for each measure, and cells such as "0.85 (0.64, 0.95)"."""
    if not {"measure", "mean", "low", "high"} <= set(table):
        return table.map(lambda cell: _rounded(cell) if isinstance(cell, float) else cell)
    by = list(table.columns[: list(table).index("measure")])
    cells = table.assign(cell=list(map(with_interval, table["mean"], table["low"], table["high"])))
    wide = cells.pivot_table("cell", by, "measure", aggfunc="first", fill_value="", sort=False)
    return wide.rename_axis(columns=None).reset_index()


def _rounded(number: float) -> float:
    return float(f"{number:.2g}") if abs(number) < 1 else round(number, 2)


def with_interval(mean: float, low: float, high: float) -> str:
    size = np.nanmax(np.abs([mean, low, high]))
    digits = 3 if 0 < size < 0.1 else 2 if size < 2 else 1 if size < 1000 else 0
    return f"{mean:z.{digits}f}" + ("" if np.isnan(low) else f" ({low:z.{digits}f}, {high:z.{digits}f})")
