"""The side of the brain that a region's name tells."""

import re

LEFT = "left"
RIGHT = "right"
BOTH = "both"
NO_SIDE = "none"
_SIDE = re.compile(r"(?<![A-Za-z])((?i:left|right|lh|rh))(?![a-z])[-_. ]?|[-_. ]([LR])$")


def side_of(name: str) -> tuple[str, str]:
    """A name without its side, and the side: left, right or none."""
    marker = _SIDE.search(name)
    if not marker:
        return name, NO_SIDE
    side = LEFT if (marker[1] or marker[2])[0] in "lL" else RIGHT
    return (name[: marker.start()] + name[marker.end() :]).strip("-_. ") or name, side
