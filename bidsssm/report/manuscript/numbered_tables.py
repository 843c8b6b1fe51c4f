"""The numbered tables: the report's own, rounded as there. Several analyses share them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from bidsssm.report.pages import Chapter
from bidsssm.report.themes import TABLE_OF_PEOPLE

MOST_TABLES = 8
_MOST_NAMED = 3
_NO_VALUE = "–"
Rows = dict[tuple[str, str], dict[str, str]]  # of Table 1, by cohort and group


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
    """A group that several analyses share has one row, with all that any of them tells of it.

    Analyses in which a cohort's name stands for other people each get their own rows.
    """
    blocks: dict[tuple[str, ...], Rows] = {}
    for analysis, item in items.items():
        rows = _rows_of_people(item)
        sharing = next((names for names, block in blocks.items() if _agree(block, rows)), ())
        block = blocks.pop(sharing, {})
        for key, row in rows.items():
            block[key] = block.get(key, {}) | row
        blocks[*sharing, analysis] = block
    records = []
    most_shared = sorted(blocks, key=len, reverse=True)
    for names in most_shared:
        block = blocks[names]
        is_long = names == most_shared[0] and len(names) > _MOST_NAMED
        label = "all but those below" if is_long else ", ".join(names)
        whose = {"analysis": label} if len(blocks) > 1 else {}
        cohorts = list(dict.fromkeys(cohort for cohort, _ in block))
        in_order = sorted(
            block.values(), key=lambda row: (cohorts.index(row["cohort"]), not row["n"])
        )
        records += [whose | row for row in in_order]
    first = next(iter(items.values()))
    return _table(first, max((item["caption"] for item in items.values()), key=len), records)


def _rows_of_people(item: dict[str, Any]) -> Rows:
    rows = {}
    for record in _records(item):
        known = {name: cell for name, cell in record.items() if cell != _NO_VALUE}
        rows[record["cohort"], record["group"]] = known
    return rows


def _agree(first: Rows, second: Rows) -> bool:
    shared = first.keys() & second.keys()
    first_cohort, _ = next(iter(second))
    fewer, more = sorted(({cohort for cohort, _ in rows} for rows in (first, second)), key=len)
    return (
        fewer <= more
        and any(cohort == first_cohort for cohort, _ in shared)
        and all(
            first[key].get(name, cell) == cell
            for key in shared
            for name, cell in second[key].items()
        )
    )
