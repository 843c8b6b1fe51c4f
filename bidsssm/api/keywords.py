"""The keywords of `derive`, as the study that they stand for."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.core.features import FEATURE_KINDS, RegionFeatures, TableFeatures, VoxelFeatures
from bidsssm.inputs.readers.in_memory import MEASURES
from bidsssm.pipeline.study_file import Study, chosen_method, parse_study

_WHERE = "derive()"
_ONLY_SET = "given"
# `exclude` is a key of features too, but as a keyword it leaves out people.
_FEATURE_KEYS = {key for kind in FEATURE_KINDS.values() for key in kind.model_fields} - {"exclude"}
_OF_A_DATASET = ("participants", "sessions", "tables")
_TOP_KEYS = ("seed", "as_published", "session_order", "figures", *_OF_A_DATASET)


def study_of_keywords(
    name: str,
    keywords: Mapping[str, Any],
    sets: Mapping[str, Mapping[str, Any]] | None,
    suffix: str | None,
    dataset: Path | None = None,
) -> Study:
    """`suffix` is that of the images, or None for a DataFrame of measures."""
    analysis = _plain(keywords)
    if dataset is None and (misplaced := [key for key in _OF_A_DATASET if key in analysis]):
        cause = f"takes {listing(misplaced)} only with the folder of a BIDS dataset"
        raise refusal(_WHERE, cause, "Choose among the scans before the call.", ExitCode.USAGE)
    top = {key: analysis.pop(key) for key in _TOP_KEYS if key in analysis}
    shared = {key: analysis.pop(key) for key in list(analysis) if key in _FEATURE_KEYS}
    takes_voxels = chosen_method(analysis, _WHERE).settings.takes_voxels
    if sets is not None and not _is_by_name(sets):
        remedy = 'Write it as features={"volumes": {"kind": "freesurfer"}}.'
        raise refusal("`features`", "has no sets of features by name", remedy, ExitCode.USAGE)
    features = {}
    for set_name, keys in _plain(sets or {_ONLY_SET: {}}).items():
        if twice := [key for key in shared if keys.get(key, shared[key]) != shared[key]]:
            cause = (
                f"has one {listing(twice)} as a keyword, and another in the features '{set_name}'"
            )
            raise refusal(_WHERE, cause, "Give it in one place.", ExitCode.USAGE)
        if suffix is None:
            features[set_name] = {"kind": "table", "file": MEASURES} | shared | keys
        else:
            features[set_name] = _of_files(shared | keys, suffix, takes_voxels=takes_voxels)
    content = top | {"features": features, "analyses": {name: analysis | {"features": [*features]}}}
    folders = [Path(), dataset] if dataset else [Path()]
    study = parse_study(content, _WHERE, folders, in_memory=[MEASURES] if suffix is None else [])
    if dataset is None:
        _check_given(study, is_of_images=suffix is not None)
    return study


def _is_by_name(sets: object) -> bool:
    return isinstance(sets, Mapping) and all(isinstance(keys, Mapping) for keys in sets.values())


def _of_files(keys: dict[str, Any], suffix: str, *, takes_voxels: bool) -> dict[str, Any]:
    if "columns" in keys or "file" in keys:
        return {"kind": "table"} | keys
    is_of_regions = "atlas" in keys or "segmentation" in keys or not takes_voxels
    keys = {"kind": "regions" if is_of_regions else "voxels"} | keys
    if keys["kind"] in ("voxels", "regions") and isinstance(keys.get("select", {}), dict):
        keys["select"] = {"suffix": suffix} | keys.get("select", {})
    return keys


def _check_given(study: Study, *, is_of_images: bool) -> None:
    """What is not in a dataset must be in the call."""
    for name, features in study.features.items():
        file = features.file if isinstance(features, TableFeatures | RegionFeatures) else None
        if is_of_images:
            is_given = (
                isinstance(features, VoxelFeatures | RegionFeatures | TableFeatures) and not file
            )
        else:
            is_given = file == MEASURES
        if not is_given:
            cause = "would be read from files, and no BIDS dataset was given"
            remedy = "Give the dataset's folder, or a DataFrame of these measures."
            raise refusal(f"{_WHERE}, features '{name}'", cause, remedy, ExitCode.USAGE)


def _plain(value: Any) -> Any:
    """As a TOML file would have it."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray | pd.Index | pd.Series):
        return [_plain(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
