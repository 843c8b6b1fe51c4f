"""Numbers, missing values and codes for them, as people write them."""

import math
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from bidsssm.estimators.types import Floats

_MISSING = {"", "n/a", "na", "n.a.", "nan", "#n/a", "<na>", "null", "#null!", "\\n", ".", "?"}
DASHES = {"-", "--", "---", "–", "—"}
# The added words can be true labels, so they mean "missing" only among numbers.
_NO_NUMBER = _MISSING | DASHES | {"none", "missing", "unknown", "nd", "n.d.", "not available"}
_PLAIN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([,\s'’])\d{3}(\1\d{3})*(\.\d*)?")
_QUANTITY = re.compile(
    r"[<>≤≥~]=?\s*[\d.,]+|[+-]?[\d.,]+\s*(%|y|yrs?|years?|[mk]?g|[cm]?m[23²³]?|ml|[mk]bq)",
    re.IGNORECASE,
)
_SWAP_MARKS = str.maketrans(",.", ".,")
_NOT_PLAIN = re.compile(r"[^\d.e+\t-]", re.ASCII)
_ONLY_DECIMAL = re.compile(r"\.(?!\d{3}\t)")
_RUNS = [
    *(digit * length for digit in "789" for length in range(2, 13)),
    *("6" * length for length in range(3, 13)),
    *("9" * length + last for length in range(2, 12) for last in "012345678"),
]
CODES = {-1.0, -4.0, -9.0} | {
    sign * float(f"{run}.{'9' * nines}") for sign in (1, -1) for run in _RUNS for nines in range(7)
}
_FEWEST_FOR_A_SPREAD = 5


class StoredNumber(str):
    """The text of a workbook's numeric cell, whose point is certainly a decimal point."""


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_missing_number(cell: str) -> bool:
    return cell.casefold() in _NO_NUMBER


def plain_numbers(cells: Sequence[str]) -> list[float] | None:
    """A column as programs write it, read at once; None if its cells need `readings`."""
    text = "\t".join(cells).replace("n/a", "") + "\t"
    if _NOT_PLAIN.search(text) or ("." in text and not _ONLY_DECIMAL.search(text)):
        return None
    try:
        values = [math.nan if cell in ("", "n/a") else float(cell) for cell in cells]
    except ValueError:
        return None
    return None if math.inf in values or -math.inf in values else values


# Each cell of a column is looked at several times in a row.
@lru_cache(maxsize=1 << 14, typed=True)
def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that it can be read with."""
    if isinstance(cell, StoredNumber):
        return {".": float(cell)} if "." in cell else dict.fromkeys(".,", float(cell))
    # BIDS caps ages at 89+ for privacy.
    text = cell[:2] if cell in {"89+", "90+"} else cell.replace("−", "-").removeprefix("'")
    by_mark = {".": _with_point(text), ",": _with_point(text.translate(_SWAP_MARKS))}
    return {mark: value for mark, value in by_mark.items() if math.isfinite(value)}


def _with_point(text: str) -> float:
    if _PLAIN.fullmatch(text):
        return float(text)
    grouped = _GROUPED.fullmatch(text)
    return float(text.replace(grouped[1], "")) if grouped else math.nan


def is_quantity(cell: str) -> bool:
    """Whether the cell is a number, or one with a unit or a bound such as 72 kg or <5."""
    return bool(readings(cell) or _QUANTITY.fullmatch(cell))


def marks_shown(cells: Iterable[dict[str, float]]) -> set[str]:
    """The decimal marks of those cells that can be read in only one way."""
    return {mark for cell in cells if len(cell) == 1 for mark in cell}


def is_ambiguous(cell: dict[str, float]) -> bool:
    return len(cell) == 2 and cell["."] != cell[","]


def settle(cells: Sequence[dict[str, float]], table_mark: str) -> list[float]:
    """One value for each cell of a column; NaN where 1,234 or 1.234 stays ambiguous.

    The other cells of the column decide. Failing that the table's decimal mark does,
    but only if the sizes of the column's other numbers agree with it.
    """
    shown = marks_shown(cells)
    if shown == {"."} and not any(abs(c["."]) > abs(c[","]) for c in cells if len(c) == 2):
        return [cell.get(".", math.nan) for cell in cells]
    small = max((min(map(abs, cell.values())) for cell in cells if is_ambiguous(cell)), default=0)
    sure = [abs(min(cell.values())) for cell in cells if cell and not is_ambiguous(cell)]
    like_thousands = max(sure, default=0) >= max(10 * small, 100)

    def value(cell: dict[str, float]) -> float:
        if not is_ambiguous(cell):
            return next(iter(cell.values()), math.nan)
        if len(shown) > 1:
            return math.nan
        mark = next(iter(shown), table_mark)
        as_decimal = abs(cell[mark]) == min(map(abs, cell.values()))
        return cell[mark] if (shown and as_decimal) or as_decimal != like_thousands else math.nan

    return [value(cell) for cell in cells]


def suspect_codes(values: Sequence[float], *, may_be_signed: bool) -> set[float]:
    """The values that are shaped like a code, and that the rest of their column speaks against.

    `may_be_signed` says that the table or the column's name makes negative values ordinary.
    """
    shaped = CODES.intersection(values)
    if not shaped:
        return set()
    others = np.array([v for v in values if v not in shaped and not math.isnan(v)])

    def is_code(value: float) -> bool:
        if value < 0:
            return _is_negative_code(value, others, may_be_signed)
        return _is_positive_code(value, values.count(value), others)

    return set(filter(is_code, shaped))


def _is_positive_code(value: float, repeats: int, others: Floats) -> bool:
    if not len(others):
        return value >= 9999 and set(f"{value:.0f}") == {"9"}
    low = others.min()
    high = np.abs(others).max()
    if len(others) < _FEWEST_FOR_A_SPREAD:
        factor = 3 if len(others) > 1 and set(f"{value:.0f}") == {"9"} else 10
        return bool(value > factor * high or value < low / 20)
    if value < low:
        return bool(value < low / 10 and np.log(low / value) > 4 * np.log(others).std())
    gap = (value - high) / (others.std() or 1e-300)
    if repeats == 1:
        return bool(value > 2 * high and gap > 3)
    # Real values seldom pile up on one number with a stretch of nothing below it.
    return bool(gap > (1.5 if repeats == 2 else 0.8) and value - high > 3)


def _is_negative_code(value: float, others: Floats, may_be_signed: bool) -> bool:
    if not len(others):
        return value <= -999 or (value <= -99 and not may_be_signed)
    if value == -1 and set(others) <= {0, 1}:  # the usual coding of a contrast
        return False
    low = others.min()
    size = np.abs(others).max()
    if low >= 0 and not may_be_signed:
        return True
    if len(others) < _FEWEST_FOR_A_SPREAD:
        return bool(value < -9 and -value > 10 * size)
    far = low - value > 4 * others.std()
    return bool((value < -9 and -value > 2 * size and far) or (low > 0 and (far or low > 10)))
