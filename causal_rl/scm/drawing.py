"""A picture of a causal graph."""

import itertools
from typing import Any

import networkx as nx
import numpy as np
from matplotlib.patches import FancyArrowPatch

from causal_rl.errors import QueryError
from causal_rl.plots import ACCENT, Figure, verbatim

FILLS = {"state": "#bee3f8", "next": "#bee3f8", "action": "#fbd38d", "outcome": "#c6f6d5", "helper": "#ffffff"}
MOST_NODES = 400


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
    top = 0.36 * tallest + 0.5
    figure = Figure(figsize=(sum(widths), 2 * top), dpi=120)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, sum(widths)), ylim=(-top, top))
    axes.axis("off")
    boxes = {}
    for name, about in graph.nodes(data=True):
        style: dict[str, Any] = {
            "boxstyle": "round,pad=0.4",
            "fc": FILLS[about["kind"]],
            "ls": "-" if about["observed"] else "--",
        }
        style |= {"ec": ACCENT, "lw": 2} if about["intervened"] else {"ec": "#4a5568", "lw": 1}
        boxes[name] = axes.text(places[name][0], places[name][1], verbatim(name), ha="center", va="center", bbox=style)
    for source, target in graph.edges:
        others = np.array([[*places[name], 0.045 * len(name) + 0.1] for name in graph if name not in (source, target)])
        arrow = FancyArrowPatch(
            tuple(places[source]),
            tuple(places[target]),
            patchA=boxes[source].get_bbox_patch(),
            patchB=boxes[target].get_bbox_patch(),
            connectionstyle=f"arc3,rad={_bend(places[source], places[target], others.reshape(-1, 3), top)}",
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


def _bend(start: np.ndarray, end: np.ndarray, others: np.ndarray, top: float) -> float:
    """The gentlest curve from one node to another that passes over the fewest others, given as (x, y, half width)."""
    share, (dx, dy) = np.linspace(0, 1, 40)[:, None], end - start

    def collisions(bend: float) -> int:
        control = (start + end) / 2 + bend * np.array([dy, -dx])
        curve = (1 - share) ** 2 * start + 2 * share * (1 - share) * control + share**2 * end
        if np.abs(curve[:, 1]).max() > top:
            return len(others) + 1
        apart = np.abs(curve[:, None] - others[:, :2])
        return int(((apart[..., 0] < others[:, 2]) & (apart[..., 1] < 0.17)).any(axis=0).sum())

    depths = (side * depth for depth in (0, 0.4, 0.7, 1, 1.4, 1.8, 2.2, 2.6) for side in (1, -1))
    return min((depth / np.hypot(dx, dy) for depth in depths), key=collisions)
