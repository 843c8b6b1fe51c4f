"""Named regions of a template space, and how they fall on an image's grid."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bidsssm.estimators.arrays import Floats, Ints

# A voxel centre halfway between two labels must get the same one in every orientation,
# although headers store the affine in single precision.
_HALF = 0.5 + 1e-3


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

    def centres(self) -> Floats:
        """Each region's centre of mass in mm, shape (regions, 3); NaN if it has no voxel."""
        voxels = np.nonzero(self.labels)
        region, size = self.labels[voxels] - 1, len(self.regions)
        sums = np.column_stack([np.bincount(region, axis, size) for axis in voxels])
        with np.errstate(invalid="ignore"):
            mean = sums / np.bincount(region, minlength=size)[:, np.newaxis]
        return mean @ self.affine[:3, :3].T + self.affine[:3, 3]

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
    labels = np.zeros(shape, dtype=atlas.labels.dtype)
    bounds = np.array(atlas.labels.shape)[:, np.newaxis]
    in_plane = to_atlas[:3, 1:3] @ np.indices(shape[1:]).reshape(2, -1) + to_atlas[:3, 3:] + _HALF
    for number, plane in enumerate(labels.reshape(shape[0], -1)):
        voxels = np.floor(in_plane + number * to_atlas[:3, :1]).astype(np.intp)
        inside = ((voxels >= 0) & (voxels < bounds)).all(axis=0)
        plane[inside] = atlas.labels[tuple(voxels[:, inside])]
    return labels


@functools.lru_cache(maxsize=8)
def _cached_labels(atlas: Atlas, shape: tuple[int, ...], affine: tuple[float, ...]) -> Ints:
    labels = _nearest_labels(
        atlas, shape, np.linalg.solve(atlas.affine, np.reshape(affine, (4, 4)))
    )
    labels.flags.writeable = False
    return labels


@functools.lru_cache(maxsize=8)
def _cached_sizes(atlas: Atlas, affine: tuple[float, ...]) -> Ints:
    to_atlas = np.linalg.solve(atlas.affine, np.reshape(affine, (4, 4)))
    corners = list(itertools.product(*[(-1, size) for size in atlas.labels.shape], [1]))
    extent = np.linalg.solve(to_atlas, np.transpose(corners))[:3]
    first, last = np.floor(extent.min(axis=1)), np.ceil(extent.max(axis=1))
    to_atlas[:3, 3] += to_atlas[:3, :3] @ first
    labels = _nearest_labels(atlas, (last - first + 1).astype(int).tolist(), to_atlas)
    sizes = np.bincount(labels.ravel(), minlength=len(atlas.regions) + 1)[1:]
    sizes.flags.writeable = False
    return sizes
