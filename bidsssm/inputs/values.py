"""Who counts where a number and not a group is the truth: an outcome, or the time of a visit."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import scan_names
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.estimators.types import Bools
from bidsssm.inputs.dates import DAYS_A_YEAR, certain, placeholders, read_dates
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.tables.facts import Facts, has_label
from bidsssm.inputs.timeline import against_their_labels

_FEWEST_LEVELS = 5
_FAR_INTERVAL = 5  # times the usual one, or that fraction of it
# Months among years, or a wrong decade, leave a gap between two sets of intervals.
_GAP_BETWEEN_UNITS, _RATIO_OF_UNITS = 4, 6
_FEWEST_IN_OTHER_UNITS = 3


def with_outcome(
    column: str, scans: pd.DataFrame, values: pd.Series
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Each person's earliest scan that has a value counts. Also gives who lacks one."""
    has, eligible = values.notna(), scans["eligible"]
    where, known = f"outcome '{column}'", values[has & eligible]
    people = scans["participant_id"][eligible].nunique()
    if 2 * (having := scans["participant_id"][has & eligible].nunique()) < people:
        cause = f"is mostly missing: only {having} of {people} people have it"
        raise refusal(
            where, cause, "Choose the people who have it with `derive_on`, or fill it in."
        )
    if known.nunique() == 1:
        raise refusal(
            where, f"is constant: everyone has {known.iloc[0]:g}", "Choose a column that varies."
        )
    if known.nunique() < _FEWEST_LEVELS:
        cause = f"has only {known.nunique()} levels ({listing(f'{v:g}' for v in np.unique(known))})"
        raise refusal(
            where, cause, "Treat them as groups, with `group_column`, `case` and `control`."
        )
    preferred = scans[has].sort_values("eligible", ascending=False, kind="stable")
    counted = scans.index.isin(preferred.drop_duplicates("participant_id").index)
    lacking = scans[eligible & ~scans["participant_id"].isin(scans["participant_id"][has])]
    return _with_roles(scans.assign(value=values), counted), dict.fromkeys(
        scan_names(lacking), f"no {column}; scored all the same"
    )


def with_visits(
    settings: Any, scans: pd.DataFrame, facts: Facts
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Every scan with a time counts, of those who have two. Dates become years since the first."""
    keys = list(zip(scans["participant_id"], scans["session_id"], strict=True))
    if settings.order:
        times = pd.Series(np.nan, scans.index)
        known = sorted(set(scans["session_id"]) - {""})
        for number, label in enumerate(settings.order):
            times[has_label(scans["session_id"], (label,), "session_id", known)] = number
    elif not holds_dates(settings.time, keys, facts):
        times = facts.numbers(settings.time, keys)
    else:
        times = _years(settings.time, keys, facts)
        times -= times.groupby(scans["person"]).transform("min")
        _check_order(settings.time, scans, times)
    usable = times.notna() & ~pd.concat([scans["person"], times], axis=1).duplicated()
    counted = usable & (usable.groupby([scans["person"], scans["eligible"]]).transform("sum") > 1)
    if (people := scans["person"][counted & scans["eligible"]].nunique()) < settings.smallest_group:
        cause = (
            f"needs {settings.smallest_group} people with two or more visits at different times, "
            f"and {people} have them"
        )
        raise refusal(
            "A trend", cause, "Check `order` or `time`, and that each visit has its own session."
        )
    visit = times.where(counted).groupby(scans["person"]).rank().fillna(1).astype(int) - 1
    scans = _with_roles(
        scans.assign(value=times, visit=visit, group=_groups(settings, keys, facts)),
        counted.to_numpy(),
    )
    alone = scans[
        scans["eligible"] & times.notna() & ~scans["person"].isin(scans["person"][counted])
    ]
    untimed = scans[scans["eligible"] & times.isna() & bool(settings.time)]
    repeated = scans[scans["eligible"] & times.notna() & ~usable]
    left_out = {
        "one visit only": alone,
        f"{settings.time} is missing or a placeholder": untimed,
        "another visit has the same time": repeated,
    }
    return scans, {
        name: f"{reason}; scored all the same"
        for reason, some in left_out.items()
        for name in scan_names(some)
    }


def _check_order(column: str, scans: pd.DataFrame, times: pd.Series) -> None:
    """One mistyped year can halve everyone's rate. Labels that most dates defy imply no order."""
    dated = scans.loc[times.dropna().sort_values(kind="stable").index]
    odd = against_their_labels(zip(dated["participant_id"], dated["session_id"], strict=True))
    if 0 < len(odd) < dated["participant_id"].nunique() / 4:
        cause = f"puts the sessions in another order than their labels do for {listing(odd)}"
        raise refusal(f"time '{column}'", cause, "Correct the dates, or the sessions' labels.")


def holds_dates(column: str, keys: list[Key], facts: Facts) -> bool:
    cells = facts.text(column, keys).dropna()
    is_compact = all(re.fullmatch(r"(19|20)\d\d[01]\d[0-3]\d", cell) for cell in cells)
    return is_date_column(column) or is_compact or not facts.is_numeric(column)


def _with_roles(scans: pd.DataFrame, counted: Bools) -> pd.DataFrame:
    return scans.assign(
        counted=counted, role=np.where(counted & scans["eligible"], "derivation", "prospective")
    )


def _years(column: str, keys: list[Key], facts: Facts) -> pd.Series:
    """Whole days, in years. A date that only stands for an unknown one is missing."""
    cells = facts.text(column, keys).dropna()
    readings = read_dates(cells)
    where = f"time '{column}'"
    remedy = "Write all of its dates as 2024-03-31, or give numbers."
    if unread := sorted(cell for cell, one in readings.items() if not one):
        cause = f"has {listing(unread, 3)}, which is no date, or not written as the others are"
        raise refusal(where, cause, remedy)
    if unclear := sorted(cell for cell, one in readings.items() if not certain(one)):
        cause = f"has {listing(unclear, 3)}, and nothing shows which part is the day"
        raise refusal(where, cause, remedy)
    dates = {
        keys[row]: min(readings[cell].values())
        for row, cell in zip(cells.index, cells, strict=True)
    }
    days = {key: dates[key].toordinal() for key in dates.keys() - placeholders(dates)}
    return pd.Series([days.get(key, np.nan) for key in keys]) / DAYS_A_YEAR


def interval_notes(column: str, scans: pd.DataFrame, *, are_dates: bool) -> list[str]:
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
    short, long = intervals.iloc[:split], intervals.iloc[split:]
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


def _groups(settings: Any, keys: list[Key], facts: Facts) -> pd.Series:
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
