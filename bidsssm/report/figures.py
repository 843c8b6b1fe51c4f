"""The figures of a report, as Matplotlib's."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import matplotlib
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from bidsssm.core.figure_style import FigureStyle
from bidsssm.report.charts import STYLE, draw_chart
from bidsssm.report.figure_names import file_stem
from bidsssm.report.flow_sheet import draw_flow
from bidsssm.report.look import PRINT_DPI
from bidsssm.report.parts import BrainMap, Flow, GraphView, Printable, ReportPart
from bidsssm.report.sheet import Point, Sheet
from bidsssm.report.sheet_figure import figure_of_sheet


@contextmanager
def house_style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        # The browser draws a chart's text, in a font that has the user's script.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def figure_of(block: Printable, style: FigureStyle) -> Figure:
    # Each of these modules loads libraries and atlases that the others have no use for.
    if isinstance(block, BrainMap):
        from bidsssm.report.brains import draw_brain_map

        return figure_of_sheet(draw_brain_map(block, style, PRINT_DPI))
    if isinstance(block, Flow):
        return figure_of_sheet(draw_flow(block, PRINT_DPI))
    if isinstance(block, GraphView):
        from bidsssm.report.graph_figures import draw_graph, draw_ring

        return figure_of_sheet(draw_ring(block, PRINT_DPI)) if block.is_ring else draw_graph(block)
    return draw_chart(block)


def curves_and_dots(sheet: Sheet) -> Image.Image:
    shapes = replace(sheet, pictures=[], lines=[], labels=[])
    with house_style():
        return pixels_of(figure_of_sheet(shapes), sheet.dpi)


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
            if isinstance(block, Printable)
        }

    def __getitem__(self, name: str) -> Figure:
        with house_style():
            return figure_of(self._blocks[name], self._style)

    def __contains__(self, name: object) -> bool:
        return name in self._blocks

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def __repr__(self) -> str:
        return f"<Figures: {', '.join(self)}>"


def pixels_of(figure: Figure, dpi: int) -> Image.Image:
    figure.set_dpi(dpi)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    figure.set_layout_engine(None)  # it is laid out now
    return Image.frombytes("RGB", canvas.get_width_height(), canvas.buffer_rgba(), "raw", "RGBX")


def corners_of(figure: Figure) -> list[Point]:
    """The top left of each panel of a chart, in inches."""
    width, height = figure.get_size_inches()
    corners = []
    for axes in figure.axes:
        place = axes.get_subplotspec()
        assert place is not None
        rows, columns = place.get_gridspec().get_geometry()
        corners.append((width * place.colspan[0] / columns, height * place.rowspan[0] / rows))
    return corners


def svg_of(figure: Figure) -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="svg", dpi=PRINT_DPI, metadata={"Date": None})
    return content.getvalue()


def warm_up_drawing() -> None:
    """Load the template, the surfaces and the fonts that a group report draws with."""
    from bidsssm.report.brains import load_anatomy

    load_anatomy(PRINT_DPI)
    with house_style():
        figure = Figure((1, 1))
        figure.add_subplot(title="z")
        pixels_of(figure, PRINT_DPI)
        svg_of(figure)
