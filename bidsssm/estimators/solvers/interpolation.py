"""Trilinear interpolation that skips what was not measured, ten times as fast as SciPy's."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.types import Floats


@compiled
def trilinear(volume: Floats, points: Floats, to_voxels: Floats) -> Floats:
    """The volume at `to_voxels` (3, 4) of each point (n, 3); NaN unless most of it is measured."""
    values = np.empty(len(points), dtype=np.float32)
    nx, ny, nz = volume.shape
    flat = volume.ravel()
    xa, xb, xc, x0 = to_voxels[0]
    ya, yb, yc, y0 = to_voxels[1]
    za, zb, zc, z0 = to_voxels[2]
    for n in range(len(points)):
        a = points[n, 0]
        b = points[n, 1]
        c = points[n, 2]
        x = xa * a + xb * b + xc * c + x0
        y = ya * a + yb * b + yc * c + y0
        z = za * a + zb * b + zc * c + z0
        if 0 <= x < nx - 1 and 0 <= y < ny - 1 and 0 <= z < nz - 1:
            is_settled, values[n] = _if_all_or_none_measured(flat, x, y, z, ny, nz)
            if is_settled:
                continue
        total = weight = 0.0
        if -1 < x < nx and -1 < y < ny and -1 < z < nz:
            i, u = _neighbours(x, nx)
            j, v = _neighbours(y, ny)
            k, w = _neighbours(z, nz)
            for p in range(2):
                for q in range(2):
                    for r in range(2):
                        value = flat[np.uint64((i[p] * ny + j[q]) * nz + k[r])]
                        if not np.isnan(value):
                            share = u[p] * v[q] * w[r]
                            total += share * value
                            weight += share
        values[n] = total / weight if weight > 0.499 else np.nan
    return values


@compiled
def _if_all_or_none_measured(
    flat: Floats, x: float, y: float, z: float, ny: int, nz: int
) -> tuple[bool, float]:
    """Nearly every point is such a one, and needs no weights."""
    first = (int(x) * ny + int(y)) * nz + int(z)
    across = x - int(x)
    along = y - int(y)
    up = z - int(z)
    missing = 0
    value = 0.0
    for p in range(2):
        for q in range(2):
            at = first + (p * ny + q) * nz
            below = flat[np.uint64(at)]
            above = flat[np.uint64(at + 1)]
            missing += np.isnan(below) + np.isnan(above)
            share = (across if p else 1 - across) * (along if q else 1 - along)
            value += share * (below * (1 - up) + above * up)
    return missing % 8 == 0, value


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
