"""Smoothing and resampling that never mix a missing voxel into a measured one."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from bidsssm.core.spaces import Grid
from bidsssm.estimators.arrays import AnyArray, Floats

_FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))
_SAME_PLACE = 1e-3  # of a voxel


def _over_measured(operator: Callable[[Floats], Floats], volume: Floats, least: float) -> Floats:
    """Apply an averaging operator to the finite, non-zero voxels alone."""
    measured = np.isfinite(volume) & (volume != 0)
    weight = operator(measured.astype(np.float64))
    total = operator(np.where(measured, volume, 0))
    return np.divide(total, weight, out=np.zeros_like(total), where=weight > least)


def smooth(volume: Floats, grid: Grid, fwhm: float, *, zero_is_measured: bool) -> Floats:
    """Gaussian smoothing in mm.

    In an image of uptake, zero and NaN are what was not seen. Blurring them in would darken the
    edge of a cropped scan and hide the crop, so they stay missing. In a tissue map zero is a value.
    """

    def blur(values: Floats) -> Floats:
        sigma = fwhm / _FWHM_PER_SIGMA / grid.voxel_mm
        return ndimage.gaussian_filter(values, sigma, mode="constant")

    if zero_is_measured:
        return blur(np.nan_to_num(volume, nan=0, posinf=0, neginf=0))
    return np.where(np.isfinite(volume) & (volume != 0), _over_measured(blur, volume, 0), 0)


def resample(volume: AnyArray, source: Grid, target: Grid, *, nearest: bool = False) -> AnyArray:
    """Onto another grid through the affines: exactly if the voxels coincide, else trilinearly."""
    if source == target:
        return volume
    mapping = np.linalg.solve(source.matrix, target.matrix)
    corner = np.array([*target.shape, 1])
    coincide = (np.abs(mapping - mapping.round()) @ corner).max() < _SAME_PLACE

    def move(values: AnyArray, matrix: Floats = mapping, order: int = 1) -> AnyArray:
        return ndimage.affine_transform(
            values, matrix, output_shape=target.shape, order=order, mode="grid-constant"
        )

    if coincide or nearest:
        return move(volume, mapping.round() if coincide else mapping, order=0)
    return _over_measured(move, volume, least=0.5 - _SAME_PLACE)
