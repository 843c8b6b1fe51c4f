"""The keys of a differential diagnosis."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from bidsssm.core.records import FileName, Keyword, Label, OneOrMore
from bidsssm.derivation.settings import AnalysisSettings, Masked, NestedCvSettings
from bidsssm.estimators.discriminant.two_stages import FEWEST_FOLDS
from bidsssm.estimators.ssm.fitting import RuleName
from bidsssm.estimators.types import Floats
from bidsssm.model.scoring import INDETERMINATE
from bidsssm.validation.task import HarmoniserSettings


class DifferentialSettings(Masked, NestedCvSettings, AnalysisSettings):
    smallest_group: ClassVar[int] = 5
    can_be_independent: ClassVar[bool] = True
    paper: ClassVar[str] = "Devrome2018"

    control: OneOrMore[Label] = Field(min_length=1)
    """The controls' label, or several to pool."""
    cases: tuple[Annotated[OneOrMore[Label], Field(min_length=1)], ...] = Field(min_length=2)
    """Two or more diseases. A list within it pools labels."""
    model: OneOrMore[FileName] = ()
    """An existing pattern for each disease, in place of deriving them."""
    classifier: Keyword[Literal["ssm", "pca-lr", "pca-svm", "svm"]] = "pca-svm"
    """What derives each disease's pattern."""
    components: Keyword[RuleName] = "variance"
    """The rule that selects the PCs, when the classifier is `"ssm"`."""
    balanced: bool = True
    """The groups weigh the same, whatever their sizes."""
    second_stage: Keyword[Literal["logistic", "svm"]] = "logistic"
    """What turns the patterns' scores into probabilities."""
    threshold: float = Field(0.75, ge=0, le=1)
    """The probability that a decision needs."""
    prevalence: dict[str, Annotated[float, Field(gt=0)]] | None = None
    """A share for every class, as in `{ HC = 1, PD = 6, MSA = 2 }`. Default: equal priors."""
    folds: int = Field(10, ge=FEWEST_FOLDS)
    """The folds of the cross-validation, of which there must be four or more."""

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        published = {"balanced": False, "second_stage": "svm"}
        return super().conventions(given) | cls.full_size() | published

    @property
    def by_svm(self) -> bool:
        return self.second_stage == "svm"

    def groups(self) -> dict[str, tuple[str, ...]]:
        return {"+".join(labels): labels for labels in (self.control, *self.cases)}

    @property
    def locked_models(self) -> tuple[str, ...]:
        return self.model

    @property
    def takes_signed_values(self) -> bool:
        return self.classifier != "ssm" and not self.model

    def harmonising(self, *, own_units: bool = False) -> HarmoniserSettings:
        """There is no one score to adjust, so covariates are always taken out of the features."""
        return HarmoniserSettings(self.harmonise, removes_covariates=True)

    def idle(self) -> dict[str, str]:
        if self.model:
            keys = ("classifier", "components", "inner_folds", "balanced")
            return dict.fromkeys(keys, "with a `model`")
        if self.classifier == "ssm":
            return dict.fromkeys(("inner_folds", "balanced"), "on SSM, which tunes nothing")
        return {}

    def priors(self) -> Floats | None:
        if self.prevalence is None:
            return None
        shares = np.array([self.prevalence[name] for name in self.groups()])
        return shares / shares.sum()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        names = list(self.groups())
        if len(names) <= len(self.cases) or INDETERMINATE in names:
            raise ValueError(f"each class needs its own label, other than '{INDETERMINATE}'")
        if self.prevalence is not None and set(self.prevalence) != set(names):
            raise ValueError(f"`prevalence` needs a share for each of {', '.join(names)}")
        if self.model and len(self.model) != len(self.cases):
            raise ValueError(f"`model` needs a pattern for each of {', '.join(names[1:])}")
        if self.components != "variance" and self.classifier != "ssm":
            raise ValueError('`components` applies only to classifier = "ssm"')
        return self
