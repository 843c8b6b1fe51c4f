"""From an archive's zip to reports.

Each person is a scan of `fdg-ad`, put back into a scanner's space, with an uncorrected copy and a
CT of 100 slices of 512 by 512. Version 0.2 (commit `340c333`) cannot read such a zip. So it is
timed with what its user had to do first: unpack the zip, and convert each person's folder with
dcm2niix, which leaves the PET to be picked by its name. It writes no PDF. Both run on both cores,
each with its own default model. Memory is the most that all of a run's processes held together.
The figures of 20 people are medians of three runs in turn.
"""

import contextlib
import io
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from statistics import median

import dcm2niix
import nibabel as nib
import numpy as np
import psutil
import pydicom

from benchmarks.alignment import native
from benchmarks.commands import Cost, median_cost
from benchmarks.measurement import Measurement
from benchmarks.previous_release import time_ratio, versions_of
from benchmarks.robust_speed import COMMAND
from benchmarks.scanners import CONTRAST, original, source
from bidsssm.core.spaces import Grid
from bidsssm.demo.dicom_export import export_zip

PEOPLE = 20
_RUNS = 3
_CT_SLICES = 100


def _ct_pixels() -> bytes:
    """A noisy disc in air, which packs about as well as a head does."""
    x, y = np.mgrid[-256:256, -256:256]
    noise = np.random.default_rng(0).normal(1040, 12, x.shape)
    return np.where(np.hypot(x, y) < 190, noise, 0).astype("<i2").tobytes()


def _write_export(path: Path, count: int) -> Path:
    pixels = _ct_pixels()
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(1, count + 1):
            image = nib.load(original(f"sub-{66 + number:03}"))
            values = np.nan_to_num(image.get_fdata(dtype="f4"))
            grid = Grid.of(image.shape, image.affine)
            scan = native(values, grid, np.random.default_rng(number))
            study = zipfile.ZipFile(io.BytesIO(export_zip(*scan, number)))
            for name in study.namelist():
                if not name.startswith("SE2"):
                    archive.writestr(f"P{number:03}/{name}", study.read(name))
            ct = pydicom.dcmread(io.BytesIO(study.read("SE2/IM0001")))
            ct.update({"Rows": 512, "Columns": 512, "PixelData": pixels})
            for place in range(1, _CT_SLICES + 1):
                ct.InstanceNumber = place
                ct.ImagePositionPatient = [0, 0, 2 * place]
                ct.SOPInstanceUID = f"{ct.SeriesInstanceUID}.{place}"
                ct.save_as(content := io.BytesIO())
                archive.writestr(f"P{number:03}/SE2/IM{place:04}", content.getvalue())
    return path


def _run(code: Path, module: str, *arguments: object) -> Cost:
    command = [sys.executable, "-c", COMMAND.format(module), code, *arguments]
    start = time.perf_counter()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    most = 0
    while process.poll() is None:
        try:
            family = [process, *process.children(recursive=True)]
            most = max(most, sum(each.memory_full_info().pss for each in family))
        except psutil.Error:  # one of them has just ended
            continue
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0.5)
    assert process.returncode == os.EX_OK
    return Cost(time.perf_counter() - start, most / 2**30)


def _as_now(code: Path, export: Path, model: Path, people: int) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        cost = _run(code, "score", export, "--model", model, "--output-dir", out)
        assert len(list(Path(out).glob("*.pdf"))) == people
    return cost


def _as_before(code: Path, export: Path, model: Path) -> float:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        start = time.perf_counter()
        with zipfile.ZipFile(export) as archive:
            archive.extractall(scratch / "unpacked")
        for person in sorted((scratch / "unpacked").iterdir()):
            # With no sidecar, whose frame times that version would take for the first minutes.
            options = ("-g", "i", "-b", "n", "-f", f"{person.name}_%s", "-o", scratch)
            subprocess.run([dcm2niix.bin, *options, person], check=True, capture_output=True)
        scans = sorted(scratch.glob("P*_3.nii"))
        _run(code, "score", *scans, "--model", model, "--output-dir", scratch / "pages")
        return time.perf_counter() - start


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        old, new = versions_of("340c333", scratch)
        for code, model in ((old, "old-model"), (new, "model")):
            flags = [*CONTRAST, "--derive-on", "cohort=derivation"]
            _run(code, "main", source(), scratch / model, "group", *flags)
        small, large = (_write_export(scratch / f"{n}.zip", n) for n in (PEOPLE // 10, PEOPLE))
        few = _as_now(new, small, scratch / "model", PEOPLE // 10)
        runs = [
            (
                _as_before(old, large, scratch / "old-model"),
                _as_now(new, large, scratch / "model", PEOPLE),
            )
            for _ in range(_RUNS)
        ]
    before = median(seconds for seconds, _ in runs)
    many = median_cost([cost for _, cost in runs])
    return [
        time_ratio(f"{PEOPLE} people, against version 0.2", before, many.seconds, 0.5),
        Measurement("Their memory", f"{many.gigabytes:.2f} GB", "under 3 GB", many.gigabytes < 3),
        time_ratio("The same, against a tenth as many", few.seconds, many.seconds, 12),
    ]
