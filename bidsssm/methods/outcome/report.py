"""The pattern of a number: predicted against observed, and what the regression used."""

import numpy as np

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.regression_pattern import RegressionDetails
from bidsssm.methods.outcome.settings import OutcomeSettings
from bidsssm.model.schema import FittedModel, Prediction
from bidsssm.report.parts import Chart, PointPanel, ReportPart, ResultTable
from bidsssm.report.sections.common import framed
from bidsssm.report.sections.regression_sections import regression_findings, regression_part
from bidsssm.report.wording import joined, with_interval
from bidsssm.validation.performance import HELD_OUT, PROSPECTIVE


def describe(result: AnalysisResult[RegressionDetails], settings: OutcomeSettings) -> ReportPart:
    name = settings.outcome
    findings = regression_findings(result, settings, _predictions_chart(result, name))
    findings += ReportPart(_summary(result.model, settings))
    covariates = result.cohort.covariates
    beside = f", beside {joined(covariates)}," if covariates else ""
    particular = regression_part(
        result, settings, f"{name} was regressed{beside} on the principal components"
    )
    return framed(result, settings, findings=findings, particular=particular)


def _predictions_chart(result: AnalysisResult[RegressionDetails], name: str) -> Chart:
    cohort = result.cohort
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
    panel = PointPanel(
        table,
        "observed",
        "predicted",
        f"Observed {name}",
        f"Predicted {name}",
        by="set",
        diagonal=True,
    )
    return Chart("Predicted against observed", caption, (panel,))


def _summary(model: FittedModel, settings: OutcomeSettings) -> list[str]:
    if model.sites.confounded:
        return []
    chosen = joined(f"{key} = {' or '.join(values)}" for key, values in settings.derive_on.items())
    others = f"In the people outside {chosen}" if chosen else "In the validation cohort"
    sets = {
        "In cross-validation": model.performance.held_out,
        others: model.performance.prospective,
    }
    summary = []
    for who, figures in sets.items():
        if isinstance(figures, Prediction):
            lower, upper = figures.mae_interval
            summary.append(
                f"{who}, predictions {_agreement(figures, settings.outcome)}, and the mean "
                f"absolute error is {figures.mae:.3g} ({lower:.3g} to {upper:.3g})."
            )
    return summary


def _agreement(figures: Prediction, name: str) -> str:
    """Predictions that are all too high can correlate well, so r is given only beside Q²."""
    if figures.q2 <= 0:
        return f"are no better than guessing the mean (Q² = {figures.q2:z.2f})"
    correlation = with_interval(figures.r, figures.r_interval)
    return f"have a Q² of {figures.q2:.2f}, correlate with {name} at r = {correlation}"
