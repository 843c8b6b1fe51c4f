"""Running the steps that have no cached result: by which plugin, in what memory, with what end."""

import math
import os
import shutil
import tempfile
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol

import joblib
import yaml

from bidsssm.core.errors import ExitCode, InputError, Problems, StepError, refusal, suggestion
from bidsssm.core.features import ImageRecipe, Recipe, TemplateRecipe, VoxelRecipe
from bidsssm.estimators.wide import MOST_BYTES_HELD
from bidsssm.images.preparation import ScanStore
from bidsssm.inputs.files import read_text
from bidsssm.workflow.job import Job
from bidsssm.workflow.request import Request
from bidsssm.workflow.steps import (
    Step,
    cannot_write,
    failure_of,
    folder_of,
    in_order,
    is_done,
    killed,
    reading_steps,
    scan_store,
    write_task,
)

PROCESS_GB = 0.6  # an idle process, once it has loaded every library and run every method
DRAWING_GB = 0.2
_GB = 2**30
_UNKNOWN_GRID = 256**3
_LARGEST_MASK_MM3 = 2.2e6
_LOCAL = ("Linear", "MultiProc")
# The others return before their jobs have run, or wait for ever on a worker that was killed.
_SUPPORTED = (*_LOCAL, "SLURM", "SGE", "PBS", "LSF", "OAR", "Condor")


def _voxels(recipe: Recipe) -> int:
    if isinstance(recipe, TemplateRecipe):
        return math.prod(recipe.grid.shape)
    return _UNKNOWN_GRID if isinstance(recipe, ImageRecipe) else 0


def _columns(recipe: Recipe) -> float:
    """The mask is not known before the scans are read, but a head is only so large."""
    if not isinstance(recipe, VoxelRecipe):
        return len(recipe.columns)
    return min(_voxels(recipe), _LARGEST_MASK_MM3 / math.prod(recipe.grid.voxel_mm))


def images_gb(recipes: Sequence[Recipe]) -> float:
    """A dozen whole images in double precision, as reading and drawing hold them."""
    return 12 * 8 * max(map(_voxels, recipes)) / _GB


def scoring_gb(recipes: Sequence[Recipe], scans: int) -> float:
    return images_gb(recipes) + 8 * scans * sum(map(_columns, recipes)) / _GB


def analysis_gb(recipes: Sequence[Recipe], scans: int) -> float:
    """The masked scans and their residuals, unless they stay on disk, and their Gram matrix."""
    columns = sum(map(_columns, recipes))
    held = 3 * min(4 * scans * columns, MOST_BYTES_HELD) + 200_000 * scans * (columns > 2000)
    return 0.1 + images_gb(recipes) + (held + 24 * min(scans, columns) ** 2 + 30_000 * scans) / _GB


@dataclass(frozen=True)
class Plugin:
    name: str
    processes: int
    memory_gb: float  # for the whole run on one machine, or for each job on a cluster
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return self.name in _LOCAL


def choose_plugin(request: Request) -> Plugin:
    processes = request.nprocs or joblib.cpu_count()  # which heeds affinity and a container's quota
    plugin = Plugin("MultiProc", processes, request.memory_gb or math.inf)
    if file := request.plugin_file:
        remedy = "Write `plugin: SLURM` and, if needed, `plugin_args:` with its options."
        try:
            content = yaml.safe_load(read_text(file))
            name, arguments = str(content["plugin"]), dict(content.get("plugin_args") or {})
            memory_gb = min(plugin.memory_gb, float(arguments.pop("memory_gb", math.inf)))
            processes = request.nprocs or (processes if name == "MultiProc" else 1)
            plugin = Plugin(name, int(arguments.pop("n_procs", processes)), memory_gb, arguments)
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            raise refusal(file, "is not a nipype plugin file", remedy, ExitCode.USAGE) from None
        if name not in _SUPPORTED:
            cause = f"names the plugin '{name}', which is not supported"
            raise refusal(file, cause, suggestion(name, _SUPPORTED), ExitCode.USAGE)
    if not plugin.is_local:
        return plugin
    return replace(plugin, memory_gb=min(plugin.memory_gb, _allowed_gb()))


def _allowed_gb() -> float:
    """The machine's memory, or what a container or a Slurm job is given of it."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for file in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path(file).read_text("ascii")))
    if megabytes := int(os.environ.get("SLURM_MEM_PER_NODE") or 0):
        limits.append(megabytes * 2**20)
    if megabytes := int(os.environ.get("SLURM_MEM_PER_CPU") or 0):
        cpus = os.environ.get("SLURM_CPUS_ON_NODE") or os.environ.get("SLURM_CPUS_PER_TASK") or 1
        limits.append(int(cpus) * megabytes * 2**20)
    return min(limits) / _GB


def needed_gb(step: Step) -> float:
    return math.ceil(10 * (PROCESS_GB + step.memory_gb)) / 10


def fitted(plugin: Plugin, steps: Sequence[Step]) -> Plugin:
    """The plugin with no more workers than memory holds. Refuses a step that cannot fit at all."""
    largest = max(steps, key=lambda step: step.memory_gb)
    if needed_gb(largest) > plugin.memory_gb:
        raise refusal(
            largest.label,
            f"needs about {needed_gb(largest):g} GB of memory, and has {plugin.memory_gb:.3g} GB",
            f"Give it --mem {needed_gb(largest):g}G on a machine that has as much, or use fewer "
            "scans or larger voxels.",
            ExitCode.USAGE,
        )
    if plugin.name != "MultiProc":
        return plugin
    # The parent and idle workers keep their own memory while the largest step runs.
    room = int((plugin.memory_gb - largest.memory_gb) / PROCESS_GB) - 1
    workers = min(plugin.processes, room, len(steps))
    if workers < 2:
        return Plugin("Linear", 1, plugin.memory_gb)
    shared_gb = plugin.memory_gb - (workers + 1) * PROCESS_GB
    return replace(
        plugin, arguments=plugin.arguments | {"n_procs": workers, "memory_gb": shared_gb}
    )


class Progress(Protocol):
    def say(self, text: str) -> None: ...
    def started(self, label: str) -> None: ...
    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None: ...


def describe_steps(wanted: Sequence[Step], plugin: Plugin, progress: Progress) -> None:
    steps = in_order(wanted)
    steps = [*reading_steps(steps, ScanStore()), *steps]
    lines = [f"{step.label} (up to {needed_gb(step):g} GB)" for step in steps]
    progress.say("\n  ".join(["Steps:", *lines]))
    if steps:
        fitted(plugin, steps)


def run_steps(
    wanted: Sequence[Step],
    job: Job,
    plugin: Plugin,
    progress: Progress,
    *,
    meanwhile: Callable[[], None] | None = None,
) -> None:
    """With several workers, this process does `meanwhile` once the last step has started."""
    to_run = in_order(wanted, skip=lambda step: is_done(folder_of(step, job.work)))
    reading = reading_steps(to_run, scan_store(job.work), os.urandom(8).hex())
    steps, to_run = [*reading, *in_order(wanted)], [*reading, *to_run]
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
        run_graph(tasks, attempt, plugin, report=report, meanwhile=meanwhile)
    except (InputError, StepError):
        raise
    except Exception as error:
        raise _explained(error, list(running.values()), attempt, plugin) from None
    problems.raise_any()
    if lost := [step.label for step in to_run if not is_done(folder_of(step, job.work))]:
        raise StepError(f"The result of '{lost[0]}' is missing from {job.work}. Run it again.")
    for folder in (job.attempts, *(folder_of(step, job.work) for step in reading)):
        shutil.rmtree(folder, ignore_errors=True)


def _note(failure: InputError | StepError | None, problems: Problems) -> None:
    """Other steps go on after bad data, so that all of it is listed at once."""
    if isinstance(failure, InputError) and failure.problems[0].code != ExitCode.CANNOT_WRITE:
        problems.found.extend(failure.problems)
    elif failure:
        raise failure


def _explained(error: Exception, running: list[str], attempt: Path, plugin: Plugin) -> Exception:
    """A failure of nipype itself, or of the process that ran a step."""
    causes: list[BaseException] = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    if any(isinstance(cause, BrokenProcessPool) for cause in causes):
        return killed(running)
    # nipype hands on only the text of an error, so a full disk is found by writing to it.
    try:
        (attempt / "probe").write_bytes(bytes(2**16))
    except OSError as probe:
        return cannot_write(attempt.parents[2], probe.strerror)
    if plugin.is_local and any(isinstance(cause, OSError) for cause in causes):
        return cannot_write(attempt.parents[2], "a step's result could not be saved")
    if running and not plugin.is_local and isinstance(error, OSError):
        return killed(
            running, f"memory or time (the cluster's logs are in {attempt / 'bidsssm' / 'batch'})"
        )
    return StepError("".join(traceback.format_exception(error)) if plugin.is_local else str(error))
