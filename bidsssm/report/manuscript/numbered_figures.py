"""The numbered figures: the report's own pictures, chosen by theme, put together and lettered."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from string import ascii_uppercase
from typing import NamedTuple

from PIL import Image

from bidsssm.report.drawing import Printed, save_figure
from bidsssm.report.look import COLUMN_INCHES, PRINT_DPI, WIDTH_INCHES
from bidsssm.report.pages import Chapter
from bidsssm.report.sheet import POINTS_PER_INCH, Label, Pixels, Point, Sheet
from bidsssm.report.themes import PARTICIPANTS, PATTERN, Theme

FEWEST_FIGURES = 4
MOST_FIGURES = 6
TALLEST_INCHES = 9.6
_GAP_INCHES = 0.08


class Part(NamedTuple):
    """One picture of a report."""

    analysis: str  # empty where the study has only one, and for the comparison
    title: str
    caption: str
    file: str  # in figures/, without its ending
    printed: Printed


@dataclass(frozen=True)
class Figure:
    title: str
    parts: tuple[Part, ...]

    @property
    def places(self) -> list[Point]:
        """Of each part's top left. Those of one column's width come two in a row."""
        places: list[Point] = []
        bottom = 0.0
        beside: float | None = None
        for part in self.parts:
            is_narrow = part.printed.width <= COLUMN_INCHES
            if is_narrow and beside is not None:
                places.append((WIDTH_INCHES - COLUMN_INCHES, beside))
                beside = None
            else:
                places.append((0, bottom + _GAP_INCHES * bool(places)))
                beside = places[-1][1] if is_narrow else None
            bottom = max(bottom, places[-1][1] + part.printed.height)
        return places

    @property
    def size(self) -> Point:
        ends = [
            (x + part.printed.width, y + part.printed.height)
            for part, (x, y) in zip(self.parts, self.places, strict=True)
        ]
        return max(x for x, _ in ends), max(y for _, y in ends)

    @property
    def panels(self) -> int:
        return sum(len(part.printed.corners) for part in self.parts)

    @property
    def legend(self) -> str:
        """What follows its title. A caption that several parts share is given once."""
        letters = iter(ascii_uppercase)
        sentences = []
        for part, following in zip_longest(self.parts, self.parts[1:]):
            first, *others = [next(letters) for _ in part.printed.corners]
            span = f"{first}–{others[-1]}" if others else first
            opening = f"({span}) " if len(self.parts) > 1 else ""
            whose = f"{part.analysis}: " if part.analysis else ""
            is_named = bool(whose) or part.title != self.title
            sentences.append(f"{opening}{whose}{part.title}." if is_named else opening.strip())
            if following is None or following.caption != part.caption:
                sentences.append(part.caption)
        return " ".join(filter(None, sentences))


def choose_figures(chapters: Sequence[Chapter]) -> list[Figure]:
    by_theme = _parts_by_theme(chapters)
    themes = sorted(by_theme)[:MOST_FIGURES]
    themes.sort(key=lambda theme: theme != PARTICIPANTS)
    figures = [_filled(theme, by_theme[theme]) for theme in themes]
    while figures and len(figures) < FEWEST_FIGURES:
        fullest = max(figures, key=lambda figure: len(figure.parts))
        *first, last = fullest.parts
        if not first:
            break
        at = figures.index(fullest)
        figures[at : at + 1] = [Figure(fullest.title, tuple(first)), Figure(last.title, (last,))]
    return figures


def _parts_by_theme(chapters: Sequence[Chapter]) -> dict[Theme, list[list[Part]]]:
    """For each theme, a list for each chapter that has any."""
    by_theme: dict[Theme, list[list[Part]]] = defaultdict(list)
    has_compared_patterns = False
    for chapter in chapters:
        name = chapter.name if chapter.model and len(chapters) > 1 else ""
        parts: dict[Theme, list[Part]] = defaultdict(list)
        for item in chain.from_iterable(section.items for section in chapter.sections):
            if theme := item.get("theme"):
                part = Part(name, item["title"], item["caption"], item["file"], item["printed"])
                parts[theme].append(part)
        if has_compared_patterns:  # that figure has them all
            parts.pop(PATTERN, None)
        has_compared_patterns |= PATTERN in parts and not chapter.model
        for theme, of_theme in parts.items():
            by_theme[theme].append(of_theme)
    return by_theme


def _filled(theme: Theme, by_chapter: list[list[Part]]) -> Figure:
    """The chapters take turns, for as long as there is room on a page."""
    in_order = list(chain.from_iterable(by_chapter))

    def figure_of(parts: list[Part]) -> Figure:
        def place(part: Part) -> tuple[bool, int]:
            return part.printed.width <= COLUMN_INCHES, in_order.index(part)

        return Figure(theme.title, tuple(sorted(parts, key=place)))

    chosen: list[Part] = []
    for part in filter(None, chain.from_iterable(zip_longest(*by_chapter))):
        larger = figure_of([*chosen, part])
        has_room = larger.size[1] <= TALLEST_INCHES and larger.panels <= len(ascii_uppercase)
        if has_room or not chosen:
            chosen.append(part)
    return figure_of(chosen)


def write_figure(figure: Figure, source: Path, stem: Path) -> None:
    """As PNG and as SVG, from the files of its parts in `source`."""
    sheet = Sheet(*figure.size, PRINT_DPI, labels=list(_letters(figure)))
    placed = list(zip(figure.parts, figure.places, strict=True))
    vector = sheet.svg([_nested(source / f"{part.file}.svg", part, at) for part, at in placed])
    for part, at in placed:
        with Image.open(source / f"{part.file}.png") as picture:
            sheet.pictures.append(Pixels(at, picture.copy()))
    save_figure(stem, sheet.image(), vector)


def _letters(figure: Figure) -> Iterator[Label]:
    letters = iter(ascii_uppercase)
    for part, (left, top) in zip(figure.parts, figure.places, strict=True):
        for x, y in part.printed.corners if figure.panels > 1 else ():
            at = (left + x + 0.02, top + y + 0.13)
            yield Label(at, next(letters), 10, anchor="start", is_bold=True)


def _nested(path: Path, part: Part, at: Point) -> str:
    """One of our own SVG files as a group. Its identifiers are made its own."""
    _, _, content = path.read_text("utf-8").partition("<svg")
    content = content.partition(">")[2].rpartition("</svg>")[0]
    content = re.sub(r"<metadata>.*?</metadata>|<rect width=\"100%\".*?/>", "", content, flags=re.S)
    content = re.sub(r'( id="|href="#|="url\(#)', rf"\g<1>{part.file}-", content)
    x, y = (POINTS_PER_INCH * inches for inches in at)
    return f'<g transform="translate({x:.2f} {y:.2f})">{content}</g>'
