"""The scores of a model with several diseases, each against each other."""

from itertools import combinations
from typing import NamedTuple

from bidsssm.model.schema import FittedModel


class ScoreAxes(NamedTuple):
    """Two columns of scores, and their labels."""

    x: str
    y: str
    x_label: str
    y_label: str


def score_axes(model: FittedModel) -> list[ScoreAxes]:
    """One for each two diseases."""
    return [
        ScoreAxes(f"score_{first}", f"score_{second}", f"{first} pattern", f"{second} pattern")
        for first, second in combinations(model.groups[1:], 2)
    ]
