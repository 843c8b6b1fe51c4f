"""FreeSurfer's measures as a set of features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast

import pandas as pd

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import FreeSurferFeatures, FreeSurferRecipe
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.features.feature_set import FeatureSet, chosen_names, counterparts
from bidsssm.inputs.freesurfer.measures import Measure, Measures
from bidsssm.inputs.freesurfer.stats import read_subject
from bidsssm.inputs.freesurfer.subjects import find_subjects, visit_names
from bidsssm.inputs.freesurfer.tables import read_stats_tables
from bidsssm.inputs.identifiers import LONGITUDINAL, Key

_NORMALISERS = {
    "volume": ["icv"],
    "thickness": ["icv", "mean_thickness"],
    "area": ["icv", "total_area"],
}


def read_measures(
    measure: str,
    parcellation: str,
    tables: Sequence[Path],
    inputs: Inputs,
    excluded: Callable[[Key], bool],
) -> dict[Key, Measures]:
    """From `*stats2table` output if any is given, else from the subjects' folders."""
    kind = cast(Measure, measure)
    if tables:
        found = read_stats_tables(tables, kind, parcellation)
        inputs.learn_visits(visit_names(one.subject for one in found.values()))
        inputs.learn_people({person for person, _ in found})
        return {key: found[key] for key in found if inputs.selects(key) and not excluded(key)}
    roots = list(dict.fromkeys([inputs.bids_dir, *inputs.roots.values()]))
    named = find_subjects(list(inputs.roots.values())) if inputs.roots_named else {}
    subjects, problems = {}, Problems()
    folders = named or find_subjects(roots)
    inputs.learn_visits(visit_names(folder.name for folder in folders.values()))
    inputs.learn_people({person for person, _ in folders})
    for key, folder in folders.items():
        if inputs.selects(key) and not excluded(key):
            with problems.collect():
                subjects[key] = read_subject(folder, kind, parcellation)
    problems.raise_any()
    if not subjects:
        cause = f"no folder with FreeSurfer's stats was found for the selection in {listing(roots)}"
        remedy = "Name the subjects folder with --derivatives, or give stats2table output."
        raise refusal("FreeSurfer", cause, remedy, ExitCode.NOTHING_SELECTED)
    return subjects


@dataclass
class FreeSurferSource:
    name: str
    settings: FreeSurferFeatures | None
    subjects: dict[Key, Measures]
    refused: dict[Key, str] = field(default_factory=dict)

    def keys(self) -> list[Key]:
        return list(self.subjects)

    def has(self, keys: Sequence[Key]) -> list[bool]:
        return [own is not None for own in counterparts(keys, self.subjects, self.name)]

    def recipe(self, deriving: Sequence[Key]) -> FreeSurferRecipe:
        settings, where = self.settings, f"features.{self.name}"
        assert settings is not None
        if settings.normalise_by not in (None, *_NORMALISERS[settings.measure]):
            remedy = f"Normalise it by one of: {listing(_NORMALISERS[settings.measure])}."
            cause = f"{settings.normalise_by} does not apply to {settings.measure}"
            raise refusal(where, cause, remedy, ExitCode.USAGE)
        own = filter(None, counterparts(deriving, self.subjects, where))
        names = sorted({name for key in own for name in self.subjects[key].regions})
        return FreeSurferRecipe(
            name=self.name,
            measure=settings.measure,
            parcellation=settings.parcellation,
            table_names=tuple(Path(file).stem for file in settings.files),
            columns=chosen_names(names, settings, where),
            normalise_by=settings.normalise_by,
        )

    def gather(self, recipe: FreeSurferRecipe, keys: Sequence[Key]) -> FeatureSet:
        own = [
            self.subjects[key] if key else None
            for key in counterparts(keys, self.subjects, self.name)
        ]
        values = pd.DataFrame(
            [one.regions if one else {} for one in own], columns=list(recipe.columns), dtype=float
        )
        totals = pd.DataFrame(
            {
                name: [getattr(one, name, None) for one in own]
                for name in _NORMALISERS[recipe.measure]
            },
            dtype=float,
        )
        remarks = _mixed_streams([LONGITUDINAL in one.subject for one in own if one])
        return FeatureSet(recipe, [None] * len(keys), values=values, totals=totals, remarks=remarks)


def _mixed_streams(longitudinal: list[bool]) -> tuple[str, ...]:
    if all(longitudinal) or not any(longitudinal):
        return ()
    return (
        f"Only {sum(longitudinal)} of {len(longitudinal)} scans are from FreeSurfer's longitudinal "
        "stream, whose measures differ from those of a first pass.",
    )
