"""The keys of the pattern that rises within people over their visits."""

from typing import ClassVar, Self

from pydantic import model_validator

from bidsssm.core.records import Keyword, Label, OneOrMore
from bidsssm.derivation.regression_pattern import RegressionSettings
from bidsssm.derivation.settings import PcNumbers, Role
from bidsssm.estimators.outcome.fitting import RegressionRuleName


class TrendSettings(RegressionSettings):
    smallest_group: ClassVar[int] = 5

    order: OneOrMore[Label] = ()
    """Session labels, from first to last. Give either this or `time`."""
    time: str | None = None
    """A column of dates or numbers. With dates, rates are per year."""
    case: OneOrMore[Label] = ()
    """With `control`, the two groups whose rates are compared."""
    control: OneOrMore[Label] = ()
    """The other group."""
    components: Keyword[RegressionRuleName] | PcNumbers = "variance"

    def column_roles(self) -> list[tuple[str, Role]]:
        roles = super().column_roles()
        return [*roles, (self.time, Role.TIME)] if self.time else roles

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.order) == bool(self.time):
            raise ValueError("a trend needs either the `order` of the sessions, or a `time` column")
        if self.order and not len(set(self.order)) == len(self.order) > 1:
            raise ValueError("`order` needs two or more different sessions")
        if self.covariates:
            raise ValueError("a trend compares people with themselves, so it takes no `covariates`")
        if bool(self.case) != bool(self.control) or (self.case and not self.group_column):
            raise ValueError("`group_column`, `case` and `control` go together")
        return self
