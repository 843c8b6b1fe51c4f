"""Scoring loose scans: they become a temporary dataset, of which the output keeps no copy."""

import errno
import hashlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import FileRecipe
from bidsssm.inputs.dates import date_of
from bidsssm.inputs.features.tracers import tracer_key
from bidsssm.inputs.identifiers import bids_id
from bidsssm.inputs.loose.images import LooseImage, open_images
from bidsssm.inputs.loose.settings import ImportSettings
from bidsssm.inputs.loose.table import ListedScan
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.numerals import is_missing
from bidsssm.model.file import find_models, read_model
from bidsssm.outputs.writer import DESCRIPTION, write_json, write_tsv
from bidsssm.workflow.earlier_results import earlier_scans
from bidsssm.workflow.engine import Progress
from bidsssm.workflow.importing import file_name, with_stated_tracer, write_images, write_marks
from bidsssm.workflow.participant import run_participant
from bidsssm.workflow.request import Request

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@dataclass(frozen=True)
class Visit:
    """A scan, with whatever the user has said of it."""

    path: Path
    person: str
    session: str
    facts: dict[str, str]


def score_visits(
    visits: list[Visit],
    settings: ImportSettings,
    request: Request,
    progress: Progress,
    *,
    is_one_person: bool,
) -> None:
    models = [read_model(path) for path in find_models(request.models)]
    tracers = {
        tracer_key(r.tracer): r.tracer
        for m in models
        for r in m.recipes
        if isinstance(r, FileRecipe) and r.tracer
    }
    usual = next(iter(tracers.values())) if len(tracers) == 1 else ""
    with _temporary_folder() as scratch:
        root, scans, rows = Path(scratch).resolve() / "scans", list[ListedScan](), []
        images = open_images([visit.path for visit in visits], settings, Path(scratch))
        for number, (visit, image) in enumerate(zip(visits, images, strict=True)):
            digest = hashlib.sha256(np.asarray(image.as_nifti().dataobj).tobytes()).hexdigest()[:16]
            images[number] = replace(
                image, sidecar=image.sidecar | {"StandsFor": f"urn:scan:{digest}"}
            )
            stated = set(map(header_key, visit.facts))
            facts = {
                name: value for name, value in image.facts.items() if header_key(name) not in stated
            } | visit.facts
            person = scans[0].participant_id if is_one_person and scans else _person(visit, digest)
            session = (
                visit.session
                or image.facts.get("scan_date", "").replace("-", "")
                or (str(number + 1) if is_one_person else "")
            )
            written = {"participant": visit.person}
            scan = with_stated_tracer(
                ListedScan(person, bids_id("ses", session), "", visit.path, written),
                image,
                settings,
            )
            # Like the API, this takes a scan that does not say to be of the model's tracer.
            scans.append(scan if scan.tracer else replace(scan, tracer=usual))
            images[number].sidecar["TracerIsAssumed"] = not scan.tracer
            rows.append({"participant_id": person, "session_id": scan.session_id or None} | facts)
        _settle_dates(rows)

        def check_and_mark(staged: Path) -> None:
            _check_places(scans, images, request.output_dir)
            write_marks(staged, scans, images, request.output_dir, settings)

        check_and_mark(Path(scratch, "unpublished"))  # so that a refusal comes before the work
        write_images(root, scans, images, [file_name(scan, settings) for scan in scans], settings)
        write_tsv(
            pd.DataFrame(rows).dropna(axis=1, how="all"),
            table := Path(scratch, "facts.tsv"),
        )
        write_json({"Name": "scans", "BIDSVersion": "1.11.1"}, root / DESCRIPTION)
        order = (
            tuple(scan.session_id for scan in scans)
            if is_one_person and not any("scan_date" in row for row in rows)
            else ()
        )
        people = tuple(sorted({scan.participant_id for scan in scans}))
        try:
            statuses = run_participant(
                replace(
                    request,
                    bids_dir=root,
                    tables=(table,),
                    participants=people,
                    session_order=order,
                ),
                progress,
                check_and_mark,  # again, as another job may have published meanwhile
            )
        except InputError as error:
            raise _in_the_users_words(
                error, {str(root / file_name(scan, settings)): scan.image for scan in scans}, table
            ) from None
    if all(status == "declined" for status in statuses):
        raise refusal(
            listing(visit.path for visit in visits),
            "was declined, and has no score",
            "The reason is above, and in the report.",
        )


@contextmanager
def _temporary_folder() -> Iterator[str]:
    try:
        with tempfile.TemporaryDirectory(prefix="bidsssm-") as folder:
            yield folder
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        cause = f"has no room for a temporary copy of the scans ({error.strerror})"
        remedy = "Free some space there, or set the variable TMPDIR to a folder that has more."
        raise refusal(tempfile.gettempdir(), cause, remedy, ExitCode.CANNOT_WRITE) from None


def _person(visit: Visit, digest: str) -> str:
    """A DICOM folder's name may be the patient's, so its label is of its voxels."""
    named = re.sub(r"(?i)\.(nii|img|hdr)(\.gz)?$", "", visit.path.name)
    if bids := re.match("sub-[^_]+", named):
        named = bids[0]
    if visit.person and not bids_id("sub", visit.person):
        raise refusal(
            f"--id {visit.person}",
            "has no Latin letter or digit",
            "Choose another.",
            ExitCode.USAGE,
        )
    return (
        bids_id("sub", visit.person or ("" if visit.path.is_dir() else named))
        or f"sub-scan{digest[:8]}"
    )


def _check_places(scans: list[ListedScan], images: list[LooseImage], output_dir: Path) -> None:
    """No result may take the place of another scan's, in this run or from an earlier one."""
    problems, taken = Problems(), dict[tuple[str, str], Path]()
    people = {folder.name.lower(): folder.name for folder in output_dir.glob("sub-*/")}
    remedy = "Give another --id, or a --session if it is a new visit of that person."
    for scan, image in zip(scans, images, strict=True):
        who = f"{scan.participant_id} {scan.session_id}".strip()
        if (key := (scan.participant_id.lower(), scan.session_id.lower())) in taken:
            problems.add(
                scan.image, f"would be {who}, and so would {taken[key]}", remedy, ExitCode.USAGE
            )
        taken[key] = scan.image
        if (known := people.get(key[0], scan.participant_id)) != scan.participant_id:
            cause = f"would be {scan.participant_id}, which is spelt {known} in {output_dir}"
            advice = "Spell it so, or let a letter differ if it is someone else."
            problems.add(scan.image, cause, advice, ExitCode.USAGE)
        if any(
            earlier.key[1] == scan.session_id
            and earlier.sources not in ([], [image.sidecar["StandsFor"]])
            for earlier in earlier_scans(output_dir, scan.participant_id)
        ):
            problems.add(
                scan.image,
                f"would replace the results of another scan, {who} in {output_dir}",
                remedy,
                ExitCode.USAGE,
            )
    problems.raise_any()


def _settle_dates(rows: list[dict[str, Any]]) -> None:
    """Write all dates in one form. Each is typed on its own, so it must be clear on its own."""
    problems = Problems()
    for row in rows:
        for name in filter(is_date_column, row):
            if date := date_of(row[name]):
                row[name] = date.isoformat()
            elif not is_missing(row[name]):
                cause = "is not a date, or has a day and a month that could be either"
                remedy = "Write it as 2024-03-05."
                problems.add(f"{name}={row[name]}", cause, remedy, ExitCode.USAGE)
    problems.raise_any()


def _in_the_users_words(error: InputError, given: dict[str, Path], table: Path) -> InputError:
    def named(text: str) -> str:
        for copy, path in given.items():
            text = text.replace(f"{copy}.nii.gz", str(path)).replace(
                f"{Path(copy).name}.nii.gz", str(path)
            )
        return text.replace(str(table), "--fact")

    return InputError(
        *(replace(one, where=named(one.where), cause=named(one.cause)) for one in error.problems)
    )
