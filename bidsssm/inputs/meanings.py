"""What the labels in a table mean, according to the `Levels` of its sidecar."""

import pandas as pd

from bidsssm.core.cohort import category_of
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.table import label_key

_LONGEST = 50  # characters; a longer text is a definition, which no sentence could use as a name


def _meaning(facts: Facts, column: str, label: str) -> str | None:
    if not facts.holds(column):
        return None
    meaning = " ".join(facts.notes(column).meanings.get(label_key(label), "").split()).rstrip(".")
    return meaning if 0 < len(meaning) <= _LONGEST else None


def group_meanings(settings: AnalysisSettings, facts: Facts) -> dict[str, str]:
    """Of the groups all of whose labels have one, unless two groups would share it."""
    meanings = {}
    for group, labels in settings.groups().items():
        of_labels = [_meaning(facts, settings.group_column or "", label) for label in labels]
        if of_labels and all(of_labels):
            meanings[group] = " or ".join(map(str, of_labels))
    return meanings if len(set(meanings.values())) == len(meanings) else {}


def category_meanings(known: pd.DataFrame, facts: Facts) -> dict[str, dict[str, str]]:
    """For each column of `known`, by its values as `category_of` writes them."""
    meanings = {}
    for column, cells in known.items():
        if cells.dtype.kind == "f" and cells.nunique() > 2:
            continue
        labels = map(category_of, cells.dropna().unique())
        of_labels = {label: _meaning(facts, str(column), label) for label in labels}
        meanings[str(column)] = {label: text for label, text in of_labels.items() if text}
    return meanings
