"""A DataFrame as a table. Its numbers stay numbers, and get the checks that a file's do."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.inputs.tables.layout import Layout
from bidsssm.inputs.tables.numerals import StoredNumber
from bidsssm.inputs.tables.table import ColumnNotes, Table

_SECONDS_A_DAY = 86_400


class FrameTable(Table):
    def __init__(self, name: str, frame: pd.DataFrame) -> None:
        header = [str(column).strip() for column in frame.columns]
        super().__init__(Path(name), Layout(header, list(range(len(frame))), [], ""), list)
        self._durations = {
            name for name, kind in zip(header, frame.dtypes, strict=True) if kind.kind == "m"
        }
        self._frame = frame.apply(_in_days) if self._durations else frame
        self._as_text: dict[int, list[str]] = {}

    def _cells_at(self, place: int) -> list[str]:
        """As labels are compared, and as a message quotes a value."""
        if place not in self._as_text:
            self._as_text[place] = list(map(_text, self._frame.iloc[:, place]))
        return self._as_text[place]

    def has_levels(self, column: str) -> bool:
        """Its type says so, as a file's sidecar would."""
        values = self._frame.iloc[:, self._places_of(column)[0]]
        return isinstance(values.dtype, pd.CategoricalDtype)

    def notes(self, column: str) -> ColumnNotes:
        notes = super().notes(column)
        return replace(notes, units="days") if self.find(column) in self._durations else notes

    def _read_plain(self, column: str) -> list[float] | None:
        places = self._places_of(column)
        values = self._frame.iloc[:, places[0]]
        if len(places) > 1 or values.dtype.kind not in "iuf":
            return super()._read_plain(column)
        numbers = values.to_numpy(dtype=float, na_value=np.nan)
        return None if np.isinf(numbers).any() else numbers.tolist()


def _in_days(column: pd.Series) -> pd.Series:
    return column.dt.total_seconds() / _SECONDS_A_DAY if column.dtype.kind == "m" else column


def _text(value: Any) -> str:
    if pd.isna(value) is True:
        return ""
    is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
    if is_number and np.isfinite(value):
        return StoredNumber(str(value).removesuffix(".0"))
    return str(value).strip()
