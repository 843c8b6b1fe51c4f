"""The keys of a normal database."""

from typing import ClassVar, Self

from pydantic import model_validator

from bidsssm.core.records import Label, OneOrMore
from bidsssm.derivation.norms import FEWEST_FOR_NORMS
from bidsssm.derivation.settings import AnalysisSettings, Masked


class NormsSettings(Masked, AnalysisSettings):
    smallest_group: ClassVar[int] = FEWEST_FOR_NORMS

    control: OneOrMore[Label] = ()
    """The controls' label, or several to pool."""

    def groups(self) -> dict[str, tuple[str, ...]]:
        return {"+".join(self.control) or "controls": self.control}

    def idle(self) -> dict[str, str]:
        return dict.fromkeys(("harmonise", "remove_covariates", "robust"), "without a pattern")

    @model_validator(mode="after")
    def _names_its_controls(self) -> Self:
        if self.group_column and not self.control:
            raise ValueError("`group_column` needs the `control` label")
        return self
