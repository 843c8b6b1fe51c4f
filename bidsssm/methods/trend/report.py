"""The pattern of a trend: each person's trajectory, and the rates of change."""

import pandas as pd

from bidsssm.core.errors import listing
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.settings import EVERYONE
from bidsssm.estimators.statistics import Estimate
from bidsssm.methods.trend.analysis import TrendDetails
from bidsssm.methods.trend.settings import TrendSettings
from bidsssm.report.parts import Block, Chart, PathPanel, ReportPart, ResultTable, section_of
from bidsssm.report.sections.common import framed
from bidsssm.report.sections.regression_sections import regression_findings, regression_part
from bidsssm.report.themes import TABLE_OF_A_METHOD
from bidsssm.report.wording import p_text


def describe(result: AnalysisResult[TrendDetails], settings: TrendSettings) -> ReportPart:
    findings = regression_findings(result, settings, _trajectories(result, settings))
    findings += _rates(result.details, _time_unit(result, settings))
    particular = regression_part(
        result,
        settings,
        "within each person, time was regressed on the principal components of their changes",
    )
    return framed(
        result, settings, findings=findings, particular=particular, compares_sessions=False
    )


def _time_unit(result: AnalysisResult[TrendDetails], settings: TrendSettings) -> str:
    if settings.order:
        return "visit"
    return "year" if result.cohort.time_is_dates else f"unit of {settings.time}"


def _trajectories(result: AnalysisResult[TrendDetails], settings: TrendSettings) -> Chart:
    cohort = result.cohort
    frame = result.scores[["participant_id", "session_id", "z"]].assign(
        time=cohort.scans["value"], group=cohort.scans["group"].astype(object).fillna(EVERYONE)
    )
    frame = frame[cohort.deriving].sort_values(["participant_id", "time"])
    caption = (
        "One line a person, from a pattern that was derived without them. z refers to everyone's "
        "first visit."
    )
    if settings.order:
        frame = frame.sort_values("time", kind="stable")
        x = "session_id"
        label = "Session"
    else:
        x = "time"
        label = "Years since the first visit" if cohort.time_is_dates else str(settings.time)
    table = ResultTable("trajectories", "Trajectories", caption, frame, shown=0)
    panel = PathPanel(table, x, "z", label, "z", by="group", path="participant_id")
    return Chart("Trajectories", caption, (panel,))


def _rate_text(rate: Estimate) -> str:
    """A rate a day needs more decimals than a rate a year."""
    return f"{rate.value:z.3g} ({rate.lower:z.3g} to {rate.upper:z.3g})"


def _rates(details: TrendDetails, unit: str) -> ReportPart:
    against = details.people.loc[details.people["rate"] <= 0, "participant_id"]
    rates = {name: _rate_text(rate) for name, rate in details.rates.items()}
    overall = rates.pop(EVERYONE)
    named = f" ({listing(against, 5)})" if len(against) else ""
    summary = [
        f"{len(against)} of {len(details.people)} people go against the trend{named}.",
        f"The held-out z changes by {overall} a {unit}.",
    ]
    rows = dict(details.rates)
    difference = details.difference
    if difference is not None:
        first, second = rates
        summary.append(
            f"The rate is {rates[second]} in {second} and {rates[first]} in {first}, a difference "
            f"of {_rate_text(difference)} (Welch's t-test, {p_text(difference.p)})."
        )
        rows[f"{second} less {first}"] = difference
    blocks: list[Block] = [
        ResultTable(
            "rates",
            "Rates of change",
            f"The mean change in held-out z a {unit}, with its 95% interval.",
            pd.DataFrame(rows.values(), pd.Index(rows, name="group"))
            .rename(columns={"value": "rate"})
            .reset_index(),
            manuscript=TABLE_OF_A_METHOD,
        ),
        ResultTable(
            "change",
            "Each person's rate",
            f"The least-squares slope of their held-out z, a {unit}.",
            details.people.sort_values("rate"),
            10,
        ),
    ]
    return ReportPart(summary) + section_of("Rates", blocks, is_main=True)
