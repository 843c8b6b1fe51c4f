"""The stated limits of the inputs, each reached once.

The tables are of 30 + 30 simulated people, and go through the default analysis on two processes.
The images are one simulated patient's native scan, enlarged to the most voxels or repeated in the
most frames. `bidsssm-score` must give each the z of the ordinary scan. The memory is that of the
largest process.
"""

import json
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd

from benchmarks.commands import BIDSSSM, cost_of, performance, run_study
from benchmarks.measurement import Measurement, sized
from benchmarks.scale import FLAGS, GROUPS, write_dataset
from bidsssm.core.features import MOST_REGIONS
from bidsssm.demo.scans import Simulator, as_scanned
from bidsssm.demo.simulated_cohort import write_cohort
from bidsssm.images.nifti import MOST_FRAMES, MOST_VOXELS_PER_AXIS
from bidsssm.inputs.features.table_source import MOST_COLUMNS

REGIONS = sized(MOST_REGIONS, 50)
COLUMNS = sized(MOST_COLUMNS, 50)
VOXELS = sized(MOST_VOXELS_PER_AXIS, 90)
FRAMES = sized(MOST_FRAMES, 2)
TABLES = (
    ("regions", REGIONS, "ssm"),
    ("table", COLUMNS, "ranked-svm"),
    ("table", COLUMNS, "sparse-logistic"),
)


def wide_table(scratch, kind, columns, method):
    rng, case = np.random.default_rng(0), np.arange(60) % 2
    logs = rng.normal(size=(60, columns))
    logs[:, : columns // 50] += 1.5 * case[:, np.newaxis]
    people = write_dataset(data := scratch / "table", diagnosis=np.where(case, "PD", "HC"))
    pd.DataFrame(np.exp(0.05 * logs), people).add_prefix("m").to_csv(data / "x.tsv", sep="\t")
    study = {
        "features": {"x": {"kind": kind, "file": "x.tsv"}},
        "analyses": {"x": {"method": method, **GROUPS}},
    }
    cost = run_study(data, scratch / method, study, "--nprocs", 2)
    auc = performance(scratch / method, "x")["HeldOut"]["AUC"]
    what = f"{columns:,} {'regions' if kind == 'regions' else 'columns'}, `{method}`"
    return Measurement(what, f"{cost.gigabytes:.2f} GB; held-out AUC {auc:.2f}")


def _largest(scan, affine):
    nearest = [np.arange(VOXELS) * n // VOXELS for n in scan.shape]
    shape = (VOXELS,) * 3
    return nib.Nifti1Image(
        scan[np.ix_(*nearest)], affine @ np.diag([*np.divide(scan.shape, shape), 1])
    )


def _longest(scan, affine):
    frames = np.broadcast_to(scan[..., np.newaxis], (*scan.shape, FRAMES))
    return nib.Nifti1Image(frames, affine)


def large_images(scratch):
    world, rng = Simulator(voxel_mm=4), np.random.default_rng(1)
    write_cohort(scratch / "scans", world, {("HC", "x"): 15, ("PD", "x"): 15})
    cost_of(BIDSSSM, scratch / "scans", scratch / "model", *FLAGS.split())
    scan, grid = as_scanned(world.scan(rng, {"PD": 1}, None), world.grid, rng)
    scan = np.int16(scan / scan.max() * 30_000)
    times = {"FrameTimesStart": list(range(1800, 1800 + FRAMES))}
    (scratch / "_longest.json").write_text(json.dumps(times | {"FrameDuration": [1] * FRAMES}))

    def scored(make, *flags):
        make(scan, grid.matrix).to_filename(file := scratch / f"{make.__name__}.nii")
        out = file.with_suffix("")
        score = BIDSSSM.with_name("bidsssm-score")
        cost = cost_of(score, file, "--model", scratch / "model", "--output-dir", out, *flags)
        return cost, pd.read_csv(out / "scores.tsv", sep="\t")["z"].item()

    _, usual = scored(nib.Nifti1Image)
    for what, (cost, z) in {
        f"{VOXELS} voxels on every axis": scored(_largest),
        f"{FRAMES:,} frames": scored(_longest, "--window", 30, (1800 + FRAMES) / 60),
    }.items():
        value = f"{cost.gigabytes:.2f} GB; z = {z:.2f} against {usual:.2f}"
        yield Measurement(what, value, "within 0.3", abs(z - usual) <= 0.3)


def measure() -> list[Measurement]:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        return [*(wide_table(scratch, *one) for one in TABLES), *large_images(scratch)]
