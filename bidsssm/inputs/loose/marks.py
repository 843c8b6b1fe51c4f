"""Noticing that two DICOM series are of different people, without keeping who they are.

A mark is twelve bits of a salted hash. Thousands of hospital numbers share each one, so it names
nobody, and two people share one by chance once in 4,096 times.
"""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bidsssm.core.errors import Problems, listing, refusal
from bidsssm.inputs.dicom.name_and_number import Identity
from bidsssm.inputs.files import read_json
from bidsssm.model.file import PRIVATE
from bidsssm.outputs.writer import write_json

_HEX_DIGITS = 3


def _marks(identity: Identity, salt: str) -> dict[str, str]:
    stated = {"Number": identity.plain_number, "Name": identity.plain_name}
    return {
        part: hashlib.sha256(f"{salt}{text}".encode()).hexdigest()[:_HEX_DIGITS]
        for part, text in stated.items()
        if text
    }


class LabelledScan(NamedTuple):
    person: str
    as_written: str  # the identifier that the label was made of
    path: Path
    identity: Identity | None


def marks_of(
    scans: Sequence[LabelledScan], destination: Path, *, is_vouched_for: bool
) -> dict[str, dict[str, Any]]:
    """By person. Refuses different people under one label, here or in `destination`."""
    by_person = defaultdict(list)
    for scan in scans:
        by_person[scan.person].append(scan)
    marks = {}
    problems = Problems()
    for person, of_person in by_person.items():
        with problems.collect():
            digits = checked_digits(person, [scan.as_written for scan in of_person], destination)
            series = [(scan.path, scan.identity) for scan in of_person if scan.identity]
            of_series = checked_marks(person, series, destination, is_vouched_for=is_vouched_for)
            if digits or of_series["Marks"]:
                marks[person] = of_series | {"Digits": digits}
    problems.raise_any()
    return marks


def write_marks(root: Path, marks: dict[str, dict[str, Any]]) -> None:
    for person, content in marks.items():
        write_json(content, root / marks_path(person))


def marks_path(person: str) -> Path:
    return Path(PRIVATE, f"{person}_marks.json")


def checked_marks(
    person: str, scans: Sequence[tuple[Path, Identity]], root: Path, *, is_vouched_for: bool
) -> dict[str, Any]:
    """The marks of a person's earlier scans in `root`, with those of these scans added.

    A name may change, and another hospital gives another number, so one of the two must agree.
    """
    earlier = read_json(root / marks_path(person)) if (root / person).is_dir() else {}
    salt = earlier.get("Salt") or secrets.token_hex(16)
    known: list[dict[str, str]] = list(earlier.get("Marks", []))
    born = earlier.get("Born", "")
    for path, identity in scans:
        marks = _marks(identity, salt)
        comparable = [other for other in known if other.keys() & marks.keys()]
        is_known = any(other.items() & marks.items() for other in comparable)
        # Four bits, since the age narrows a birth date down already.
        its_birth = (
            identity.born and hashlib.sha256(f"{salt}{identity.born}".encode()).hexdigest()[0]
        )
        born = born or its_birth
        is_other = bool(comparable) and not is_known
        if (is_other or its_birth not in ("", born)) and not is_vouched_for:
            others = [other for other, _ in scans if other != path]
            compared = listing(others or ["another study of that export"])
            compared = f"an earlier scan in {root}" if earlier else compared
            what = "name and hospital number differ" if is_other else "birth date differs"
            cause = f"cannot be of {person}: its {what} from {compared}"
            remedy = "Check whose it is. If each export has its own pseudonym, add --same-person."
            raise refusal(path, cause, remedy)
        if marks and marks not in known:
            known.append(marks)
    return {"Salt": salt, "Marks": known, "Born": born}


def checked_digits(person: str, written: Sequence[str], root: Path) -> list[int]:
    """The lengths of the groups of digits in a person's identifier, which its label loses.

    `1-12`, `11-2` and `112` all become sub-112, and are three people. The label itself, written
    with its `sub-`, stands for whoever has it.
    """
    earlier = read_json(root / marks_path(person)) if (root / person).is_dir() else {}
    known: list[int] = earlier.get("Digits", [])
    for identifier in written:
        if not identifier or identifier == person:
            continue
        digits = re.findall(r"\d+", re.sub(r"^(\d+)\.0$", r"\1", identifier))
        groups = [len(group) for group in digits]
        if known not in ([], groups):
            cause = f"would become {person}, as another identifier with the same digits has"
            remedy = f"Write {person} if they are one person; else let a letter or digit differ."
            raise refusal(identifier, cause, remedy)
        known = groups
    return known
