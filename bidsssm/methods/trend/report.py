"""The pattern of a trend: each person's trajectory, and the rates of change."""

from dataclasses import replace

import pandas as pd

from bidsssm.core.errors import listing
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.settings import EVERYONE
from bidsssm.methods.trend.analysis import TrendDetails
from bidsssm.methods.trend.settings import TrendSettings
from bidsssm.report.parts import Block, Chart, Panel, ReportPart, ResultTable, section_of
from bidsssm.report.sections.common import framed
from bidsssm.report.sections.regression_sections import regression_findings, regression_part
from bidsssm.report.wording import difference_text, p_text


def describe(result: AnalysisResult[TrendDetails], settings: TrendSettings) -> ReportPart:
    cohort, details = result.cohort, result.details
    unit = (
        "visit"
        if settings.order
        else "year"
        if cohort.time_is_dates
        else f"unit of {settings.time}"
    )
    frame = result.scores[["participant_id", "session_id", "z"]].assign(
        time=cohort.scans["value"], group=cohort.scans["group"].astype(object).fillna(EVERYONE)
    )
    frame = frame[cohort.deriving].sort_values(["participant_id", "time"])
    caption = (
        "One line a person, from a pattern that was derived without them. z refers to everyone's "
        "first visit."
    )
    table = ResultTable("trajectories", "Trajectories", caption, frame, shown=0)
    x, label = (
        ("session_id", "Session")
        if settings.order
        else ("time", "Years since the first visit" if cohort.time_is_dates else str(settings.time))
    )
    if settings.order:
        table = replace(table, frame=frame.sort_values("time", kind="stable"))
    panel = Panel("paths", table, x, "z", label, "z", by="group", path="participant_id")
    against = details.people.loc[details.people["rate"] <= 0, "participant_id"]
    # A rate a day needs more decimals than a rate a year.
    rates = {
        name: "{:z.3g} ({:z.3g} to {:z.3g})".format(*own[:3]) for name, own in details.rates.items()
    }
    summary = [
        f"{len(against)} of {len(details.people)} people go against the "
        f"trend{f' ({listing(against, 5)})' if len(against) else ''}. "
        f"The held-out z changes by {rates.pop(EVERYONE)} a {unit}."
    ]
    rows = dict(details.rates)
    if (difference := details.difference) is not None:
        first, second = rates
        summary.append(
            f"The rate is {rates[second]} in {second} and {rates[first]} in {first}, a difference "
            f"of {difference_text(difference)} (Welch's t-test, {p_text(difference.p)})."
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
        ),
        ResultTable(
            "change",
            "Each person's rate",
            f"The least-squares slope of their held-out z, a {unit}.",
            details.people.sort_values("rate"),
            10,
        ),
    ]
    findings = (
        regression_findings(result, settings, Chart("Trajectories", caption, (panel,)))
        + ReportPart(summary)
        + section_of("Rates", blocks, is_main=True)
    )
    own = regression_part(
        result,
        settings,
        "within each person, time was regressed on the principal components of their changes",
    )
    return framed(result, settings, findings=findings, particular=own, compares_sessions=False)
