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
    balanced: bool = True
    prevalence: Share | None = None
    bootstraps: Bootstraps = 200

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().conventions(given) | cls.full_size() | {"balanced": False}

    @property
    def takes_signed_values(self) -> bool:
        return True
