"""A picture for the page, and its files for a manuscript."""

import io
import zlib
from pathlib import Path
from typing import NamedTuple, TypeAlias

from PIL import Image

from bidsssm.core.figure_style import FigureStyle
from bidsssm.report.look import PAGE_DPI, PRINT_DPI, WIDTH_INCHES, data_uri
from bidsssm.report.parts import BrainMap, Chart, Contributions, GraphView, ScoreRanges
from bidsssm.report.score_sheets import draw_contributions, draw_score_ranges
from bidsssm.report.sheet import jpeg_uri

Drawable: TypeAlias = Chart | GraphView | BrainMap | ScoreRanges | Contributions
_LARGEST_SVG = 80_000  # in the page; a larger one goes in as a picture


class Drawn(NamedTuple):
    uri: str
    inches: float  # its width on the page


def drawn(block: Drawable, style: FigureStyle, stem: Path | None) -> Drawn:
    """With a `stem`, a figure of the group report is also saved as PNG and as SVG."""
    match block:
        case BrainMap():
            return Drawn(_brain_map(block, style, stem), WIDTH_INCHES)
        case ScoreRanges():
            sheet = draw_score_ranges(block)
        case Contributions():
            sheet = draw_contributions(block)
        case _:
            return _plot(block, style, stem)
    return Drawn(data_uri(sheet.svg(), "svg+xml"), sheet.width)


def _brain_map(block: BrainMap, style: FigureStyle, stem: Path | None) -> str:
    from bidsssm.report.brains import draw_brain_map  # which loads the template

    sheet = draw_brain_map(block, style, PRINT_DPI if stem else PAGE_DPI)
    pixels = sheet.image()
    if stem is None:
        return jpeg_uri(pixels)  # which goes into a PDF as it is
    _save(stem, pixels, sheet.svg())
    return _webp_uri(pixels.reduce(2))


def _plot(block: Chart | GraphView, style: FigureStyle, stem: Path | None) -> Drawn:
    from bidsssm.report import figures  # Matplotlib is slow to import

    with figures.house_style():
        figure = figures.figure_of(block, style)
        is_chart = isinstance(block, Chart)
        pixels = figures.pixels_of(figure, PRINT_DPI) if stem else None
        vector = figures.svg_of(figure) if stem or is_chart else b""
        if stem and pixels:
            _save(stem, pixels, vector)
        if is_chart and len(vector) < _LARGEST_SVG:
            return Drawn(data_uri(vector, "svg+xml"), figure.get_figwidth())
        shown = pixels.reduce(2) if pixels else figures.pixels_of(figure, PAGE_DPI)
        return Drawn(_webp_uri(shown), figure.get_figwidth())


def _save(stem: Path, pixels: Image.Image, vector: bytes) -> None:
    stem.parent.mkdir(parents=True, exist_ok=True)
    pixels.save(f"{stem}.png", dpi=(PRINT_DPI, PRINT_DPI), compress_type=zlib.Z_RLE)
    Path(f"{stem}.svg").write_bytes(vector)


def _webp_uri(pixels: Image.Image) -> str:
    content = io.BytesIO()
    pixels.save(content, "webp", quality=65, method=2)
    return data_uri(content.getvalue(), "webp")
