"""What a table's BIDS sidecar says about the numbers in a column."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bidsssm.core.errors import refusal
from bidsssm.inputs.tables.numerals import readings
from bidsssm.inputs.text_files import read_text

_MEANS_MISSING = re.compile(
    r"\W*(n/?a|missing( data| value)?|unknown|refused|do(n't| not) know|no (data|answer)"
    r"|not (available|applicable|asked|assessed|collected|done|known|measured|recorded))\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ColumnNotes:
    levels: frozenset[str]
    missing_codes: frozenset[float]
    minimum: float
    maximum: float

    def vouches_for(self, value: float) -> bool:
        """Whether a stated range makes a value that looks like a code a measurement."""
        stated = self.minimum if value < 0 else self.maximum
        return math.isfinite(stated) and self.minimum <= value <= self.maximum


def read_sidecar(table: Path) -> dict[str, Any]:
    """The sidecar's entries, by column name in lower case."""
    path = table.with_suffix(".json")
    if not (path.exists() or path.is_symlink()):
        return {}
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        cause = f"is not valid JSON ({error}), so its codes for missing values cannot be read"
        raise refusal(path, cause, "Correct the file or remove it.") from None
    return {name.casefold(): entry for name, entry in _mapping(entries).items()}


def column_notes(sidecar: dict[str, Any], column: str) -> ColumnNotes:
    entry = _mapping(sidecar.get(column.casefold()))
    levels = _mapping(entry.get("Levels"))
    codes = {
        readings(level).get(".", math.nan)
        for level, meaning in levels.items()
        if _MEANS_MISSING.fullmatch(str(_mapping(meaning).get("Description", meaning)))
    }
    low, high = entry.get("Minimum"), entry.get("Maximum")
    return ColumnNotes(
        frozenset(level.casefold() for level in levels),
        frozenset(codes),
        low if isinstance(low, int | float) else -math.inf,
        high if isinstance(high, int | float) else math.inf,
    )


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
