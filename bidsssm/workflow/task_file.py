"""A step as a file, which a worker or a cluster's job performs. A failure is left beside it."""

import errno
import pickle
import shutil
import tempfile
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from threadpoolctl import threadpool_limits

from bidsssm.core.errors import InputError, StepError, listing
from bidsssm.estimators.solvers.cache_folder import cache_folder
from bidsssm.estimators.threads import using_threads
from bidsssm.outputs.job_folder import cannot_write
from bidsssm.pipeline.steps import Step, Workspace
from bidsssm.workflow.cache import StoredResults, scan_store

_OF_WRITING = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)


def write_task(step: Step, work: Path, task: Path) -> None:
    results = StoredResults.of(step, work)
    if results.folder.exists() and not results.is_whole:
        shutil.rmtree(results.folder)
    results.folder.parent.mkdir(exist_ok=True)
    upstream = [StoredResults.of(needed, work) for needed in step.upstream]
    scans = tuple(job.once_prepared() for job in step.scans)
    alone = replace(step, needs=(), helpers=(), scans=scans)
    task.write_bytes(pickle.dumps((alone, upstream, scan_store(work), results)))


def perform(task: Path) -> None:
    """It does nothing if a step before it has failed."""
    cache_folder()  # before temporary files go into the draft
    step, upstream, store, results = pickle.loads(task.read_bytes())
    if not (all(needed.is_whole for needed in upstream) and all(map(store.has, step.scans))):
        return
    draft = StoredResults(task.with_suffix(".draft"))
    try:
        shutil.rmtree(draft.folder, ignore_errors=True)  # a cluster may run a job again
        draft.folder.mkdir()
        # BLAS gets one thread: the same sums in the same order, on any number of cores.
        with threadpool_limits(1), using_threads(step.threads), _temporary_files_in(draft.folder):
            step.function(Workspace(draft, upstream, store, step.scans), *step.arguments)
        draft.become(results)
    except Exception as error:
        shutil.rmtree(draft.folder, ignore_errors=True)
        failure = _for_the_user(error, step.label, results.folder.parent)
        task.with_suffix(".failure").write_bytes(pickle.dumps(failure))


def failure_of(task: Path) -> InputError | StepError | None:
    path = task.with_suffix(".failure")
    return pickle.loads(path.read_bytes()) if path.exists() else None


def killed(labels: Iterable[str], limits: str = "memory") -> StepError:
    return StepError(
        f"Stopped during: {listing(labels)}.\nA process was ended, most likely for lack of "
        f"{limits}. Give the job more, or say with --mem what it has; finished steps are kept."
    )


@contextmanager
def _temporary_files_in(folder: Path) -> Iterator[None]:
    """A large cohort's voxels go into one, and /tmp is often small or held in memory."""
    usual = tempfile.tempdir
    tempfile.tempdir = str(folder)
    try:
        yield
    finally:
        tempfile.tempdir = usual


def _for_the_user(error: Exception, label: str, cache: Path) -> InputError | StepError:
    if isinstance(error, InputError):
        return error
    if isinstance(error, MemoryError):
        return killed([label])
    if isinstance(error, OSError) and error.errno in _OF_WRITING:
        return cannot_write(cache, error.strerror)
    trace = "".join(traceback.format_exception(error))
    return StepError(
        f"{trace}\nThe step '{label}' failed. This is a fault in bidsssm; please report it."
    )
