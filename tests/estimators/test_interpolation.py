import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.ndimage import map_coordinates

from bidsssm.estimators.solvers.interpolation import trilinear


@pytest.mark.parametrize("shape", [(7, 9, 8), (1, 5, 4), (2, 2, 2), (5, 4, 1)])
@pytest.mark.parametrize("missing", [0, 0.2, 0.9])
def test_it_equals_scipys_mean_over_the_measured_voxels(shape, missing):
    rng = np.random.default_rng(0)
    volume = rng.normal(size=shape).astype(np.float32)
    is_measured = rng.random(shape) >= missing
    to_voxels = np.eye(4) + 0.05 * rng.normal(size=(4, 4))
    points = rng.uniform(-2, np.add(shape, 1), (1500, 3)).astype(np.float32)
    voxels = to_voxels[:3, :3] @ points.T + to_voxels[:3, 3:]
    total, weight = (
        map_coordinates(values, voxels, order=1, mode="grid-constant")
        for values in (volume * is_measured, is_measured.astype(float))
    )
    expected = total / np.where(weight > 0.499, weight, np.nan)
    values = trilinear(np.where(is_measured, volume, np.nan), points, to_voxels)
    assert_allclose(values, expected, atol=1e-5)
