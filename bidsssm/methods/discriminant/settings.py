"""The keys of a PCA-LR, PCA-SVM or SVM pattern."""

from typing import ClassVar, Literal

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

    classifier: Keyword[Literal["pca-lr", "pca-svm", "svm"]] = "pca-svm"
    prevalence: Share | None = None
    bootstraps: Bootstraps = 200

    @property
    def takes_signed_values(self) -> bool:
        return True
