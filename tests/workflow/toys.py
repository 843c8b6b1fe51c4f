"""Small steps for the engine's tests, and a command that runs one of them in two workers."""

import os
import resource
import signal
import sys
import time
from pathlib import Path

from bidsssm.cli.console import ConsoleProgress, guarded
from bidsssm.core.errors import refusal
from bidsssm.outputs.job_folder import open_job
from bidsssm.pipeline.steps import Step
from bidsssm.workflow.cache import StoredResults
from bidsssm.workflow.executor import NipypeExecutor
from bidsssm.workflow.plugin_choice import choose_plugin
from bidsssm.workflow.request import Resources


def run_toys(steps, root, progress=None, **options):
    def work():
        with open_job("group", root / "out", root / "work") as job:
            plugin = choose_plugin(Resources(**options))
            NipypeExecutor(job, plugin, progress or ConsoleProgress()).run(steps)

    return guarded(work)


def folder_of(step, work):
    return StoredResults.of(step, work).folder


def write(workspace, text):
    before = "".join((needed.folder / "text").read_text() for needed in workspace.upstream)
    (workspace.results.folder / "text").write_text(before + text)


def divide(workspace, by):
    return 1 / by


def refuse(workspace, what):
    raise refusal(what, "is bad", "Mend it.")


def die(workspace):
    os.kill(os.getpid(), signal.SIGKILL)


def fill_the_disk(workspace, size):
    """From here on, no file of this process can grow: neither the step's nor nipype's."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))
    (workspace.results.folder / "text").write_bytes(bytes(2 * size + 1))


def wait(workspace, number):
    os.write(1, f"waiting {os.getpid()}\n".encode())
    time.sleep(600)


def main(name, root, nprocs):
    steps = [Step(f"Toy {n}", globals()[name], (n * 100_000,)) for n in range(int(nprocs))]
    sys.exit(run_toys(steps, Path(root), nprocs=int(nprocs)))


def command(*arguments):
    code = "import sys, tests.workflow.toys as toys; toys.main(*sys.argv[1:])"
    return [sys.executable, "-c", code, *map(str, arguments)]
