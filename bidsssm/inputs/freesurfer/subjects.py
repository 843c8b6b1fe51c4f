"""Which scan each FreeSurfer subject folder stands for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from bidsssm.core.errors import Problems, listing
from bidsssm.inputs.identifiers import Key, bids_id

LONGITUDINAL = ".long."
# Relative to a dataset: itself, sMRIPrep's place, then that of fMRIPrep and PETPrep.
_SUBJECTS_DIRS = ("", "[Ff]*[Ss]urfer*/", "sourcedata/[Ff]*[Ss]urfer*/")
_SUBJECTS = (
    *(f"{place}{name}" for place in _SUBJECTS_DIRS for name in ("[!.]*", "sub-*/ses-*")),
    "subjects/sub-*/ses-*/t1/freesurfer_cross_sectional/sub-*",  # Clinica
)
_NAME = re.compile(
    r"(?P<person>.+?)(_ses-(?P<session>[^_.]+))?(_(acq|ce|rec|run)-[^_.]+)*(_T1w)?(\.long\..+)?"
)


def find_subjects(roots: Sequence[Path]) -> dict[Key, Path]:
    """The subject folders in each root, or in the datasets under its `derivatives`."""
    by_parent: dict[Path, set[str]] = defaultdict(set)
    for folder in _folders(roots):
        by_parent[folder.parent].add(folder.name)
    found: dict[Key, dict[Path, Path]] = defaultdict(dict)
    for parent, names in sorted(by_parent.items()):
        for name in sorted(final_runs(names)):
            key = scan_key(f"{parent.name}_{name}" if name.startswith("ses-") else name)
            found[key].setdefault((parent / name).resolve(), parent / name)
    problems = Problems()
    for key, folders in [item for item in sorted(found.items()) if len(item[1]) > 1][:5]:
        cause = f"has {len(folders)} FreeSurfer folders: {listing(folders.values())}"
        remedy = "Name the one subjects directory to use with --derivatives, or move the others."
        problems.add(" ".join(key).strip(), cause, remedy)
    problems.raise_any()
    return {key: next(iter(folders.values())) for key, folders in sorted(found.items())}


def final_runs(names: Collection[str]) -> set[str]:
    """Without the templates, and the first passes that a longitudinal run has replaced."""
    replaced = {part for name in names if LONGITUDINAL in name for part in name.split(LONGITUDINAL)}
    return {name for name in names if name not in replaced and not name.startswith("fsaverage")}


def scan_key(name: str) -> Key:
    parts = _NAME.fullmatch(name)
    if parts is None:
        return "", ""
    # `ses-a-b` and `ses-multi-32b3` are one anatomy built from several sessions.
    session = parts["session"] or ""
    return bids_id("sub", parts["person"]), "" if "-" in session else bids_id("ses", session)


def _folders(roots: Sequence[Path]) -> Iterator[Path]:
    for root in roots:
        for dataset in [root, *root.glob("derivatives/[!.]*")]:
            for pattern in _SUBJECTS:
                for stats in dataset.glob(f"{pattern}/stats"):
                    if any(stats.glob("*.stats")):
                        yield stats.parent
