"""Regions by their names: what a physician calls them, and where they lie."""

import re

import numpy as np

from bidsssm.core.sides import NO_SIDE, side_of
from bidsssm.core.spaces import Canvas
from bidsssm.images.atlases import aal95
from bidsssm.images.normalisation import GRID
from bidsssm.model.reading.lobes import REGION_OF_PARCEL

_QUALIFIERS = {
    "Sup": "superior",
    "Mid": "middle",
    "Inf": "inferior",
    "Ant": "anterior",
    "Post": "posterior",
    "Med": "medial",
    "Medial": "medial",
    "Orb": "orbital",
    "Oper": "opercular",
    "Tri": "triangular",
}
_NOUNS = {"Cingulum": "cingulate", "Supp": "supplementary", "Rectus": "gyrus rectus"}


def plain_name(structure: str) -> str:
    """Cingulum_Post of AAL is the posterior cingulate."""
    words = structure.split("_")
    before = [_QUALIFIERS[word] for word in words[::-1] if word in _QUALIFIERS]
    nouns = [_NOUNS.get(word, word).lower() for word in words if word not in _QUALIFIERS]
    return " ".join(before + nouns).capitalize()


def plain_region(name: str) -> str:
    """One of AAL's in words, with its side. Any other name is the user's, and stays."""
    structure, side = side_of(name)
    if side == NO_SIDE or structure not in REGION_OF_PARCEL:
        return name
    return f"{side.capitalize()} {plain_name(structure).lower()}"


def canvas_of(names: list[str]) -> Canvas | None:
    """Where the named measures lie, for those that AAL has: its own, and FreeSurfer's nuclei."""
    atlas = aal95()

    def key(name: str) -> tuple[str, str]:
        structure, side = side_of(name.rpartition(": ")[2])
        return re.sub("-(proper|cortex)$", "", structure.lower()), side

    numbers: dict[tuple[str, str], int] = {}
    for number, name in enumerate(names, start=1):
        numbers.setdefault(key(name), number)
    lookup = np.array(
        [0, *(numbers.get(key(region), 0) for region in atlas.regions)], dtype=np.int32
    )
    return Canvas(GRID, lookup[atlas.labels_on(GRID.shape, GRID.matrix)]) if lookup.any() else None
