"""Telling a model's own cohort by its mean, where the model cannot recognise single people."""

from typing import cast

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import refusal
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.gram import is_valid, transform_scans
from bidsssm.estimators.resampling import block_means
from bidsssm.estimators.types import Bools
from bidsssm.model.privacy import FEWEST_PEOPLE
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import ProfileStage

# The median squared difference in standard errors, which is over 0.45 in other people.
_SAME_PEOPLE = 0.04
_FEWEST_COMPARED = 15


def check_other_people(
    model: FittedModel, cohort: Cohort, data: Measurements, among: Bools
) -> None:
    """Other people's mean differs from the stored one by at least its own standard error."""
    if not (isinstance(model.space, MeasureSpace) and isinstance(data.space, MeasureSpace)):
        return
    _, theirs, ours = np.intersect1d(model.space.names, data.space.names, return_indices=True)
    stage = cast(ProfileStage, model.preparation)
    rows = data.values[among][:, ours]
    is_whole = is_valid(rows, signed=stage.signed).all(axis=1)
    if len(ours) < _FEWEST_COMPARED or is_whole.sum() < FEWEST_PEOPLE:
        return
    profiles = transform_scans(rows[is_whole], log=not stage.signed)
    residuals = profiles - block_means(profiles, cohort.labels[among][is_whole])
    stored = stage.typical[theirs] - stage.typical[theirs].mean()
    squares = (profiles.mean(axis=0) - stored) ** 2
    if np.median(squares * len(profiles) / residuals.var(axis=0).clip(1e-300)) < _SAME_PEOPLE:
        cause = "was derived from these very people, as their mean profile shows"
        remedy = (
            "Use other people. Or name the model inside its output folder, which has these "
            "people's held-out scores."
        )
        raise refusal(model.name, cause, remedy)
