"""The one writer of tables: BIDS style, and safe to open in a spreadsheet."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd

_BREAKS = re.compile(r"[\t\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")
_SIGNED_NUMBER = re.compile(r"[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def write_tsv(frame: pd.DataFrame, path: Path) -> None:
    """Write the columns of `frame`, not its index. Floats read back exactly."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream, delimiter="\t", lineterminator="\n")
        writer.writerow(map(_cell, frame.columns))
        writer.writerows(map(_cell, row) for row in frame.itertuples(index=False, name=None))


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return "n/a"
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return repr(float(value))
    text = _BREAKS.sub(" ", str(value)).strip()
    # A spreadsheet evaluates a cell that starts like this. A sign alone is a label.
    if len(text) > 1 and text[0] in "=+-@" and not _SIGNED_NUMBER.fullmatch(text):
        return f"'{text}"
    return text or "n/a"
