"""Figures, drawn from plain arrays and graphs. None touches pyplot's global state, and names are never markup."""

import io
import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import matplotlib.figure
import networkx as nx
import numpy as np
from matplotlib.patches import FancyArrowPatch
from matplotlib.ticker import MaxNLocator

from causal_rl.errors import QueryError, listing

INK, ACCENT = "#2b6cb0", "#c53030"
FILLS = {"state": "#bee3f8", "next": "#bee3f8", "action": "#fbd38d", "outcome": "#c6f6d5", "helper": "#ffffff"}
MOST_NODES = 400


class Figure(matplotlib.figure.Figure):
    """Shows itself in a notebook, whether or not pyplot has been loaded. Elsewhere, use ``savefig``."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained", dpi=120)


def _plain(text: object) -> str:
    return str(text).replace("$", r"\$")


def draw_graph(graph: nx.DiGraph) -> Figure:
    """Causes to the left of their effects. Hidden variables are dashed, and intervened ones are ringed in red."""
    if len(graph) > MOST_NODES:
        raise QueryError(f"The graph has {len(graph):,} nodes, and a picture holds {MOST_NODES}. Draw fewer steps.")
    layers = _layers(graph)
    widths = [0.085 * max(map(len, layer)) + 0.75 for layer in layers]
    centres, tallest = np.cumsum(widths) - np.divide(widths, 2), max(map(len, layers))
    places = {
        name: np.array([centres[depth], 0.72 * ((len(layer) - 1) / 2 - index)])
        for depth, layer in enumerate(layers)
        for index, name in enumerate(layer)
    }
    figure = Figure(figsize=(sum(widths), 0.72 * tallest + 1), dpi=120)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, sum(widths)), ylim=(-0.36 * tallest - 0.5, 0.36 * tallest + 0.5))
    axes.axis("off")
    boxes = {}
    for name, about in graph.nodes(data=True):
        style: dict[str, Any] = {
            "boxstyle": "round,pad=0.4",
            "fc": FILLS[about["kind"]],
            "ls": "-" if about["observed"] else "--",
        }
        style |= {"ec": ACCENT, "lw": 2} if about["intervened"] else {"ec": "#4a5568", "lw": 1}
        boxes[name] = axes.text(places[name][0], places[name][1], _plain(name), ha="center", va="center", bbox=style)
    for source, target in graph.edges:
        others = np.array([[*places[name], 0.045 * len(name) + 0.1] for name in graph if name not in (source, target)])
        arrow = FancyArrowPatch(
            tuple(places[source]),
            tuple(places[target]),
            patchA=boxes[source].get_bbox_patch(),
            patchB=boxes[target].get_bbox_patch(),
            connectionstyle=f"arc3,rad={_bend(places[source], places[target], others.reshape(-1, 3))}",
            arrowstyle="-|>",
            mutation_scale=11,
            color="#4a5568",
            zorder=4,  # Drawing the boxes first sizes them, and the arrows stop at their edges.
        )
        axes.add_patch(arrow)
    return figure


def _layers(graph: nx.DiGraph) -> list[list[str]]:
    """Nodes by depth, with each helper just before its first child, and each layer ordered to follow its neighbours."""
    depth: dict[str, int] = {}
    step_of = dict(graph.nodes(data="step", default=0))
    for _, names in itertools.groupby(sorted(nx.topological_sort(graph), key=step_of.__getitem__), step_of.get):
        first = max(depth.values(), default=-1) + 1
        for name in names:
            depth[name] = max([first, *(depth[parent] + 1 for parent in graph.predecessors(name))])
    for name in reversed(list(depth)):
        if graph.nodes[name]["kind"] == "helper" and graph.out_degree(name):
            depth[name] = min(depth[child] for child in graph.successors(name)) - 1
    layers = [[name for name in graph if depth[name] == level] for level in sorted(set(depth.values()))]
    for _, layer in itertools.product(range(4), layers):
        height = {name: index - (len(row) - 1) / 2 for row in layers for index, name in enumerate(row)}
        layer.sort(key=lambda name: np.mean([height[other] for other in [name, *nx.all_neighbors(graph, name)]]))
    return layers


def _bend(start: np.ndarray, end: np.ndarray, others: np.ndarray) -> float:
    """The gentlest curve from one node to another that passes over the fewest others, given as (x, y, half width)."""
    share, (dx, dy) = np.linspace(0, 1, 40)[:, None], end - start

    def collisions(bend: float) -> int:
        control = (start + end) / 2 + bend * np.array([dy, -dx])
        curve = (1 - share) ** 2 * start + 2 * share * (1 - share) * control + share**2 * end
        apart = np.abs(curve[:, None] - others[:, :2])
        return int(((apart[..., 0] < others[:, 2]) & (apart[..., 1] < 0.17)).any(axis=0).sum())

    return min((depth / np.hypot(dx, dy) for depth in (0, 0.4, -0.4, 0.7, -0.7, 1, -1, 1.4, -1.4)), key=collisions)


def plot_law(values: np.ndarray, probabilities: np.ndarray, label: str) -> Figure:
    figure = _figure(5.5, 3.2)
    axes = figure.subplots()
    if len(values) <= 100:
        axes.bar(values, probabilities, 0.8 * (np.diff(values).min() if len(values) > 1 else 1), color=INK, ec=INK)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=values.dtype.kind == "i"))
    else:
        axes.hist(values, 50, weights=probabilities, density=True, color=INK)
        axes.xaxis.set_major_locator(MaxNLocator(6))
    axes.set(xlabel=_plain(label), ylabel="probability" if len(values) <= 100 else "density")
    return figure


def plot_series(series: Mapping[str, Sequence[np.ndarray]]) -> Figure:
    """A panel for each variable, with a line for each episode."""
    figure, panels = _over_time(series)
    for axes, lines in zip(panels, series.values(), strict=True):
        whole = lines[0].dtype.kind == "i"
        for line in lines:
            axes.plot(line, color=INK, alpha=len(lines) ** -0.5, lw=1, drawstyle="steps-post" if whole else "default")
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=whole))
    return figure


def plot_worlds(frame: Any, names: Sequence[str]) -> Figure:
    """``frame`` begins with the columns world, episode and step. Each world is a mean, with a 5% to 95% band."""
    figure, panels = _over_time(names)
    world, _, step = frame.columns[:3]
    for axes, name in zip(panels, names, strict=True):
        for (label, rows), colour, style in zip(
            frame.groupby(world, sort=False), (INK, ACCENT), ("o-", "s--"), strict=False
        ):
            values = rows[name].astype(float).groupby(rows[step])
            mean = values.mean()
            axes.plot(mean, style, color=colour, label=label, ms=4 * (frame[step].max() < 40))
            axes.fill_between(mean.index, values.quantile(0.05), values.quantile(0.95), color=colour, alpha=0.15, lw=0)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def _over_time(names: Collection[str]) -> tuple[Figure, Any]:
    figure = _figure(7, 0.8 + 1.4 * len(names))
    panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for axes, name in zip(panels, names, strict=True):
        axes.set_ylabel(_plain(name))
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
        axes.set_title(_plain(name))
        if table.ndim == 1 or (len(across) <= 3 and not route):
            lines = axes.plot(down, table, marker="o" if len(down) <= 50 else None, ms=3)
            axes.set_xlabel(_plain(shown[0]))
            axes.xaxis.set_major_locator(MaxNLocator(7, integer=isinstance(down, range)))
            if table.ndim == 2:
                axes.legend(lines, map(str, across), title=_plain(shown[1]))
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


def _draw_map(
    axes: Any, table: np.ndarray, levels: Mapping[str, Sequence[Any]], route: Mapping[str, np.ndarray] | None
) -> None:
    """The first variable runs across, unless it is called ``row``. A grid's ``row`` or ``y`` runs downwards."""
    x, y = levels
    if x == "row":
        x, y, table = y, x, table.T
    whole = bool(np.all(table[~np.isnan(table)] % 1 == 0))
    low, most, high = np.nanquantile(table, [0, 0.97, 1])
    outliers = high - most > 2 * (most - low) > 0
    mesh = axes.pcolormesh(levels[x], levels[y], table.T, shading="nearest", vmax=most if outliers else None)
    axes.figure.colorbar(mesh, extend="max" if outliers else "neither", ticks=MaxNLocator(6, integer=whole))
    axes.set(xlabel=_plain(x), ylabel=_plain(y))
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
    lines = [axes.plot(history[name], marker="o", ms=3)[0] for name in named]
    figure.legend(lines, map(_plain, named), loc="outside right upper", frameon=False)
    axes.set(xlabel="episodes", ylabel="probability of being a cause", ylim=(-0.03, 1.03))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
