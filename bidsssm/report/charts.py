"""Charts of tables."""

import math
import re
import textwrap
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from bidsssm.estimators.statistics import pearson
from bidsssm.report.look import (
    COLUMN_INCHES,
    FONTS,
    HIGHER,
    INK,
    LOWER,
    MUTED,
    PALETTE,
    WIDTH_INCHES,
    shortened,
    told_apart,
)
from bidsssm.report.parts import (
    BarPanel,
    Chart,
    ForestPanel,
    HistogramPanel,
    LinePanel,
    Panel,
    PathPanel,
    PointPanel,
    RankingPanel,
    RocPanel,
    StripPanel,
    SurvivalPanel,
)
from bidsssm.report.wording import p_text

STYLE: dict[Any, Any] = {
    "font.size": 7.5,
    "font.family": "sans-serif",
    "font.sans-serif": list(FONTS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 7.5,
    "axes.linewidth": 0.6,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 6.7,
    "date.converter": "concise",
    "svg.fonttype": "none",
    "svg.hashsalt": "bidsssm",
    "text.parse_math": False,  # a label with $ in it is the user's text
}
_DASHES: dict[str, Any] = {"color": INK, "linewidth": 0.8, "linestyle": "--", "zorder": 0}
_NOTE: dict[str, Any] = {"fontsize": 6.5, "color": INK, "textcoords": "offset points"}


def draw_chart(chart: Chart) -> Figure:
    """The panels in rows of up to three, or four in a square. No legend is given twice."""
    count = len(chart.panels)
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    is_wide = count > 1 or chart.is_low
    width = WIDTH_INCHES if is_wide else COLUMN_INCHES
    height = 1.8 if chart.is_low else max(map(_height, chart.panels))
    figure = Figure((width, rows * height), layout="constrained")
    explained = []
    for number, panel in enumerate(chart.panels, start=1):
        axes = figure.add_subplot(rows, columns, number)
        _draw_panel(axes, panel)
        axes.set(xlabel=shortened(panel.x_label), ylabel=shortened(panel.y_label))
        axes.set_title(_heading(panel, letters=_room(panel, width / columns)))
        if isinstance(panel, StripPanel):
            continue  # it names its groups itself
        colours = _colours(panel)
        if colours not in explained:
            _legend(axes, panel, colours)
            explained.append(colours)
    return figure


def _room(panel: Panel, inches: float) -> int:
    """The letters that fit over a panel, beside the names of its rows."""
    letters = round(15 * inches)
    if isinstance(panel, RankingPanel | ForestPanel):
        longest = max((len(shortened(name)) for name in _rows(panel)[panel.y]), default=0)
        return max(18, letters - round(0.85 * longest))
    return letters


def _heading(panel: Panel, letters: int) -> str:
    """Its title and its statistics, in lines of so many letters."""
    lines = [panel.title, *panel.note.splitlines()]
    if isinstance(panel, PointPanel) and panel.fit:
        lines += _correlations(panel)
    # A line breaks at a comma before it does within a statistic.
    parts = [part for line in lines for part in _at_commas(line, letters) if part]
    return "\n".join(textwrap.fill(part, letters) for part in parts)


def _at_commas(line: str, letters: int) -> list[str]:
    return re.split("(?<=[,;]) ", line) if len(line) > letters else [line]


def _correlations(panel: PointPanel) -> Iterator[str]:
    for part, _ in _series(panel, _rows(panel)):
        r = pearson(part[panel.x].to_numpy(dtype=float), part[panel.y].to_numpy(dtype=float))
        if not np.isnan(r.p):
            who = f"{shortened(part[panel.by].iloc[0], 14)}: " if panel.by else ""
            yield f"{who}r = {r.value:z.2f}, {p_text(r.p)}"


def _draw_panel(axes: Axes, panel: Panel) -> None:
    frame = _rows(panel)
    match panel:
        case LinePanel():
            _line(axes, panel, frame)
        case SurvivalPanel():
            _survival(axes, panel, frame)
        case RocPanel():
            _roc(axes, panel, frame)
        case PointPanel():
            _points(axes, panel, frame)
        case BarPanel():
            _bars(axes, panel, frame)
        case RankingPanel():
            _ranking(axes, panel, frame)
        case ForestPanel():
            _forest(axes, panel, frame)
        case HistogramPanel():
            axes.hist(frame[panel.x].dropna(), bins=25, color=MUTED, histtype="stepfilled")
            _x_lines(axes, panel.x_lines)
        case StripPanel():
            _strip(axes, panel, frame)
        case PathPanel():
            _paths(axes, panel, frame)


def _rows(panel: Panel) -> pd.DataFrame:
    frame = panel.table.frame
    for column, value in panel.where.items():
        frame = frame[frame[column] == value]
    return frame


def _height(panel: Panel) -> float:
    match panel:
        case RankingPanel():
            return 0.7 + 0.14 * len(_rows(panel))
        case ForestPanel():
            return 0.9 + 0.25 * len(_rows(panel))
        case BarPanel() | HistogramPanel():
            return 2.2
        case SurvivalPanel():
            return 3.4
        case RocPanel():
            return 2.9
    return 2.2 if panel.muted else 2.7


def _colours(panel: Panel) -> dict[Any, str]:
    """In the whole table's order, so that a group keeps its colour in every panel."""
    if panel.by is None:
        return {}
    palette = cycle(PALETTE)
    shown = set(_rows(panel)[panel.by])
    values = list(panel.table.frame[panel.by].unique())
    if set(values) & set(panel.groups):
        values = list(dict.fromkeys([*panel.groups, *values]))
    colours = {value: MUTED if value in panel.muted else next(palette) for value in values}
    colours |= panel.colours
    return {value: colour for value, colour in colours.items() if value in shown}


def _series(panel: Panel, frame: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str]]:
    if panel.by is None:
        yield frame, PALETTE[0]
    for value, colour in _colours(panel).items():
        yield frame[frame[panel.by] == value], colour


def _line(axes: Axes, panel: LinePanel, frame: pd.DataFrame) -> None:
    # The first curve is the one that matters most, so it lies on top.
    for part, colour in reversed(list(_series(panel, frame))):
        if panel.is_sorted:
            part = part.sort_values(panel.x, kind="stable")
        axes.plot(part[panel.x], part[panel.y], color=colour, linewidth=1.3)
        if panel.band:
            lower, upper = panel.band
            axes.fill_between(
                part[panel.x], part[lower], part[upper], color=colour, alpha=0.15, linewidth=0
            )
    if panel.star:
        axes.plot(*panel.star, "*", color=INK, markersize=13, markeredgecolor="white")
    _whole_ticks(axes, panel)
    _x_lines(axes, panel.x_lines)


def _survival(axes: Axes, panel: SurvivalPanel, frame: pd.DataFrame) -> None:
    counts = panel.at_risk.frame
    below = ("data", "axes fraction")
    axes.annotate("At risk", (0, 0), (-18, -36), "axes fraction", ha="right", **_NOTE)
    for row, (group, colour) in enumerate(_colours(panel).items()):
        part = frame[frame[panel.by] == group]
        axes.step(part[panel.x], part[panel.y], where="post", color=colour, linewidth=1.3)
        lower, upper = (part[end] for end in panel.band)
        axes.fill_between(part[panel.x], lower, upper, step="post", color=colour, alpha=0.12, lw=0)
        its = counts[counts[panel.by] == group]
        for time, count in zip(its[panel.x], its["at_risk"], strict=True):
            style: dict[str, Any] = _NOTE | {"color": colour, "ha": "center"}
            axes.annotate(str(count), (time, 0), (0, -36 - 10 * row), below, **style)
    axes.set(xticks=counts[panel.x].unique(), ylim=(0, 1.02), xlim=(0, None))


def _roc(axes: Axes, panel: RocPanel, frame: pd.DataFrame) -> None:
    for part, colour in reversed(list(_series(panel, frame))):
        axes.plot(part[panel.x], part[panel.y], color=colour, linewidth=1.3, clip_on=False)
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.8, linestyle=":")
    axes.set(xlim=(-0.02, 1), ylim=(0, 1.02), box_aspect=1)


def _dots(count: int) -> dict[str, Any]:
    return {
        "markersize": 3.6 if count < 1000 else 1.2,
        "markeredgewidth": 0,
        "rasterized": count > 3000,
    }


def _backdrop(axes: Axes, panel: PointPanel) -> None:
    if panel.backdrop is None or panel.by is None:
        return
    colours = _colours(panel)
    grid = panel.backdrop.frame.pivot(index=panel.y, columns=panel.x, values=panel.by)
    axes.imshow(
        grid.map(lambda value: list(colours).index(value) if value in colours else np.nan),
        ListedColormap(list(colours.values())),
        vmin=-0.5,
        vmax=len(colours) - 0.5,
        alpha=0.13,
        extent=(float(grid.columns[0]), float(grid.columns[-1]), grid.index[0], grid.index[-1]),
        origin="lower",
        aspect="auto",
        interpolation="nearest",
    )


def _points(axes: Axes, panel: PointPanel, frame: pd.DataFrame) -> None:
    _backdrop(axes, panel)
    for part, colour in _series(panel, frame):
        x = part[panel.x].to_numpy(dtype=float)
        y = part[panel.y].to_numpy(dtype=float)
        axes.plot(x, y, "o", color=colour, alpha=0.8, **_dots(len(frame)))
        if panel.y_range:
            lower, upper = panel.y_range
            axes.vlines(x, part[lower], part[upper], color=colour, linewidth=1)
        if panel.fit and len(x) > 2 and np.ptp(x) > 0:
            ends = np.array([x.min(), x.max()])
            axes.plot(ends, np.polyval(np.polyfit(x, y, 1), ends), color=colour, linewidth=1.2)
    if panel.log_x:
        axes.set_xscale("log")
        _plain_log_ticks(axes.xaxis)
    else:
        _whole_ticks(axes, panel)
    if panel.log_y:
        axes.set_yscale("log")
        _plain_log_ticks(axes.yaxis)
    _y_lines(axes, panel.y_lines)
    if panel.diagonal:
        middle = sum(axes.get_xlim()) / 2
        axes.axline((middle, middle), slope=1, **_DASHES)


def _bars(axes: Axes, panel: BarPanel, frame: pd.DataFrame) -> None:
    for part, colour in _series(panel, frame):
        axes.bar(part[panel.x], part[panel.y], color=colour, width=0.75)
    _whole_ticks(axes, panel)


def _ranking(axes: Axes, panel: RankingPanel, frame: pd.DataFrame) -> None:
    values = frame[panel.x].to_numpy()
    if panel.by is None:
        colours = list(np.where(values > 0, HIGHER, LOWER))
    else:
        colours = list(frame[panel.by].map(_colours(panel)))
    axes.barh(range(len(values)), values, color=colours, height=0.72)
    axes.set_yticks(range(len(values)), told_apart(frame[panel.y]), fontsize=6.5)
    axes.set_ylim(max(1, len(values)) - 0.4, -0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.axvline(0, color=INK, linewidth=0.8)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    _x_lines(axes, panel.x_lines)


def _forest(axes: Axes, panel: ForestPanel, frame: pd.DataFrame) -> None:
    places = range(len(frame))
    lower, upper = (frame[end] for end in panel.x_range)
    axes.hlines(places, lower, upper, color=PALETTE[0], linewidth=1.2)
    axes.plot(frame[panel.x], places, "s", color=PALETTE[0], markersize=4)
    axes.set_yticks(places, told_apart(frame[panel.y]))
    axes.set_ylim(len(frame) - 0.4, -0.6)
    axes.axvline(int(panel.is_ratio), **_DASHES)
    if panel.is_ratio:
        axes.set_xscale("log", base=2)
        _plain_log_ticks(axes.xaxis)
        low, high = axes.get_xlim()
        if high < 4 * low:  # which would leave 1 as the only number
            axes.xaxis.set_major_locator(MaxNLocator(5))


def _longest_word(label: object) -> int:
    return max(map(len, shortened(label).split()), default=0)


def _categories(axes: Axes, labels: list[object]) -> None:
    crowded = len(labels) > 6 or len(labels) * max(map(_longest_word, labels), default=0) > 50
    texts = [shortened(label) for label in labels]
    if not crowded:
        # The tabs break the line where a comma was.
        texts = ["\n".join(textwrap.wrap(text.replace(", ", "\t" * 9), 13)) for text in texts]
    axes.set_xticks(
        range(len(labels)),
        texts,
        fontsize=6.7 if len(labels) < 6 else 6,
        rotation=35 if crowded else 0,
        ha="right" if crowded else "center",
    )
    axes.set_xlim(-0.6, len(labels) - 0.4)


def _strip(axes: Axes, panel: StripPanel, frame: pd.DataFrame) -> None:
    labels = list(frame[panel.x].unique())
    colours = _colours(panel)
    for place, label in enumerate(labels):
        part = frame[frame[panel.x] == label].sort_values(panel.y)
        # Steps of the golden ratio spread neighbouring values apart with no randomness.
        spread = (np.arange(len(part)) * 0.618 + 0.5) % 1 - 0.5
        colour = colours[part[panel.by].iloc[0]] if panel.by else PALETTE[0]
        axes.plot(
            place + 0.45 * spread,
            part[panel.y],
            "o",
            color=colour,
            alpha=0.75,
            **_dots(len(frame)),
        )
        axes.plot(
            [place - 0.32, place + 0.32], [part[panel.y].median()] * 2, color=INK, linewidth=1.5
        )
    _categories(axes, labels)
    if panel.log_y:
        axes.set_yscale("log")
        _plain_log_ticks(axes.yaxis)
    _y_lines(axes, panel.y_lines)


def _paths(axes: Axes, panel: PathPanel, frame: pd.DataFrame) -> None:
    labels = list(frame[panel.x].unique())
    is_number = frame[panel.x].dtype.kind in "fiuM"
    weight = 1.7 if frame[panel.path].nunique() <= len(PALETTE) else 1
    for group, colour in _series(panel, frame):
        for _, part in group.groupby(panel.path):
            x = part[panel.x] if is_number else part[panel.x].map(labels.index)
            axes.plot(
                x,
                part[panel.y],
                "o-",
                color=colour,
                markersize=3 * weight,
                linewidth=0.8 * weight,
                alpha=min(1, 0.6 * weight),
            )
    if not is_number:
        _categories(axes, labels)
    _y_lines(axes, panel.y_lines)


def _whole_ticks(axes: Axes, panel: Panel) -> None:
    if panel.table.frame[panel.x].dtype.kind == "i":
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))


def _plain_log_ticks(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_locator(NullLocator())


def _x_lines(axes: Axes, lines: dict[str, float]) -> None:
    for name, x in lines.items():
        axes.axvline(x, **_DASHES)
        axes.annotate(name, (x, 1), (0, 2), ("data", "axes fraction"), ha="center", **_NOTE)


def _y_lines(axes: Axes, lines: dict[str, float]) -> None:
    for number, (name, y) in enumerate(lines.items()):
        axes.axhline(y, **_DASHES).set_linestyle(":" if number else "--")
        # In the margin, where no point can be, and away from the other line's label.
        side = "bottom" if y == max(lines.values()) else "top"
        place = side if len(lines) > 1 else "center"
        label = textwrap.fill(name, 11)
        axes.annotate(label, (1, y), (3, 0), ("axes fraction", "data"), va=place, **_NOTE)


def _legend(axes: Axes, panel: Panel, colours: dict[Any, str]) -> None:
    # Even a single ROC curve has one, since its name gives the AUC.
    fewest = 1 if isinstance(panel, RocPanel) else 2
    if len(colours) < fewest:
        return
    marker = "s"
    place: dict[str, Any] = {"loc": "best"}
    match panel:
        case LinePanel() | SurvivalPanel():
            marker = ""
        case RocPanel():
            marker = ""
            place = {"loc": "lower right"}
        case PointPanel():
            marker = "o"
        case PathPanel():
            place = {"loc": "upper left", "bbox_to_anchor": (1.07, 1)}
    width = 0 if marker else 1.3
    handles = [
        Line2D([], [], color=colour, marker=marker, linewidth=width) for colour in colours.values()
    ]
    axes.legend(handles, map(shortened, colours), **place, handletextpad=0.4, handlelength=1.2)
