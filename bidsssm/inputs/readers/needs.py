"""Which parts of a dataset a study or some models use, so that its reader can skip the rest."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from bidsssm.core.features import (
    Features,
    FreeSurferFeatures,
    FreeSurferRecipe,
    Recipe,
    RegionFeatures,
    TableFeatures,
    TableRecipe,
)
from bidsssm.inputs.scan_table import FreeSurferSet


@dataclass
class Needs:
    """A study names a table by its whole path. A model keeps no path, and names it by its stem."""

    files: bool = False
    tables: list[str] = field(default_factory=list)
    freesurfer: list[FreeSurferSet] = field(default_factory=list)

    @classmethod
    def of_features(cls, every: Iterable[Features]) -> Self:
        needs = cls()
        for features in every:
            if isinstance(features, FreeSurferFeatures):
                wanted = FreeSurferSet(features.measure, features.parcellation, features.files)
                needs.freesurfer.append(wanted)
            elif isinstance(features, TableFeatures | RegionFeatures) and features.file:
                needs.tables.append(features.file)
            elif not isinstance(features, TableFeatures):
                needs.files = True
        return needs

    @classmethod
    def of_recipes(cls, recipes: Iterable[Recipe]) -> Self:
        needs = cls()
        for recipe in recipes:
            if isinstance(recipe, FreeSurferRecipe):
                wanted = FreeSurferSet(recipe.measure, recipe.parcellation, recipe.table_names)
                needs.freesurfer.append(wanted)
            elif isinstance(recipe, TableRecipe):
                needs.tables += recipe.table_names
            else:
                needs.files = True
        return needs

    def joined(self, other: "Needs") -> "Needs":
        return Needs(
            self.files or other.files,
            list(dict.fromkeys(self.tables + other.tables)),
            list(dict.fromkeys(self.freesurfer + other.freesurfer)),
        )
