"""What `bidsssm-score` was given, as one scan for each image and for each study of an export."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.dicom.export_files import is_export
from bidsssm.inputs.dicom.series import Series
from bidsssm.inputs.loose.series_choice import Choice, Export, read_export
from bidsssm.inputs.readers.row_order import check_labels
from bidsssm.inputs.tables.layout import header_key
from bidsssm.model.schema import FittedModel
from bidsssm.workflow.request import ClinicRequest, Visit

_GB_AT_A_TIME = 0.4  # of voxels from DICOM, which are held in memory until they are scored
_PEOPLE_AT_A_TIME = 48


@dataclass(frozen=True)
class GivenScan:
    visit: Visit
    argument: int  # from 1
    person: tuple[int, int]  # the same for one person's scans
    choice: Choice | None = None

    @property
    def source(self) -> Path | Series:
        return self.choice.series if self.choice else self.visit.path

    @property
    def where(self) -> str:
        return self.choice.study.where if self.choice else str(self.visit.path)


@dataclass
class GivenScans:
    scans: list[GivenScan] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)
    unread: Problems = field(default_factory=Problems)  # which need not stop the others

    def in_turns(self) -> Iterator[list[GivenScan]]:
        """Whole people, no more of them than fit in memory."""
        turn: list[GivenScan] = []
        for _, scans in groupby(self.scans, key=lambda scan: scan.person):
            of_dicom = [scan.choice.series.gigabytes for scan in turn if scan.choice]
            if sum(of_dicom) > _GB_AT_A_TIME or len(of_dicom) >= _PEOPLE_AT_A_TIME:
                yield turn
                turn = []
            turn += scans
        if turn:
            yield turn


def given_scans(
    request: ClinicRequest, models: Sequence[FittedModel], processes: int
) -> GivenScans:
    if not request.is_one_person:
        paths = [visit.path for visit in request.visits]
        check_labels(paths, [visit.person for visit in request.visits], "--id")
    given = GivenScans()
    for number, visit in enumerate(request.visits, start=1):
        owner = 0 if request.is_one_person else number
        if not is_export(visit.path):
            if request.identifies and visit.path.exists():
                cause = "is no DICOM, so it has no name or number for --identify"
                remedy = "Leave out --identify, and name the person with --id."
                raise refusal(visit.path, cause, remedy, ExitCode.USAGE)
            given.scans.append(GivenScan(visit, number, (owner, 0)))
            continue
        with given.unread.collect():
            export = read_export(visit.path, request.stated, models, processes)
            _check_what_is_said(visit, export, is_one_person=request.is_one_person)
            for place, studies in enumerate(export.people):
                given.scans += [GivenScan(visit, number, (owner, place), each) for each in studies]
            given.passed_over += export.passed_over
            export.problems.raise_any()
    is_misuse = any(problem.code == ExitCode.USAGE for problem in given.unread.gathered)
    if is_misuse or request.is_one_person or not given.scans:
        given.unread.raise_any()
    return given


def _check_what_is_said(visit: Visit, export: Export, *, is_one_person: bool) -> None:
    """What is said of one scan or one person must not fall on an export's others."""
    of_a_visit = [
        f"--fact {name}" for name in visit.facts if header_key(name) in ("age", "scandate")
    ]
    if visit.session:
        of_a_visit.append("--session")
    of_a_person = [f"--fact {name}" for name in visit.facts if header_key(name) == "sex"]
    if visit.person:
        of_a_person.append("--id")
    if is_one_person:
        of_a_person.append("--visits")
    for noun, count, options in (
        ("people", export.count_of_people, of_a_person + of_a_visit),
        ("studies", len(export.choices) + len(export.problems.gathered), of_a_visit),
    ):
        if count > 1 and options:
            cause = f"holds the PET scans of {count} {noun}, so {listing(options)} cannot be of all"
            remedy = "Leave that out, or give the folder of each study."
            raise refusal(visit.path, cause, remedy, ExitCode.USAGE)
