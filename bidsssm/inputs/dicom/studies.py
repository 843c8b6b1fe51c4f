"""An export's headers, grouped into people, their studies and the series of each."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from bidsssm.inputs.dicom.headers import OF_A_STUDY, series_in
from bidsssm.inputs.dicom.patient_record import PatientRecord, scan_date
from bidsssm.inputs.dicom.series import Series
from bidsssm.inputs.dicom.tag_values import clock_time, date_in, text_of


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


def people_in(export: Path, processes: int = 1) -> list[list[Study]]:
    """In the order of their first files' names, each with their studies from first to last."""
    with warnings.catch_warnings(action="ignore"):  # pydicom's would quote the headers
        by_study: dict[tuple[str, ...], list[Series]] = {}
        for series in series_in(export, processes):
            key = tuple(text_of(series.tags, keyword) for keyword in OF_A_STUDY)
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
