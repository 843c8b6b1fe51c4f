"""The units and codes of covariates, which a new person's table must share with the model's."""

import re
from collections.abc import Iterable, Mapping

from bidsssm.core.cohort import category_of
from bidsssm.core.column_coding import ColumnCoding
from bidsssm.core.errors import Problems
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.visit_times import TIME_UNITS

_TIME_UNITS = TIME_UNITS | {"a": "years", "y": "years", "d": "days"}
_SHORT_FORMS = {"m": "male", "man": "male", "f": "female", "woman": "female"}


def codebook_of(columns: Iterable[str], facts: Facts) -> dict[str, ColumnCoding]:
    """Of those whose sidecar gives units, or the meanings of numbers."""
    codebook = {}
    for column in filter(facts.holds, columns):
        notes = facts.notes(column)
        codes = [code for code in notes.meanings if isinstance(code, float)]
        meanings = {category_of(code): notes.meanings[code] for code in codes}
        if notes.units or meanings:
            codebook[column] = ColumnCoding(units=notes.units, meanings=meanings)
    return codebook


def check_codebook(model: str, codebook: Mapping[str, ColumnCoding], facts: Facts) -> None:
    """18 months would pass for 18 years, and a 2 for the other sex."""
    problems = Problems()
    for column, stated in codebook_of(codebook, facts).items():
        fitted = codebook[column]
        where = facts.source(column)
        if stated.units and fitted.units and _unit_key(stated.units) != _unit_key(fitted.units):
            cause = f"gives '{column}' in {stated.units}, and {model} takes it in {fitted.units}"
            problems.add(where, cause, "Convert the column, and correct `Units` in its sidecar.")
        for code in sorted(stated.meanings.keys() & fitted.meanings.keys()):
            here = stated.meanings[code]
            there = fitted.meanings[code]
            if _meaning_key(here) != _meaning_key(there):
                cause = f"has {code} in '{column}' for “{here}”, and {model} has it for “{there}”"
                problems.add(where, cause, "Code the column and its `Levels` as the model does.")
                break
    problems.raise_any()


def _plain(text: str) -> str:
    return re.sub(r"[\s.()^_]", "", text.casefold())


def _unit_key(units: str) -> str:
    return _TIME_UNITS.get(_plain(units), _plain(units))


def _meaning_key(meaning: str) -> str:
    return _SHORT_FORMS.get(_plain(meaning), _plain(meaning))
