"""The other columns of an import table, sorted into facts about people and about sessions."""

import math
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
    table, facts, problems = listed.table, SortedFacts({}, {}, {}), Problems()
    sidecar = table.sidecar
    keys = [(scan.participant_id, scan.session_id) for scan in listed.scans]
    for column in listed.fact_columns:
        with problems.collect():
            cells = _plain_cells(table, column)
            # These two headers are ours, even if the user chose other columns to fill them.
            ours = header_key(column) in map(header_key, ("participant_id", "session_id"))
            name = f"source_{column}" if ours else column
            own = sidecar.get(column.casefold())
            facts.descriptions[name] = {"Description": f"Column '{column}' of the imported table"}
            facts.descriptions[name] |= own if isinstance(own, dict) else {}
            if not _varying([person for person, _ in keys], cells):
                facts.of_people[name] = dict(zip((key[0] for key in keys), cells, strict=True))
            elif torn := _varying([" ".join(key).strip() for key in keys], cells):
                cause = f"column '{column}' differs between the rows of {listing(torn)}"
                problems.add(table.path, cause, "Make them agree, or give each row a session_id.")
            else:
                facts.of_sessions[name] = dict(zip(keys, cells, strict=True))
    problems.raise_any()
    return facts


def _varying(owners: list[str], cells: list[str]) -> list[str]:
    first: dict[str, object] = {}
    pairs = zip(owners, map(label_key, cells), strict=True)
    return sorted({owner for owner, cell in pairs if first.setdefault(owner, cell) != cell})


def _plain_cells(table: Table, column: str) -> list[str]:
    """Numbers in BIDS spelling. Stray text and codes stay, to be refused if a study uses them."""
    if is_date_column(column):
        return in_one_form(table.text(column).fillna("").tolist())
    if not is_numeric([table], column):
        return unify_labels(table.text(column)).fillna("").tolist()
    cells, values = table.cells(column), table.legible(column)
    # Only this table can show what 1.234 means, so it is settled now or refused.
    table.numbers(column, [r for r, c in enumerate(cells) if readings(c) and math.isnan(values[r])])
    return [_spelled(cell, value) for cell, value in zip(cells, values, strict=True)]


def _spelled(cell: str, value: float) -> str:
    if is_missing_number(cell):
        return ""
    if math.isnan(value) or cell.rstrip("+").isdigit():
        return cell
    return repr(value).removesuffix(".0")
