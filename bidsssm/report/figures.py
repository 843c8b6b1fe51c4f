"""A figure for the page, and its files for a manuscript."""

import io
import re
import unicodedata
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from bidsssm.core.figure_style import FigureStyle
from bidsssm.report.charts import STYLE, UNDERLAY, data_uri, draw_chart
from bidsssm.report.parts import BrainMap, Chart, GraphView, ReportPart

PRINT_DPI = 300
PAGE_DPI = 170
_LARGEST_SVG = 80_000  # in the page; a larger one goes in as a picture


def file_stem(analysis: str, title: str, taken: set[str]) -> str:
    """A name for a figure's files that is not among `taken`, to which it is added."""
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    words = re.findall("[0-9a-z]+", plain)
    usual = f"{analysis}_{'-'.join(words)[:80] or 'figure'}"
    stem = usual
    number = 1
    while stem in taken:
        number += 1
        stem = f"{usual}-{number}"
    taken.add(stem)
    return stem


def figure_of(block: Chart | BrainMap | GraphView, style: FigureStyle, dpi: int) -> Figure:
    # Each of these modules loads libraries and atlases that the others have no use for.
    if isinstance(block, BrainMap):
        from bidsssm.report.brains import draw_brain_map

        return draw_brain_map(block, style, dpi)
    if isinstance(block, GraphView):
        from bidsssm.report.graph_figures import draw_graph

        return draw_graph(block)
    return draw_chart(block)


class Figures(Mapping[str, Figure]):
    """A report's figures, by the names that their files have after the analysis's.

    Each is drawn when it is asked for.
    """

    def __init__(self, part: ReportPart, style: FigureStyle) -> None:
        self._style = style
        stems: set[str] = set()
        self._blocks = {
            file_stem("", block.title, stems).removeprefix("_"): block
            for section in part.sections
            for block in section.blocks
            if isinstance(block, Chart | BrainMap | GraphView)
        }

    def __getitem__(self, name: str) -> Figure:
        with matplotlib.rc_context(STYLE):
            return figure_of(self._blocks[name], self._style, PRINT_DPI)

    def __contains__(self, name: object) -> bool:
        return name in self._blocks

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def __repr__(self) -> str:
        return f"<Figures: {', '.join(self)}>"


def _underlays(figure: Figure) -> list[tuple[Bbox, Image.Image]]:
    """Takes out the pictures of brains, each with its place in inches from the top left.

    They have their final size already, and Matplotlib would spend most of a run's time on
    resampling and compressing them.
    """
    underlays = []
    width, height = figure.get_size_inches()
    for axes in figure.axes:
        brains = [image for image in axes.images if image.get_gid() == UNDERLAY]
        for image in brains:
            left, bottom, wide, high = axes.get_position().bounds
            place = Bbox.from_bounds(
                left * width, (1 - bottom - high) * height, wide * width, high * height
            )
            underlays.append((place, Image.fromarray(np.asarray(image.get_array()))))
            image.remove()
    return underlays


def _pixels(figure: Figure, underlays: list[tuple[Bbox, Image.Image]], dpi: int) -> Image.Image:
    figure.set_dpi(dpi)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine("none")  # it is laid out now
    drawn = Image.frombuffer("RGBA", canvas.get_width_height(), canvas.buffer_rgba())
    if not underlays:
        return drawn.convert("RGB")
    whole = Image.new("RGB", drawn.size, "white")
    for place, picture in underlays:
        whole.paste(picture, (round(place.x0 * dpi), round(place.y0 * dpi)))
    whole.paste(drawn, mask=drawn)
    return whole


def _vector(figure: Figure, underlays: list[tuple[Bbox, Image.Image]]) -> bytes:
    content = io.BytesIO()
    tags = ""
    figure.savefig(content, format="svg", dpi=PRINT_DPI, metadata={"Date": None})
    for place, picture in underlays:
        jpeg = io.BytesIO()
        picture.save(jpeg, "jpeg", quality=95, subsampling=0)
        box = 'x="{:.2f}" y="{:.2f}" width="{:.2f}" height="{:.2f}"'.format(
            *72 * np.array(place.bounds)
        )
        tags += f'<image {box} xlink:href="{data_uri(jpeg.getvalue(), "jpeg")}"/>'
    return content.getvalue().replace(b"<g ", tags.encode() + b"<g ", 1)


def rendered(figure: Figure, stem: Path | None, *, is_chart: bool) -> str:
    """The figure's URI. With a `stem`, it is also saved as PNG and as SVG."""
    if underlays := _underlays(figure):
        figure.set_facecolor("none")
    pixels = _pixels(figure, underlays, PRINT_DPI) if stem else None
    vector = _vector(figure, underlays) if stem or is_chart else b""
    if stem and pixels:
        stem.parent.mkdir(parents=True, exist_ok=True)
        pixels.save(f"{stem}.png", dpi=(PRINT_DPI, PRINT_DPI), compress_type=zlib.Z_RLE)
        Path(f"{stem}.svg").write_bytes(vector)
    if is_chart and len(vector) < _LARGEST_SVG:
        return data_uri(vector, "svg+xml")
    shown = pixels.reduce(2) if pixels else _pixels(figure, underlays, PAGE_DPI)
    content = io.BytesIO()
    shown.save(content, "webp", quality=80, method=1)
    return data_uri(content.getvalue(), "webp")
