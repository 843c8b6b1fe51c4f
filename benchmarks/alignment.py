"""Alignment.

The model is the default SSM of the 66 derivation scans of `fdg-ad`, which SPM normalised. Each of
its 30 validation scans is then altered, or put back into a simulated scanner. There it is tilted by
up to 20 degrees, made 3 to 12% smaller, bent by a smooth field of SD 2 mm, and given a scalp, a
neck and noise. **No scanner's own FDG file was available.** The 200 poses have up to 30 degrees of
pitch and voxels of 1 to 5 mm, and a quarter of them are of an unsmoothed phantom. One fails if it
is declined. The same native scans are also mirrored, turned, and given a further filter that
nothing records.

Normalisation is timed in processor seconds on one thread, against ANTs' default SyN onto the same
mean image, in two patients and two controls. The slope is that of z on the original scan's z, so 1
keeps the whole disease.
"""

import os
import subprocess
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial.transform import Rotation

import bidsssm
from benchmarks import native_scans
from benchmarks.measurement import Measurement, cpu_seconds, real_data, sized
from bidsssm.core.spaces import Grid
from bidsssm.demo.scans import as_scanned
from bidsssm.images.atlases import icbm152
from bidsssm.images.preparation import smooth
from bidsssm.images.registration import all_points, moved, sample

SPACE = "IXI549Space"
POSES = sized(200, 2)
NEW = sized(30, 2)  # of the validation scans
SETTINGS = {
    "group_column": "diagnosis",
    "case": "AD",
    "control": "nAD",
    "derive_on": {"cohort": "derivation"},
    "bootstraps": 0,
    "tracer": "FDG",
    "smoothed_fwhm": 8,
}
ANTS = """
import ants, sys, time
fixed, *scans = sys.argv[1:]
start = time.process_time()
for scan in scans:
    fit = ants.registration(ants.image_read(fixed), ants.image_read(scan), "SyN", random_seed=1)
    fit["warpedmovout"].to_file(scan)
print((time.process_time() - start) / len(scans))
"""


def real_scans():
    """The table, and each scan with its grid."""
    root = real_data() / "fdg-ad"
    facts = pd.read_csv(root / "participants.tsv", sep="\t")
    loaded = [
        nib.load(next(root.glob(f"{person}/pet/*.nii.gz"))) for person in facts["participant_id"]
    ]
    return facts, [
        (np.nan_to_num(one.get_fdata(dtype="f4")), Grid.of(one.shape, one.affine)) for one in loaded
    ]


def images(scans):
    return [
        nib.Nifti1Image(np.float32(np.nan_to_num(volume)), grid.matrix) for volume, grid in scans
    ]


def scored(model, scans, space):
    return model.score(images(scans), space=space, smoothed_fwhm=8)


def native(volume, grid, rng, **pose):
    bends = [
        ndimage.zoom(rng.normal(0, 2, (5, 6, 5)), np.divide(grid.shape, (5, 6, 5)), order=2).ravel()
        for _ in range(3)
    ]
    bent = sample(volume, grid, all_points(grid) + np.transpose(bends)).reshape(grid.shape)
    return as_scanned(np.nan_to_num(bent), grid, rng, **{"voxel_mm": (2, 2, 3)} | pose)


def alterations(volume, grid):
    mappings = np.array([np.eye(4)] * 5)
    mappings[0, 2, 3], mappings[1, 1, 3], mappings[4, 0, 0] = 4, 8, -1
    mappings[2, :3, :3] /= 0.97
    mappings[3, :3, :3] = Rotation.from_euler("x", 5, degrees=True).as_matrix()
    distance = np.linalg.norm(all_points(grid) - (25, -60, -35), axis=1).reshape(grid.shape)
    blurred = smooth(np.where(volume > 0, volume, np.nan), grid, 12)
    infarct = volume * (1 - 0.7 / (1 + np.exp((distance - 25) / 2)))
    return [
        (one, grid) for one in (*(moved(volume, grid, grid, m) for m in mappings), blurred, infarct)
    ]


def altered(model, scans, z):
    results = [scored(model, alterations(*scan), SPACE) for scan in scans]
    off = np.abs([one["z"] - own for one, own in zip(results, z, strict=True)])
    status = np.array([one["status"] for one in results])
    wrong, noticed = ((off > 0.5) & (status == "scored")).sum(), np.mean(status[:, 4] != "scored")
    largest = np.nanmax(off[:, :4])
    yield Measurement(
        "Largest change of z from a shift of 4 or 8 mm, a pitch of 5° or a size of 97%",
        f"{largest:.2f}",
        "0.3",
        bool(largest <= 0.3),
    )
    yield Measurement(
        "Of those, and of mirrored, blurred and infarcted scans: `scored` with z off by over 0.5",
        f"{wrong} of {off.size}",
        "none",
        bool(wrong == 0),
    )
    yield Measurement(
        "Mirrored scans that are noticed", f"{noticed:.0%}", "95%", bool(noticed >= 0.95)
    )


def poses(model, scans, rng):
    (grey, fine), (white, _) = icbm152("gm"), icbm152("wm")
    phantom, failed = np.float32(4.0 * grey + white), 0
    for number in range(POSES):
        is_sharp, size = number % 4 == 0, rng.uniform(1, 5, 2).round(1)
        scan = as_scanned(
            *((phantom, fine) if is_sharp else scans[number % len(scans)]),
            rng,
            voxel_mm=size[[0, 0, 1]],
            pitch=30,
        )
        failed += (
            model.score(images([scan]), space="native", smoothed_fwhm=0 if is_sharp else 8)[
                "status"
            ].item()
            == "declined"
        )
    return Measurement("Poses that fail", f"{failed} of {POSES}", "none", failed == 0)


def against_ants(model, scans, mean, z):
    ours, own = cpu_seconds(lambda: scored(model, scans, "native")["z"])
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{number}.nii") for number in range(len(scans) + 1)]
        for image, path in zip(images([mean, *scans]), paths, strict=True):
            image.to_filename(path)
        one_thread = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}
        theirs = float(
            subprocess.check_output(
                [os.environ["BIDSSSM_ANTS_PYTHON"], "-c", ANTS, *paths], env=one_thread
            )
        )
        warped = scored(
            model, [(nib.load(path).get_fdata(), mean[1]) for path in paths[1:]], SPACE
        )["z"]
    ours, slopes = ours / len(scans), [np.polyfit(z, one, 1)[0] for one in (own, warped)]
    return Measurement(
        "Normalising and scoring a scan, against SyN's normalising alone",
        f"{ours:.2f} s against {theirs:.1f} s, {theirs / ours:.0f} times as fast; slopes "
        f"{slopes[0]:.2f} and {slopes[1]:.2f}",
        "10 times",
        theirs / ours >= 10,
    )


def measure() -> list[Measurement]:
    (facts, scans), rng = real_scans(), np.random.default_rng(0)
    result = bidsssm.derive(images(scans), facts, space=SPACE, **SETTINGS)
    model, new = result.model, np.flatnonzero(facts["cohort"] == "validation")[:NEW]
    z, kept = result.scores["z"].to_numpy(), np.mean(result.scores["status"] == "scored")
    rows = [
        Measurement("Real scans that stay `scored`", f"{kept:.0%}", "95%", bool(kept >= 0.95)),
        *altered(model, [scans[at] for at in new], z[new]),
    ]
    natives = [native(*scan, rng) for scan in scans]
    first = scored(model, [natives[at] for at in new], "native")["z"].to_numpy()
    second = scored(model, [native(*scans[at], rng) for at in new], "native")["z"].to_numpy()
    error, apart = (np.sqrt(np.mean((first - other) ** 2)) for other in (z[new], second))
    slope, deriving = (
        np.polyfit(z[new], first, 1)[0],
        facts.query("cohort == 'derivation'").groupby("diagnosis").head(sized(33, 6)).index,
    )
    own = bidsssm.derive(
        images(natives[at] for at in deriving), facts.iloc[deriving], space="native", **SETTINGS
    ).performance.held_out.auc
    spm = result.performance.held_out.auc
    rows += [
        Measurement(
            "Native scans against their originals",
            f"{error:.2f} z RMS, slope {slope:.2f}",
            "0.4, and 0.85",
            bool(error <= 0.4 and slope >= 0.85),
        ),
        Measurement(
            "Two poses of one scan, each with its own bend",
            f"{apart:.2f} z RMS",
            "0.15",
            bool(apart <= 0.15),
        ),
        Measurement(
            "Held-out AUC, derived from native scans and from SPM's",
            f"{own:.3f} and {spm:.3f}",
            "within 0.02",
            abs(own - spm) <= 0.02,
        ),
        poses(model, [scans[at] for at in new], rng),
        *native_scans.measurements(model, [natives[at] for at in new]),
    ]
    if sized("BIDSSSM_ANTS_PYTHON" in os.environ, False):
        mean = np.mean([scans[at][0] / scans[at][0].mean() for at in deriving], axis=0), scans[0][1]
        some = new[np.argsort(z[new])[[2, 8, -8, -3]]]
        rows.append(against_ants(model, [natives[at] for at in some], mean, z[some]))
    return rows
