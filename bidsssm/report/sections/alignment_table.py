"""How the scans were fitted to the cohort's mean image, and what that showed of the groups."""

from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import FIT_FIGURES, Cohort, RegistrationQc, scan_names
from bidsssm.core.features import TemplateRecipe
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.estimators.statistics import student_p
from bidsssm.model.registration_qc import fitted_sets
from bidsssm.outputs.naming import as_label
from bidsssm.report.parts import ReportPart, ResultTable, section_of

_UNLIKELY = 0.002
_MATERIAL_SHARE = 0.04


def alignment_part(result: AnalysisResult[Any]) -> ReportPart:
    cohort = result.cohort
    part = ReportPart()
    for used in result.model.used_recipes:
        if isinstance(used, TemplateRecipe) and used.realign and not used.realigns:
            warning = (
                "The scans were not realigned, as they share too little anatomy or are of fewer "
                "than five people. A misplaced or mirrored scan can then pass the checks."
            )
            part += ReportPart(warnings=[warning])
    for recipe, template, fits in fitted_sets(result.model.used_recipes, result.fit.data):
        if not template.count:
            continue
        frame = fits.figures[list(FIT_FIGURES)].set_axis(
            pd.Index(scan_names(cohort.scans), name="scan")
        )
        description = (
            "How alike each scan's detail is to the mean's; its side, which is about 1, or −1 in a "
            "mirror "
            "image; its resolution, anatomy included; the smoothing added, which is negative "
            "for sharpening; and how far it was "
            "moved."
        )
        if template.sides is None:
            description += (
                " These scans are too few or too symmetric for a mirror image to be told."
            )
        key = "alignment"
        if len(result.fit.data.fits) > 1:
            key += as_label(recipe.name).capitalize()
        table = ResultTable(
            key, "Alignment", description, frame.sort_values("likeness").reset_index(), 5
        )
        part += section_of("Alignment", [table]) + ReportPart(
            warnings=_unlike_resolution(cohort, fits)
        )
    return part


def _unlike_resolution(cohort: Cohort, fits: RegistrationQc) -> list[str]:
    if cohort.sites.told_by:
        return []
    widths = fits.figures["resolution_mm"].to_numpy()
    for label, group in enumerate(cohort.groups[1:], start=1):
        at = cohort.deriving & np.isin(cohort.labels, (0, label)) & np.isfinite(widths)
        case = cohort.labels[at] == label
        if min(case.sum(), (~case).sum()) < 3:
            continue
        cases = np.median(widths[at][case])
        controls = np.median(widths[at][~case])
        ranks = np.argsort(np.argsort(widths[at]))[:, np.newaxis].astype(float)
        if abs(cases / controls - 1) > _MATERIAL_SHARE and student_p(ranks, case)[0] < _UNLIKELY:
            return [
                f"The groups differ in measured resolution ({cases:.1f} mm in {group}, "
                f"{controls:.1f} mm in {cohort.groups[0]}), though no site is recorded. If they "
                "come from different scanners or reconstructions, the pattern may be of that: give "
                "a `site_column`."
            ]
    return []
