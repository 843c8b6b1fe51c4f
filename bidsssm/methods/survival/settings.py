"""The keys of an analysis of the time to an event."""

from typing import ClassVar, Self

from pydantic import Field, model_validator

from bidsssm.core.records import Label, OneOrMore
from bidsssm.derivation.regression_pattern import UngroupedSettings
from bidsssm.derivation.settings import Permutations, Role, TakesLockedModel

_OF_A_DERIVATION = (
    *("mask", "submask", "mask_threshold", "mask_coverage", "log", "centring", "robust"),
    *("bootstraps", "permutations", "harmonise", "remove_covariates", "reading_reference"),
)


class SurvivalSettings(TakesLockedModel, UngroupedSettings):
    combines_features: ClassVar[bool] = True

    time: OneOrMore[str] = Field(min_length=1, max_length=2)
    event: str
    event_label: OneOrMore[Label] = ()
    horizon: float | None = Field(None, gt=0)
    folds: int = Field(10, ge=2)
    repeats: int = Field(10, ge=1, le=1000)
    permutations: Permutations = 99

    def column_roles(self) -> list[tuple[str, Role]]:
        of_times = [(column, Role.TIME) for column in self.time]
        return [*super().column_roles(), *of_times, (self.event, Role.TRUTH)]

    def idle(self) -> dict[str, str]:
        return dict.fromkeys(_OF_A_DERIVATION if self.model else (), "on a locked `model`")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        columns = [column.casefold() for column in (*self.time, self.event)]
        if len(set(columns)) < len(columns):
            raise ValueError("`time` and `event` must name different columns")
        if set(columns) & set(map(str.casefold, self.covariates)):
            raise ValueError("the `time` and the `event` cannot be among the `covariates`")
        if self.group_column:
            raise ValueError("survival has no groups; choose its people with `derive_on`")
        return self
