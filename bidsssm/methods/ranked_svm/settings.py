"""The keys of an SVM of ranked features."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from pydantic import Field

from bidsssm.core.records import Keyword
from bidsssm.derivation.measure_stages import MeasureSettings


class RankedSvmSettings(MeasureSettings):
    paper: ClassVar[str] = "Zhou2014"

    protocol: Keyword[Literal["nested", "published"]] = "nested"
    """`"published"` chooses the model's features on everyone. Held-out figures stay nested."""
    kernel: Keyword[Literal["rbf", "linear"]] = "rbf"
    """The SVM's kernel."""
    sigma: float = Field(3, gt=0)
    """The kernel's width."""
    cost: float = Field(1, gt=0)
    """The SVM's C."""
    max_features: int = Field(15, ge=1)
    """The most features that are tried."""
    folds: int = Field(5, ge=2)
    repeats: int = Field(50, ge=1, le=1000)
    inner_folds: int = Field(5, ge=2)

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        published = {"protocol": "published", "kernel": "rbf", "sigma": 3, "cost": 1}
        return super().conventions(given) | cls.full_size() | published

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        if self.kernel == "linear":
            idle["sigma"] = "with a linear kernel"
        return idle

    def changes_since_format_1(self) -> list[str]:
        changes = super().changes_since_format_1()
        if self.kernel == "rbf":
            changes.append("an RBF model stores a stand-in for its support vectors")
        return changes
