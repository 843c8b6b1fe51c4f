"""One set of features for the scans of an analysis, and how it was found."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import pandas as pd

from bidsssm.core.errors import ExitCode, listing, refusal, suggestion
from bidsssm.core.features import MOST_REGIONS, NamedFeatures, Recipe, RegionFeatures, matching
from bidsssm.inputs.identifiers import Key, match_ids


@dataclass(frozen=True)
class ImageJob:
    """How to read one image. A segmentation alone has no frame weights."""

    key: Key
    path: Path
    frame_weights: tuple[float, ...]
    smooth_fwhm: float = 0
    segmentation: Path | None = None
    segment_names: dict[int, str] | None = None

    @property
    def files(self) -> list[Path]:
        return [self.path, *filter(None, [self.segmentation])]


class Doubts(NamedTuple):
    """What had to be assumed about one scan, or sets it apart from the pattern's scans."""

    key: Key
    texts: list[str]


@dataclass(frozen=True)
class FeatureSet:
    """One entry per scan: an image for the workflow to read, or a row of `values`.

    `totals` are what the values can be divided by, and `uris` say where they came from.
    """

    recipe: Recipe
    uris: list[str | None]
    images: list[ImageJob | None] = field(default_factory=list)
    values: pd.DataFrame = field(default_factory=pd.DataFrame)
    totals: pd.DataFrame = field(default_factory=pd.DataFrame)
    remarks: tuple[str, ...] = ()
    doubts: list[Doubts | None] = field(default_factory=list)

    @property
    def notes(self) -> tuple[str, ...]:
        """The remarks on the whole set, and each doubt with the scans that raise it."""
        raised: dict[str, dict[str, None]] = {}
        for key, texts in filter(None, self.doubts):
            for text in texts:
                raised.setdefault(text, {})[" ".join(key).strip()] = None
        return (*self.remarks, *(f"{text}: {listing(who, 4)}." for text, who in raised.items()))

    def subset(self, rows: list[int]) -> "FeatureSet":
        values, totals = (
            frame.iloc[rows].reset_index(drop=True) if frame.shape[1] else frame
            for frame in (self.values, self.totals)
        )
        images = [self.images[row] for row in rows] if self.images else []
        doubts = [self.doubts[row] for row in rows] if self.doubts else []
        uris = [self.uris[row] for row in rows]
        return FeatureSet(self.recipe, uris, images, values, totals, self.remarks, doubts)


class Source(Protocol):
    """Features that have been found, from a study's settings or from a model's recipe."""

    refused: dict[Key, str]

    def keys(self) -> list[Key]:
        """The scans that it has."""

    def has(self, keys: Sequence[Key]) -> list[bool]: ...

    def recipe(self, deriving: Sequence[Key]) -> Recipe: ...

    def gather(self, recipe: Recipe, keys: Sequence[Key]) -> FeatureSet: ...


def counterparts(keys: Sequence[Key], own: Collection[Key], where: str) -> list[Key | None]:
    """Each key's entry in `own`: of the same session, or else of the person as a whole."""
    people = match_ids({person for person, _ in keys}, {person for person, _ in own}, where)
    options = (
        [(people.get(person), session), (people.get(person), "")] for person, session in keys
    )
    return [next(((p, s) for p, s in pair if p and (p, s) in own), None) for pair in options]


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
    return [list(filter(None, uris)) for uris in zip(*(found.uris for found in sets), strict=True)]
