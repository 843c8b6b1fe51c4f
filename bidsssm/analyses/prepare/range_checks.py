"""Whether a person's values are in the units, and near the range, that a model was made for."""

import numpy as np

from bidsssm.analyses.prepare.scan_checks import Verdict
from bidsssm.core.decisions import Rbf
from bidsssm.core.errors import listing
from bidsssm.core.model import Model
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.arrays import Bools, Floats

_FLAG_SDS, _DECLINE_SDS, _OTHER_UNIT = 2.0, 10.0, 10.0
_FLAG_GAIN, _DECLINE_GAIN = 2.5, 3.0


def judge_measures(model: Model, values: Floats, needed: Bools) -> Verdict:
    spread = model.spread
    assert spread is not None and isinstance(model.space, MeasureSpace)
    excess = np.maximum(spread.lowest - values, values - spread.highest) / spread.sd
    excess = np.where(needed & (excess > 0), excess, 0)
    far = excess > _FLAG_SDS
    other_unit = (spread.lowest > 0) & (
        (values < spread.lowest / _OTHER_UNIT) | (values > spread.highest * _OTHER_UNIT)
    )
    gross = (excess > _DECLINE_SDS) | (far & other_unit)
    # Beyond its kernel's reach an RBF score drifts back to the intercept, whichever side it is on.
    if isinstance(model.decision, Rbf) and 2 * model.decision.gamma * (excess @ excess) > 1:
        gross |= far | (excess == excess.max())
    named = listing(
        (
            f"{model.space.labels[at]} is {values[at]:g}, where the derivation has "
            f"{spread.lowest[at]:g} to {spread.highest[at]:g}"
            for at in np.flatnonzero(gross if gross.any() else far)
        ),
        3,
    )
    if gross.any():
        return Verdict("declined", f"{named}; check the value and its unit")
    return Verdict("flagged", f"{named}, so the score is extrapolated") if far.any() else Verdict()


def judge_gain(global_means: tuple[float, float, float], own: float) -> Verdict:
    """For a transform that does not remove a scan's overall level."""
    lowest, median, highest = global_means
    words = (
        f"its global mean is {own:.3g}, where {median:.3g} is usual, and this model's score "
        "depends on the scan's units"
    )
    if not lowest / _DECLINE_GAIN < own < highest * _DECLINE_GAIN:
        return Verdict("declined", words)
    return Verdict() if 1 / _FLAG_GAIN < own / median < _FLAG_GAIN else Verdict("flagged", words)
