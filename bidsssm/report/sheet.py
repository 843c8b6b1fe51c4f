"""A figure whose parts have fixed places, in inches from its top left.

It needs no layout, so it is drawn in a tenth of the time that Matplotlib would take.
"""

import cmath
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from markupsafe import escape
from PIL import Image, ImageColor, ImageDraw, ImageFont

from bidsssm.report.look import FONTS, INK, data_uri, font_folder

POINTS_PER_INCH = 72
DOT_EDGE_POINTS = 0.4
Point = tuple[float, float]


class Label(NamedTuple):
    at: Point  # on its baseline
    text: str
    points: float = 7
    colour: str = INK
    anchor: Literal["start", "middle", "end"] = "middle"
    is_bold: bool = False
    degrees: float = 0  # anticlockwise, about `at`

    @property
    def inches(self) -> float:
        return _font(100, self.is_bold).getlength(self.text) / 100 * self.points / POINTS_PER_INCH


class Line(NamedTuple):
    """Its ends are square, so a thick one is a bar."""

    start: Point
    end: Point
    points: float = 0.8
    colour: str = INK
    is_dashed: bool = False  # in SVG


class Curve(NamedTuple):
    """A quadratic Bézier curve. Its colour may have an opacity."""

    start: Point
    bend: Point
    end: Point
    points: float
    colour: str


class Dot(NamedTuple):
    at: Point
    points: float  # across
    colour: str


class Pixels(NamedTuple):
    at: Point  # of its top left
    image: Image.Image


@dataclass
class Sheet:
    width: float
    height: float
    dpi: int
    pictures: list[Pixels] = field(default_factory=list)
    curves: list[Curve] = field(default_factory=list)
    dots: list[Dot] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    corners: list[Point] = field(default_factory=list)  # the top left of each of its panels

    def add_legend(self, keys: dict[str, Line], y: float = 0.14, points: float = 8.5) -> None:
        """In one centred row. Each key is drawn about the origin."""
        labels = [Label((0, 0), name, points, anchor="start") for name in keys]
        x = (self.width - sum(label.inches + 0.5 for label in labels)) / 2 + 0.2
        for label, key in zip(labels, keys.values(), strict=True):
            start, end = ((x + across, y + down) for across, down in (key.start, key.end))
            self.lines.append(key._replace(start=start, end=end))
            self.labels.append(label._replace(at=(x + 0.16, y + points / 3 / POINTS_PER_INCH)))
            x += label.inches + 0.5

    def image(self, curves_and_dots: Image.Image | None = None) -> Image.Image:
        """Pillow cannot smooth curves and dots, so the rest is drawn onto a picture of those."""
        whole = curves_and_dots or Image.new("RGB", self._pixel((self.width, self.height)), "white")
        for at, picture in self.pictures:
            whole.paste(picture, self._pixel(at))
        pen = ImageDraw.Draw(whole)
        for line in self.lines:
            thickness = round(line.points * self.dpi / POINTS_PER_INCH)
            pen.line([self._pixel(line.start), self._pixel(line.end)], line.colour, thickness)
        for label in self.labels:
            letters, (left, top) = _letters(label._replace(at=(0, 0)), self.dpi)
            x, y = self._pixel(label.at)
            whole.paste(label.colour, (x + left, y + top), letters)
        return whole

    def svg(self, beneath: Sequence[str] = ()) -> bytes:
        """`beneath` are further elements, which all else lies on."""
        width, height = _points((self.width, self.height))
        opening = (
            '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
            f'width="{width}pt" height="{height}pt" viewBox="0 0 {width} {height}" '
            f'font-family="{", ".join(FONTS)}, sans-serif">'
            '<rect width="100%" height="100%" fill="white"/>'
        )
        tags = [
            *beneath,
            *map(self._image_tag, self.pictures),
            *map(_curve_tag, self.curves),
            *map(_dot_tag, self.dots),
            *map(_line_tag, self.lines),
            *map(_text_tag, self.labels),
        ]
        return "\n".join([opening, *tags, "</svg>\n"]).encode()

    def _pixel(self, at: Point) -> tuple[int, int]:
        return round(at[0] * self.dpi), round(at[1] * self.dpi)

    def _image_tag(self, pixels: Pixels) -> str:
        x, y = _points(pixels.at)
        width, height = _points((pixels.image.width / self.dpi, pixels.image.height / self.dpi))
        uri = jpeg_uri(pixels.image, quality=95)
        return f'<image x="{x}" y="{y}" width="{width}" height="{height}" xlink:href="{uri}"/>'


def jpeg_uri(image: Image.Image, quality: int = 88) -> str:
    content = io.BytesIO()
    image.save(content, "jpeg", quality=quality, subsampling=0)
    return data_uri(content.getvalue(), "jpeg")


def webp_uri(image: Image.Image) -> str:
    content = io.BytesIO()
    image.save(content, "webp", quality=65, method=2)
    return data_uri(content.getvalue(), "webp")


def round_ticks(low: float, high: float, most_steps: int) -> dict[float, str]:
    """Round numbers from `low` to `high`, each as it is written."""
    least = (high - low) / most_steps
    unit = 10 ** math.floor(math.log10(least))
    step = next(unit * each for each in (1, 2, 3, 5, 10) if unit * each >= 0.999 * least)
    counts = range(math.ceil(low / step - 1e-6), math.floor(high / step + 1e-6) + 1)
    return {count * step: f"{count * step:zg}".replace("-", "−") for count in counts}


@cache
def _font(pixels: float, is_bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSans-Bold.ttf" if is_bold else "DejaVuSans.ttf"
    return ImageFont.truetype(font_folder() / name, pixels)


@lru_cache(maxsize=1024)
def _letters(label: Label, dpi: int) -> tuple[Image.Image, tuple[int, int]]:
    """A mask of the label, and its top left in pixels from the label's place."""
    font = _font(label.points * dpi / POINTS_PER_INCH, label.is_bold)
    anchor = {"start": "ls", "middle": "ms", "end": "rs"}[label.anchor]
    left, top, right, bottom = map(int, font.getbbox(label.text, anchor=anchor))
    letters = Image.new("L", (right - left + 2, bottom - top + 2))
    ImageDraw.Draw(letters).text((1 - left, 1 - top), label.text, 255, font, anchor)
    letters = letters.rotate(label.degrees, Image.Resampling.BICUBIC, expand=True)
    middle = complex(left + right, top + bottom) / 2 * cmath.rect(1, -math.radians(label.degrees))
    return letters, (
        round(middle.real - letters.width / 2),
        round(middle.imag - letters.height / 2),
    )


def _points(at: Point) -> tuple[str, str]:
    return f"{at[0] * POINTS_PER_INCH:.2f}", f"{at[1] * POINTS_PER_INCH:.2f}"


def _line_tag(line: Line) -> str:
    path = " ".join([*_points(line.start), *_points(line.end)])
    dashes = ' stroke-dasharray="3 1.5"' if line.is_dashed else ""
    return f'<path d="M{path}" stroke="{line.colour}" stroke-width="{line.points:.2f}"{dashes}/>'


def _curve_tag(curve: Curve) -> str:
    start, bend, end = (" ".join(_points(at)) for at in (curve.start, curve.bend, curve.end))
    *_, opacity = ImageColor.getrgb(curve.colour.ljust(9, "F"))
    return (
        f'<path d="M{start}Q{bend} {end}" fill="none" stroke="{curve.colour[:7]}" '
        f'stroke-opacity="{opacity / 255:.2f}" stroke-width="{curve.points}"/>'
    )


def _dot_tag(dot: Dot) -> str:
    x, y = _points(dot.at)
    return (
        f'<circle cx="{x}" cy="{y}" r="{dot.points / 2:.2f}" fill="{dot.colour}" '
        f'stroke="{INK}" stroke-width="{DOT_EDGE_POINTS}"/>'
    )


def _text_tag(label: Label) -> str:
    x, y = _points(label.at)
    weight = ' font-weight="bold"' if label.is_bold else ""
    turn = f' transform="rotate({-label.degrees:.2f} {x} {y})"' if label.degrees else ""
    return (
        f'<text x="{x}" y="{y}" font-size="{label.points}" fill="{label.colour}" '
        f'text-anchor="{label.anchor}"{weight}{turn}>{escape(label.text)}</text>'
    )
