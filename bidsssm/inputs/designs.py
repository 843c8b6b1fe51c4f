"""Who plays which role in an analysis. This has the usual design: groups, by their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import NO_GROUP, scan_names
from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.reasons import Reason, reason
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.types import Bools, Ints
from bidsssm.inputs.identifiers import Key, without_prefix
from bidsssm.inputs.tables.facts import Facts, has_label
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.timeline import Timeline

_RARE_LABEL = 2


@dataclass(frozen=True)
class Roster:
    """`scans` is that of a `Cohort`, with a column `eligible` for those within `derive_on`."""

    scans: pd.DataFrame
    left_out: dict[str, Reason] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    time_is_dates: bool = False
    time_unit: str = ""


def by_groups(
    settings: AnalysisSettings, keys: list[Key], facts: Facts, timeline: Timeline
) -> Roster:
    """Each person's earliest eligible scan in each group counts."""
    problems = Problems()
    with problems.collect():
        scans = ungrouped_scans(settings, keys, facts)
    if settings.group_column:
        with problems.collect():
            groups, labels = groups_of(settings, settings.group_column, keys, facts)
    problems.raise_any()
    if settings.group_column:
        scans = scans.assign(group=groups, label=labels)
    preferred = scans.sort_values("eligible", ascending=False, kind="stable")
    is_first = ~preferred.duplicated(["participant_id", "label"]).sort_index()
    scans = with_roles(scans, (is_first & (scans["label"] != NO_GROUP)).to_numpy())
    check_earliest(scans, timeline)
    left_out = without_a_group(scans) if settings.group_column else {}
    return Roster(scans, left_out, notes_on_repeats(scans))


def ungrouped_scans(settings: AnalysisSettings, keys: list[Key], facts: Facts) -> pd.DataFrame:
    """What every design starts from: everyone in one group, and who is `eligible` to derive."""
    eligible = np.ones(len(keys), dtype=bool)
    problems = Problems()
    for column, values in settings.derive_on.items():
        with problems.collect():
            cells, known = _column(facts, column, keys)
            eligible &= has_label(cells, values, column, known)
    problems.raise_any()
    scans = pd.DataFrame(keys, columns=["participant_id", "session_id"])
    return scans.assign(
        person=scans["participant_id"],
        group=pd.Series(np.nan, index=scans.index, dtype=object),
        label=0,
        eligible=eligible,
        value=np.nan,
        visit=0,
    )


def with_roles(scans: pd.DataFrame, counted: Bools) -> pd.DataFrame:
    role = np.where(counted & scans["eligible"], "derivation", "prospective")
    return scans.assign(counted=counted, role=role)


def check_earliest(scans: pd.DataFrame, timeline: Timeline) -> None:
    """Where the earliest of several scans derives, it must be known which that is."""
    rivals = scans[scans["eligible"] & (scans["label"] != NO_GROUP)]
    rivals = rivals[rivals.duplicated(["participant_id", "label"], keep=False)]
    for (person, _), sessions in rivals.groupby(["participant_id", "label"])["session_id"]:
        if not timeline.knows([(str(person), session) for session in sessions], first_only=True):
            cause = f"the earliest scan derives, and the order of {listing(sessions)} is unknown"
            remedy = (
                "Give the labels in their order with --session-order, write every scan_date "
                "as 2024-03-31, or choose the scan with --derive-on session_id=LABEL."
            )
            raise refusal(person, cause, remedy, ExitCode.USAGE)


def _column(facts: Facts, column: str, keys: Sequence[Key]) -> tuple[pd.Series, list[str]]:
    """Its cells, and the labels that occur in them."""
    facts.check_matches(column, keys)
    cells = facts.text(column, keys)
    return cells, sorted(set(cells.dropna()))


def groups_of(
    settings: AnalysisSettings, column: str, keys: list[Key], facts: Facts
) -> tuple["pd.Series[Any]", Ints]:
    """Each scan's label as the study spells it, and the number of its group."""
    cells, known = _column(facts, column, keys)
    groups = cells.copy()
    if header_key(column) == "sessionid":
        groups = cells.map(lambda cell: without_prefix("ses", cell), "ignore")
    numbers = np.full(len(keys), NO_GROUP)
    problems = Problems()
    for number, pooled in enumerate(settings.groups().values()):
        for label in pooled:
            with problems.collect():
                has_it = has_label(cells, (label,), column, known)
                if (numbers[has_it] != NO_GROUP).any():
                    raise refusal(
                        f"label '{label}'", "is given twice", "Remove one.", ExitCode.USAGE
                    )
                groups = groups.mask(has_it, label)
                numbers[has_it] = number
    problems.raise_any()
    return groups, numbers


def without_a_group(scans: pd.DataFrame) -> dict[str, Reason]:
    left_out = dict.fromkeys(scan_names(scans[scans["group"].isna()]), reason("no_label"))
    outside = scans[scans["eligible"] & scans["group"].notna() & (scans["label"] == NO_GROUP)]
    # A label that so few have is more often a slip than another diagnosis.
    for label, members in outside.groupby("group"):
        if len(members) <= _RARE_LABEL:
            left_out |= dict.fromkeys(scan_names(members), reason("rare_label", label=label))
    return left_out


def notes_on_repeats(scans: pd.DataFrame) -> list[str]:
    repeats = scans[scans["eligible"] & ~scans["counted"] & (scans["label"] != NO_GROUP)]
    deriving = scans[scans["role"] == "derivation"]
    used = deriving[deriving["participant_id"].isin(repeats["participant_id"])]
    if used.empty:
        return []
    return [
        f"{used['participant_id'].nunique()} people have several scans, and the earliest derives "
        f"({listing(sorted(set(used['session_id'])), 4)}). To choose, put session_id in "
        "`derive_on`."
    ]
