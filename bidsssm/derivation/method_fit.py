"""What a method hands on once it has fitted and validated its stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeAlias, TypeVar

import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.features import Range
from bidsssm.derivation.ingredients import Ingredients
from bidsssm.derivation.scanner_changes import ScannerChanges
from bidsssm.derivation.selection import Selection
from bidsssm.derivation.stability import Influence
from bidsssm.estimators.family_wise import FamilyWise
from bidsssm.model.acquisition_check import AcquisitionCheck
from bidsssm.model.correction import Correction
from bidsssm.model.schema import ModelStages, Origin, Privacy
from bidsssm.model.stages import (
    ClassReference,
    Decision,
    NormsReference,
    OutcomeReference,
    Preparation,
    Probability,
)
from bidsssm.model.stored_norms import ScannerSpread
from bidsssm.validation.cross_validation import CvResult
from bidsssm.validation.performance import Assessment
from bidsssm.validation.targets import Target

Details = TypeVar("Details")
PairAssessments: TypeAlias = dict[tuple[str, str], Assessment]  # the second group as the cases


@dataclass(frozen=True)
class AgainstControls:
    """Scores are to be referred to the controls, and called at this cut-off if there is one."""

    cutoff: float | None = None
    probability: Probability | None = None
    is_in_sample: bool = False  # z is to refer to their scores by the model itself


@dataclass(frozen=True)
class Inheritance:
    """What a model owes to an existing pattern that it was made from."""

    origin: Origin
    found: bool | None  # the origin has a say in this, beside the local test
    privacy: Privacy | None  # of the origin's file, whose arrays are in this one too
    ages: Range | None  # of the origin's controls
    case_quantiles: tuple[float, ...]  # of its patients' z
    acquisition: AcquisitionCheck | None  # the origin's, in the local columns and in raw scores
    scanner_spread: ScannerSpread | None  # of the origin's readings, in the local columns
    held_out: pd.DataFrame  # results by row, also of the scans that the origin has seen
    with_its_sites: Callable[[ModelStages], ModelStages]  # adds those that the origin knew


@dataclass(frozen=True, kw_only=True)
class MethodFit(Generic[Details]):
    """A method's stages and their validation. `details` are the numbers that it alone has."""

    cohort: Cohort
    data: Measurements  # in the model's space
    selection: Selection
    preparation: Preparation
    correction: Correction | None
    decision: Decision
    reference: AgainstControls | ClassReference | OutcomeReference | NormsReference
    made_from: Ingredients | Inheritance | None  # these people's scans, or an existing pattern
    target: Target
    validation: CvResult
    details: Details
    scanner_changes: ScannerChanges | None = None  # of PET and perfusion images
    differences: FamilyWise | None = None
    influence: Sequence[Influence] = ()
    pairs: PairAssessments = field(default_factory=dict)  # of a model of several classes
    variant: str | None = None
    cautions: tuple[str, ...] = ()

    @property
    def ingredients(self) -> Ingredients | None:
        return self.made_from if isinstance(self.made_from, Ingredients) else None

    @property
    def inheritance(self) -> Inheritance | None:
        return self.made_from if isinstance(self.made_from, Inheritance) else None
