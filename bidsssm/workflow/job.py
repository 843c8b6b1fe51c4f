"""A run's study, inputs and folders: checked before any work, and cleaned after a success."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TextIO

from pydantic import TypeAdapter

from bidsssm.core.errors import ExitCode, Problems, refusal, require_file, suggestion
from bidsssm.core.features import Entities, long_names
from bidsssm.inputs.datasets import Inputs, find_roots, generator
from bidsssm.inputs.files import read_json
from bidsssm.inputs.identifiers import without_prefix
from bidsssm.inputs.study_file import Study, parse_study, read_toml, upgrade_notes
from bidsssm.model.file import PRIVATE
from bidsssm.model.schema import FORMAT_VERSION
from bidsssm.outputs.naming import as_label
from bidsssm.outputs.publishing import remove_empty_folders
from bidsssm.outputs.writer import DESCRIPTION, write_bytes, write_dataset_files
from bidsssm.workflow.request import Request
from bidsssm.workflow.steps import Step, cannot_write, folder_of, versions

_FLAG_FEATURES = "images"
FILES = "files"  # the part of a step's folder that is published


def file_filter(request: Request, features: str, suffix: str) -> dict[str, str]:
    """Entities from --bids-filter-file, under the suffix or the features' name, and --select."""
    filters: dict[str, Any] = {}
    if request.filter_file:
        require_file(request.filter_file)
        filters = {key.lower(): entry for key, entry in read_json(request.filter_file).items()}
    chosen: dict[str, str] = {}
    suffix = request.select.get("suffix", suffix)
    for entry in (filters.get(key.lower(), {}) for key in (suffix, features)):
        if not isinstance(entry, dict):
            remedy = 'Write it as {"pet": {"tracer": "18FFDG"}}.'
            raise refusal(request.filter_file, "is not a filter file", remedy, ExitCode.USAGE)
        chosen |= TypeAdapter(Entities).validate_python(entry)
    return chosen | long_names(request.select)


def study_of(request: Request) -> Study:
    if request.study:
        content, where = read_toml(request.study), str(request.study)
        folders = [request.study.parent, request.bids_dir]
    else:
        content = {
            "features": {
                _FLAG_FEATURES: {"kind": "voxels", "select": {"suffix": "pet"}, **request.features}
            }
        }
        if request.analysis:
            outcome = request.analysis.get("outcome")
            name = (
                request.name
                or as_label(outcome or "".join(request.analysis.get("case", ())))[:60] + "RP"
            )
            content["analyses"] = {
                name: {"method": "outcome" if outcome else "ssm", **request.analysis}
            }
        where, folders = "The command line", [Path()]
    written = parse_study(content, where, folders)
    notes = upgrade_notes(content, written)
    content = written.filled_in() | {"format": FORMAT_VERSION}
    for name, features in content["features"].items():
        if "select" in features and "file" not in features:
            if not request.realign:
                features["realign"] = False
            features["select"] |= file_filter(
                request, name, features["select"].get("suffix", "pet")
            )
    added = {"tables": [str(p.absolute()) for p in request.tables], "exclude": request.exclude}
    content |= {key: list(dict.fromkeys([*content[key], *more])) for key, more in added.items()}
    overrides = {
        "participants": request.participants,
        "sessions": request.sessions,
        "session_order": request.session_order,
    }
    content |= {key: list(value) for key, value in overrides.items() if value}
    if request.seed is not None:
        content["seed"] = request.seed
    return replace(parse_study(content, where, folders), upgrade_notes=notes)


def inputs_of(request: Request, study: Study | None) -> Inputs:
    general = study.general if study else request
    files = [getattr(one, "file", None) for one in study.features.values()] if study else []

    def identifiers(entity: str, labels: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({f"{entity}-{without_prefix(entity, label)}" for label in labels}))

    return Inputs(
        request.bids_dir,
        _distinctly_named(
            find_roots(request.bids_dir, request.derivatives, validate=request.validate),
            request.output_dir,
        ),
        identifiers("sub", general.participants),
        identifiers("ses", general.sessions),
        tuple(map(Path, general.tables)),
        session_order=general.session_order or request.session_order,
        roots_named=bool(request.derivatives),
        measure_tables=frozenset(Path(file).resolve() for file in files if file),
    )


def _distinctly_named(roots: dict[str, Path], output_dir: Path) -> dict[str, Path]:
    """Earlier results name their sources by dataset, so a name must keep its meaning."""
    links = read_json(output_dir / DESCRIPTION).get("DatasetLinks", {})
    named: dict[str, Path] = {}
    for name, root in roots.items():
        while name in named or (output_dir / links.get(name, root)).resolve() != root:
            name += "+"
        named[name] = root
    return named


def check_selected(inputs: Inputs, found: set[str]) -> None:
    """A label that selects nobody is a typo, even when the other labels are right."""
    problems = Problems()
    for person in sorted(set(inputs.participants) - found):
        remedy = inputs.label_advice(person) or "Check the label and the selection."
        problems.add(person, "has nothing to be analysed", remedy, ExitCode.NOTHING_SELECTED)
    unseen = sorted(set(inputs.sessions) - inputs.sessions_seen)
    # A job for a few people gets the whole study's sessions, and they need not have them all.
    if not inputs.participants or len(unseen) == len(inputs.sessions):
        known = sorted(name.removeprefix("ses-") for name in inputs.sessions_seen if name)
        for session in unseen:
            remedy = suggestion(session[4:], known) if known else "These data have no sessions."
            problems.add(session, "has nothing to be analysed", remedy, ExitCode.NOTHING_SELECTED)
    problems.raise_any()


@dataclass(frozen=True)
class Job:
    name: str
    work: Path  # the cache, which jobs may share
    scratch: Path  # on the output's file system, so that publishing is a matter of renames
    locks: Path

    @property
    def staged(self) -> Path:
        return self.scratch / "staged"

    @property
    def attempts(self) -> Path:
        return self.work / "running" / hashlib.sha256(bytes(self.scratch)).hexdigest()[:12]

    def stage(self, step: Step) -> None:
        """Copies, as a link would let an edit of the output reach the cache."""
        files = folder_of(step, self.work) / FILES
        for path in filter(Path.is_file, files.rglob("*")):
            write_bytes(path.read_bytes(), self.staged / path.relative_to(files))

    def publishing(self) -> AbstractContextManager[None]:
        """Jobs take turns to change the output folder."""
        return locked(self.locks / "publishing.lock", wait=True)


def check_destinations(request: Request, inputs: Inputs) -> None:
    sources = [request.bids_dir, *inputs.roots.values()]
    for folder in filter(None, (request.output_dir, request.work_dir)):
        for source in sources:
            parts = folder.relative_to(source).parts if folder.is_relative_to(source) else None
            if parts is not None and not (len(parts) > 1 and parts[0] == "derivatives"):
                cause = f"lies in the input {source}, which is never written to"
                remedy = "Choose a folder outside it, or a new one under its derivatives/."
                raise refusal(folder, cause, remedy, ExitCode.CANNOT_WRITE)
    output, work = request.output_dir, request.work_dir
    if work and work.is_relative_to(output):
        remedy = "Put it elsewhere: it holds image data, and is not valid BIDS."
        raise refusal(work, "is a working folder inside OUTPUT_DIR", remedy, ExitCode.USAGE)
    if os.access(output / DESCRIPTION, os.F_OK) and generator(output) != "bidsssm":
        cause = "holds a dataset that bidsssm did not write"
        raise refusal(output, cause, "Choose a new or empty folder.", ExitCode.CANNOT_WRITE)


def _job_name(request: Request) -> str:
    """The same selection gets the same name, so that it resumes; other jobs get their own."""
    if request.level == "group":
        return "group"
    dataset = None if request.keeps_no_input else request.bids_dir
    files = filter(None, (dataset, *request.models, request.study, request.filter_file))
    selection = (request.participants, request.sessions, request.select, request.derivatives)
    digest = hashlib.sha256(repr(([path.resolve() for path in files], selection)).encode())
    return f"participant-{digest.hexdigest()[:12]}"


@contextmanager
def open_job(request: Request) -> Iterator[Job]:
    name = _job_name(request)
    output_dir = request.output_dir
    # It holds people's scans, and stays after an interruption.
    scratch = Path(PRIVATE, ".work", name)
    job = Job(
        name, request.work_dir or output_dir / scratch, output_dir / scratch, output_dir / ".work"
    )
    try:
        with locked(job.locks / f"{name}.lock", wait=False):
            with job.publishing():
                job.scratch.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(job.staged, ignore_errors=True)
            try:
                yield job
                shutil.rmtree(job.scratch, ignore_errors=True)
            finally:
                shutil.rmtree(job.staged, ignore_errors=True)
                with suppress(OSError), job.publishing():
                    remove_empty_folders(output_dir, scratch)
    except OSError as error:
        raise cannot_write(error.filename or output_dir, error.strerror or error) from None
    finally:
        with suppress(OSError):  # in use by other jobs
            job.locks.rmdir()


def provenance(request: Request) -> dict[str, str]:
    return {
        "Date": time.strftime("%Y-%m-%d %H:%M %Z"),
        "Command": request.command,
        "Software": ", ".join(f"{name} {number}" for name, number in versions().items()),
    }


def stage_dataset(job: Job, request: Request, inputs: Inputs, log: list[str]) -> None:
    """This builds on the files in place, so it belongs in the job's turn to publish."""
    authors = read_json(request.bids_dir / DESCRIPTION).get("Authors")
    earlier = read_json(request.output_dir / DESCRIPTION)
    write_dataset_files(
        job.staged,
        request.output_dir,
        {} if request.keeps_no_input else inputs.roots,
        authors if isinstance(authors, list) else [],
        earlier,
    )
    lines = [f"{key}: {value}" for key, value in provenance(request).items()] + log
    name = f"{time.strftime('%Y%m%dT%H%M%S')}_{job.name}_{os.urandom(3).hex()}.log"
    write_bytes("\n".join([*lines, ""]).encode(), job.staged / "logs" / name)


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    path.parent.parent.mkdir(parents=True, exist_ok=True)
    while True:
        # Another job may remove the file, or its empty folder, at any point before we hold it.
        with suppress(FileExistsError):
            path.parent.mkdir()
        try:
            file = path.open("a")
        except FileNotFoundError:
            if path.parent.is_symlink():
                raise
            continue
        with file:
            if _hold(file, path, wait):
                try:
                    yield
                finally:
                    path.unlink(missing_ok=True)
                return


def _hold(file: TextIO, path: Path, wait: bool) -> bool:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        cause = "is held by another run of the same job"
        raise refusal(path, cause, "Wait for that one to end.", ExitCode.CANNOT_WRITE) from None
