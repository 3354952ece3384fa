"""Figures, drawn from plain arrays. None touches pyplot's global state, and names are never markup."""

import io
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import matplotlib.figure
import numpy as np
from matplotlib.ticker import MaxNLocator, PercentFormatter

from causal_rl.errors import QueryError, listing

INK, ACCENT = "#2b6cb0", "#c53030"

FEWEST_DRAWS = 20
"""A 5% to 95% band needs this many draws to mean anything."""


class Figure(matplotlib.figure.Figure):
    """Shows itself in a notebook, whether or not pyplot has been loaded. Elsewhere, use ``savefig``."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained", dpi=120)


def verbatim(text: object) -> str:
    """``text`` as a label that matplotlib will not read as mathematics."""
    return str(text).replace("$", r"\$")


def plot_law(values: np.ndarray, probabilities: np.ndarray, label: str) -> Figure:
    figure = _figure(5.5, 3.2)
    axes = figure.subplots()
    if len(values) <= 100:
        axes.bar(values, probabilities, 0.8 * (np.diff(values).min() if len(values) > 1 else 1), color=INK, ec=INK)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=values.dtype.kind == "i"))
    else:
        axes.hist(values, 50, weights=probabilities, density=True, color=INK)
        axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.set(xlabel=verbatim(label), ylabel="probability" if len(values) <= 100 else "density")
    return figure


def plot_series(series: Mapping[str, Sequence[np.ndarray]], lengths: np.ndarray) -> Figure:
    """A panel for each variable, with a line for each episode that ends in a dot. ``lengths`` are of all episodes."""
    figure, panels = _over_time(series, [lengths])
    for axes, lines in zip(panels, series.values(), strict=False):
        whole = lines[0].dtype.kind == "i"
        style = {"color": INK, "alpha": len(lines) ** -0.5, "drawstyle": "steps-post" if whole else "default"}
        for line in lines:
            axes.plot(line, lw=1, marker="o", ms=3, markevery=[len(line) - 1], **style)
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=whole, min_n_ticks=1))
    return figure


def plot_worlds(worlds: Mapping[str, Mapping[str, np.ndarray]], lengths: Sequence[np.ndarray]) -> Figure:
    """Each world is a mean, with a 5% to 95% band. A variable is ``[draw, step]``, and NaN once it has no value."""
    names = list(next(iter(worlds.values())))
    figure, panels = _over_time(names, lengths)
    for axes, name in zip(panels, names, strict=False):
        for (label, tables), colour, style in zip(worlds.items(), (INK, ACCENT), ("o-", "s--"), strict=False):
            table = tables[name]
            counts = np.isfinite(table).sum(axis=0)
            shown = table[:, counts >= min(FEWEST_DRAWS, len(table))]
            axes.plot(np.nanmean(shown, axis=0), style, color=colour, label=label, ms=4 * (table.shape[1] <= 41))
            band = np.nanquantile(shown, [0.05, 0.95], axis=0)
            axes.fill_between(range(shown.shape[1]), *band, color=colour, alpha=0.15, lw=0)
            if counts.min() < len(table):
                axes.set_title("among those still running", loc="right", fontsize="small", pad=3)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _over_time(names: Collection[str], lengths: Sequence[np.ndarray]) -> tuple[Figure, Any]:
    """A panel for each name. If the episodes differ in length, a last one has each world's share still running."""
    uneven = bool(np.ptp(np.concatenate(lengths)))
    labels = [*map(verbatim, names), *["still running"] * uneven]
    figure = _figure(7, 0.8 + 1.4 * len(labels))
    panels = figure.subplots(len(labels), sharex=True, squeeze=False)[:, 0]
    for axes, label in zip(panels, labels, strict=True):
        axes.set_ylabel(label)
    if uneven:
        for world, colour, style in zip(lengths, (INK, ACCENT), ("-", "--"), strict=False):
            panels[-1].plot(1 - np.bincount(world).cumsum() / len(world), style, color=colour, drawstyle="steps-post")
        panels[-1].yaxis.set_major_formatter(PercentFormatter(1))
    panels[-1].set_xlabel("step")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure, panels


def plot_tables(
    tables: Mapping[str, np.ndarray],
    levels: Mapping[str, Sequence[Any]],
    variables: Sequence[str] = (),
    route: Mapping[str, np.ndarray] | None = None,
    lowest: bool = False,
) -> Figure:
    """A panel for each table: a curve over one variable, a few curves or a map over two, with a ``route`` drawn on.

    Any further variable is set to where the first table is highest, or ``lowest``. That table's NaNs are left blank.
    """
    shown = list(variables or list(levels)[:2])
    if len(shown) > 2 or len(set(shown).intersection(levels)) < len(shown):
        raise QueryError(f"A picture shows one or two of {listing(levels)}, not {listing(shown)}.")
    tables = _projected(tables, [list(levels).index(name) for name in shown], lowest)
    figure = _figure(4.6 * len(tables), 3.8)
    down, across = levels[shown[0]], levels[shown[-1]]
    for axes, (name, table) in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True):
        axes.set_title(verbatim(name))
        if table.ndim == 1 or (len(across) <= 3 and not route):
            lines = axes.plot(down, table, marker="o" if len(down) <= 50 else None, ms=3)
            axes.set_xlabel(verbatim(shown[0]))
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=isinstance(down, range)))
            axes.yaxis.set_major_locator(MaxNLocator(7, integer=_is_whole(table), min_n_ticks=1))
            if table.ndim == 2:
                axes.legend(lines, map(str, across), title=verbatim(shown[1]))
            elif route:
                axes.plot(route[shown[0]], np.interp(route[shown[0]], down, table), "o", color=ACCENT, ms=5)
        else:
            _draw_map(axes, table, {name: levels[name] for name in shown}, route)
    return figure


def _projected(tables: Mapping[str, np.ndarray], kept: list[int], lowest: bool) -> dict[str, np.ndarray]:
    moved = {name: np.moveaxis(table, kept, range(len(kept))) for name, table in tables.items()}
    flat = {name: table.reshape(*table.shape[: len(kept)], -1) for name, table in moved.items()}
    lead = next(iter(flat.values()))
    best = np.nan_to_num(-lead if lowest else lead, nan=-np.inf).argmax(axis=-1, keepdims=True)
    return {
        name: np.take_along_axis(np.where(np.isnan(lead), np.nan, table), best, -1)[..., 0]
        for name, table in flat.items()
    }


def _is_whole(table: np.ndarray) -> bool:
    return bool(np.all(table[~np.isnan(table)] % 1 == 0))


def _draw_map(
    axes: Any, table: np.ndarray, levels: Mapping[str, Sequence[Any]], route: Mapping[str, np.ndarray] | None
) -> None:
    """The first variable runs across, unless it is called ``row``. A grid's ``row`` or ``y`` runs downwards."""
    x, y = levels
    if x == "row":
        x, y, table = y, x, table.T
    whole = _is_whole(table)
    low, most, high = np.nanquantile(table, [0, 0.97, 1])
    outliers = high - most > 2 * (most - low) > 0
    colours: dict[str, Any] = {"vmax": most if outliers else None}
    if whole and high - low < 12:  # A few whole values, as of an action, get a colour each.
        outliers, shades = False, matplotlib.colormaps["viridis"].resampled(int(high - low) + 1)
        colours = {"cmap": shades, "vmin": low - 0.5, "vmax": high + 0.5}
    mesh = axes.pcolormesh(levels[x], levels[y], table.T, shading="nearest", **colours)
    ticks = MaxNLocator(6, integer=whole, min_n_ticks=1)
    axes.figure.colorbar(mesh, extend="max" if outliers else "neither", ticks=ticks)
    axes.set(xlabel=verbatim(x), ylabel=verbatim(y))
    for axis, name in ((axes.xaxis, x), (axes.yaxis, y)):
        axis.set_major_locator(MaxNLocator(7, integer=isinstance(levels[name], range)))
    if y in ("row", "y") and isinstance(levels[y], range):
        axes.invert_yaxis()
    if route:
        axes.plot(route[x], route[y], color=ACCENT, lw=2)
        for place, marker in ((0, "o"), (-1, "*")):
            axes.plot(route[x][place], route[y][place], marker, color="white", mec=ACCENT, ms=8 if place == 0 else 14)


def plot_progress(history: Any) -> Figure:
    """``history`` has the columns steps, tried and untried, and perhaps error."""
    measured = "error" in history
    figure = _figure(4.6 * (1 + measured), 3.4)
    panels = figure.subplots(1, 1 + measured, squeeze=False)[0]
    for name, colour in (("tried", INK), ("untried", ACCENT)):
        panels[0].plot(history["steps"], history[name], color=colour, label=name)
    panels[0].set(xlabel="steps", ylabel="pairs in the states seen", xscale="log")
    panels[0].legend(frameon=False)
    if measured:
        floor = 1e-6 * (history["error"].max() or 1)
        panels[1].plot(history["steps"], history["error"].clip(lower=floor), color=INK)
        panels[1].set(xlabel="steps", ylabel="max |Q − Q*|", xscale="log", yscale="log")
    return figure


def plot_regions(frame: np.ndarray, inclusion: np.ndarray, sure: float) -> Figure:
    """A frame, and beside it each pixel's probability of being a cause, laid over it. Both are ``[y, x, channel]``.

    Where the channels of a pixel differ in probability, the highest is shown.
    """
    channels, levels = frame.shape[2], frame / max(frame.max(), 1)
    if channels not in (1, 3):  # Each channel is a kind of object, and gets a colour.
        levels = (levels @ matplotlib.colormaps["tab10"](np.arange(channels) % 10)[:, :3]).clip(0, 1)
    figure = _figure(8, 3.8)
    plain, laid_over = figure.subplots(1, 2)
    plain.imshow(levels.squeeze(2) if channels == 1 else levels, cmap="gray", vmin=0, vmax=1)
    laid_over.imshow(levels.mean(axis=2), cmap="gray", vmin=0, vmax=levels.mean(axis=2).max() or 1)
    shades = laid_over.imshow(inclusion.max(axis=2), cmap="viridis", vmin=0, vmax=1, alpha=0.7)
    figure.colorbar(shades, label="probability of being a cause", ticks=[0, 1 - sure, 0.5, sure, 1])
    plain.set(title="A frame", xticks=[], yticks=[])
    laid_over.set(title="What the expert reads", xticks=[], yticks=[])
    return figure


def plot_inclusion(history: Mapping[str, np.ndarray], sure: float) -> Figure:
    """A line for each feature. Up to ten that were ever in doubt are named, and the rest are grey."""
    figure = _figure(7, 3.8)
    axes = figure.subplots()
    axes.axhspan(1 - sure, sure, color="#edf2f7")
    named = sorted(
        (name for name, line in history.items() if line.max() > 1 - sure), key=lambda name: -history[name].mean()
    )[:10]
    for name in history.keys() - named:
        axes.plot(history[name], color="#a0aec0", lw=0.8)
    axes.annotate("undetermined", (0.99, 0.5), xycoords="axes fraction", ha="right", color="#718096")
    lines = [axes.plot(history[name], lw=1.2)[0] for name in named]
    for place, name in enumerate(named):  # Each has its dots at other episodes, so that lines which coincide show.
        episodes = np.arange(place % len(history[name]), len(history[name]), len(named))
        axes.plot(episodes, history[name][episodes], "o", ms=4.5, color=lines[place].get_color(), zorder=3)
    figure.legend(lines, map(verbatim, named), loc="outside right upper", frameon=False)
    axes.set(xlabel="episodes", ylabel="probability of being a cause", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
