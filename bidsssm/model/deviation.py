"""One person against the controls, voxel by voxel or measure by measure."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.covariates import covariate_matrix
from bidsssm.model.stages import Norms

# Disease lowers far more than it raises, so a scan's level is that of its better-kept half.
LEVEL_PERCENTILE = 75
_LEAST_ML = 1
_ROUNDING = 1e-4  # of a stored variance


def comparable(scan: Floats, *, is_log: bool, profile: Floats | None) -> Floats:
    """The values that are regressed: NaN where there is none. A `profile` takes out their level."""
    values = np.asarray(scan, dtype=float)
    if is_log or profile is not None:
        values = np.where(is_valid(values), values, np.nan)
    if profile is not None:
        some = slice(None, None, 1 + len(values) // 20_000)
        ratios = values[some] / np.exp(profile[some])
        values = values / (np.nanpercentile(ratios, LEVEL_PERCENTILE) if (ratios > 0).any() else 1)
    return np.log(values) if is_log else values


@dataclass(frozen=True)
class Deviation:
    t: Floats  # (p,) NaN where nothing can be said
    change: Floats  # from what is expected: in percent, or else in the measure's own units
    threshold: float

    @property
    def beyond(self) -> Bools:
        return np.abs(self.t) > self.threshold


def covariate_marks(norms: Norms, facts: pd.DataFrame) -> Floats:
    """(n,) a number for each row of `facts`, which changes if any of its covariates does."""
    design = np.nan_to_num(covariate_matrix(norms.levels, facts))
    return design @ np.sqrt(np.arange(design.shape[1]) + np.pi)


def deviation_of(
    norms: Norms, scan: Floats, facts: pd.DataFrame, *, is_among: bool = False
) -> Deviation | None:
    """t = (y - x'b) / (s sqrt(1 + x'(X'X)^-1 x)), for the covariates x of the one row of `facts`.

    None if one of those is unknown. A scan that `is_among` the controls is taken out of them.
    """
    (design,) = covariate_matrix(norms.levels, facts)
    if np.isnan(design).any():
        return None
    values = comparable(scan, is_log=norms.is_log, profile=norms.profile)
    residual = values - design @ np.array(norms.coefficients)
    leverage = design @ np.array(norms.inverse_gram) @ design
    variance = np.where(norms.sd > 0, norms.sd, np.nan) ** 2
    if is_among:
        degrees = norms.count - len(design)
        kept = max(1 - leverage, 1e-9)
        of_the_others = (degrees * variance - residual**2 / kept) / (degrees - 1)
        # It can be negative only if the scan has other covariates than it had among them.
        if not (of_the_others < -_ROUNDING * variance).any():
            variance = np.maximum(of_the_others, _ROUNDING * variance)
            residual = residual / kept
            leverage = leverage / kept
    change = residual
    if norms.in_percent:
        change = 100 * (np.expm1(residual) if norms.is_log else residual / (values - residual))
    return Deviation(residual / np.sqrt(variance * (1 + leverage)), change, norms.threshold)


def by_region(deviation: Deviation, data: Measurements) -> pd.DataFrame:
    """Each region's mean change and t, and the share of it that is beyond; the furthest first."""
    names, region = data.regions
    columns = {
        "region": region,
        "change": deviation.change,
        "t": deviation.t,
        "beyond": deviation.beyond,
    }
    groups = pd.DataFrame(columns).dropna().query("region >= 0").groupby("region")
    frame = groups.mean()
    if isinstance(data.space, VoxelSpace):
        frame = frame[groups.size() * float(np.prod(data.space.grid.voxel_mm)) >= 1000 * _LEAST_ML]
    labels = pd.Index(np.array(names, dtype=str)[frame.index], name="region")
    frame = frame.set_axis(labels).reset_index()
    return frame.sort_values("t", key=lambda t: -t.abs(), kind="stable", ignore_index=True)
