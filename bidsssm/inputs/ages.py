"""Each person's age at the scan, in the fixed forms in which tables and headers give it."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import cast

import pandas as pd

from bidsssm.core.cohort import UNREADABLE_AGE
from bidsssm.core.errors import InputError
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.numerals import is_missing_number
from bidsssm.inputs.tables.table import Table

# A column holds the age if "age" is joined only to these words, which "onset" is not among.
_OF_THE_SCAN = "scan|pet|mri|imaging|visit|exam|study|session|acquisition|injection|fdg"
_OF_THE_PERSON = "patients?|subjects?|participants?|current|the|at|of|time|in"
_ROUGH = "baseline|bl|entry|enrol+ment|inclusion|screening|range|interview"
_WORDS = f"(?:{_OF_THE_SCAN}|{_OF_THE_PERSON}|{_ROUGH})*"
_AGE_WORD = "(?:age|âge|alter|edad|idade|età|leeftijd)"
_HEADER = re.compile(f"{_WORDS}{_AGE_WORD}{_WORDS}(?P<unit>years?|yrs?|y|a|months|weeks|days|)")
_PER_YEAR = {
    **dict.fromkeys(("", "+", "a", "y", "yo", "yr", "yrs", "year", "years"), 1),
    **dict.fromkeys(("m", "mo", "month", "months"), 12),
    **dict.fromkeys(("w", "week", "weeks"), 52),
    **dict.fromkeys(("d", "day", "days"), 365),
}
_NUMBER = r"\d+(?:[.,]\d+)?"
_AGE = re.compile(rf">?(?P<low>{_NUMBER})(?:\s*[-–]\s*(?P<high>{_NUMBER}))?\s*(?P<unit>\D*)")
_OLDEST = 125


def years_of(written: object, unit: str = "") -> float:
    """Of 67, 067Y, 18 months or 60-65. NaN for anything else, and for a code such as 0 or 999."""
    match = _AGE.fullmatch(str(written).strip().casefold())
    if not match or match["unit"] not in _PER_YEAR:
        return math.nan
    ends = [float(end.replace(",", ".")) for end in match.group("low", "high") if end]
    years = sum(ends) / len(ends) / _PER_YEAR[match["unit"] or unit]
    return years if 0 < years <= _OLDEST else math.nan


def _of_a_cell(cell: object, unit: str) -> float:
    if not isinstance(cell, str) or is_missing_number(cell):
        return math.nan
    years = years_of(cell, unit)
    return UNREADABLE_AGE if math.isnan(years) else years


def _of_a_column(column: str, unit: str, keys: Sequence[Key], facts: Facts) -> list[float]:
    """`unit` is in the column's name. A table's sidecar or a column of units overrules it."""

    def read(table: Table, rows: object) -> list[float]:
        stated = table.notes(column).units.strip().casefold()
        its_unit = stated if stated and stated in _PER_YEAR else unit
        cells = table.text(column)
        units = pd.Series(its_unit, cells.index)
        if of_each_row := table.find("age_unit") or table.find("age_units"):
            listed = table.text(of_each_row).fillna("").map(str.casefold)
            units = listed.where(listed.isin(_PER_YEAR.keys() - {""}), its_unit)
        return list(map(_of_a_cell, cells, units))

    return cast(list[float], facts.gather(column, keys, read))


def _age_columns(facts: Facts) -> Iterator[tuple[int, str, str]]:
    """Each with its rank, the most exact first, and the unit of its plain numbers."""
    for column in facts.every_column:
        header = re.sub(r"\W", "", header_key(column))
        if match := _HEADER.fullmatch(header):
            rank = 2 * bool(re.search(_ROUGH, header)) - bool(re.search(_OF_THE_SCAN, header))
            # The NIMH Data Archive counts months.
            yield rank, column, "months" if header == "interviewage" else match["unit"]


def ages_of(keys: Sequence[Key], facts: Facts) -> list[float]:
    """An age at the scan comes before any other. NaN where there is none, and `UNREADABLE_AGE`
    where there is only something that is no age."""
    ages = [math.nan] * len(keys)
    for _, column, unit in sorted(_age_columns(facts)):
        with suppress(InputError):  # nobody asked for this column
            stated = _of_a_column(column, unit, keys, facts)
            ages = [
                old if math.isfinite(old) or math.isnan(new) else new
                for old, new in zip(ages, stated, strict=True)
            ]
    return ages
