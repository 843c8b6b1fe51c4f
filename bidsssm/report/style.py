"""What all figures share: their look, and how they get into a page."""

import base64
import io
from typing import Any

from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

WIDTH_INCHES = 9.0
# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#8C6D31")
HIGHER, LOWER, MUTED, INK = "#C0392B", "#2166AC", "#A9AFB6", "#1F2328"

STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana", "Arial"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "bidsssm",
    "text.parse_math": False,  # a label with $ in it is the user's text
}


def shortened(label: object, longest: int = 38) -> str:
    text, half = str(label), longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def svg_uri(figure: Figure) -> str:
    content = io.BytesIO()
    FigureCanvasSVG(figure).print_figure(content, format="svg", metadata={"Date": None})
    return data_uri(content.getvalue(), "svg+xml")
