"""One person's sessions: the trajectory, the change a year, and whether it is more than noise."""

import numpy as np
import pandas as pd

from bidsssm.core.sites import device_key
from bidsssm.inputs.dates import DAYS_A_YEAR
from bidsssm.model.schema import FittedModel
from bidsssm.model.scoring import partly_in_sample
from bidsssm.model.verdicts import leading_z
from bidsssm.report.parts import Chart, Panel, ResultTable
from bidsssm.report.sections.performance_tables import limit_name

_FEWEST_DAYS = 90


def followed(model: FittedModel, sessions: pd.DataFrame) -> pd.DataFrame:
    """The `value` to follow, and its `change` from the first session that can be compared."""
    column = next((name for name in ("predicted", "z_adjusted", "z") if name in sessions), None)
    if column is None:
        return sessions.assign(value=np.nan, change=np.nan)
    value = sessions[column].astype(float)
    first, tainted = int(value.notna().argmax()), partly_in_sample(model, sessions)
    # Scanners differ by more than a year of disease does.
    scanners = sessions.reindex(columns=["scanner"])["scanner"].astype(object).fillna("")
    sites = scanners.map(device_key).to_numpy()
    comparable = (tainted == tainted[first]) & (
        (sites == sites[first])
        | (sites == "")
        | (sites[first] == "")
        | sessions.get("site", pd.Series(index=sessions.index)).notna().to_numpy()
    )
    return sessions.assign(value=value, change=(value - value.iloc[first]).where(comparable))


def change_sentence(model: FittedModel, sessions: pd.DataFrame) -> str | None:
    own = followed(model, sessions).dropna(subset="change")
    if len(own) < 2:
        return None
    what = "The prediction" if "predicted" in own else "z"
    change, first, last = own["change"].iloc[-1], *own["session_id"].iloc[[0, -1]]
    sentence = f"{what} changed by {change:+.2f} from {first} to {last}"
    days = (own["date"] - own["date"].min()).dt.days
    if days.notna().all() and days.max() >= _FEWEST_DAYS:
        sentence += f", at {np.polyfit(days / DAYS_A_YEAR, own['value'], 1)[0]:+.2f} a year"
    limit = getattr(model.reference, "retest_limit", None)
    if limit is None:
        return (
            f"{sentence}. The model has no repeated scans of controls, so it cannot say how much "
            "of that is noise."
        )
    side = "more than" if abs(change) > limit else "within"
    return f"{sentence}. That is {side} the test-retest noise of ±{limit:g}."


def sessions_table(model: FittedModel, sessions: pd.DataFrame, ordered: bool) -> ResultTable:
    own = followed(model, sessions)
    frame = own.filter(
        regex=r"^(session_id|scan_date|status|verdict|z|z_lower|z_upper|z_adjusted|predicted|probability.*|decision)$"
    )
    frame = frame[sorted(frame.columns, key=lambda name: name not in ("session_id", "scan_date"))]
    if ordered and own["value"].notna().any():
        frame = frame.assign(change=own["change"])
    description = (
        "Every session scored with this model. A change is from the first, where the two can be "
        "compared."
    )
    return ResultTable("sessions", "Sessions", description, frame)


def trajectory(results: list[tuple[FittedModel, pd.DataFrame]]) -> Chart | None:
    """Of the models that give a z, against the dates if every session has one."""
    parts = [followed(model, own).assign(model=model.name) for model, own in results if "z" in own]
    if not parts or len(frame := pd.concat(parts).dropna(subset="value")) <= len(parts):
        return None
    is_dated = bool(frame["date"].notna().all())
    lead = next(model for model, own in results if "z" in own)
    limit = leading_z(lead, parts[0])[1].dropna()
    panel = Panel(
        "paths",
        ResultTable("", "", "", frame, 0),
        "date" if is_dated else "session_id",
        "value",
        "" if is_dated else "Session",
        "z",
        by="model",
        path="model",
        y_lines={limit_name(lead): float(limit.iloc[-1])} if len(limit) else {},
    )
    return Chart(
        "Follow-up",
        "z at each session, adjusted where the model has covariates.",
        (panel,),
        is_low=True,
    )
