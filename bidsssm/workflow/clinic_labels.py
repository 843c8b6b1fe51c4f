"""Whose each scan of `bidsssm-score` is, and where its results go."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.dates import date_of
from bidsssm.inputs.identifiers import Key, bids_id, loose_form
from bidsssm.inputs.readers.in_memory import keyed_frame
from bidsssm.inputs.readers.loose_scans import LooseScan, table_of_scans
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.scan_table import ScanTable
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.numerals import is_missing
from bidsssm.inputs.timeline import Timeline
from bidsssm.workflow.clinic_inputs import GivenScan
from bidsssm.workflow.earlier_results import earlier_scans
from bidsssm.workflow.request import ClinicRequest, Visit


@dataclass(frozen=True)
class PlacedScan:
    given: GivenScan
    scan: LooseScan
    key: Key
    uri: str  # of its voxels, since its file's name may be the patient's

    @property
    def visit(self) -> Visit:
        return self.given.visit


def placed_scans(
    opened: list[tuple[GivenScan, LooseScan]], request: ClinicRequest
) -> list[PlacedScan]:
    scans = [scan for _, scan in opened]
    _check_labels(request, [given.visit for given, _ in opened], scans)
    placed: list[PlacedScan] = []
    labels: dict[tuple[int, int], str] = {}
    for number, (given, scan) in enumerate(opened, start=1):
        digest = scan.voxel_digest()
        if given.person not in labels:
            labels[given.person] = _person(given.visit, scan)
        session = given.visit.session or (given.choice.session if given.choice else "")
        if request.is_one_person and not session:
            session = scan.named["session"] if _are_named_visits(scans) else str(number)
        key = (labels[given.person], bids_id("ses", session))
        placed.append(PlacedScan(given, scan, key, f"urn:scan:{digest}"))
    return placed


def _are_named_visits(scans: list[LooseScan]) -> bool:
    sessions = {scan.named.get("session") for scan in scans}
    return len(sessions) == len(scans) and None not in sessions


def _check_labels(request: ClinicRequest, visits: list[Visit], scans: list[LooseScan]) -> None:
    """What the user says of whose the scans are must not contradict their names."""
    paths = [visit.path for visit in visits]
    named = {loose_form(scan.named_key[0]) for scan in scans if scan.named_key}
    if request.is_one_person and len(named) > 1 and not request.is_vouched_for:
        remedy = "Check whose they are. If each visit has its own pseudonym, add --same-person."
        raise refusal(listing(paths), "are named for different people", remedy, ExitCode.USAGE)
    by_name = [loose_form(bids_id("ses", scan.named.get("session", ""))) for scan in scans]
    for visit, of_name in zip(visits, by_name, strict=True):
        given = loose_form(bids_id("ses", visit.session))
        if given and of_name and given != of_name and given in by_name:
            cause = f"is given the session {visit.session}, which another scan has in its name"
            raise refusal(visit.path, cause, "Check the order of --session.", ExitCode.USAGE)


def _person(visit: Visit, scan: LooseScan) -> str:
    if visit.person:
        if label := bids_id("sub", visit.person):
            return label
        cause = "has no Latin letter or digit"
        raise refusal(f"--id {visit.person}", cause, "Choose another.", ExitCode.USAGE)
    stem = "" if scan.is_dicom else re.sub(r"(?i)\.(nii|img|hdr)(\.gz)?$", "", visit.path.name)
    if bids_name := re.match("sub-[^_]+", stem):
        stem = bids_name[0]
    return bids_id("sub", stem) or scan.label()


def table_of(scans: list[PlacedScan], request: ClinicRequest) -> ScanTable:
    keys = [placed.key for placed in scans]
    rows = []
    problems = Problems()
    for placed in scans:
        with problems.collect():
            rows.append(_facts(placed))
    problems.raise_any()
    if request.is_one_person:
        _check_order(scans, rows)
    is_in_given_order = request.is_one_person and not any("scan_date" in row for row in rows)
    # A shell lists ses-10 before ses-2, so names that show their order overrule the given one.
    if _are_named_visits([placed.scan for placed in scans]) and Timeline().knows(keys):
        is_in_given_order = False
    order = [session for _, session in keys] if is_in_given_order else []
    # Their dates cannot order two studies of one day, and their sessions do.
    days = [(placed.key[0], placed.scan.facts.get("scan_date")) for placed in scans]
    are_studies = all(placed.given.choice and not placed.visit.session for placed in scans)
    if are_studies and not request.is_one_person and len(set(days)) < len(days):
        order = sorted({session for _, session in keys if session})
    return table_of_scans(
        [placed.scan for placed in scans],
        keys,
        uris=[placed.uri for placed in scans],
        facts=Facts([keyed_frame("--fact", pd.DataFrame(rows, index=range(len(rows))), keys)]),
        stated=request.stated,
        session_order=tuple(order),
    )


def _check_order(scans: list[PlacedScan], rows: list[dict[str, str]]) -> None:
    """Anonymisers shift the dates of each export apart, which can reverse a follow-up."""
    dated = [
        (placed.visit.path, row["scan_date"])
        for placed, row in zip(scans, rows, strict=True)
        if "scan_date" in row and not any(map(is_date_column, placed.visit.facts))
    ]
    for (first, first_date), (second, second_date) in pairwise(dated):
        if first != second and second_date < first_date:
            cause = f"is given after {first}, but its header has an earlier date"
            remedy = (
                "Give the visits from first to last. If their dates were shifted, give the true "
                "ones with --fact scan_date."
            )
            raise refusal(second, cause, remedy, ExitCode.USAGE)


def _facts(placed: PlacedScan) -> dict[str, str]:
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


def check_places(scans: list[PlacedScan], output_dir: Path) -> None:
    """No result may take the place of another scan's, in this run or from an earlier one."""
    problems = Problems()
    taken: dict[Key, str] = {}
    folders = {folder.name.lower(): folder.name for folder in output_dir.glob("sub-*/")}
    remedy = "Give another --id, or a --session if it is a new visit of that person."
    for placed in scans:
        person, session = placed.key
        path = placed.given.where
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
