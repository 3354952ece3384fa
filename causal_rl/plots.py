"""Figures, drawn from plain arrays and graphs. None touches pyplot's global state, and names are never markup."""

import io
import itertools
from collections.abc import Mapping, Sequence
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
    figure = _figure(7, 0.6 + 1.4 * len(series))
    panels = figure.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, (name, lines) in zip(panels, series.items(), strict=True):
        whole = lines[0].dtype.kind == "i"
        for line in lines:
            axes.plot(line, color=INK, alpha=len(lines) ** -0.5, lw=1, drawstyle="steps-post" if whole else "default")
        axes.set_ylabel(_plain(name))
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=whole))
    panels[-1].set_xlabel("step")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def plot_tables(tables: Mapping[str, np.ndarray], levels: Mapping[str, Sequence[Any]]) -> Figure:
    """A panel for each table: a curve over one variable, a few curves or a map over two."""
    if len(levels) > 2:
        raise QueryError(
            f"A picture has room for two variables, and here are {listing(levels)}. Plot to_frame() instead."
        )
    figure = _figure(4.6 * len(tables), 3.8)
    (first, down), (second, across) = next(iter(levels.items())), list(levels.items())[-1]
    for axes, (name, table) in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True):
        axes.set_title(_plain(name))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if table.ndim == 1 or len(across) <= 3:
            lines = axes.plot(down, table, marker="o" if len(down) <= 50 else None, ms=3)
            axes.set_xlabel(_plain(first))
            if table.ndim == 2:
                axes.legend(lines, map(str, across), title=_plain(second))
        else:
            whole = bool(np.all(table[~np.isnan(table)] % 1 == 0))
            figure.colorbar(
                axes.pcolormesh(across, down, table, shading="nearest"), ticks=MaxNLocator(6, integer=whole)
            )
            axes.set(xlabel=_plain(second), ylabel=_plain(first))
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
            axes.invert_yaxis()
    return figure
