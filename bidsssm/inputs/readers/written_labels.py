"""The labels that a cell or a path holds, in a form that is the same however they are written."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm.inputs.identifiers import without_prefix
from bidsssm.inputs.loose.images import IMAGE_ENDINGS

Label = tuple[str, ...]  # its runs of letters and of digits
_LONGEST_LABEL = 8  # runs
_SPM_PREFIX = "[swrmu]{0,3}"
_NUMBERED = re.compile(rf"({_SPM_PREFIX}sub-)?(?P<letters>[^\W\d_]*)[_-]?(?P<number>\d+)(?![\d-])")


def _runs(text: str) -> Label:
    runs = re.findall(r"\d+|[^\W\d_]+", text.casefold())
    return tuple(str(int(run)) if run.isdecimal() else run for run in runs)


def label_of(cell: object) -> Label:
    bare = without_prefix("sub", text_of(cell))
    return _runs(bare.removesuffix(".0"))[-_LONGEST_LABEL:]


def text_of(cell: Any) -> str:
    return "" if pd.isna(cell) is True else str(cell)


def labels_in(path: str) -> set[Label]:
    """SPM puts letters before a file's name, so that swP18.nii has the label P18."""
    runs = _runs(path)
    labels: set[Label] = set()
    for start, first in enumerate(runs):
        labels.add((first,))
        labels |= {(first[cut:],) for cut in _spm_prefix_lengths(first)}
        endings = [first] if first.isdecimal() else [first[cut:] for cut in range(len(first))]
        for end in range(start + 2, min(start + _LONGEST_LABEL, len(runs)) + 1):
            labels |= {(ending, *runs[start + 1 : end]) for ending in endings}
    return labels


def _spm_prefix_lengths(word: str) -> list[int]:
    """Those that leave enough of a word for a name."""
    return [cut for cut in range(1, len(word) - 2) if re.fullmatch(_SPM_PREFIX, word[:cut])]


def endings_of(path: Path) -> list[Label]:
    """Its name, and that with one and with two of its folders."""
    return [_runs("/".join(path.parts[-count:])) for count in (1, 2, 3)]


def is_a_file_name(cell: object) -> bool:
    """With an image's ending, or as BIDS names a scan."""
    if not isinstance(cell, str | Path):
        return False
    return str(cell).endswith(IMAGE_ENDINGS) or bool(re.match(r"sub-[^_]+_", Path(cell).name))


def _numbered_label(numbered: re.Match[str]) -> Label:
    return _runs(f"{numbered['letters']} {numbered['number']}")


def _bears(path: Path, label: Label) -> bool:
    """A folder counts only if it starts with the label, since `batch2` is not person 2."""
    folders = filter(None, map(_NUMBERED.match, path.parts[:-1]))
    return label in labels_in(path.name) or label in map(_numbered_label, folders)


def numbered_otherwise(path: Path, identifier: str) -> str | None:
    """The file's name or near folder that is written as the identifier is, with another number."""
    listed = _NUMBERED.match(identifier)
    if not listed or _bears(path, _numbered_label(listed)):
        return None
    for part in path.parts[-3:]:
        if not (named := _NUMBERED.match(part)):
            continue
        letters = re.escape(listed["letters"].casefold())
        if listed["letters"]:
            is_alike = bool(re.fullmatch(f"{_SPM_PREFIX}{letters}", named["letters"].casefold()))
        else:  # files may simply be counted, but then seldom to the identifiers' length
            is_alike = not named["letters"] and len(named["number"]) == len(listed["number"]) > 1
            is_alike &= part == path.name or "sub-" in part
        if is_alike:
            return part
    return None
