"""The tables that asegstats2table and aparcstats2table write."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.inputs.freesurfer.subject_measures import (
    ICV_NAMES,
    Measure,
    Measures,
    parcel_name,
    volume_name,
)
from bidsssm.inputs.freesurfer.subjects import final_runs
from bidsssm.inputs.identifiers import Key, scan_key
from bidsssm.inputs.tables.table import Table, read_table

_PARCEL = re.compile(r"(?P<hemisphere>[lr]h)_(?P<name>.+)_(?P<measure>[a-z]+)")
_SUBJECT_COLUMN = re.compile(r"Measure:.+|[lr]h\..+\.[a-z]+")
_SURFACE_TOTALS = ("MeanThickness", "WhiteSurfArea")


def read_stats_tables(
    paths: Sequence[Path], measure: Measure, parcellation: str = "aparc"
) -> dict[Key, Measures]:
    """Join tables by subject. An aseg table beside surface tables supplies the ICV alone."""
    regions: dict[Key, dict[str, float]] = defaultdict(dict)
    totals: dict[Key, dict[str, float]] = defaultdict(dict)
    subjects: dict[Key, str] = {}
    problems = Problems()
    for path in paths:
        with problems.collect():
            table = read_table(path).without_repeated_rows()
            rows = _subject_rows(table)
            names = _subject_names(table)
            subjects |= {key: names[row] for key, row in rows.items()}
            _check_parcellation(table, parcellation)
            region_columns, total_columns = _columns(table, measure)
            _merge(regions, table, rows, region_columns)
            _merge(totals, table, rows, total_columns)
    problems.raise_any()
    if not regions:
        remedy = f"Give the output of asegstats2table or aparcstats2table with --meas {measure}."
        raise refusal(listing(paths), f"holds no regional {measure}", remedy, ExitCode.USAGE)
    return {key: Measures.of(regions[key], totals[key], subjects[key]) for key in sorted(regions)}


def _check_parcellation(table: Table, wanted: str) -> None:
    """Parcellations share names but not borders, so a model must know which it was made from."""
    stated = re.fullmatch(r"[lr]h\.(.+?)(\.mapped|40)?\.[a-z]+", table.columns[0])
    if stated and wanted not in (stated[1], stated[1] + (stated[2] or "")):
        cause = f"is of the parcellation {stated[1]}, not {wanted}"
        remedy = f'Give tables of {wanted}, or derive with parcellation = "{stated[1]}".'
        raise refusal(table.path, cause, remedy)


def _subject_names(table: Table) -> list[str]:
    """Subjects are sometimes named by their folder, or by the stats file in it."""
    return [Path(cell.partition("/stats/")[0]).name for cell in table.cells(table.columns[0])]


def _subject_rows(table: Table) -> dict[Key, int]:
    first, *others = table.columns
    cells = table.cells(first)
    if any(cell in ICV_NAMES or cell.startswith(("Left-", "lh_", "rh_")) for cell in cells):
        raise refusal(table.path, "has a row for each region", "Write it without --transpose.")
    for column in filter(_SUBJECT_COLUMN.fullmatch, others):
        if table.cells(column) != cells:
            cause = f"its columns '{first}' and '{column}' list different subjects"
            raise refusal(table.path, cause, "Give the tables as separate files.")
    names = _subject_names(table)
    final = final_runs(names)
    rows: dict[Key, int] = {}
    remedy = "Keep one row for each subject and session."
    for row, name in enumerate(names):
        if name not in final:
            continue
        person, session = scan_key(name)
        where = f"{table.path}, line {table.lines[row]}"
        if not person:
            raise refusal(where, "names no subject", remedy)
        if (person, session) in rows:
            who = f"{person} {session}".strip()
            raise refusal(where, f"lists {who} twice, with different values", remedy)
        rows[person, session] = row
    return rows


def _columns(table: Table, measure: Measure) -> tuple[dict[str, str], dict[str, str]]:
    """The standard names of the columns of regions, and of totals."""
    first, *others = table.columns
    parcels = list(filter(None, map(_PARCEL.fullmatch, others)))
    held = {parcel["measure"] for parcel in parcels}
    if not parcels:
        held = {first.removeprefix("Measure:") if first.startswith("Measure:") else "volume"}
    if measure not in held and (parcels or held != {"volume"}):
        remedy = f"Give the table that was written with --meas {measure}."
        raise refusal(table.path, f"holds {listing(sorted(held))}, not {measure}", remedy)
    totals = {column: column for column in others if column in ICV_NAMES}
    regions: dict[str, str | None] = {}
    for parcel in parcels:
        if parcel["name"] in _SURFACE_TOTALS:
            totals[parcel.string] = f"{parcel['hemisphere']}_{parcel['name']}"
        elif parcel["measure"] == measure:
            regions[parcel.string] = parcel_name(parcel["hemisphere"], parcel["name"])
    if measure == "volume" and (not parcels or first == "Measure:volume"):
        plain = (c for c in others if not (_PARCEL.fullmatch(c) or _SUBJECT_COLUMN.fullmatch(c)))
        regions |= {column: volume_name(column) for column in plain}
    return {column: name for column, name in regions.items() if name}, totals


def _merge(
    into: dict[Key, dict[str, float]], table: Table, rows: dict[Key, int], names: dict[str, str]
) -> None:
    for column, name in names.items():
        values = table.numbers(column, rows.values())
        for key, row in rows.items():
            where = f"{table.path}, line {table.lines[row]}"
            value = values[row]
            earlier = into[key].get(name, math.nan)
            if value < 0:
                raise refusal(where, f"'{column}' is negative", "Write n/a for a missing value.")
            # With subjects of two versions, each has 0 under the other version's name.
            if earlier > 0 and value > 0 and not math.isclose(earlier, value, rel_tol=1e-5):
                cause = f"'{column}' is {value:g}, but {name} was already given as {earlier:g}"
                raise refusal(where, cause, "Give tables of one run and one parcellation.")
            if not earlier > 0 and not math.isnan(value):
                into[key][name] = value
