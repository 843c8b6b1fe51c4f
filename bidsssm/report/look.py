"""The colours, the font and the labels that all figures share."""

import base64
import importlib.util
from collections import defaultdict
from collections.abc import Iterable
from itertools import zip_longest
from pathlib import Path

PAGE_INCHES = 9.0  # the width that a page gives to a figure
# A journal's two columns, and one of them.
WIDTH_INCHES = 7.1
COLUMN_INCHES = 3.45
PRINT_DPI = 300
PAGE_DPI = 170
# Okabe and Ito's colours, which stay apart under colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#7A5195", "#8C6D31")
HIGHER = "#C0392B"
LOWER = "#2166AC"
MUTED = "#A9AFB6"
INK = "#1F2328"
FONTS = ("DejaVu Sans", "Verdana", "Arial")


def font_folder() -> Path:
    """Matplotlib ships the first of `FONTS`."""
    package = importlib.util.find_spec("matplotlib")  # which is slow to import
    assert package and package.origin
    return Path(package.origin).parent / "mpl-data" / "fonts" / "ttf"


def shortened(label: object, longest: int = 38) -> str:
    """The label, with its middle left out if it is too long."""
    text = str(label)
    half = longest // 2
    return text if len(text) <= longest else f"{text[: half - 1]}…{text[-half:]}"


def told_apart(labels: Iterable[object], longest: int = 38) -> list[str]:
    """The labels `shortened`. Those that would become the same keep where they differ."""
    texts = list(map(str, labels))
    twins = defaultdict(set)
    for text in texts:
        twins[shortened(text, longest)].add(text)

    def label_of(text: str) -> str:
        alike = sorted(twins[shortened(text, longest)])
        if len(alike) == 1:
            return shortened(text, longest)
        pairs = zip_longest(alike[0], alike[-1])
        shared = next(at for at, (first, last) in enumerate(pairs) if first != last)
        start = text.rfind(" ", 0, shared) + 1 or shared
        head = longest // 3
        if start <= head:
            return f"{text[: longest - 1]}…"
        rest = text[start:]
        room = longest - head - 2
        return f"{text[:head]}…{rest[:room]}{'…' * (len(rest) > room)}"

    return list(map(label_of, texts))


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"
