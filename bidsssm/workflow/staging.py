"""Putting an imported dataset in place, whole or not at all, whenever the import is stopped.

Files enter the folder by renames that are listed in a journal first. While the journal is
there nothing reads the dataset, and the next import undoes what it lists.
"""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.inputs.readers.dataset_roots import IMPORT_JOURNAL
from bidsssm.outputs.job_folder import locked
from bidsssm.outputs.publishing import remove_empty_folders
from bidsssm.outputs.writer import DESCRIPTION, write_bytes
from bidsssm.workflow.appending import check_visits, joined_with

_HIDDEN = ".importing-"


@contextmanager
def staged_dataset(target: Path, *, append: bool) -> Iterator[Path]:
    """A hidden folder whose content becomes `target`, or joins it, if the block succeeds."""
    is_new = not target.exists()
    try:
        with _within(target, append) as root:
            yield root
    except OSError as error:
        cause = f"cannot be written ({error.strerror})"
        remedy = "Check the permissions and the free space."
        raise refusal(target, cause, remedy, ExitCode.CANNOT_WRITE) from None
    finally:
        if is_new:
            with suppress(OSError):  # it holds the dataset
                target.rmdir()


@contextmanager
def _within(target: Path, append: bool) -> Iterator[Path]:
    """All that a killed import leaves is inside `target`, where the next one finds it."""
    scratch = (target / IMPORT_JOURNAL).parent
    if target.exists() and not (target / IMPORT_JOURNAL).exists():
        _holds_a_dataset(target, append)
    try:
        with locked(scratch.with_suffix(".lock"), wait=False):
            _clean_up(target)
            is_joined = _holds_a_dataset(target, append)
            scratch.mkdir()
            try:
                root = scratch / "dataset"
                yield root
                moves = joined_with(root, target) if is_joined else {}
                check_visits(root)
                _commit(root, target, moves)
            finally:
                _clean_up(target)
    finally:
        with suppress(OSError):  # another job's
            scratch.parent.rmdir()


def _holds_a_dataset(target: Path, append: bool) -> bool:
    """Refuses a folder that holds anything but a dataset to be added to."""
    ours = {target / IMPORT_JOURNAL.parts[0], *target.glob(f"{_HIDDEN}*")}
    is_filled = not target.is_dir() or bool(set(target.iterdir()) - ours)
    if is_filled and not (append and (target / DESCRIPTION).is_file()):
        remedy = "Name a new or empty folder, or add to a dataset with --append."
        raise refusal(target, "already exists and is not empty", remedy, ExitCode.CANNOT_WRITE)
    return is_filled


def _commit(new: Path, target: Path, moves: dict[Path, Path]) -> None:
    """Rename the `moves`, and then the files of `new`, setting aside those that they replace."""
    steps = list(moves.items())
    for number, path in enumerate(sorted(filter(Path.is_file, new.rglob("*")))):
        place = target / path.relative_to(new)
        if os.path.lexists(place):
            steps.append((place, new.parent / f"replaced{number}"))
        steps.append((path, place))
    journal = target / IMPORT_JOURNAL
    names = [[str(path.relative_to(target)) for path in step] for step in steps]
    write_bytes(json.dumps(names).encode(), journal.with_suffix(".part"))
    journal.with_suffix(".part").rename(journal)
    for source, destination in steps:
        destination.parent.mkdir(parents=True, exist_ok=True)
        source.rename(destination)
    journal.unlink()
    for source in moves:
        remove_empty_folders(target, source.parent.relative_to(target))


def _clean_up(target: Path) -> None:
    """Undo an unfinished import, which is safe to repeat, and delete what any import has left."""
    journal = target / IMPORT_JOURNAL
    if journal.exists():
        for names in reversed(json.loads(journal.read_bytes())):
            source, destination = (target / name for name in names)
            if os.path.lexists(destination) and not os.path.lexists(source):
                source.parent.mkdir(parents=True, exist_ok=True)
                destination.rename(source)
            remove_empty_folders(target, destination.parent.relative_to(target))
        journal.unlink()
    for folder in (journal.parent, *target.glob(f"{_HIDDEN}*")):
        shutil.rmtree(folder, ignore_errors=True)
