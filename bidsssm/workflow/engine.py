"""Steps become a nipype graph, which a plugin runs."""

import logging
import pickle
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import yaml
from nipype.interfaces.base import DynamicTraitedSpec, SimpleInterface, TraitedSpec, traits
from nipype.interfaces.io import add_traits
from nipype.pipeline.engine import Node, Workflow

from bidsssm.core.errors import ExitCode, Problems, refusal, suggestion
from bidsssm.inputs.text_files import read_text
from bidsssm.workflow.steps import Step, finished_at, in_order, is_done, perform, problems_of

_GRAPH = "steps"
# The others return before their jobs have run, or need a service of their own.
_PLUGINS = ("Linear", "MultiProc", "LegacyMultiProc", "SLURM", "SGE", "PBS", "LSF", "OAR", "Condor")


class Progress(Protocol):
    def say(self, text: str) -> None: ...
    def started(self, label: str) -> None: ...
    def finished(self, label: str, number: int, total: int, *, reused: bool) -> None: ...


class _Inputs(DynamicTraitedSpec):
    key = traits.Str(mandatory=True)
    task = traits.Str(mandatory=True, nohash=True)


class _Outputs(TraitedSpec):
    key = traits.Str()


class RunStep(SimpleInterface):
    input_spec, output_spec = _Inputs, _Outputs

    def __init__(self, after: Sequence[str] = (), **inputs: Any) -> None:
        super().__init__(**inputs)
        add_traits(self.inputs, list(after))

    def _run_interface(self, runtime: Any) -> Any:
        perform(Path(self.inputs.task), Path(runtime.cwd))
        self._results["key"] = self.inputs.key
        return runtime


@dataclass(frozen=True)
class Plugin:
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)


def choose_plugin(file: Path | None, nprocs: int, memory_gb: float | None) -> Plugin:
    plugin = Plugin("MultiProc" if nprocs > 1 else "Linear")
    if file is not None:
        remedy = "Write `plugin: SLURM` and, if needed, `plugin_args:` with its options."
        try:
            content = yaml.safe_load(read_text(file))
            plugin = Plugin(str(content["plugin"]), dict(content.get("plugin_args") or {}))
        except (yaml.YAMLError, KeyError, TypeError, ValueError):
            raise refusal(file, "is not a nipype plugin file", remedy, ExitCode.USAGE) from None
        if plugin.name not in _PLUGINS:
            cause = f"names the plugin '{plugin.name}', which is not supported"
            raise refusal(file, cause, suggestion(plugin.name, _PLUGINS), ExitCode.USAGE)
    if plugin.name.endswith("MultiProc"):
        limits = {"n_procs": nprocs, "raise_insufficient": False}
        return Plugin(
            plugin.name, limits | ({"memory_gb": memory_gb} if memory_gb else {}) | plugin.arguments
        )
    return plugin


def folder_of(step: Step, work: Path) -> Path:
    return work / _GRAPH / step.name


def run_steps(wanted: Sequence[Step], work: Path, plugin: Plugin, progress: Progress) -> None:
    steps = {step.name: step for step in in_order(wanted)}
    folders = {name: folder_of(step, work) for name, step in steps.items()}
    for folder in folders.values():
        if folder.exists() and not is_done(folder):
            shutil.rmtree(folder)
    before = {name: finished_at(folder) for name, folder in folders.items()}
    ended: set[str] = set()

    def report(node: Any, status: str) -> None:
        if status == "start":
            progress.started(steps[node.name].label)
        elif node.name not in ended and (now := finished_at(folders[node.name])):
            ended.add(node.name)
            progress.finished(
                steps[node.name].label, len(ended), len(steps), reused=now == before[node.name]
            )

    logging.getLogger("nipype").setLevel(logging.CRITICAL)
    for name in ("workflow", "interface", "utils"):
        logging.getLogger(f"nipype.{name}").setLevel(logging.CRITICAL)
    _graph(list(steps.values()), work, plugin).run(
        plugin.name, plugin.arguments | {"status_callback": report}
    )
    problems = Problems([problem for folder in folders.values() for problem in problems_of(folder)])
    problems.raise_any()


def _graph(steps: list[Step], work: Path, plugin: Plugin) -> Workflow:
    graph = Workflow(_GRAPH, base_dir=str(work))
    graph.config["execution"] |= {
        "poll_sleep_duration": 0.02 if "Proc" in plugin.name else 1,
        "remove_unnecessary_outputs": False,
        "stop_on_first_crash": True,
        "crashfile_format": "txt",
        "crashdump_dir": str(work),
        "create_report": False,
    }
    (work / "tasks").mkdir(parents=True, exist_ok=True)
    nodes: dict[str, Node] = {}
    for step in steps:
        task = work / "tasks" / f"{step.name}.pickle"
        upstream = [[folder_of(needed, work) for needed in group] for group in step.needs]
        task.write_bytes(pickle.dumps((step.function, upstream, step.arguments)))
        after = {f"after_{needed.name}": needed.name for group in step.needs for needed in group}
        interface = RunStep(list(after), key=step.key, task=str(task))
        node = nodes[step.name] = Node(interface, step.name, mem_gb=step.memory_gb)
        graph.add_nodes([node])
        for port, name in after.items():
            graph.connect(nodes[name], "key", node, port)
    return graph
