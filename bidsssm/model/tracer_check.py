"""Whether a scan's tissues take up its tracer as those of the derivation's scans did."""

import numpy as np

from bidsssm.core.cohort import CONTRASTS, Measurements
from bidsssm.core.features import ImageRecipe
from bidsssm.core.reasons import QcResult, declined, reason
from bidsssm.estimators.types import Floats
from bidsssm.model.privacy import FEWEST_PEOPLE, rounded

# Over the derivation's highest fifth. Dementia spares the striatum, which so gets more room.
_MARGINS = {"white_matter": 1.25, "striatum": 1.5, "grey_matter": 1.25}
_FEW_SCANS = 1.5  # over their number, the further margin that a small cohort needs
# A contrast this high is the tracer's own signal, of which anyone may have more.
_OWN_SIGNAL = 1.4


def contrast_limits(contrasts: Floats) -> dict[str, float]:
    """From those (people, 3) of the derivation, the most of each that a new scan may have."""
    limits = {}
    for name, of_everyone in zip(CONTRASTS, contrasts.T, strict=True):
        logs = np.log(np.sort(of_everyone[of_everyone > 0]))
        if len(logs) < FEWEST_PEOPLE:
            continue
        high = np.exp(logs[-max(FEWEST_PEOPLE, len(logs) // 5) :].mean())
        if high < _OWN_SIGNAL:
            limits[name] = rounded(high * _MARGINS[name] * (1 + _FEW_SCANS / len(logs)))
    return limits


def judge_tracer(recipe: ImageRecipe, data: Measurements, row: int) -> QcResult:
    if recipe.name not in data.contrasts:
        return QcResult()
    contrasts = dict(zip(CONTRASTS, data.contrasts[recipe.name][row].tolist(), strict=True))
    limits = recipe.contrast_limits
    beyond = [name for name in limits if contrasts[name] > limits[name]]
    if not beyond:
        return QcResult()
    tissue = max(beyond, key=lambda name: contrasts[name] / limits[name])
    return declined(
        reason("other_tracer", tissue=tissue, contrast=contrasts[tissue], limit=limits[tissue])
    )
