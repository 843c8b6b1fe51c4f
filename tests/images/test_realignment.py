"""Normalised scans that lie a little wrong, or are mirrored, blurred or damaged."""

from functools import partial

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation

import bidsssm
from bidsssm.demo.scans import Simulator, as_scanned
from bidsssm.images.normalisation import SPACE, blurred
from bidsssm.images.preparation import smooth
from bidsssm.images.registration import all_points, moved

pytestmark = pytest.mark.slow
GROUPS = {
    "group_column": "group",
    "case": "PD",
    "control": "HC",
    "bootstraps": 0,
    "permutations": 19,
}


@pytest.fixture(scope="module")
def world():
    """Real brains differ between their sides, and the symmetric template does not."""
    world = Simulator(voxel_mm=4)
    x, y, _ = all_points(world.grid).T.reshape(3, *world.grid.shape)
    world.anatomy = world.anatomy * (1 + 0.06 * np.sin(x / 14) * np.cos(y / 17))
    return world


def images(world, *volumes):
    return [nib.Nifti1Image(np.float32(np.nan_to_num(one)), world.grid.matrix) for one in volumes]


def derived(world, **settings):
    rng = np.random.default_rng(0)
    scans = [world.scan(rng, {"PD": ill * rng.normal(1, 0.3)}) for ill in (0, 1) * 15]
    facts = pd.DataFrame({"group": ["HC", "PD"] * 15})
    return bidsssm.derive(images(world, *scans), facts, space=SPACE, **GROUPS | settings).model


@pytest.fixture(scope="module")
def model(world):
    return derived(world)


@pytest.fixture(scope="module")
def scan(world):
    return world.scan(np.random.default_rng(99), {"PD": 0.5})


def misplaced(world, scan):
    mappings = np.array([np.eye(4)] * 4)
    mappings[0, 2, 3], mappings[1, 1, 3] = 4, 8
    mappings[2, :3, :3] /= 0.97
    mappings[3, :3, :3] = Rotation.from_euler("x", 5, degrees=True).as_matrix()
    # By splines, which move the scan without blurring it.
    in_voxels = np.linalg.inv(world.grid.matrix) @ mappings @ world.grid.matrix
    return images(world, scan, *(ndimage.affine_transform(scan, one) for one in in_voxels))


@pytest.mark.parametrize("kind", ["voxels", "regions"])
def test_a_shift_a_pitch_or_a_size_hardly_moves_z_as_it_does_without_realignment(
    world, model, scan, kind
):
    model = model if kind == "voxels" else derived(world, kind=kind)
    scores = model.score(misplaced(world, scan), space=SPACE)
    assert (scores["status"] != "declined").all()
    assert (scores["z"] - scores.at[0, "z"]).abs().max() < 0.3
    z = derived(world, kind=kind, realign=False).score(misplaced(world, scan), space=SPACE)["z"]
    assert (z - z[0]).abs().max() > 0.6


def test_a_mirrored_scan_is_declined(world, model, scan):
    mirrored = moved(scan, world.grid, world.grid, np.diag([-1.0, 1, 1, 1]))
    scores = model.score(images(world, scan, mirrored), space=SPACE)
    assert list(scores["status"]) == ["scored", "declined"] and "mirrored" in scores.at[1, "reason"]


def test_a_much_smoother_scan_is_never_simply_scored(world, model, scan):
    smoother = smooth(np.where(scan > 0, scan, np.nan), world.grid, 14)
    (row,) = model.score(images(world, smoother), space=SPACE).to_dict("records")
    assert row["status"] != "scored" and "smoother" in row["reason"]


def test_an_infarct_is_flagged_and_located_while_severe_disease_is_scored(world, model, scan):
    distance = np.linalg.norm(all_points(world.grid) - (25, -60, -35), axis=1).reshape(scan.shape)
    infarct = scan * (1 - 0.7 / (1 + np.exp((distance - 24) / 2)))
    severe = world.scan(np.random.default_rng(5), {"PD": 3.5})
    scores = model.score(images(world, infarct, severe), space=SPACE)
    assert list(scores["status"]) == ["flagged", "scored"] and scores.at[1, "verdict"] == "above"
    assert "large defect" in scores.at[0, "reason"] and "Cerebellum_R" in scores.at[0, "reason"]


def native(world, scan, change=lambda volume, grid: volume):
    volume, grid = as_scanned(scan, world.grid, np.random.default_rng(3))
    return nib.Nifti1Image(change(volume, grid), grid.matrix)


@pytest.mark.parametrize(
    ("axes", "code"),
    [
        ((0,), "mirrored"),
        ((1,), "back_to_front"),
        ((0, 1), "back_to_front"),
        ((0, 2), "upside_down"),
        ((1, 2), "upside_down"),
    ],
)
def test_a_scan_that_faces_the_wrong_way_is_declined_for_that(world, model, scan, axes, code):
    in_scanner = native(world, scan, lambda volume, _: np.flip(volume, axes))
    for scores in (
        model.score([in_scanner], space="native"),
        model.score(images(world, np.flip(scan, axes)), space=SPACE),
    ):
        assert (scores.at[0, "status"], scores.at[0, "reason_codes"]) == ("declined", code)


def test_an_upright_native_scan_is_not_declined_even_in_severe_disease(world, model, scan):
    severe = world.scan(np.random.default_rng(5), {"PD": 3.5})
    scores = model.score([native(world, scan), native(world, severe)], space="native")
    assert (scores["status"] != "declined").all()
    assert not scores["reason_codes"].str.contains("sides_unclear").any()


def test_a_native_scan_with_no_asymmetry_is_flagged(world, model, scan):
    volume = scan + moved(scan, world.grid, world.grid, np.diag([-1.0, 1, 1, 1]))
    scores = model.score(images(world, volume), space="native")
    assert scores.at[0, "status"] == "flagged" and "sides_unclear" in scores.at[0, "reason_codes"]


def test_a_native_scans_filter_hardly_moves_z_until_it_is_flagged(world, model, scan):
    filtered = [native(world, scan, partial(blurred, fwhm=fwhm)) for fwhm in (0, 4, 6, 8, 9, 10)]
    scores = model.score(filtered, space="native")
    assert np.ptp(scores["z"][:5]) < 0.2
    assert list(scores["status"][[2, 4, 5]]) == ["scored", "flagged", "declined"]


def test_a_native_scan_that_needs_much_sharpening_is_never_simply_scored(world, model, scan):
    def blurred_and_noisy(volume, grid):
        noise = blurred(np.random.default_rng(0).normal(size=grid.shape), grid, 8)
        return blurred(volume, grid, 12) * (1 + 0.05 * noise / noise.std())

    scores = model.score([native(world, scan, blurred_and_noisy)], space="native")
    assert "much_sharpened" in scores.at[0, "reason_codes"]
