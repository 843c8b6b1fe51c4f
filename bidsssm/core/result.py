"""What an analysis gives back."""

from dataclasses import dataclass, field, replace

import pandas as pd

from bidsssm.core.blocks import Section
from bidsssm.core.model import Model
from bidsssm.core.spaces import Canvas, FeatureSpace
from bidsssm.estimators.arrays import AnyArray, Bools, Floats, Ints


@dataclass(frozen=True)
class Account:
    """The words, tables and figures of one part of a report. Accounts add up."""

    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    methods: list[str] = field(default_factory=list)

    def __add__(self, other: "Account") -> "Account":
        return Account(
            self.summary + other.summary,
            self.warnings + other.warnings,
            self.sections + other.sections,
            self.methods + other.methods,
        )

    def around(self, main: "Account") -> "Account":
        """For a preliminary step: first in the methods, but after the results in the report."""
        return Account(methods=self.methods) + main + replace(self, methods=[])


@dataclass(frozen=True)
class SharedSplit:
    """Held-out results on the 10 x 10-fold split that all analyses of these people share."""

    scans: tuple[str, ...]
    participants: AnyArray
    labels: Ints
    case: str  # the group of label 1
    scores: Floats  # (repeats, n)
    called: Bools  # (repeats, n) above the cut-off of their fold


@dataclass(frozen=True)
class Comparable:
    """The little that comparing analyses needs of each."""

    name: str
    space: FeatureSpace
    patterns: dict[str, Floats]
    scores: pd.DataFrame  # by scan name, held-out where a scan was used; a column per pattern
    shared: SharedSplit | None


@dataclass(frozen=True)
class Result:
    model: Model
    scores: pd.DataFrame
    account: Account
    canvas: Canvas | None
    comparable: Comparable
