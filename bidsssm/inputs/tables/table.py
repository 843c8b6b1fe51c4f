"""A user's table. Cells stay text until a column is asked for, so unused faults do no harm."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm.core.errors import ExitCode, InputError, listing, refusal, suggestion
from bidsssm.inputs.tables import numerals
from bidsssm.inputs.tables.layout import Layout, header_key, read_layout
from bidsssm.inputs.tables.sidecar import ColumnNotes, column_notes, read_sidecar

_SYNONYMS = {"female": "f", "male": "m"}  # as in BIDS


def read_table(path: Path, *, header_has: Collection[str] = ()) -> "Table":
    """Read a TSV, CSV or xlsx file. The header is the row with any name in `header_has`."""
    return Table(path, read_layout(path, header_has))


class Table:
    def __init__(self, path: Path, layout: Layout) -> None:
        self.path = path
        self.lines = layout.lines
        self._layout = layout
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(layout.header):
            if name:
                self._places[header_key(name)].append(place)
        self.columns = list(dict.fromkeys(filter(None, layout.header)))
        self._by_place = list(zip(*layout.rows, strict=True)) or [()] * len(layout.header)
        self._plain: dict[str, list[float] | None] = {}

    def find(self, name: str) -> str | None:
        """The header as the file spells it, whatever its letter case and word separators."""
        names = [self._layout.header[place] for place in self._places.get(header_key(name), ())]
        return name if name in names else next(iter(names), None)

    def cells(self, column: str) -> list[str]:
        """The column as written, but for surrounding spaces."""
        places = self._places.get(header_key(column))
        if not places:
            cause = f"has no column '{column}'"
            raise refusal(self.path, cause, suggestion(column, self.columns), ExitCode.USAGE)
        places = [place for place in places if self._layout.header[place] == column] or places
        first, *twins = (list(self._by_place[place]) for place in places)
        if any(twin != first for twin in twins):
            cause = f"has {len(places)} different columns named '{column}'"
            raise refusal(self.path, cause, "Rename or delete all but one.")
        return first

    def text(self, column: str) -> pd.Series:
        cells = self.cells(column)
        # Beside "+", a dash is a test result.
        blank = numerals.DASHES - ({"-"} if "+" in cells else set())
        texts = [math.nan if numerals.is_missing(c) or c in blank else str(c) for c in cells]
        return pd.Series(texts, dtype=object, name=column)

    def numbers(
        self, column: str, rows: Iterable[int] | None = None, peers: Iterable[float] = ()
    ) -> list[float]:
        """Only `rows` are checked; `peers` are the same measure in other tables."""
        cells, values, notes = self.cells(column), self.legible(column), self._notes(column)
        rows = range(len(cells)) if rows is None else sorted(set(rows))
        unread = [r for r in rows if math.isnan(values[r])]
        unread = [r for r in unread if not numerals.is_missing_number(cells[r])]
        if words := [r for r in unread if not numerals.readings(cells[r])]:
            remedy = "Write a number with no unit, or n/a for a missing value."
            raise self._refusal(column, words, "text where a number is needed", remedy)
        if unread:
            fault = "a mark that may separate either decimals or thousands"
            remedy = "Write 1234 or 1.2340, with no thousands separator, or save it as .xlsx."
            raise self._refusal(column, unread, fault, remedy)
        if notes.missing_codes:
            values = [math.nan if value in notes.missing_codes else value for value in values]
        codes = {v for v in numerals.suspect_codes([*values, *peers]) if not notes.vouches_for(v)}
        if codes and (coded := [r for r in rows if values[r] in codes]):
            code = f"{values[coded[0]]:.15g}"
            bound = "Minimum" if code.startswith("-") else "Maximum"
            remedy = (
                f"If it means missing, write n/a, or put in {self.path.with_suffix('.json').name}: "
                f'{{"{column}": {{"Levels": {{"{code}": "missing"}}}}}}. '
                f'If it is a measurement, put there: {{"{column}": {{"{bound}": {code}}}}}.'
            )
            raise self._refusal(column, coded, "what looks like a code for missing data", remedy)
        return values

    def plain(self, column: str) -> list[float] | None:
        """The column, if it is nothing but numbers that can be read in only one way."""
        if column not in self._plain:
            self._plain[column] = numerals.plain_numbers(self.cells(column))
        return self._plain[column]

    def legible(self, column: str) -> list[float]:
        """The cells that are certainly numbers, and NaN for the rest. Nothing is checked."""
        if (plain := self.plain(column)) is not None:
            return plain
        cells = [numerals.readings(cell) for cell in self.cells(column)]
        needs_mark = not numerals.marks_shown(cells) and any(map(numerals.is_ambiguous, cells))
        return numerals.settle(cells, self._decimal_mark if needs_mark else ".")

    def has_named_levels(self, column: str) -> bool:
        """Whether the sidecar lists every cell as a level, and some of them are words."""
        cells = [cell for cell in self.cells(column) if not numerals.is_missing_number(cell)]
        if all(map(numerals.readings, cells)):
            return False
        return {cell.casefold() for cell in cells} <= self._notes(column).levels

    @cached_property
    def _decimal_mark(self) -> str:
        cells = {cell for row in self._layout.rows for cell in row}
        shown = numerals.marks_shown(map(numerals.readings, cells))
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        return "," if shown == {","} or (not shown and self._layout.separator == ";") else "."

    @cached_property
    def _sidecar(self) -> dict[str, Any]:
        return read_sidecar(self.path)

    def _notes(self, column: str) -> ColumnNotes:
        return column_notes(self._sidecar, self.find(column) or column)

    def _refusal(self, column: str, rows: list[int], fault: str, remedy: str) -> InputError:
        cells = self.cells(column)
        named = listing((f"'{cells[row]}' on line {self.lines[row]}" for row in rows), 5)
        return refusal(self.path, f"column '{self.find(column)}' has {fault}: {named}", remedy)


def is_numeric(tables: Sequence[Table], column: str) -> bool:
    """Whether at least half of the cells are numbers, with or without a unit or a bound."""
    if all(table.plain(column) is not None for table in tables):
        return True
    cells = [c for table in tables for c in table.cells(column)]
    cells = [cell for cell in cells if not numerals.is_missing_number(cell)]
    if not cells:
        return all(table.text(column).isna().all() for table in tables)
    count = sum(map(numerals.is_quantity, cells))
    return 2 * count >= len(cells) and not any(t.has_named_levels(column) for t in tables)


def label_key(label: str) -> str | float:
    """What the spellings of one label have in common."""
    text = " ".join(unicodedata.normalize("NFKC", label).split()).casefold().removesuffix(".")
    text = _SYNONYMS.get(text, text)
    number = numerals.readings(text)
    return text if text.endswith("+") else number.get(".", number.get(",", text))


def unify_labels(labels: pd.Series, known: Iterable[str] = ()) -> pd.Series:
    """Give each label one spelling, which does not depend on the order of the rows."""
    spelling = {label_key(x): x for x in sorted({*labels.dropna(), *known}, reverse=True)}
    return labels.map(lambda label: spelling[label_key(label)], na_action="ignore").astype(object)
