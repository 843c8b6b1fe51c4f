"""Slices through a volume in millimetres, so that left is left however the volume is stored."""

import functools

import numpy as np

from bidsssm.core.spaces import Grid
from bidsssm.estimators.arrays import AnyArray, Floats, Ints

FIELD_MM = 200
PREVIEW_STEP_MM = 2
_BRAIN_CENTRE = np.array([0.0, -17.0, 8.0])
# Off the midline, the sagittal view shows the cerebellum and the cortex and not the fissure.
_PREVIEW_OFFSETS = (-6, 0, 0)


def view_centre(grid: Grid) -> Floats:
    """The middle of an MNI brain, or of the grid if that lies somewhere else."""
    middle = grid.millimetres((np.array(grid.shape) - 1) / 2)
    return _BRAIN_CENTRE if np.linalg.norm(middle - _BRAIN_CENTRE) < 40 else middle.round()


def plane_voxels(grid: Grid, centre: Floats, axis: int, at: float, step: float) -> Floats:
    """(3, rows, columns) voxel coordinates of the plane where coordinate `axis` is `at`.

    Rows run from the bottom up. Columns run from left to right, or from back to front.
    """
    offsets = np.arange(-FIELD_MM / 2, FIELD_MM / 2 + step / 2, step)
    across, up = (other for other in range(3) if other != axis)
    points = np.empty((3, len(offsets), len(offsets)))
    points[axis] = at
    points[across], points[up] = np.meshgrid(centre[across] + offsets, centre[up] + offsets)
    inverse = np.linalg.inv(grid.matrix)
    return np.tensordot(inverse[:3, :3], points, axes=1) + inverse[:3, 3, None, None]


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
        plane_voxels(grid, np.array(centre), axis, centre[axis] + offset, PREVIEW_STEP_MM)
        for axis, offset in enumerate(_PREVIEW_OFFSETS)
    ]
    return nearest_voxels(grid, np.stack(planes, axis=1))


def preview(volume: AnyArray, grid: Grid, template: Grid) -> AnyArray:
    """Sagittal, coronal and axial views, (3, rows, columns), at fixed places in the template."""
    voxels, inside = _preview_voxels(grid, tuple(view_centre(template)))
    views = volume[voxels].astype(np.float32)
    views[~(inside & (views > 0) & (views < np.inf))] = 0
    lit = np.sort(views[views > 0])
    views *= 255 / lit[len(lit) * 199 // 200] if len(lit) else 0
    return np.minimum(views, 255).astype(np.uint8)
