"""The ICBM 152 images that nilearn ships, read without nilearn's slow import."""

import functools
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal

from bidsssm.core.spaces import Grid
from bidsssm.estimators.arrays import Floats
from bidsssm.inputs.images import read_volume


@functools.cache
def icbm152(kind: Literal["t1", "gm", "wm"]) -> tuple[Floats, Grid]:
    """At 1 mm, from 0 to 1."""
    name = f"nilearn/datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    volume, grid = read_volume(Path(str(distribution("nilearn").locate_file(name))))
    volume /= volume.max()
    return volume, grid
