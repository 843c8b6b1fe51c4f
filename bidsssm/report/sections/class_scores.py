"""The scores of a model with several diseases, each against each other."""

from itertools import combinations

import pandas as pd

from bidsssm.model.schema import FittedModel
from bidsssm.report.parts import Panel, ResultTable


def score_panels(
    model: FittedModel, table: ResultTable, person: pd.Series | None = None
) -> tuple[Panel, ...]:
    """One for each two diseases. `person` is a row of scores to mark."""
    panels = []
    for first, second in combinations(model.groups[1:], 2):
        x = f"score_{first}"
        y = f"score_{second}"
        marks: dict[str, tuple[float, ...]] = {}
        if person is not None:
            marks["This person"] = (person[x], person[y])
        labels = (f"{first} pattern", f"{second} pattern")
        panels.append(Panel("points", table, x, y, *labels, by="group", marks=marks))
    return tuple(panels)
