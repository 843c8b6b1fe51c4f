"""One value for each scan, from all the rows of all the tables that speak of it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bidsssm.core.errors import Problems
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.table import Table, label_key

# A table's column, of which the given rows are checked. A missing cell is NaN.
Reader = Callable[[Table, list[int]], Sequence[Any]]

_MOST_SHOWN = 5


class _Claim(NamedTuple):
    value: Any
    table: Table
    row: int

    def __str__(self) -> str:
        return f"'{self.value}' in {self.table.path}, line {self.table.lines[self.row]}"


def agreed_values(
    column: str, keys: Sequence[Key], extra: list[KeyedTable], own: list[KeyedTable], read: Reader
) -> list[object]:
    """A row in an extra table hides the dataset's own rows."""
    holders = extra + own
    if len(holders) == 1 and max(map(len, found := holders[0].rows_for(keys)), default=0) < 2:
        holders[0].check(column)
        cells = read(holders[0].table, [rows[0] for rows in found if rows])
        return [cells[rows[0]] if rows else math.nan for rows in found]

    said: list[dict[object, _Claim]] = [{} for _ in keys]
    hidden, problems = set[int](), Problems()
    for keyed in holders:
        with problems.collect():
            keyed.check(column)
            pairs = [(at, row) for at, rows in enumerate(keyed.rows_for(keys)) for row in rows]
            if keyed in extra:
                hidden |= {at for at, _ in pairs}
            else:
                pairs = [(at, row) for at, row in pairs if at not in hidden]
            cells = read(keyed.table, [row for _, row in pairs])
            for at, row in pairs:
                if isinstance(cell := cells[row], str) or not math.isnan(cell):
                    meaning = label_key(cell) if isinstance(cell, str) else cell
                    said[at].setdefault(meaning, _Claim(cell, keyed.table, row))
    torn = [(key, claims) for key, claims in zip(keys, said, strict=True) if len(claims) > 1]
    for key, claims in torn[:_MOST_SHOWN]:
        cause = f"the tables disagree on '{column}': " + " but ".join(map(str, claims.values()))
        remedy = "Correct one of them, or rename its column if it is another measure."
        problems.add(" ".join(key).strip(), cause, remedy)
    problems.raise_any()
    return [next(iter(claims.values())).value if claims else math.nan for claims in said]
