"""A sheet as a figure of Matplotlib's."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.path import Path

from bidsssm.report.look import INK
from bidsssm.report.sheet import DOT_EDGE_POINTS, Curve, Dot, Sheet


def figure_of_sheet(sheet: Sheet) -> Figure:
    figure = Figure((sheet.width, sheet.height))
    axes = figure.add_axes((0, 0, 1, 1))
    for (x, y), image in sheet.pictures:
        extent = (x, x + image.width / sheet.dpi, y + image.height / sheet.dpi, y)
        axes.imshow(image, extent=extent)
    _add_curves(axes, sheet.curves)
    add_dots(axes, sheet.dots)
    for line in sheet.lines:
        across, down = zip(line.start, line.end, strict=True)
        axes.add_line(Line2D(across, down, linewidth=line.points, color=line.colour))
    for label in sheet.labels:
        axes.text(
            *label.at,
            label.text,
            fontsize=label.points,
            color=label.colour,
            ha={"start": "left", "middle": "center", "end": "right"}[label.anchor],
            weight="bold" if label.is_bold else "normal",
            rotation=label.degrees,
            rotation_mode="anchor",
        )
    axes.set(xlim=(0, sheet.width), ylim=(sheet.height, 0))
    axes.set_axis_off()
    return figure


def _add_curves(axes: Axes, curves: list[Curve]) -> None:
    codes = [Path.MOVETO, Path.CURVE3, Path.CURVE3]
    collection = PathCollection(
        [Path([curve.start, curve.bend, curve.end], codes) for curve in curves],
        facecolors="none",
        edgecolors=[curve.colour for curve in curves],
        linewidths=[curve.points for curve in curves],
    )
    axes.add_collection(collection, autolim=False)


def add_dots(axes: Axes, dots: list[Dot]) -> None:
    if not dots:
        return
    places, widths, colours = zip(*dots, strict=True)
    x, y = np.transpose(places)
    areas = np.square(widths)
    axes.scatter(x, y, areas, colours, edgecolors=INK, linewidths=DOT_EDGE_POINTS, zorder=3)
