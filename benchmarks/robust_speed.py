"""The time that robust scoring takes.

Against version 0.2 (commit `340c333`), which had neither robust scoring nor the checks that came
with it. Each version derives the default model of `fdg-ad`, and scores with its own model. They run
in turn through the commands, on both cores. Each time is the median of five by the wall clock.
"""

import sys
import tempfile
from pathlib import Path
from statistics import median

import nibabel as nib
import numpy as np

from benchmarks.alignment import native
from benchmarks.commands import cost_of
from benchmarks.measurement import Measurement
from benchmarks.previous_release import time_ratio, versions_of
from benchmarks.scanners import CONTRAST, original, source
from bidsssm.core.spaces import Grid

RUNS = 5
COMMAND = (
    "import sys; sys.path.insert(0, sys.argv.pop(1))\n"
    "from bidsssm.cli.{} import main; sys.exit(main())"
)


def _seconds(code: Path, module: str, *arguments: object) -> float:
    return cost_of(sys.executable, "-c", COMMAND.format(module), code, *arguments).seconds


def _one_run(code: Path, out: Path, scans: dict[str, Path]) -> list[float]:
    flags = [*CONTRAST, "--derive-on", "cohort=derivation"]
    seconds = [_seconds(code, "main", source(), out / "model", "group", *flags)]
    for space, scan in scans.items():
        flags = ["--model", out / "model", "--output-dir", out / space, "--space", space]
        seconds.append(_seconds(code, "score", scan, *flags, "--tracer", "FDG"))
    return seconds


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        image = nib.load(original("sub-066"))
        scans = {"IXI549Space": scratch / "normalised.nii.gz", "native": scratch / "native.nii.gz"}
        image.to_filename(scans["IXI549Space"])
        values = np.nan_to_num(image.get_fdata(dtype="f4"))
        volume, grid = native(values, Grid.of(image.shape, image.affine), np.random.default_rng(0))
        nib.Nifti1Image(np.float32(volume), grid.matrix).to_filename(scans["native"])
        versions = versions_of("340c333", scratch)
        runs = [
            [_one_run(code, Path(tempfile.mkdtemp(dir=scratch)), scans) for code in versions]
            for _ in range(RUNS)
        ]
    jobs = (("The default group run", 1.2), ("One normalised scan", 1), ("One native scan", 1))
    return [
        time_ratio(job, *(median(run[version][at] for run in runs) for version in (0, 1)), most)
        for at, (job, most) in enumerate(jobs)
    ]
