"""The physics of the simulated scanners that judge the scores in benchmarks/."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.reconstruction import ANGLES, JUDGING, TUNING, Projector, Scanner, rescanned

VOXEL_MM = 4
SHAPE = (39, 47, 9)
AFFINE = np.array([[-4, 0, 0, 76], [0, 4, 0, -110], [0, 0, 4, 0], [0, 0, 0, 1.0]])
RIGHT, FRONT, _ = (np.indices(SHAPE).T * (-4, 4, 4) + (76, -92, 0)).T  # mm from the middle
RADIUS = np.hypot(RIGHT / 66, FRONT / 82)
BRAIN = RADIUS < 1
CENTRE = RADIUS < 0.3
CORTEX = BRAIN & (RADIUS > 0.7)
HOT_SPOT = np.hypot(RIGHT - 25, FRONT - 20) < 12
PHANTOM = ndimage.gaussian_filter(np.float32(BRAIN * 1.0 + 2 * CORTEX + 2 * HOT_SPOT), 1)
FAITHFUL = Scanner("faithful")


def scanned(**errors):
    return rescanned(PHANTOM, AFFINE, replace(FAITHFUL, **errors), np.random.default_rng(0))


def gain(where, **errors):
    return scanned(**errors)[where].mean() / scanned()[where].mean()


def test_every_angle_sees_all_of_the_activity():
    sinogram = Projector(SHAPE[:2], VOXEL_MM, range(ANGLES)).forward(PHANTOM)
    assert sinogram.sum(axis=(1, 2)) == pytest.approx(VOXEL_MM * PHANTOM.sum(), rel=1e-4)


def test_the_back_projection_is_the_transpose():
    projector = Projector(SHAPE[:2], VOXEL_MM, range(3, ANGLES, 8))
    sinogram = projector.forward(PHANTOM)
    other = np.random.default_rng(0).random(sinogram.shape)
    assert (sinogram * other).sum() == pytest.approx((PHANTOM * projector.back(other)).sum(), 1e-4)


def test_a_faithful_scanner_gives_back_the_phantom():
    error = scanned()[BRAIN] / PHANTOM[BRAIN] - 1
    assert abs(error.mean()) < 0.01
    assert error.std() < 0.03


def test_what_was_not_measured_stays_so():
    assert (PHANTOM == 0).any()
    assert np.array_equal(scanned() > 0, PHANTOM > 0)


def test_a_map_without_bone_dims_the_cortex_most():
    assert gain(CORTEX, bone_seen=0) < gain(CENTRE, bone_seen=0) < 1


def test_too_high_an_attenuation_brightens_the_centre_most():
    assert gain(CENTRE, mu_scale=1.1) > gain(CORTEX, mu_scale=1.1) > 1


def test_a_shifted_map_brightens_the_side_that_it_moved_to():
    shift = {"map_shift_mm": (8, 0, 0)}
    assert gain(CORTEX & (RIGHT > 40), **shift) > 1 > gain(CORTEX & (RIGHT < -40), **shift)


def test_an_unseen_holder_dims_the_back_of_the_head_most():
    holder = {"unseen_holder_mm": 5}
    assert gain(CORTEX & (FRONT < -40), **holder) < gain(CORTEX & (FRONT > 40), **holder) < 1


def test_uncorrected_scatter_fills_the_cold_centre():
    assert gain(CENTRE, scatter_corrected=0.5) > gain(CORTEX, scatter_corrected=0.5) > 1


def test_no_scanner_is_both_judged_and_tuned_on():
    scanners = JUDGING + TUNING
    assert len({scanner.name for scanner in scanners}) == len(scanners)
    assert len({replace(scanner, name="") for scanner in scanners}) == len(scanners)
