"""`bidsssm-score`: scans that lie in no dataset, of which the output keeps no copy."""

import re
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.dates import date_of
from bidsssm.inputs.identifiers import Key, bids_id, loose_form
from bidsssm.inputs.loose.marks import LabelledScan, marks_of, write_marks
from bidsssm.inputs.readers.in_memory import keyed_frame
from bidsssm.inputs.readers.loose_scans import LooseScan, open_scans, table_of_scans
from bidsssm.inputs.readers.row_order import check_labels
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.scan_table import ScanTable
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.numerals import is_missing
from bidsssm.inputs.timeline import Timeline
from bidsssm.pipeline.run_record import RunRecord
from bidsssm.workflow.earlier_results import check_models, earlier_scans
from bidsssm.workflow.model_choice import read_models, scans_by_model
from bidsssm.workflow.plugin_choice import choose_plugin
from bidsssm.workflow.progress import Progress
from bidsssm.workflow.request import ClinicRequest, Resources, StudyFlags, Visit
from bidsssm.workflow.requested_inputs import participant_job_name
from bidsssm.workflow.scoring_run import ScoringRun


@dataclass(frozen=True)
class _PlacedScan:
    visit: Visit
    scan: LooseScan
    key: Key
    uri: str  # of its voxels, since its file's name may be the patient's


def score_visits(request: ClinicRequest, progress: Progress) -> None:
    output_dir = request.output_dir
    record = RunRecord("bidsssm-score", output_dir)  # its arguments may name the patient
    progress.say("Finding and checking the inputs")
    record.check_destinations()
    models = read_models(request.models, StudyFlags(features={"window": request.window}))
    check_models(output_dir, models, {})
    scans = _placed_scans(request)
    labelled = [
        LabelledScan(placed.key[0], placed.visit.person, placed.visit.path, placed.scan.identity)
        for placed in scans
    ]

    def checked_marks() -> dict[str, dict[str, object]]:
        _check_places(scans, output_dir)
        return marks_of(labelled, output_dir, is_vouched_for=request.is_vouched_for)

    checked_marks()  # so that a refusal comes before the work
    by_model, warnings = scans_by_model(
        _table(scans, request), models, are_from_a_folder=len(request.models) < len(models)
    )
    scoring = ScoringRun(by_model, warnings, record, choose_plugin(Resources()), progress)
    outcomes = scoring.run(
        participant_job_name(request.models, sorted({placed.key[0] for placed in scans})),
        # Checked again, as another job may have published meanwhile.
        before_publishing=lambda staged: write_marks(staged, checked_marks()),
    )
    if all(outcome.status == "declined" for outcome in outcomes):
        paths = listing(visit.path for visit in request.visits)
        remedy = "The reason is above, and in the report."
        raise refusal(paths, "was declined, and has no score", remedy)


def _placed_scans(request: ClinicRequest) -> list[_PlacedScan]:
    opened = open_scans([visit.path for visit in request.visits], request.stated)
    _check_labels(request, opened)
    placed: list[_PlacedScan] = []
    for number, (visit, scan) in enumerate(zip(request.visits, opened, strict=True), start=1):
        digest = scan.voxel_digest()
        person = placed[0].key[0] if request.is_one_person and placed else _person(visit, digest)
        session = visit.session or scan.facts.get("scan_date", "").replace("-", "")
        if request.is_one_person and not session:
            session = scan.named["session"] if _are_named_visits(opened) else str(number)
        key = (person, bids_id("ses", session))
        placed.append(_PlacedScan(visit, scan, key, f"urn:scan:{digest}"))
    return placed


def _are_named_visits(scans: list[LooseScan]) -> bool:
    sessions = {scan.named.get("session") for scan in scans}
    return len(sessions) == len(scans) and None not in sessions


def _check_labels(request: ClinicRequest, scans: list[LooseScan]) -> None:
    """What the user says of whose the scans are must not contradict their names."""
    paths = [visit.path for visit in request.visits]
    if not request.is_one_person:
        check_labels(paths, [visit.person for visit in request.visits], "--id")
    named = {loose_form(scan.named_key[0]) for scan in scans if scan.named_key}
    if request.is_one_person and len(named) > 1 and not request.is_vouched_for:
        remedy = "Check whose they are. If each visit has its own pseudonym, add --same-person."
        raise refusal(listing(paths), "are named for different people", remedy, ExitCode.USAGE)
    by_name = [loose_form(bids_id("ses", scan.named.get("session", ""))) for scan in scans]
    for visit, of_name in zip(request.visits, by_name, strict=True):
        given = loose_form(bids_id("ses", visit.session))
        if given and of_name and given != of_name and given in by_name:
            cause = f"is given the session {visit.session}, which another scan has in its name"
            raise refusal(visit.path, cause, "Check the order of --session.", ExitCode.USAGE)


def _person(visit: Visit, digest: str) -> str:
    """A DICOM folder's name may be the patient's, so its label is of its voxels."""
    if visit.person:
        if label := bids_id("sub", visit.person):
            return label
        cause = "has no Latin letter or digit"
        raise refusal(f"--id {visit.person}", cause, "Choose another.", ExitCode.USAGE)
    stem = (
        "" if visit.path.is_dir() else re.sub(r"(?i)\.(nii|img|hdr)(\.gz)?$", "", visit.path.name)
    )
    if bids_name := re.match("sub-[^_]+", stem):
        stem = bids_name[0]
    return bids_id("sub", stem) or f"sub-scan{digest[:8]}"


def _table(scans: list[_PlacedScan], request: ClinicRequest) -> ScanTable:
    keys = [placed.key for placed in scans]
    rows = []
    problems = Problems()
    for placed in scans:
        with problems.collect():
            rows.append(_facts(placed))
    problems.raise_any()
    is_in_given_order = request.is_one_person and not any("scan_date" in row for row in rows)
    # A shell lists ses-10 before ses-2, so names that show their order overrule the given one.
    if _are_named_visits([placed.scan for placed in scans]) and Timeline().knows(keys):
        is_in_given_order = False
    return table_of_scans(
        [placed.scan for placed in scans],
        keys,
        uris=[placed.uri for placed in scans],
        facts=Facts([keyed_frame("--fact", pd.DataFrame(rows, index=range(len(rows))), keys)]),
        stated=request.stated,
        session_order=tuple(session for _, session in keys) if is_in_given_order else (),
    )


def _facts(placed: _PlacedScan) -> dict[str, str]:
    """What the user typed, and what a DICOM header adds to that."""
    typed = placed.visit.facts
    taken = set(map(header_key, typed))
    facts = {name: v for name, v in placed.scan.facts.items() if header_key(name) not in taken}
    facts |= typed
    # Each date is typed on its own, so it must be clear on its own.
    for name in filter(is_date_column, facts):
        if date := date_of(facts[name]):
            facts[name] = date.isoformat()
        elif not is_missing(facts[name]):
            cause = "is not a date, or has a day and a month that could be either"
            raise refusal(f"{name}={facts[name]}", cause, "Write it as 2024-03-05.", ExitCode.USAGE)
    return facts


def _check_places(scans: list[_PlacedScan], output_dir: Path) -> None:
    """No result may take the place of another scan's, in this run or from an earlier one."""
    problems = Problems()
    taken: dict[Key, Path] = {}
    folders = {folder.name.lower(): folder.name for folder in output_dir.glob("sub-*/")}
    remedy = "Give another --id, or a --session if it is a new visit of that person."
    for placed in scans:
        person, session = placed.key
        path = placed.visit.path
        who = f"{person} {session}".strip()
        place = (person.lower(), session.lower())
        if place in taken:
            problems.add(
                path, f"would be {who}, and so would {taken[place]}", remedy, ExitCode.USAGE
            )
        taken[place] = path
        spelling = folders.get(person.lower(), person)
        if spelling != person:
            cause = f"would be {person}, which is spelt {spelling} in {output_dir}"
            advice = "Spell it so, or let a letter differ if it is someone else."
            problems.add(path, cause, advice, ExitCode.USAGE)
        earlier = [scan for scan in earlier_scans(output_dir, person) if scan.key[1] == session]
        if any(scan.sources not in ([], [placed.uri]) for scan in earlier):
            cause = f"would replace the results of another scan, {who} in {output_dir}"
            problems.add(path, cause, remedy, ExitCode.USAGE)
    problems.raise_any()
