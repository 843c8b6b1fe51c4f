"""Whether the scans under one identifier can be of one person, by their sex, ages and dates."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import pandas as pd

from bidsssm.core.cohort import SEX_HEADERS
from bidsssm.core.errors import Problems
from bidsssm.inputs.dates import DAYS_A_YEAR
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import label_key
from bidsssm.inputs.timeline import Timeline

_TWO_SEXES = ({"f", "m"}, {0.0, 1.0}, {1.0, 2.0})
_SLACK_YEARS = 2  # ages are rounded, and not always taken on the day of the scan
_SLACK_MONTHS = 2
_CAPPED_AGE = 89  # de-identified data give no age above this one


@dataclass(frozen=True)
class StatedPerson:
    """What is stated of the person at one scan."""

    key: Key
    where: str  # in words for a message
    sex: str | float | None
    age: float

    @classmethod
    def of(cls, key: Key, facts: Mapping[Any, Any], where: str = "") -> "StatedPerson":
        stated = {
            header_key(str(name)): label_key(str(value))
            for name, value in facts.items()
            if pd.notna(value)
        }
        age = stated.get("age")
        return cls(
            key,
            f"{key[1] or 'the scan with no session'} {where}".strip(),
            next((stated[name] for name in SEX_HEADERS if name in stated), None),
            age if isinstance(age, float) else math.nan,
        )


def check_identities(scans: Iterable[StatedPerson], timeline: Timeline, remedy: str) -> None:
    by_person = defaultdict(list)
    for scan in scans:
        by_person[scan.key[0]].append(scan)
    problems = Problems()
    for person, visits in by_person.items():
        for first, second in combinations(visits, 2):
            if difference := _difference(first, second, timeline):
                cause = f"{first.where} and {second.where} cannot be of one person: {difference}"
                problems.add(person, cause, remedy)
                break
    problems.raise_any()


def header_warnings(key: Key, typed: Mapping[Any, Any], header: Mapping[Any, Any]) -> list[str]:
    """What the user typed wins, as anonymisers change headers. But it may be of another scan."""
    cause = _difference(StatedPerson.of(key, typed), StatedPerson.of(key, header), Timeline())
    if not cause:
        return []
    return [
        f"The given facts and the DICOM header of {' '.join(key).strip()} may be of two people: "
        f"{cause}. The given values are kept."
    ]


def _difference(first: StatedPerson, second: StatedPerson, timeline: Timeline) -> str:
    if {first.sex, second.sex} in _TWO_SEXES:
        return "they differ in sex"
    if _ages_disagree(first, second, timeline):
        return f"their ages, {first.age:g} and {second.age:g}, do not fit one year of birth"
    return ""


def _ages_disagree(first: StatedPerson, second: StatedPerson, timeline: Timeline) -> bool:
    aged = second.age - first.age
    # One age for all visits is the age at the first.
    if math.isnan(aged) or aged == 0:
        return False
    if first.key == second.key:
        return abs(aged) > _SLACK_YEARS
    keys = [first.key, second.key]
    if all(key in timeline.dates for key in keys):
        years = (timeline.dates[second.key] - timeline.dates[first.key]).days / DAYS_A_YEAR
        is_in_months = abs(aged - 12 * years) <= _SLACK_MONTHS
        is_capped = max(first.age, second.age) >= _CAPPED_AGE and 0 < aged / (years or 1) < 1
        return abs(aged - years) > _SLACK_YEARS and not is_in_months and not is_capped
    if timeline.knows(keys):
        got_older_by = aged if timeline.in_order(keys) == keys else -aged
        return got_older_by < -_SLACK_YEARS
    return False
