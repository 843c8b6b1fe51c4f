"""A model's result for one person, from which every part of their page is made."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.estimators.types import Floats
from bidsssm.model.deviation import Deviation
from bidsssm.model.reference import z_limits
from bidsssm.model.schema import FittedModel
from bidsssm.model.status import is_provisional


class JudgedZ(NamedTuple):
    """A z, the ends of its 95% interval, and the limit that it is judged by."""

    value: float
    lower: float
    upper: float
    limit: float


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
    def z(self) -> JudgedZ:
        """The adjusted z where there is one, and otherwise the plain one."""
        row = self.row
        controls = self.model.controls
        if self.model.adjustment is None or np.isnan(row["z_adjusted"]):
            limit = row.get("normal_limit", controls.normal_limit)
            return JudgedZ(row["z"], row["z_lower"], row["z_upper"], limit)
        lower, upper = z_limits(controls, np.array([row["z_adjusted"]]), controls.count)
        shift = np.nan_to_num(row.get("scanner_shift", 0))
        limit = row["z_adjusted_limit"]
        return JudgedZ(row["z_adjusted"], lower[0] - shift, upper[0] + shift, limit)

    @property
    def is_provisional(self) -> bool:
        return is_provisional(self.row)

    @property
    def quantiles(self) -> dict[str, tuple[float, ...]]:
        """Of `z` in each reference group. A site from an earlier model has that model's."""
        controls = self.model.controls
        if self.is_adjusted:
            return controls.adjusted_quantiles
        site = controls.sites.get(self.row.get("site", ""))
        return site.quantiles if site and site.quantiles else controls.quantiles

    @property
    def has_z(self) -> bool:
        return bool(pd.notna(self.row.get("z")))

    @property
    def is_adjusted(self) -> bool:
        return bool(pd.notna(self.row.get("z_adjusted")))

    @property
    def verdict(self) -> str | None:
        verdict = self.row.get("verdict")
        return verdict if isinstance(verdict, str) else None
