"""Graphs: in a glass brain, on a ring, and as matrices."""

import functools
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bidsssm.estimators.types import AnyArray, Floats
from bidsssm.images.atlases import icbm152
from bidsssm.report.look import (
    COLUMN_INCHES,
    HIGHER,
    INK,
    LOWER,
    MUTED,
    PALETTE,
    WIDTH_INCHES,
    shortened,
)
from bidsssm.report.parts import GraphView, ResultTable

_PLACE = ["x_mm", "y_mm", "z_mm"]
# In the order of their codes, from 1.
_EDGE_KINDS = {
    "neither central": "#C4C9CE",
    "one central": "#6E7781",
    "both, positive": HIGHER,
    "both, negative": LOWER,
    "both, opposite": "#1A9850",
}
_MOST_NAMED = 130


def draw_graph(block: GraphView) -> Figure:
    nodes = block.nodes.frame
    if block.kind == "brain" and _PLACE[0] in nodes:
        return _glass(block, nodes)
    if block.kind in ("brain", "ring"):
        return _ring(block, nodes)
    return _matrices(block, nodes)


def _values(table: ResultTable) -> Floats:
    return table.frame.iloc[:, 1:].to_numpy(dtype=float)


def _plain_edge_colour(count: int, *, has_hubs: bool) -> str:
    if has_hubs:
        return "#8C959F33"
    return "#6E778155" if count > 120 else "#57606ACC"


def _edges(block: GraphView, nodes: pd.DataFrame) -> tuple[AnyArray, list[str], dict[str, str]]:
    """The edges' ends (m, 2) and colours, the faintest first, and the legend."""
    matrix = _values(block.edges[0])
    ends = np.argwhere(np.triu(matrix, 1))
    if block.kind == "ring":
        legend = _EDGE_KINDS
        palette = list(legend.values())
        rank = matrix[ends[:, 0], ends[:, 1]].astype(int) - 1
    else:
        hubs = list(zip(block.hubs, cycle((*PALETTE[2:], *PALETTE[:2]))))
        legend = {shortened(nodes["region"][hub]): colour for hub, colour in hubs}
        palette = [_plain_edge_colour(len(ends), has_hubs=bool(hubs))]
        rank = np.zeros(len(ends), dtype=int)
        for hub, colour in reversed(hubs):  # so that the first hub's edges lie on top
            rank[(ends == hub).any(axis=1)] = len(palette)
            palette.append(colour)
    order = np.argsort(rank, kind="stable")
    return ends[order], [palette[at] for at in rank[order]], legend


def _draw_nodes(axes: Axes, places: Floats, nodes: pd.DataFrame, largest: float) -> ScalarMappable:
    reach = nodes["weight"].abs().max()
    scale = ScalarMappable(Normalize(-reach, reach), "RdBu_r")
    sizes = 3 + largest * (nodes["centrality"] / (nodes["centrality"].max() or 1)).to_numpy() ** 2
    order = np.argsort(sizes, kind="stable")
    colours = scale.to_rgba(nodes["weight"].to_numpy())
    x, y = places[order].T
    axes.scatter(x, y, sizes[order], colours[order], edgecolors=INK, linewidths=0.4, zorder=3)
    axes.set_aspect("equal")
    axes.set_axis_off()
    return scale


def _legend(figure: Figure, entries: dict[str, str]) -> None:
    if entries:
        handles = [Line2D([], [], color=colour, linewidth=2.5) for colour in entries.values()]
        figure.legend(
            handles,
            list(entries),
            loc="lower center",
            ncols=min(len(entries), 6),
            borderaxespad=0.1,
        )


@functools.cache
def _silhouette(along: int) -> tuple[Floats, Floats, Floats]:
    """The mm of the two other axes, and how thick the brain is `along` this one."""
    volume, grid = icbm152("t1")
    depth = (volume[::2, ::2, ::2] > 40).sum(axis=along)
    across, up = (axis for axis in range(3) if axis != along)
    first = grid.matrix[across, 3] + 2 * np.arange(depth.shape[0])
    second = grid.matrix[up, 3] + 2 * np.arange(depth.shape[1])
    return first, second, depth.T


def _glass(block: GraphView, nodes: pd.DataFrame) -> Figure:
    ends, colours, legend = _edges(block, nodes)
    figure = Figure((WIDTH_INCHES, 2.3))
    figure.text(0.45, 0.99, block.note, ha="center", va="top")
    grid = figure.add_gridspec(
        1, 3, width_ratios=(190, 155, 155), left=0, right=0.9, top=0.94, bottom=0.07, wspace=0.02
    )
    for along in range(3):
        axes = figure.add_subplot(grid[along])
        places = np.delete(nodes[_PLACE].to_numpy(), along, axis=1)
        axes.contourf(*_silhouette(along), levels=[1.5, 1000], colors=["#F3F4F6"])
        axes.contour(*_silhouette(along), levels=[1.5], colors=[MUTED], linewidths=0.8)
        axes.add_collection(
            LineCollection(
                list(places[ends]), colors=colours, linewidths=0.9 if block.hubs else 0.5
            )
        )
        scale = _draw_nodes(axes, places, nodes, 85)
        axes.set(
            xlim=(-77, 77) if along else (-112, 78), ylim=(-112, 78) if along == 2 else (-75, 88)
        )
        for x, side in zip((0.04, 0.96), "LR" if along else "PA", strict=True):
            axes.text(
                x, 0.92, side, transform=axes.transAxes, ha="center", fontsize=6.7, color="#57606a"
            )
    figure.colorbar(scale, figure.add_axes((0.91, 0.25, 0.013, 0.55)), label="PC weight")
    _legend(figure, legend)
    return figure


def _ring(block: GraphView, nodes: pd.DataFrame) -> Figure:
    """Left regions go down the left side and right ones down the right, where places are known."""
    on_left = (
        (nodes[_PLACE[0]] < 0).to_numpy() if _PLACE[0] in nodes else np.zeros(len(nodes), bool)
    )
    order = np.concatenate([np.flatnonzero(~on_left), np.flatnonzero(on_left)[::-1]])
    angles = np.pi / 2 - 2 * np.pi * (np.argsort(order) + 0.5) / len(nodes)
    places = np.column_stack([np.cos(angles), np.sin(angles)])
    ends, colours, legend = _edges(block, nodes)
    t = np.linspace(0, 1, 12)[:, np.newaxis]
    # Quadratic curves that bend toward the middle, the more so the further they reach.
    arcs = [(1 - t) ** 2 * a + t * (1 - t) * 0.6 * (a + b) + t**2 * b for a, b in places[ends]]
    figure = Figure((WIDTH_INCHES, WIDTH_INCHES))
    axes = figure.add_axes((0, 0.035, 1, 0.965), xlim=(-1.52, 1.52), ylim=(-1.52, 1.52))
    axes.add_collection(LineCollection(arcs, colors=colours, linewidths=0.6))
    _draw_nodes(axes, places, nodes, 70)
    for name, angle, place, hub in zip(
        nodes["region"], angles, places, nodes["hub_level"], strict=True
    ):
        if hub or len(nodes) <= _MOST_NAMED:
            turned = place[0] < 0
            axes.text(
                1.04 * place[0],
                1.04 * place[1],
                shortened(name, 24),
                rotation=np.degrees(angle) + (180 if turned else 0),
                rotation_mode="anchor",
                ha="right" if turned else "left",
                va="center",
                fontsize=6,
                weight="bold" if hub else "normal",
            )
    _legend(figure, legend)
    return figure


def _matrices(block: GraphView, nodes: pd.DataFrame) -> Figure:
    fiedler = np.argsort(nodes["fiedler_rank"].to_numpy())
    if block.kind == "orders":
        matrix = _values(block.edges[0])
        panels = {"Atlas order": matrix, "Fiedler order": matrix[np.ix_(fiedler, fiedler)]}
        scale = ScalarMappable(
            Normalize(-0.5, 5.5), ListedColormap(["white", *_EDGE_KINDS.values()])
        )
    else:
        panels = {
            label: _values(table)[np.ix_(fiedler, fiedler)]
            for label, table in zip(block.labels, block.edges, strict=True)
        }
        scale = ScalarMappable(Normalize(0, 1), "Blues")
    width = WIDTH_INCHES if len(panels) > 1 else COLUMN_INCHES
    side = 2.15
    height = side + 1.05
    figure = Figure((width, height))
    figure.text(0.5, 0.99, block.note, ha="center", va="top")
    for number, (title, matrix) in enumerate(panels.items()):
        place = ((0.42 + 3.5 * number) / width, 0.6 / height, side / width, side / height)
        axes = figure.add_axes(place, title=title, xlabel="Region", ylabel="Region")
        edge = len(matrix) + 0.5
        axes.imshow(scale.to_rgba(matrix), interpolation="none", extent=(0.5, edge, edge, 0.5))
        axes.spines[:].set_visible(True)
        if block.kind == "orders":
            _name_hubs(axes, block, np.argsort(fiedler) if number else np.arange(len(matrix)))
    if block.kind == "orders":
        _legend(figure, _EDGE_KINDS)
    else:
        place = (1 - 0.6 / width, 0.6 / height, 0.09 / width, side / height)
        figure.colorbar(scale, figure.add_axes(place), label="Frequency")
    return figure


def _name_hubs(axes: Axes, block: GraphView, rows: AnyArray) -> None:
    """To the right of each one's row, and moved down where two names would overlap."""
    line = 0.05 * len(rows)
    lowest = -line
    hubs = sorted(block.hubs, key=rows.__getitem__)
    for number, hub in enumerate(hubs):
        last_place = len(rows) - line * (len(hubs) - 1 - number)
        lowest = min(max(rows[hub] + 1, lowest + line), last_place)
        axes.annotate(
            shortened(block.nodes.frame["region"][hub], 20),
            (len(rows), rows[hub] + 1),
            (1.04 * len(rows), lowest),
            fontsize=5.5,
            va="center",
            annotation_clip=False,
            arrowprops={"arrowstyle": "-", "linewidth": 0.4, "relpos": (0, 0.5), "shrinkB": 0},
        )
