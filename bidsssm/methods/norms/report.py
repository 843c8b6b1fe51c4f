"""What a normal database holds."""

from typing import cast

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.methods.norms.settings import NormsSettings
from bidsssm.model.stored_norms import Norms
from bidsssm.report.parts import ReportPart
from bidsssm.report.sections.common import framed
from bidsssm.report.wording import joined


def describe(result: AnalysisResult[None], settings: NormsSettings) -> ReportPart:
    model = result.model
    norms = cast(Norms, model.norms)
    ages = model.ages.get("")
    summary = f"{model.name} is a normal database of {norms.count} controls"
    if ages:
        summary += f", aged about {ages[0]:g} to {ages[1]:g}"
    if norms.levels:
        summary += f". It allows for {joined(name.strip() for name in norms.levels)}"
    findings = ReportPart([f"{summary}.", "It gives a reading of a scan, and no pattern's score."])
    return framed(
        result, settings, findings=findings, particular=ReportPart(), compares_sessions=False
    )
