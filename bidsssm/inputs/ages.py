"""Each person's age at the scan, in the fixed forms in which tables and headers give it."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

from bidsssm.core.errors import InputError
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key

_OF_THE_SCAN = ("ageatscan", "agescan", "scanage", "ageatpet", "agepet", "ageatvisit")
# Each with the unit of its plain numbers.
_HEADERS = {
    f"{start}{joint}{unit}": unit
    for start in (*_OF_THE_SCAN, "age", "patientage")
    for joint in ("", "in")
    for unit in ("", "years", "yrs", "y", "months", "days")
}
_PER_YEAR = {
    **dict.fromkeys(("", "+", "y", "yr", "yrs", "year", "years"), 1),
    **dict.fromkeys(("m", "mo", "months"), 12),
    **dict.fromkeys(("w", "weeks"), 52),
    **dict.fromkeys(("d", "days"), 365),
}
_NUMBER = r"\d+(?:[.,]\d+)?"
_AGE = re.compile(rf"(?P<low>{_NUMBER})(?:\s*[-–]\s*(?P<high>{_NUMBER}))?\s*(?P<unit>\D*)")
_OLDEST = 125


def years_of(written: object, unit: str = "") -> float:
    """Of 67, 067Y, 18 months or 60-65. NaN for anything else, and for a code such as 0 or 999."""
    match = _AGE.fullmatch(str(written).strip().casefold())
    if not match or match["unit"] not in _PER_YEAR:
        return math.nan
    ends = [float(end.replace(",", ".")) for end in match.group("low", "high") if end]
    years = sum(ends) / len(ends) / _PER_YEAR[match["unit"] or unit]
    return years if 0 < years <= _OLDEST else math.nan


def ages_of(keys: Sequence[Key], facts: Facts) -> list[float]:
    """An age at the scan comes before any other. NaN where there is none."""
    columns = {re.sub(r"[()\[\]]", "", header_key(name)): name for name in facts.every_column}
    ages = [math.nan] * len(keys)
    for header in filter(columns.__contains__, _HEADERS):
        with suppress(InputError):  # nobody asked for this column
            stated = [
                years_of(cell, _HEADERS[header]) for cell in facts.text(columns[header], keys)
            ]
            ages = [new if math.isnan(old) else old for old, new in zip(ages, stated, strict=True)]
    return ages
