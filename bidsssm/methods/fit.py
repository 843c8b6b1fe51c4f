"""What a method hands on once it has fitted and validated its stages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.estimators.family_wise import FamilyWise
from bidsssm.estimators.types import Floats
from bidsssm.methods.ingredients import Ingredients
from bidsssm.methods.selection import Selection
from bidsssm.methods.stability import Influence
from bidsssm.model.correction import Correction
from bidsssm.model.schema import Origin
from bidsssm.model.stages import Decision, Preparation, Probability, Reference
from bidsssm.validation.loops import Validation
from bidsssm.validation.targets import Target

Details = TypeVar("Details")


@dataclass(frozen=True, kw_only=True)
class Fit(Generic[Details]):
    """A method's stages and their validation. `details` are the numbers that it alone has."""

    cohort: Cohort
    data: Measurements  # in the model's space
    selection: Selection
    preparation: Preparation
    decision: Decision
    target: Target
    validation: Validation
    details: Details
    ingredients: Ingredients | None  # None where the pattern is not of these people
    correction: Correction | None = None
    reference: Reference | None = None  # if it is not the controls
    differences: FamilyWise | None = None
    influence: Sequence[Influence] = ()
    variant: str | None = None
    origin: Origin | None = None
    found: bool | None = None  # of a calibrated pattern, whose origin has a say too
    operating_point: tuple[float | None, Probability | None] = (None, None)
    in_sample_scores: Floats | None = None  # of the target's rows, if z is to refer to these
    held_out: pd.DataFrame | None = None  # results by row, if there are more than the validation's
