"""Steps become a nipype graph, which a plugin runs."""

import contextlib
import gc
import getpass
import logging
import multiprocessing
import os
import shlex
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from pathlib import Path
from typing import Any

from nipype.interfaces.base import DynamicTraitedSpec, SimpleInterface, TraitedSpec, traits
from nipype.interfaces.io import add_traits
from nipype.pipeline.engine import Node, Workflow
from nipype.pipeline.plugins import MultiProcPlugin, SLURMPlugin

from bidsssm.workflow.engine import Plugin, needed_gb
from bidsssm.workflow.steps import Step, perform, read_scans


class _Inputs(DynamicTraitedSpec):
    task = traits.Str(mandatory=True)


class _Outputs(TraitedSpec):
    task = traits.Str()


class RunStep(SimpleInterface):
    input_spec, output_spec = _Inputs, _Outputs

    def __init__(self, ports: Sequence[str] = (), **inputs: Any) -> None:
        super().__init__(**inputs)
        add_traits(self.inputs, list(ports))

    def _run_interface(self, runtime: Any) -> Any:
        perform(Path(self.inputs.task))
        self._results["task"] = self.inputs.task
        return runtime


def _silence_nipype() -> None:
    for name in ("nipype", "nipype.workflow", "nipype.interface", "nipype.utils"):
        logging.getLogger(name).setLevel(logging.CRITICAL)


def _follow_parent() -> None:
    """The parent stops its workers; if it is killed outright, they stop themselves."""
    _silence_nipype()  # a worker that is not forked, as from Python 3.14 on, starts afresh
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


class _Workers(MultiProcPlugin):
    """nipype's own waits for ever on a worker that died, and leaves the rest running."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        super().__init__(arguments | {"raise_insufficient": False})
        self.meanwhile: Callable[[], None] | None = arguments["meanwhile"]
        context = multiprocessing.get_context(arguments.get("mp_context"))
        self.pool = ProcessPoolExecutor(self.processors, context, _follow_parent)

    def _async_callback(self, future: Any) -> None:
        """Results are fetched from the future, where a dead worker raises."""

    def _send_procs_to_workers(self, **options: Any) -> None:
        """Then sleep until a step ends, since polling takes a tenth of a core."""
        super()._send_procs_to_workers(**options)
        if self.meanwhile and self.proc_done.all():  # which says that they have been started
            self.meanwhile()
            self.meanwhile = None
        wait(self._task_obj.values(), timeout=1, return_when=FIRST_COMPLETED)

    def _get_result(self, taskid: int) -> Any:
        future = self._task_obj[taskid]
        return future.result() if future.done() else None

    def stop(self) -> None:
        for worker in list((self.pool._processes or {}).values()):
            worker.kill()
        self.pool.shutdown(cancel_futures=True)


class _Slurm(SLURMPlugin):
    def __init__(self, arguments: dict[str, Any]) -> None:
        os.environ.setdefault("LOGNAME", getpass.getuser())  # nipype names jobs with it
        super().__init__(plugin_args=arguments)

    def stop(self) -> None:
        if self._pending:
            subprocess.run(["scancel", "--quiet", *map(str, self._pending)], check=False)


@contextlib.contextmanager
def _runner(name: str, arguments: dict[str, Any]) -> Iterator[Any]:
    own: Any = {"MultiProc": _Workers, "SLURM": _Slurm}.get(name)
    runner = own(arguments) if own else None
    gc.freeze()  # MultiProc collects garbage at every poll
    try:
        with contextlib.chdir(Path.cwd()):
            yield runner or name
    finally:
        gc.unfreeze()
        if runner:
            runner.stop()


def _sbatch_arguments(step: Step, own: str) -> dict[str, Any]:
    options = {word.partition("=")[0] for word in shlex.split(own)}
    states_memory = not options.isdisjoint({"--mem", "--mem-per-cpu", "--mem-per-gpu"})
    memory = "" if states_memory else f"--mem={round(1024 * needed_gb(step))}M"
    return {"sbatch_args": f"--cpus-per-task=1 {memory} {own}", "overwrite": True}


def run_graph(
    tasks: Mapping[Step, Path],
    folder: Path,
    plugin: Plugin,
    *,
    report: Callable[[str, str], None],
    meanwhile: Callable[[], None] | None,
) -> None:
    """`report` gets a step's name, and "start", "end" or "exception"."""
    _silence_nipype()
    graph = Workflow("bidsssm", base_dir=str(folder))
    graph.config["execution"] |= {
        "poll_sleep_duration": 0 if plugin.is_local else 2,
        "job_finished_timeout": 30,  # a shared disk may be slow to show a result
        "remove_unnecessary_outputs": False,
        "stop_on_first_crash": True,
        "crashfile_format": "txt",
        "crashdump_dir": str(folder),
        "create_report": False,
    }
    nodes: dict[str, Node] = {}
    readers = {
        job.digest: s.name for s in tasks if s.function is read_scans for job in s.arguments[0]
    }
    for step, task in tasks.items():
        needed = [need.name for need in step.upstream] + [
            readers.get(job.digest, "") for job in step.scans
        ]
        ports = list(dict.fromkeys(name for name in needed if name in nodes))
        node = Node(
            RunStep(ports, task=str(task)), step.name, mem_gb=step.memory_gb, n_procs=step.threads
        )
        if plugin.name == "SLURM":
            node.plugin_args = _sbatch_arguments(step, plugin.arguments.get("sbatch_args") or "")
        nodes[step.name] = node
        graph.add_nodes([node])
        graph.connect([(nodes[port], node, [("task", port)]) for port in ports])
    arguments = plugin.arguments | {
        "status_callback": lambda node, at: report(node.name, at),
        "meanwhile": meanwhile,
    }
    with _runner(plugin.name, arguments) as runner:
        graph.run(runner, arguments)
