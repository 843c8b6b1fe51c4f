"""The keys of the pattern that predicts a number."""

from typing import ClassVar, Self

from pydantic import model_validator

from bidsssm.derivation.regression_pattern import RegressionSettings
from bidsssm.derivation.settings import Role


class OutcomeSettings(RegressionSettings):
    combines_features: ClassVar[bool] = True

    outcome: str
    """The numeric column to predict."""

    def column_roles(self) -> list[tuple[str, Role]]:
        return [*super().column_roles(), (self.outcome, Role.PREDICTED)]

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.outcome.casefold() in map(str.casefold, self.covariates):
            raise ValueError("the `outcome` cannot be among the `covariates`")
        if self.group_column:
            raise ValueError("an outcome has no groups; choose its people with `derive_on`")
        return self
