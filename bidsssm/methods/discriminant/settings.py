"""The keys of a PCA-LR, PCA-SVM or SVM pattern."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from bidsssm.core.records import Keyword
from bidsssm.derivation.settings import (
    Bootstraps,
    Masked,
    NestedCvSettings,
    Share,
    TwoGroupSettings,
)


class DiscriminantSettings(Masked, NestedCvSettings, TwoGroupSettings):
    can_be_independent: ClassVar[bool] = True
    smallest_group: ClassVar[int] = 4
    paper: ClassVar[str] = "Devrome2018"

    classifier: Keyword[Literal["pca-lr", "pca-svm", "svm"]] = "pca-svm"
    """What is fitted to the voxels or their PCs."""
    balanced: bool = True
    """The groups weigh the same, whatever their sizes."""
    prevalence: Share | None = None
    """The share of cases that probabilities assume. Default: equal priors."""
    bootstraps: Bootstraps = 200
    """The resamples that show which weights are stable. At least 20, or 0 for none."""

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().conventions(given) | cls.full_size() | {"balanced": False}

    @property
    def takes_signed_values(self) -> bool:
        return True
