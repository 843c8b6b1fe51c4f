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
    transform = old.pop("Transform")
    checks = old.pop("Checks")
    means = old.pop("Imputation")
    spread = old.pop("Spread")
    if checks:
        preparation = {"Kind": "profile", "Transform": transform, **checks}
    else:
        preparation = {"Kind": "measures", "Means": means, **spread}
    decision = old["Decision"]
    if decision["Kind"] == "rbf":
        del decision["HoldsParticipantMeasurements"]
        decision |= {
            "Centres": decision.pop("Support"),
            "Weights": decision.pop("Dual"),
            "Limits": None,
        }
    calls = {name: old.pop(name) for name in ("Cutoff", "Probability", "Adjustment")}
    if cloud := old.pop("ScoreCloud"):
        ellipses = {group: Ellipse.of(scores) for group, scores in cloud.items()}
        reference = {"Kind": "classes", "GroupScores": ellipses}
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
    fields = map(to_pascal, _RECIPES[old["Source"]].model_fields)
    return {name: old[name] for name in fields if name in old}
