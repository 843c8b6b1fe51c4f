"""Without realignment, fine detail tells severe disease from a misplaced scan."""

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import bidsssm
from bidsssm.core.spaces import VoxelSpace
from bidsssm.demo.scans import Simulator
from bidsssm.images.normalisation import SPACE
from bidsssm.images.preparation import blur
from bidsssm.images.registration import all_points
from bidsssm.model.anatomy_check import has_detail_in_place

AS_PUBLISHED = {"realign": False, "mask_coverage": 1.0, "bootstraps": 0, "permutations": 0}


def misplaced(scan, voxels):
    shifted = [np.roll(scan, voxels, axis) for axis in range(3)]
    return [*shifted, scan[:, ::-1], scan[:, :, ::-1]]


@pytest.fixture(scope="module")
def world():
    return Simulator(voxel_mm=4)


def with_loss(world, scan, share):
    is_right = all_points(world.grid)[:, 0].reshape(scan.shape) > 0
    return scan * (1 - share * ndimage.gaussian_filter(1.0 * is_right, 1))


@pytest.mark.parametrize("fwhm", [0, 16])
def test_detail_stays_in_place_in_disease_and_not_after_a_shift_or_a_flip(world, fwhm):
    usual = blur(world.anatomy, world.grid, fwhm)
    mask = usual > 0.35 * usual.max()
    space = VoxelSpace(grid=world.grid, mask=mask)
    scan = with_loss(world, world.scan(np.random.default_rng(0), {"PD": 3}), 0.6)
    scan = blur(scan, world.grid, fwhm)
    are_in_place = [
        has_detail_in_place(space, volume[mask], np.log(usual[mask]))
        for volume in (scan, *misplaced(scan, 3))
    ]
    assert are_in_place == [True] + [False] * 5


def test_a_deep_loss_is_scored_and_a_shift_or_a_flip_is_declined(world):
    rng = np.random.default_rng(0)

    def images(volumes):
        return [nib.Nifti1Image(np.float32(volume), world.grid.matrix) for volume in volumes]

    scans = images([world.scan(rng, {"PD": ill}) for ill in (0, 1) * 8])
    facts = pd.DataFrame({"group": ["HC", "PD"] * 8})
    settings = AS_PUBLISHED | {"group_column": "group", "case": "PD", "control": "HC"}
    model = bidsssm.derive(scans, facts, space=SPACE, **settings).model
    # Deep enough to halve its correlation, and under ten times the usual residual.
    severe = with_loss(world, world.scan(rng, {}), 0.55)
    scores = model.score(images([severe, *misplaced(severe, 4)]), space=SPACE)
    assert list(scores["status"]) == ["flagged"] + ["declined"] * 5


@pytest.mark.slow
def test_the_most_severe_real_patients_are_scored_within_a_tight_mask(real_data):
    groups = {"group_column": "diagnosis", "case": "AD", "control": "nAD"}
    settings = AS_PUBLISHED | groups | {"derive_on": {"cohort": "derivation"}}
    result = bidsssm.derive(real_data / "fdg-ad", mask_threshold=0.45, **settings)
    assert result.scores["z"].notna().sum() == 96
    patient = nib.load(next(real_data.glob("fdg-ad/sub-080/pet/*.nii.gz")))
    wrong = [nib.Nifti1Image(scan, patient.affine) for scan in misplaced(patient.get_fdata(), 6)]
    assert result.model.score(wrong, space="IXI549Space")["z"].isna().all()
