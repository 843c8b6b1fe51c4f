"""Finds the separator, the header and the body of a table as people save it."""

import csv
import io
import re
import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bidsssm.core.errors import InputError, listing, refusal
from bidsssm.inputs.files import read_text

_SEPARATORS = "\t;,|"
_LINES_SEARCHED = 60
_CELLS_SEARCHED = 8
ROW_NAMES = ""  # the header that R and pandas give their first column
_BETWEEN_WORDS = re.compile(r"[\s_.#-]+")
_SUMMARIES = {"total", "totals", "sum", "mean", "average", "median"}
_SPREADS = {"sd", "std", "stdev", "min", "max", "count"}


class Row(NamedTuple):
    line: int
    cells: list[str]


class _SeparatorFit(NamedTuple):
    """The greater, the likelier that the separator is the table's."""

    has_header: bool = False
    evenness: float = 0  # the share of rows that are as wide as the header
    width: int = 0


@dataclass(frozen=True)
class Layout:
    header: list[str]
    lines: list[int]
    rows: list[list[str]]
    separator: str


def header_key(name: str) -> str:
    """What two spellings of one header have in common."""
    return _BETWEEN_WORDS.sub("", name.casefold())


def read_layout(path: Path, header_has: Collection[str]) -> Layout:
    rows, separator = _read_rows(path, header_has)
    start = _header_index(rows, header_has)
    if start is None:
        raise _no_header(path, rows, header_has)
    header = rows[start].cells
    body = [row for row in rows[start + 1 :] if not _is_aside(row.cells, header)]
    body = _without_summary(body)
    names = {key for key in map(header_key, header) if key and not key.isdecimal()}
    enough = max(2, min(len(names), _CELLS_SEARCHED) / 2)
    for line, cells in body:
        _check_row(f"{path}, line {line}", cells, len(header), separator)
        if len(names.intersection(map(header_key, cells[:_CELLS_SEARCHED]))) >= enough:
            cause = "is a second header, whose columns are not those of the first"
            remedy = "Give the joined tables the same columns in the same order."
            raise refusal(f"{path}, line {line}", cause, remedy)
    padded = [(cells + [""] * len(header))[: len(header)] for _, cells in body]
    return Layout(header, [line for line, _ in body], padded, separator)


def _read_rows(path: Path, header_has: Collection[str]) -> tuple[list[Row], str]:
    """The rows that are not blank, and the separator, which is empty for a workbook."""
    suffix = path.suffix.lower()
    if suffix in {".xls", ".ods", ".numbers", ".sav"}:
        raise refusal(path, f"{suffix} files are not read", "Save it as .xlsx, CSV or TSV.")
    if suffix in {".xlsx", ".xlsm"}:
        return _chosen_sheet(path, header_has), ""
    text = read_text(path)
    if "\0" in text:
        raise refusal(path, "is not UTF-8 text", "Save it as 'CSV UTF-8', TSV or .xlsx.")
    separator = _separator(text, header_has)
    return _filled(_split(path, text, separator)), separator


def _chosen_sheet(path: Path, header_has: Collection[str]) -> list[Row]:
    from bidsssm.inputs.tables.sheets import read_sheets  # slow, and most tables are text

    sheets = {name: _filled(rows) for name, rows in read_sheets(path).items()}
    fitting = [name for name in sheets if _header_index(sheets[name], header_has) is not None]
    if len(fitting) > 1:
        cause = f"has more than one sheet that could be the table: {listing(fitting)}"
        raise refusal(path, cause, "Hide the other sheets, or save the right one as a file.")
    return sheets[fitting[0]] if fitting else next(iter(sheets.values()), [])


def _separator(text: str, header_has: Collection[str]) -> str:
    """The separator under which a header appears and most rows are as wide as it."""
    lines = text.split("\n", _LINES_SEARCHED)[:_LINES_SEARCHED]

    def fit(separator: str) -> _SeparatorFit:
        sample = (line[: csv.field_size_limit()] for line in lines)
        reader = csv.reader(sample, delimiter=separator, skipinitialspace=True)
        try:
            rows = _filled([(0, [cell.strip() for cell in cells]) for cells in reader])
        except csv.Error:
            return _SeparatorFit()
        start = _header_index(rows, header_has)
        if start is None:
            return _SeparatorFit()
        width = len(rows[start].cells)
        evenness = sum(len(row.cells) == width for row in rows[start:]) / len(rows)
        return _SeparatorFit(has_header=True, evenness=evenness if width > 1 else 0, width=width)

    best = max(_SEPARATORS, key=fit)
    # Spaces occur inside cells too, so they separate only when nothing else does.
    return " " if fit(best).width < 2 and fit(" ").evenness == 1 else best


def _split(path: Path, text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    line = 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error:
        raise _open_quote(f"{path}, line {line}") from None
    # An unclosed quote runs to the end of the file.
    last_cell = rows[-1].cells[-1] if rows and rows[-1].cells else ""
    if "\n" in last_cell.strip() and text.count('"') % 2:
        raise _open_quote(f"{path}, line {rows[-1].line}")
    tidy = _unguarded if "'" in text else str.strip
    return [Row(line, list(map(tidy, cells))) for line, cells in rows]


def _unguarded(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from evaluating the cell."""
    cell = cell.strip()
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _filled(rows: Iterable[tuple[int, list[str]]]) -> list[Row]:
    return [Row(line, cells) for line, cells in rows if any(cells)]


def _header_index(rows: list[Row], header_has: Collection[str]) -> int | None:
    """The first row that is not a title: titles fill fewer cells than the table does."""
    if not rows:
        return None
    counts = [sum(map(bool, cells)) for _, cells in rows[:_LINES_SEARCHED]]
    usual = statistics.median_high(counts)
    if not header_has:
        # The header of a column of row names is empty.
        needed = [usual if row.cells[0] else usual - 1 for row in rows[:_LINES_SEARCHED]]
        return next(index for index, count in enumerate(counts) if count >= needed[index])
    wanted = set(map(header_key, header_has)) - {ROW_NAMES}
    fullest_first = sorted(range(len(counts)), key=lambda index: 2 * counts[index] <= usual)
    for index in fullest_first:
        if wanted & set(map(header_key, rows[index].cells)):
            return index
    first = fullest_first[0]
    return first if ROW_NAMES in header_has and not rows[first].cells[0] else None


def _is_aside(cells: list[str], header: list[str]) -> bool:
    """A comment, or the header again where two files were joined."""
    is_comment = cells[0].startswith("# ") or (cells[0].startswith("#") and not any(cells[1:]))
    return is_comment or [cells[0].lstrip("\ufeff"), *cells[1:]] == header


def _without_summary(body: list[Row]) -> list[Row]:
    """Without closing rows such as "Total", which would pass for one more participant."""
    labels = [cells[0].casefold().removesuffix(":") for _, cells in body]
    end = len(body)
    while end and labels[end - 1] in _SUMMARIES | _SPREADS:
        end -= 1
    # "SD" or "Max" alone may be a person.
    for index in range(end, len(body)):
        if labels[index] in _SUMMARIES:
            return body[:index]
    return body


def _check_row(where: str, cells: list[str], width: int, separator: str) -> None:
    if any(cells[width:]):
        cause = f"has {len(cells)} cells where the header has {width}"
        remedy = f"Name every column, and put quotes round a cell that contains {separator!r}."
        raise refusal(where, cause, remedy)
    if separator and any("\n" in cell and cell.count(separator) >= width - 1 for cell in cells):
        raise _open_quote(where)


def _open_quote(where: str) -> InputError:
    cause = "a quotation mark opens a cell that swallows the following rows"
    return refusal(where, cause, "Close the quotation mark or remove it.")


def _no_header(path: Path, rows: list[Row], header_has: Collection[str]) -> InputError:
    if not rows:
        return refusal(path, "is empty", "Give a table with a header and one row for each entry.")
    cause = f"no header was found; the first row reads: {listing(filter(None, rows[0].cells))}"
    return refusal(path, cause, f"Name a column one of: {listing(filter(None, header_has))}.")
