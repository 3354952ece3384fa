"""Causal error against steps, where it spans orders of magnitude or has tails too heavy for a plain mean."""

import numpy as np
import pandas as pd
from matplotlib.ticker import LogLocator, NullFormatter

from causal_rl.plots import Figure
from causal_rl.studies.intervals import over_seeds

CASE = ["case", "method"]
STYLES = ("-", "--", "-.", ":")


def typical_errors(results: pd.DataFrame) -> pd.DataFrame:
    """The geometric mean of ``causal_error`` over seeds, with its interval, by case, method and steps."""
    logs = over_seeds(results.assign(causal_error=np.log(results["causal_error"])), [*CASE, "steps"], ["causal_error"])
    return logs.assign(**{column: np.exp(logs[column]) for column in ("mean", "low", "high")})


def last_rows(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["steps"] == table["steps"].max()]


def error_figure(results: pd.DataFrame) -> Figure:
    """A panel for each case, and a line and a band for each method."""
    cases = typical_errors(results).groupby("case", sort=False)
    figure = Figure(figsize=(0.4 + 3.4 * len(cases), 3.6), layout="constrained", dpi=100)
    for axes, (case, part) in zip(figure.subplots(1, len(cases), squeeze=False)[0], cases, strict=True):
        for style, (method, line) in zip(STYLES, part.groupby("method", sort=False), strict=False):
            axes.loglog(line["steps"], line["mean"], style, label=method)
            axes.fill_between(line["steps"], line["low"], line["high"], alpha=0.15, lw=0)
        axes.set(title=case, xlabel="steps")
        axes.yaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter=NullFormatter()
        )
        axes.legend(frameon=False, fontsize="small", loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    figure.supylabel("causal error", fontsize="medium")
    return figure
