"""What a normal database holds."""

from typing import cast

import numpy as np
import pandas as pd

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.methods.norms.settings import NormsSettings
from bidsssm.model.stored_norms import Norms
from bidsssm.report.parts import (
    Block,
    BrainMap,
    Chart,
    Layer,
    PointPanel,
    ReportPart,
    ResultMap,
    ResultTable,
    section_of,
)
from bidsssm.report.sections.common import framed
from bidsssm.report.themes import CALIBRATION, Theme
from bidsssm.report.wording import joined

_MEAN = Theme(7.2, "The mean of the controls")
_SD = Theme(7.3, "The variation between controls")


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
    particular = section_of("The controls", [*_maps(result, norms), *_calibration(result)])
    return framed(
        result, settings, findings=findings, particular=particular, compares_sessions=False
    )


def _maps(result: AnalysisResult[None], norms: Norms) -> list[Block]:
    canvas = result.fit.data.canvas
    if canvas is None or norms.profile is None:
        return []
    usual = np.exp(norms.profile)
    mean = 100 * (usual / usual.mean() - 1)
    variation = 100 * (norms.sd if norms.is_log else norms.sd / usual)
    is_known = norms.sd > 0
    figures = [
        ("The controls' mean", "In percent above or below its own average.", mean, _MEAN),
        ("Variation between controls", "Their SD, in percent of their mean.", variation, _SD),
    ]
    blocks: list[Block] = []
    for title, caption, values, theme in figures:
        layer = Layer(ResultMap("", "", values), "%", is_known, label=f"{norms.count} controls")
        blocks.append(BrainMap(title, caption, canvas, result.cohort.in_mni, (layer,), theme=theme))
    return blocks


def _calibration(result: AnalysisResult[None]) -> list[Block]:
    p = np.sort(result.scores.loc[result.cohort.references, "abnormal_p"].dropna())
    if not len(p):
        return []
    frame = pd.DataFrame({"expected": (np.arange(len(p)) + 0.5) / len(p), "observed": p})
    caption = "The p of each control's reading against the others, and what chance would give."
    table = ResultTable("controlreadings", "Readings of the controls", caption, frame, 0)
    panel = PointPanel(table, "expected", "observed", "Expected p", "Observed p", diagonal=True)
    return [Chart("Readings of the controls", caption, (panel,), theme=CALIBRATION)]
