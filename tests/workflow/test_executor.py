import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from bidsssm.cli.console import ConsoleProgress
from bidsssm.pipeline.steps import Step
from bidsssm.workflow.plugin_choice import PROCESS_GB
from tests.workflow import toys
from tests.workflow.toys import folder_of, run_toys

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
BOTH_PLUGINS = pytest.mark.parametrize("nprocs", [1, 2])
BESIDE = Step("Beside", toys.write, ("beside",))


def chain():
    first = Step("First", toys.write, ("a",))
    return first, Step("Second", toys.write, ("b",), (first,))


@BOTH_PLUGINS
def test_a_step_gets_the_results_that_it_needs(tmp_path, nprocs):
    _, second = chain()
    assert run_toys([second, BESIDE], tmp_path, nprocs=nprocs) == 0
    assert (folder_of(second, tmp_path / "work") / "text").read_text() == "ab"


def test_a_damaged_result_is_made_again(tmp_path, capsys):
    _, second = chain()
    run_toys([second], tmp_path)
    result = folder_of(second, tmp_path / "work") / "text"
    result.write_text("a")
    run_toys([second], tmp_path)
    assert result.read_text() == "ab"
    assert capsys.readouterr().out.count("(cached)") == 1


@BOTH_PLUGINS
def test_a_fault_shows_its_own_traceback_once(tmp_path, capsys, nprocs):
    before = Path.cwd()
    assert run_toys([Step("Divide", toys.divide, (0,)), BESIDE], tmp_path, nprocs=nprocs) == 1
    told = capsys.readouterr().err
    assert told.count("Traceback") == told.count("return 1 / by") == 1
    assert "'Divide' failed" in told
    assert Path.cwd() == before


@BOTH_PLUGINS
def test_bad_data_of_all_steps_is_listed_and_never_cached(tmp_path, capsys, nprocs):
    bad = tuple(Step(name, toys.refuse, (name,)) for name in ("one", "two"))
    for _ in range(2):
        assert run_toys([Step("After", toys.write, ("",), bad)], tmp_path, nprocs=nprocs) == 65
        told = capsys.readouterr().err
        assert "one: is bad" in told and "two: is bad" in told and "Traceback" not in told


def test_a_killed_worker_ends_the_run(tmp_path, capsys):
    assert run_toys([Step("Greedy", toys.die), BESIDE], tmp_path, nprocs=2) == 1
    told = capsys.readouterr().err
    assert "Greedy" in told and "lack of memory" in told and "Traceback" not in told


@BOTH_PLUGINS
def test_a_full_disk_is_told_plainly(tmp_path, nprocs):
    command = toys.command("fill_the_disk", tmp_path, nprocs)
    ended = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 73, ended.stderr
    assert "cannot be written" in ended.stderr and "Traceback" not in ended.stderr


@pytest.mark.parametrize(
    ("number", "nprocs", "code"),
    [(signal.SIGINT, 1, 130), (signal.SIGTERM, 2, 143), (signal.SIGKILL, 2, -9)],
)
def test_no_worker_outlives_the_run(tmp_path, capsys, number, nprocs, code):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(toys.command("wait", tmp_path, nprocs), cwd=ROOT, **pipes) as run:
        for _ in range(nprocs):
            assert run.stdout.readline().startswith("waiting")
        assert run_toys([BESIDE], tmp_path) == 73
        assert "another run of the same job" in capsys.readouterr().err
        run.send_signal(number)
        _, told = run.communicate(timeout=120)  # the pipes close with the last worker
    assert run.returncode == code and "Traceback" not in told
    assert run_toys([BESIDE], tmp_path) == 0


class Census(ConsoleProgress):
    most = 0

    def started(self, label):
        super().started(label)
        self.most = max(self.most, len(self._running))


@pytest.mark.parametrize(("room_gb", "at_once"), [(0.5, 1), (0.7, 2)])
def test_steps_run_together_only_if_they_fit_together(tmp_path, room_gb, at_once):
    steps = [Step(f"Step {n}", toys.write, (str(n),), memory_gb=0.3) for n in range(3)]
    census = Census()
    assert run_toys(steps, tmp_path, census, nprocs=2, memory_gb=3 * PROCESS_GB + room_gb) == 0
    assert census.most == at_once


def test_a_step_that_cannot_fit_is_refused_before_any_runs(tmp_path, capsys):
    large = Step("Large", toys.write, ("",), (BESIDE,), memory_gb=3 - PROCESS_GB)
    assert run_toys([large], tmp_path, memory_gb=2) == 64
    assert "Large: needs about 3 GB of memory, and has 2 GB" in capsys.readouterr().err
    assert not folder_of(BESIDE, tmp_path / "work").exists()


def test_slurm_is_asked_for_what_a_step_needs(tmp_path, monkeypatch):
    """Stand-ins that run each job at once; scripts/check-slurm uses the real thing."""
    programs = {
        "sbatch": f'echo "$@" > {tmp_path}/asked; for last; do :; done; sh "$last" >&2\n'
        "echo Submitted batch job 7",
        "squeue": "",
    }
    for name, script in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("LOGNAME", raising=False)
    (tmp_path / "slurm.yml").write_text("plugin: SLURM\nplugin_args: {sbatch_args: --time=5}")
    step = Step("Large", toys.write, ("a",), memory_gb=2 - PROCESS_GB)
    assert run_toys([step], tmp_path, plugin_file=tmp_path / "slurm.yml") == 0
    assert (tmp_path / "asked").read_text().startswith("--cpus-per-task=1 --mem=2048M --time=5 ")
    assert (folder_of(step, tmp_path / "work") / "text").read_text() == "a"


def test_a_log_hears_of_a_step_that_is_still_running(capsys, monkeypatch):
    heard, write = threading.Event(), sys.stdout.write

    def listen(text):
        if "Still working: Slow" in text:
            heard.set()
        return write(text)

    monkeypatch.setattr(sys.stdout, "write", listen)
    with ConsoleProgress(patience=0.01) as progress:
        progress.started("Slow")
        assert heard.wait(120)
