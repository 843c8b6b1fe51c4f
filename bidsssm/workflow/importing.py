"""Loose images and a table become a BIDS derivative dataset, whole or not at all."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from bidsssm import __version__
from bidsssm.core.errors import ExitCode, Problems, listing
from bidsssm.core.features import long_names
from bidsssm.inputs.dicom.export_files import is_export
from bidsssm.inputs.features.file_choice import is_among
from bidsssm.inputs.features.smoothness import width_of
from bidsssm.inputs.features.tracers import settled_tracer
from bidsssm.inputs.identity import header_warnings
from bidsssm.inputs.loose.images import LooseImage, open_images
from bidsssm.inputs.loose.import_settings import ImportSettings
from bidsssm.inputs.loose.listed_facts import SortedFacts, sort_facts
from bidsssm.inputs.loose.marks import LabelledScan, marks_of, write_marks
from bidsssm.inputs.loose.scan_list import ListedScan, ScanList, read_scan_list
from bidsssm.inputs.readers.exports import list_of_export, one_series_each
from bidsssm.inputs.scan_dates import dates_a_pet_scan
from bidsssm.inputs.tables.layout import header_key
from bidsssm.outputs.writer import write_json, write_tsv
from bidsssm.workflow.staging import staged_dataset

SOURCES_TABLE = "sourcedata/imported.tsv"
# The entities of a source's name that the import writes anew, or that name one scan.
_RENAMED = ("session", "run", "space", "tracer", "fwhm", "desc", "res", "label", "model", "param")

_README = f"""Images and participant facts, arranged by bidsssm-import.

Voxel values are those of the source images. {SOURCES_TABLE} gives the original
identifier and file of each scan.
"""


class Imported(NamedTuple):
    scans: list[ListedScan]
    notes: list[str]  # of what was chosen in DICOM exports
    warnings: list[str]


def import_scans(
    table: Path, target: Path, settings: ImportSettings, *, names_people: bool = False
) -> Imported:
    """`table` may be a DICOM export. It `names_people` in its notes only for a terminal."""
    sources = None
    if is_export(table):
        listed, sources, notes = list_of_export(table, settings, names_people=names_people)
    else:
        columns = (settings.participant_column, settings.session_column, settings.image_column)
        listed = read_scan_list(table, *columns)
        notes = []
    problems = Problems()
    with staged_dataset(target, append=settings.append) as root:
        with problems.collect():
            facts = sort_facts(listed)
        with problems.collect():
            _file_names(listed, settings)
        with problems.collect():
            paths = [scan.image for scan in listed.scans]
            images = open_images(
                sources or one_series_each(paths, settings, say=notes.append), settings
            )
        problems.raise_any()
        pairs = zip(listed.scans, images, strict=True)
        listed = replace(
            listed, scans=[_with_stated_tracer(scan, image, settings) for scan, image in pairs]
        )
        names = _file_names(listed, settings)
        labelled = [
            LabelledScan(
                scan.participant_id, scan.as_written["participant"], scan.image, image.identity
            )
            for scan, image in zip(listed.scans, images, strict=True)
        ]
        write_marks(root, marks_of(labelled, target, is_vouched_for=settings.same_person))
        _write_images(root, listed.scans, images, names, settings)
        _write_facts(root, listed.scans, _with_header_facts(facts, listed.scans, images))
        _write_description(root, target.resolve().name, listed.scans, names)
    return Imported(listed.scans, notes, _header_warnings(listed, images))


def _header_warnings(listed: ScanList, images: list[LooseImage]) -> list[str]:
    warnings = []
    for row, (scan, image) in enumerate(zip(listed.scans, images, strict=True)):
        if image.facts:
            key = (scan.participant_id, scan.session_id)
            typed = {name: listed.table.row_cells(name, [row])[0] for name in listed.fact_columns}
            warnings += header_warnings(key, typed, image.facts)
    return warnings


def _with_stated_tracer(
    scan: ListedScan, image: LooseImage, settings: ImportSettings
) -> ListedScan:
    tracer = settled_tracer(scan.image, _tracer(scan, settings), image.sidecar.get("TracerName"))
    return replace(scan, tracer=tracer)


def _write_images(
    root: Path,
    scans: list[ListedScan],
    images: list[LooseImage],
    names: list[str],
    settings: ImportSettings,
) -> None:
    problems = Problems()
    for scan, image, name in zip(scans, images, names, strict=True):
        with problems.collect():
            write_json(image.sidecar | _sidecar(scan, image, settings), root / f"{name}.json")
            image.as_nifti().to_filename(root / f"{name}.nii.gz")
    problems.raise_any()


def _with_header_facts(
    facts: SortedFacts, scans: list[ListedScan], images: list[LooseImage]
) -> SortedFacts:
    """The date, age and sex of DICOM headers, where the table has no such column."""
    taken = set(map(header_key, facts.descriptions))
    if any(map(dates_a_pet_scan, facts.descriptions)):
        taken.add("scandate")
    in_headers = {name for image in images for name in image.facts}
    for name in sorted(in_headers):
        if header_key(name) in taken:
            continue
        cells = {
            (scan.participant_id, scan.session_id): image.facts.get(name, "")
            for scan, image in zip(scans, images, strict=True)
        }
        facts.descriptions[name] = {"Description": "From the DICOM header"}
        if scans[0].session_id:
            facts.of_sessions[name] = cells
        else:
            facts.of_people[name] = {person: cell for (person, _), cell in cells.items()}
    return facts


def _file_name(scan: ListedScan, settings: ImportSettings) -> str:
    """The scan's path in the dataset, without an ending."""
    entities = dict(settings.entities)
    folder = entities.pop("datatype")
    suffix = entities.pop("suffix")
    owner = list(filter(None, (scan.participant_id, scan.session_id)))
    pairs = {"trc": re.sub(r"[^0-9A-Za-z]", "", _tracer(scan, settings))}
    if not settings.is_native:
        pairs |= {"space": settings.space, **entities}
        if settings.is_pet:
            pairs["desc"] = "preproc"
    name = [*owner, *(f"{key}-{label}" for key, label in pairs.items() if label), suffix]
    return "/".join([*owner, folder, "_".join(name)])


def _file_names(listed: ScanList, settings: ImportSettings) -> list[str]:
    """Each scan's path in the dataset, without an ending."""
    path = listed.table.path
    problems = Problems()
    names = []
    lines_of_name = defaultdict(list)
    lines_of_image = defaultdict(list)
    for scan, line in zip(listed.scans, listed.table.lines, strict=True):
        owner = list(filter(None, (scan.participant_id, scan.session_id)))
        label = re.sub(r"[^0-9A-Za-z]", "", _tracer(scan, settings))
        names.append(_file_name(scan, settings))
        lines_of_name[" ".join([*owner, label.upper()]).strip()].append(line)
        source = scan.image.resolve()
        if scan.image != path:  # or it is one of the studies of an export
            lines_of_image[re.sub(r"\.hdr$", ".img", str(source))].append(line)
        for cause in _contradictions(scan, settings):
            problems.add(scan.image, cause, "Correct the option, or the list.", ExitCode.USAGE)
        if settings.tracer and scan.tracer and scan.tracer.casefold() != settings.tracer.casefold():
            cause = f"lists the tracer '{scan.tracer}', but --tracer is '{settings.tracer}'"
            problems.add(path, cause, "Leave out --tracer, or the column.", ExitCode.USAGE)
    for lines_of, remedy in (
        (lines_of_name, "Keep one row, or tell visits apart in a session_id column."),
        (lines_of_image, "Give each row its own image."),
    ):
        repeats = [
            f"{what} (lines {listing(lines)})" for what, lines in lines_of.items() if len(lines) > 1
        ]
        if repeats:
            problems.add(path, f"lists more than once: {listing(repeats, 5)}", remedy)
    problems.raise_any()
    return names


def _tracer(scan: ListedScan, settings: ImportSettings) -> str:
    named = settings.tracer or scan.tracer or _source_entities(scan).get("tracer", "")
    return named if settings.is_pet else ""


def _source_entities(scan: ListedScan) -> dict[str, str]:
    """What a BIDS-like name, such as Clinica's, says about how the image was made."""
    if not scan.image.name.startswith("sub-"):
        return {}
    return long_names(dict(re.findall(r"_([a-z]+)-([^_.]+)", scan.image.name)))


def _smoothed_fwhm(scan: ListedScan, settings: ImportSettings) -> float | None:
    named = width_of(_source_entities(scan).get("fwhm", ""))
    return settings.smoothed_fwhm if named is None else named


def _contradictions(scan: ListedScan, settings: ImportSettings) -> list[str]:
    named = _source_entities(scan)
    stated = {"space": settings.space, "tracer": _tracer(scan, settings)}
    causes = [
        f"its name has the {entity} {named[entity]}, and the import {value}"
        for entity, value in stated.items()
        if value and entity in named and not is_among(entity, named[entity], value)
    ]
    if settings.smoothed_fwhm not in (None, _smoothed_fwhm(scan, settings)):
        causes.append(
            f"its name has fwhm-{named['fwhm']}, and the import {settings.smoothed_fwhm:g} mm"
        )
    return causes


def _sidecar(scan: ListedScan, image: LooseImage, settings: ImportSettings) -> dict[str, Any]:
    kept = {name: label for name, label in _source_entities(scan).items() if name not in _RENAMED}
    entries = {
        "SkullStripped": settings.skull_stripped,
        # BIDS requires a URI for a template that it does not list, and we know only the name.
        "SpatialReference": "orig" if settings.is_native else f"urn:template:{settings.space}",
        "TracerName": _tracer(scan, settings) or None,
        "SmoothingFWHM": _smoothed_fwhm(scan, settings),
        "SourceEntities": kept or None,
        "StatedOrientation": None if image.records_sides else settings.orientation,
    }
    return {key: value for key, value in entries.items() if value is not None}


def _write_facts(root: Path, scans: list[ListedScan], facts: SortedFacts) -> None:
    def write(stem: Path, ids: dict[str, list[str]], cells: dict[str, list[str]]) -> None:
        write_tsv(pd.DataFrame(ids | cells), stem.with_suffix(".tsv"))
        if cells:
            write_json({c: facts.descriptions[c] for c in cells}, stem.with_suffix(".json"))

    sessions = defaultdict(set)
    for scan in scans:
        sessions[scan.participant_id].add(scan.session_id)
    people = sorted(sessions)
    cells = {
        name: [column[person] for person in people] for name, column in facts.of_people.items()
    }
    write(root / "participants", {"participant_id": people}, cells)
    if not scans[0].session_id:
        return
    for person in people:
        labels = sorted(sessions[person])
        cells = {
            name: [column[person, session] for session in labels]
            for name, column in facts.of_sessions.items()
        }
        write(root / person / f"{person}_sessions", {"session_id": labels}, cells)


def _source_row(scan: ListedScan, file: str) -> dict[str, str]:
    row = {
        "filename": f"{file}.nii.gz",
        "participant_id": scan.participant_id,
        "session_id": scan.session_id,
    }
    row |= {f"source_{role}": cell for role, cell in scan.as_written.items()}
    if is_export(scan.image):  # it is often named after the patient
        row["source_image"] = "a DICOM folder" if scan.image.is_dir() else "a DICOM export"
    return row


def _write_description(root: Path, name: str, scans: list[ListedScan], files: list[str]) -> None:
    sources = [_source_row(scan, file) for scan, file in zip(scans, files, strict=True)]
    write_tsv(pd.DataFrame(sources).sort_values("filename"), root / SOURCES_TABLE)
    (root / "README").write_text(_README, encoding="utf-8")
    # ASLPrep and QSIRecon use these suffixes ahead of the standard.
    (root / ".bidsignore").write_text("*_cbf.*\n*_dwimap.*\n", encoding="utf-8")
    description = {
        "Name": name,
        "BIDSVersion": "1.11.1",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "bidsssm-import", "Version": __version__}],
    }
    write_json(description, root / "dataset_description.json")
