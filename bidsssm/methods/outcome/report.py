"""The pattern of a number: predicted against observed, and what the regression used."""

import numpy as np

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.regression_pattern import RegressionDetails
from bidsssm.methods.outcome.settings import OutcomeSettings
from bidsssm.model.schema import Prediction
from bidsssm.report.parts import Chart, Panel, ReportPart, ResultTable
from bidsssm.report.sections.common import framed
from bidsssm.report.sections.regression_sections import regression_findings, regression_part
from bidsssm.report.wording import joined, with_interval
from bidsssm.validation.performance import HELD_OUT, PROSPECTIVE


def describe(result: AnalysisResult[RegressionDetails], settings: OutcomeSettings) -> ReportPart:
    cohort, name = result.cohort, settings.outcome
    frame = result.scores[["participant_id", "session_id", "observed", "predicted"]].assign(
        set=np.where(cohort.deriving, HELD_OUT, PROSPECTIVE)
    )
    frame = frame[cohort.deriving | cohort.independent].dropna().sort_values("set", kind="stable")
    caption = (
        "Each point is a person, and the dashed line is a perfect prediction. Predictions lie "
        "nearer to the mean than the truth does, so a difference is on average negative at high "
        "values and positive at low ones."
    )
    table = ResultTable("predictions", "Predictions", caption, frame, shown=0)
    panel = Panel(
        "points",
        table,
        "observed",
        "predicted",
        f"Observed {name}",
        f"Predicted {name}",
        by="set",
        diagonal=True,
    )
    chosen = joined(f"{key} = {' or '.join(own)}" for key, own in settings.derive_on.items())
    summary = [
        f"{who}, predictions {_agreement(own, name)}, and the mean absolute error is {own.mae:.3g} "
        f"({own.mae_interval[0]:.3g} to "
        f"{own.mae_interval[1]:.3g})."
        for who, own in (
            ("Held out", result.model.performance.held_out),
            (
                f"In the people outside {chosen}" if chosen else "In other people",
                result.model.performance.prospective,
            ),
        )
        if isinstance(own, Prediction) and not result.model.sites.confounded
    ]
    findings = regression_findings(
        result, settings, Chart("Predicted against observed", caption, (panel,))
    ) + ReportPart(summary)
    covariates = f", beside {joined(cohort.covariates)}," if cohort.covariates else ""
    own = regression_part(
        result, settings, f"{name} was regressed{covariates} on the principal components"
    )
    return framed(result, settings, findings=findings, particular=own)


def _agreement(figures: Prediction, name: str) -> str:
    """The others' mean always correlates negatively with the person who is left out."""
    if figures.q2 <= 0 and figures.r <= 0:
        return "are no better than guessing the mean"
    return f"correlate with {name} at r = {with_interval(figures.r, figures.r_interval)}"
