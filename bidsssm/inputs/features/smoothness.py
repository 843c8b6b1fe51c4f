"""How smooth a scan is said to be, and what it lacks of a pattern's smoothing."""

import re
from dataclasses import dataclass
from typing import Self

from bidsssm.core.errors import refusal
from bidsssm.core.features import ImageRecipe, TemplateRecipe
from bidsssm.core.reasons import Reason, reason
from bidsssm.core.words import words_of
from bidsssm.inputs.files import with_ending
from bidsssm.inputs.scan_table import ScanFile

_SAME_WIDTH_MM = 0.5
USUAL_FWHM = 8.0  # the smoothing of native scans
_SMOOTHED = {"smooth", "smoothed", "smoothing", "presmoothed", "preprocsmooth", "fwhm"}
_NEGATIONS = {"no", "not", "non", "un", "without", "before"}


def width_of(written: str) -> float | None:
    """In mm. A BIDS label has no full stop, so it writes 7.5 as 7p5."""
    number = re.fullmatch(r"(\d+([.p]\d*)?) ?(mm)?", written)
    return float(number[1].replace("p", ".")) if number else None


def _says_smoothed(text: str) -> bool:
    words = words_of(text)
    return any(
        word in _SMOOTHED and _NEGATIONS.isdisjoint(words[max(0, at - 2) : at])
        for at, word in enumerate(words)
    )


@dataclass(frozen=True)
class Smoothness:
    fwhm: float | None  # None if nothing records it
    described_as_smoothed: bool

    @classmethod
    def of(cls, file: ScanFile) -> Self:
        sidecar = file.sidecar
        desc = file.entities.get("desc")
        described = any(_says_smoothed(str(text)) for text in (desc, sidecar.get("Description")))
        stated = sidecar.get("SmoothingFWHM", file.entities.get("fwhm"))
        if stated is None:
            untouched = desc == "preproc" and not described and file.pipeline == "petprep"
            return cls(0 if untouched else None, described)
        if isinstance(stated, list) and len(set(map(str, stated))) == 1:
            stated = stated[0]  # SPM gives a width for each axis
        if (fwhm := width_of(str(stated))) is None:
            cause = f"gives its smoothing as '{stated}'"
            raise refusal(
                with_ending(file.path, ".json"), cause, "Write SmoothingFWHM as one number, in mm."
            )
        return cls(fwhm, described)

    def lacking(self, recipe: ImageRecipe, *, is_native: bool = False) -> float:
        """Gaussian widths add in squares, so a smoothed scan gets only what it lacks."""
        if is_native:
            return max(0, _width_for_native(recipe) ** 2 - (self.fwhm or 0) ** 2) ** 0.5
        if self.fwhm is None and None in recipe.prior_fwhm:
            return recipe.smooth_fwhm
        already = _usual(recipe) if self.fwhm is None else self.fwhm
        return max(0, recipe.total_fwhm**2 - already**2) ** 0.5

    def fault(self, recipe: ImageRecipe) -> Reason | None:
        """Why the scan cannot be made as smooth as the pattern's scans, if it cannot."""
        if None in recipe.prior_fwhm:
            return None
        if self._would_be_smoothed_twice(recipe):
            return reason("would_be_smoothed_twice")
        widest = max([recipe.total_fwhm, *filter(None, recipe.prior_fwhm)])
        if (self.fwhm or 0) > widest + _SAME_WIDTH_MM:
            return reason("smoothed_too_much", fwhm=self.fwhm, widest=widest)
        return None

    def doubt(self, recipe: ImageRecipe) -> Reason | None:
        """What had to be assumed, or stays unequal."""
        is_recorded_in_model = None not in recipe.prior_fwhm
        if self.fwhm is None and is_recorded_in_model:
            return reason("smoothing_assumed", fwhm=_usual(recipe))
        if self.fwhm is None:
            return reason("smoothed_again") if self._would_be_smoothed_twice(recipe) else None
        if self.fwhm not in recipe.prior_fwhm and not is_recorded_in_model:
            return reason("models_smoothing_unknown", fwhm=max(self.fwhm, recipe.total_fwhm))
        is_known = recipe.total_fwhm > 0 or is_recorded_in_model
        if is_known and self.fwhm > recipe.total_fwhm + _SAME_WIDTH_MM:
            return reason("smoother_than_model", usual=recipe.total_fwhm)
        return None

    def _would_be_smoothed_twice(self, recipe: ImageRecipe) -> bool:
        return self.fwhm is None and self.described_as_smoothed and self.lacking(recipe) > 0


def _width_for_native(recipe: ImageRecipe) -> float:
    if recipe.total_fwhm or None not in recipe.prior_fwhm:
        return recipe.total_fwhm
    # Where the model's smoothing is not recorded, its measured resolution is matched later.
    is_measured = isinstance(recipe, TemplateRecipe) and recipe.template and recipe.template.widths
    return 0 if is_measured else USUAL_FWHM


def _usual(recipe: ImageRecipe) -> float:
    return next((fwhm or 0 for fwhm in recipe.prior_fwhm), 0)
