"""Steps become a nipype graph, which a plugin runs."""

import contextlib
import getpass
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from nipype.interfaces.base import BaseInterface, DynamicTraitedSpec, TraitedSpec, traits
from nipype.interfaces.io import add_traits
from nipype.pipeline.engine import Node, Workflow

from bidsssm.pipeline.steps import Step
from bidsssm.workflow.local_workers import WorkersPlugin, silence_nipype
from bidsssm.workflow.plugin_choice import Plugin, needed_gb
from bidsssm.workflow.reading_steps import read_scans
from bidsssm.workflow.task_file import perform


class _Inputs(DynamicTraitedSpec):
    task = traits.Str(mandatory=True)


class _Outputs(TraitedSpec):
    task = traits.Str()


class RunStep(BaseInterface):
    """It has a port for each step that it waits for. The two methods are those that nipype's guide
    has every interface write."""

    input_spec = _Inputs
    output_spec = _Outputs

    def __init__(self, ports: Sequence[str] = (), **inputs: Any) -> None:
        super().__init__(**inputs)
        add_traits(self.inputs, list(ports))

    def _run_interface(self, runtime: Any) -> Any:
        perform(Path(self.inputs.task))
        return runtime

    def _list_outputs(self) -> dict[str, str]:
        return {"task": self.inputs.task}


def run_graph(
    tasks: Mapping[Step, Path],
    folder: Path,
    plugin: Plugin,
    *,
    report: Callable[[Step, str], None],
    meanwhile: Callable[[], None] | None,
) -> None:
    """`tasks` has each step after its needs. `report` gets "start", "end" or "exception"."""
    silence_nipype()
    graph = _graph(tasks, folder, plugin)
    steps = {step.name: step for step in tasks}
    arguments = plugin.arguments | {
        "status_callback": lambda node, status: report(steps[node.name], status)
    }
    with contextlib.chdir(Path.cwd()):  # to which nipype does not return after a failure
        if plugin.name == "MultiProc":
            graph.run(WorkersPlugin(arguments | {"order": list(steps), "meanwhile": meanwhile}))
        elif plugin.name == "SLURM":
            os.environ.setdefault("LOGNAME", getpass.getuser())  # nipype names jobs with it
            with _slurm_jobs_cancelled(folder):
                graph.run(plugin.name, arguments)
        else:
            graph.run(plugin.name, arguments)


def _graph(tasks: Mapping[Step, Path], folder: Path, plugin: Plugin) -> Workflow:
    graph = Workflow("bidsssm", base_dir=str(folder))
    graph.config["execution"] |= {
        "poll_sleep_duration": 2,
        "job_finished_timeout": 30,  # a shared disk may be slow to show a result
        "remove_unnecessary_outputs": False,
        "stop_on_first_crash": True,
        "crashfile_format": "txt",
        "crashdump_dir": str(folder),
        "create_report": False,
    }
    reading = [step for step in tasks if step.function is read_scans]
    reader_of = {job.digest: step.name for step in reading for job in step.arguments[0]}
    nodes: dict[str, Node] = {}
    for step, task in tasks.items():
        needed = [need.name for need in step.upstream]
        needed += [reader_of[job.digest] for job in step.scans if job.digest in reader_of]
        ports = [name for name in dict.fromkeys(needed) if name in nodes]
        interface = RunStep(ports, task=str(task))
        node = Node(interface, step.name, mem_gb=step.memory_gb, n_procs=step.threads)
        if plugin.name == "SLURM":
            node.plugin_args = _sbatch_arguments(step, plugin.arguments.get("sbatch_args") or "")
        nodes[step.name] = node
        graph.add_nodes([node])
        graph.connect([(nodes[port], node, [("task", port)]) for port in ports])
    return graph


def _sbatch_arguments(step: Step, given: str) -> dict[str, Any]:
    options = {word.partition("=")[0] for word in shlex.split(given)}
    states_memory = not options.isdisjoint({"--mem", "--mem-per-cpu", "--mem-per-gpu"})
    memory = "" if states_memory else f"--mem={round(1024 * needed_gb(step))}M"
    return {"sbatch_args": f"--cpus-per-task=1 {memory} {given}", "overwrite": True}


@contextlib.contextmanager
def _slurm_jobs_cancelled(folder: Path) -> Iterator[None]:
    """If the run is stopped. Its jobs are those whose scripts lie in its folder."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):  # there is no Slurm here
            query = ["squeue", "--noheader", f"--user={os.getuid()}", "--format=%i %o"]
            listed = subprocess.run(query, capture_output=True, text=True, check=False).stdout
            jobs = [line.split(" ", 1) for line in listed.splitlines()]
            ours = [number for number, script in jobs if Path(script).is_relative_to(folder)]
            if ours:
                subprocess.run(["scancel", "--quiet", *ours], check=False)
        raise
