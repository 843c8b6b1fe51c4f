"""Reading the header of every file of an export, and gathering those of each series."""

import io
import multiprocessing
import warnings
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid

from bidsssm.core.errors import refusal
from bidsssm.inputs.dicom.export_files import ExportFiles, Member, starts_as_dicom
from bidsssm.inputs.dicom.patient_record import scan_date
from bidsssm.inputs.dicom.planes import Plane, planes_of
from bidsssm.inputs.dicom.series import PET_CLASSES, Series, is_pet_volume
from bidsssm.inputs.dicom.tag_values import first_item, text_of

# Some anonymisers give every study, series or file one identifier.
OF_A_STUDY = ("PatientID", "PatientName", "StudyInstanceUID", "StudyDate")
_OF_A_SERIES = (*OF_A_STUDY, "SeriesInstanceUID", "SeriesNumber", "Modality", "SOPClassUID")
_MAY_BE_LOSSY = (
    *(uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLSNearLossless),
    *(uid.JPEG2000, uid.HTJ2K),
)
_FEWEST_SPOILT = 5  # any export may have an empty file or two
_META_BYTES = 200  # by which a file has named its class
_FILES_A_PROCESS = 1000  # at least, or it takes longer to start than it saves


@dataclass
class _Part:
    """Some files of one series."""

    tags: Dataset
    is_pet: bool
    planes: dict[object, Plane] = field(default_factory=dict)  # a file's copy has the same keys


class _Headers(NamedTuple):
    parts: list[_Part]
    spoilt: int  # files


def series_in(export: Path, processes: int) -> list[Series]:
    """In the order of their first files' names."""
    files = ExportFiles(export)
    whole: dict[tuple[str, ...], _Part] = {}
    members = list(files.members())
    files.check_listed(members)
    parts, spoilt = _in_processes(export, members, processes)
    if spoilt >= _FEWEST_SPOILT:  # a whole series or study may be lost without a trace
        cause = f"has {spoilt} files that are empty or cut short, so a study may be missing"
        files.damaged.add(export, cause, "Copy or export it again, or remove those files.")
    for part in parts:
        first = whole.setdefault(tuple(text_of(part.tags, name) for name in _OF_A_SERIES), part)
        first.planes |= part.planes
        # A scan that runs past midnight has the date on which it began.
        first.tags = min(first.tags, part.tags, key=lambda tags: scan_date(tags) or "9")
    if not whole:
        files.damaged.raise_any()
        remedy = (
            "Give a DICOM export, or the path of a NIfTI file. ECAT and Interfile do not record "
            "left and right, so convert those with the scanner's own program."
        )
        raise refusal(export, "holds no DICOM image that can be read", remedy)
    return [Series(files, part.tags, list(part.planes.values())) for part in whole.values()]


def _in_processes(export: Path, members: list[Member], processes: int) -> _Headers:
    count = min(processes, len(members) // _FILES_A_PROCESS)
    if count < 2:
        return _parts(export, members)
    ends = np.linspace(0, len(members), count + 1).astype(int)
    shares = [(export, members[start:end]) for start, end in pairwise(ends)]
    with multiprocessing.Pool(count) as pool:
        by_share = pool.starmap(_parts, shares)
        pool.close()
        pool.join()
    parts = [part for share in by_share for part in share.parts]
    return _Headers(parts, sum(share.spoilt for share in by_share))


def _parts(export: Path, members: list[Member]) -> _Headers:
    files = ExportFiles(export)  # since processes cannot share an open zip
    parts: dict[tuple[str, ...], _Part] = {}
    spoilt = 0
    with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the headers
        for member in members:
            if (tags := _header(files, member)) is None:
                spoilt += _is_spoilt(files, member)
                continue
            key = tuple(_as_stored(tags, name) for name in (*_OF_A_SERIES, "AcquisitionDate"))
            if key not in parts:
                parts[key] = _Part(_of_the_series(tags), is_pet_volume(tags))
            if parts[key].is_pet:
                instance = _as_stored(tags, "SOPInstanceUID")
                parts[key].planes |= {(instance, p[1:]): p for p in planes_of(tags, member)}
    return _Headers(list(parts.values()), spoilt)


def _is_spoilt(files: ExportFiles, member: Member) -> bool:
    """Of a file with no usable header: it is empty, or it is DICOM that may have been PET."""
    try:
        with files.open(member) as stream:
            start = stream.read(_META_BYTES)
    except Exception:  # as in `_header`
        return True
    may_be_pet = len(start) < _META_BYTES or any(kind.encode() in start for kind in PET_CLASSES)
    return not any(start) or (starts_as_dicom(io.BytesIO(start)) and may_be_pet)


def _as_stored(tags: Dataset, keyword: str) -> str:
    """Decoding is what takes the time, in the thousands of files of CT."""
    element = tags.get_item(keyword, keep_deferred=True)
    return "" if element is None else str(element.value)


def _of_the_series(tags: Dataset) -> Dataset:
    """A classic series that was converted keeps aside what has no place in the enhanced form."""
    shared = first_item(tags, "SharedFunctionalGroupsSequence")
    kept = dict(first_item(shared, "UnassignedSharedConvertedAttributesSequence").items())
    series = Dataset(kept | dict(tags.items()))
    syntax = tags.file_meta.get("TransferSyntaxUID")
    if syntax in _MAY_BE_LOSSY and not text_of(series, "LossyImageCompression"):
        series.LossyImageCompression = "01"
    series.pop("PerFrameFunctionalGroupsSequence", None)
    return series


def _header(files: ExportFiles, member: Member) -> Dataset | None:
    """None for any other file. If that was a damaged slice, its series is refused for its lack."""
    try:
        with files.open(member) as stream:
            if not starts_as_dicom(stream):
                return None
            # Older scanners write no preamble, which only `force` gets past.
            tags = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
    except Exception:  # whatever else lies in an export fails in a way of its own
        return None
    # A PET file that was cut short within its header is kept, so that it is refused by name.
    is_whole = "SOPClassUID" in tags and "SeriesInstanceUID" in tags
    return tags if is_whole or is_pet_volume(tags) else None
