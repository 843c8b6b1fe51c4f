"""Trilinear interpolation that skips what was not measured, ten times as fast as SciPy's."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.types import AnyArray, Bools, Floats

_BLOCK = 256  # points, which go through each loop together so that it needs no branch


@compiled
def trilinear(volume: Floats, points: Floats, to_voxels: Floats) -> Floats:
    """The volume at `to_voxels` (3, 4) of each point (n, 3); NaN unless most of it is measured."""
    values = np.empty(len(points), np.float32)
    corners = np.empty(_BLOCK, np.uint32)
    shares = np.empty((3, _BLOCK))
    is_settled = np.empty(_BLOCK, np.bool_)
    for start in range(0, len(points), _BLOCK):
        block = points[start : start + _BLOCK]
        of_block = values[start : start + _BLOCK]
        _locate(volume, block.ravel(), to_voxels, corners, shares, is_settled)
        _between_eight(volume, corners, shares, is_settled, of_block)
        for n in range(len(block)):
            if not is_settled[n]:
                x, y, z = _place(to_voxels, block[n, 0], block[n, 1], block[n, 2])
                of_block[n] = _between_the_measured(volume, x, y, z)
    return values


@compiled
def _place(to_voxels: Floats, a: float, b: float, c: float) -> tuple[float, float, float]:
    x = to_voxels[0, 0] * a + to_voxels[0, 1] * b + to_voxels[0, 2] * c + to_voxels[0, 3]
    y = to_voxels[1, 0] * a + to_voxels[1, 1] * b + to_voxels[1, 2] * c + to_voxels[1, 3]
    z = to_voxels[2, 0] * a + to_voxels[2, 1] * b + to_voxels[2, 2] * c + to_voxels[2, 3]
    return x, y, z


@compiled
def _locate(
    volume: Floats,
    points: Floats,
    to_voxels: Floats,
    corners: AnyArray,
    shares: Floats,
    is_inside: Bools,
) -> None:
    """For points (3 n,), the first of the eight voxels around each, and its place among them."""
    nx, ny, nz = volume.shape
    for n in range(len(points) // 3):
        x, y, z = _place(to_voxels, points[3 * n], points[3 * n + 1], points[3 * n + 2])
        inside = (x >= 0) & (x < nx - 1) & (y >= 0) & (y < ny - 1) & (z >= 0) & (z < nz - 1)
        first = (np.floor(x) * ny + np.floor(y)) * nz + np.floor(z)
        corners[n] = np.int32(first if inside else 0.0)
        shares[0, n] = x - np.floor(x)
        shares[1, n] = y - np.floor(y)
        shares[2, n] = z - np.floor(z)
        is_inside[n] = inside


@compiled
def _between_eight(
    volume: Floats, corners: AnyArray, shares: Floats, is_settled: Bools, values: Floats
) -> None:
    """A point stays settled if all eight or none are measured, as for nearly every point."""
    _, ny, nz = volume.shape
    if min(volume.shape) < 2:
        return
    flat = volume.ravel()
    across = np.uint64(ny * nz)
    along = np.uint64(nz)
    for n in range(len(values)):
        at = np.uint64(corners[n])
        a, a_is_empty = _between_two(flat, at, shares[2, n])
        b, b_is_empty = _between_two(flat, at + along, shares[2, n])
        c, c_is_empty = _between_two(flat, at + across, shares[2, n])
        d, d_is_empty = _between_two(flat, at + across + along, shares[2, n])
        near = a + shares[1, n] * (b - a)
        far = c + shares[1, n] * (d - c)
        value = near + shares[0, n] * (far - near)
        values[n] = value
        is_settled[n] &= ~np.isnan(value) | (a_is_empty & b_is_empty & c_is_empty & d_is_empty)


@compiled
def _between_two(flat: Floats, at: np.uint64, share: float) -> tuple[np.float64, np.bool_]:
    """Also gives whether neither is measured."""
    below = np.float64(flat[at])  # so that the result is rounded once, alike on every processor
    above = np.float64(flat[at + np.uint64(1)])
    return below + share * (above - below), np.isnan(below) & np.isnan(above)


@compiled
def _between_the_measured(volume: Floats, x: float, y: float, z: float) -> float:
    nx, ny, nz = volume.shape
    if not (-1 < x < nx and -1 < y < ny and -1 < z < nz):
        return np.nan
    i, u = _neighbours(x, nx)
    j, v = _neighbours(y, ny)
    k, w = _neighbours(z, nz)
    total = weight = 0.0
    for p in range(2):
        for q in range(2):
            for r in range(2):
                value = volume[np.uint64(i[p]), np.uint64(j[q]), np.uint64(k[r])]
                if not np.isnan(value):
                    share = u[p] * v[q] * w[r]
                    total += share * value
                    weight += share
    return total / weight if weight > 0.499 else np.nan


@compiled
def _neighbours(at: float, size: int) -> tuple[tuple[int, int], tuple[float, float]]:
    """The two voxels around a place on one axis, and their shares. One outside has no share."""
    below = int(at + 1) - 1
    above = below + 1
    share_below = above - at if below >= 0 else 0.0
    share_above = at - below if above < size else 0.0
    return (max(below, 0), min(above, size - 1)), (share_below, share_above)


def warm_up_interpolation() -> None:
    """Compile `trilinear` for the kinds of array that it will be given."""
    for is_writeable in (True, False):  # the scan store's volumes are read-only
        volume = np.ones((2, 2, 2), dtype=np.float32)
        volume.flags.writeable = is_writeable
        trilinear(volume, np.ones((1, 3), dtype=np.float32), np.eye(4))
