"""The steps that read images, which both levels share."""

from pathlib import Path

from bidsssm.core.features import Recipe
from bidsssm.inputs.features.extraction import extract
from bidsssm.inputs.features.feature_set import FeatureSet, ImageJob
from bidsssm.workflow.memory import images_gb
from bidsssm.workflow.steps import Step

SCANS_PER_STEP = 24


def read_batch(folder: Path, _: list[list[Path]], recipe: Recipe, jobs: list[ImageJob]) -> None:
    extract(folder, recipe, jobs)


def span(people: list[str]) -> str:
    first, *others = dict.fromkeys(people)
    return f"{first} and {len(others)} more" if others else first


def reading_steps(found: FeatureSet) -> tuple[Step, ...]:
    recipe = found.recipe
    jobs = list({job.key: job for job in found.images if job}.values())
    batches = [jobs[at : at + SCANS_PER_STEP] for at in range(0, len(jobs), SCANS_PER_STEP)]
    return tuple(
        Step(
            f"Read {recipe.name}: {span([job.key[0] for job in batch])}",
            read_batch,
            (recipe, batch),
            files=tuple(path for job in batch for path in job.files),
            memory_gb=0.05 + images_gb([recipe]),
        )
        for batch in batches
    )
