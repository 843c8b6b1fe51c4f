"""Which voxels or regions are used. The choice does not look at the groups."""

import math
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements, scan_names
from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import MAY_BE_EMPTY, matching
from bidsssm.core.spaces import MeasureSpace
from bidsssm.derivation.settings import Masked
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.types import AnyArray, Bools, Floats, Ints
from bidsssm.estimators.wide import release, wide_array

_COLLAPSED = 0.1
_FEWEST_COLUMNS = 3
_MOST_EMPTY = 0.2  # of the scans, in a region that is kept
WILD_SDS = 15


@dataclass(frozen=True)
class VoxelSelection:
    size: int
    share: float  # of the voxels that pass in a typical scan
    losses: pd.DataFrame  # how much each scan takes from the mask, the worst first
    incomplete: dict[str, float]  # the share of the brain that these scans have data in


@dataclass(frozen=True)
class RegionSelection:
    size: int
    dropped: tuple[str, ...]
    empty: list[tuple[str, str]]  # the region and the scan of each missing value


def region_columns(region: str | tuple[str, ...], cohort: Cohort, data: Measurements) -> Bools:
    """The columns of `data` that lie in a mask image, or in the named regions."""
    if isinstance(region, str):
        assert not isinstance(data.space, MeasureSpace)
        return cohort.masks[region][data.space.mask]
    names, position = data.regions
    # A column outside every region has the position -1, and so gets the last entry.
    return np.array([*matching(names, region), False])[position]


def chosen_columns(settings: Masked, cohort: Cohort, data: Measurements) -> Bools:
    """Those inside the study's own mask and sub-mask."""
    allowed = np.ones(data.space.size, dtype=bool)
    for region in filter(None, (settings.mask, settings.submask)):
        allowed &= region_columns(region, cohort, data)
    return allowed


def choose_columns(
    settings: Masked, cohort: Cohort, data: Measurements
) -> tuple[Measurements, VoxelSelection | RegionSelection]:
    """The data within the voxels or regions that a pattern can use, and what was left out."""
    allowed = chosen_columns(settings, cohort, data)
    if not isinstance(data.space, MeasureSpace):
        return _mask_voxels(settings, cohort, data, allowed)
    return usable_regions(cohort, data.within(data.space.subset(allowed)))


def has_signed_values(cohort: Cohort, data: Measurements) -> bool:
    """Reconstruction leaves faint negative voxels in any image, so there they must weigh."""
    if isinstance(data.space, MeasureSpace):
        values = data.values[cohort.deriving]
        return bool((values < 0).any() or ((values == 0) & ~stays_clear_of_zero(values)).any())
    rows = np.flatnonzero(cohort.deriving)
    shares = []
    for row in rows[:: 1 + len(rows) // 9].tolist():
        scan = data.rows[row][::3].astype(np.float64)
        shares.append(np.nansum(scan[scan < 0] ** 2) / (np.nansum(scan**2) or 1))
    return bool(np.median(shares) > 0.05)


def bright_voxels(settings: Masked, scan: Floats, *, signed: bool) -> Bools:
    """The voxels of one scan (p,) that pass the threshold of the mask."""
    valid = is_valid(scan, signed=signed)
    if settings.mask or signed:
        return valid
    highest = np.fmax.reduce(scan)
    if not np.isfinite(highest):
        highest = scan.max(where=valid, initial=0)
    return valid & (scan > settings.mask_threshold * np.float64(highest))


def _mask_voxels(
    settings: Masked, cohort: Cohort, data: Measurements, allowed: Bools
) -> tuple[Measurements, VoxelSelection]:
    """Voxels valid in every derivation scan, and bright in enough of them or in a given mask."""
    rows = np.flatnonzero(cohort.deriving).tolist()
    names = scan_names(cohort.scans.iloc[rows])
    times_bright = np.zeros(data.space.size, dtype=np.min_scalar_type(2 * len(rows)))
    always_valid = np.ones(data.space.size, dtype=bool)
    shape = (len(rows), math.ceil(data.space.size / 8))
    valid_bits = wide_array(*shape, np.uint8)
    bright_bits = wide_array(*shape, np.uint8)
    for at, row in enumerate(rows):
        scan = data.rows[row]
        valid = is_valid(scan, signed=data.signed)
        bright = bright_voxels(settings, scan, signed=data.signed)
        times_bright += bright
        always_valid &= valid
        valid_bits[at] = np.packbits(valid)
        bright_bits[at] = np.packbits(bright)
        release(valid_bits)
        release(bright_bits)
    needed = np.ceil(settings.mask_coverage * len(rows) - 1e-9)
    kept = allowed & always_valid & (times_bright >= needed)
    brain = allowed & (2 * times_bright >= len(rows))
    covered = 1 - _lacking_voxels(valid_bits, brain) / max(1, brain.sum())
    losses = pd.DataFrame(
        {"scan": names, "voxels_failed": _lacking_voxels(bright_bits, brain & ~kept)}
    )
    losses["voxels_without_data"] = _lacking_voxels(valid_bits, brain)
    losses = losses.sort_values("voxels_failed", ascending=False, kind="stable")
    worst = listing(losses["scan"].head(3))
    if kept.sum() < max(_FEWEST_COLUMNS, _COLLAPSED * brain.sum()):
        cause = f"keeps {kept.sum():,} of {brain.sum():,} brain voxels; it shrinks most by {worst}"
        remedy = "Look in these for a hot voxel, lower `mask_coverage`, or check `mask`, `submask`."
        raise refusal("The mask", cause, remedy)
    chosen = data.within(data.space.subset(kept))
    incomplete = {names[at]: float(covered[at]) for at in np.flatnonzero(covered < 0.99)}
    return chosen, VoxelSelection(chosen.space.size, kept.sum() / brain.sum(), losses, incomplete)


def _lacking_voxels(bits: AnyArray, among: Bools) -> Ints:
    """(n,) how many of the voxels `among` are unset in each scan's packed bits."""
    packed = np.packbits(among)
    counts = np.empty(len(bits), dtype=int)
    for at, scan in enumerate(bits):
        counts[at] = np.bitwise_count(packed & ~scan).sum()
        release(bits)
    return counts


def usable_regions(cohort: Cohort, data: Measurements) -> tuple[Measurements, RegionSelection]:
    """Without the regions that a brain may lack. A region that a few lack is a missing value."""
    assert isinstance(data.space, MeasureSpace)
    values = data.values[cohort.deriving]
    names = np.array(data.space.labels)
    scans = np.array(scan_names(cohort.scans[cohort.deriving]))
    empty = ~is_valid(values, signed=data.signed)
    is_often_empty = empty.sum(axis=0) > max(1, _MOST_EMPTY * len(values))
    absent = empty.any(axis=0) & np.isin(data.space.names, list(MAY_BE_EMPTY))
    if data.is_table:
        absent |= (np.nan_to_num(values) == 0).all(axis=0)
    problems = Problems()
    remedy = "Leave the region out with `exclude` under its features, or leave out those scans."
    for at in np.flatnonzero(~absent):
        column = values[:, at]
        where = f"Region {names[at]}"
        if is_often_empty[at] and np.isnan(column).any():
            cause = f"has no valid voxel or value in {listing(scans[np.isnan(column)], 5)}"
            problems.add(where, cause, remedy)
        elif is_often_empty[at] or (column[empty[:, at]] < 0).any():
            cause = f"is not positive in {listing(scans[empty[:, at]], 5)}, as a logarithm needs"
            problems.add(where, cause, f"{remedy} For signed values, set `log` = false.")
        elif np.ptp(column[~empty[:, at]]) <= 1e-9 * np.nanmax(np.abs(column)):
            problems.add(where, "is constant: it is the same in every scan", remedy)
    count = int((~absent).sum())
    if count < _FEWEST_COLUMNS:
        cause = f"a pattern needs at least {_FEWEST_COLUMNS}, and {count} are selected"
        problems.add("Regions", cause, "Select more regions.", ExitCode.USAGE)
    problems.raise_any()
    gaps = [(names[at], scans[row]) for row, at in np.argwhere(empty & ~absent)]
    selection = RegionSelection(count, tuple(names[absent]), gaps)
    return data.within(data.space.subset(~absent)), selection


def stays_clear_of_zero(values: Floats) -> Bools:
    """The columns of (n, p) in which a zero can only mean that nothing was measured."""
    lowest = np.fmin.reduce(np.where(values == 0, np.nan, values))
    return ~may_be_zero(values) & (lowest > np.fmax.reduce(values) / 100)


def may_be_zero(values: Floats) -> Bools:
    """Which columns of (n, p) are small counts or scores, or reach down to zero anyway."""
    lowest = np.fmin.reduce(np.where(values == 0, np.nan, values))
    is_whole = (np.nan_to_num(values) % 1 == 0).all(axis=0)
    return ~(lowest > 0) | (is_whole & (lowest <= 10)) | ((values == 0).mean(axis=0) > 0.1)


@dataclass(frozen=True)
class MeasureSelection:
    size: int
    separating: AnyArray  # the names of columns that tell the groups apart on their own
    one_sided: AnyArray  # missing for a whole group
    empty: AnyArray
    scarce: AnyArray
    constant: AnyArray
    zeros: list[tuple[str, str]]  # the column and the scan of each that is taken as missing
    wild: list[tuple[str, str, float]]
    missing: pd.DataFrame  # cells by column and group


Selection: TypeAlias = VoxelSelection | RegionSelection | MeasureSelection | None
