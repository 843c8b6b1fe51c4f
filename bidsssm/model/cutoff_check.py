"""Whether a scan's values were clipped at a ceiling, or cut off at a threshold, where it counts."""

import numpy as np

from bidsssm.core.cohort import Measurements
from bidsssm.core.features import ImageRecipe, TemplateRecipe
from bidsssm.core.reasons import QcResult, declined, flagged, reason
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.types import Floats
from bidsssm.images.preparation import resample
from bidsssm.images.template import lattice_of

# Shares of what is analysed.
_MOST_CLIPPED = 0.025
_MOST_THRESHOLDED = 0.01
_TIMES_USUAL = 3  # where the derivation's scans have a ceiling or a floor too


def cutoff_shares(recipe: ImageRecipe, data: Measurements, row: int) -> Floats:
    """(2,) how much of the data's space lay at the file's ceiling, and how much under its floor."""
    if recipe.name not in data.cutoffs:
        return np.zeros(2)
    cutoffs = data.cutoffs[recipe.name][row]
    if not isinstance(data.space, VoxelSpace):
        return cutoffs.astype(float)
    if not cutoffs.any():
        return np.zeros(2)
    grid = data.space.grid
    lattice = lattice_of(grid)
    analysed = resample(data.space.mask, grid, lattice, nearest=True)
    fitted = analysed
    if isinstance(recipe, TemplateRecipe) and recipe.template:
        # Alignment goes by the brain's dim rim too, and comes out otherwise without it.
        template = recipe.template
        fitted = analysed | resample(template.inside, template.grid, lattice, nearest=True)
    at_ceiling, under_floor = cutoffs
    return np.array([_mean(at_ceiling[analysed]), _mean(under_floor[fitted])])


def _mean(shares: Floats) -> float:
    return float(shares.sum(dtype=float) / max(1, len(shares)))


def judge_cutoffs(recipe: ImageRecipe, data: Measurements, row: int) -> QcResult:
    """What was cut off cannot be restored, and takes from just those regions that stand out."""
    clipped, thresholded = cutoff_shares(recipe, data, row)
    usually_clipped, usually_thresholded = recipe.usual_cutoffs or (0, 0)
    faults = []
    if clipped > _MOST_CLIPPED + _TIMES_USUAL * usually_clipped:
        faults.append(reason("clipped", share=clipped))
    if thresholded > _MOST_THRESHOLDED + _TIMES_USUAL * usually_thresholded:
        faults.append(reason("thresholded", share=thresholded))
    if faults and recipe.usual_cutoffs is not None:
        return declined(*faults)
    # An earlier model does not say whether its own scans were cut off in the same way.
    return flagged(faults) if recipe.entities["suffix"] == "pet" else QcResult()
