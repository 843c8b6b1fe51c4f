"""Bringing a scan to the resolution of a template's scans."""

from collections.abc import Callable

import numpy as np
import scipy
from scipy import ndimage

from bidsssm.core.features import Range
from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.preparation import smooth
from bidsssm.images.resolution import FWHM_PER_SIGMA

_PROBE_MM = 8
_MOST_SHARPENING_MM = 12
_NOISE_POWER = 0.01  # so that no detail is raised more than fivefold


def lacking_blur(width_after: Callable[[float], float], usual: Range, *, is_native: bool) -> float:
    """The FWHM in mm that a scan lacks. It is negative for an excess.

    `width_after` gives the scan's `anatomy_width` after so much smoothing. `usual` is the sharpest
    width that is usual, and the median. A native scan has whatever filter its scanner gave it, and
    is always brought to the median. Any other is left alone unless it is sharper than usual, and
    then its correction grows only twice as fast as its sharpness.
    """
    sharpest, median = usual
    width = width_after(0)
    lacking = median**2 - width**2
    if not is_native:
        lacking = min(lacking, 2 * (sharpest**2 - width**2))
    if np.isnan(width) or not (is_native or lacking > 0):
        return 0.0
    # Widths add in squares, at a rate that depends on the tracer's anatomy.
    rate = (width_after(_PROBE_MM) ** 2 - width**2) / _PROBE_MM**2
    if not rate > 0:
        return 0.0
    fwhm = float(np.sqrt(abs(lacking) / rate))
    return fwhm if lacking > 0 else -min(fwhm, _MOST_SHARPENING_MM)


def with_blur(volume: Floats, grid: Grid, fwhm: float) -> Floats:
    """Smoothed, or for a negative `fwhm` sharpened."""
    return smooth(volume, grid, fwhm) if fwhm > 0 else _sharpened(volume, grid, -fwhm)


def _sharpened(volume: Floats, grid: Grid, fwhm: float) -> Floats:
    """Wiener's inverse of a Gaussian blur."""
    margins = np.ceil(fwhm / grid.voxel_mm).astype(int)  # or one side would wrap onto the other
    shape = [scipy.fft.next_fast_len(size, real=True) for size in volume.shape + margins]
    kept = ndimage.fourier_gaussian(
        np.ones((*shape[:2], shape[2] // 2 + 1), dtype=np.float32),
        fwhm / FWHM_PER_SIGMA / grid.voxel_mm,
        n=shape[2],
    )
    gain = (1 + _NOISE_POWER) * kept / (kept**2 + _NOISE_POWER)
    measured = np.isfinite(volume)
    both = np.array([np.where(measured, volume, 0), measured], dtype=np.float32)
    filtered = scipy.fft.irfftn(gain * scipy.fft.rfftn(both, shape), shape)
    x, y, z = volume.shape
    totals, weights = filtered[:, :x, :y, :z]
    sharpened = totals + (1 - weights) * volume  # a voxel stands in for its unmeasured neighbours
    # The floor keeps the dark side of an edge above zero, where it would count as unmeasured.
    return np.maximum(sharpened, volume / 2)
