"""Running one step into the cache, where its folder appears whole or not at all."""

import json
import pickle
import shutil
import traceback
from pathlib import Path

from threadpoolctl import threadpool_limits

from bidsssm.core.errors import InputError
from bidsssm.workflow.failures import StepError, killed, write_failure
from bidsssm.workflow.steps import Step

_SIZES = "sizes.json"


def folder_of(step: Step, work: Path) -> Path:
    return work / "steps" / step.name


def is_done(folder: Path) -> bool:
    """Scratch disks purge old files one by one, so the folder alone proves nothing."""
    try:
        sizes = json.loads((folder / _SIZES).read_text("utf-8"))
        return all((folder / name).stat().st_size == size for name, size in sizes.items())
    except (OSError, ValueError):
        return False


def write_task(step: Step, work: Path, task: Path) -> None:
    result = folder_of(step, work)
    if result.exists() and not is_done(result):
        shutil.rmtree(result)
    result.parent.mkdir(exist_ok=True)
    upstream = [[folder_of(needed, work) for needed in group] for group in step.needs]
    task.write_bytes(pickle.dumps((step.label, step.function, upstream, step.arguments, result)))


def perform(task: Path) -> None:
    """A failure is left beside the task, as it may happen on another machine."""
    label, function, upstream, arguments, result = pickle.loads(task.read_bytes())
    if not all(is_done(needed) for group in upstream for needed in group):
        return
    draft = task.with_suffix(".draft")
    try:
        shutil.rmtree(draft, ignore_errors=True)  # a cluster may run a job again
        draft.mkdir()
        # One thread a step: the same sums in the same order, whatever runs beside it.
        with threadpool_limits(1):
            function(draft, upstream, *arguments)
        _keep(draft, result)
    except Exception as error:
        shutil.rmtree(draft, ignore_errors=True)
        task.with_suffix(".failure").write_bytes(pickle.dumps(_told(error, label, result)))


def _keep(draft: Path, result: Path) -> None:
    made = (path for path in draft.rglob("*") if path.is_file())
    sizes = {path.relative_to(draft).as_posix(): path.stat().st_size for path in made}
    (draft / _SIZES).write_text(json.dumps(sizes), "utf-8")
    try:
        draft.rename(result)
    except OSError:
        if not is_done(result):  # otherwise another job was quicker
            raise


def _told(error: Exception, label: str, result: Path) -> InputError | StepError:
    if isinstance(error, InputError):
        return error
    if isinstance(error, MemoryError):
        return killed([label])
    trace = "".join(traceback.format_exception(error))
    return write_failure(trace, result.parent) or StepError(
        f"{trace}\nThe step '{label}' failed. This is a fault in bidsssm; please report it."
    )


def failure_of(task: Path) -> InputError | StepError | None:
    path = task.with_suffix(".failure")
    return pickle.loads(path.read_bytes()) if path.exists() else None
