"""Performance by age, sex and site."""

from typing import Any

import pandas as pd

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.report.parts import ReportPart, section_of
from bidsssm.report.sections.performance_tables import performance_table
from bidsssm.validation.targets import TwoGroups


def subgroups_part(result: AnalysisResult[Any]) -> ReportPart:
    if not result.subgroups:
        return ReportPart()
    description = "Cross-validated results among each subgroup's own people."
    if isinstance(result.fit.target, TwoGroups):
        description = (
            "The derivation cohort's cross-validated z and the validation cohort's z together. "
            "Sensitivity and specificity are at the upper limit of normal."
        )
    rows = {f"{kind} {name}": figures for kind, name, figures in result.subgroups}
    table = performance_table("bysubgroup", "By subgroup", description, rows, "subgroup")
    kinds = pd.unique(pd.Series([each.kind for each in result.subgroups]))
    methods = f"Performance was also estimated by {' and by '.join(kinds)}."
    section = section_of("Performance by subgroup", [table], is_main=True)
    return section + ReportPart(methods=[methods])
