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
    """The mean, with Wilson's interval for zeros and ones and Student's for the rest. Shares stay within 0..1."""
    mean, count = float(values.mean()), len(values)
    if np.isin(values, (0, 1)).all():
        low, high = stats.binomtest(int(values.sum()), count).proportion_ci(method="wilson")
        return mean, low, high
    if count == 1:
        return mean, np.nan, np.nan
    reach = stats.t.ppf(0.975, count - 1) * stats.sem(values)
    low, high = (0, 1) if 0 <= values.min() <= values.max() <= 1 else (-np.inf, np.inf)
    return mean, max(mean - reach, low), min(mean + reach, high)
