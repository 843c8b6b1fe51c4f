"""A lock between jobs, on any machine, that ends with its process and leaves no file behind."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from bidsssm.core.errors import ExitCode, refusal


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
