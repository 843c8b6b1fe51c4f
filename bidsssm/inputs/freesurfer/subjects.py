"""Which scan each FreeSurfer subject folder stands for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from bidsssm.core.errors import Problems, listing
from bidsssm.inputs.identifiers import LONGITUDINAL, Key, bids_id, scan_key

# Relative to a dataset: itself, sMRIPrep's place, then that of fMRIPrep and PETPrep.
_SUBJECTS_DIRS = ("", "[Ff]*[Ss]urfer*/", "sourcedata/[Ff]*[Ss]urfer*/")
_AVERAGE = re.compile(r"fsaverage(\d|_sym)?")
_MOST_SHOWN = 5
_CLINICA = ("freesurfer_cross_sectional", "long-*/freesurfer_longitudinal")
_SUBJECTS = (
    *(f"{place}{name}" for place in _SUBJECTS_DIRS for name in ("[!.]*", "sub-*/ses-*")),
    *(f"{caps}sub-*/ses-*/t1/{stream}/sub-*" for caps in ("", "subjects/") for stream in _CLINICA),
)


def find_subjects(roots: Sequence[Path]) -> dict[Key, Path]:
    """The subject folders in each root, or in the datasets under its `derivatives`."""
    by_scan = {key: _preferred(folders) for key, folders in sorted(_by_scan(roots).items())}
    ambiguous = [key for key, folders in by_scan.items() if len(folders) > 1]
    problems = Problems()
    for key in ambiguous[:_MOST_SHOWN]:
        cause = f"has {len(by_scan[key])} FreeSurfer folders: {listing(by_scan[key])}"
        remedy = "Name the one subjects directory to use with --derivatives, or move the others."
        problems.add(" ".join(key).strip(), cause, remedy)
    problems.raise_any()
    return {key: folders[0] for key, folders in by_scan.items()}


def _by_scan(roots: Sequence[Path]) -> dict[Key, list[Path]]:
    """Each scan's folders. One that several links lead to counts once."""
    by_parent: dict[Path, set[str]] = defaultdict(set)
    for folder in _folders(roots):
        by_parent[folder.parent].add(folder.name)
    by_target: dict[Key, dict[Path, Path]] = defaultdict(dict)
    for parent, names in sorted(by_parent.items()):
        for name in sorted(final_runs(names)):
            key = scan_key(f"{parent.name}_{name}" if name.startswith("ses-") else name)
            by_target[key].setdefault((parent / name).resolve(), parent / name)
    return {key: list(folders.values()) for key, folders in by_target.items()}


def _preferred(folders: list[Path]) -> list[Path]:
    """Clinica keeps the two streams in different folders, and the longitudinal one counts."""
    return [folder for folder in folders if "freesurfer_longitudinal" in folder.parts] or folders


def final_runs(names: Collection[str]) -> set[str]:
    """Without the templates, and the first passes that a longitudinal run has replaced."""
    replaced = {part for name in names if LONGITUDINAL in name for part in name.split(LONGITUDINAL)}
    return {name for name in names if name not in replaced and not _AVERAGE.fullmatch(name)}


def visit_names(names: Iterable[str]) -> dict[str, Key]:
    """The scan that each time point's own name, and each template's, stands for."""
    visits = {}
    for name in names:
        if LONGITUDINAL not in name or name.startswith("sub-"):
            continue
        visit, _, template = name.partition(LONGITUDINAL)
        person, session = scan_key(name)
        visits[bids_id("sub", template)] = (person, "")
        visits[bids_id("sub", visit)] = (person, session)
    return visits


def _folders(roots: Sequence[Path]) -> Iterator[Path]:
    for root in roots:
        for dataset in [root, *root.glob("derivatives/[!.]*")]:
            for pattern in _SUBJECTS:
                for stats in dataset.glob(f"{pattern}/stats"):
                    if any(stats.glob("*.stats")):
                        yield stats.parent
