"""The figures of a time to an event: Kaplan-Meier curves, and the calibration of the risks."""

import numpy as np
import pandas as pd

from bidsssm.estimators.event_times.kaplan_meier import kaplan_meier
from bidsssm.estimators.types import Bools, Floats
from bidsssm.methods.survival.prognostics import TimeToEvent
from bidsssm.methods.survival.risks import round_times
from bidsssm.report.look import HIGHER, LOWER, MUTED
from bidsssm.report.parts import Chart, ForestPanel, PointPanel, ResultTable, SurvivalPanel
from bidsssm.report.themes import CALIBRATION, Theme

_LEAST_SHARE = 0.15  # of the people, on either side of the limit
_MOST_TICKS = 8
_CURVES = Theme(3, "Time to the event")
_HAZARDS = Theme(6.8, "Hazard ratios")
_COLOURS = {2: (LOWER, HIGHER), 3: (LOWER, MUTED, HIGHER)}


def survival_chart(study: TimeToEvent, limits: Floats | None) -> Chart:
    """`limits` has each person's upper limit of normal, if the pattern has one."""
    follow_up = study.followed.follow_up
    groups, how = _groups(study.followed.z, limits)
    ticks = _ticks(float(np.abs(follow_up).max()), study.prognosis.unit)
    curves = []
    counts = []
    for name, members in groups.items():
        curve = pd.DataFrame(kaplan_meier(follow_up[members])._asdict())
        curves.append(curve.rename(columns={"times": "time"}).assign(group=name))
        at_risk = (np.abs(follow_up[members]) >= ticks[:, np.newaxis]).sum(axis=1)
        counts.append(pd.DataFrame({"group": name, "time": ticks, "at_risk": at_risk}))
    caption = (
        f"The share who are free of the event, with its 95% interval. People are split {how}, and "
        "not at a cut-off that suits the outcome."
    )
    unit = study.prognosis.unit
    colours = {}
    if len(groups) in _COLOURS:
        colours = dict(zip(groups, _COLOURS[len(groups)], strict=True))
    panel = SurvivalPanel(
        ResultTable("survival", "Kaplan-Meier curves", caption, pd.concat(curves), shown=0),
        "time",
        "survival",
        f"{unit.capitalize() or 'Time'} since the scan",
        f"Free of {study.prognosis.event}",
        by="group",
        colours=colours,
        note=f"{study.prognosis.events} events in {study.prognosis.people} people",
        band=("lower", "upper"),
        at_risk=ResultTable("atrisk", "Numbers at risk", "At each time.", pd.concat(counts), 0),
    )
    return Chart("Kaplan-Meier curves", caption, (panel,), theme=_CURVES)


def _groups(z: Floats, limits: Floats | None) -> tuple[dict[str, Bools], str]:
    """Also gives the words that complete "split ..."."""
    if limits is not None and _LEAST_SHARE <= (z > limits).mean() <= 1 - _LEAST_SHARE:
        sides = {"z within the limit": z <= limits, "z above the limit": z > limits}
        return sides, "at the upper limit of normal"
    low, high = np.quantile(z, (1 / 3, 2 / 3))
    thirds = {
        "lowest third of z": z <= low,
        "middle third": (z > low) & (z <= high),
        "highest third": z > high,
    }
    filled = {name: members for name, members in thirds.items() if members.any()}
    return filled, f"into thirds, at z = {low:z.2f} and {high:z.2f}"


def _ticks(longest: float, unit: str) -> Floats:
    steps = round_times(longest, unit)
    step = steps[steps >= min(longest / _MOST_TICKS, steps[-1])][0]
    return np.arange(0, longest + 1e-9, step).round(6)


def hazards_chart(table: ResultTable) -> Chart:
    panel = ForestPanel(
        table, "hazard_ratio", "term", "Hazard ratio", "", x_range=("lower", "upper"), is_ratio=True
    )
    return Chart("Hazard ratios", table.description, (panel,), theme=_HAZARDS)


def calibration_chart(study: TimeToEvent) -> Chart:
    caption = (
        f"The predicted risk within {study.prognosis.period}, from Cox models that left each "
        "person out, against the Kaplan-Meier estimate with its 95% interval. People are in groups "
        "of equal size by their predicted risk, and the dashed line is a perfect prediction."
    )
    table = ResultTable("calibration", "Calibration", caption, study.risks.calibration, shown=0)
    panel = PointPanel(
        table,
        "predicted",
        "observed",
        "Predicted risk",
        "Observed risk",
        diagonal=True,
        y_range=("lower", "upper"),
    )
    return Chart("Calibration at the horizon", caption, (panel,), theme=CALIBRATION)
