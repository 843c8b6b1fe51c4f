"""Which datasets hold the scans: the one that was named, or its derivatives."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.inputs.files import read_json
from bidsssm.model.file import PRIVATE

# It is there only while an import changes a dataset, or after one was killed in doing so.
IMPORT_JOURNAL = Path(".work/importing/journal.json")


def generator(root: Path) -> str:
    """The name of the program that made a dataset, in lower case."""
    description = read_json(root / "dataset_description.json")
    makers = description.get("GeneratedBy") or [description.get("PipelineDescription")]
    maker = makers[0] if isinstance(makers, list) else makers
    return str(maker.get("Name", "")).lower() if isinstance(maker, dict) else ""


def _check_whole(root: Path) -> None:
    if os.access(root / IMPORT_JOURNAL, os.F_OK):
        cause = "holds only part of an import"
        raise refusal(root, cause, "Run the same bidsssm-import again, or wait for it to end.")


def find_roots(bids_dir: Path, given: Sequence[str], *, validate: bool) -> dict[str, Path]:
    """Input datasets by name. `given` has the `[NAME=]PATH` of --derivatives."""
    if not bids_dir.is_dir():
        cause = "there is no such folder"
        raise refusal(bids_dir, cause, "Check BIDS_DIR.", ExitCode.MISSING_INPUT)
    _check_whole(bids_dir)
    description = read_json(bids_dir / "dataset_description.json")
    if validate and not description:
        remedy = (
            "Check BIDS_DIR. For loose images use bidsssm-import, or add --skip-bids-validation."
        )
        raise refusal(bids_dir, "has no dataset_description.json", remedy, ExitCode.MISSING_INPUT)
    roots: dict[str, Path] = {}
    for entry in given:
        if named := re.fullmatch(r"([\w.+-]+)=(.+)", entry):
            _add(roots, Path(named[2]).resolve(), named[1])
        else:
            _add(roots, Path(entry).resolve())
    if given:
        return roots
    if description.get("DatasetType") != "derivative":
        for root in sorted(bids_dir.glob("derivatives/[!.]*/")):
            _check_whole(root)
            if not _is_our_output(root):
                _add(roots, root.resolve())
    has_only_raw_pet = _has_pet(bids_dir) and not any(map(_has_pet, roots.values()))
    if not roots or has_only_raw_pet:
        _add(roots, bids_dir)
    return roots


def _add(roots: dict[str, Path], root: Path, name: str = "") -> None:
    if not root.is_dir():
        raise refusal(root, "there is no such folder", "Check the path.", ExitCode.MISSING_INPUT)
    _check_whole(root)
    name = re.sub(r"[^\w.+-]", "", name or root.name) or "input"
    while name in roots:
        name += "+"
    if any(root.glob("subjects/sub-*")):  # Clinica's CAPS
        root = root / "subjects"
    if root not in roots.values():
        roots[name] = root
    # QSIRecon has a dataset for each reconstruction, and sMRIPrep adds a folder of its name.
    for nested in sorted([*root.glob("derivatives/qsirecon*/"), *root.glob("[fs]mriprep/")]):
        _add(roots, nested)


def _is_our_output(root: Path) -> bool:
    is_begun = any((root / place / ".work").is_dir() for place in ("", PRIVATE))
    return generator(root) == "bidsssm" or is_begun


def _has_pet(root: Path) -> bool:
    patterns = ("sub-*/pet/*.nii*", "sub-*/ses-*/pet/*.nii*", "sub-*/**/*_tacs.tsv")
    return any(any(root.glob(pattern)) for pattern in patterns)
