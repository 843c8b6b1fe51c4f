"""The clusters of a reading, against SciPy's labelling of the whole volume."""

import numpy as np
import pytest
from scipy import ndimage

from bidsssm.core.spaces import Grid, VoxelSpace
from bidsssm.model.reading.anatomy import Anatomy


@pytest.mark.parametrize("share", [0, 0.05, 0.3, 1])
def test_voxels_that_share_a_face_are_one_cluster(share):
    rng = np.random.default_rng(0)
    mask = rng.random((9, 11, 7)) < 0.8
    space = VoxelSpace(grid=Grid.of(mask.shape, np.eye(4)), mask=mask)
    nothing = np.zeros(space.size, dtype=int)
    beyond = rng.random(mask.shape) < share
    numbers = Anatomy(space, nothing, nothing, (), nothing).clusters(beyond[mask])
    assert numbers.tolist() == ndimage.label(beyond & mask)[0][mask].tolist()
