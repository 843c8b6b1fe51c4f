"""Regions by their names: what a physician calls them."""

from bidsssm.core.sides import NO_SIDE, side_of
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
