"""An export's headers, grouped into people, their studies and the series of each."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import Dataset

from bidsssm.core.errors import refusal
from bidsssm.inputs.dicom.export_files import ZIP_ERRORS, ExportFiles, Member, starts_as_dicom
from bidsssm.inputs.dicom.patient_record import PatientRecord, scan_date
from bidsssm.inputs.dicom.planes import planes_of
from bidsssm.inputs.dicom.series import Series, is_pet_volume
from bidsssm.inputs.dicom.tag_values import clock_time, date_in, first_item, text_of

# Some anonymisers give every study, series or file one identifier.
_OF_A_STUDY = ("PatientID", "PatientName", "StudyInstanceUID", "StudyDate")
_OF_A_SERIES = (*_OF_A_STUDY, "SeriesInstanceUID", "SeriesNumber", "Modality", "SOPClassUID")


@dataclass(frozen=True)
class Study:
    series: list[Series]

    @property
    def _first(self) -> Series:
        return next((each for each in self.series if each.planes), self.series[0])

    @property
    def patient(self) -> PatientRecord:
        return self._first.patient

    @property
    def date(self) -> str:
        return scan_date(self._first.tags) or date_in(self._first.tags, "StudyDate")

    @property
    def moment(self) -> tuple[str, float]:
        return self.date, clock_time(self._first.tags, "StudyTime") or 0

    @property
    def title(self) -> str:
        date, seconds = self.moment
        time = f" at {seconds // 3600:02.0f}:{seconds % 3600 // 60:02.0f}" if seconds else ""
        return f"study of {date}{time}" if date else "study without a date"

    @property
    def where(self) -> str:
        return ", ".join(filter(None, [str(self._first.files.path), self._first.study_place]))


def people_in(export: Path) -> list[list[Study]]:
    """In the order of their first files' names, each with their studies from first to last."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the headers
        by_study: dict[tuple[str, ...], list[Series]] = {}
        for series in _series_in(ExportFiles(export)):
            key = tuple(text_of(series.tags, keyword) for keyword in _OF_A_STUDY)
            by_study.setdefault(key, []).append(series)
        people = _by_person([Study(series) for series in by_study.values()])
        for number, studies in enumerate(people, start=1):
            studies.sort(key=lambda study: study.moment)
            for study in studies:
                _name_place(study, number, len(people), is_alone=len(by_study) == 1)
    return people


def _by_person(studies: list[Study]) -> list[list[Study]]:
    people: list[list[Study]] = []
    by_number: dict[str, list[list[Study]]] = {}
    for study in studies:
        namesakes = by_number.setdefault(study.patient.identity.plain_number, [])
        for earlier in namesakes:
            if all(study.patient.is_the_person_of(each.patient) for each in earlier):
                earlier.append(study)
                break
        else:
            people.append([study])
            namesakes.append(people[-1])
    return people


def _name_place(study: Study, person: int, people: int, *, is_alone: bool) -> None:
    place = f"person {person} of {people}, {study.title}" if people > 1 else study.title
    for series in study.series:
        series.study_place = "" if is_alone else place


def _series_in(files: ExportFiles) -> list[Series]:
    by_key: dict[tuple[object, ...], Series] = {}
    seen = set()
    damaged = 0
    for member in files.members():
        try:
            tags = _header(files, member)
        except ZIP_ERRORS:
            damaged += 1  # if it was a slice, its series is refused for the lack of it
            continue
        if tags is None:
            continue
        key = tuple(_as_stored(tags, keyword) for keyword in _OF_A_SERIES)
        if key not in by_key:
            by_key[key] = Series(files, tags)
        series = by_key[key]
        if series.planes or (series.tags is tags and is_pet_volume(tags)):
            for plane in planes_of(tags, member):
                instance = (id(series), _as_stored(tags, "SOPInstanceUID"), plane[1:])
                if instance not in seen:
                    seen.add(instance)
                    series.planes.append(plane)
            _keep_series_tags(series, tags)
    if not by_key:
        files.damaged.raise_any()
        cause = "is damaged or cannot be read" if damaged else "holds no DICOM image"
        remedy = (
            "Give a DICOM export, or the path of a NIfTI file. ECAT and Interfile do not record "
            "left and right, so convert those with the scanner's own program."
        )
        raise refusal(files.path, cause, remedy)
    return _joined(list(by_key.values()))


def _as_stored(tags: Dataset, keyword: str) -> object:
    """Decoding is what takes the time, in the thousands of files of CT."""
    element = tags.get_item(keyword, keep_deferred=True)
    return None if element is None else str(element.value)


def _keep_series_tags(series: Series, tags: Dataset) -> None:
    """Those of the earliest file, whose date is the scan's though it runs past midnight."""
    if tags is not series.tags and _as_stored(tags, "AcquisitionDate") != _as_stored(
        series.tags, "AcquisitionDate"
    ):
        series.tags = min(series.tags, tags, key=lambda each: scan_date(each) or "9")
    shared = first_item(tags, "SharedFunctionalGroupsSequence")
    for element in first_item(shared, "UnassignedSharedConvertedAttributesSequence").elements():
        if element.tag not in tags:
            tags[element.tag] = element
    tags.pop("PerFrameFunctionalGroupsSequence", None)


def _joined(parts: list[Series]) -> list[Series]:
    """Files of one series may pad or encode the same values differently."""
    whole: dict[tuple[str, ...], Series] = {}
    for part in parts:
        key = tuple(text_of(part.tags, keyword) for keyword in _OF_A_SERIES)
        first = whole.setdefault(key, part)
        if first is not part:
            known = {plane[1:] for plane in first.planes}
            first.planes += [plane for plane in part.planes if plane[1:] not in known]
    return list(whole.values())


def _header(files: ExportFiles, member: Member) -> Dataset | None:
    with files.open(member) as stream:
        if not starts_as_dicom(stream):
            return None
        try:
            # Older scanners write no preamble, which only `force` gets past.
            tags = pydicom.dcmread(stream, stop_before_pixels=True, force=True)
        except Exception:  # whatever else lies in an export fails in a way of its own
            return None
    return tags if "SOPClassUID" in tags and "SeriesInstanceUID" in tags else None
