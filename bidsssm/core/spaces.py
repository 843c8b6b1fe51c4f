"""Where values lie: grids, atlases, slices, and the columns of a feature matrix."""

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

import joblib
import numpy as np

from bidsssm.core.records import Array, Record
from bidsssm.estimators.types import AnyArray, Bools, Floats, Ints

_AffineRow: TypeAlias = tuple[float, float, float, float]
# A voxel centre halfway between two labels must get the same one in every orientation,
# although headers store the affine in single precision.
_HALF = 0.5 + 1e-3
FIELD_MM = 200
PREVIEW_STEP_MM = 2
_BRAIN_CENTRE = np.array([0.0, -17.0, 8.0])
# Off the midline, the sagittal view shows the cerebellum and the cortex and not the fissure.
_PREVIEW_OFFSETS = (-6, 0, 0)


class Grid(Record):
    shape: tuple[int, int, int]
    affine: tuple[_AffineRow, _AffineRow, _AffineRow, _AffineRow]

    @classmethod
    def of(cls, shape: tuple[int, ...], affine: Floats) -> Self:
        return cls.model_validate({"shape": shape[:3], "affine": np.asarray(affine).tolist()})

    @property
    def matrix(self) -> Floats:
        return np.array(self.affine)

    @property
    def voxel_mm(self) -> Floats:
        return np.linalg.norm(self.matrix[:3, :3], axis=0)

    def millimetres(self, voxels: AnyArray) -> Floats:
        """The places (..., 3) of voxel coordinates (..., 3)."""
        return voxels @ self.matrix[:3, :3].T + self.matrix[:3, 3]


class VoxelSpace(Record):
    kind: Literal["voxels"] = "voxels"
    grid: Grid
    mask: Array

    @property
    def size(self) -> int:
        return int(np.count_nonzero(self.mask))

    @property
    def unit(self) -> str:
        return "voxels"

    def subset(self, kept: Bools) -> "VoxelSpace":
        mask = np.zeros(self.grid.shape, dtype=bool)
        mask[self.mask] = kept
        return VoxelSpace(grid=self.grid, mask=mask)


class MeasureSpace(Record):
    kind: Literal["measures"] = "measures"
    names: tuple[str, ...]
    sets: tuple[str, ...]  # the feature set that each name is from

    @property
    def size(self) -> int:
        return len(self.names)

    @property
    def unit(self) -> str:
        return "regions"

    @property
    def labels(self) -> list[str]:
        """Names for people to read, with the feature set where a name alone is ambiguous."""
        uses = Counter(self.names)
        pairs = zip(self.sets, self.names, strict=True)
        return [f"{owner}: {name}" if uses[name] > 1 else name for owner, name in pairs]

    def subset(self, kept: Bools) -> "MeasureSpace":
        at = np.flatnonzero(kept)
        names = tuple(self.names[i] for i in at)
        sets = tuple(self.sets[i] for i in at)
        return MeasureSpace(names=names, sets=sets)


FeatureSpace: TypeAlias = VoxelSpace | MeasureSpace


def positions(part: FeatureSpace, whole: FeatureSpace) -> Ints:
    """Where each column of `part` is among the columns of `whole`, which contains it."""
    if isinstance(part, VoxelSpace) and isinstance(whole, VoxelSpace):
        return np.flatnonzero(part.mask[whole.mask])
    assert isinstance(part, MeasureSpace) and isinstance(whole, MeasureSpace)
    at = {pair: i for i, pair in enumerate(zip(whole.sets, whole.names, strict=True))}
    return np.array([at[pair] for pair in zip(part.sets, part.names, strict=True)], dtype=int)


@dataclass(frozen=True)
class Canvas:
    """Where in the brain each column is."""

    grid: Grid
    column: Ints  # per voxel: its column plus one, or 0 outside

    def paint(self, values: AnyArray, outside: float = 0) -> Floats:
        """An image with each column's value in its voxels."""
        return np.concatenate([[outside], values], dtype=np.float32).take(self.column)

    @property
    def mask(self) -> Bools:
        return self.column > 0


@dataclass(frozen=True, eq=False)
class Atlas:
    """A label image in which region i has the value i + 1, and the background 0."""

    name: str
    labels: Ints
    affine: Floats
    regions: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.labels.ndim != 3 or not np.issubdtype(self.labels.dtype, np.integer):
            raise ValueError("labels must be a three-dimensional array of integers")
        if self.labels.min() < 0 or self.labels.max() > len(self.regions):
            raise ValueError(f"labels must lie between 0 and {len(self.regions)}")

    @functools.cached_property
    def digest(self) -> str:
        return str(joblib.hash((self.labels, self.affine, self.regions)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atlas) and (self.name, self.digest) == (other.name, other.digest)

    def __hash__(self) -> int:
        """By its content, so that what is cached for it also serves a copy from another step."""
        return hash(self.digest)

    def centres(self) -> Floats:
        """Each region's centre of mass in mm, shape (regions, 3); NaN if it has no voxel."""
        voxels = np.nonzero(self.labels)
        region = self.labels[voxels] - 1
        size = len(self.regions)
        sums = np.column_stack([np.bincount(region, axis, size) for axis in voxels])
        with np.errstate(invalid="ignore"):
            mean = sums / np.bincount(region, minlength=size)[:, np.newaxis]
        return mean @ self.affine[:3, :3].T + self.affine[:3, 3]

    def region_at(self, point: Floats, within_mm: float) -> str | None:
        """The region nearest to a point, if there is one that close."""
        steps = np.arange(-within_mm, within_mm + 1)
        offsets = np.stack(np.meshgrid(steps, steps, steps)).reshape(3, -1)
        apart = np.linalg.norm(offsets, axis=0)
        inverse = np.linalg.inv(self.affine)
        places = inverse[:3, :3] @ (offsets + point[:, np.newaxis]) + inverse[:3, 3:]
        voxels, inside = nearest_voxels(Grid.of(self.labels.shape, self.affine), places)
        labels = np.where(inside & (apart <= within_mm), self.labels[voxels], 0)
        if not labels.any():
            return None
        nearest = np.where(labels > 0, apart, np.inf).argmin()
        return self.regions[int(labels[nearest]) - 1]

    def labels_on(self, shape: Sequence[int], affine: Floats) -> Ints:
        """The label nearest to each voxel of another grid. Read-only, since it is cached."""
        return _cached_labels(self, tuple(shape), tuple(np.ravel(affine)))

    def sizes_on(self, affine: Floats) -> Ints:
        """Voxels per region on another grid, were its field of view unbounded."""
        return _cached_sizes(self, tuple(np.ravel(affine)))

    def paint(self, values: Floats, shape: Sequence[int], affine: Floats) -> Floats:
        """An image with each region's value in its voxels, and zero elsewhere."""
        if np.shape(values) != (len(self.regions),):
            raise ValueError(f"expected {len(self.regions)} values, got shape {np.shape(values)}")
        return np.concatenate([[0.0], values])[self.labels_on(shape, affine)]


def _nearest_labels(atlas: Atlas, shape: Sequence[int], to_atlas: Floats) -> Ints:
    """On a grid of that shape, whose voxel coordinates `to_atlas` (4, 4) takes to the atlas's."""
    bordered = np.pad(atlas.labels, 1)
    steps = np.indices(shape, sparse=True)
    voxels = []
    for (*slopes, start), size in zip(to_atlas[:3], atlas.labels.shape, strict=True):
        # Where the axes are parallel, this stays one row and never becomes a volume.
        along = sum(slope * step for slope, step in zip(slopes, steps, strict=True) if slope)
        voxels.append(np.floor(along + start + _HALF).clip(-1, size).astype(np.int32) + 1)
    return np.ascontiguousarray(bordered[tuple(voxels)])


@functools.lru_cache(maxsize=8)
def _cached_labels(atlas: Atlas, shape: tuple[int, ...], affine: tuple[float, ...]) -> Ints:
    to_atlas = np.linalg.solve(atlas.affine, np.reshape(affine, (4, 4)))
    labels = _nearest_labels(atlas, shape, to_atlas)
    labels.flags.writeable = False
    return labels


@functools.lru_cache(maxsize=8)
def _cached_sizes(atlas: Atlas, affine: tuple[float, ...]) -> Ints:
    to_atlas = np.linalg.solve(atlas.affine, np.reshape(affine, (4, 4)))
    corners = list(itertools.product(*[(-1, size) for size in atlas.labels.shape], [1]))
    extent = np.linalg.solve(to_atlas, np.transpose(corners))[:3]
    first = np.floor(extent.min(axis=1))
    last = np.ceil(extent.max(axis=1))
    to_atlas[:3, 3] += to_atlas[:3, :3] @ first
    labels = _nearest_labels(atlas, (last - first + 1).astype(int).tolist(), to_atlas)
    sizes = np.bincount(labels.ravel(), minlength=len(atlas.regions) + 1)[1:]
    sizes.flags.writeable = False
    return sizes


def view_centre(grid: Grid) -> Floats:
    """The middle of an MNI brain, or of the grid if that lies somewhere else."""
    middle = grid.millimetres((np.array(grid.shape) - 1) / 2)
    return _BRAIN_CENTRE if np.linalg.norm(middle - _BRAIN_CENTRE) < 40 else middle.round()


def plane_points(centre: Floats, axis: int, at: float, step: float) -> Floats:
    """(rows, columns, 3) in mm, of the plane where coordinate `axis` is `at`.

    Rows run from the bottom up. Columns run from left to right, or from back to front.
    """
    offsets = np.arange(-FIELD_MM / 2, FIELD_MM / 2 + step / 2, step)
    across, up = (other for other in range(3) if other != axis)
    points = np.full((len(offsets), len(offsets), 3), at, dtype=float)
    points[..., across] = centre[across] + offsets
    points[..., up] = (centre[up] + offsets)[:, None]
    return points


def nearest_voxels(grid: Grid, coordinates: Floats) -> tuple[tuple[Ints, ...], AnyArray]:
    """Indices for (3, ...) voxel coordinates, and which of them are inside the grid."""
    # Halfway points go the same way in the brain, whichever way an axis is stored.
    nudge = np.linalg.solve(grid.matrix[:3, :3], [1e-3] * 3)
    voxels = [np.rint(c + n).astype(int) for c, n in zip(coordinates, nudge, strict=True)]
    clipped = tuple(v.clip(0, size - 1) for v, size in zip(voxels, grid.shape, strict=True))
    return clipped, np.all(np.equal(voxels, clipped), axis=0)


@functools.lru_cache(maxsize=8)
def _preview_voxels(grid: Grid, centre: tuple[float, ...]) -> tuple[tuple[Ints, ...], AnyArray]:
    planes = [
        plane_points(np.array(centre), axis, centre[axis] + offset, PREVIEW_STEP_MM)
        for axis, offset in enumerate(_PREVIEW_OFFSETS)
    ]
    inverse = np.linalg.inv(grid.matrix)
    voxels = np.stack(planes) @ inverse[:3, :3].T + inverse[:3, 3]
    return nearest_voxels(grid, np.moveaxis(voxels, -1, 0))


def preview(volume: AnyArray, grid: Grid, template: Grid) -> AnyArray:
    """Sagittal, coronal and axial views, (3, rows, columns), at fixed places in the template."""
    voxels, inside = _preview_voxels(grid, tuple(view_centre(template)))
    views = volume[voxels].astype(np.float32)
    views[~(inside & (views > 0) & (views < np.inf))] = 0
    lit = np.sort(views[views > 0])
    if len(lit):
        white = lit[len(lit) * 199 // 200]  # the 99.5th percentile
        views *= 255 / white
    return np.minimum(views, 255).astype(np.uint8)
