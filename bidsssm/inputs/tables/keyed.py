"""A table whose rows are known by participant and session."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from bidsssm.core.errors import InputError, Problems, listing, refusal
from bidsssm.core.words import words_of
from bidsssm.inputs.identifiers import (
    LONGITUDINAL,
    PARTICIPANT_HEADERS,
    SESSION_HEADERS,
    Key,
    bids_id,
    loose_form,
    match_ids,
    scan_key,
)
from bidsssm.inputs.tables.layout import ROW_NAMES
from bidsssm.inputs.tables.table import Sidecars, Table, is_numeric, label_key, read_table

_WORDS_FOR_AN_IDENTIFIER = {"id", "rid", "eid", "subject", "participant", "patient", "code"}
# Such a column holds participants' identifiers, but of someone else than the row's.
_WORDS_FOR_ANOTHER = {
    *("family", "twin", "cotwin", "sibling", "mother", "father", "parent", "spouse"),
    *("partner", "pair", "match", "matched", "control", "site", "scanner", "centre", "center"),
}
_MOST_CONFLICTS_SHOWN = 50
_FEWEST_BY_NUMBER = 10
_NEARLY_ALL = 0.9


class KeyedTable:
    def __init__(
        self,
        path: Path,
        *,
        owner: Key | None = None,
        sidecars: Sidecars | None = None,
        visits: Mapping[str, Key] | None = None,
        known: Collection[str] = (),
        table: Table | None = None,
    ) -> None:
        """`owner` is that of a sessions table, which has no column for the participant.

        `visits` are identifiers that stand for one session of a person. Of several columns
        that could identify people, the one that has most of the `known` identifiers does. A
        `table` that is given is not read from `path`.
        """
        visits = visits or {}
        if table is None and owner:
            table = read_table(path, header_has=SESSION_HEADERS, sidecars=sidecars)
        elif table is None:
            table = _read(path, sidecars, known, visits)
        self.table = table
        session = first_of(table, SESSION_HEADERS)
        if owner:
            person = table.find("participant_id")
            people = [owner] * len(table.lines)
        else:
            person = _participant_column(table, known, visits)
            people = _people(table, person, visits)
        is_usual = bool(owner) or person in _usual_columns(table)
        if not is_usual:
            people = _without_placeholders(people, known)
        self._id_columns = (person, session)
        self.columns = [name for name in table.columns if name not in self._id_columns]
        if not is_usual:  # the people's other identifiers are no facts about them
            self.columns = [name for name in self.columns if name not in _usual_columns(table)]
        self.keys = [
            (participant, listed or visit)
            for (participant, visit), listed in zip(people, _sessions(table, session), strict=True)
        ]
        self._rows: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for row, (participant, visit) in enumerate(self.keys):
            if participant:
                self._rows[participant][visit].append(row)
        self._nameless = [row for row, key in enumerate(self.keys) if is_usual and not key[0]]
        self._conflicts = self._merge_repeated_rows()
        self._matches: dict[tuple[Key, ...], list[list[int]]] = {}

    def _merge_repeated_rows(self) -> list[str]:
        """A row that stands twice counts once. Gives those that differ, and in what."""
        conflicts = []
        for participant, visits in self._rows.items():
            for visit, rows in visits.items():
                if len(rows) == 1:
                    continue
                if differing := differences(self.table, rows, self.columns):
                    who = f"{participant} {visit}".strip()
                    lines = listing(self.table.lines[row] for row in rows)
                    conflicts.append(f"{who} (lines {lines}) with {listing(differing, 4)}")
                else:
                    del rows[1:]
        return conflicts

    @property
    def participants(self) -> list[str]:
        return list(self._rows)

    def holds(self, column: str) -> bool:
        return self.table.find(column) not in (None, *self._id_columns)

    def check(self, column: str | None = None) -> None:
        """Refuse duplicate identifiers, and values of `column` that belong to nobody."""
        problems = Problems()
        path = self.table.path
        if self._conflicts:
            remedy = "Keep one row for each, or tell visits apart in a session_id column."
            named = listing(self._conflicts, _MOST_CONFLICTS_SHOWN)
            problems.add(path, f"has duplicate identifiers: {named}", remedy)
        if self._nameless and column:
            present = self.table.text(column).notna()
            if stray := [self.table.lines[row] for row in self._nameless if present[row]]:
                cause = f"has a value of '{column}' but no participant on line {listing(stray)}"
                problems.add(path, cause, "Give it an identifier of Latin letters or digits.")
        problems.raise_any()

    def rows_for(self, keys: Sequence[Key]) -> list[list[int]]:
        """For each scan, the rows that speak of it."""
        asked = tuple(keys)
        if asked not in self._matches:
            self._matches[asked] = self._match(asked)
        return self._matches[asked]

    def _match(self, keys: Sequence[Key]) -> list[list[int]]:
        sessions = defaultdict(set)
        for person, session in keys:
            sessions[person].add(session)
        listed_as = match_ids(sessions, self._rows, self.table.path)
        matches = []
        for person, session in keys:
            if person in listed_as:
                matches.append(self._session_rows(listed_as[person], session, sessions[person]))
            else:
                matches.append([])
        return matches

    def _session_rows(self, person: str, session: str, scanned: set[str]) -> list[int]:
        rows = self._rows[person]
        if not session:
            return [row for of_session in rows.values() for row in of_session]
        listed = match_ids(scanned - {""}, rows.keys() - {""}, self.table.path)
        return rows.get("", []) + (rows[listed[session]] if session in listed else [])


def first_of(table: Table, names: Sequence[str]) -> str | None:
    return next(filter(None, map(table.find, names)), None)


def differences(table: Table, rows: Sequence[int], columns: Collection[str]) -> list[str]:
    """Each column in which the rows differ, with its values. Empty if they are one row twice."""
    differing = []
    for column in columns:
        cells = table.row_cells(column, rows)
        if len(set(cells)) > 1 and len(set(map(label_key, cells))) > 1:
            differing.append(f"{column} {' or '.join(cell or 'empty' for cell in cells)}")
    return differing


def _read(
    path: Path, sidecars: Sidecars | None, known: Collection[str], visits: Mapping[str, Key]
) -> Table:
    """A table with none of the usual headers will do if one of its columns names the scans."""
    try:
        return read_table(path, header_has=(*PARTICIPANT_HEADERS, ROW_NAMES), sidecars=sidecars)
    except InputError:
        table = read_table(path, sidecars=sidecars) if known else None
        if table is None or _matching_column(table, known, visits) is None:
            raise
        return table


def _participant_column(table: Table, known: Collection[str], visits: Mapping[str, Key]) -> str:
    """The usual column that names most of the `known` people, or else any other that does."""
    usual = _usual_columns(table)
    if len(usual) == 1 and not known:
        return usual[0]
    counts = {column: _matches(table, column, known, visits) for column in usual}
    if not any(counts.values()):
        other = _matching_column(table, known, visits)
        if other:
            return other
    if not usual:
        cause = "has no column of participants: its first one only numbers the rows"
        raise refusal(table.path, cause, "Name the column of identifiers participant_id.")
    best = max(usual, key=counts.__getitem__)
    if best == table.find("participant_id") or _spells_them_out(table, best, known):
        return best
    return _the_only_reading(table, [best, *_candidates(table, known, visits)], known, visits)


def _usual_columns(table: Table) -> list[str]:
    named = [name for name in map(table.find, PARTICIPANT_HEADERS) if name]
    return [*named, ROW_NAMES] if table.has_row_names and not _numbers_its_rows(table) else named


def column_that_names(table: Table, people: Collection[str]) -> str | None:
    """Of a table with none of the usual headers."""
    return _matching_column(table, people, {})


def _matching_column(table: Table, known: Collection[str], visits: Mapping[str, Key]) -> str | None:
    candidates = _candidates(table, known, visits)
    return _the_only_reading(table, candidates, known, visits) if candidates else None


def _candidates(table: Table, known: Collection[str], visits: Mapping[str, Key]) -> list[str]:
    """The columns that name many of the `known` people, the one that names most first.

    Numbers match sub-001 and so on by accident. Unless their header says that they identify,
    nearly all must match, and they must do more than count the rows.
    """
    possible = min(len(known), len(table.lines))
    counts = {}
    for column in filter(table.is_unique, table.columns if known else ()):
        words = set(words_of(column))
        if words & _WORDS_FOR_ANOTHER:
            continue
        if words & _WORDS_FOR_AN_IDENTIFIER or not is_numeric([table], column):
            needed = possible / 2
        elif _may_number_people(table.legible(column)):
            needed = max(_FEWEST_BY_NUMBER, _NEARLY_ALL * possible)
        else:
            continue
        count = _matches(table, column, known, visits)
        if count >= max(1, needed):
            counts[column] = count
    return sorted(counts, key=counts.__getitem__, reverse=True)


def _may_number_people(values: list[float]) -> bool:
    counts_rows = values in ([*range(len(values))], [*range(1, len(values) + 1)])
    return not counts_rows and all(value % 1 == 0 for value in values)


def _the_only_reading(
    table: Table, columns: list[str], known: Collection[str], visits: Mapping[str, Key]
) -> str:
    """The first of the columns, unless another one gives its rows to other people."""
    columns = [column for column in columns if _spells_them_out(table, column, known)] or columns
    scanned = set(map(loose_form, known))
    first = _loose_people(table, columns[0], visits)
    for column in columns[1:]:
        pairs = zip(first, _loose_people(table, column, visits), strict=True)
        if any(person != other and {person, other} <= scanned for person, other in pairs):
            cause = f"has several columns that could name the participants: {columns[0]}, {column}"
            raise refusal(table.path, cause, "Name the right one participant_id.")
    return columns[0]


def _spells_them_out(table: Table, column: str, known: Collection[str]) -> bool:
    """Whether most cells are whole BIDS identifiers of these people, which is no accident."""
    exact = set(known).intersection(table.cells(column))
    return len(exact) > min(len(known), len(table.lines)) / 2


def _matches(table: Table, column: str, known: Collection[str], visits: Mapping[str, Key]) -> int:
    return len(set(map(loose_form, known)).intersection(_loose_people(table, column, visits)))


def _loose_people(table: Table, column: str, visits: Mapping[str, Key]) -> list[str]:
    return [loose_form(person) for person, _ in _people(table, column, visits)]


def _without_placeholders(people: list[Key], known: Collection[str]) -> list[Key]:
    """A column of file names has a word such as no_filename for all who have no scan."""
    scanned = set(map(loose_form, known))
    counts = Counter(people)
    return [
        ("", "") if counts[key] > 1 and loose_form(key[0]) not in scanned else key for key in people
    ]


def _numbers_its_rows(table: Table) -> bool:
    """R's and pandas' default row names would match sub-001, sub-002 and so on by accident."""
    cells = table.cells(ROW_NAMES)
    are_numbers = all(cell.isdecimal() and cell == str(int(cell)) for cell in cells)
    return are_numbers and min(map(int, cells), default=0) < 100


def _people(table: Table, column: str, visits: Mapping[str, Key]) -> list[Key]:
    def key(cell: str) -> Key:
        if LONGITUDINAL in cell or "_ses-" in cell:
            return scan_key(cell)
        return visits.get(bids_id("sub", cell), (bids_id("sub", cell), ""))

    return [key(cell) for cell in table.text(column).fillna("")]


def _sessions(table: Table, column: str | None) -> list[str]:
    if column is None:
        return [""] * len(table.lines)
    return [bids_id("ses", cell) for cell in table.text(column).fillna("")]
