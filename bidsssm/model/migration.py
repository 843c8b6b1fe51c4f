"""Reading a model of format 1. Format 2 differs from today's only in what it may hold."""

from typing import Any

from pydantic.alias_generators import to_pascal

from bidsssm.core.features import (
    AtlasRecipe,
    BaseRecipe,
    CurveRecipe,
    FreeSurferRecipe,
    SegmentationRecipe,
    TableRecipe,
    VoxelRecipe,
)
from bidsssm.model.stages import Ellipse

_RECIPES: dict[str, type[BaseRecipe]] = {
    "voxels": VoxelRecipe,
    "atlas": AtlasRecipe,
    "segmentation": SegmentationRecipe,
    "curves": CurveRecipe,
    "freesurfer": FreeSurferRecipe,
    "table": TableRecipe,
}


def from_format_1(old: dict[str, Any]) -> dict[str, Any]:
    """The fields of today's format, with the values that give the old scores."""
    transform, checks, means, spread = map(old.pop, ("Transform", "Checks", "Imputation", "Spread"))
    if checks:
        preparation = {"Kind": "profile", "Transform": transform, **checks}
    else:
        preparation = {"Kind": "measures", "Means": means, **spread}
    if (decision := old["Decision"])["Kind"] == "rbf":
        del decision["HoldsParticipantMeasurements"]
        decision |= {
            "Centres": decision.pop("Support"),
            "Weights": decision.pop("Dual"),
            "Limits": None,
        }
    calls = {name: old.pop(name) for name in ("Cutoff", "Probability", "Adjustment")}
    if cloud := old.pop("ScoreCloud"):
        reference = {"Kind": "classes", "GroupScores": {g: Ellipse.of(s) for g, s in cloud.items()}}
    else:
        reference = {"Kind": "controls", **old["Reference"], **calls}
    recipes = list(map(_recipe, old["Recipes"]))
    return old | {"Recipes": recipes, "Preparation": preparation, "Reference": reference}


def _recipe(old: dict[str, Any]) -> dict[str, Any]:
    """Format 1 gave every recipe the fields of all kinds."""
    old |= {
        "FullyDescribed": False,
        "WindowFromInjection": False,
        "BlursEdge": old["Entities"].get("suffix") == "probseg",
        "AalShiftMm": (0, 0, 0),
    }
    own = map(to_pascal, _RECIPES[old["Source"]].model_fields)
    return {name: old[name] for name in own if name in old}
