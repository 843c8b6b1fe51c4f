"""Who is in which arm of a trial, and when each of their visits was."""

import re

import numpy as np
import pandas as pd

from bidsssm.core.cohort import NO_GROUP, scan_names
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.reasons import Reason, reason
from bidsssm.inputs.dates import DAYS_A_YEAR
from bidsssm.inputs.designs import Roster, groups_of, ungrouped_scans, with_roles, without_a_group
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts, has_label
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.timeline import Timeline, days_of
from bidsssm.inputs.visit_times import interval_notes, starts_late, unit_of, visit_times
from bidsssm.methods.trial.settings import TrialSettings

_NEAR_THE_START = 0.25  # of the usual length of a follow-up
_GROUP_HEADERS = ("diagnosis", "dx", "group")


def by_arms(settings: TrialSettings, keys: list[Key], facts: Facts, timeline: Timeline) -> Roster:
    """Every scan with a time counts, also of those who came only once."""
    scans = _with_arms(settings, ungrouped_scans(settings, keys, facts), keys, facts)
    _check_selection(settings, scans, keys, facts)
    person = scans["person"]
    times, are_dates = visit_times(
        settings.order, settings.time, scans, keys, facts, may_be_negative=True
    )
    starts = _times_of_the_baseline(scans, times) if are_dates else pd.Series(np.nan, scans.index)
    times -= starts.fillna(0)
    years = _years_of_labels(settings.order) if settings.order else None
    if years:
        times = times.map(dict(enumerate(years)))
    is_in = scans["eligible"] & (scans["label"] != NO_GROUP)
    if not settings.control:
        _check_one_diagnosis(settings, scans[is_in & (scans["label"] == 0)], keys, facts)
    is_repeated = times.notna() & pd.concat([person, times], axis=1).duplicated()
    is_timed = times.notna() & ~is_repeated
    _check_visits(settings, person[is_in & is_timed])
    times = times.where(is_in & is_timed)
    is_relative = False
    knows_the_start = _counts_from_the_start(times, person)
    if not knows_the_start:
        times, is_relative = _since_the_first_visit(times, person)
    elif (baselines := _times_of_the_baseline(scans, times)).median() > 0:
        times -= baselines.fillna(baselines.median())  # no treatment acts before its baseline
    in_order = scans[times.notna()].iloc[np.argsort(times.dropna(), kind="stable")]
    is_late = starts_late(in_order).reindex(scans.index, fill_value=False)
    is_late &= is_relative or are_dates  # their clock would start at the wrong visit
    if starts.notna().any():
        is_late = starts.isna()
    counted = times.notna() & ~is_late
    whys = {
        reason("no_time", column=settings.time): ~is_timed & ~is_repeated & bool(settings.time),
        reason("same_time"): is_repeated,
        reason("no_baseline"): is_late,
    }
    left_out: dict[str, Reason] = without_a_group(scans) if settings.group_column else {}
    for why, applies in whys.items():
        left_out |= dict.fromkeys(scan_names(scans[is_in & applies]), why)
    visit = times.where(counted).groupby(person).rank().fillna(1).astype(int) - 1
    scans = with_roles(
        scans.assign(value=times, visit=visit, knows_the_start=knows_the_start), counted.to_numpy()
    )
    notes = _stray_labels(settings, scans)
    if settings.time is None:
        return Roster(scans, left_out, notes, time_unit="years" if years else "visits")
    notes += interval_notes(settings.time, scans, are_dates=are_dates)
    unit = "years" if are_dates else unit_of(settings.time, facts)
    return Roster(scans, left_out, notes, are_dates, unit)


def _stray_labels(settings: TrialSettings, scans: pd.DataFrame) -> list[str]:
    """Another arm, or one of these that was mistyped."""
    people = scans[scans["label"] == NO_GROUP].drop_duplicates("person")
    counts = people["group"].value_counts()
    if not settings.case or counts.empty:
        return []
    labels = listing(f"{label} ({count})" for label, count in counts.items())
    return [
        f"These values of {settings.group_column} are in neither arm, and do not count: {labels}."
    ]


def _times_of_the_baseline(scans: pd.DataFrame, times: pd.Series) -> pd.Series:
    """For each scan, that of its person's baseline, where a label says which visit that is."""
    is_early = scans["session_id"].map(lambda session: bool(session) and days_of(session) == 0)
    early = times.where(is_early)
    is_before_another = early < early.groupby(scans["person"]).transform("max")
    is_screening = scans["session_id"].isin(scans["session_id"][is_before_another])
    by_person = early.mask(is_screening).groupby(scans["person"])
    is_usual = by_person.max().notna().mean() >= 0.5
    return by_person.transform("max") if is_usual else pd.Series(np.nan, scans.index)


def _with_arms(
    settings: TrialSettings, scans: pd.DataFrame, keys: list[Key], facts: Facts
) -> pd.DataFrame:
    """A label in any of a person's rows holds for all of them."""
    column = settings.group_column
    if column is None:
        return scans
    groups, labels = groups_of(settings, column, keys, facts)
    if not settings.control:
        labels = np.where(labels == NO_GROUP, 0, labels)
    by_person = pd.Series(labels).where(groups.notna()).groupby(scans["person"])
    if len(crossing := scans["person"][by_person.transform("nunique") > 1]):
        cause = f"changes between the visits of {listing(crossing.unique())}"
        remedy = "Give each person the arm that they were assigned to, or `exclude` later visits."
        raise refusal(f"column '{column}'", cause, remedy)
    return scans.assign(
        group=groups.groupby(scans["person"]).transform("first"),
        label=by_person.transform("first").fillna(NO_GROUP).astype(int),
    )


def _check_selection(
    settings: TrialSettings, scans: pd.DataFrame, keys: list[Key], facts: Facts
) -> None:
    """To drop the visits after a diagnosis has changed would drop those who got worse."""
    for column, labels in settings.derive_on.items():
        cells = facts.text(column, keys)
        is_chosen = pd.Series(has_label(cells, labels, column, sorted(set(cells.dropna()))))
        chooses_sessions = is_chosen.groupby(scans["session_id"]).nunique().max() == 1
        changing = scans["person"][is_chosen.groupby(scans["person"]).transform("nunique") > 1]
        if len(changing) and not chooses_sessions:
            cause = f"would keep only some of the visits of {listing(changing.unique(), 4)}"
            remedy = (
                "Choose people by a column that all of their visits share, such as the diagnosis "
                "at the start. Leave out single scans with `exclude`."
            )
            raise refusal(f"`derive_on` column '{column}'", cause, remedy, ExitCode.USAGE)


def _check_one_diagnosis(
    settings: TrialSettings, patients: pd.DataFrame, keys: list[Key], facts: Facts
) -> None:
    """People who do not progress would make a trial of the patients look several times too big."""
    first_visits = patients.drop_duplicates("person").index
    chosen_by = set(map(header_key, settings.derive_on))
    for column in filter(facts.holds, [settings.group_column or "", *_GROUP_HEADERS]):
        counts = facts.text(column, keys)[first_visits].value_counts()
        if len(counts) > 1 and header_key(column) not in chosen_by:
            labels = listing(f"{label} ({count})" for label, count in counts.items())
            cause = f"would take people of several groups for its patients: {labels}"
            remedy = f"Name the patients' labels of '{column}' in `control`, or in `derive_on`."
            raise refusal("A trial", cause, remedy, ExitCode.USAGE)


def _check_visits(settings: TrialSettings, people: pd.Series) -> None:
    returning = int((people.value_counts() > 1).sum())
    if returning < settings.smallest_group:
        cause = (
            f"needs {settings.smallest_group} people with two or more visits at different times, "
            f"and {returning} have them"
        )
        remedy = "Check `order` or `time`, and that each visit has its own session."
        raise refusal("A trial", cause, remedy)


def _years_of_labels(order: tuple[str, ...]) -> list[float] | None:
    """Labels such as m06 and m24 state their times. Others are taken to be evenly spaced."""
    days = [days_of(label) for label in order]
    stated = [each for each in days if each is not None]
    if len(stated) == len(order) and all(np.diff(stated) > 0):
        return [each / DAYS_A_YEAR for each in stated]
    numbers = [re.search(r"\d+", label) for label in order]
    visits = [int(number[0]) for number in numbers if number]
    steps = set(np.diff(visits).tolist())
    if steps and not numbers[0] and visits[0] - 1 not in steps:  # a baseline is visit 0 or 1
        steps.add(visits[0])
    if len(order) > 2 and (any(stated) or len(steps) > 1):
        cause = f"takes visits to be evenly spaced, and {listing(order)} may not be"
        remedy = "Give each visit's time or date in a column, and name that in `time`."
        raise refusal("`order`", cause, remedy, ExitCode.USAGE)
    return None


def _counts_from_the_start(times: pd.Series, person: pd.Series) -> bool:
    """Whether most people's first scan is at about 0, or is a screening visit before it."""
    by_person = times.groupby(person)
    first = by_person.min().dropna()
    lengths = by_person.max().dropna() - first
    if first.median() <= 0:
        return bool(by_person.max().median() > 0)
    is_near = first.median() <= _NEAR_THE_START * lengths[lengths > 0].median()
    return bool(is_near and _usual_first(first) is None)


def _usual_first(first: pd.Series) -> float | None:
    usual = first.mode().iloc[0]
    return float(usual) if (first == usual).mean() >= 0.5 else None


def _since_the_first_visit(times: pd.Series, person: pd.Series) -> tuple[pd.Series, bool]:
    """Also gives whether they had to be counted from each person's first scan, as ages must be."""
    usual = _usual_first(times.groupby(person).min().dropna())
    if usual is None:
        return times - times.groupby(person).transform("min"), True
    return times - usual, False
