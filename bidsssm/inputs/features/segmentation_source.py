"""Regional means and volumes under each person's own segmentation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from bidsssm.core.errors import ExitCode, Problems, refusal
from bidsssm.core.features import Recipe, RegionFeatures
from bidsssm.inputs.datasets import BidsFile
from bidsssm.inputs.features.feature_set import FeatureSet, ImageJob, chosen_names, counterparts
from bidsssm.inputs.features.image_source import ImageSource
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.images.label_images import read_names

_ANATOMICAL = ("", "t1w", "anat")


def space_of(file: BidsFile) -> str:
    """A file with no `space-` is taken to be in that of the person's T1w image."""
    space = file.entities.get("space", "").lower()
    return "t1w" if space in _ANATOMICAL else space


@dataclass
class SegmentationSource:
    """`images` are measured under `segmentations`. For volumes, the two are the same."""

    images: ImageSource
    segmentations: ImageSource
    refused: dict[Key, str] = field(default_factory=dict)

    def keys(self) -> list[Key]:
        return self.images.keys()

    def has(self, keys: Sequence[Key]) -> list[bool]:
        both = zip(self.images.has(keys), self.segmentations.has(keys), strict=True)
        return [all(pair) for pair in both]

    def recipe(self, deriving: Sequence[Key]) -> Recipe:
        settings, where = self.images.settings, f"features.{self.images.name}"
        assert isinstance(settings, RegionFeatures)
        given = read_names(Path(settings.names)) if settings.names else None
        files = [
            self.segmentations.files[key]
            for key in filter(None, counterparts(deriving, self.segmentations.files, where))
        ]
        names = dict.fromkeys(
            name for file in files for name in (given or _names_of(file)).values()
        )
        update = {
            "source": "segmentation",
            "space": None,
            "grid": None,
            "segmentation": settings.segmentation,
            "segment_names": given,
            "measure": settings.measure,
            "normalise_by": settings.normalise_by,
            "columns": chosen_names(list(names), settings, where),
        }
        return self.images.preparation(deriving).model_copy(update=update)

    def gather(self, recipe: Recipe, keys: Sequence[Key]) -> FeatureSet:
        found, problems = self.images.gather(recipe, keys), Problems()
        owners = counterparts(keys, self.segmentations.files, recipe.name)
        jobs: list[ImageJob | None] = []
        for key, job, owner in zip(keys, found.images, owners, strict=True):
            with problems.collect():
                if job is None or owner is None:
                    jobs.append(None)
                    continue
                file = self.segmentations.files[owner]
                if recipe.measure == "volume" and space_of(file) not in ("t1w", "acpc", "fsnative"):
                    cause = (
                        "is not in the person's own anatomical space, so its volumes are not theirs"
                    )
                    raise refusal(file.path, cause, 'Select it with `segmentation` and space = "".')
                if space_of(self.images.files[job.key]) != space_of(file):
                    cause = f"is not in the space of its segmentation, {file.path.name}"
                    raise refusal(job.path, cause, "Select the two in one space.")
                names = recipe.segment_names or _names_of(file)
                jobs.append(replace(job, key=key, segmentation=file.path, segment_names=names))
        problems.raise_any()
        return replace(found, images=jobs)


def _names_of(file: BidsFile) -> dict[int, str]:
    """From the table beside a segmentation, or the dataset's own, as fMRIPrep writes it."""
    tables = [file.beside(".tsv")]
    tables += [
        file.root / f"{short}-{file.entities.get(name)}_dseg.tsv"
        for short, name in (("desc", "desc"), ("seg", "segmentation"))
    ]
    for table in [*tables, file.root / "dseg.tsv"]:
        if table.exists() or table.is_symlink():
            return read_names(table)
    remedy = f"Put the columns `index` and `name` in {tables[0].name}, or give `names`."
    raise refusal(file.path, "has no table of region names", remedy, ExitCode.MISSING_INPUT)
