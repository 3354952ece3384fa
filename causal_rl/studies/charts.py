"""The studies' kinds of figure. Each draws a table from `over_seeds`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from causal_rl.plots import ACCENT, INK, Figure

COLOURS = {"posterior": INK, "de_haan": ACCENT, "de_haan_standardised": "#dd9b20"}
LOWEST_DRAWN = 1e-4


def curves(table: pd.DataFrame, across: str, panels: str, label: str, columns: int = 3) -> Figure:
    """A share against ``across``: a panel for each value of ``panels``, and a line and a band for each method."""
    figure, grid = _panels(table[panels].nunique(), columns)
    for axes, (title, part) in zip(grid, table.groupby(panels, sort=False), strict=True):
        for method, line in part.groupby("method", sort=False):
            colour = axes.plot(line[across], line["mean"], color=COLOURS.get(str(method)), label=method)[0].get_color()
            axes.fill_between(line[across], line["low"], line["high"], color=colour, alpha=0.15, lw=0)
        axes.set(title=title, xlabel=across, ylim=(-0.03, 1.03))
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.supylabel(label, fontsize="medium")
    grid[0].legend(frameon=False)
    return figure


def dots(table: pd.DataFrame, down: str, labels: Mapping[str, str], colour: str = "method") -> Figure:
    """A panel for each measure in ``labels``, with a mean and its interval for each value of ``down``."""
    names, groups = list(table[down].unique()), list(table[colour].unique())
    figure = Figure(figsize=(3 + 3 * len(labels), 1.4 + 0.45 * len(names)), layout="constrained", dpi=120)
    grid = figure.subplots(1, len(labels), sharey=True, squeeze=False)[0]
    for axes, (measure, label) in zip(grid, labels.items(), strict=True):
        for place, group in enumerate(groups):
            part = table[(table["measure"] == measure) & (table[colour] == group)]
            heights = np.array([names.index(name) for name in part[down]]) + 0.22 * (place - (len(groups) - 1) / 2)
            tint = COLOURS.get(group, ("#4a5568", INK, ACCENT)[place % 3])
            axes.hlines(heights, part["low"], part["high"], color=tint)
            axes.plot(part["mean"], heights, "o", color=tint, label=group)
        axes.set_xlabel(label)
        axes.grid(axis="x", alpha=0.3)
    grid[0].set(yticks=range(len(names)), yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=len(groups), frameon=False)
    return figure


def maps(table: pd.DataFrame, across: str, up: str, panels: str, label: str, columns: int = 3) -> Figure:
    """A share over two variables, with a panel for each value of ``panels``."""
    figure, grid = _panels(table[panels].nunique(), columns)
    for axes, (title, part) in zip(grid, table.groupby(panels, sort=False), strict=True):
        shares = part.pivot_table(index=up, columns=across, values="mean")
        mesh = axes.pcolormesh(shares.columns, shares.index, shares, shading="nearest", vmin=0, vmax=1)
        for (y, x), share in shares.stack().items():
            axes.text(x, y, f"{share:.2f}", ha="center", va="center", size=8, color="k" if share > 0.6 else "w")
        axes.set(title=title, xlabel=across, ylabel=up, xticks=shares.columns, yticks=shares.index)
    figure.colorbar(mesh, ax=grid, label=label)
    return figure


def falling_curves(table: pd.DataFrame, across: str, panels: str, label: str, columns: int = 3) -> Figure:
    """As `curves`, for a ``median`` on logarithmic axes. A value of 0 is drawn on the bottom edge."""
    figure, grid = _panels(table[panels].nunique(), columns)
    figure.set_size_inches(figure.get_size_inches() + np.array([2.6, 0.4]))
    methods, floor = list(table["method"].unique()), max(table["median"].min() / 2, LOWEST_DRAWN)
    lines = {}
    for axes, (title, part) in zip(grid, table.groupby(panels, sort=False), strict=True):
        for method, line in part.groupby("method", sort=False):
            colour, width = f"C{methods.index(method)}", 2.5 if method == methods[0] else 1.2
            middle, low, high = (line[name].clip(lower=floor) for name in ("median", "low", "high"))
            lines[method] = axes.plot(line[across], middle, color=colour, lw=width)[0]
            axes.fill_between(line[across], low, high, color=colour, alpha=0.15, lw=0)
        axes.set(title=title, xlabel=across, xscale="log", yscale="log", ylim=(floor, None))
    figure.supylabel(label, fontsize="medium")
    figure.legend(lines.values(), lines, loc="outside right center", frameon=False)
    return figure


def grids(table: pd.DataFrame, measure: str, panels: str, columns: int = 3) -> Figure:
    """A measure over a gridworld's ``row`` and ``col``, on one scale from 0 to 1."""
    figure, grid = _panels(table[panels].nunique(), columns)
    for axes, (title, part) in zip(grid, table.groupby(panels, sort=False), strict=True):
        image = axes.imshow(part.pivot_table(index="row", columns="col", values=measure), vmin=0, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, ax=grid, label=measure, extend="both", shrink=0.8)
    return figure


def _panels(count: int, columns: int) -> tuple[Figure, list[Any]]:
    rows, columns = -(-count // columns), min(count, columns)
    figure = Figure(figsize=(1 + 3.6 * columns, 3.1 * rows), layout="constrained", dpi=120)
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]
