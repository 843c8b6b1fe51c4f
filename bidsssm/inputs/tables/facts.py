"""What all the tables of a study say about each scan."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsssm.core.errors import (
    ExitCode,
    InputError,
    Problem,
    Problems,
    listing,
    refusal,
    suggestion,
)
from bidsssm.core.features import Range
from bidsssm.estimators.types import Bools
from bidsssm.inputs.identifiers import (
    Key,
    loose_form,
    without_prefix,
)
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import (
    ColumnNotes,
    Table,
    is_numeric,
    label_key,
    unify_labels,
)

# A table's column, of which the given rows are checked. A missing cell is NaN.
Reader = Callable[[Table, list[int]], Sequence[Any]]
_MOST_SHOWN = 5
# However these are coded, their numbers are names.
SITE_HEADERS = (
    *(
        f"{beginning}{word}{ending}"
        for beginning in ("", "study", "imaging", "scan", "pet", "acquisition")
        for word in ("site", "scanner", "centre", "center", "hospital", "institution")
        for ending in ("", "id", "name", "code", "number", "no")
    ),
    "scannertype",
    "scannermodel",
)
_KEY_COLUMNS = {header_key("participant_id"): 0, header_key("session_id"): 1}


class _Claim(NamedTuple):
    value: Any
    table: Table
    row: int

    def __str__(self) -> str:
        return f"'{self.value}' in {self.table.path}, line {self.table.lines[self.row]}"


def _agreed_values(
    column: str,
    keys: Sequence[Key],
    extra: list[KeyedTable],
    dataset: list[KeyedTable],
    read: Reader,
) -> list[object]:
    """Each scan's value, on which all the rows that speak of it must agree."""
    holders = extra + dataset
    if len(holders) == 1:
        rows_by_scan = holders[0].rows_for(keys)
        if all(len(rows) < 2 for rows in rows_by_scan):  # nothing can disagree
            holders[0].check(column)
            cells = read(holders[0].table, [rows[0] for rows in rows_by_scan if rows])
            return [cells[rows[0]] if rows else math.nan for rows in rows_by_scan]

    problems = Problems()
    by_scan = _claims(column, keys, extra, dataset, read, problems)
    torn = [(key, claims) for key, claims in zip(keys, by_scan, strict=True) if len(claims) > 1]
    for key, claims in torn[:_MOST_SHOWN]:
        cause = f"the tables disagree on '{column}': " + " but ".join(map(str, claims))
        remedy = "Correct one of them, or rename its column if it is another measure."
        problems.add(" ".join(key).strip(), cause, remedy)
    problems.raise_any()
    return [claims[0].value if claims else math.nan for claims in by_scan]


def _claims(
    column: str,
    keys: Sequence[Key],
    extra: list[KeyedTable],
    dataset: list[KeyedTable],
    read: Reader,
    problems: Problems,
) -> list[list[_Claim]]:
    """For each scan, the different values given. An extra table's row hides the dataset's rows."""
    by_meaning: list[dict[object, _Claim]] = [{} for _ in keys]
    hidden: set[int] = set()
    for keyed in extra + dataset:
        with problems.collect():
            keyed.check(column)
            pairs = [(scan, row) for scan, rows in enumerate(keyed.rows_for(keys)) for row in rows]
            if keyed in extra:
                hidden |= {scan for scan, _ in pairs}
            else:
                pairs = [(scan, row) for scan, row in pairs if scan not in hidden]
            cells = read(keyed.table, [row for _, row in pairs])
            for scan, row in pairs:
                cell = cells[row]
                if isinstance(cell, str) or not math.isnan(cell):
                    meaning = label_key(cell) if isinstance(cell, str) else cell
                    by_meaning[scan].setdefault(meaning, _Claim(cell, keyed.table, row))
    return [list(claims.values()) for claims in by_meaning]


def same_label(a: str, b: str) -> bool:
    """Whether two labels differ only in letter case, spacing or the spelling of a number."""
    return label_key(a) == label_key(b)


@dataclass(frozen=True)
class Facts:
    """Faults of `optional` tables, and those in `unread`, show only if a column needs them."""

    dataset: list[KeyedTable]
    optional: list[KeyedTable] = field(default_factory=list)
    extra: list[KeyedTable] = field(default_factory=list)
    unread: list[Problem] = field(default_factory=list)
    fallback: list[KeyedTable] = field(default_factory=list)

    @property
    def every_column(self) -> list[str]:
        """With those that only the tables of features have."""
        return replace(self, extra=self.extra + self.fallback).columns

    @property
    def columns(self) -> list[str]:
        spellings: dict[str, list[str]] = {}
        for keyed in self.tables:
            in_table = defaultdict(list)
            for name in keyed.columns:
                in_table[header_key(name)].append(name)
            for key, names in in_table.items():
                spellings.setdefault(key, names)
        return [name for names in spellings.values() for name in names]

    def holds(self, column: str) -> bool:
        return any(keyed.holds(column) for keyed in self.tables)

    def all_name_some_of(self, people: Collection[str]) -> bool:
        wanted = set(map(loose_form, people))
        return not self.unread and not any(
            wanted.isdisjoint(map(loose_form, keyed.participants)) for keyed in self.tables
        )

    def source(self, column: str) -> Path:
        if header_key(column) in _KEY_COLUMNS and self.tables:
            return self.tables[0].table.path
        return self._deciding(column)[0].path

    def keys(self, columns: Collection[str] | None = None) -> list[Key]:
        """Everyone listed. With `columns`, phenotype tables count only if they hold one."""
        sessions: dict[str, set[str]] = {}
        for keyed in self.tables:
            if keyed not in self.optional:
                keyed.check()
            elif columns is not None and not any(map(keyed.holds, columns)):
                continue
            known = _known_as(keyed.participants, sessions)
            listed: dict[str, set[str]] = defaultdict(set)
            for person, session in keyed.keys:
                listed[person] |= {session} - {""}
            for person in keyed.participants:
                seen = sessions.setdefault(known.get(person, person), set())
                seen |= listed[person] - _known_as(listed[person], seen).keys()
        return sorted(
            (person, session) for person, seen in sessions.items() for session in seen or {""}
        )

    def unmatched(self, keys: Sequence[Key]) -> list[str]:
        """The participants of the tables whom no key stands for."""
        people = {person for person, _ in keys}
        strays = {}
        for keyed in reversed(self.tables):  # the first table's spelling wins
            known = _known_as(keyed.participants, people)
            for person in set(keyed.participants) - known.keys():
                strays[loose_form(person)] = person
        return sorted(strays.values())

    def text(self, column: str, keys: Sequence[Key]) -> pd.Series:
        if header_key(column) in _KEY_COLUMNS:
            part = _KEY_COLUMNS[header_key(column)]
            return pd.Series([key[part] or math.nan for key in keys], dtype=object, name=column)
        cells = self.gather(column, keys, lambda table, _: table.text(column).tolist())
        return pd.Series(cells, dtype=object, name=column)

    def numbers(self, column: str, keys: Sequence[Key], *, is_signed: bool = False) -> pd.Series:
        if header_key(column) in _KEY_COLUMNS:
            remedy = "Choose a column of measurements."
            raise refusal(column, "holds identifiers, not numbers", remedy, ExitCode.USAGE)
        tables = [keyed.table for keyed in self._holders(column)]
        # A sessions table is too short to show by itself which values are far from the rest.
        pooled = (value for table in tables for value in table.legible(column))
        peers = list(pooled) if len(tables) > 1 else []
        cells = self.gather(
            column,
            keys,
            lambda table, rows: table.numbers(column, rows, peers, is_signed=is_signed),
        )
        return pd.Series(np.array(cells, dtype=float), name=column, copy=False)

    def valid_range(self, column: str) -> Range | None:
        ranges = (table.valid_range(column) for table in self._deciding(column))
        return next(filter(None, ranges), None)

    def notes(self, column: str) -> ColumnNotes:
        """What the sidecar of the first table that has the column says of it."""
        return self._deciding(column)[0].notes(column)

    def has_levels(self, column: str) -> bool:
        return all(table.has_levels(column) for table in self._deciding(column))

    def check_matches(self, column: str, keys: Sequence[Key]) -> None:
        """Refuse a column whose tables are about other people altogether."""
        if header_key(column) in _KEY_COLUMNS:
            return
        holders = self._holders(column)
        if not any(rows for keyed in holders for rows in keyed.rows_for(keys)):
            listed = [" ".join(key).strip() for key in holders[0].keys]
            cause = (
                f"none of its identifiers ({listing(listed, 3)}) is that of a scan "
                f"({listing((' '.join(key).strip() for key in keys), 3)})"
            )
            remedy = "Write the scans' identifiers in a column named participant_id."
            raise refusal(holders[0].table.path, cause, remedy)

    def including(self, tables: Sequence[KeyedTable]) -> "Facts":
        """With the tables of features too, for the columns that no other table has."""
        return replace(self, fallback=list(tables))

    def is_numeric(self, column: str) -> bool:
        return header_key(column) not in _KEY_COLUMNS and is_numeric(self._deciding(column), column)

    def values(self, column: str, keys: Sequence[Key]) -> pd.Series:
        if header_key(column) in _KEY_COLUMNS:
            return self.text(column, keys)
        holders = self._holders(column)
        tables = self._deciding(column)
        if is_numeric(tables, column) and header_key(column) not in SITE_HEADERS:
            if len(tables) > 1 and not all(is_numeric([table], column) for table in tables):
                self.text(column, keys)  # F in one table and 2 in another is a disagreement
            return self.numbers(column, keys)
        known = {label for keyed in holders for label in keyed.table.text(column).dropna()}
        return unify_labels(self.text(column, keys), known)

    @property
    def tables(self) -> list[KeyedTable]:
        return self.dataset + self.optional + self.extra

    def _holders(self, column: str) -> list[KeyedTable]:
        holders = [keyed for keyed in self.tables if keyed.holds(column)]
        holders = holders or [keyed for keyed in self.fallback if keyed.holds(column)]
        if not holders:
            where = listing((keyed.table.path for keyed in self.tables + self.fallback), 3)
            cause = f"is in none of the tables (read: {where})"
            remedy = "Give each column on its own, with no comma. " if "," in column else ""
            of_features = [name for keyed in self.fallback for name in keyed.columns]
            remedy += suggestion(column, self.columns + of_features)
            unknown = Problem(f"column '{column}'", cause, remedy, ExitCode.USAGE)
            raise InputError(*self.unread, unknown)
        return holders

    def _deciding(self, column: str) -> list[Table]:
        """The extra tables that hold the column, or else all that do."""
        holders = self._holders(column)
        extra = [keyed for keyed in holders if keyed in self.extra]
        return [keyed.table for keyed in extra or holders]

    def gather(self, column: str, keys: Sequence[Key], read: Reader) -> list[object]:
        """Each scan's value, as `read` gives it from the tables that hold the column."""
        holders = self._holders(column)
        extra = [keyed for keyed in holders if keyed in self.extra]
        dataset = [keyed for keyed in holders if keyed not in extra]
        return _agreed_values(column, keys, extra, dataset, read)


def _known_as(listed: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Each listed identifier's known spelling. An ambiguity is refused once a value is read."""
    listed = set(listed)
    exact = {identifier: identifier for identifier in listed if identifier in known}
    if len(exact) == len(listed):
        return exact
    loose = {loose_form(identifier): identifier for identifier in sorted(set(known) - listed)}
    return {i: loose[loose_form(i)] for i in listed if loose_form(i) in loose} | exact


def has_label(cells: pd.Series, labels: tuple[str, ...], column: str, known: list[str]) -> Bools:
    """Which cells hold one of the labels, all of which must occur among the `known` ones."""
    entity = {"sessionid": "ses", "participantid": "sub"}.get(header_key(column))

    def same(cell: str, label: str) -> bool:
        if entity:
            return same_label(without_prefix(entity, cell), without_prefix(entity, label))
        return same_label(cell, label)

    problems = Problems()
    for label in labels:
        if not any(same(cell, label) for cell in known):
            cause = f"nobody has the label '{label}'"
            problems.add(f"column '{column}'", cause, suggestion(label, known), ExitCode.USAGE)
    problems.raise_any()
    spellings = [cell for cell in known if any(same(cell, label) for label in labels)]
    return cells.isin(spellings).to_numpy()
