"""Which of nipype's plugins runs the steps, with how many workers and in how much memory."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import joblib
import yaml

from bidsssm.core.errors import ExitCode, refusal, suggestion
from bidsssm.inputs.files import read_text
from bidsssm.pipeline.memory import GB
from bidsssm.pipeline.steps import Capacity, Step
from bidsssm.workflow.request import Resources

PROCESS_GB = 0.6  # an idle process, once it has loaded every library and run every method
_LOCAL = ("Linear", "MultiProc")
# The others return before their jobs have run, or wait for ever on a worker that was killed.
_SUPPORTED = (*_LOCAL, "SLURM", "SGE", "PBS", "LSF", "OAR", "Condor")


@dataclass(frozen=True)
class Plugin:
    name: str
    processes: int
    memory_gb: float  # for the whole run on one machine, or for each job on a cluster
    arguments: dict[str, Any] = field(default_factory=dict)

    @property
    def is_local(self) -> bool:
        return self.name in _LOCAL

    @property
    def capacity(self) -> Capacity:
        return Capacity(self.processes, is_cluster=not self.is_local)


def choose_plugin(resources: Resources) -> Plugin:
    processes = resources.nprocs or joblib.cpu_count()  # which heeds a container's quota
    plugin = Plugin("MultiProc", processes, resources.memory_gb or math.inf)
    if resources.plugin_file:
        plugin = _from_file(resources.plugin_file, plugin, resources.nprocs)
    if not plugin.is_local:
        return plugin
    return replace(plugin, memory_gb=min(plugin.memory_gb, _allowed_gb()))


def _from_file(file: Path, usual: Plugin, nprocs: int | None) -> Plugin:
    try:
        content = yaml.safe_load(read_text(file))
        name = str(content["plugin"])
        arguments = dict(content.get("plugin_args") or {})
        memory_gb = min(usual.memory_gb, float(arguments.pop("memory_gb", math.inf)))
        default_processes = usual.processes if name == "MultiProc" else nprocs or 1
        processes = int(arguments.pop("n_procs", default_processes))
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        remedy = "Write `plugin: SLURM` and, if needed, `plugin_args:` with its options."
        raise refusal(file, "is not a nipype plugin file", remedy, ExitCode.USAGE) from None
    if name not in _SUPPORTED:
        cause = f"names the plugin '{name}', which is not supported"
        raise refusal(file, cause, suggestion(name, _SUPPORTED), ExitCode.USAGE)
    return Plugin(name, processes, memory_gb, arguments)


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
    return min(limits) / GB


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
