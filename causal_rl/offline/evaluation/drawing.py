"""The sensitivity plot."""

import pandas as pd

from causal_rl.offline.settings import Range
from causal_rl.plots import ACCENT, INK, Figure


def plot_sensitivity(table: pd.DataFrame, free: Range, against: float | None, name: str = "comparison") -> Figure:
    """``table`` is from `Bounds.sensitivity`. The ``free`` bounds are drawn where they would not flatten the rest."""
    figure = Figure(figsize=(6.4, 4), layout="constrained", dpi=120)
    axes, strengths = figure.subplots(), table["strength"]
    axes.fill_between(strengths, table["low"], table["high"], color=INK, alpha=0.35, lw=0, label="bounds")
    outer = table["interval_low"], table["interval_high"]
    axes.fill_between(strengths, *outer, color=INK, alpha=0.15, lw=0, label="with sampling error")
    axes.plot(strengths, table[["low", "high"]], color=INK, marker="o", markersize=3)
    if against is not None:
        axes.axhline(against, color=ACCENT, label=f"{name}: {against:.4g}")
    bottom, top = axes.get_ylim()
    near = [end for end in free if 2 * bottom - top <= end <= 2 * top - bottom]
    label = f"no limit: {free[0]:.4g} to {free[1]:.4g}"
    axes.hlines(near, strengths.min(), strengths.max(), color="#4a5568", linestyles="dashed", label=label)
    axes.set(xscale="log", xlabel="strength of hidden confounding (odds ratio)", ylabel="value")
    axes.set_xticks(strengths, [f"{strength:g}" for strength in strengths])
    axes.minorticks_off()
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure
