"""Who counts where the time of a visit is the truth."""

import numpy as np
import pandas as pd

from bidsssm.core.cohort import scan_names
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.reasons import Reason, reason
from bidsssm.inputs.designs import Roster, ungrouped_scans, with_roles
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts, has_label
from bidsssm.inputs.timeline import Timeline
from bidsssm.inputs.visit_times import interval_notes, visit_times
from bidsssm.methods.trend.settings import TrendSettings


def by_visits(settings: TrendSettings, keys: list[Key], facts: Facts, timeline: Timeline) -> Roster:
    """Every scan with a time counts, of those who have two. Dates become years since the first."""
    scans = ungrouped_scans(settings, keys, facts)
    person = scans["person"]
    times, are_dates = visit_times(settings.order, settings.time, scans, keys, facts)
    is_usable = times.notna() & ~pd.concat([person, times], axis=1).duplicated()
    counted = is_usable & (is_usable.groupby([person, scans["eligible"]]).transform("sum") > 1)
    people = person[counted & scans["eligible"]].nunique()
    if people < settings.smallest_group:
        cause = (
            f"needs {settings.smallest_group} people with two or more visits at different times, "
            f"and {people} have them"
        )
        remedy = "Check `order` or `time`, and that each visit has its own session."
        raise refusal("A trend", cause, remedy)
    visit = times.where(counted).groupby(person).rank().fillna(1).astype(int) - 1
    scans = scans.assign(value=times, visit=visit, group=_groups(settings, keys, facts))
    scans = with_roles(scans, counted.to_numpy())
    notes = interval_notes(settings.time, scans, are_dates=are_dates) if settings.time else []
    return Roster(scans, _left_out(settings.time, scans, is_usable), notes, are_dates)


def _left_out(column: str | None, scans: pd.DataFrame, is_usable: pd.Series) -> dict[str, Reason]:
    has_time = scans["value"].notna()
    has_visits = scans["person"].isin(scans.loc[scans["counted"], "person"])
    by_reason = {
        reason("one_visit"): has_time & ~has_visits,
        reason("no_time", column=column): ~has_time & bool(column),
        reason("same_time"): has_time & ~is_usable,
    }
    left_out: dict[str, Reason] = {}
    for why, applies in by_reason.items():
        left_out |= dict.fromkeys(scan_names(scans[scans["eligible"] & applies]), why)
    return left_out


def _groups(settings: TrendSettings, keys: list[Key], facts: Facts) -> pd.Series:
    """The two groups whose rates are compared, controls first."""
    if not settings.group_column:
        return pd.Series(np.nan, range(len(keys)), dtype=object)
    cells = facts.text(settings.group_column, keys)
    known = sorted(set(cells.dropna()))
    if not settings.case and len(known) != 2:
        cause = (
            f"has {len(known)} labels ({listing(known)}), and the rates of two groups are compared"
        )
        raise refusal(
            f"column '{settings.group_column}'",
            cause,
            "Name them with `case` and `control`.",
            ExitCode.USAGE,
        )
    pooled = [settings.control, settings.case] if settings.case else [(label,) for label in known]
    codes = np.select(
        [has_label(cells, labels, settings.group_column, known) for labels in pooled], [0, 1], -1
    )
    return pd.Series(pd.Categorical.from_codes(codes.tolist(), pd.Index(map("+".join, pooled))))
