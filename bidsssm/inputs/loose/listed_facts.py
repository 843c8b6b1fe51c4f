"""The other columns of an import table, sorted into facts about people and about sessions."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from bidsssm.core.errors import Problems, listing
from bidsssm.inputs.dates import in_one_form
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.loose.scan_list import ScanList
from bidsssm.inputs.scan_dates import is_date_column
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.numerals import is_missing_number, readings
from bidsssm.inputs.tables.table import Table, is_numeric, label_key, unify_labels


@dataclass(frozen=True)
class SortedFacts:
    """Cells by column and then by owner; "" is a missing value."""

    of_people: dict[str, dict[str, str]]
    of_sessions: dict[str, dict[Key, str]]
    descriptions: dict[str, dict[str, Any]]


def sort_facts(listed: ScanList) -> SortedFacts:
    """A column belongs to the person if it is the same in all of everyone's rows."""
    table = listed.table
    facts = SortedFacts(of_people={}, of_sessions={}, descriptions={})
    problems = Problems()
    sidecar = table.sidecar
    keys = [(scan.participant_id, scan.session_id) for scan in listed.scans]
    people = [scan.participant_id for scan in listed.scans]
    for column in listed.fact_columns:
        with problems.collect():
            cells = _plain_cells(table, column)
            # These two headers are ours, even if the user chose other columns to fill them.
            ours = header_key(column) in map(header_key, ("participant_id", "session_id"))
            name = f"source_{column}" if ours else column
            entry = sidecar.get(column.casefold())
            facts.descriptions[name] = {"Description": f"Column '{column}' of the imported table"}
            facts.descriptions[name] |= entry if isinstance(entry, dict) else {}
            if not _varying(people, cells):
                facts.of_people[name] = dict(zip(people, cells, strict=True))
            elif torn := _varying([" ".join(key).strip() for key in keys], cells):
                cause = f"column '{column}' differs between the rows of {listing(torn)}"
                problems.add(table.path, cause, "Make them agree, or give each row a session_id.")
            else:
                facts.of_sessions[name] = dict(zip(keys, cells, strict=True))
    problems.raise_any()
    return facts


def _varying(owners: list[str], cells: list[str]) -> list[str]:
    """The owners whose cells do not all mean the same."""
    meanings = defaultdict(set)
    for owner, cell in zip(owners, cells, strict=True):
        meanings[owner].add(label_key(cell))
    return sorted(owner for owner in meanings if len(meanings[owner]) > 1)


def _plain_cells(table: Table, column: str) -> list[str]:
    """Numbers in BIDS spelling. Stray text and codes stay, to be refused if a study uses them."""
    if is_date_column(column):
        return in_one_form(table.text(column).fillna("").tolist())
    if not is_numeric([table], column):
        return unify_labels(table.text(column)).fillna("").tolist()
    cells = table.cells(column)
    values = table.legible(column)
    ambiguous = [
        row for row, cell in enumerate(cells) if readings(cell) and math.isnan(values[row])
    ]
    # Only this table can show what 1.234 means, so it is settled now or refused.
    table.numbers(column, ambiguous)
    return [_spelled(cell, value) for cell, value in zip(cells, values, strict=True)]


def _spelled(cell: str, value: float) -> str:
    if is_missing_number(cell):
        return ""
    if math.isnan(value) or cell.rstrip("+").isdigit():
        return cell
    return repr(value).removesuffix(".0")
