"""The keys of a trial whose endpoint is a locked pattern."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, Field, model_validator

from bidsssm.core.records import FileName, Label, OneOrMore
from bidsssm.derivation.settings import EVERYONE, AnalysisSettings, Role, TakesLockedModel

_OF_A_DERIVATION = ("robust", "harmonise", "remove_covariates", "reading_reference")


def _as_a_share(value: float) -> float:
    return value / 100 if value > 1 else value


def _is_a_power(power: float) -> float:
    if not 0.5 <= power < 1:
        raise ValueError("must be at least 0.5 and under 1")
    return power


Slowing = Annotated[float, Field(gt=0, le=100), AfterValidator(_as_a_share)]
Power = Annotated[float, AfterValidator(_as_a_share), AfterValidator(_is_a_power)]


class TrialSettings(TakesLockedModel, AnalysisSettings):
    smallest_group: ClassVar[int] = 5

    model: FileName
    """The model whose z is the endpoint."""
    order: OneOrMore[Label] = ()
    """Session labels, from first to last. Give either this or `time`."""
    time: str | None = None
    """A column of dates or numbers. With dates, rates are per year."""
    case: OneOrMore[Label] = ()
    """The treated arm. Without it, a trial is only sized."""
    control: OneOrMore[Label] = ()
    """The untreated arm."""
    healthy: OneOrMore[Label] = ()
    """The label of healthy people in `group_column`, whose own change no treatment can slow."""
    clinical: OneOrMore[str] = ()
    """Clinical scales, for which a trial is sized too."""
    slowing: OneOrMore[Slowing] = Field((0.25,), min_length=1)
    """The slowing that a trial is sized for, or several."""
    power: OneOrMore[Power] = Field((0.8,), min_length=1)
    """The power that a trial is sized for, or several."""
    visits: tuple[float, ...] = ()
    """The times of that trial's visits, in the unit of the rates. Default: as in these people."""

    def groups(self) -> dict[str, tuple[str, ...]]:
        """The untreated patients, then any treated ones, and then any healthy people."""
        others = {"+".join(labels): labels for labels in (self.case, self.healthy) if labels}
        return {"+".join(self.control) or EVERYONE: self.control} | others

    def column_roles(self) -> list[tuple[str, Role]]:
        roles = [*super().column_roles(), *((column, Role.CLINICAL) for column in self.clinical)]
        return [*roles, (self.time, Role.TIME)] if self.time else roles

    def idle(self) -> dict[str, str]:
        return dict.fromkeys(_OF_A_DERIVATION, "on a locked `model`")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.order) == bool(self.time):
            raise ValueError("a trial needs either the `order` of the sessions, or a `time` column")
        if self.order and not len(set(self.order)) == len(self.order) > 1:
            raise ValueError("`order` needs two or more different sessions")
        if self.case and not self.control:
            raise ValueError("`case` is the treated arm, and needs `control` for the other one")
        if self.group_column and not (self.control or self.healthy):
            raise ValueError(
                "`group_column` needs the untreated as `control`, and any treated as `case`"
            )
        if len(self.groups()) < 1 + bool(self.case) + bool(self.healthy):
            raise ValueError("a label may belong to one group only")
        if self.visits and (len(set(self.visits)) < 2 or max(self.visits) <= 0):
            raise ValueError("`visits` needs two or more different times, and one of them after 0")
        return self
