"""Who counts where the time of a visit is the truth."""

import re

import numpy as np
import pandas as pd

from bidsssm.core.cohort import scan_names
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.reasons import Reason, reason
from bidsssm.inputs.dates import DAYS_A_YEAR, certain, placeholders, read_dates
from bidsssm.inputs.designs import Roster, ungrouped_scans, with_roles
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.tables.facts import Facts, has_label
from bidsssm.inputs.timeline import Timeline, against_their_labels
from bidsssm.methods.trend.settings import TrendSettings

_FAR_INTERVAL = 5  # times the usual one, or that fraction of it
# Months among years, or a wrong decade, leave a gap between two sets of intervals.
_GAP_BETWEEN_UNITS = 4
_RATIO_OF_UNITS = 6
_FEWEST_IN_OTHER_UNITS = 3


def by_visits(settings: TrendSettings, keys: list[Key], facts: Facts, timeline: Timeline) -> Roster:
    """Every scan with a time counts, of those who have two. Dates become years since the first."""
    scans = ungrouped_scans(settings, keys, facts)
    person = scans["person"]
    are_dates = settings.time is not None and _holds_dates(settings.time, keys, facts)
    if settings.time is None:
        times = _places_in_order(settings.order, scans["session_id"])
    elif are_dates:
        times = _years(settings.time, keys, facts)
        times -= times.groupby(person).transform("min")
        _check_order(settings.time, scans, times)
    else:
        times = facts.numbers(settings.time, keys)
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
    notes = _interval_notes(settings.time, scans, are_dates=are_dates) if settings.time else []
    return Roster(scans, _left_out(settings.time, scans, is_usable), notes, are_dates)


def _places_in_order(order: tuple[str, ...], sessions: pd.Series) -> pd.Series:
    places = pd.Series(np.nan, sessions.index)
    known = sorted(set(sessions) - {""})
    for number, label in enumerate(order):
        places[has_label(sessions, (label,), "session_id", known)] = number
    return places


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


def _check_order(column: str, scans: pd.DataFrame, times: pd.Series) -> None:
    """One mistyped year can halve everyone's rate. Labels that most dates defy imply no order."""
    dated = scans.loc[times.dropna().sort_values(kind="stable").index]
    odd = against_their_labels(zip(dated["participant_id"], dated["session_id"], strict=True))
    if 0 < len(odd) < dated["participant_id"].nunique() / 4:
        cause = f"puts the sessions in another order than their labels do for {listing(odd)}"
        raise refusal(f"time '{column}'", cause, "Correct the dates, or the sessions' labels.")


def _holds_dates(column: str, keys: list[Key], facts: Facts) -> bool:
    cells = facts.text(column, keys).dropna()
    is_compact = all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", cell) for cell in cells)
    return is_date_column(column) or is_compact or not facts.is_numeric(column)


def _years(column: str, keys: list[Key], facts: Facts) -> pd.Series:
    """Whole days, in years. A date that only stands for an unknown one is missing."""
    cells = facts.text(column, keys).dropna()
    readings = read_dates(cells)
    where = f"time '{column}'"
    remedy = "Write all of its dates as 2024-03-31, or give numbers."
    unread = sorted(cell for cell, reading in readings.items() if not reading)
    if unread:
        cause = f"has {listing(unread, 3)}, which is no date, or not written as the others are"
        raise refusal(where, cause, remedy)
    unclear = sorted(cell for cell, reading in readings.items() if not certain(reading))
    if unclear:
        cause = f"has {listing(unclear, 3)}, and nothing shows which part is the day"
        raise refusal(where, cause, remedy)
    dates = {
        keys[row]: min(readings[cell].values())
        for row, cell in zip(cells.index, cells, strict=True)
    }
    days = {key: dates[key].toordinal() for key in dates.keys() - placeholders(dates)}
    return pd.Series([days.get(key, np.nan) for key in keys]) / DAYS_A_YEAR


def _interval_notes(column: str, scans: pd.DataFrame, *, are_dates: bool) -> list[str]:
    """Name the people whose visits are far closer together or further apart than the rest.

    A few long intervals outweigh all others in a trend, so a set that stands apart stops it.
    """
    times = scans[scans["counted"]].groupby("participant_id")["value"]
    intervals = ((times.max() - times.min()) / (times.count() - 1)).dropna().sort_values()
    unit = " years" if are_dates else ""

    def named(some: pd.Series) -> str:
        return listing(f"{person} ({value:.3g}{unit})" for person, value in some.items())

    steps = intervals.to_numpy()[1:] / intervals.to_numpy()[:-1]
    split = int(steps.argmax()) + 1
    short = intervals.iloc[:split]
    long = intervals.iloc[split:]
    is_apart = steps.max() >= _GAP_BETWEEN_UNITS
    is_apart &= long.median() >= _RATIO_OF_UNITS * short.median()
    # A few visits that came soon after the last do no harm, and dates have no units to mix.
    is_harmful = len(long) < len(short) if are_dates else len(short) >= _FEWEST_IN_OTHER_UNITS
    if is_apart and is_harmful:
        odd, usual = sorted((long, short), key=len)
        cause = (
            f"puts most people's visits about {usual.median():.3g}{unit} apart, and very "
            f"differently those of {named(odd)}"
        )
        check = "Check their dates" if are_dates else "Give everyone's times in one unit"
        remedy = f"{check}. If they are right, `exclude` these people, or use `order`."
        raise refusal(f"time '{column}'", cause, remedy)
    far = np.abs(np.log(intervals / intervals.median())) > np.log(_FAR_INTERVAL)
    if not far.any():
        return []
    return [
        f"Most people's visits are about {intervals.median():.3g}{unit} apart. Check the {column} "
        f"of {named(intervals[far])}."
    ]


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
