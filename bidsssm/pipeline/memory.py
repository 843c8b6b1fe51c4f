"""About how much memory each kind of step takes, in GB."""

import math
from collections.abc import Sequence

from bidsssm.core.features import ImageRecipe, Recipe, TemplateRecipe, VoxelRecipe
from bidsssm.estimators.gram import SKETCHED_COLUMNS
from bidsssm.estimators.wide import MOST_BYTES_HELD

GB = 2**30
DRAWING_GB = 0.2
_IMAGES_HELD = 12  # whole and in double precision, as reading and drawing hold them
_UNKNOWN_GRID = 256**3
_LARGEST_MASK_MM3 = 2.2e6
_WIDE = 2000  # columns, above which each scan has a preview and notes


def reading_gb(voxels: int) -> float:
    return _IMAGES_HELD * 8 * voxels / GB


def images_gb(recipes: Sequence[Recipe]) -> float:
    return reading_gb(max(map(_voxels, recipes)))


def scoring_gb(recipes: Sequence[Recipe], scans: int) -> float:
    return images_gb(recipes) + 8 * scans * sum(map(_columns, recipes)) / GB


def analysis_gb(recipes: Sequence[Recipe], scans: int) -> float:
    columns = sum(map(_columns, recipes))
    # The masked scans, their residuals and a corrected copy, unless those stay on disk.
    matrices = 3 * min(4 * scans * columns, MOST_BYTES_HELD)
    gram_matrices = 3 * 8 * min(scans, columns, SKETCHED_COLUMNS) ** 2
    bytes_a_scan = 230_000 if columns > _WIDE else 30_000
    return 0.1 + images_gb(recipes) + (matrices + gram_matrices + bytes_a_scan * scans) / GB


def _voxels(recipe: Recipe) -> int:
    if isinstance(recipe, TemplateRecipe):
        return math.prod(recipe.grid.shape)
    return _UNKNOWN_GRID if isinstance(recipe, ImageRecipe) else 0


def _columns(recipe: Recipe) -> float:
    """The mask is not known before the scans are read, but a head is only so large."""
    if not isinstance(recipe, VoxelRecipe):
        return len(recipe.columns)
    return min(_voxels(recipe), _LARGEST_MASK_MM3 / math.prod(recipe.grid.voxel_mm))
