"""Kills and concurrent jobs, on 28 simulated scans of 6 mm voxels.

Kills: an undisturbed default group run gives the reference. Ten more, alternately with one and two
processes, each start over a copy of another seed's results and get SIGKILL. Seven are killed at a
random moment of the steps, and three as soon as they are seen to start publishing. What is
left must be whole files of one run only, marked as unfinished unless it is all of them. The same
command then runs again, and must give the reference byte for byte, report and logs aside.

Concurrency: eight participant jobs start together and write to one folder. It must pass the BIDS
validator and hold the same scores as one job for all eight.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.measurement import Measurement, sized
from bidsssm.demo.scans import Simulator
from bidsssm.demo.simulated_cohort import write_cohort
from bidsssm.outputs.publishing import UNFINISHED

BIN = Path(sys.executable).parent
STUDY = ("--group-column", "diagnosis", "--case", "PD", "--control", "HC")
KILLS = sized(10, 1)
WHILE_PUBLISHING = 3
JOBS = sized(8, 2)


def start(*arguments: object) -> subprocess.Popen[bytes]:
    return subprocess.Popen([BIN / "bidsssm", *map(str, arguments)], stdout=subprocess.DEVNULL)


def finish(*arguments: object) -> None:
    if start(*arguments).wait():
        raise RuntimeError(f"bidsssm failed with {arguments}")


def results(out: Path) -> set[tuple[Path, bytes]]:
    paths = (path for top in ("tpl-*", "sub-*", "code") for path in out.glob(f"{top}/**/*.*"))
    return {(path.relative_to(out), path.read_bytes()) for path in paths}


def wait_for(path: Path, run: subprocess.Popen[bytes]) -> None:
    while not path.exists() and run.poll() is None:
        os.sched_yield()  # publishing takes about a millisecond


def kills(data: Path, root: Path) -> list[Measurement]:
    finish(data, root / "earlier", "group", *STUDY, "--random-seed", 1)
    run = start(data, root / "reference", "group", *STUDY)
    wait_for(root / "reference" / ".work", run)
    began = time.monotonic()
    run.wait()
    seconds = time.monotonic() - began
    old, new = results(root / "earlier"), results(root / "reference")
    rng = random.Random(0)
    struck = unmixed = resumed = marked = 0
    for number in range(KILLS):
        out = shutil.copytree(root / "earlier", root / f"killed{number}")
        command = (data, out, "group", *STUDY, "--nprocs", 1 + number % 2)
        run = start(*command)
        late = number < WHILE_PUBLISHING
        wait_for(out / (UNFINISHED if late else ".work"), run)
        if not late:
            time.sleep(rng.uniform(0, 0.8 * seconds))
        run.kill()
        struck += run.wait() != 0
        left, unfinished = results(out), (out / UNFINISHED).exists()
        marked += unfinished
        unmixed += (left <= old or left <= new) if unfinished else left in (old, new)
        resumed += start(*command).wait() == 0 and results(out) == new and old != new
    return [
        Measurement("Runs killed before they ended", f"{struck}, {marked} while publishing"),
        share("Kills that left no torn file and no mixture", unmixed, KILLS),
        share("Kills that resumed to the same results", resumed, KILLS),
    ]


def concurrency(data: Path, root: Path) -> list[Measurement]:
    labels = [f"{number:03d}" for number in range(1, JOBS + 1)]
    scoring = ("participant", "--model", root / "reference", "--participant-label")
    finish(data, root / "alone", *scoring, *labels)
    out = root / "together"
    codes = [job.wait() for job in [start(data, out, *scoring, label) for label in labels]]
    validator = [BIN / "bids-validator-deno", out, "--format", "json"]
    issues = json.loads(subprocess.run(validator, capture_output=True).stdout)["issues"]["issues"]
    errors = sum(issue["severity"] == "error" for issue in issues)
    same = results(out) == results(root / "alone") and len(list(out.glob("sub-*.html"))) == JOBS
    return [
        share("Concurrent participant jobs that succeeded", codes.count(0), JOBS),
        Measurement("Validator errors in their folder", str(errors), "0", errors == 0),
        Measurement("Their files equal one job's", "yes" if same else "no", "yes", same),
    ]


def share(what: str, count: int, total: int) -> Measurement:
    return Measurement(what, f"{count} of {total}", f"{total} of {total}", count == total)


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as folder:
        root, sizes = Path(folder), {("HC", "derivation"): 14, ("PD", "derivation"): 14}
        write_cohort(root / "data", Simulator(voxel_mm=6), sizes)
        return kills(root / "data", root) + concurrency(root / "data", root)
