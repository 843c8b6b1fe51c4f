"""A run's folders: checked before any work, and cleaned after a success."""

import fcntl
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from bidsssm.core.errors import ExitCode, InputError, refusal
from bidsssm.inputs.datasets import Inputs, generator, read_json
from bidsssm.outputs.dataset import DESCRIPTION, write_dataset_files
from bidsssm.outputs.writer import write_bytes
from bidsssm.workflow.request import Request
from bidsssm.workflow.steps import cannot_write, versions

FILES = "files"  # the part of a step's folder that is published


@dataclass(frozen=True)
class Job:
    name: str
    work: Path
    staged: Path  # on the output's file system, so that publishing is a matter of renames

    def stage(self, folder: Path) -> None:
        if (folder / FILES).exists():
            shutil.copytree(
                folder / FILES, self.staged, dirs_exist_ok=True, copy_function=shutil.copyfile
            )


def check_destinations(request: Request, inputs: Inputs) -> None:
    sources = [request.bids_dir, *inputs.roots.values()]
    for folder in filter(None, (request.output_dir, request.work_dir)):
        for source in sources:
            parts = folder.relative_to(source).parts if folder.is_relative_to(source) else None
            if parts is not None and not (len(parts) > 1 and parts[0] == "derivatives"):
                remedy = "Choose a folder outside it, or a new one under its derivatives/."
                raise refusal(
                    folder,
                    f"lies in the input {source}, which is never written to",
                    remedy,
                    ExitCode.CANNOT_WRITE,
                )
    output, work = request.output_dir, request.work_dir
    if work and work.is_relative_to(output):
        remedy = "Put it elsewhere: it holds image data, and is not valid BIDS."
        raise refusal(work, "is a working folder inside OUTPUT_DIR", remedy, ExitCode.USAGE)
    if (output / DESCRIPTION).exists() and generator(output) != "bidsssm":
        cause = "holds a dataset that bidsssm did not write"
        raise refusal(output, cause, "Choose a new or empty folder.", ExitCode.CANNOT_WRITE)


@contextmanager
def open_job(request: Request) -> Iterator[Job]:
    """The same command gets the same folder, so that it resumes; other jobs get their own."""
    selection = (
        request.participants,
        request.sessions,
        [str(p.resolve()) for p in request.models],
        request.filter_file,
    )
    digest = hashlib.sha256(repr(selection).encode()).hexdigest()[:12]
    name = "group" if request.level == "group" else f"participant-{digest}"
    scratch = request.output_dir / ".work" / name
    job = Job(name, request.work_dir / name if request.work_dir else scratch, scratch / "staged")
    try:
        with _locked(scratch), _locked(job.work) if job.work != scratch else nullcontext():
            shutil.rmtree(job.staged, ignore_errors=True)
            yield job
            shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):  # other jobs may still be using it
            scratch.parent.rmdir()
    except OSError as error:
        shutil.rmtree(job.staged, ignore_errors=True)
        raise InputError(cannot_write(error, request.output_dir)) from None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            cause = "is in use by another run of the same job"
            raise refusal(folder, cause, "Wait for it to end.", ExitCode.CANNOT_WRITE) from None
        yield


def provenance(request: Request) -> dict[str, str]:
    return {
        "Date": time.strftime("%Y-%m-%d %H:%M %Z"),
        "Command": request.command,
        "Software": ", ".join(f"{name} {number}" for name, number in versions().items()),
    }


def stage_dataset(job: Job, request: Request, inputs: Inputs, log: list[str]) -> None:
    authors = read_json(request.bids_dir / DESCRIPTION).get("Authors")
    earlier = read_json(request.output_dir / DESCRIPTION)
    write_dataset_files(
        job.staged,
        request.output_dir,
        inputs.roots,
        authors if isinstance(authors, list) else [],
        earlier,
    )
    lines = [f"{key}: {value}" for key, value in provenance(request).items()] + log
    name = f"{time.strftime('%Y%m%dT%H%M%S')}_{job.name}_{os.getpid()}.log"
    write_bytes("\n".join([*lines, ""]).encode(), job.staged / "logs" / name)
