"""The steps that read images, which both levels share."""

import math
from pathlib import Path

import joblib

from bidsssm.core.features import Recipe
from bidsssm.inputs.extraction import extract
from bidsssm.inputs.feature_set import FeatureSet, ImageJob
from bidsssm.workflow.steps import Step

SCANS_PER_STEP = 24
_BASE_GB = 0.3
_WORKING_COPIES = 8


def read_batch(folder: Path, _: list[list[Path]], recipe: Recipe, jobs: list[ImageJob]) -> None:
    extract(folder, recipe, jobs)


def reading_steps(found: FeatureSet) -> tuple[Step, ...]:
    """Steps are named by their content, so analyses of the same features share them."""
    recipe = found.recipe
    jobs = list({job.key: job for job in found.images if job}.values())
    voxels = math.prod(recipe.grid.shape) if recipe.grid else 256**3
    steps = []
    for start in range(0, len(jobs), SCANS_PER_STEP):
        batch = jobs[start : start + SCANS_PER_STEP]
        first, last = batch[0].key[0], batch[-1].key[0]
        steps.append(
            Step(
                f"read_{joblib.hash((recipe, batch))[:16]}",
                f"Read {recipe.name}: {first}" + f" to {last}" * (first != last),
                read_batch,
                (recipe, batch),
                files=tuple(path for job in batch for path in job.files),
                memory_gb=_BASE_GB + _WORKING_COPIES * 8 * voxels / 2**30,
            )
        )
    return tuple(steps)
