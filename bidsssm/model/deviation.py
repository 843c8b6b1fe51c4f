"""One person against the controls, voxel by voxel or measure by measure."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from propcache import cached_property

from bidsssm.core.cohort import Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.covariates import covariate_matrix
from bidsssm.model.stored_norms import Norms

# Disease lowers far more than it raises, so a scan's level is that of its best-preserved part.
LEVEL_PERCENTILE = 75
_OF_THE_SUBCORTICAL = 0.95  # so that it seldom sets the level of a control
_LEAST_ML = 1
_LEAST_OF_THE_REFERENCE = 0.9
_ROUNDING = 1e-4  # of a stored variance


class Scale(NamedTuple):
    """How scans are made comparable."""

    is_log: bool
    profile: Floats | None  # takes out their level
    reference: Bools | None = None
    subcortical: tuple[Bools, ...] = ()

    def __call__(self, scan: Floats) -> Floats:
        """The values that are regressed: NaN where there is none."""
        values = np.asarray(scan, dtype=float)
        if self.is_log or self.profile is not None:
            values = np.where(is_valid(values), values, np.nan)
        if self.profile is not None:
            values = values / self._level(values, self.profile)
        return np.log(values) if self.is_log else values

    def _level(self, values: Floats, profile: Floats) -> float:
        if self.reference is not None:
            seen = self.reference & ~np.isnan(values)
            if seen.sum() < _LEAST_OF_THE_REFERENCE * self.reference.sum():
                return np.nan
            return float(values[seen].sum() / np.exp(profile[seen]).sum())
        some = slice(None, None, 1 + len(values) // 20_000)
        ratios = values[some] / np.exp(profile[some])
        is_seen = ratios > 0
        if not is_seen.any():
            return 1
        level = float(np.percentile(ratios[is_seen], LEVEL_PERCENTILE))
        # The cortex is over three quarters of the brain, so a loss of it all would set the level.
        parts = [ratios[part[some] & is_seen] for part in self.subcortical]
        levels = [np.percentile(part, LEVEL_PERCENTILE) if len(part) else 0 for part in parts]
        return max(level, _OF_THE_SUBCORTICAL * float(min(levels, default=0)))


@dataclass(frozen=True)
class Deviation:
    norms: Norms
    values: Floats  # (p,) on the scale of the regression
    residual: Floats  # (p,) from what the controls other than this person predict
    leverage: float
    is_among: bool  # the controls, whose SD is then to be taken without this person
    is_widened: bool = False  # then the spread of simulated scanners is added to each SD

    @property
    def degrees(self) -> int:
        return self.norms.degrees - self.is_among

    @cached_property
    def t(self) -> Floats:
        """(p,) NaN where nothing can be said."""
        return self.residual / self.sd

    @cached_property
    def sd(self) -> Floats:
        limits = self.norms.limits
        added = limits.scanner.columns if limits and limits.scanner else 0
        return self.prediction_sd(self.residual, self.norms.sd, added)

    def prediction_sd(
        self, residual: Floats, sd: Floats, of_scanners: Floats | float, most_sds: float = np.inf
    ) -> Floats:
        """s sqrt(1 + leverage), where no control counted for over `most_sds` in s."""
        if not (self.is_among or self.is_widened):
            return np.where(sd > 0, sd * np.sqrt(1 + self.leverage), np.nan)
        variance = np.where(sd > 0, sd, np.nan) ** 2
        if self.is_among:
            its_square = np.minimum(residual**2 / (1 + self.leverage), most_sds**2 * variance)
            squares = self.norms.degrees * variance - its_square
            variance = np.maximum(squares / self.degrees, _ROUNDING * variance)
        variance = variance * (1 + self.leverage)
        if self.is_widened:
            variance = variance + of_scanners**2
        return np.sqrt(variance)

    @cached_property
    def observed(self) -> Floats:
        return np.exp(self.values) if self.norms.is_log else self.values

    @cached_property
    def expected(self) -> Floats:
        expected = self.values - self.residual
        return np.exp(expected) if self.norms.is_log else expected

    @cached_property
    def change(self) -> Floats:
        """From what is expected: in percent, or else in the measure's own units."""
        if not self.norms.in_percent:
            return self.residual
        return 100 * (self.observed / np.where(self.expected > 0, self.expected, np.nan) - 1)

    @property
    def threshold(self) -> float:
        return self.norms.threshold

    @property
    def beyond(self) -> Bools:
        return np.abs(self.t) > self.threshold


def covariate_marks(norms: Norms, facts: pd.DataFrame) -> Floats:
    """(n,) a number for each row of `facts`, which changes if any of its covariates does."""
    design = np.nan_to_num(covariate_matrix(norms.levels, facts))
    return design @ np.sqrt(np.arange(design.shape[1]) + np.pi)


def deviation_of(norms: Norms, scan: Floats, design: Floats, *, is_among: bool) -> Deviation:
    """For the person's row of the design. A scan that `is_among` the controls is taken out."""
    values = Scale(norms.is_log, norms.profile, norms.reference, norms.subcortical)(scan)
    expected = sum(term * slope for term, slope in zip(design, norms.coefficients, strict=True))
    residual = np.where(norms.sd > 0, values - expected, np.nan)
    leverage = float(design @ np.array(norms.inverse_gram) @ design)
    if is_among:
        kept = max(1 - leverage, 1e-9)
        squares = norms.degrees * norms.sd**2
        # It can be more than all of them only if the scan has other covariates than it had there.
        if not (residual**2 / kept > (1 + _ROUNDING) * squares).any():
            return Deviation(norms, values, residual / kept, leverage / kept, is_among=True)
    return Deviation(norms, values, residual, leverage, is_among=False)


def by_region(deviation: Deviation, data: Measurements) -> pd.DataFrame:
    """Each region's mean change and t, and the share of it that is beyond; the furthest first."""
    names, region = data.regions
    is_counted = (region >= 0) & ~np.isnan(deviation.change) & ~np.isnan(deviation.t)
    region = region[is_counted]
    sizes = np.bincount(region)
    columns = {"change": deviation.change, "t": deviation.t, "beyond": deviation.beyond}
    sums = {name: np.bincount(region, values[is_counted]) for name, values in columns.items()}
    is_shown = sizes > 0
    if isinstance(data.space, VoxelSpace):
        is_shown = sizes * float(np.prod(data.space.grid.voxel_mm)) >= 1000 * _LEAST_ML
    frame = pd.DataFrame(sums)[is_shown].div(sizes[is_shown], axis=0)
    labels = pd.Index(np.array(names, dtype=str)[frame.index], name="region")
    frame = frame.set_axis(labels).reset_index()
    return frame.sort_values("t", key=lambda t: -t.abs(), kind="stable", ignore_index=True)
