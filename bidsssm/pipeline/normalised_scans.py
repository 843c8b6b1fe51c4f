"""The scans that were normalised here are among the outputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from bidsssm.core.features import TemplateRecipe
from bidsssm.images.preparation import ScanJob, ScanStore
from bidsssm.inputs.features.feature_set import FeatureSet
from bidsssm.outputs.writer import write_scan


def native_jobs(sets: Sequence[FeatureSet]) -> tuple[ScanJob, ...]:
    return tuple(
        job
        for features in sets
        for job, is_native in zip(features.images, features.are_native, strict=True)
        if job and is_native
    )


def write_normalised(
    root: Path, sets: Sequence[FeatureSet], scores: pd.DataFrame, store: ScanStore
) -> None:
    """All but those that were declined. `scores` starts with a row for each scan of the sets."""
    for features in sets:
        for row in np.flatnonzero(features.are_native).tolist():
            scan = scores.iloc[row]
            if scan["status"] == "declined":
                continue
            volume = features.volume(row, store)
            assert volume is not None and isinstance(features.recipe, TemplateRecipe)
            key = (scan["participant_id"], scan["session_id"])
            write_scan(root, features.recipe, key, volume, features.uris[row])
