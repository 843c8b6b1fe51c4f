"""Whether anything shows that a caller's facts are in another order than the scans.

Rows with no key are paired by their order, which holds only until something contradicts it.
Nothing here decides who a row is: it can only refuse.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm.core.errors import ExitCode, InputError, refusal
from bidsssm.inputs.identifiers import PARTICIPANT_HEADERS, SESSION_HEADERS, bids_id, without_prefix
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.numerals import is_missing
from bidsssm.inputs.tables.table import label_key

Label = tuple[str, ...]  # its runs of letters and of digits
PERSON_HEADERS = frozenset(map(header_key, PARTICIPANT_HEADERS))
VISIT_HEADERS = frozenset(map(header_key, SESSION_HEADERS))
_FEWEST_NUMBERED = 5  # rows; in fewer, any whole numbers may well be distinct
_LONGEST_LABEL = 8  # runs
_INDEX = "its index"
_NAME_THE_ROWS = "Say whose each row is in both, in a column participant_id and any session_id."


def check_order(scans: pd.DataFrame, paths: Sequence[Path | None], facts: pd.DataFrame) -> None:
    """`scans` has a row for each scan, with its measures or with whatever else was given of it."""
    _check_shared_columns(scans, facts)
    of_facts = _labellings(facts)
    mentions = {name: [{label} for label in labels] for name, labels in _labellings(scans).items()}
    if of_facts and paths and all(paths):
        mentions["their paths"] = [_labels_in(str(path)) for path in paths]
    contradictions = []
    for of_scans, mentioned in mentions.items():
        for column, labels in of_facts.items():
            agreement = _agreement(mentioned, labels)
            if agreement:
                return
            if agreement is not None:
                contradictions.append(
                    f"{column} has the same labels as the scans have in {of_scans}"
                )
    if contradictions:
        remedy = "Give the scans as a dictionary by participant_id." if paths else _NAME_THE_ROWS
        raise _mismatch(f"is in another order than the scans: {contradictions[0]}", remedy)


def check_same_index(scans: pd.Index, facts: pd.Index) -> None:
    """An index of plain numbers names nobody, but shows when one side was sorted or filtered."""
    if scans.equals(facts) or len(scans) != len(facts):
        return
    are_reordered = set(scans) == set(facts)
    is_either_reset = any(map(_is_default, (scans, facts)))
    if are_reordered or not is_either_reset:
        remedy = (
            "If the index says whose each row is, name it with rename_axis('participant_id') in "
            "both. If it does not, and the rows belong together in this order, drop it from both."
        )
        raise _mismatch("has another index than the scans, so its rows may be others'", remedy)


def _mismatch(cause: str, remedy: str) -> InputError:
    return refusal("`facts`", cause, remedy, ExitCode.USAGE)


def _is_default(index: pd.Index) -> bool:
    return index.equals(pd.RangeIndex(len(index)))


def _check_shared_columns(scans: pd.DataFrame, facts: pd.DataFrame) -> None:
    place_in_scans = {header_key(str(name)): place for place, name in enumerate(scans.columns)}
    for place, name in enumerate(facts.columns):
        key = header_key(str(name))
        if key not in place_in_scans:
            continue
        pairs = zip(scans.iloc[:, place_in_scans[key]], facts.iloc[:, place], strict=True)
        for row, (of_scan, of_facts) in enumerate(pairs):
            if key not in PERSON_HEADERS and _differ(_text(of_scan), _text(of_facts)):
                cause = f"has the {name} {of_facts} in row {row}, where the scans have {of_scan}"
                raise _mismatch(f"{cause}, so its rows may be others'", _NAME_THE_ROWS)


def _differ(first: str, second: str) -> bool:
    """An empty cell contradicts nothing, and nor does rounding."""
    if is_missing(first) or is_missing(second):
        return False
    here, there = (label_key(without_prefix("ses", cell)) for cell in (first, second))
    if isinstance(here, float) and isinstance(there, float) and (here % 1 or there % 1):
        return not math.isclose(here, there, rel_tol=0.01)
    return here != there


def _text(cell: Any) -> str:
    return "" if pd.isna(cell) is True else str(cell)


def _labellings(frame: pd.DataFrame) -> dict[str, list[Label]]:
    """The columns that could tell the rows apart, and the index if it could."""
    columns = {str(name): values for name, values in frame.items()}
    if frame.index.nlevels == 1 and not _is_default(frame.index):
        columns[_INDEX] = frame.index.to_series()
    return {
        name: list(map(_label, values))
        for name, values in columns.items()
        if header_key(name) in PERSON_HEADERS or _may_identify(values)
    }


def _may_identify(values: pd.Series) -> bool:
    if values.dtype.kind in "iuf" and (len(values) < _FEWEST_NUMBERED or (values % 1).any()):
        return False
    return not values.isna().any() and values.astype(str).is_unique


def _runs(text: str) -> Label:
    runs = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return tuple(str(int(run)) if run.isdecimal() else run for run in runs)


def _label(cell: object) -> Label:
    bare = without_prefix("sub", _text(cell))
    return _runs(bare.removesuffix(".0"))[-_LONGEST_LABEL:]


def _labels_in(path: str) -> set[Label]:
    """SPM puts letters before a file's name, so that swP18.nii has the label P18."""
    runs = _runs(path)
    labels: set[Label] = set()
    for start, first in enumerate(runs):
        labels.add((first,))
        endings = [first] if first.isdecimal() else [first[cut:] for cut in range(len(first))]
        for end in range(start + 2, min(start + _LONGEST_LABEL, len(runs)) + 1):
            labels |= {(ending, *runs[start + 1 : end]) for ending in endings}
    return labels


def _agreement(mentioned: list[set[Label]], labels: list[Label]) -> bool | None:
    """Whether each scan mentions its own row's label. None unless each mentions some row's."""
    listed = set(labels)
    counts = Counter(label for of_scan in mentioned for label in of_scan & listed)
    telling = {label for label, count in counts.items() if count < len(mentioned)}
    if not all(of_scan & telling for of_scan in mentioned):
        return None
    return all(label in of_scan for label, of_scan in zip(labels, mentioned, strict=True))


def check_same_spelling(scans: pd.DataFrame, facts: pd.DataFrame) -> None:
    """1-11 and 11-1 have one BIDS label, and are two people."""
    first_with_label: dict[str, str] = {}
    for cell in [*_identifiers(scans), *_identifiers(facts)]:
        if len(_numbers_in(cell)) < 2:  # it may be the label itself
            continue
        first = first_with_label.setdefault(bids_id("sub", cell), cell)
        if _numbers_in(first) != _numbers_in(cell):
            remedy = "Let a letter or a digit differ, or write them alike if they are one person."
            raise _mismatch(f"has {cell}, which cannot be told from {first}", remedy)


def _identifiers(frame: pd.DataFrame) -> list[str]:
    columns = [cells for name, cells in frame.items() if header_key(str(name)) in PERSON_HEADERS]
    return [str(cell) for cells in columns for cell in cells]


def _numbers_in(identifier: str) -> list[str]:
    return re.findall(r"\d+", identifier.removesuffix(".0"))
