"""Graphs: in a glass brain, on a ring, and as matrices."""

import functools
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import ListedColormap, Normalize, to_hex
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bidsssm.estimators.types import AnyArray, Floats
from bidsssm.images.atlases import icbm152
from bidsssm.report.look import (
    COLUMN_INCHES,
    HIGHER,
    LOWER,
    MUTED,
    PALETTE,
    WIDTH_INCHES,
    told_apart,
)
from bidsssm.report.parts import GraphView, ResultTable
from bidsssm.report.sheet import Curve, Dot, Label, Line, Sheet
from bidsssm.report.sheet_figure import add_dots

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
_LONGEST_NAME = 24
_KEYS_IN_A_ROW = 5
_RING_INCHES = 2.25  # its radius
_RING_CENTRE = np.array([WIDTH_INCHES / 2, 3.43])


def draw_graph(block: GraphView) -> Figure:
    """Any but a ring."""
    draw = _glass if block.kind == "brain" else _matrices
    return draw(block, block.nodes.frame)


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
        names = told_apart(nodes["region"], _LONGEST_NAME)
        legend = {names[hub]: colour for hub, colour in hubs}
        palette = [_plain_edge_colour(len(ends), has_hubs=bool(hubs))]
        rank = np.zeros(len(ends), dtype=int)
        for hub, colour in reversed(hubs):  # so that the first hub's edges lie on top
            rank[(ends == hub).any(axis=1)] = len(palette)
            palette.append(colour)
    order = np.argsort(rank, kind="stable")
    return ends[order], [palette[at] for at in rank[order]], legend


def _weight_scale(nodes: pd.DataFrame) -> ScalarMappable:
    reach = nodes["weight"].abs().max()
    return ScalarMappable(Normalize(-reach, reach), "RdBu_r")


def _dots(places: Floats, nodes: pd.DataFrame, largest_area: float) -> list[Dot]:
    """The smallest first."""
    shares = (nodes["centrality"] / (nodes["centrality"].max() or 1)).to_numpy()
    widths = np.sqrt(3 + largest_area * shares**2)
    colours = _weight_scale(nodes).to_rgba(nodes["weight"].to_numpy())
    order = np.argsort(widths, kind="stable")
    return [Dot(tuple(places[at]), widths[at], to_hex(colours[at])) for at in order]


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
        add_dots(axes, _dots(places, nodes, 85))
        axes.set_aspect("equal")
        axes.set_axis_off()
        axes.set(
            xlim=(-77, 77) if along else (-112, 78), ylim=(-112, 78) if along == 2 else (-75, 88)
        )
        for x, side in zip((0.04, 0.96), "LR" if along else "PA", strict=True):
            axes.text(
                x, 0.92, side, transform=axes.transAxes, ha="center", fontsize=6.7, color="#57606a"
            )
    bar = figure.add_axes((0.91, 0.25, 0.013, 0.55))
    figure.colorbar(_weight_scale(nodes), bar, label="PC weight")
    _legend(figure, legend)
    return figure


def draw_ring(block: GraphView, dpi: int) -> Sheet:
    """Left regions go down the left side and right ones down the right, where places are known."""
    nodes = block.nodes.frame
    on_left = (
        (nodes[_PLACE[0]] < 0).to_numpy() if _PLACE[0] in nodes else np.zeros(len(nodes), bool)
    )
    order = np.concatenate([np.flatnonzero(~on_left), np.flatnonzero(on_left)[::-1]])
    angles = np.pi / 2 - 2 * np.pi * (np.argsort(order) + 0.5) / len(nodes)
    spokes = _RING_INCHES * np.column_stack([np.cos(angles), -np.sin(angles)])
    ends, colours, legend = _edges(block, nodes)
    dots = _dots(_RING_CENTRE + spokes, nodes, 70)
    sheet = Sheet(WIDTH_INCHES, WIDTH_INCHES, dpi, dots=dots, corners=[(0, 0)])
    first, last = spokes[ends.T]
    # Curves bend toward the middle, the more so the further they reach.
    curves = _RING_CENTRE + np.stack([first, 0.3 * (first + last), last], axis=1)
    for (start, bend, end), colour in zip(curves.tolist(), colours, strict=True):
        sheet.curves.append(Curve(start, bend, end, 0.6, colour))
    named = zip(
        told_apart(nodes["region"], _LONGEST_NAME),
        angles,
        spokes,
        nodes["hub_level"] > 0,
        strict=True,
    )
    for name, angle, spoke, is_hub in named:
        if is_hub or len(nodes) <= _MOST_NAMED:
            sheet.labels.append(_spoke_label(name, angle, spoke, is_bold=is_hub))
    keys = {name: Line((-0.1, 0), (0.1, 0), 2.5, colour) for name, colour in legend.items()}
    for row, first_key in enumerate(reversed(range(0, len(keys), _KEYS_IN_A_ROW))):
        in_row = dict(list(keys.items())[first_key : first_key + _KEYS_IN_A_ROW])
        sheet.add_legend(in_row, y=sheet.height - 0.1 - 0.14 * row, points=6.7)
    return sheet


def _spoke_label(name: str, angle: float, spoke: Floats, *, is_bold: bool) -> Label:
    """It is read from left to right on either side."""
    is_turned = spoke[0] < 0
    turn = angle + np.pi * is_turned
    to_baseline = 0.03 * np.array([np.sin(turn), np.cos(turn)])
    return Label(
        tuple(_RING_CENTRE + 1.04 * spoke + to_baseline),
        name,
        6,
        anchor="end" if is_turned else "start",
        is_bold=is_bold,
        degrees=np.degrees(turn),
    )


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
        axes.locator_params(integer=True)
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
    names = told_apart(block.nodes.frame["region"], 20)
    line = 0.05 * len(rows)
    lowest = -line
    hubs = sorted(block.hubs, key=rows.__getitem__)
    for number, hub in enumerate(hubs):
        last_place = len(rows) - line * (len(hubs) - 1 - number)
        lowest = min(max(rows[hub] + 1, lowest + line), last_place)
        axes.annotate(
            names[hub],
            (len(rows), rows[hub] + 1),
            (1.04 * len(rows), lowest),
            fontsize=5.5,
            va="center",
            annotation_clip=False,
            arrowprops={"arrowstyle": "-", "linewidth": 0.4, "relpos": (0, 0.5), "shrinkB": 0},
        )
