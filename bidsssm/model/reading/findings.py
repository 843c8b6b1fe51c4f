"""From the statistics of a scan to its findings, each with its anatomy, size and p."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple, cast

import numpy as np

from bidsssm.core.sides import BOTH, LEFT, NO_SIDE, RIGHT
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.reading.anatomy import Anatomy, Region
from bidsssm.model.reading.scan_statistics import (
    CLUSTERS,
    HIGHER,
    LOWER,
    SIGNIFICANT,
    ScanStatistics,
    strength_of,
)
from bidsssm.model.stored_norms import ReadingLimits, Statistic

_MOST_DESCRIBED = 3  # deviations, where none is significant
_MOST_TRIED = 12
_SAME_PLACE = 0.2  # of a region: a cluster that holds this much of it is the same finding
_LEAST_LEFT_T = 1
_CONTOUR = 0.4  # of the deepest change in a cluster, as PET lesions are commonly outlined
_INVOLVED = 0.3  # of a region, for a finding to be named after it
_MAIN_PART = 0.25  # of a finding: a region that holds this much of it is named too
_NAMED = 0.6  # of a finding, at least, lies in the regions that name it
_OTHER_SIDE = 0.15  # of a finding, from which it may be on both sides
_SYMMETRIC = 0.3  # and from which it is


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

    @property
    def is_of_reference(self) -> bool:
        """Then its change is against the rest of the brain."""
        return self.statistic == Statistic.LOW_REFERENCE


class _Candidate(NamedTuple):
    strength: float
    statistic: Statistic
    number: int  # of the cluster, region or pair


class Extent(NamedTuple):
    """Where a deviation is, before it is named and measured."""

    candidate: _Candidate
    direction: int
    columns: Bools
    is_asymmetry: bool = False  # that is all that is significant of it
    structure: str | None = None  # the lobe or region, in a model that has no clusters


def strongest_p(statistics: ScanStatistics, limits: ReadingLimits) -> float:
    largest = [(name, value) for name, value in statistics.largest.items() if value > 0]
    strengths = [strength_of(name, value, limits.usual) for name, value in largest]
    return limits.p(max(strengths)) if strengths else 1


def extents_in(statistics: ScanStatistics, limits: ReadingLimits) -> list[Extent]:
    """The significant ones, the strongest first. If there is none, the few largest."""
    candidates = sorted(_candidates(statistics, limits), reverse=True)
    significant = list(takewhile(lambda each: limits.p(each.strength) < SIGNIFICANT, candidates))
    extents: list[Extent] = []
    for candidate in significant or candidates[:_MOST_TRIED]:
        extent = _extent(statistics, candidate)
        if not _is_accounted_for(statistics, extent, extents):
            extents = _merged(extents, extent, pools=bool(significant))
    return extents if significant else extents[:_MOST_DESCRIBED]


def _candidates(statistics: ScanStatistics, limits: ReadingLimits) -> Iterator[_Candidate]:
    for statistic, values in statistics.values.items():
        # Noise leaves hundreds of specks, and none beyond these could be of any account.
        for number in np.argsort(-np.nan_to_num(values))[:100].tolist():
            if values[number] > 0:
                strength = strength_of(statistic, values[number], limits.usual)
                yield _Candidate(strength, statistic, number)


def _extent(statistics: ScanStatistics, candidate: _Candidate) -> Extent:
    _, statistic, number = candidate
    anatomy = statistics.anatomy
    if direction := CLUSTERS.get(statistic, 0):
        return Extent(candidate, direction, _core(statistics, direction, number))
    if statistic == Statistic.LOW_REFERENCE:
        return Extent(candidate, LOWER, _lowest_of_the_reference(statistics))
    region = number
    is_asymmetry = statistic == Statistic.ASYMMETRY
    direction = HIGHER if statistic == Statistic.HIGH_REGION else LOWER
    if is_asymmetry:
        region, direction = _deviating_side(statistics, number)
    columns = (anatomy.region_of == region) & ~np.isnan(statistics.deviation.t)
    if not statistics.clusters:
        name, _, lobe = anatomy.regions[region]
        return Extent(candidate, direction, columns, is_asymmetry, lobe or name)
    cluster = _cluster_in(statistics, columns, direction)
    if cluster is None:
        return Extent(candidate, direction, columns, is_asymmetry)
    return Extent(candidate, direction, cluster, _is_side_in_doubt(statistics, candidate))


def _is_side_in_doubt(statistics: ScanStatistics, candidate: _Candidate) -> bool:
    """Of an asymmetry, unless its lower side is further from the controls than its higher one."""
    if candidate.statistic != Statistic.ASYMMETRY:
        return False
    _, direction = _deviating_side(statistics, candidate.number)
    changes = statistics.region_change[statistics.anatomy.pairs[:, candidate.number]]
    # A wide loss lifts the rest, which is no reason to doubt it.
    return direction == HIGHER or bool(changes.mean() > max(0, 100 * (statistics.rest_ratio - 1)))


def _lowest_of_the_reference(statistics: ScanStatistics) -> Bools:
    deviation = statistics.deviation
    loss = 1 - (1 + deviation.change / 100) / statistics.rest_ratio
    seen = cast(Bools, deviation.norms.reference) & ~np.isnan(loss)
    deepest = np.percentile(loss[seen], 95) if seen.any() else 0
    return np.asarray(seen & (loss >= _CONTOUR * deepest))


def _deviating_side(statistics: ScanStatistics, pair: int) -> tuple[int, int]:
    """The region that makes a pair asymmetric, and its direction."""
    left, right = statistics.anatomy.pairs[:, pair].tolist()
    lower, higher = (left, right) if statistics.asymmetry_t[pair] < 0 else (right, left)
    # A loss is far likelier, so the higher side is blamed only if it is itself unusual.
    lower_t = statistics.region_t[lower]
    if statistics.region_rise_t[higher] > max(-2 * lower_t, statistics.cluster_threshold):
        return higher, HIGHER
    return lower, LOWER


def _core(statistics: ScanStatistics, direction: int, number: int) -> Bools:
    """A deep, small lesion can touch a wide and harmless field, which would dilute its size."""
    cluster = statistics.clusters[direction] == number + 1
    change = np.nan_to_num(direction * statistics.deviation.change[cluster])
    cluster[cluster] = change >= _CONTOUR * np.percentile(change, 95)
    return np.asarray(cluster)


def _cluster_in(statistics: ScanStatistics, region: Bools, direction: int) -> Bools | None:
    """The cluster that shows the true extent of a region's change, if there is one."""
    clusters = statistics.clusters[direction]
    overlaps = np.bincount(clusters[region], minlength=2)[1:]
    least = _SAME_PLACE * np.count_nonzero(region)
    if overlaps.max() < least:
        return None
    core = _core(statistics, direction, int(overlaps.argmax()))
    return core if np.count_nonzero(core & region) >= least else None


def _is_accounted_for(statistics: ScanStatistics, new: Extent, extents: list[Extent]) -> bool:
    """A lesion that reaches into a region makes it asymmetric, and may leave the rest as it was."""
    if not new.is_asymmetry:
        return False
    left = new.columns.copy()
    for earlier in extents:
        if earlier.direction == new.direction:
            left &= ~earlier.columns
    if np.array_equal(left, new.columns):
        return False
    t = statistics.t_towards[new.direction][left]
    return not left.any() or bool(np.nanmean(t) < _LEAST_LEFT_T)


def _merged(extents: list[Extent], new: Extent, *, pools: bool) -> list[Extent]:
    """One place is one finding, with the strength of the first test that found it.

    Regions have no clusters to join them, so if it `pools`, those of one lobe are one.
    """
    for at, earlier in enumerate(extents):
        if earlier.direction != new.direction:
            continue
        shared = np.count_nonzero(earlier.columns & new.columns)
        if shared > np.count_nonzero(new.columns) / 2:
            return extents
        if pools and new.structure and new.structure == earlier.structure:
            pooled = earlier._replace(columns=earlier.columns | new.columns, is_asymmetry=False)
            return [*extents[:at], pooled, *extents[at + 1 :]]
    # A region that was listed by itself keeps its voxels, so that none counts twice.
    for earlier in extents:
        if earlier.direction == new.direction:
            new = new._replace(columns=new.columns & ~earlier.columns)
    return [*extents, new] if new.columns.any() else extents


def described(statistics: ScanStatistics, extent: Extent, limits: ReadingLimits) -> Finding:
    anatomy = statistics.anatomy
    deviation = statistics.deviation
    columns = extent.columns
    ml = anatomy.ml[columns]
    is_of_reference = extent.candidate.statistic == Statistic.LOW_REFERENCE
    against = statistics.rest_ratio if is_of_reference else 1
    t = np.where(columns, np.nan_to_num(statistics.t_towards[extent.direction]), -np.inf)
    side, places = _located(anatomy, columns, np.where(columns, t.clip(0.1), 0) * anatomy.ml)
    peak_percent = extent.direction * np.nanmax(extent.direction * deviation.change[columns])
    opposite = anatomy.mirrored(columns) & ~np.isnan(deviation.change) & (side != BOTH)
    is_opposite_seen = anatomy.ml @ opposite >= ml.sum() / 2
    change = _change_in(statistics, columns, against)
    other_side = _change_in(statistics, opposite, against) if is_opposite_seen else None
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
        peak_percent=float((100 + peak_percent) / against - 100),
        peak=int(t.argmax()),
        statistic=extent.candidate.statistic,
        strength=extent.candidate.strength,
        p=limits.p(extent.candidate.strength),
        asymmetry_percent=asymmetry,
        other_side_percent=other_side,
        is_side_in_doubt=_is_side_in_doubt(statistics, extent.candidate),
    )


def _change_in(statistics: ScanStatistics, columns: Bools, against: float) -> float:
    deviation = statistics.deviation
    ml = statistics.anatomy.ml[columns]
    ratio = ml @ deviation.observed[columns] / (ml @ deviation.expected[columns])
    return float(100 * (ratio / against - 1))


def _located(anatomy: Anatomy, columns: Bools, weights: Floats) -> tuple[str, tuple[Region, ...]]:
    shares = anatomy.totals(weights) / weights.sum()
    covered = anatomy.totals(anatomy.ml * columns) / anatomy.region_ml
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
    side = _side_of(anatomy, weights, [anatomy.regions[at] for at in involved], covered[involved])
    if side == BOTH:
        # Two sides that are much alike may fall on either side of what is named.
        for pair in anatomy.pairs.T:
            if is_involved[pair].sum() == 1 and shares[pair].min() >= shares[pair].max() / 2:
                involved += pair[~is_involved[pair]].tolist()
    regions = [anatomy.regions[at] for at in involved]
    regions = [region for region in regions if side == BOTH or region.side in (side, NO_SIDE)]
    return side, _as_places(regions)


def _side_of(anatomy: Anatomy, weights: Floats, involved: list[Region], covered: Floats) -> str:
    on_left = weights[anatomy.side < 0].sum()
    on_right = weights[anatomy.side > 0].sum()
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
