"""Estimates of peak memory in GB, fitted to measured runs and rounded up."""

import math
from collections.abc import Sequence

from bidsssm.core.features import Recipe

PROCESS_GB = 0.6  # an idle process, once it has loaded every library and run every method
DRAWING_GB = 0.05
_GB = 2**30
_UNKNOWN_GRID = 256**3
_LARGEST_MASK_MM3 = 2.2e6


def _voxels(recipe: Recipe) -> int:
    if recipe.grid:
        return math.prod(recipe.grid.shape)
    return _UNKNOWN_GRID if recipe.entities else 0


def _columns(recipe: Recipe) -> float:
    """The mask is not known before the scans are read, but a head is only so large."""
    if recipe.source != "voxels" or recipe.grid is None:
        return len(recipe.columns)
    return min(_voxels(recipe), _LARGEST_MASK_MM3 / math.prod(recipe.grid.voxel_mm))


def images_gb(recipes: Sequence[Recipe]) -> float:
    """A dozen whole images in double precision, as reading and drawing hold them."""
    return 12 * 8 * max(map(_voxels, recipes)) / _GB


def scoring_gb(recipes: Sequence[Recipe], scans: int) -> float:
    return DRAWING_GB + images_gb(recipes) + 8 * scans * sum(map(_columns, recipes)) / _GB


def analysis_gb(recipes: Sequence[Recipe], scans: int) -> float:
    """The masked scans and their residuals in single precision, and blocks of resamples."""
    columns = sum(map(_columns, recipes))
    return 0.05 + images_gb(recipes) + (8 * scans * columns + 200 * scans**2) / _GB
