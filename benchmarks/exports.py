"""From an archive's zip to reports.

Each person is a scan of `fdg-ad`, put back into a scanner's space, with an uncorrected copy and a
CT of 100 slices of 512 by 512. The command runs on both cores, with the default model. Memory is
the most that all of a run's processes held together. The figures of 20 people are medians of three
runs.
"""

import contextlib
import io
import os
import subprocess
import tempfile
import time
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pydicom

from benchmarks.alignment import native
from benchmarks.commands import BIDSSSM, Cost, median_cost, time_ratio
from benchmarks.measurement import Measurement, sized
from benchmarks.scanners import CONTRAST, original, source
from bidsssm.core.spaces import Grid
from bidsssm.demo.dicom_export import export_zip

PEOPLE = sized(20, 3)
_FEW = 2
_RUNS = sized(3, 1)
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


def _run(*command: object) -> Cost:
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


def _scoring(export: Path, model: Path, people: int) -> Cost:
    with tempfile.TemporaryDirectory() as out:
        cost = _run(
            BIDSSSM.with_name("bidsssm-score"), export, "--model", model, "--output-dir", out
        )
        assert len(list(Path(out).glob("*.pdf"))) == people
    return cost


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        model = scratch / "model"
        _run(BIDSSSM, source(), model, "group", *CONTRAST, "--derive-on", "cohort=derivation")
        small, large = (_write_export(scratch / f"{n}.zip", n) for n in (_FEW, PEOPLE))
        few = _scoring(small, model, _FEW)
        many = median_cost([_scoring(large, model, PEOPLE) for _ in range(_RUNS)])
    return [
        Measurement(f"{PEOPLE} people", str(many), "under 3 GB", many.gigabytes < 3),
        time_ratio(f"The same, against {_FEW}", few.seconds, many.seconds, 12),
    ]
