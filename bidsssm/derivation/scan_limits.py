"""What the prepared scans show about their recipe, which new scans are then held to."""

from dataclasses import replace
from typing import cast

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.features import ImageRecipe, Recipe
from bidsssm.images.template import usual_widths
from bidsssm.model.registration_qc import fitted_sets

_SHARP_EDGE = 0.3


def with_local_limits(cohort: Cohort, data: Measurements) -> Cohort:
    """Local controls absorb their own blur, and must have the asymmetry that tells the sides."""
    for recipe, template, fits in fitted_sets(cohort.recipes, data):
        controls = fits.figures[cohort.references]
        widths = controls["resolution_mm"].to_numpy()
        if template.smoothest:
            usual = usual_widths(widths, np.zeros(len(widths), dtype=int))
            if usual:
                *_, smoothest = usual
                template = template.changed(smoothest=max(template.smoothest, smoothest))
        if abs(controls["side"].median()) < 0.5:
            template = template.changed(sides=None)
        cohort = replace(cohort, recipes=(cast(Recipe, recipe.changed(template=template)),))
    return cohort


def with_measured_edge(cohort: Cohort, data: Measurements) -> Cohort:
    """Scans that were masked after their smoothing have a sharp edge, and new ones must keep it."""
    if data.edges is None or data.signed or not data.edges[cohort.deriving].min() >= _SHARP_EDGE:
        return cohort
    (recipe,) = cohort.recipes
    assert isinstance(recipe, ImageRecipe)
    return replace(
        cohort, recipes=(recipe.changed(sharp_edge=True, blurs_edge=recipe.zero_is_measured),)
    )
