"""What a report is made of. A figure draws from tables and maps, which are written to disk too."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

import pandas as pd

from bidsssm.core.spaces import Canvas, Grid
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import AnyArray, Floats
from bidsssm.images.nifti import nifti_bytes
from bidsssm.outputs.naming import Names
from bidsssm.outputs.writer import write_bytes, write_described, write_json


@dataclass(frozen=True, eq=False)
class ResultTable:
    """`key` is the file's `stat-` label. The report shows the first `shown` rows."""

    key: str
    title: str
    description: str
    frame: pd.DataFrame
    shown: int = 30
    suffix: Literal["stats", "relmat", "scores"] = "stats"
    group: str | None = None  # for a table of one group alone
    sidecar: dict[str, object] = field(default_factory=dict)
    display: pd.DataFrame | None = None  # how the report words it, if not as it is
    nodes: "ResultTable | None" = None  # of a matrix


@dataclass(frozen=True, eq=False)
class ResultMap:
    """One with no `key` is only drawn."""

    key: str
    description: str
    values: Floats
    group: str | None = None
    canvas: Canvas | None = None  # if it is not the analysis's
    outside: float = 0  # the value beyond the mask


@dataclass(frozen=True)
class Panel:
    """One set of axes. `by` gives each of its values a colour.

    line     y against x, in the table's order
    points   y against x; with `fit`, also the least-squares line
    bars     y for each x
    ranking  horizontal bars of x for each y, the first on top
    strip    y of every row, for each x
    paths    y against x, one thin line for each value of `path`
    profile  for each y, the person's x with its interval and limit, over boxes for each `by`
    """

    kind: Literal["line", "points", "bars", "ranking", "strip", "paths", "profile"]
    table: ResultTable
    x: str
    y: str
    x_label: str
    y_label: str
    by: str | None = None
    where: dict[str, object] = field(default_factory=dict)
    title: str = ""
    x_lines: dict[str, float] = field(default_factory=dict)
    y_lines: dict[str, float] = field(default_factory=dict)
    band: tuple[str, str] | None = None
    path: str | None = None
    marks: dict[str, tuple[float, ...]] = field(default_factory=dict)
    backdrop: ResultTable | None = None  # x, y and `by` on a full grid, shaded behind points
    muted: tuple[str, ...] = ()  # values of `by` that are grey
    roc: bool = False
    diagonal: bool = False  # the line on which y equals x
    fit: bool = False
    log_x: bool = False
    log_y: bool = False


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    caption: str
    panels: tuple[Panel, ...]
    is_low: bool = False  # wide and flat, to leave room on a sheet


@dataclass(frozen=True)
class Layer:
    """One map as it is drawn. With no `visible`, it is a z-scored pattern at the study's threshold.

    `faint` places are shown too, paler, and then the visible ones are outlined.
    """

    map: ResultMap
    scale_label: str = "Weight (z)"
    visible: AnyArray | None = None
    faint: AnyArray | None = None
    reach: float | None = None  # of the colours; None suits the values
    label: str = ""


@dataclass(frozen=True, eq=False)
class BrainMap:
    """One map on two rows of slices, several on a row each, or with none the mask alone."""

    title: str
    caption: str
    canvas: Canvas
    in_mni: bool
    layers: tuple[Layer, ...] = ()
    on_surface: bool = False


@dataclass(frozen=True)
class ScanStack:
    """A whole scan, to scroll through."""

    title: str
    caption: str
    volume: Floats
    grid: Grid


@dataclass(frozen=True)
class ScanViews:
    """Previews of scans, (n, 3, rows, columns), under the outline of the mask."""

    title: str
    caption: str
    previews: AnyArray
    labels: list[str]
    doubtful: list[bool]
    canvas: Canvas


@dataclass(frozen=True)
class GraphView:
    """`nodes` is in the order of the rows of `edges`.

    brain      a glass brain, or a ring if the nodes have no place; `hubs` get their links coloured
    ring       kinds of edges, on a ring
    orders     kinds of edges, as matrices in atlas and in Fiedler order
    frequency  each table as a heat map
    """

    kind: Literal["brain", "ring", "orders", "frequency"]
    title: str
    caption: str
    edges: tuple[ResultTable, ...]
    nodes: ResultTable
    hubs: tuple[int, ...] = ()


Picture: TypeAlias = Chart | BrainMap | ScanViews | ScanStack | GraphView
Block: TypeAlias = str | ResultTable | ResultMap | Picture


@dataclass(frozen=True)
class Section:
    title: str
    blocks: list[Block]
    is_main: bool = False  # the others are folded away


def stored_parts(sections: list[Section]) -> list[ResultTable | ResultMap]:
    """Every table and map that the sections hold or draw from, once each."""

    def parts(block: Block) -> Iterator[ResultTable | ResultMap | None]:
        match block:
            case ResultTable() | ResultMap():
                yield block
            case Chart():
                yield from (t for panel in block.panels for t in (panel.table, panel.backdrop))
            case BrainMap():
                yield from (layer.map for layer in block.layers)
            case GraphView():
                yield from (*block.edges, block.nodes)

    found = (part for section in sections for block in section.blocks for part in parts(block))
    return [part for part in dict.fromkeys(found) if part is not None]


@dataclass(frozen=True)
class ReportPart:
    """The words, tables and figures of one part of a report. Parts add up."""

    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    def __add__(self, other: "ReportPart") -> "ReportPart":
        return ReportPart(
            *(a + b for a, b in zip(vars(self).values(), vars(other).values(), strict=True))
        )


def section_of(title: str, blocks: Iterable[Block], *, is_main: bool = False) -> ReportPart:
    own = list(blocks)
    return ReportPart(sections=[Section(title, own, is_main)] if own else [])


def write_table(table: ResultTable, stem: Path) -> None:
    write_described(
        table.frame, {"Title": table.title, "Description": table.description, **table.sidecar}, stem
    )


def write_sections(
    root: Path, names: Names, sections: list[Section], canvas: Canvas | None
) -> None:
    def write(part: ResultTable | ResultMap) -> None:
        if isinstance(part, ResultTable):
            if nodes := part.nodes:
                uri = f"bids::{names.of_group('stats', nodes.key, nodes.group).as_posix()}.tsv"
                part = replace(part, sidecar=part.sidecar | {"NodeFiles": [uri]})
            write_table(part, root / names.of_group(part.suffix, part.key, part.group))
        elif canvas is not None and part.key:
            stem, own = (
                root / names.of_group("statmap", part.key, part.group),
                part.canvas or canvas,
            )
            write_bytes(
                nifti_bytes(own.paint(part.values, part.outside), own.grid), Path(f"{stem}.nii.gz")
            )
            sidecar = {
                "Description": part.description,
                "Sources": [f"bids::{names.mask.as_posix()}.nii.gz"],
            }
            write_json(sidecar | names.spatial_reference, Path(f"{stem}.json"))

    list(in_threads(write, stored_parts(sections)))
