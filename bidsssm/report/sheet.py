"""A figure whose parts have fixed places, in inches from its top left.

It needs no layout, so it is drawn in a tenth of the time that Matplotlib would take.
"""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from markupsafe import escape
from PIL import Image, ImageDraw, ImageFont

from bidsssm.report.look import FONTS, INK, data_uri, font_folder

POINTS_PER_INCH = 72
Point = tuple[float, float]


class Label(NamedTuple):
    at: Point  # on its baseline
    text: str
    points: float = 7
    colour: str = INK
    anchor: Literal["start", "middle", "end"] = "middle"
    is_bold: bool = False
    is_upright: bool = False  # then it is read from the bottom up, and anchored at its middle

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


class Pixels(NamedTuple):
    at: Point  # of its top left
    image: Image.Image


@dataclass
class Sheet:
    width: float
    height: float
    dpi: int
    pictures: list[Pixels] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    labels: list[Label] = field(default_factory=list)
    corners: list[Point] = field(default_factory=list)  # the top left of each of its panels

    def image(self) -> Image.Image:
        whole = Image.new("RGB", self._pixel((self.width, self.height)), "white")
        for at, picture in self.pictures:
            whole.paste(picture, self._pixel(at))
        pen = ImageDraw.Draw(whole)
        for line in self.lines:
            thickness = round(line.points * self.dpi / POINTS_PER_INCH)
            pen.line([self._pixel(line.start), self._pixel(line.end)], line.colour, thickness)
        for label in self.labels:
            font = _font(label.points * self.dpi / POINTS_PER_INCH, label.is_bold)
            if label.is_upright:
                _write_upright(whole, self._pixel(label.at), label, font)
            else:
                anchor = {"start": "ls", "middle": "ms", "end": "rs"}[label.anchor]
                pen.text(self._pixel(label.at), label.text, label.colour, font, anchor)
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


def _write_upright(
    whole: Image.Image, at: tuple[int, int], label: Label, font: ImageFont.FreeTypeFont
) -> None:
    ascent, descent = font.getmetrics()
    letters = Image.new("L", (math.ceil(font.getlength(label.text)), ascent + descent))
    ImageDraw.Draw(letters).text((0, 0), label.text, 255, font)
    letters = letters.transpose(Image.Transpose.ROTATE_90)
    whole.paste(label.colour, (at[0] - ascent, at[1] - letters.height // 2), letters)


def _points(at: Point) -> tuple[str, str]:
    return f"{at[0] * POINTS_PER_INCH:.2f}", f"{at[1] * POINTS_PER_INCH:.2f}"


def _line_tag(line: Line) -> str:
    path = " ".join([*_points(line.start), *_points(line.end)])
    dashes = ' stroke-dasharray="3 1.5"' if line.is_dashed else ""
    return f'<path d="M{path}" stroke="{line.colour}" stroke-width="{line.points:.2f}"{dashes}/>'


def _text_tag(label: Label) -> str:
    x, y = _points(label.at)
    weight = ' font-weight="bold"' if label.is_bold else ""
    turn = f' transform="rotate(-90 {x} {y})"' if label.is_upright else ""
    return (
        f'<text x="{x}" y="{y}" font-size="{label.points}" fill="{label.colour}" '
        f'text-anchor="{label.anchor}"{weight}{turn}>{escape(label.text)}</text>'
    )
