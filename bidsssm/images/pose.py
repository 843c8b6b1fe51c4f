"""Where the brain lies in a scan, and which way it faces."""

import math
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from bidsssm.core.features import Misfit, Template
from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.normalisation import blurred
from bidsssm.images.registration import FixedImage, fit_affine, moved, sample
from bidsssm.images.resolution import coarse
from bidsssm.images.template import guide_to, likeness

_PITCHES = (0, -30, 30)
_USUAL_SIZE = 0.93  # of a real brain, against the ICBM average
# Of the template's usual likeness. A brain that faces the wrong way reaches about 0.6.
_CONVINCING = 0.8
_UPRIGHT = (1, 1, 1)
# The signs of the axes. Left and right are too alike for an outline to tell, so they stay.
_TURNS = {
    _UPRIGHT: Misfit.NONE,
    (1, -1, 1): Misfit.BACK_TO_FRONT,
    (1, 1, -1): Misfit.UPSIDE_DOWN,
    (1, -1, -1): Misfit.UPSIDE_DOWN,
}
_LIKENESS = attrgetter("likeness")


@dataclass(frozen=True)
class Pose:
    mapping: Floats  # (4, 4) from the template to the scan
    turn: Misfit  # NONE for a brain that is upright
    likeness: float  # to the template: of the outline after a rough fit, and then of the detail


def is_convincing(alike: float, template: Template) -> bool:
    """Whether a fit is too good for another pose to be worth trying, or no other could be told."""
    return not template.has_anatomy or alike > _CONVINCING * template.likeness


class PoseFinder:
    """Fits a scan by an affine map, from coarse to fine. `fine` is the scan without its noise."""

    def __init__(self, volume: Floats, grid: Grid, template: Template) -> None:
        self.fine = np.where(np.isnan(volume), np.nan, blurred(np.nan_to_num(volume), grid, 6))
        self._grid = grid
        self._template = template
        self._guide = guide_to(template)
        self._rough, self._rough_grid = _rough_image(volume, grid)
        self._outline = _rough_fixed(self._guide.fixed)

    def best(self) -> Pose:
        return self._pose_at(_brightest_mass(self._rough, self._rough_grid))

    def _pose_at(self, centre: Floats) -> Pose:
        """A brain is taken to be turned only if both its outline and its detail say so."""
        rough = self._rough_fit(centre, _UPRIGHT)
        upright = self._fine_fit(rough)
        if is_convincing(upright.likeness, self._template):
            return upright
        others = [self._rough_fit(centre, signs) for signs in _TURNS if signs != _UPRIGHT]
        turned = max(others, key=_LIKENESS)
        if turned.likeness <= rough.likeness:
            return upright
        return max(upright, self._fine_fit(turned), key=_LIKENESS)

    def _rough_fit(self, centre: Floats, signs: tuple[int, int, int]) -> Pose:
        images = (self._rough, self._rough_grid, self._outline)
        poses = []
        for degrees in _PITCHES:
            mapping: Floats = np.eye(4)
            mapping[:3, :3] = _USUAL_SIZE * euler2mat(x=np.radians(degrees)) * signs
            mapping[:3, 3] = centre - mapping[:3, :3] @ self._guide.fixed.centre
            mapping = fit_affine(*images, mapping, is_rigid=True, is_rough=True)
            mapping = fit_affine(*images, mapping, is_rough=True)
            poses.append(Pose(mapping, _TURNS[signs], _correlation(*images, mapping)))
        return max(poses, key=_LIKENESS)

    def _fine_fit(self, rough: Pose) -> Pose:
        images = (self.fine, self._grid, self._guide.fixed)
        mapping = fit_affine(*images, rough.mapping, is_rough=True)
        mapping = fit_affine(*images, mapping)
        on_lattice = moved(self.fine, self._grid, self._template.grid, mapping)
        alike = likeness(on_lattice, self._template.mean, self._guide.core)
        return Pose(mapping, rough.turn, alike)


def _brightest_mass(rough: Floats, grid: Grid) -> Floats:
    mass = ndimage.gaussian_filter(rough**2, 30 / grid.voxel_mm, mode="constant", truncate=2.5)
    return grid.millimetres(np.array(np.unravel_index(mass.argmax(), mass.shape)))


def _rough_image(volume: Floats, grid: Grid) -> tuple[Floats, Grid]:
    """Hot spots are cut down, so that a bladder or a tumour is not taken for the brain."""
    volume, grid = coarse(np.nan_to_num(volume).clip(0), grid, 6)
    litre = min(volume.size, int(1e6 / np.prod(grid.voxel_mm)))
    half_litre = math.ceil(litre / 2)
    ceiling = 1.3 * np.partition(volume.ravel(), -half_litre)[-half_litre]
    return blurred(np.minimum(volume, ceiling or np.inf), grid, 12), grid


def _rough_fixed(fixed: FixedImage) -> FixedImage:
    volume, grid = coarse(blurred(fixed.volume, fixed.grid, 10), fixed.grid, 12)
    return FixedImage(volume, grid, ndimage.binary_dilation(volume > 0.15 * volume.max()))


def _correlation(volume: Floats, grid: Grid, fixed: FixedImage, mapping: Floats) -> float:
    values = sample(volume, grid, fixed.points, mapping)
    seen = np.isfinite(values)
    if seen.mean() < 0.3 or not values[seen].std() > 0:
        return -1
    return float(np.corrcoef(values[seen], fixed.values[seen])[0, 1])
