"""The numbered tables: the report's own, rounded as there. Several analyses share them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from bidsssm.derivation.settings import EVERYONE
from bidsssm.report.pages import Chapter
from bidsssm.report.themes import TABLE_OF_PEOPLE

MOST_TABLES = 8
_NO_VALUE = "–"


class Table(NamedTuple):
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]


def choose_tables(chapters: Sequence[Chapter]) -> list[Table]:
    alike: dict[tuple[int, str, str], dict[str, dict[str, Any]]] = defaultdict(dict)
    for chapter in chapters:
        for item in (item for section in chapter.sections for item in section.items):
            if rank := item.get("manuscript"):
                # Performance is of another kind for groups, for a number and for a time.
                kind = "" if rank == TABLE_OF_PEOPLE else " ".join(item["header"][:4])
                name = chapter.name if chapter.model and len(chapters) > 1 else ""
                alike[rank, item["key"], kind][name] = item
    keys = sorted(alike, key=lambda key: key[0])[:MOST_TABLES]
    return [
        _people(alike[key]) if key[0] == TABLE_OF_PEOPLE else _stacked(alike[key]) for key in keys
    ]


def _records(item: dict[str, Any]) -> list[dict[str, str]]:
    return [dict(zip(item["header"], row, strict=True)) for row in item["rows"]]


def _table(item: dict[str, Any], caption: str, records: list[dict[str, str]]) -> Table:
    header = list(dict.fromkeys(name for record in records for name in record))
    rows = [[record.get(name, _NO_VALUE) for name in header] for record in records]
    return Table(item["title"], caption, header, rows)


def _stacked(items: dict[str, dict[str, Any]]) -> Table:
    records = []
    captions = defaultdict(list)
    omitted = []
    for name, item in items.items():
        records += [({"analysis": name} if name else {}) | record for record in _records(item)]
        captions[item["shared_caption" if len(items) > 1 else "caption"]].append(name)
        if item["more"]:
            omitted.append(f"{item['more']:,} more rows are in {item['file']}.")
    told = [
        f"{', '.join(names)}: {caption}" if len(captions) > 1 else caption
        for caption, names in captions.items()
    ]
    return _table(next(iter(items.values())), " ".join(told + omitted), records)


def _people(items: dict[str, dict[str, Any]]) -> Table:
    """A group that several analyses share has one row, with all that any of them tells of it."""
    merged: list[dict[str, str]] = []
    for analysis, item in items.items():
        for record in _records(item):
            if analysis and record["group"] == EVERYONE:  # they need not be another's everyone
                record["group"] = f"{EVERYONE}, in {analysis}"
            known = {name: cell for name, cell in record.items() if cell != _NO_VALUE}
            agreeing = (
                row
                for row in merged
                if all(row.get(name, cell) == cell for name, cell in known.items())
            )
            if (row := next(agreeing, None)) is None:
                merged.append(known)
            else:
                row |= known
    cohorts = list(dict.fromkeys(row["cohort"] for row in merged))
    merged.sort(key=lambda row: (cohorts.index(row["cohort"]), not row["n"]))
    first = next(iter(items.values()))
    return _table(first, first["caption"], merged)
