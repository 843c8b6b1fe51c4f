"""The ways in which two scanners, or two acquisitions, give different images of one brain."""

from enum import StrEnum

from bidsssm.core.features import REALIGNED_SUFFIXES, FileRecipe, Recipe


class ScannerEffect(StrEnum):
    RESOLUTION = "resolution"
    MOTION = "motion"
    SCATTER = "scatter"
    CONVERGENCE = "convergence"
    ATTENUATION = "attenuation"
    AXIAL_GAIN = "axial_gain"
    UNIFORMITY = "uniformity"
    ALIGNMENT = "alignment"


def is_pet_or_perfusion(recipe: Recipe) -> bool:
    return isinstance(recipe, FileRecipe) and recipe.entities.get("suffix") in REALIGNED_SUFFIXES
