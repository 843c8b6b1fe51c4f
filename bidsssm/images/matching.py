"""Bringing a scan to the resolution of a template's scans."""

import numpy as np
import scipy
from scipy import ndimage

from bidsssm.core.features import Range
from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.preparation import smooth
from bidsssm.images.resolution import FWHM_PER_SIGMA

_MOST_SHARPENING_MM = 12
_NOISE_POWER = 0.01  # so that no detail is raised more than fivefold


def lacking_blur(width: float, usual: Range, *, is_native: bool) -> float:
    """The FWHM in mm that a scan of this `anatomy_width` lacks. It is negative for an excess.

    `usual` is the sharpest width that is usual, and the median. A native scan has whatever filter
    its scanner gave it, and is always brought to the median. Any other is left alone unless it is
    sharper than usual, and then its correction grows only twice as fast as its sharpness.
    """
    if np.isnan(width):
        return 0.0
    sharpest, median = usual
    lacking = median**2 - width**2  # Gaussian widths add in squares
    if not is_native:
        lacking = max(0, min(lacking, 2 * (sharpest**2 - width**2)))
    return max(float(np.sign(lacking) * np.sqrt(abs(lacking))), -_MOST_SHARPENING_MM)


def with_blur(volume: Floats, grid: Grid, fwhm: float) -> Floats:
    """Smoothed, or for a negative `fwhm` sharpened."""
    return smooth(volume, grid, fwhm) if fwhm > 0 else _sharpened(volume, grid, -fwhm)


def _sharpened(volume: Floats, grid: Grid, fwhm: float) -> Floats:
    """Wiener's inverse of a Gaussian blur, over the measured voxels alone."""
    margins = np.ceil(fwhm / grid.voxel_mm).astype(int)  # or one side would wrap onto the other
    shape = [scipy.fft.next_fast_len(size, real=True) for size in volume.shape + margins]
    kept = ndimage.fourier_gaussian(
        np.ones((*shape[:2], shape[2] // 2 + 1), dtype=np.float32),
        fwhm / FWHM_PER_SIGMA / grid.voxel_mm,
        n=shape[2],
    )
    gain = kept / (kept**2 + _NOISE_POWER)
    measured = np.isfinite(volume)
    both = np.array([np.where(measured, volume, 0), measured], dtype=np.float32)
    filtered = scipy.fft.irfftn(gain * scipy.fft.rfftn(both, shape), shape)
    x, y, z = volume.shape
    totals, weights = filtered[:, :x, :y, :z]
    # The floor keeps the dark side of an edge above zero, where it would count as unmeasured.
    return np.maximum(totals / np.where(measured, weights, np.nan), volume / 2)
