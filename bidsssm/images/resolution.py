"""A scan's resolution, measured from the image itself."""

import numpy as np
from scipy import ndimage

from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Bools, Floats

FWHM_PER_SIGMA = np.sqrt(8 * np.log(2))
WORKING_MM = 4
_GUARD_MM = 6  # of smoothing first, so that noise and coarse quantisation do not pass for detail


def coarse(volume: Floats, grid: Grid, voxel_mm: float) -> tuple[Floats, Grid]:
    """Means of blocks of about that size. NaN spreads."""
    steps = np.clip((voxel_mm / grid.voxel_mm + 0.25).astype(int), 1, volume.shape)
    for axis, step in enumerate(steps):
        whole = volume.shape[axis] // step * step
        earlier_axes = [slice(None)] * axis
        parts = [volume[(*earlier_axes, slice(at, whole, step))] for at in range(step)]
        volume = sum(parts[1:], parts[0]) / np.float32(step)
    blocks = np.diag([*steps, 1.0])
    blocks[:3, 3] = (steps - 1) / 2
    return volume, Grid.of(volume.shape, grid.matrix @ blocks)


def _laplacian(volume: Floats, grid: Grid) -> Floats:
    """As if the outermost voxels went on beyond the grid."""
    padded = np.pad(volume, 1, mode="edge")
    x, y, z = (1 / grid.voxel_mm**2).tolist()
    total = -2 * (x + y + z) * volume
    total += x * (padded[2:, 1:-1, 1:-1] + padded[:-2, 1:-1, 1:-1])
    total += y * (padded[1:-1, 2:, 1:-1] + padded[1:-1, :-2, 1:-1])
    total += z * (padded[1:-1, 1:-1, 2:] + padded[1:-1, 1:-1, :-2])
    return total


def resolution(volume: Floats, grid: Grid, bright: Bools, added: float = 0) -> float:
    """A width in mm, of the anatomy and the blur together, of a `coarse` volume.

    It is what the volume would have after `added` mm of smoothing. White noise of Gaussian width s
    has 15.75 / s⁴ times as much energy in its fourth derivative as in its second.
    """
    sigma = np.hypot(_GUARD_MM, added) / FWHM_PER_SIGMA / grid.voxel_mm
    second = _laplacian(ndimage.gaussian_filter(volume, sigma, truncate=3), grid)
    fourth = _laplacian(second, grid)
    known = bright & np.isfinite(fourth)
    if known.sum() < 200:
        return np.nan
    rough = np.abs(fourth[known]).mean()
    if not rough > 0:
        return np.nan
    whole = FWHM_PER_SIGMA**2 * np.sqrt(15.75) * np.abs(second[known]).mean() / rough
    return float(np.sqrt(max(whole - _GUARD_MM**2, 1)))


def anatomy_width(volume: Floats, mean: Floats, grid: Grid, within: Bools) -> float:
    """As `resolution`, but only of the detail that an aligned volume shares with a mean image.

    Noise adds to a volume's own energy, and so passes for sharpness, but it is not shared.
    """
    second = _laplacian(volume, grid)
    fourth = _laplacian(second, grid)
    usual_second = _laplacian(mean, grid)
    usual_fourth = _laplacian(usual_second, grid)
    known = within & np.isfinite(fourth)
    wide = second[known] @ usual_second[known]
    fine = fourth[known] @ usual_fourth[known]
    if known.sum() < 200 or not min(wide, fine) > 0:
        return np.nan
    return float(FWHM_PER_SIGMA * (15.75 * wide / fine) ** 0.25)


def blur_to_match(
    volume: Floats, grid: Grid, bright: Bools, usual: tuple[float, float]
) -> tuple[float, float]:
    """The smoothing that a scan lacks, and its width before that, as older models match scans.

    `usual` is the sharpest width that is left alone, and the median. The further a scan is below
    the first, the nearer it is brought to the second, so that no small change makes a jump.
    """
    sharpest, median = usual
    width = resolution(volume, grid, bright)
    if not width < sharpest:
        return 0.0, width
    wanted = min(median, sharpest + 2 * (sharpest - width))
    added = np.linspace(0, wanted, 9)
    smoothed = [resolution(volume, grid, bright, fwhm) if fwhm else width for fwhm in added]
    widths = np.maximum.accumulate(smoothed)
    if np.isnan(widths).any():
        return float(np.sqrt(wanted**2 - width**2)), width
    return float(np.sqrt(np.interp(wanted**2, widths**2, added**2))), width
