"""The keys of a logistic regression that selects its features."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from pydantic import Field, model_validator

from bidsssm.core.records import Keyword
from bidsssm.derivation.measure_stages import MeasureSettings
from bidsssm.estimators.tabular.sparse_logistic import Penalty, PenaltyName


class SparseLogisticSettings(MeasureSettings):
    paper: ClassVar[str] = "Liu2016"

    penalty: Keyword[PenaltyName] = "mcp"
    """The penalty on the coefficients."""
    concavity: float | None = Field(None, gt=1)
    """The penalty's a. Default: 3 for MCP, and 3.7 for SCAD."""
    ridge: float = Field(1e-3, gt=0)
    """It keeps the fit finite when the groups separate."""
    subsamples: int = Field(50, ge=0, le=10_000)
    """The subsamples that give the selection frequency."""
    random_splits: bool = False
    """Also judge each subsample's models on the people whom it leaves out."""

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        published = {"penalty": "mcp", "subsamples": 50, "random_splits": True}
        return super().conventions(given) | published

    def idle(self) -> dict[str, str]:
        idle = super().idle()
        if self.penalty == "lasso":
            idle["concavity"] = "on the lasso"
        return idle

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        Penalty(self.penalty, self.concavity, self.ridge)
        if self.random_splits and self.subsamples < 2:
            raise ValueError("`random_splits` needs two or more `subsamples`")
        return self
