"""FreeSurfer's measures as a set of features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import TOTAL_VOLUMES, FreeSurferFeatures, FreeSurferRecipe
from bidsssm.core.reasons import QcResult
from bidsssm.inputs.features.feature_set import FeatureSet, chosen_names, counterparts
from bidsssm.inputs.freesurfer.subject_measures import Measures
from bidsssm.inputs.identifiers import LONGITUDINAL, Key
from bidsssm.inputs.scan_table import FreeSurferSet, ScanTable

_NORMALISERS = {
    "volume": ["icv"],
    "thickness": ["icv", "mean_thickness"],
    "area": ["icv", "total_area"],
}


def read_subjects(
    wanted: FreeSurferSet, table: ScanTable, excluded: Callable[[Key], bool]
) -> dict[Key, Measures]:
    subjects = {}
    problems = Problems()
    for key, read in table.freesurfer.get(wanted, {}).items():
        if not excluded(key):
            with problems.collect():
                subjects[key] = read()
    problems.raise_any()
    if not subjects:
        cause = f"no folder with FreeSurfer's stats was found for the selection in {table.origin}"
        remedy = "Name the subjects folder with --derivatives, or give stats2table output."
        raise refusal("FreeSurfer", cause, remedy, ExitCode.NOTHING_SELECTED)
    return subjects


@dataclass
class FreeSurferSource:
    name: str
    settings: FreeSurferFeatures | None
    subjects: dict[Key, Measures]
    refused: dict[Key, QcResult] = field(default_factory=dict)

    def keys(self) -> list[Key]:
        return list(self.subjects)

    def has(self, keys: Sequence[Key]) -> list[bool]:
        return [match is not None for match in counterparts(keys, self.subjects, self.name)]

    def recipe(self, deriving: Sequence[Key]) -> FreeSurferRecipe:
        settings = self.settings
        assert settings is not None
        where = f"features.{self.name}"
        if settings.normalise_by not in (None, *_NORMALISERS[settings.measure]):
            remedy = f"Normalise it by one of: {listing(_NORMALISERS[settings.measure])}."
            cause = f"{settings.normalise_by} does not apply to {settings.measure}"
            raise refusal(where, cause, remedy, ExitCode.USAGE)
        keys = filter(None, counterparts(deriving, self.subjects, where))
        names = sorted({name for key in keys for name in self.subjects[key].regions})
        if not settings.totals:
            names = [name for name in names if name not in TOTAL_VOLUMES]
        return FreeSurferRecipe(
            name=self.name,
            measure=settings.measure,
            parcellation=settings.parcellation,
            table_names=tuple(Path(file).stem for file in settings.files),
            columns=chosen_names(names, settings, where),
            normalise_by=settings.normalise_by,
            divisors=settings.divisors,
        )

    def gather(self, recipe: FreeSurferRecipe, keys: Sequence[Key]) -> FeatureSet:
        matches = counterparts(keys, self.subjects, self.name)
        subjects = [self.subjects[key] if key else None for key in matches]
        if recipe.divisors == "regions":
            subjects = [subject and subject.with_divisors_of_regions() for subject in subjects]
        regions = [subject.regions if subject else {} for subject in subjects]
        totals = [vars(subject) if subject else {} for subject in subjects]
        return FeatureSet(
            recipe,
            [None] * len(keys),
            values=pd.DataFrame(regions, columns=list(recipe.columns), dtype=float),
            totals=pd.DataFrame(totals, columns=_NORMALISERS[recipe.measure], dtype=float),
            remarks=_mixed_streams([LONGITUDINAL in s.subject for s in subjects if s]),
        )


def _mixed_streams(longitudinal: list[bool]) -> tuple[str, ...]:
    if all(longitudinal) or not any(longitudinal):
        return ()
    return (
        f"Only {sum(longitudinal)} of {len(longitudinal)} scans are from FreeSurfer's longitudinal "
        "stream, whose measures differ from those of a first pass.",
    )
