"""Which nipype plugin runs the steps, and with how many processes and how much memory."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from bidsssm.core.errors import ExitCode, refusal, suggestion
from bidsssm.inputs.text_files import read_text
from bidsssm.workflow.memory import PROCESS_GB
from bidsssm.workflow.request import Request
from bidsssm.workflow.steps import Step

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


def choose_plugin(request: Request) -> Plugin:
    plugin = Plugin("MultiProc", request.nprocs, request.memory_gb or math.inf)
    if file := request.plugin_file:
        remedy = "Write `plugin: SLURM` and, if needed, `plugin_args:` with its options."
        try:
            content = yaml.safe_load(read_text(file))
            name, arguments = str(content["plugin"]), dict(content.get("plugin_args") or {})
            memory_gb = min(plugin.memory_gb, float(arguments.pop("memory_gb", math.inf)))
            plugin = Plugin(
                name, int(arguments.pop("n_procs", request.nprocs)), memory_gb, arguments
            )
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            raise refusal(file, "is not a nipype plugin file", remedy, ExitCode.USAGE) from None
        if name not in _SUPPORTED:
            cause = f"names the plugin '{name}', which is not supported"
            raise refusal(file, cause, suggestion(name, _SUPPORTED), ExitCode.USAGE)
    if not plugin.is_local:
        return plugin
    installed_gb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return replace(plugin, memory_gb=min(plugin.memory_gb, installed_gb))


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
