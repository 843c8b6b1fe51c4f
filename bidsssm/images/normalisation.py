"""The space and the first template of native scans, and the motion between their frames."""

import functools
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import icbm152
from bidsssm.images.registration import FixedImage, fit_affine, moved
from bidsssm.images.resolution import FWHM_PER_SIGMA, WORKING_MM, coarse

SPACE = "MNI152NLin2009aSym"
GRID = Grid.of(
    (79, 95, 79), np.array([[2, 0, 0, -78], [0, 2, 0, -112], [0, 0, 2, -70], [0, 0, 0, 1]])
)
_MOST_PERIODS = 20


def blurred(volume: Floats, grid: Grid, fwhm: float) -> Floats:
    """Gaussian smoothing in mm, as if the outermost voxels went on beyond the grid."""
    return ndimage.gaussian_filter(
        volume, fwhm / FWHM_PER_SIGMA / grid.voxel_mm, mode="nearest", truncate=3
    )


@functools.cache
def fdg_like() -> tuple[Floats, Grid]:
    """Four parts grey matter to one of white, from the ICBM maps, as a scanner would see it."""
    grey, fine = icbm152("gm")
    white, _ = icbm152("wm")
    uptake, grid = coarse((4 * grey.astype(np.float32) + white) / 1020, fine, 2)
    return blurred(uptake, grid, 12), grid


def frame_motions(frames: Iterable[Floats], grid: Grid, weights: list[float]) -> list[Floats]:
    """Rigid mappings from the head's mean position into each frame.

    Many frames are short and noisy, and would not fit in memory, so neighbours are fitted together.
    """
    count = len(weights)
    periods = [at * min(count, _MOST_PERIODS) // count for at in range(count)]
    shares = np.bincount(periods, weights).astype(float)
    means: dict[int, Floats] = {}
    for frame, period, weight in zip(frames, periods, weights, strict=True):
        small, working = coarse(frame, grid, WORKING_MM)
        means[period] = means.get(period, 0) + weight / shares[period] * np.nan_to_num(small)
    smoothed = [blurred(mean, working, 8) for mean in means.values()]
    motions = _rigid_motions(smoothed, working, shares)
    return [motions[period] for period in periods]


def _rigid_motions(frames: list[Floats], grid: Grid, weights: Floats) -> list[Floats]:
    """Each frame is fitted to the one that weighs most, and then to the mean of all of them."""
    motions: list[Floats] = [np.eye(4)] * len(frames)
    reference = frames[int(np.argmax(weights))]
    for _ in range(2):
        inside = ndimage.binary_dilation(reference > 0.25 * np.percentile(reference, 99.5))
        if not inside.any():
            break
        fixed = FixedImage(reference / reference[inside].mean(), grid, inside)
        motions = [
            fit_affine(frame, grid, fixed, start, is_rigid=True)
            for frame, start in zip(frames, motions, strict=True)
        ]
        still = [
            moved(frame, grid, grid, motion) for frame, motion in zip(frames, motions, strict=True)
        ]
        reference = np.tensordot(weights, np.nan_to_num(still), 1)
    return motions


def with_unseen_planes(volume: Floats) -> Floats:
    """In a scanner's image a zero is measured, unless its whole plane is empty."""
    volume = np.nan_to_num(volume, posinf=0, neginf=0).astype(np.float32)
    x, y, z = (volume.any(axis=others) for others in ((1, 2), (0, 2), (0, 1)))
    volume[~x] = np.nan
    volume[:, ~y] = np.nan
    volume[:, :, ~z] = np.nan
    return volume
