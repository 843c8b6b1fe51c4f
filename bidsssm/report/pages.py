"""Report parts become chapters, and chapters a page: one file, which loads nothing."""

import functools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bidsssm import __version__
from bidsssm.core.figure_style import FigureStyle
from bidsssm.report.drawing import drawn
from bidsssm.report.figure_names import file_stem
from bidsssm.report.log_lines import LogLine, warning_line
from bidsssm.report.parts import (
    Block,
    BrainMap,
    Chart,
    Flow,
    Picture,
    Printable,
    ReportPart,
    ResultMap,
    ResultTable,
    ScanStack,
    ScanViews,
)
from bidsssm.report.references import reference_list, with_citations
from bidsssm.report.scan_pictures import draw_scan_stack, draw_scan_views
from bidsssm.report.wording import p_cell

_EFFORT_OF_WRITING = 7
_ACRONYMS = {
    "auc": "AUC",
    "q2": "Q²",
    "mae": "mean absolute error",
    "fwe": "(family-wise)",
    "icc": "ICC",
    "rms": "RMS",
    "sd": "SD",
    "r2": "R²",
    "rv": "RV",
    "pc": "PC",
    "fdr": "FDR",
    "id": "ID",
}


@dataclass(frozen=True)
class Drawing:
    """Figures are dealt into `shares`. One `share` is drawn, and saved if there is a `folder`."""

    style: FigureStyle = field(default_factory=FigureStyle)
    folder: Path | None = None
    share: int = 0
    shares: int = 1


class ChapterSection(NamedTuple):
    title: str
    items: list[dict[str, Any]]  # each block, as blocks.html shows it
    is_main: bool


@dataclass(frozen=True)
class Chapter:
    name: str
    model: dict[str, Any]  # its sidecar; empty for the comparison
    summary: list[str]
    warnings: list[str]
    sections: list[ChapterSection]
    methods: str
    citations: list[str]  # keys of references.bib

    @property
    def description(self) -> str:
        if not self.model:
            return "Comparison of the analyses"
        if "Groups" not in self.model:
            return f"{self.model['Method']}: with a locked model"
        if prognosis := self.model.get("Prognosis"):
            return f"{self.model['Method']}: time to {prognosis['Event']}"
        meanings = self.model.get("Meanings", {})
        controls, *cases = (meanings.get(group, group) for group in self.model["Groups"])
        groups = f"{', '.join(cases)} against {controls}" if cases else controls
        groups = self.model["Reference"].get("Column", groups)
        variant = f" ({self.model['Variant']})" if "Variant" in self.model else ""
        return f"{self.model['Method']}{variant}: {groups}"

    def anchors(self, number: int) -> dict[str, str]:
        """Of its sections by their titles, if it is that chapter of a group report."""
        places = enumerate(self.sections, start=1)
        return {each.title: f"a{number}s{place}" for place, each in places if each.title}

    def with_figures_of(self, other: "Chapter") -> "Chapter":
        """The same chapter, of which another step has drawn other figures."""
        sections = []
        for section, twin in zip(self.sections, other.sections, strict=True):
            items = [
                theirs if ours["kind"] == "undrawn" else ours
                for ours, theirs in zip(section.items, twin.items, strict=True)
            ]
            sections.append(section._replace(items=items))
        return replace(self, sections=sections)

    def lines(self) -> list[LogLine]:
        findings = [LogLine(f"{self.name}: {line}") for line in self.summary[:1]]
        return findings + [warning_line(warning, indent="  ") for warning in self.warnings]


def chapter_of(
    name: str,
    part: ReportPart,
    model: dict[str, Any],
    *,
    drawing: Drawing | None = None,
    file_of: Callable[[ResultTable], Path | None] = lambda table: None,
) -> Chapter:
    """The part with its tables worded and its figures drawn, the main sections first.

    `file_of` gives where a table is written, from the page's folder and without its ending.
    """
    drawing = drawing or Drawing()
    stems: set[str] = set()
    loads = [0] * drawing.shares
    loads[-1] = _EFFORT_OF_WRITING  # the last share waits for the worker that writes the results

    def item(block: Block) -> dict[str, Any] | None:
        if isinstance(block, str):
            return {"kind": "text", "text": block}
        if isinstance(block, ResultTable):
            is_shown = block.shown and len(block.shown_frame)
            return _table(block, file_of(block)) if is_shown else None
        if isinstance(block, ResultMap):
            return None
        stem = file_stem(name, block.title, stems)
        share = loads.index(min(loads))
        loads[share] += _effort(block)
        if share != drawing.share:
            return {"kind": "undrawn"}
        return {"title": block.title, "caption": block.caption} | _picture(block, drawing, stem)

    sections = []
    for section in part.sections:
        if items := list(filter(None, map(item, section.blocks))):
            sections.append(ChapterSection(section.title, items, section.is_main))
    methods, citations = with_citations(
        re.sub(r"\s*\n\n\s*", "\n\n", " ".join(part.methods)).strip()
    )
    return Chapter(
        name,
        model,
        part.summary,
        list(dict.fromkeys(part.warnings)),
        sorted(sections, key=lambda section: not section.is_main),
        methods,
        citations,
    )


def _effort(block: Picture) -> int:
    """Roughly how long it takes to draw."""
    if isinstance(block, BrainMap):
        return 4 if block.on_surface else 2 + len(block.layers)
    if isinstance(block, Chart):
        return 1 + len(block.panels)
    return 1 if isinstance(block, ScanViews | Flow) else 4


def _picture(block: Picture, drawing: Drawing, stem: str) -> dict[str, Any]:
    if isinstance(block, ScanViews):
        scans = zip(block.labels, block.doubtful, draw_scan_views(block), strict=True)
        return {"kind": "views", "scans": list(scans)}
    if isinstance(block, ScanStack):
        return {"kind": "stack", "stacks": draw_scan_stack(block)}
    path = drawing.folder / stem if drawing.folder else None
    uri, inches, printed = drawn(block, drawing.style, path)
    file = stem if drawing.folder else None
    content: dict[str, Any] = {"kind": "figure", "file": file, "uri": uri, "inches": inches}
    if file and isinstance(block, Printable):
        content |= {"theme": block.theme, "printed": printed}
    if isinstance(block, BrainMap) and any(layer.visible is None for layer in block.layers):
        content["caption"] = (
            f"{block.caption} A pattern's weights within {drawing.style.threshold:g} SD of zero "
            "are left clear."
        )
    return content


def _table(table: ResultTable, file: Path | None) -> dict[str, Any]:
    whole = table.shown_frame
    frame = whole.head(table.shown).dropna(axis=1, how="all")
    columns = [_cells(column, str(name)) for name, column in frame.items()]
    return {
        "kind": "table",
        "title": table.title,
        "caption": table.description,
        "header": [_heading(str(name)) for name in frame.columns],
        "numeric": [column.dtype.kind in "fiu" for _, column in frame.items()],
        "rows": list(zip(*columns, strict=True)),
        "more": len(whole) - len(frame),
        "key": table.key,
        "manuscript": table.manuscript,
        "shared_caption": table.shared_description or table.description,
        "file": f"{file.as_posix()}.tsv" if file else None,
    }


def _heading(name: str) -> str:
    return " ".join(_ACRONYMS.get(word, word) for word in name.split("_"))


def _cells(column: pd.Series, name: str) -> list[str]:
    """A column has one number of decimals, unless its values differ too much in size."""
    sizes = column.abs().replace(0, np.nan).dropna() if column.dtype.kind == "f" else pd.Series()
    largest = float(sizes.max()) if len(sizes) else 1.0
    is_p = re.search(r"(^|_)[pq](_|$)", name)
    if name.endswith("_mm") and (sizes % 1 == 0).all():
        decimals = 0
    else:
        decimals = max(2, 1 - int(np.floor(np.log10(min(largest, 1)))))

    def cell(value: object) -> str:
        if pd.isna(value):
            return "–"
        if isinstance(value, bool | np.bool_):
            return "yes" if value else "no"
        if isinstance(value, int | np.integer):
            return f"{value:,}"
        if not isinstance(value, float | np.floating):
            return str(value)
        value = float(value)
        if is_p:
            return p_cell(value)
        if name.endswith("_per_unit") or largest >= 1000:
            text = f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
        else:
            text = f"{value:z.{decimals}f}"
        return re.sub("^-", "−", text)

    return list(map(cell, column))


@functools.cache
def _templates() -> Environment:
    loader = PackageLoader("bidsssm.report")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters |= {"prose": _prose, "with_doi_link": _with_doi_link}
    return templates


def _prose(text: str, anchors: dict[str, str] | None = None) -> Markup:
    """Escaped, with a setting in backticks set as code, and a quoted section's title as a link."""
    html = re.sub(r"`(\w+)`", r"<code>\1</code>", str(escape(text)))
    for title, anchor in (anchors or {}).items():
        html = html.replace(f"“{escape(title)}”", f'<a href="#{anchor}">“{escape(title)}”</a>')
    return Markup(html)


def _with_doi_link(reference: str) -> Markup:
    paper, _, doi = reference.rpartition("doi:")
    return Markup('{}<a href="https://doi.org/{}">doi:{}</a>').format(paper, doi, doi)


def citations_of(chapters: list[Chapter]) -> list[str]:
    return [key for chapter in chapters for key in chapter.citations]


def group_page(
    dataset: str, chapters: list[Chapter], provenance: dict[str, str], study: str
) -> str:
    """The HTML of the group report. `study` is the text of the study file."""
    template = _templates().get_template("group.html")
    return template.render(
        title=dataset,
        chapters=chapters,
        provenance=provenance,
        study=study,
        version=__version__,
        references=reference_list(citations_of(chapters)),
    )


def methods_of(chapter: Chapter) -> str:
    return chapter.methods and f"{chapter.methods} The analysis was run with bidsssm {__version__}."


def methods_text(chapters: list[Chapter]) -> str:
    """For a manuscript, in Markdown."""
    parts = [f"## {each.name}\n\n{methods_of(each)}" for each in chapters if each.methods]
    papers = [f"- {paper}" for paper in reference_list(citations_of(chapters))]
    return "\n\n".join(["# Methods", *parts, "## References", "\n".join(papers)]) + "\n"


@dataclass(frozen=True)
class PersonPage:
    person: str
    session: str  # of the scan that it shows
    facts: dict[str, str]
    chapter: Chapter  # its summary is the impression


def participant_page(page: PersonPage, date: str) -> str:
    template = _templates().get_template("participant.html")
    return template.render(title=page.person, date=date, version=__version__, **vars(page))


def in_a_frame(page: str) -> str:
    """For a notebook, whose style the report's must leave alone."""
    style = "width: 100%; height: 640px; border: 0"
    return f'<iframe srcdoc="{escape(page)}" style="{style}"></iframe>'


def notebook_page(chapter: Chapter) -> str:
    return in_a_frame(group_page(chapter.name, [chapter], {}, ""))
