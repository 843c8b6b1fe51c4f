"""What another scanner, reconstruction or acquisition would do to a cohort's mean image.

Each effect is a change of the image's logarithm, of a size by which scanners commonly differ.
Effects are small enough to add up, and each may have either sign.
"""

from collections.abc import Iterator
from itertools import combinations, combinations_with_replacement
from typing import NamedTuple

import numpy as np
from nibabel.orientations import io_orientation
from scipy import ndimage
from scipy.special import expit

from bidsssm.core.acquisition import ScannerEffect
from bidsssm.core.spaces import Grid
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Bools, Floats
from bidsssm.images.resolution import FWHM_PER_SIGMA

_DIMMEST = 0.05  # of the bright voxels; a ratio to less is mostly noise
_BRAIN = 0.25
_ROUNDING = 1e-9  # which interpolation leaves beside the edge of an image
# The share of a lobar deviation that a blur takes away, for each mm² of its variance.
_CONTRAST_PER_MM2 = 0.002
_CONTRAST_IN_A_WIDE_BLUR = 0.45  # the same, of a blur of 30 mm within each slice


class Change(NamedTuple):
    effect: ScannerEffect
    logs: Floats  # (n,)
    # What it does to the log of the size of a person's own deviations from the mean.
    contrast: float = 0
    is_sought: bool = False  # in each new scan; a disease can imitate the others


class MeanImage:
    """The image, and what is known of the n voxels `at` which its changes are wanted."""

    def __init__(self, volume: Floats, grid: Grid, at: Bools) -> None:
        self.at = at
        self.measured = np.isfinite(volume) & (volume > _ROUNDING * np.nanmax(volume))
        bright = np.percentile(volume[self.measured], 98)
        self.volume = np.where(self.measured, volume / bright, 0).astype(np.float32)
        self.values = self.volume[at].clip(_DIMMEST)
        self.voxel_mm = grid.voxel_mm
        # The axis of the array that runs from left to right, from back to front, and upward.
        self.axes = np.argsort(io_orientation(grid.matrix)[:, 0])
        brain = self.volume > _BRAIN
        extent = grid.millimetres(np.argwhere(brain))
        centre = (extent.min(axis=0) + extent.max(axis=0)) / 2
        radii = np.ptp(extent, axis=0).clip(1) / 2
        # (3, n) from -1 to 1 across the brain.
        self.places = ((grid.millimetres(np.argwhere(at)) - centre) / radii).T.astype(np.float32)
        whole = np.pad(ndimage.binary_fill_holes(brain), 1)
        depth = ndimage.distance_transform_edt(whole, sampling=grid.voxel_mm)
        self.depth_mm = depth[1:-1, 1:-1, 1:-1][at].astype(np.float32)

    def _filtered(self, volume: Floats, fwhm: Floats | float) -> Floats:
        sigma = np.zeros(3)
        sigma[self.axes] = fwhm
        sigma /= FWHM_PER_SIGMA * self.voxel_mm
        return ndimage.gaussian_filter(volume, sigma, mode="constant", truncate=2.5)[self.at]

    def _log_ratio(self, values: Floats) -> Floats:
        return np.log(values.clip(_DIMMEST) / self.values)

    def halo(self, fwhm: float) -> Floats:
        """(n,) what blurring brings to each voxel, as a share of the voxel's own value."""
        return self._filtered(self.volume, fwhm) / self.values

    def blur(self, *, in_plane: float, axial: float) -> Floats:
        """(n,) the change from a blur that stays within what was measured."""
        fwhm = np.array([in_plane, in_plane, axial])
        weights = self._filtered(self.measured.astype(np.float32), fwhm)
        return self._log_ratio(self._filtered(self.volume, fwhm) / weights.clip(1e-3))

    def motion(self, axis: int, mm: float) -> Floats:
        """(n,) the change if the head moves that far halfway through the scan."""
        along = self.axes[axis]
        voxels = mm / 2 / self.voxel_mm[along]
        offsets = np.arange(-np.ceil(voxels), np.ceil(voxels) + 1)
        kernel = (1 - np.abs(np.abs(offsets) - voxels)).clip(0)
        kernel[len(kernel) // 2] *= 2  # both positions reach the middle
        moved = ndimage.correlate1d(self.volume, kernel / 2, along, mode="constant")
        return self._log_ratio(moved[self.at])

    def slope(self, *axes: int) -> Floats:
        """(n,) the derivative along these axes in mm, as a share of each voxel's value."""
        derivative = self.volume
        for axis in self.axes[list(axes)]:
            step = np.array([-0.5, 0, 0.5]) / self.voxel_mm[axis]
            derivative = ndimage.correlate1d(derivative, step, axis, mode="nearest")
        return derivative[self.at] / self.values


def scanner_changes(image: MeanImage) -> Iterator[Change]:
    kinds = (_blurs, _motions, _scatter, _gains, _displacements)
    for changes in in_threads(lambda kind: list(kind(image)), kinds):
        yield from changes


def wide_losses(image: MeanImage) -> Floats:
    """(6, n) the front, middle and back of each hemisphere, which a disease may take whole."""
    x, y, _ = image.places
    right = expit(x / 0.04)
    front = expit((y - 0.35) / 0.04)
    back = expit((-y - 0.35) / 0.04)
    thirds = (front, 1 - front - back, back)
    return np.array([side * third for side in (right, 1 - right) for third in thirds])


def _contrast_of_blur(*fwhm: float) -> float:
    return -_CONTRAST_PER_MM2 * float(np.sum((np.array(fwhm) / FWHM_PER_SIGMA) ** 2))


def _blurs(image: MeanImage) -> Iterator[Change]:
    x, y, z = image.places
    in_plane = image.blur(in_plane=6, axial=0)
    wide = image.blur(in_plane=12, axial=12)
    wide_contrast = _contrast_of_blur(12, 12, 12)
    effect = ScannerEffect.RESOLUTION
    yield Change(effect, in_plane, _contrast_of_blur(6, 6))
    yield Change(effect, image.blur(in_plane=0, axial=6), _contrast_of_blur(6))
    yield Change(effect, 0.25 * wide, 0.25 * wide_contrast, is_sought=True)
    yield Change(effect, 0.2 * (image.halo(8) - 1), 0.2 * _contrast_of_blur(8, 8, 8))
    for place in (x**2 + y**2 - 0.5, y, z):  # resolution varies over the field of view
        yield Change(effect, 0.5 * in_plane * place)

    # An iterative reconstruction finds the contrast of deep structures last.
    deep = 1 - np.exp(-image.depth_mm / 20)
    slice_wise = image.blur(in_plane=30, axial=0)
    effect = ScannerEffect.CONVERGENCE
    yield Change(effect, 0.05 * slice_wise, -0.05 * _CONTRAST_IN_A_WIDE_BLUR)
    yield Change(effect, 0.1 * slice_wise * deep, -0.05 * _CONTRAST_IN_A_WIDE_BLUR, is_sought=True)
    yield Change(effect, 0.2 * wide * deep, 0.1 * wide_contrast)
    yield Change(effect, 0.03 * np.log(image.values), 0.03)


def _motions(image: MeanImage) -> Iterator[Change]:
    effect = ScannerEffect.MOTION
    for axis in range(3):
        # The shape of a large motion's change is not that of a small one's.
        for mm, share in ((6, 1), (14, 0.25)):
            contrast = -share * _CONTRAST_PER_MM2 * (mm / 2) ** 2
            yield Change(effect, share * image.motion(axis, mm), contrast, is_sought=mm > 10)
    for axes in combinations(range(3), 2):
        yield Change(effect, 4 * image.slope(*axes))


def _scatter(image: MeanImage) -> Iterator[Change]:
    """Counts that are added to a voxel dilute its own."""
    _, _, z = image.places
    effect = ScannerEffect.SCATTER
    wide = 0.08 * image.halo(70)
    narrow = 0.04 * image.halo(30)
    flat = 0.02 / image.values
    yield Change(effect, wide, -float(wide.mean()), is_sought=True)
    yield Change(effect, narrow, -0.6 * float(narrow.mean()))  # some of these are its own
    yield Change(effect, flat, -float(flat.mean()))
    yield Change(effect, 0.4 * wide * z)


def _gains(image: MeanImage) -> Iterator[Change]:
    x, y, z = image.places
    rim = np.exp(-image.depth_mm / 10)
    effect = ScannerEffect.ATTENUATION
    yield Change(effect, 0.03 * (x**2 + y**2))
    yield Change(effect, 0.02 * np.sqrt((1.3 - x**2 - y**2 - z**2).clip(0)), is_sought=True)
    yield Change(effect, 0.025 * rim)
    yield Change(effect, 0.025 * np.exp(-image.depth_mm / 25))
    # An attenuation map that is out of place, a head holder, and the bone of the skull's base.
    for side in (x, y, z):
        yield Change(effect, 0.03 * rim * side)
    yield Change(effect, 0.035 * x)
    yield Change(effect, 0.035 * y)
    effect = ScannerEffect.AXIAL_GAIN
    yield Change(effect, 0.05 * z, is_sought=True)
    yield Change(effect, 0.02 * z**2)
    yield Change(effect, 0.01 * z**3)
    for degree, size in ((2, 0.012), (3, 0.004)):
        for factors in combinations_with_replacement((x, y, z), degree):
            yield Change(ScannerEffect.UNIFORMITY, size * np.prod(factors, axis=0))


def _displacements(image: MeanImage) -> Iterator[Change]:
    """The other effects mislead the registration by under a millimetre, most in its scale."""
    for axis, along in enumerate(image.places):
        slope = image.slope(axis)
        yield Change(ScannerEffect.ALIGNMENT, 0.3 * slope)
        yield Change(ScannerEffect.ALIGNMENT, 0.7 * slope * along)
