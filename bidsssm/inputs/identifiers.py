"""Participant and session identifiers: from a table's spelling to a BIDS label."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection

from bidsssm.core.errors import listing, refusal

Key = tuple[str, str]

PARTICIPANT_HEADERS = (
    *("participant_id", "subject_id", "participant", "subject"),
    *("subj_id", "sub_id", "subj", "sub", "patient_id", "ptid", "id"),
)
# Not "ses", which in a participant table is socioeconomic status.
SESSION_HEADERS = ("session_id", "session")
LONGITUDINAL = ".long."
_SCAN_NAME = re.compile(
    r"(?P<person>.+?)(_ses-(?P<session>[^_.]+))?(_(acq|ce|rec|run)-[^_.]+)*(_T1w)?"
)
_TEMPLATE_WORD = re.compile(r"^(base|template)[_.-]|[_.-](base|template|tmpl)$", re.IGNORECASE)


def without_prefix(entity: str, written: str) -> str:
    return re.sub(rf"^{entity}[-_–]", "", written.strip(), flags=re.IGNORECASE)


def bids_id(entity: str, written: str) -> str:
    """`sub-007` from `007`, `SUB-007` or `0_07`; empty when no letter or digit is left."""
    # A column of whole numbers with a gap is often saved as floats.
    bare = re.sub(r"^(\d+)\.0$", r"\1", without_prefix(entity, written))
    if entity == "ses":
        bare = _spelt_out(bare)
    label = re.sub(r"[^0-9A-Za-z+]", "", unicodedata.normalize("NFKD", bare)).lstrip("+")
    return f"{entity}-{label}" if label else ""


def _spelt_out(session: str) -> str:
    """Without their marks, the years 0.5 and -6 would both come after year 1."""
    decimal = re.fullmatch(r"(\D*\d+)[.,](\d+\D*)", session)
    session = f"{decimal[1]}p{decimal[2]}" if decimal else session
    return re.sub(r"^[-−](?=\d)", "minus", session)


def loose_form(identifier: str) -> str:
    """What is left of a BIDS identifier without letter case and leading zeros."""
    entity, _, label = identifier.casefold().partition("-")
    return re.sub(r"(?<!\d)0+(?=\d)", "", re.sub(rf"^{entity}(?=\d)", "", label))


def match_ids(wanted: Collection[str], listed: Collection[str], where: object) -> dict[str, str]:
    """For each wanted identifier the listed one that means it: exact first, then loosely."""
    exact = set(wanted) & set(listed)
    inexact_wanted = _by_loose_form(set(wanted) - exact)
    inexact_listed = _by_loose_form(set(listed) - exact)
    matched = {identifier: identifier for identifier in exact}
    for form, seekers in inexact_wanted.items():
        offers = inexact_listed.get(form, [])
        if len(seekers) == len(offers) == 1:
            matched[seekers[0]] = offers[0]
        elif offers:
            cause = f"it is ambiguous which of {listing(offers)} stands for {listing(seekers)}"
            raise refusal(where, cause, "Write these identifiers exactly as the folders do.")
    return matched


def _by_loose_form(identifiers: set[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for identifier in sorted(identifiers):
        groups[loose_form(identifier)].append(identifier)
    return groups


def scan_key(name: str) -> Key:
    """The scan behind a FreeSurfer subject's name, such as `sub-01_ses-1` or `P1_MR2.long.P1`."""
    visit, _, template = name.partition(LONGITUDINAL)
    parts = _SCAN_NAME.fullmatch(visit)
    if parts is None:
        return "", ""
    if template and not parts["session"]:
        person = _TEMPLATE_WORD.sub("", template) or template
        visit_only = re.sub(rf"^{re.escape(person)}(?!\d)", "", visit)
        return bids_id("sub", person), bids_id("ses", visit_only) or bids_id("ses", visit)
    # `ses-a-b` and `ses-multi-32b3` are one anatomy built from several sessions.
    session = parts["session"] or ""
    session_id = "" if "-" in session else bids_id("ses", session)
    return bids_id("sub", parts["person"]), session_id


def neutral_label(voxel_digest: str) -> str:
    """A DICOM export's names say who the patient is, so their label is of their voxels."""
    return f"sub-scan{voxel_digest[:8]}"
