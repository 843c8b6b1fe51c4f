"""The step that compares the uptake of three tissues, in which tracers differ.

Disease changes some regions and spares others, and another tracer changes the contrast in all. So
each contrast is taken where it is least: on the quieter side, against the best-spared grey matter.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from bidsssm.core.features import ImageRecipe, TemplateRecipe
from bidsssm.core.spaces import Grid, nearest_voxels
from bidsssm.estimators.types import Bools, Floats, Ints
from bidsssm.images.preparation import PreparationStep, Scan

_SPACING_MM = 3
_LEAST_SEEN = 0.8  # of a site
_FEWEST_GREY_SITES = 12
_BRIGHTEST_SITES = 2
_DIMMEST_SITES = 4


class _Site(NamedTuple):
    """An ellipsoid in the right hemisphere of MNI space, in mm. Its mirror image counts too."""

    centre: tuple[int, int, int]
    radii: tuple[int, int, int]


_CENTRUM_SEMIOVALE = _Site((26, -14, 33), (5, 24, 7))
_PUTAMEN = _Site((25, 2, 2), (6, 10, 7))
_GREY_MATTER = (
    _Site((5, 32, 30), (6, 12, 12)),  # medial frontal
    _Site((40, 34, 20), (9, 12, 12)),  # lateral frontal
    _Site((42, -20, 48), (10, 10, 10)),  # sensorimotor
    _Site((44, -8, 6), (8, 16, 9)),  # insular
    _Site((55, -34, -6), (8, 16, 10)),  # temporal
    _Site((45, -58, 38), (9, 12, 10)),  # lateral parietal
    _Site((6, -54, 36), (6, 12, 12)),  # precuneus
    _Site((9, -76, 10), (8, 14, 10)),  # calcarine
    _Site((28, -64, -32), (14, 10, 8)),  # cerebellum
)


@functools.lru_cache(maxsize=64)
def _voxels(site: _Site, grid: Grid) -> tuple[tuple[Ints, ...], Bools]:
    """Indices (2, n) on the right and on the left, and which of them are inside the grid."""
    reach = max(site.radii) // _SPACING_MM
    offsets = _SPACING_MM * (np.indices([2 * reach + 1] * 3).reshape(3, -1).T - reach)
    right = site.centre + offsets[((offsets / site.radii) ** 2).sum(axis=1) <= 1]
    inverse = np.linalg.inv(grid.matrix)
    places = np.array([right, right * (-1, 1, 1)]) @ inverse[:3, :3].T + inverse[:3, 3]
    return nearest_voxels(grid, np.moveaxis(places, -1, 0))


def _uptake(volume: Floats, grid: Grid, site: _Site) -> Floats:
    """(2,) on each side; NaN where the site was not measured."""
    voxels, inside = _voxels(site, grid)
    values = volume[voxels]
    seen = inside & np.isfinite(values)
    means = values.sum(axis=1, where=seen, dtype=float) / seen.sum(axis=1).clip(1)
    return np.where((seen.mean(axis=1) >= _LEAST_SEEN) & (means > 0), means, np.nan)


def tissue_contrasts(volume: Floats, grid: Grid) -> Floats:
    """(3,) the `CONTRASTS` of a volume in MNI space; NaN where they cannot be measured."""
    grey = np.concatenate([_uptake(volume, grid, site) for site in _GREY_MATTER])
    grey = np.sort(grey[np.isfinite(grey)])
    if len(grey) < _FEWEST_GREY_SITES:
        return np.full(3, np.nan)
    white = _uptake(volume, grid, _CENTRUM_SEMIOVALE)
    putamen = _uptake(volume, grid, _PUTAMEN)
    brightest = grey[-_BRIGHTEST_SITES:].mean()
    dimmest = grey[:_DIMMEST_SITES].mean()
    return np.array([white.min() / brightest, putamen.min() / brightest, dimmest / white.max()])


@dataclass(frozen=True)
class MeasureContrasts:
    version: ClassVar[int] = 1

    def __call__(self, scan: Scan) -> Scan:
        return scan.then(scan.values, contrasts=tissue_contrasts(scan.values, scan.grid))


def contrast_steps(recipe: ImageRecipe) -> tuple[PreparationStep, ...]:
    """For PET in MNI space, where the tissues' places are known."""
    is_placed = isinstance(recipe, TemplateRecipe) and recipe.in_mni
    return (MeasureContrasts(),) if is_placed and recipe.entities["suffix"] == "pet" else ()
