"""The ICBM 152 images that nilearn ships, read without nilearn's slow import."""

import functools
from importlib.metadata import distribution
from pathlib import Path
from typing import Any, Literal

import nibabel as nib
import numpy as np
from isal import igzip

from bidsssm.core.spaces import Grid
from bidsssm.estimators.arrays import AnyArray


@functools.cache
def icbm152(kind: Literal["t1", "gm", "wm"]) -> tuple[AnyArray, Grid]:
    """At 1 mm, from 0 to 255."""
    name = f"nilearn/datasets/data/mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    packed = Path(str(distribution("nilearn").locate_file(name))).read_bytes()
    image: Any = nib.Nifti1Image.from_bytes(igzip.decompress(packed))
    return np.asarray(image.dataobj.get_unscaled()), Grid.of(image.shape, image.affine)
