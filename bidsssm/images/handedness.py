"""Whether a native scan has the template's left and right, or is its mirror image."""

import numpy as np
from scipy import ndimage

from bidsssm.core.features import Template
from bidsssm.estimators.types import Floats
from bidsssm.images.registration import Warp, WarpFitter
from bidsssm.images.template import asymmetry, mirror_mapping

TRIAL_ROUNDS = 3
_DETAIL_MM = 7  # the SD of the blur that is taken away
_SHARE_LEFT = 0.22  # of a real brain's usual asymmetry, after the trial warps and in the detail


def native_side(fitter: WarpFitter, trial: Warp, template: Template) -> float:
    """About 1, or -1 for a mirror image. `trial` is the affine fit after `TRIAL_ROUNDS` of warp.

    A warp onto the mean gives any scan the mean's asymmetry, and with none a person's own shape
    hides theirs. So the scan and its mirror image are each warped a little, and equally.
    """
    if template.sides is None:
        return np.nan
    mapping = mirror_mapping(fitter.volume, fitter.grid, fitter.fixed, trial.affine)
    mirrored = fitter.refined(Warp(mapping, trial.lattice), TRIAL_ROUNDS)
    difference = asymmetry(fitter.values_under(trial), fitter.values_under(mirrored), fitter.fixed)
    return float(_detail(difference, template) @ template.sides / _SHARE_LEFT)


def _detail(values: Floats, template: Template) -> Floats:
    """(n,) without what is wide, as a disease of one side is."""
    inside = template.inside
    sigma = _DETAIL_MM / template.grid.voxel_mm
    volume = np.zeros(inside.shape)
    volume[inside] = values
    totals = ndimage.gaussian_filter(volume, sigma)[inside]
    weights = ndimage.gaussian_filter(inside.astype(float), sigma)[inside]
    return values - totals / weights
