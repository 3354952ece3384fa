"""Means with 95% intervals. The seed is the unit, since the rows of one seed share their data."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import stats


def over_seeds(results: pd.DataFrame, by: Sequence[str], measures: Sequence[str]) -> pd.DataFrame:
    """A row for each group and measure, with ``mean``, ``low``, ``high`` and ``seeds``. Empty cells are left out."""
    means = results.astype(dict.fromkeys(measures, float)).groupby([*by, "seed"], sort=False)[list(measures)].mean()
    rows = [
        (*group, measure, *interval(values.to_numpy()), len(values))
        for group, part in means.reset_index().groupby(list(by), sort=False)
        for measure in measures
        if len(values := part[measure].dropna())
    ]
    return pd.DataFrame(rows, columns=[*by, "measure", "mean", "low", "high", "seeds"])


def interval(values: np.ndarray) -> tuple[float, float, float]:
    """The mean, with Wilson's interval for zeros and ones and Student's for the rest."""
    mean, count = float(values.mean()), len(values)
    if np.isin(values, (0, 1)).all():
        low, high = stats.binomtest(int(values.sum()), count).proportion_ci(method="wilson")
        return mean, low, high
    if count == 1:
        return mean, np.nan, np.nan
    reach = stats.t.ppf(0.975, count - 1) * stats.sem(values)
    return mean, mean - reach, mean + reach


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """A table from `over_seeds` with a column for each measure, and cells such as "0.85 (0.64, 0.95)"."""
    if "measure" not in table:
        return table.round(2)
    by = list(table.columns[: list(table).index("measure")])
    cells = table.assign(cell=list(map(_cell, table["mean"], table["low"], table["high"])))
    wide = cells.pivot_table("cell", by, "measure", aggfunc="first", fill_value="", sort=False)
    return wide.rename_axis(columns=None).reset_index()


def _cell(mean: float, low: float, high: float) -> str:
    size = np.nanmax(np.abs([mean, low, high]))
    digits = 2 if size < 2 else 1 if size < 1000 else 0
    return f"{mean:.{digits}f}" + ("" if np.isnan(low) else f" ({low:.{digits}f}, {high:.{digits}f})")
