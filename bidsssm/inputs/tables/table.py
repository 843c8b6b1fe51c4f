"""A user's table, with its sidecar.

Cells stay text until a column is asked for, so faults in unused ones do no harm.
"""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm.core.errors import ExitCode, InputError, listing, refusal, suggestion
from bidsssm.core.features import Range, known_range
from bidsssm.core.words import words_of
from bidsssm.inputs.files import read_sidecars
from bidsssm.inputs.tables import numerals
from bidsssm.inputs.tables.layout import Layout, header_key, read_layout
from bidsssm.inputs.tables.numerals import CODES, readings, suspect_codes

MEANS_MISSING = re.compile(
    r"\W*(n/?a|missing( data| value)?|unknown|refused|do(n't| not) know|no (data|answer)"
    r"|not (available|applicable|asked|assessed|collected|done|known|measured|recorded))\W*",
    re.IGNORECASE,
)
_SYNONYMS = {"female": "f", "male": "m"}  # as in BIDS
_WORDS_FOR_A_CHANGE = {
    *("change", "changes", "diff", "difference", "delta", "slope"),
    *("resid", "residual", "residuals", "z", "zscore"),
}
# () -> the sidecars of a table, from the most general to its own
Sidecars = Callable[[], list[Path]]


@dataclass(frozen=True)
class ColumnNotes:
    levels: frozenset[str]  # without those that mean "missing"
    missing_codes: frozenset[float]
    minimum: float
    maximum: float
    units: str
    meanings: dict[str | float, str]  # of the levels, by their `label_key`

    def vouches_for(self, value: float) -> bool:
        """Whether a stated range makes a value that looks like a code a measurement."""
        stated = self.minimum if value < 0 else self.maximum
        return math.isfinite(stated) and self.minimum <= value <= self.maximum


def read_sidecar(paths: Iterable[Path]) -> dict[str, Any]:
    """The entries of a table's sidecars, by column name in lower case."""
    return {name.casefold(): entry for name, entry in read_sidecars(paths).items()}


def column_notes(sidecar: dict[str, Any], column: str) -> ColumnNotes:
    entry = _mapping(sidecar.get(column.casefold()))
    levels = _mapping(entry.get("Levels"))
    meanings = {
        level: str(_mapping(meaning).get("Description", meaning))
        for level, meaning in levels.items()
    }
    missing = {level for level, meaning in meanings.items() if MEANS_MISSING.fullmatch(meaning)}
    low = entry.get("Minimum")
    high = entry.get("Maximum")
    return ColumnNotes(
        levels=frozenset(level.casefold() for level in levels.keys() - missing),
        missing_codes=frozenset(readings(level).get(".", math.nan) for level in missing),
        minimum=low if isinstance(low, int | float) else -math.inf,
        maximum=high if isinstance(high, int | float) else math.inf,
        units=str(entry.get("Units") or ""),
        meanings={label_key(level): meaning for level, meaning in meanings.items()},
    )


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def read_table(
    path: Path, *, header_has: Collection[str] = (), sidecars: Sidecars | None = None
) -> "Table":
    """Read a TSV, CSV or xlsx file. The header is the row with any name in `header_has`."""
    sidecars = sidecars or (lambda: [path.with_suffix(".json")])
    return Table(path, read_layout(path, header_has), sidecars)


class Table:
    def __init__(self, path: Path, layout: Layout, sidecars: Sidecars) -> None:
        self.path = path
        self._sidecars = sidecars
        self.lines = layout.lines
        self._layout = layout
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(layout.header):
            if name or not place:
                self._places[header_key(name)].append(place)
        self.columns = list(dict.fromkeys(filter(None, layout.header)))
        self.has_row_names = not all(layout.header[:1])
        self._by_place = list(zip(*layout.rows, strict=True)) or [()] * len(layout.header)
        self._plain: dict[str, list[float] | None] = {}

    def without_repeated_rows(self) -> "Table":
        first_lines: dict[tuple[str, ...], int] = {}
        for line, cells in zip(self.lines, self._layout.rows, strict=True):
            first_lines.setdefault(tuple(cells), line)
        rows = [list(cells) for cells in first_lines]
        layout = replace(self._layout, lines=list(first_lines.values()), rows=rows)
        return Table(self.path, layout, self._sidecars)

    def find(self, name: str) -> str | None:
        """The header as the file spells it, whatever its letter case and word separators."""
        names = [self._layout.header[place] for place in self._places.get(header_key(name), ())]
        return name if name in names else next(iter(names), None)

    def cells(self, column: str) -> list[str]:
        """The column as written, but for surrounding spaces."""
        places = self._places_of(column)
        first, *twins = map(self._cells_at, places)
        if any(twin != first for twin in twins):
            cause = f"has {len(places)} different columns named '{column}'"
            raise refusal(self.path, cause, "Rename or delete all but one.")
        return list(first)

    def _places_of(self, column: str) -> list[int]:
        """Of the columns that are spelt just so, or else of those that are spelt alike."""
        places = self._places.get(header_key(column))
        if not places:
            cause = f"has no column '{column}'"
            raise refusal(self.path, cause, suggestion(column, self.columns), ExitCode.USAGE)
        return [place for place in places if self._layout.header[place] == column] or places

    def _cells_at(self, place: int) -> Sequence[str]:
        return self._by_place[place]

    def row_cells(self, column: str, rows: Iterable[int]) -> list[str]:
        """Some cells of a column. Where several columns have its name, of them all."""
        places = self._places[header_key(column)]
        return [" ".join(self._cells_at(place)[row] for place in places) for row in rows]

    def text(self, column: str) -> pd.Series:
        cells = self.cells(column)
        # Beside "+", a dash is a test result.
        blank = numerals.DASHES - ({"-"} if "+" in cells else set())
        texts = [math.nan if numerals.is_missing(c) or c in blank else str(c) for c in cells]
        if codes := self.notes(column).missing_codes:
            texts = [math.nan if label_key(str(text)) in codes else text for text in texts]
        return pd.Series(texts, dtype=object, name=column)

    def numbers(
        self,
        column: str,
        rows: Iterable[int] | None = None,
        peers: Sequence[float] = (),
        *,
        is_signed: bool = False,
    ) -> list[float]:
        """Only `rows` are checked; `peers` are the same measure in all tables, this one
        included."""
        values = self.legible(column)
        notes = self.notes(column)
        rows = range(len(values)) if rows is None else sorted(set(rows))
        if self.plain(column) is None:
            self._check_legible(column, [row for row in rows if math.isnan(values[row])])
        if notes.missing_codes:
            values = [math.nan if value in notes.missing_codes else value for value in values]
        codes = self._codes(column, peers or values, is_signed=is_signed)
        coded = [row for row in rows if values[row] in codes] if codes else []
        if coded:
            code = f"{values[coded[0]]:.15g}"
            bound = "Minimum" if code.startswith("-") else "Maximum"
            remedy = (
                f"If it means missing, write n/a, or put in {self.path.with_suffix('.json').name}: "
                f'{{"{column}": {{"Levels": {{"{code}": "missing"}}}}}}. '
                f'If it is a measurement, put there: {{"{column}": {{"{bound}": {code}}}}}.'
            )
            raise self._refusal(column, coded, "what looks like a code for missing data", remedy)
        return values

    def _check_legible(self, column: str, rows_without_a_number: list[int]) -> None:
        cells = self.cells(column)
        unread = [r for r in rows_without_a_number if not numerals.is_missing_number(cells[r])]
        if words := [r for r in unread if not numerals.readings(cells[r])]:
            remedy = "Write a number with no unit, or n/a for a missing value."
            raise self._refusal(column, words, "text where a number is needed", remedy)
        if unread:
            fault = "a mark that may separate either decimals or thousands"
            remedy = "Write 1234 or 1.2340, with no thousands separator, or save it as .xlsx."
            raise self._refusal(column, unread, fault, remedy)

    def _codes(self, column: str, values: Sequence[float], *, is_signed: bool) -> set[float]:
        notes = self.notes(column)
        values = [value for value in values if value not in notes.missing_codes]
        if CODES.isdisjoint(values):
            return set()
        is_a_change = not _WORDS_FOR_A_CHANGE.isdisjoint(words_of(column))
        codes = suspect_codes(values, may_be_signed=is_signed or is_a_change or self._is_signed)
        if scale := self.valid_range(column):
            low, high = scale
            codes |= {code for code in CODES.intersection(values) if not low <= code <= high}
        return {code for code in codes if not notes.vouches_for(code)}

    def valid_range(self, column: str) -> Range | None:
        """From the sidecar or, for a well-known scale whose values mostly fit it, from its name."""
        notes = self.notes(column)
        if math.isfinite(notes.minimum) or math.isfinite(notes.maximum):
            return notes.minimum, notes.maximum
        values = [v for v in self.legible(column) if not math.isnan(v) and v not in CODES]
        known = known_range(column)
        if not known:
            return None
        # An age may be in months, and an MMSE standardised.
        low, high = known
        outside = sum(not low <= value <= high for value in values)
        return known if 5 * outside <= max(5, len(values)) else None

    @cached_property
    def _is_signed(self) -> bool:
        """Whether many columns have negative values that are no codes."""
        columns = [self.plain(name) for name in self.columns if self.is_unique(name)]
        negative = [any(v < 0 and v not in CODES for v in c) for c in columns if c]
        return sum(negative) >= max(2, len(negative) / 10)

    def is_unique(self, column: str) -> bool:
        return len(self._places[header_key(column)]) == 1

    def plain(self, column: str) -> list[float] | None:
        """The column, if it is nothing but numbers that can be read in only one way."""
        if column not in self._plain:
            self._plain[column] = self._read_plain(column)
        return self._plain[column]

    def _read_plain(self, column: str) -> list[float] | None:
        return numerals.plain_numbers(self.cells(column))

    def legible(self, column: str) -> list[float]:
        """The cells that are certainly numbers, and NaN for the rest. Nothing is checked."""
        plain = self.plain(column)
        if plain is not None:
            return plain
        cells = [numerals.readings(cell) for cell in self.cells(column)]
        needs_mark = not numerals.marks_shown(cells) and any(map(numerals.is_ambiguous, cells))
        return numerals.settle(cells, self._decimal_mark if needs_mark else ".")

    def has_levels(self, column: str) -> bool:
        """Whether the sidecar lists every cell as a category, be it a word or a number."""
        notes = self.notes(column)
        if not notes.levels or notes.units:
            return False
        cells = [c for c in self.text(column).dropna() if not numerals.is_missing_number(c)]
        return set(map(label_key, cells)) <= set(map(label_key, notes.levels))

    @cached_property
    def _decimal_mark(self) -> str:
        cells = {cell for row in self._layout.rows for cell in row}
        shown = numerals.marks_shown(map(numerals.readings, cells))
        # Spreadsheets separate by semicolons where the comma is the decimal mark.
        return "," if shown == {","} or (not shown and self._layout.separator == ";") else "."

    @cached_property
    def sidecar(self) -> dict[str, Any]:
        return read_sidecar(self._sidecars())

    def notes(self, column: str) -> ColumnNotes:
        return column_notes(self.sidecar, self.find(column) or column)

    def _refusal(self, column: str, rows: list[int], fault: str, remedy: str) -> InputError:
        cells = self.cells(column)
        named = listing((f"'{cells[row]}' on line {self.lines[row]}" for row in rows), 5)
        return refusal(self.path, f"column '{self.find(column)}' has {fault}: {named}", remedy)


def is_numeric(tables: Sequence[Table], column: str) -> bool:
    """Whether at least half of the cells are numbers, with or without a unit or a bound."""
    if all(table.has_levels(column) for table in tables):
        return False
    if all(table.plain(column) is not None for table in tables):
        return True
    cells = [c for table in tables for c in table.cells(column)]
    cells = [cell for cell in cells if not numerals.is_missing_number(cell)]
    if not cells:
        return all(table.text(column).isna().all() for table in tables)
    count = sum(map(numerals.is_quantity, cells))
    return 2 * count >= len(cells)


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
