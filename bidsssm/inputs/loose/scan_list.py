"""The table of an import: which image belongs to whom."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.dicom.export_files import is_export
from bidsssm.inputs.identifiers import (
    PARTICIPANT_HEADERS,
    SESSION_HEADERS,
    bids_id,
    without_prefix,
)
from bidsssm.inputs.loose.images import IMAGE_ENDINGS
from bidsssm.inputs.tables.keyed import first_of
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import Table, read_table


@dataclass(frozen=True)
class ListedScan:
    participant_id: str
    session_id: str
    tracer: str
    image: Path
    as_written: dict[str, str]


@dataclass(frozen=True)
class ScanList:
    """One scan for each row of `table`. `fact_columns` describe the people."""

    table: Table
    scans: list[ListedScan]
    fact_columns: list[str]


def read_scan_list(
    path: Path, id_column: str | None, session_column: str | None, image_column: str | None
) -> ScanList:
    table = read_table(path, header_has=[id_column] if id_column else PARTICIPANT_HEADERS)
    table = table.without_repeated_rows()
    if not table.lines:
        raise refusal(path, "lists no scans", "Add a row for each.", ExitCode.NOTHING_SELECTED)
    roles = {
        "participant": id_column or first_of(table, PARTICIPANT_HEADERS),
        "session": session_column or first_of(table, SESSION_HEADERS),
        "tracer": table.find("tracer"),
        "image": image_column or _image_column(table),
    }
    cells = {role: table.text(name).fillna("").tolist() for role, name in roles.items() if name}
    blank = [""] * len(table.lines)
    problems = Problems()
    people = _labels(table, "sub", cells["participant"], problems)
    sessions = cells.get("session", blank)
    sessions = _labels(table, "ses", sessions, problems) if any(sessions) else blank
    lines = [line for line, cell in zip(table.lines, cells["image"], strict=True) if not cell]
    if lines:
        problems.add(path, f"names no image on line {listing(lines)}", "Fill or delete the row.")
    problems.raise_any()
    scans = [
        ListedScan(
            people[row],
            sessions[row],
            cells.get("tracer", blank)[row],
            _image_path(path.parent, cells["image"][row]),
            {role: cells[role][row] for role in cells if role != "tracer"},
        )
        for row in range(len(table.lines))
    ]
    taken = {table.find(name) for name in roles.values() if name}
    return ScanList(table, scans, [name for name in table.columns if name not in taken])


def _image_column(table: Table) -> str:
    names = [name for name in table.columns if _names_images(table, name)]
    if not names:
        names = [name for name in table.columns if _names_exports(table, name)]
    if len(names) > 1:  # folders are often named after the participants
        names = [
            name for name in names if header_key(name) not in map(header_key, PARTICIPANT_HEADERS)
        ]
    if len(names) != 1:
        cause = (
            "needs one column of .nii, .nii.gz, .img or .hdr files or DICOM exports, but has: "
            f"{listing(names)}"
        )
        remedy = "Write each image's path with its ending, or choose a column with --image-column."
        raise refusal(table.path, cause, remedy, ExitCode.USAGE)
    return names[0]


def _names_images(table: Table, column: str) -> bool:
    return any(_file_name(cell).lower().endswith(IMAGE_ENDINGS) for cell in table.cells(column))


def _names_exports(table: Table, column: str) -> bool:
    return any(
        is_export(_image_path(table.path.parent, cell)) for cell in table.cells(column) if cell
    )


def _file_name(cell: str) -> str:
    """Without the ",1" that SPM's file selector appends, and with Windows separators turned."""
    return re.sub(r",\s*1$", "", cell).replace("\\", "/")


def _image_path(folder: Path, cell: str) -> Path:
    name = _file_name(cell)
    return Path.home() / name[2:] if name.startswith("~/") else folder / name


def _labels(table: Table, entity: str, written: list[str], problems: Problems) -> list[str]:
    labels = [bids_id(entity, cell) for cell in written]
    noun = "participant" if entity == "sub" else "session"
    lines = [line for line, label in zip(table.lines, labels, strict=True) if not label]
    if lines:
        cause = f"has no {noun} with a Latin letter or a digit on line {listing(lines)}"
        problems.add(table.path, cause, f"Give every row a {noun}, or delete the row.")
    # Folders that differ only in letter case are one folder on macOS and Windows.
    spellings = defaultdict(set)
    for label, cell in zip(labels, written, strict=True):
        spellings[label.casefold()].add(without_prefix(entity, cell))
    for label, originals in spellings.items():
        if label and len(originals) > 1:
            cause = f"the {noun}s {listing(map(repr, sorted(originals)))} would all become {label}"
            remedy = "Spell them alike if they are the same; else let a letter or digit differ."
            problems.add(table.path, cause, remedy)
    return labels
