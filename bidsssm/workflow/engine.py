"""Running the steps that have no cached result, and telling how they ended."""

import shutil
import tempfile
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from bidsssm.core.errors import ExitCode, InputError, Problems
from bidsssm.workflow.cache import failure_of, folder_of, is_done, write_task
from bidsssm.workflow.failures import StepError, killed, write_failure
from bidsssm.workflow.job import Job
from bidsssm.workflow.plugins import Plugin, fitted, needed_gb
from bidsssm.workflow.steps import Step, in_order


class Progress(Protocol):
    def say(self, text: str) -> None: ...
    def started(self, label: str) -> None: ...
    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None: ...


def describe_steps(wanted: Sequence[Step], plugin: Plugin, progress: Progress) -> None:
    steps = in_order(wanted)
    lines = [f"{step.label} (up to {needed_gb(step):g} GB)" for step in steps]
    progress.say("\n  ".join(["Steps:", *lines]))
    if steps:
        fitted(plugin, steps)


def run_steps(wanted: Sequence[Step], job: Job, plugin: Plugin, progress: Progress) -> None:
    steps = in_order(wanted)
    to_run = in_order(wanted, skip=lambda step: is_done(folder_of(step, job.work)))
    pending = {step.name: step for step in to_run}
    plugin = fitted(plugin, to_run) if to_run else plugin
    ended = [step for step in steps if step.name not in pending]
    for number, step in enumerate(ended, start=1):
        progress.finished(step.label, number, len(steps), reused=True)
    if not pending:
        return

    from bidsssm.workflow.graph import run_graph  # nipype takes a while to import

    # A new folder each time, since the cluster jobs of a killed run may still be writing.
    job.attempts.mkdir(parents=True, exist_ok=True)
    attempt = Path(tempfile.mkdtemp(prefix="attempt", dir=job.attempts))
    tasks = {step: attempt / f"{step.name}.task" for step in to_run}
    for step, task in tasks.items():
        write_task(step, job.work, task)
    problems, running = Problems(), dict[str, str]()

    def report(name: str, status: str) -> None:
        step = pending[name]
        if status == "start":
            running[name] = step.label
            progress.started(step.label)
        elif status == "end":
            running.pop(name, None)
            _note(failure_of(tasks[step]), problems)
            if is_done(folder_of(step, job.work)):
                ended.append(step)
                progress.finished(step.label, len(ended), len(steps), reused=False)

    try:
        run_graph(tasks, attempt, plugin, report)
    except (InputError, StepError):
        raise
    except Exception as error:
        raise _explained(error, list(running.values()), attempt, job.work) from None
    problems.raise_any()
    if lost := [step.label for step in to_run if not is_done(folder_of(step, job.work))]:
        raise StepError(f"The result of '{lost[0]}' is missing from {job.work}. Run it again.")
    shutil.rmtree(job.attempts, ignore_errors=True)


def _note(failure: InputError | StepError | None, problems: Problems) -> None:
    """Other steps go on after bad data, so that all of it is listed at once."""
    if isinstance(failure, InputError) and failure.problems[0].code != ExitCode.CANNOT_WRITE:
        problems.found.extend(failure.problems)
    elif failure:
        raise failure


def _explained(error: Exception, running: list[str], attempt: Path, work: Path) -> Exception:
    """A failure of nipype itself, or of the process that ran a step."""
    trace = "".join(traceback.format_exception(error))
    if unwritable := write_failure(trace, work):
        return unwritable
    if "BrokenProcessPool" in trace:
        return killed(running)
    if "finished or terminated" in trace:
        logs = attempt / "bidsssm" / "batch"
        return killed(running, f"memory or time (the cluster's logs are in {logs})")
    return StepError(str(error) if "Could not submit" in trace else trace)
