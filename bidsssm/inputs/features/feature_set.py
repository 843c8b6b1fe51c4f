"""One set of features for the scans of an analysis, and what a source of such sets does."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import pandas as pd

from bidsssm.core.errors import ExitCode, listing, refusal, suggestion
from bidsssm.core.features import (
    MOST_REGIONS,
    NamedFeatures,
    Recipe,
    RegionFeatures,
    TemplateRecipe,
    VoxelRecipe,
    matching,
)
from bidsssm.core.reasons import QcResult, Reason
from bidsssm.estimators.types import Floats
from bidsssm.images.alignment import Normalise
from bidsssm.images.preparation import ScanJob, ScanStore
from bidsssm.inputs.identifiers import Key, match_ids


class Doubts(NamedTuple):
    """What had to be assumed about one scan, or sets it apart from the pattern's scans."""

    key: Key
    reasons: list[Reason]


@dataclass(frozen=True)
class FeatureSet:
    """One entry per scan: an image for the workflow to read, or a row of `values`.

    `totals` are what the values can be divided by, and `uris` say where they came from.
    """

    recipe: Recipe
    uris: list[str | None]
    images: list[ScanJob | None] = field(default_factory=list)
    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    totals: pd.DataFrame = field(default_factory=pd.DataFrame)
    remarks: tuple[str, ...] = ()
    doubts: list[Doubts | None] = field(default_factory=list)

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks on the whole set, and each doubt with the scans that raise it."""
        raised_by: dict[Reason, dict[str, None]] = {}
        for key, reasons in filter(None, self.doubts):
            for doubt in reasons:
                raised_by.setdefault(doubt, {})[" ".join(key).strip()] = None
        doubts = [f"{doubt.sentence}: {listing(who, 4)}." for doubt, who in raised_by.items()]
        return (*self.remarks, *doubts)

    @property
    def jobs(self) -> list[ScanJob]:
        return list({job.digest: job for job in self.images if job}.values())

    @property
    def are_native(self) -> list[bool]:
        return [job is not None and isinstance(job.steps[0], Normalise) for job in self.images]

    def volume(self, row: int, store: ScanStore) -> Floats | None:
        """A scan as it was prepared, on the recipe's grid."""
        if not isinstance(self.recipe, TemplateRecipe):
            return None
        job = self.images[row]
        if job is None:
            return None
        if isinstance(self.recipe, VoxelRecipe):
            return store.values(job).reshape(self.recipe.grid.shape)
        return store.notes(job, volume=True)["volume"]

    def subset(self, rows: list[int]) -> "FeatureSet":
        values = _rows_of(self.values, rows)
        totals = _rows_of(self.totals, rows)
        images = [self.images[row] for row in rows] if self.images else []
        doubts = [self.doubts[row] for row in rows] if self.doubts else []
        uris = [self.uris[row] for row in rows]
        return FeatureSet(self.recipe, uris, images, values, totals, self.remarks, doubts)


def _rows_of(frame: pd.DataFrame, rows: list[int]) -> pd.DataFrame:
    return frame.iloc[rows].reset_index(drop=True) if len(frame.columns) else frame


class Source(Protocol):
    """Features that have been found, from a study's settings or from a model's recipe."""

    refused: dict[Key, QcResult]

    def keys(self) -> list[Key]:
        """The scans that it has."""

    def has(self, keys: Sequence[Key]) -> list[bool]: ...

    def recipe(self, deriving: Sequence[Key]) -> Recipe: ...

    def gather(self, recipe: Any, keys: Sequence[Key]) -> FeatureSet: ...


def counterparts(keys: Sequence[Key], offered: Collection[Key], where: str) -> list[Key | None]:
    """Each key's entry in `offered`: of the same session, or else of the person as a whole."""
    spelt_as = match_ids({person for person, _ in keys}, {person for person, _ in offered}, where)
    matches = []
    for person, session in keys:
        options = []
        if person in spelt_as:
            options = [(spelt_as[person], session), (spelt_as[person], "")]
        matches.append(next((option for option in options if option in offered), None))
    return matches


def chosen_names(names: Sequence[str], settings: NamedFeatures, where: str) -> tuple[str, ...]:
    """Apply `include` and `exclude`. A pattern that fits nothing is taken for a typo."""
    names = list(names)
    for pattern in settings.include + settings.exclude:
        if not any(matching(names, (pattern,))):
            cause = f"nothing is named '{pattern}'"
            raise refusal(where, cause, suggestion(pattern, names), ExitCode.USAGE)
    wanted = matching(names, settings.include or ("*",))
    unwanted = matching(names, settings.exclude)
    chosen = tuple(n for n, yes, no in zip(names, wanted, unwanted, strict=True) if yes and not no)
    if not chosen:
        raise refusal(where, "no measure is left", "Check `include` and `exclude`.", ExitCode.USAGE)
    if isinstance(settings, RegionFeatures) and len(chosen) > MOST_REGIONS:
        cause = f"has {len(chosen)} regions, above the limit of {MOST_REGIONS}"
        raise refusal(where, cause, 'Choose some with `include`, or use kind = "table".')
    return chosen


def uris_by_scan(sets: Sequence[FeatureSet]) -> list[list[str]]:
    by_scan = zip(*(features.uris for features in sets), strict=True)
    return [list(filter(None, uris)) for uris in by_scan]


def indicator_names(name: str, levels: tuple[str, ...]) -> dict[str, str]:
    """Of two levels one says all. Of more, each may be the one that matters."""
    return {f"{name}={level}": level for level in (levels[1:] if len(levels) == 2 else levels)}
