"""How smooth a scan is said to be, and what it lacks of a pattern's smoothing."""

import re
from dataclasses import dataclass
from typing import Self

from bidsssm.core.errors import refusal
from bidsssm.core.features import ImageRecipe, TemplateRecipe
from bidsssm.core.words import words_of
from bidsssm.inputs.datasets import Inputs, generator
from bidsssm.inputs.files import BidsFile, with_ending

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
    def of(cls, file: BidsFile, inputs: Inputs) -> Self:
        sidecar, desc = inputs.sidecar(file), file.entities.get("desc")
        described = any(_says_smoothed(str(text)) for text in (desc, sidecar.get("Description")))
        stated = sidecar.get("SmoothingFWHM", file.entities.get("fwhm"))
        if stated is None:
            untouched = desc == "preproc" and not described and generator(file.root) == "petprep"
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
            # Where the model's smoothing is not recorded, its measured resolution is matched later.
            is_measured = (
                isinstance(recipe, TemplateRecipe) and recipe.template and recipe.template.widths
            )
            wanted = recipe.total_fwhm or (
                USUAL_FWHM if None in recipe.prior_fwhm and not is_measured else 0
            )
            return max(0, wanted**2 - (self.fwhm or 0) ** 2) ** 0.5
        if self.fwhm is None and None in recipe.prior_fwhm:
            return recipe.smooth_fwhm
        already = _usual(recipe) if self.fwhm is None else self.fwhm
        return max(0, recipe.total_fwhm**2 - already**2) ** 0.5

    def fault(self, recipe: ImageRecipe) -> str:
        """Why the scan cannot be made as smooth as the pattern's scans; empty if it can."""
        if None in recipe.prior_fwhm:
            return ""
        if self.fwhm is None and self.described_as_smoothed and self.lacking(recipe):
            return (
                "is described as smoothed, with no SmoothingFWHM in its sidecar, and would be "
                "smoothed twice"
            )
        widest = max([recipe.total_fwhm, *filter(None, recipe.prior_fwhm)])
        if (self.fwhm or 0) > widest + _SAME_WIDTH_MM:
            return f"is smoothed to {self.fwhm:g} mm, and the pattern's scans to {widest:g} mm"
        return ""

    def doubt(self, recipe: ImageRecipe) -> str:
        """What had to be assumed, or stays unequal; empty if nothing."""
        if self.fwhm is None and None not in recipe.prior_fwhm:
            return (
                f"No SmoothingFWHM is recorded, so it is taken to be {_usual(recipe):g} mm, as in "
                "the pattern's scans"
            )
        if self.fwhm is None:
            twice = self.described_as_smoothed and self.lacking(recipe)
            return (
                (
                    "Smoothed here, though described as smoothed already (SmoothingFWHM in the "
                    "sidecar prevents that)"
                )
                if twice
                else ""
            )
        if self.fwhm not in recipe.prior_fwhm and None in recipe.prior_fwhm:
            final = max(self.fwhm, recipe.total_fwhm)
            return (
                f"Scored at {final:g} mm of smoothing, which may differ from the pattern's scans, "
                "as they have no SmoothingFWHM"
            )
        known = recipe.total_fwhm > 0 or None not in recipe.prior_fwhm
        smoother = known and self.fwhm > recipe.total_fwhm + _SAME_WIDTH_MM
        return f"Smoother than the pattern's {recipe.total_fwhm:g} mm" if smoother else ""


def _usual(recipe: ImageRecipe) -> float:
    return next((fwhm or 0 for fwhm in recipe.prior_fwhm), 0)
