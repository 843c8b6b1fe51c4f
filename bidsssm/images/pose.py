"""Where the brain lies in a scan, and which way it faces."""

import math
from collections.abc import Iterator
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
_MOST_MASSES = 5
_APART_MM = 60
_USUAL_SIZE = 0.93  # of a real brain, against the ICBM average
_LEAST_OUTLINE = 0.83  # brains reach 0.88, and other organs 0.8
_LEAST_SIZE = 0.65  # against the template, in any direction
_MOST_SIZE = 1.3
# Of the template's usual likeness. A brain that faces the wrong way reaches about 0.6.
_CONVINCING = 0.8
_UPRIGHT = (1, 1, 1)
# Half turns, as the signs of the axes. A brain is so nearly symmetric that they also fit a flip.
_TURNS = ((-1, -1, 1), (-1, 1, -1), (1, -1, -1))
_OUTLINE = attrgetter("outline")
_DETAIL = attrgetter("detail")


@dataclass(frozen=True)
class Pose:
    mapping: Floats  # (4, 4) from the template to the scan
    outline: float  # the correlation of the rough images
    detail: float = 0  # the `likeness`, which takes a fine fit

    @property
    def is_of_a_brain(self) -> bool:
        return self.outline > _LEAST_OUTLINE and has_size_of_a_brain(self.mapping)

    @property
    def misfit(self) -> Misfit:
        """Judged by where the fit ended, since one that starts upright can turn right round."""
        _, forward, upward = self.mapping.diagonal()[:3]
        if forward > 0 and upward > 0:
            return Misfit.NONE
        if not self.is_of_a_brain:  # which also fits best some way round
            return Misfit.UNLIKE
        return Misfit.BACK_TO_FRONT if upward > 0 else Misfit.UPSIDE_DOWN


def is_convincing(alike: float, template: Template) -> bool:
    """Whether a fit is too good for another pose to be worth trying, or no other could be told."""
    return not template.has_anatomy or alike > _CONVINCING * template.likeness


def has_size_of_a_brain(mapping: Floats) -> bool:
    sizes = np.linalg.svd(mapping[:3, :3], compute_uv=False)
    return bool(sizes.min() > _LEAST_SIZE and sizes.max() < _MOST_SIZE)


class PoseFinder:
    """Fits a scan by an affine map, from coarse to fine. `fine` is the scan without its noise."""

    def __init__(self, volume: Floats, grid: Grid, template: Template) -> None:
        self.fine = np.where(np.isnan(volume), np.nan, blurred(np.nan_to_num(volume), grid, 6))
        self._grid = grid
        self._template = template
        self._guide = guide_to(template)
        self._rough, self._rough_grid = _rough_image(volume, grid)
        self._rough_fixed = _rough_fixed(self._guide.fixed)

    def best(self) -> Pose:
        """In a whole body, a bladder or a heart can outshine the brain."""
        poses = []
        for centre in _bright_masses(self._rough, self._rough_grid):
            pose = self._pose_at(centre)
            if self._is_settled(pose):
                return pose
            poses.append(pose)
        brains = [pose for pose in poses if pose.is_of_a_brain]
        return max(brains, key=_DETAIL, default=poses[0])

    def _is_settled(self, pose: Pose) -> bool:
        is_possible = pose.is_of_a_brain or not self._template.has_anatomy
        return is_possible and is_convincing(pose.detail, self._template)

    def _pose_at(self, centre: Floats) -> Pose:
        """A brain is taken to be turned only if both its outline and its detail say so."""
        rough = max(map(self._rough_fit, self._starts(centre, _UPRIGHT)), key=_OUTLINE)
        upright = self._fine_fit(rough)
        if self._is_settled(upright):
            return upright
        # To save time, each turn is fitted from its likeliest pitch alone.
        starts = [max(self._starts(centre, signs), key=_OUTLINE) for signs in _TURNS]
        turned = max(map(self._rough_fit, starts), key=_OUTLINE)
        if turned.outline <= upright.outline:
            return upright
        return max(upright, self._fine_fit(turned), key=_DETAIL)

    def _starts(self, centre: Floats, signs: tuple[int, int, int]) -> Iterator[Pose]:
        for degrees in _PITCHES:
            mapping: Floats = np.eye(4)
            mapping[:3, :3] = _USUAL_SIZE * euler2mat(x=np.radians(degrees)) * signs
            mapping[:3, 3] = centre - mapping[:3, :3] @ self._guide.fixed.centre
            yield self._rough_pose(mapping)

    def _rough_fit(self, start: Pose) -> Pose:
        images = (self._rough, self._rough_grid, self._rough_fixed)
        mapping = fit_affine(*images, start.mapping, is_rigid=True, is_rough=True)
        return self._rough_pose(fit_affine(*images, mapping, is_rough=True))

    def _rough_pose(self, mapping: Floats) -> Pose:
        outline = _correlation(self._rough, self._rough_grid, self._rough_fixed, mapping)
        return Pose(mapping, outline)

    def _fine_fit(self, rough: Pose) -> Pose:
        fixed = self._guide.fixed
        mapping = fit_affine(self.fine, self._grid, fixed, rough.mapping, is_rough=True)
        if self._template.has_anatomy:  # or a finer gain could stand in for the brain's size
            fixed = fixed.with_finer_gain
        mapping = fit_affine(self.fine, self._grid, fixed, mapping)
        on_lattice = moved(self.fine, self._grid, self._template.grid, mapping)
        detail = likeness(on_lattice, self._template.mean, self._guide.core)
        # The rough fit may have stopped halfway through a turn.
        outline = max(rough.outline, self._rough_pose(mapping).outline)
        return Pose(mapping, outline, detail)


def _bright_masses(rough: Floats, grid: Grid) -> Iterator[Floats]:
    """The centres of a few, in mm, from the brightest down."""
    mass = ndimage.gaussian_filter(rough**2, 30 / grid.voxel_mm, mode="constant", truncate=2.5)
    yield grid.millimetres(np.array(np.unravel_index(mass.argmax(), mass.shape)))
    neighbourhood = 2 * (_APART_MM / grid.voxel_mm).astype(int) + 1
    is_peak = (mass > 0) & (mass == ndimage.maximum_filter(mass, neighbourhood))
    order = np.argsort(-mass[is_peak], kind="stable")
    yield from grid.millimetres(np.argwhere(is_peak)[order[1:_MOST_MASSES]])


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
