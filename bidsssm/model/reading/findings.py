"""A place that stands out as a finding, with its anatomy, size and p."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from bidsssm.core.sides import BOTH, LEFT, NO_SIDE, RIGHT
from bidsssm.estimators.types import Bools, Floats, Ints
from bidsssm.model.reading.anatomy import Anatomy, Region
from bidsssm.model.reading.extents import Extent, change_in, steady_part
from bidsssm.model.reading.scan_statistics import ScanStatistics
from bidsssm.model.stored_norms import ReadingLimits, Statistic

_INVOLVED = 0.3  # of a region, for a finding to be named after it
_MAIN_PART = 0.25  # of a finding: a region that holds this much of it is named too
_NAMED = 0.6  # of a finding, at least, lies in the regions that name it
_OTHER_SIDE = 0.15  # of a finding, from which it may be on both sides
_SYMMETRIC = 0.3  # and from which it is
_WHOLE_SIDE = 0.8
_CLEAR_PERCENT = 10


class SidePart(NamedTuple):
    change_percent: float
    ml: float


@dataclass(frozen=True)
class Finding:
    side: str  # left, right or both
    places: tuple[Region, ...]  # regions and whole lobes, the most affected first
    direction: int
    columns: Bools
    ml: float
    change_percent: float  # its mean, from what the controls predict
    peak_percent: float
    peak: int  # the column with the most extreme t
    statistic: Statistic
    strength: float
    p: float  # corrected for everything that a reading tests
    # From the same region on the other side, if it was found as an asymmetry.
    asymmetry_percent: float | None = None
    other_side_percent: float | None = None  # the change in the same place there
    is_side_in_doubt: bool = False
    sides: dict[str, SidePart] = field(default_factory=dict)  # of one that is on both

    @property
    def is_of_reference(self) -> bool:
        """Then its change is against the rest of the brain."""
        return self.statistic == Statistic.LOW_REFERENCE


def described(statistics: ScanStatistics, extent: Extent, limits: ReadingLimits) -> Finding:
    anatomy = statistics.anatomy
    deviation = statistics.deviation
    columns = extent.columns
    ml = anatomy.ml[columns]
    is_of_reference = extent.candidate.statistic == Statistic.LOW_REFERENCE
    against = statistics.rest_ratio if is_of_reference else 1
    at = np.flatnonzero(columns)
    t = np.nan_to_num(statistics.t_towards[extent.direction][at])
    side, places = _located(anatomy, at, t.clip(0.1) * ml)
    opposite = _opposite(statistics, columns) & ~np.isnan(deviation.change) & (side != BOTH)
    is_opposite_seen = anatomy.ml @ opposite >= ml.sum() / 2
    change = change_in(statistics, columns, against)
    steady = deviation.change[steady_part(statistics, columns)]
    deepest = np.nanmax(extent.direction * ((100 + steady) / against - 100))
    peak_percent = extent.direction * float(max(deepest, abs(change)))
    if extent.direction * change < 0:  # it is lower or higher only than the other side
        peak_percent = np.nan
    other_side = change_in(statistics, opposite, against) if is_opposite_seen else None
    asymmetry = None
    if extent.is_asymmetry and other_side is not None:
        asymmetry = 100 * ((100 + change) / (100 + other_side) - 1)
    return Finding(
        side=side,
        places=places,
        direction=extent.direction,
        columns=columns,
        ml=float(ml.sum()),
        change_percent=change,
        peak_percent=peak_percent,
        peak=int(at[t.argmax()]),
        statistic=extent.candidate.statistic,
        strength=extent.candidate.strength,
        p=limits.p(extent.candidate.strength),
        asymmetry_percent=asymmetry,
        other_side_percent=other_side,
        is_side_in_doubt=extent.is_side_in_doubt or _is_of_a_hemisphere(statistics, side, change),
        sides=_by_side(statistics, columns, against) if side == BOTH else {},
    )


def _opposite(statistics: ScanStatistics, columns: Bools) -> Bools:
    """A whole region has its twin. Its mirror image would overlap it near the midline."""
    anatomy = statistics.anatomy
    region = anatomy.region_of[columns.argmax()]
    is_whole = np.array_equal(
        columns, (anatomy.region_of == region) & ~np.isnan(statistics.deviation.t)
    )
    twins = anatomy.pairs[::-1][anatomy.pairs == region]
    if is_whole and len(twins):
        return np.asarray(anatomy.region_of == twins[0])
    return anatomy.mirrored(columns)


def _is_of_a_hemisphere(statistics: ScanStatistics, side: str, change: float) -> bool:
    """In a scaled scan, a loss of one whole side is the same as an increase of the other."""
    if side == BOTH or change >= 0 or statistics.deviation.norms.profile is None:
        return False
    anatomy = statistics.anatomy
    on_its_side = anatomy.side == (-1 if side == LEFT else 1)
    is_low = statistics.deviation.change < change / 2
    return bool(anatomy.ml @ (on_its_side & is_low) >= _WHOLE_SIDE * (anatomy.ml @ on_its_side))


def low_outside(statistics: ScanStatistics, findings: list[Finding]) -> list[tuple[Region, float]]:
    """The regions that are clearly low but that no finding tells of, with their change."""
    anatomy = statistics.anatomy
    is_told = np.zeros(len(anatomy.regions), dtype=bool)
    for finding in findings:
        covered = anatomy.totals(anatomy.ml[finding.columns], finding.columns) / anatomy.region_ml
        for at, region in enumerate(anatomy.regions):
            is_on_its_side = finding.side == BOTH or region.side in (finding.side, NO_SIDE)
            is_named = any(_names(place, region) for place in finding.places)
            is_told[at] |= is_named or (is_on_its_side and covered[at] >= _INVOLVED)
    is_low = statistics.region_t < -statistics.cluster_threshold
    is_low &= statistics.region_change <= -_CLEAR_PERCENT
    regions = [
        (anatomy.regions[at], float(statistics.region_change[at]))
        for at in np.flatnonzero(is_low & ~is_told)
    ]
    return sorted(regions, key=lambda each: each[1])


def _names(place: Region, region: Region) -> bool:
    return place.name in (region.name, region.lobe) and place.side in (region.side, BOTH)


def _by_side(statistics: ScanStatistics, columns: Bools, against: float) -> dict[str, SidePart]:
    anatomy = statistics.anatomy
    parts = {LEFT: columns & (anatomy.side < 0), RIGHT: columns & (anatomy.side > 0)}
    return {
        side: SidePart(change_in(statistics, part, against), float(anatomy.ml @ part))
        for side, part in parts.items()
        if part.any()
    }


def _located(anatomy: Anatomy, columns: Ints, weights: Floats) -> tuple[str, tuple[Region, ...]]:
    """Each of the columns has a weight."""
    shares = anatomy.totals(weights, columns) / weights.sum()
    covered = anatomy.totals(anatomy.ml[columns], columns) / anatomy.region_ml
    is_involved = (covered >= _INVOLVED) | (shares >= _MAIN_PART)
    if not is_involved.any() and shares.sum() >= _MAIN_PART:
        is_involved = shares == shares.max()
    by_share = np.argsort(-shares, kind="stable").tolist()
    # A wide, thin finding covers no region well, and must not be named after one small part.
    for at in by_share:
        if not is_involved.any() or shares @ is_involved >= _NAMED * shares.sum():
            break
        is_involved[at] = True
    involved = [at for at in by_share if is_involved[at]]
    named = [anatomy.regions[at] for at in involved]
    side = _side_of(anatomy.side[columns], weights, named, covered[involved])
    if side == BOTH:
        # Two sides that are much alike may fall on either side of what is named.
        for pair in anatomy.pairs.T:
            if is_involved[pair].sum() == 1 and shares[pair].min() >= shares[pair].max() / 2:
                involved += pair[~is_involved[pair]].tolist()
    regions = [anatomy.regions[at] for at in involved]
    regions = [region for region in regions if side == BOTH or region.side in (side, NO_SIDE)]
    return side, _as_places(regions)


def _side_of(signs: Ints, weights: Floats, involved: list[Region], covered: Floats) -> str:
    on_left = weights[signs < 0].sum()
    on_right = weights[signs > 0].sum()
    main, other = (LEFT, RIGHT) if on_left > on_right else (RIGHT, LEFT)
    sides = [region.side for region in involved]
    if min(on_left, on_right) >= _SYMMETRIC * (on_left + on_right):
        return BOTH
    if min(on_left, on_right) >= _OTHER_SIDE * (on_left + on_right):
        # The blur of a medial lesion crosses the midline, and names no region there.
        return main if main in sides and other not in sides else BOTH
    is_wide_there = any(
        side == other and share > 0.5 for side, share in zip(sides, covered, strict=True)
    )
    return BOTH if is_wide_there else main


def _as_places(regions: list[Region]) -> tuple[Region, ...]:
    """Several regions of a lobe are that lobe, and one on each side is on both."""
    sides: dict[str, set[str]] = {}
    for region in regions:
        in_its_lobe = [each for each in regions if each[1:] == region[1:]]
        name = region.lobe if region.lobe and len(in_its_lobe) > 1 else region.name
        sides.setdefault(name, set()).add(region.side)
    return tuple(
        Region(name, BOTH if len(each) > 1 else each.pop()) for name, each in sides.items()
    )
