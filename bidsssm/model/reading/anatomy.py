"""Where a model's voxels or regions lie: their volume, their side and their lobar region."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bidsssm.core.features import BaseRecipe
from bidsssm.core.sides import LEFT, NO_SIDE, RIGHT, side_of
from bidsssm.core.spaces import FeatureSpace, MeasureSpace, VoxelSpace, nearest_voxels
from bidsssm.estimators.types import AnyArray, Bools, Floats, Ints
from bidsssm.images.atlases import atlas_of
from bidsssm.model.reading.lobes import LOBAR_REGIONS, MIDLINE, REGION_OF_PARCEL, SUBCORTICAL_PARTS

_LEAST_ML = 1
_LEAST_PART_ML = 10
# A region's SD is that of its whole mean, which part of it would exceed too often.
_LEAST_SEEN = 0.8
_SIGNS = {LEFT: -1, RIGHT: 1, NO_SIDE: 0}


class Region(NamedTuple):
    name: str
    side: str
    lobe: str | None = None

    @property
    def key(self) -> str:
        return self.name if self.side == NO_SIDE else f"{self.side} {self.name}"


@dataclass(frozen=True)
class Anatomy:
    """Of p columns and k regions."""

    space: FeatureSpace
    ml: Floats  # (p,)
    side: Ints  # (p,) -1 on the left and 1 on the right
    regions: tuple[Region, ...]
    region_of: Ints  # (p,) k where it is in none

    @cached_property
    def region_ml(self) -> Floats:
        return self.totals(self.ml)

    @cached_property
    def pairs(self) -> Ints:
        """(2, m) the left and the right region of each that has both."""
        at = {(region.name, region.side): number for number, region in enumerate(self.regions)}
        names = [name for name, side in at if side == LEFT and (name, RIGHT) in at]
        return np.array([[at[name, side] for name in names] for side in (LEFT, RIGHT)], dtype=int)

    @cached_property
    def contrast_names(self) -> list[str]:
        left, _ = self.pairs
        of_pairs = [f"asymmetry of {self.regions[at].name}" for at in left]
        return [*(region.key for region in self.regions), *of_pairs]

    @property
    def subcortical_parts(self) -> tuple[Bools, ...]:
        """Each (p,). There are none unless the model has them all."""
        names = np.array([*(region.name for region in self.regions), ""])[self.region_of]
        parts = tuple(np.isin(names, part) for part in SUBCORTICAL_PARTS)
        return parts if all(self.ml @ part >= _LEAST_PART_ML for part in parts) else ()

    def totals(self, values: Floats, columns: AnyArray | None = None) -> Floats:
        """(k,) each region's sum of the values, which are of all columns or of these."""
        regions = self.region_of if columns is None else self.region_of[columns]
        return np.bincount(regions, values, len(self.regions) + 1)[:-1].astype(float)

    def means(self, values: Floats) -> Floats:
        """(k,) by volume. NaN for a region that has too few values."""
        unseen = np.flatnonzero(np.isnan(values))
        seen_ml = self.region_ml - self.totals(self.ml[unseen], unseen)
        seen_ml = np.where(seen_ml >= _LEAST_SEEN * self.region_ml, seen_ml, np.nan)
        weighted = values * self.ml
        weighted[unseen] = 0
        return self.totals(weighted) / seen_ml

    def contrasts(self, values: Floats) -> Floats:
        """(k + m,) each region's mean, and then each pair's left mean less its right one."""
        means = self.means(values)
        left, right = self.pairs
        return np.concatenate([means, means[left] - means[right]])

    def mirrored(self, columns: Bools) -> Bools:
        """(p,) the same places on the other side. It takes an atlas to tell the midline."""
        space = self.space
        if isinstance(space, MeasureSpace):
            named = list(map(side_of, space.names))
            sided = np.flatnonzero(columns & (self.side != 0))
            wanted = {(named[at][0], -self.side[at]) for at in sided}
            return np.array([(name, _SIGNS[side]) in wanted for name, side in named])
        mirrored = np.zeros(space.size + 1, dtype=bool)
        if self.regions:
            mirrored[self._mirror_columns[columns]] = True
        return mirrored[:-1]

    @cached_property
    def _mirror_columns(self) -> Ints:
        """(p,) the column of each voxel's mirror image, or p where there is none."""
        assert isinstance(self.space, VoxelSpace)
        grid = self.space.grid
        to_mirror = np.linalg.solve(grid.matrix, np.diag([-1, 1, 1, 1]) @ grid.matrix)
        coordinates = to_mirror[:3, :3] @ np.array(np.nonzero(self.space.mask)) + to_mirror[:3, 3:]
        return self._columns[nearest_voxels(grid, coordinates)[0]]

    @cached_property
    def _columns(self) -> Ints:
        """A volume of each voxel's column, or p outside the mask."""
        assert isinstance(self.space, VoxelSpace)
        columns = np.full(self.space.mask.shape, self.space.size, dtype=np.int32)
        columns[self.space.mask] = np.arange(self.space.size)
        return columns

    def clusters(self, is_beyond: Bools) -> Ints:
        """(p,) numbers from 1 for the voxels that touch, and 0 for the rest.

        Few voxels are beyond, so a graph of those is quicker than labelling the whole volume.
        """
        beyond = np.flatnonzero(is_beyond)
        numbers = np.zeros(len(is_beyond) + 1, dtype=np.int32)
        numbers[beyond] = np.arange(1, len(beyond) + 1)
        neighbours = numbers.take(self._next_voxels.take(beyond, axis=0))
        is_linked = neighbours > 0
        starts = np.append(0, is_linked.cumsum()[2::3])
        links = np.ones(starts[-1]), neighbours[is_linked] - 1, starts
        graph = sparse.csr_array(links, shape=(len(beyond), len(beyond)))
        numbers[beyond] = 1 + csgraph.connected_components(graph, directed=False)[1]
        return numbers[:-1]

    @cached_property
    def _next_voxels(self) -> Ints:
        """(p, 3) the column of the next voxel along each axis, or p where there is none."""
        assert isinstance(self.space, VoxelSpace)
        column = np.pad(self._columns, (0, 1), constant_values=self.space.size)
        shifted = (column[1:, :-1, :-1], column[:-1, 1:, :-1], column[:-1, :-1, 1:])
        return np.column_stack([each[self.space.mask] for each in shifted])


def anatomy_of(space: FeatureSpace, recipe: BaseRecipe, volumes: tuple[float, ...]) -> Anatomy:
    """`volumes` has the ml of each column, if those are regions."""
    if isinstance(space, MeasureSpace):
        sides = np.array([_SIGNS[side_of(name)[1]] for name in space.names])
        return _with_regions(space, np.array(volumes), sides, space.names, np.arange(space.size))
    grid = space.grid
    ml = np.full(space.size, np.prod(grid.voxel_mm) / 1000)
    x = grid.millimetres(np.argwhere(space.mask))[:, 0]
    atlas = atlas_of(recipe)
    if atlas is None:  # then the template's origin may be anywhere
        sides = np.sign(x - (x.min() + x.max()) / 2).astype(int)
        return Anatomy(space, ml, sides, (), np.zeros(space.size, dtype=int))
    parcels = atlas.labels_on(grid.shape, grid.matrix)[space.mask].astype(int) - 1
    return _with_regions(space, ml, np.sign(x).astype(int), atlas.regions, parcels)


def _with_regions(
    space: FeatureSpace, ml: Floats, sides: Ints, parcels: tuple[str, ...], parcel_of: Ints
) -> Anatomy:
    """`parcel_of` has each column's position among the `parcels`, or -1."""
    of_parcels = _regions_of(parcels)
    parcel_ml = np.bincount(parcel_of + 1, ml, len(parcels) + 1)[1:]
    region_ml = dict.fromkeys(_in_order(of_parcels), 0.0)
    for region, volume in zip(of_parcels, parcel_ml, strict=True):
        region_ml[region] += volume
    least = _LEAST_ML if isinstance(space, VoxelSpace) else 1e-9
    regions = tuple(region for region, volume in region_ml.items() if volume >= least)
    numbers = {region: number for number, region in enumerate(regions)}
    lookup = np.array([*(numbers.get(each, len(regions)) for each in of_parcels), len(regions)])
    return Anatomy(space, ml, sides, regions, lookup[parcel_of])


def _regions_of(parcels: tuple[str, ...]) -> list[Region]:
    """AAL's parcels are joined into lobar regions. Those of another atlas stay as they are."""
    named = list(map(side_of, parcels))
    if not all(name in REGION_OF_PARCEL for name, _ in named):
        return [Region(name, side) for name, side in named]
    lobar = [(REGION_OF_PARCEL[name], side) for name, side in named]
    return [
        Region(region.name, NO_SIDE if region.name in MIDLINE else side, region.lobe)
        for region, side in lobar
    ]


def _in_order(regions: list[Region]) -> list[Region]:
    places = {region.name: place for place, region in enumerate(LOBAR_REGIONS)}
    return sorted(regions, key=lambda region: places.get(region.name, len(places)))
