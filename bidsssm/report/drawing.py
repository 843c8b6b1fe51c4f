"""A picture for the page, and its files for a manuscript."""

from pathlib import Path
from typing import NamedTuple

from PIL import Image

from bidsssm.core.figure_style import FigureStyle
from bidsssm.report.flow_sheet import draw_flow
from bidsssm.report.look import PAGE_DPI, PAGE_INCHES, PRINT_DPI, WIDTH_INCHES, data_uri
from bidsssm.report.parts import (
    BrainMap,
    Chart,
    Contributions,
    Flow,
    GraphView,
    Printable,
    ScoreRanges,
)
from bidsssm.report.png import write_png
from bidsssm.report.score_sheets import draw_contributions, draw_score_ranges
from bidsssm.report.sheet import Point, Sheet, jpeg_uri, webp_uri

_LARGEST_SVG = 80_000  # in the page; a larger one goes in as a picture
_ONE_COLUMN_ON_A_PAGE = 5  # inches


class Printed(NamedTuple):
    """The size of a figure's files, and the top left of each of its panels, in inches."""

    width: float
    height: float
    corners: list[Point]


class Drawn(NamedTuple):
    uri: str
    inches: float  # its width on the page
    printed: Printed | None = None


def drawn(
    block: Printable | ScoreRanges | Contributions, style: FigureStyle, stem: Path | None
) -> Drawn:
    """With a `stem`, a figure of the group report is also saved as PNG and as SVG."""
    match block:
        case BrainMap():
            return _brain_map(block, style, stem)
        case Flow():
            sheet = draw_flow(block, PRINT_DPI)
            if stem:
                save_figure(stem, sheet.image(), sheet.svg())
            return Drawn(data_uri(sheet.svg(), "svg+xml"), PAGE_INCHES, _printed(sheet))
        case GraphView() if block.is_ring:
            return _ring(block, stem)
        case ScoreRanges():
            sheet = draw_score_ranges(block)
        case Contributions():
            sheet = draw_contributions(block)
        case _:
            return _plot(block, style, stem)
    return Drawn(data_uri(sheet.svg(), "svg+xml"), sheet.width)


def _printed(sheet: Sheet) -> Printed:
    return Printed(sheet.width, sheet.height, sheet.corners)


def _brain_map(block: BrainMap, style: FigureStyle, stem: Path | None) -> Drawn:
    from bidsssm.report.brains import draw_brain_map  # which loads the template

    sheet = draw_brain_map(block, style, PRINT_DPI if stem else PAGE_DPI)
    pixels = sheet.image()
    if stem is None:
        return Drawn(jpeg_uri(pixels), PAGE_INCHES)  # which goes into a PDF as it is
    save_figure(stem, pixels, sheet.svg())
    return Drawn(webp_uri(pixels.reduce(2)), PAGE_INCHES, _printed(sheet))


def _ring(block: GraphView, stem: Path | None) -> Drawn:
    from bidsssm.report import figures, graph_figures  # Matplotlib is slow to import

    sheet = graph_figures.draw_ring(block, PRINT_DPI)
    pixels = sheet.image(figures.curves_and_dots(sheet))
    if stem:
        save_figure(stem, pixels, sheet.svg())
    return Drawn(webp_uri(pixels.reduce(2)), PAGE_INCHES, _printed(sheet))


def _plot(block: Chart | GraphView, style: FigureStyle, stem: Path | None) -> Drawn:
    from bidsssm.report import figures  # Matplotlib is slow to import

    with figures.house_style():
        figure = figures.figure_of(block, style)
        is_chart = isinstance(block, Chart)
        width, height = figure.get_size_inches()
        printed = Printed(width, height, figures.corners_of(figure) if is_chart else [(0, 0)])
        inches = PAGE_INCHES if width == WIDTH_INCHES else _ONE_COLUMN_ON_A_PAGE
        pixels = figures.pixels_of(figure, PRINT_DPI) if stem else None
        vector = figures.svg_of(figure) if stem or is_chart else b""
        if stem and pixels:
            save_figure(stem, pixels, vector)
        if is_chart and len(vector) < _LARGEST_SVG:
            return Drawn(data_uri(vector, "svg+xml"), inches, printed)
        shown = pixels.reduce(2) if pixels else figures.pixels_of(figure, PAGE_DPI)
        return Drawn(webp_uri(shown), inches, printed)


def save_figure(stem: Path, pixels: Image.Image, vector: bytes) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_png(pixels, Path(f"{stem}.png"), PRINT_DPI)
    Path(f"{stem}.svg").write_bytes(vector)
