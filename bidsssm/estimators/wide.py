"""Matrices of scans by voxels, which stay on disk when they are large and are read in blocks."""

import math
import mmap
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from bidsssm.estimators.types import AnyArray, Floats, Ints

MOST_BYTES_HELD = 2**28
_COLUMNS_PER_BLOCK = 8192
_MOST_VALUES_A_BLOCK = 2**24
_ROWS_MAPPED = 128


def wide_array(rows: int, columns: int, dtype: DTypeLike) -> AnyArray:
    """An empty array. A large one maps a temporary file."""
    size = rows * columns * np.dtype(dtype).itemsize
    if size <= MOST_BYTES_HELD:
        return np.empty((rows, columns), dtype)
    with tempfile.TemporaryFile() as file:
        # Written out, so that a full disk is an error now and not a crash later.
        for _ in range(0, size, 2**24):
            file.write(bytes(2**24))
        file.flush()
        return np.ndarray((rows, columns), dtype, mmap.mmap(file.fileno(), size))


def release(rows: AnyArray) -> None:
    """Give back the memory of the parts that have been read or written."""
    if isinstance(rows.base, mmap.mmap):
        rows.base.madvise(mmap.MADV_DONTNEED)


def some_rows(rows: Floats, chosen: Ints) -> Floats:
    """`rows[chosen]`, which stays on disk if it is large."""
    taken = wide_array(len(chosen), rows.shape[1], rows.dtype)
    for start in range(0, len(chosen), _ROWS_MAPPED):
        taken[start : start + _ROWS_MAPPED] = rows[chosen[start : start + _ROWS_MAPPED]]
        release(rows)
        release(taken)
    return taken


def column_blocks(rows: Floats, width: int = _COLUMNS_PER_BLOCK) -> Iterator[tuple[slice, Floats]]:
    """Each block's place among the columns, and its values, which are only for reading."""
    most = max(1, _MOST_VALUES_A_BLOCK // len(rows)) if len(rows) else _COLUMNS_PER_BLOCK
    width = min(width, most)
    fetched = width * math.ceil(min(_COLUMNS_PER_BLOCK, most) / width)
    for first in range(0, rows.shape[1], fetched):
        part = rows[:, first : first + fetched]
        if isinstance(rows.base, mmap.mmap):
            # The system maps far more than is touched, so a whole column would bring in the file.
            mapped = part
            part = np.empty(part.shape, part.dtype)
            for row in range(0, len(rows), _ROWS_MAPPED):
                part[row : row + _ROWS_MAPPED] = mapped[row : row + _ROWS_MAPPED]
                release(rows)
        for start in range(0, part.shape[1], width):
            yield slice(first + start, first + start + width), part[:, start : start + width]


class SomeColumns(Sequence[Floats]):
    """Some columns of rows that are read when they are asked for.

    Each is then kept in a temporary file, which is far less to read again than the whole rows.
    """

    def __init__(self, rows: Sequence[Floats], columns: Ints) -> None:
        self._rows = rows
        self._columns = columns
        self._dtype = rows[0].dtype
        self._is_kept = np.zeros(len(rows), dtype=bool)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def __reduce__(self) -> tuple[Any, ...]:
        return SomeColumns, (self._rows, self._columns)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, at: Any) -> Any:
        size = len(self._columns) * self._dtype.itemsize
        offset = range(len(self))[at] * size
        if self._is_kept[at]:
            return np.frombuffer(
                bytearray(os.pread(self._file.fileno(), size, offset)), self._dtype
            )
        values = self._rows[at].take(self._columns)
        self._is_kept[at] = os.pwrite(self._file.fileno(), values, offset) == size
        return values
