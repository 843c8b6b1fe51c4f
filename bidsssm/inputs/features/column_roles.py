"""Which columns of a table are measures. A column has one role, so the others never are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from bidsssm.core.cohort import SEX_HEADERS
from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.features import known_range
from bidsssm.core.words import words_of
from bidsssm.derivation.settings import AnalysisSettings, Role
from bidsssm.inputs.families import FAMILY_HEADERS
from bidsssm.inputs.freesurfer.subject_measures import ICV_NAMES
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.tables.facts import SITE_HEADERS
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.layout import header_key

_FEWEST_COUNTED = 15
_NUMBERS_SOMEONE = re.compile(
    r"(subject|subj|participant|patient|case|scan|image|study|record)(id|no|nr|num|number|code)"
)
_WORDS_FOR_A_SERIAL_NUMBER = {
    *("id", "rid", "eid", "uid", "loniuid", "imageuid", "mrn", "patno", "subject"),
    *("participant", "patient", "year", "date"),
}
_WORDS_FOR_A_PERSONS_FACT = {
    *SEX_HEADERS,
    *("weight", "height", "bmi", "dose", "education", "duration", "updrs"),
    *("icv", "tiv", "etiv"),
}
_WORDS_FOR_A_FOLLOW_UP = {
    *("time", "follow", "followup", "fu", "days", "weeks", "months", "years", "visit", "visits"),
    *("event", "status", "outcome", "censored", "survival", "death", "died", "dead", "alive"),
    *("conversion", "converted", "converter", "progression", "progressed", "last", "final", "end"),
}
_FROM_PANDAS = re.compile(r"index|(level|unnamed)\d+")  # an index that has become a column


@dataclass(frozen=True)
class OtherRoles:
    """What the analyses that use a table read its columns as, if not as measures."""

    columns: frozenset[str] = frozenset()  # as `header_key` spells them
    group_columns: frozenset[str] = frozenset()  # likewise
    measured_columns: frozenset[str] = frozenset()  # those that a classifier could well use
    is_a_profile: bool = False  # of one quantity, to which an age cannot belong
    has_follow_up: bool = False  # which the measures are to predict

    @classmethod
    def of(cls, analyses: Iterable[AnalysisSettings]) -> Self:
        analyses = list(analyses)
        roles = [pair for settings in analyses for pair in settings.column_roles()]
        return cls(
            columns=frozenset(header_key(column) for column, _ in roles),
            group_columns=frozenset(header_key(c) for c, role in roles if role is Role.TRUTH),
            measured_columns=frozenset(
                header_key(column)
                for settings in analyses
                for column in settings.columns_of(Role.COVARIATE, Role.CLINICAL)
            ),
            is_a_profile=any(settings.reads_a_table_as_a_profile for settings in analyses),
            has_follow_up=any(role is Role.TIME for _, role in roles),
        )

    def check_named(self, where: str, columns: Sequence[str]) -> None:
        if labels := [name for name in columns if header_key(name) in self.group_columns]:
            cause = f"has the groups themselves among its measures: {listing(labels)}"
            raise refusal(where, cause, "Take that out of `columns`.", ExitCode.USAGE)

    def measures_in(self, keyed: KeyedTable, divisor: str | None) -> tuple[list[str], list[str]]:
        """The columns that are measures where the user names none, and notes on the others."""
        taken = {*self.columns, *FAMILY_HEADERS, *SITE_HEADERS, header_key(divisor or "")}
        columns = [name for name in keyed.columns if header_key(name) not in taken]
        notes = []
        measured = [name for name in keyed.columns if header_key(name) in self.measured_columns]
        if measured and not self.is_a_profile:
            notes.append(
                "Covariates and clinical measures are no features unless `columns` names them: "
                f"{listing(measured)}."
            )
        if serial := [name for name in columns if _is_a_serial_number(keyed, name)]:
            notes.append(
                "These columns number the people or the scans, and are left out: "
                f"{listing(serial)}."
            )
        columns = [name for name in columns if name not in serial]
        later = [name for name in columns if _WORDS_FOR_A_FOLLOW_UP.intersection(words_of(name))]
        if self.has_follow_up and later:
            notes.append(
                "These columns seem to be of the follow-up, and are left out unless `columns` "
                f"names them: {listing(later)}."
            )
            columns = [name for name in columns if name not in later]
        if self.is_a_profile and (personal := _no_regions(keyed, columns)):
            notes.append(
                "These columns are no regions, and are left out unless `columns` names them: "
                f"{listing(personal)}."
            )
            columns = [name for name in columns if name not in personal]
        return columns, notes


def _no_regions(keyed: KeyedTable, columns: list[str]) -> list[str]:
    """Those that describe the person, and those with whole numbers among measurements."""
    of_codes = {name for name in columns if _holds_whole_numbers(keyed, name)}
    if 2 * len(of_codes) >= len(columns):  # then the regions themselves hold counts
        of_codes = set()
    return [
        name
        for name in columns
        if name in of_codes or _describes_the_person(name) or keyed.table.has_levels(name)
    ]


def _holds_whole_numbers(keyed: KeyedTable, column: str) -> bool:
    values = np.array(keyed.table.legible(column))
    values = values[~np.isnan(values)]
    return len(values) > 0 and not (values % 1).any()


def _describes_the_person(column: str) -> bool:
    """By a whole word of its header, as in `age_x` or `MMSE_bl`."""
    names = [header_key(column), *words_of(column)]
    is_a_scale = any(known_range(name) or name in _WORDS_FOR_A_PERSONS_FACT for name in names)
    return is_a_scale or is_date_column(column) or column in ICV_NAMES


def _is_a_serial_number(keyed: KeyedTable, column: str) -> bool:
    """Whether it has whole numbers that count the rows, or whose header says that they identify.

    Controls are often numbered first, so such a column would tell the groups apart.
    """
    values = np.array(keyed.table.legible(column))
    values = values[~np.isnan(values)]
    if not len(values):
        return False
    words = words_of(column)
    is_a_year = words[-1:] == ["year"] and values.min() > 1900 and values.max() < 2100
    if is_a_year or words[-1:] == ["id"]:  # with decimals too
        return True
    if (values % 1).any():
        return False
    is_distinct = len(set(values)) == len(values) >= _FEWEST_COUNTED
    if is_distinct and np.ptp(values) < 1.5 * len(values):
        return True
    if words and words[-1] in _WORDS_FOR_A_SERIAL_NUMBER:
        return True
    if any(form.fullmatch(header_key(column)) for form in (_NUMBERS_SOMEONE, _FROM_PANDAS)):
        return True
    identifiers = [re.sub(r"\D", "", person).lstrip("0") for person, _ in keyed.keys]
    return identifiers == [cell.lstrip("0") for cell in keyed.table.cells(column)]
