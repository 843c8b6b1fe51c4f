"""A model's result for one person, from which every part of their page is made."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.estimators.types import Floats
from bidsssm.model.deviation import Deviation
from bidsssm.model.reference import z_limits
from bidsssm.model.schema import FittedModel


@dataclass(frozen=True)
class PersonResult:
    """A model's result for a person's latest scan, `row`, among their `sessions`."""

    model: FittedModel
    sessions: pd.DataFrame  # their rows of scores, with facts and a `date`
    row: pd.Series
    ordered: bool
    facts: pd.Series
    scan: tuple[Measurements, int] | None = None  # its values, and its row among them
    volume: Floats | None = None
    deviation: Deviation | None = None

    @property
    def z(self) -> tuple[float, float, float, float]:
        """The z that the person is judged by, the ends of its interval, and its limit."""
        row = self.row
        if self.model.adjustment is None or np.isnan(row["z_adjusted"]):
            return (
                row["z"],
                row["z_lower"],
                row["z_upper"],
                row.get("normal_limit", self.model.controls.normal_limit),
            )
        lower, upper = z_limits(
            self.model.controls, np.array([row["z_adjusted"]]), self.model.controls.count
        )
        return row["z_adjusted"], lower[0], upper[0], row["z_adjusted_limit"]

    @property
    def has_z(self) -> bool:
        return bool(pd.notna(self.row.get("z")))

    @property
    def is_adjusted(self) -> bool:
        return bool(pd.notna(self.row.get("z_adjusted")))

    @property
    def verdict(self) -> str | None:
        return verdict if isinstance(verdict := self.row.get("verdict"), str) else None
