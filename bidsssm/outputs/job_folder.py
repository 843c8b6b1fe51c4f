"""A job's hold on an output folder: its lock, and its scratch space, which a success removes."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from bidsssm.core.errors import ExitCode, InputError, refusal
from bidsssm.model.file import PRIVATE
from bidsssm.outputs.publishing import remove_empty_folders
from bidsssm.outputs.writer import write_bytes

_REMOVALS_AT_ONCE = 16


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

    def stage(self, files: Path) -> None:
        """Copy what is in this folder. A link would let an edit of the output reach the cache."""
        for path in filter(Path.is_file, files.rglob("*")):
            write_bytes(path.read_bytes(), self.staged / path.relative_to(files))

    def publishing(self) -> AbstractContextManager[None]:
        """Jobs take turns to change the output folder."""
        return locked(self.locks / "publishing.lock", wait=True)


@contextmanager
def open_job(name: str, output_dir: Path, work_dir: Path | None = None) -> Iterator[Job]:
    """A job of the same name resumes an interrupted one, and cannot run beside it."""
    # It holds people's scans, and stays after an interruption.
    scratch = Path(PRIVATE, ".work", name)
    job = Job(name, work_dir or output_dir / scratch, output_dir / scratch, output_dir / ".work")
    try:
        with locked(job.locks / f"{name}.lock", wait=False):
            with job.publishing():
                job.scratch.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(job.staged, ignore_errors=True)
            try:
                yield job
                remove_scratch(job.scratch)
            finally:
                shutil.rmtree(job.staged, ignore_errors=True)
                with suppress(OSError), job.publishing():
                    remove_empty_folders(output_dir, scratch)
    except OSError as error:
        raise cannot_write(error.filename or output_dir, error.strerror or error) from None
    finally:
        with suppress(OSError):  # in use by other jobs
            job.locks.rmdir()


def remove_scratch(folder: Path) -> None:
    """Many at a time, since each removal waits for a disk that trims, or for a file server."""

    def remove(path: Path) -> None:
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):
            path.unlink()

    with ThreadPoolExecutor(_REMOVALS_AT_ONCE) as pool:
        for part in _entries(folder):
            list(pool.map(remove, _entries(part)))
    shutil.rmtree(folder, ignore_errors=True)


def _entries(folder: Path) -> list[Path]:
    """None behind a link, which may lead out of the scratch space."""
    return [] if folder.is_symlink() else list(folder.glob("*"))


def cannot_write(where: object, reason: object) -> InputError:
    remedy = "Free some space or check the permissions, then run the same command to resume."
    return refusal(where, f"cannot be written ({reason})", remedy, ExitCode.CANNOT_WRITE)


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """A lock that works across a cluster's machines, and leaves no file in the user's dataset."""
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
