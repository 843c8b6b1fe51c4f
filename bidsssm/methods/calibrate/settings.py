"""The keys of an existing pattern at a new site."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from bidsssm.core.records import FileName, Keyword
from bidsssm.derivation.settings import Permutations, TwoGroupSettings
from bidsssm.model.privacy import FEWEST_PEOPLE


class CalibrateSettings(TwoGroupSettings):
    needs_both_groups: ClassVar[bool] = False
    learns_pattern: ClassVar[bool] = False

    model: FileName | None = None
    """A model file of one pattern, or a folder that holds just one."""
    weights: FileName | None = None
    """In place of a model, a pattern's image from other software."""
    mean_profile: FileName | None = None
    """That pattern's group mean profile."""
    mask: FileName | None = None
    """That pattern's mask."""
    orientation: Keyword[Literal["radiological", "neurological"]] | None = None
    """How those images are stored, if they [do not say](import.md#left-and-right)."""
    permutations: Permutations = 1000
    """They test the pattern in the local people. 0 leaves it untested."""

    def fewest_people(self) -> list[int]:
        # A pattern image has no mean profile to fall back on, so the controls' own is stored.
        controls = FEWEST_PEOPLE if self.weights else self.smallest_group
        return [controls] if len(self.groups()) == 1 else [controls, 0]

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.model) == bool(self.weights):
            raise ValueError("give either `model` or `weights`")
        if self.model and (self.mean_profile or self.mask or self.orientation):
            raise ValueError(
                "`mean_profile`, `mask` and `orientation` go with `weights`; a model has its own"
            )
        if self.case and not self.control:
            raise ValueError("calibration needs `control`")
        if self.remove_covariates:
            raise ValueError(
                "`remove_covariates` would change the pattern, which calibration keeps"
            )
        return self
