"""The functions that turn one scan's prepared values into a score."""

from typing import Literal

import numpy as np
from scipy.special import softmax

from bidsssm.core.frozen import Array, Record
from bidsssm.estimators.arrays import Bools, Floats
from bidsssm.estimators.profiles import Baseline, transform_scans


class Transform(Record):
    log: bool = True
    scaling: Baseline = "none"
    centring: Baseline = "global"
    unit_length: bool = False
    reference: Array | None = None

    @property
    def keeps_gain(self) -> bool:
        """Whether multiplying a scan by a constant changes the result."""
        centred_log = self.log and self.centring != "none"
        return self.scaling == "none" and not (self.unit_length or centred_log)

    def __call__(self, values: Floats) -> Floats:
        return transform_scans(values, **dict(self))


class Linear(Record):
    """score = (x - profile) @ weights + intercept."""

    kind: Literal["linear"] = "linear"
    profile: Array
    weights: Array
    intercept: float = 0

    @property
    def needs(self) -> Bools:
        return self.weights != 0

    def __call__(self, values: Floats) -> float:
        return float((values - self.profile) @ self.weights + self.intercept)


class Rbf(Record):
    """score = sum_i dual_i exp(-gamma |s - support_i|^2) + intercept, on standardised values s.

    The support vectors are standardised measurements of participants, in sorted order.
    """

    kind: Literal["rbf"] = "rbf"
    needs: Array
    means: Array
    scales: Array
    support: Array
    dual: Array
    gamma: float
    intercept: float
    holds_participant_measurements: Literal[True] = True

    def __call__(self, values: Floats) -> float:
        standard = (values[self.needs] - self.means) / self.scales
        distance = ((self.support - standard) ** 2).sum(axis=1)
        return float(self.dual @ np.exp(-self.gamma * distance) + self.intercept)


class Differential(Record):
    """One pattern per disease, and probabilities = softmax(matrix @ scores + offsets)."""

    kind: Literal["differential"] = "differential"
    patterns: tuple[Linear, ...]
    matrix: Array
    offsets: Array
    threshold: float
    prevalence: tuple[float, ...] | None = None

    def __call__(self, values: Floats) -> tuple[Floats, Floats]:
        scores = np.array([pattern(values) for pattern in self.patterns])
        return scores, softmax(self.matrix @ scores + self.offsets)
