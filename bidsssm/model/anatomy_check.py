"""Whether a scan that was not realigned lies where the derivation's scans do, by its fine detail.

Severe disease dims whole lobes, so that a scan hardly correlates with the mean profile. But its
ribbon of cortex and its nuclei stay in their places, as they do not after a shift or a flip.
"""

import numpy as np
from scipy import ndimage

from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.types import Bools, Floats

_CELL_MM = 4
_SHIFT_MM = 8
_FEWEST_VOXELS = 1000
_LEAST_CORRELATION = 0.45
_LEAST_PEAK = 0.2  # over the correlation after a shift; one of 8 mm leaves at most 0.15


def has_detail_in_place(space: VoxelSpace, scan: Floats, typical: Floats) -> bool:
    """`typical` is the mean log profile."""
    valid = is_valid(scan)
    if valid.sum() < _FEWEST_VOXELS:
        return False
    sides = np.maximum(space.grid.voxel_mm, _CELL_MM)  # a coarser voxel is a cell of its own
    cells = (np.argwhere(space.mask)[valid] * (space.grid.voxel_mm / sides) + 1e-6).astype(int)
    cells -= cells.min(axis=0)
    shape = tuple(cells.max(axis=0) + 1 + _SHIFT_MM // _CELL_MM)  # with room for the shifts
    cell = np.ravel_multi_index(tuple(cells.T), shape)
    counts = np.bincount(cell, minlength=np.prod(shape)).reshape(shape)
    filled = counts > 0

    def detail_of(logs: Floats) -> Floats:
        sums = np.bincount(cell, logs, counts.size).reshape(shape)
        return _detail(sums / counts.clip(1), filled)

    detail = detail_of(np.log(scan[valid]))
    usual = detail_of(typical[valid])
    in_place = _correlation(detail, usual)
    shifted = max(
        _correlation(detail, np.roll(usual, way * round(_SHIFT_MM / side), axis))
        for axis, side in enumerate(sides)
        for way in (-1, 1)
    )
    if in_place < _LEAST_CORRELATION or in_place < shifted + _LEAST_PEAK:
        return False
    # Smooth brains are nearly alike front and back, and wholly so left and right.
    across = np.abs(space.grid.matrix[0, :3]).argmax()
    return all(in_place > _flipped(detail, usual, axis) for axis in range(3) if axis != across)


def _flipped(detail: Floats, usual: Floats, axis: int) -> float:
    """The best correlation after a flip along an axis, about any plane."""
    flipped = np.flip(usual, axis)
    reach = usual.shape[axis] // 4
    return max(_correlation(detail, np.roll(flipped, by, axis)) for by in range(-reach, reach + 1))


def _detail(means: Floats, filled: Bools) -> Floats:
    """Each cell less its surroundings, and limited, so that the edge of a lesion cannot decide."""
    weight = ndimage.gaussian_filter(filled.astype(float), 1, mode="constant")
    around = ndimage.gaussian_filter(means, 1, mode="constant") / weight.clip(1e-9)
    detail = np.where(filled, means - around, 0)
    limit = np.median(np.abs(detail[filled]))
    return detail.clip(-limit, limit)


def _correlation(first: Floats, second: Floats) -> float:
    both = (first != 0) & (second != 0)
    size = np.linalg.norm(first[both]) * np.linalg.norm(second[both])
    return float(first[both] @ second[both] / size) if size else 0.0
