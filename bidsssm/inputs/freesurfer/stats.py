"""The stats files of one FreeSurfer or FastSurfer subject."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bidsssm.core.errors import ExitCode, InputError, listing, refusal
from bidsssm.core.features import TOTAL_VOLUMES
from bidsssm.inputs.files import read_text
from bidsssm.inputs.freesurfer.subject_measures import (
    HEMISPHERES,
    ICV_NAMES,
    Measure,
    Measures,
    parcel_name,
    volume_name,
)

_SEGMENTATIONS = ("aseg", "aseg.VINN", "aseg+DKT", "aseg+DKT.VINN")  # the last two lack the cortex
_COLUMNS = {"volume": "Volume_mm3", "thickness": "ThickAvg", "area": "SurfArea"}


@dataclass(frozen=True)
class _Stats:
    summaries: dict[str, float]
    values: dict[str, float]


def read_subject(folder: Path, measure: Measure, parcellation: str = "aparc") -> Measures:
    """Volumes come from the segmentation, thickness and area from both hemispheres' parcels."""
    stats = folder / "stats"
    regions: dict[str | None, float] = {}
    summaries: dict[str, float] = {}
    segmentation = _first_present(stats, _SEGMENTATIONS)
    if measure == "volume":
        if segmentation is None:
            raise _absent(stats, "aseg.stats", "Let FreeSurfer finish for this subject.")
        structures = _read_stats(segmentation, _COLUMNS[measure])
        summaries = structures.summaries
        regions = {volume_name(name): value for name, value in structures.values.items()}
        for name, value in summaries.items():
            if name.startswith(HEMISPHERES) or volume_name(name) in TOTAL_VOLUMES:
                regions[volume_name(name)] = value
    for hemisphere in HEMISPHERES:
        # FastSurfer adds ".mapped", and version 5.3 calls the DKT atlas DKTatlas40.
        names = [f"{hemisphere}.{parcellation}{ending}" for ending in ("", ".mapped", "40")]
        path = _first_present(stats, names)
        if measure == "volume" and not (path and path.exists()):
            continue
        if path is None:
            present = (p.stem.partition(".")[2] for p in stats.glob(f"{hemisphere}.aparc*.stats"))
            remedy = f"Let FreeSurfer finish, or choose a parcellation among: {listing(present)}."
            raise _absent(stats, f"{names[0]}.stats", remedy)
        parcels = _read_stats(path, None if measure == "volume" else _COLUMNS[measure])
        regions |= {parcel_name(hemisphere, name): value for name, value in parcels.values.items()}
        summaries = parcels.summaries | summaries
        summaries |= {f"{hemisphere}_{name}": value for name, value in parcels.summaries.items()}
    if measure != "volume" and segmentation and not summaries.keys() & set(ICV_NAMES):
        summaries |= _read_stats(segmentation, None).summaries
    named = {name: value for name, value in regions.items() if name}
    return Measures.of(named, summaries, folder.name)


def _first_present(stats: Path, names: Sequence[str]) -> Path | None:
    paths = (stats / f"{name}.stats" for name in names)
    return next((path for path in paths if path.exists() or path.is_symlink()), None)


def _absent(stats: Path, name: str, remedy: str) -> InputError:
    return refusal(stats, f"has no {name}", remedy, ExitCode.MISSING_INPUT)


def _read_stats(path: Path, column: str | None) -> _Stats:
    """The file's summaries and, unless `column` is None, that column by structure."""
    summaries: dict[str, float] = {}
    fields: dict[str, list[str]] = {}
    rows: list[tuple[int, list[str]]] = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        words = line.lstrip("#").split()
        if words and not line.startswith("#"):
            rows.append((number, words))
        elif words and words[0] == "Measure" and line.count(",") >= 3:
            # Version 6 omits the comma after one name, so count from both ends.
            parts = line.split(",")
            summaries[parts[1].strip().partition(" ")[0]] = _number(parts[-2], path, number)
        elif words:
            fields[words[0]] = words[1:]
    if fields.get("hemi", [path.name[:2]]) != [path.name[:2]]:
        raise _damaged(path, f"its header says that it is of hemisphere {listing(fields['hemi'])}")
    if column is None:
        return _Stats(summaries, {})
    return _Stats(summaries, _by_structure(path, column, fields, rows))


def _by_structure(
    path: Path, column: str, fields: dict[str, list[str]], rows: list[tuple[int, list[str]]]
) -> dict[str, float]:
    """`fields` are the header's lines by their first word. Each row has its line's number."""
    header = fields.get("ColHeaders", [])
    if not rows or not {column, "StructName"} <= set(header):
        raise _damaged(path, f"it has no table of {column} by structure")
    if fields.get("NRows", [str(len(rows))]) != [str(len(rows))]:
        raise _damaged(path, f"it has {len(rows)} of its {listing(fields['NRows'])} rows")
    values = {}
    for number, words in rows:
        if len(words) != len(header):
            raise _damaged(path, f"line {number} has {len(words)} of {len(header)} values")
        name = words[header.index("StructName")]
        if name in values:
            raise _damaged(path, f"it lists {name} twice")
        values[name] = _number(words[header.index(column)], path, number)
    return values


def _number(text: str, path: Path, line: int) -> float:
    try:
        value = float(text)
    except ValueError:
        raise _damaged(path, f"line {line} has '{text.strip()}' for a number") from None
    return value if math.isfinite(value) else math.nan


def _damaged(path: Path, cause: str) -> InputError:
    remedy = "Copy it again, or let FreeSurfer write it again."
    return refusal(path, f"is damaged or incomplete: {cause}", remedy)
