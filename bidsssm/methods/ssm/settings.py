"""The keys of an SSM pattern. With one group alone, the pattern is one PC of that group."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from bidsssm.core.records import Keyword
from bidsssm.derivation.settings import (
    Bootstraps,
    CvSettings,
    Masked,
    PcNumbers,
    Permutations,
    Region,
    TwoGroupSettings,
)
from bidsssm.estimators.gram import Baseline
from bidsssm.estimators.ssm.fitting import PcaGroup, Rule, RuleName
from bidsssm.model.privacy import FEWEST_PEOPLE

CEREBELLUM = ("*cerebellum*",)


class SsmSettings(Masked, CvSettings, TwoGroupSettings):
    can_be_independent: ClassVar[bool] = True
    needs_both_groups: ClassVar[bool] = False
    paper: ClassVar[str] = "Spetsieris2011"

    components: Keyword[RuleName] | PcNumbers = "variance"
    """The [rule](methods.md#ssmpca) that selects the PCs, or their numbers."""
    pca_on: Keyword[PcaGroup] = "both"
    """The group that is decomposed. Both groups select the PCs."""
    log: bool = True
    """Take logarithms. Turn it off for signed values, such as QSM."""
    scaling: Keyword[Baseline] = "none"
    """The mean that each scan is first divided by."""
    centring: Keyword[Baseline] = "global"
    """The mean to subtract from each scan."""
    reference_region: Region = CEREBELLUM
    """An image, or names of regions."""
    reference_voxels: Keyword[Literal["all", "brightest"]] = "all"
    """`"brightest"` centres on the brightest tenth of each side of that region."""
    z_reference: Keyword[Literal["held-out", "derivation"]] = "held-out"
    """The controls' scores that z refers to. `"derivation"` is the published convention."""
    bootstraps: Bootstraps = 1000
    """The resamples that show which weights are stable. At least 20, or 0 for none."""
    permutations: Permutations = 1000
    sensitivity: bool = False
    """Add maps and tables that vary the mask, the rule and the transform."""

    @classmethod
    def conventions(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        conventions = super().conventions(given) | {
            "mask_threshold": 0.35,
            "mask_coverage": 1.0,
            "pca_on": "both",
            "log": True,
            "scaling": "none",
            "centring": "global",
            "reference_voxels": "brightest",
            "z_reference": "derivation",
        }
        if given.get("case") and given.get("control"):
            conventions |= {"components": "variance-strict", "sensitivity": True}
        return conventions

    def changes_since_format_2(self) -> list[str]:
        keeps_gain = self.scaling == "none" and (not self.log or self.centring == "none")
        return ["a global factor does not count toward half of the variance"] if keeps_gain else []

    @property
    def uses_reference(self) -> bool:
        return "reference" in (self.scaling, self.centring)

    @property
    def rule(self) -> Rule:
        """One group alone has no difference to select by, so it takes PC1 unless told."""
        alone = len(self.groups()) == 1
        return (1,) if alone and isinstance(self.components, str) else self.components

    @property
    def can_be_pooled(self) -> bool:
        """Into the difference of the groups' means, in which everyone weighs the same."""
        is_chosen_by_rule = isinstance(self.rule, str) and self.rule != "difference"
        return is_chosen_by_rule and self.pca_on == "both"

    @property
    def takes_the_papers_rule(self) -> bool:
        return self.rule == "variance" and self.pca_on == "both"

    @property
    def takes_signed_values(self) -> bool:
        return not self.log and self.scaling == "none"

    def fewest_people(self) -> list[int]:
        """The model stores the mean profile of those who are decomposed."""
        if len(self.groups()) == 1:
            return [FEWEST_PEOPLE]
        return [
            FEWEST_PEOPLE if self.pca_on == group else self.smallest_group
            for group in ("control", "case")
        ]

    def regions(self) -> list[str | tuple[str, ...]]:
        asked = self.uses_reference or self.reference_region != CEREBELLUM
        return [*super().regions(), self.reference_region] if asked else super().regions()

    def idle(self) -> dict[str, str]:
        idle = {"permutations": "with one group alone"} if len(self.groups()) == 1 else {}
        if not (self.uses_reference or self.sensitivity):
            idle["reference_region"] = 'unless `scaling` or `centring` is "reference"'
        if not (self.centring == "reference" or self.sensitivity):
            idle["reference_voxels"] = 'unless `centring` is "reference"'
        return idle

    @model_validator(mode="after")
    def _possible_for_one_group(self) -> Self:
        if len(self.groups()) == 2:
            return self
        one_number = not isinstance(self.components, str) and len(self.components) == 1
        if not one_number and self.components != "variance":
            raise ValueError("with one group alone, `components` is a single PC number")
        if self.sensitivity or self.pca_on != "both":
            raise ValueError("`sensitivity` and `pca_on` need both `case` and `control`")
        return self
