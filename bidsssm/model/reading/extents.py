"""From the statistics of a scan to the places that stand out, each of them once."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple, cast

import numpy as np

from bidsssm.estimators.types import Bools, Ints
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
_LEAST_FOCAL_PERCENT = 25
_LEAST_FOCAL_ML = 2
_PLAIN_PEAK = 4.5  # as a normal score
_FOCAL_RATIO = 2.5  # of the deepest change in a region to its mean one
_IN_THE_FOCUS = 0.6  # of a region's change
_SUSPECT_T = 1  # of the higher side of an asymmetry
_UNUSUAL_T = 2
_ACROSS_THE_MIDLINE = 0.1  # of a cluster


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
    is_side_in_doubt: bool = False
    structure: str | None = None  # the lobe or region, in a model that has no clusters

    def no_stronger_than(self, other: "Extent") -> "Extent":
        strength = min(self.candidate.strength, other.candidate.strength)
        return self._replace(candidate=self.candidate._replace(strength=strength))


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


def foci_outside(
    statistics: ScanStatistics, limits: ReadingLimits, extents: list[Extent]
) -> list[Extent]:
    """The clusters that are plain to see, but too small to be significant by themselves."""
    foci = []
    for statistic in (Statistic.HIGH_PEAK, Statistic.LOW_PEAK) if statistics.clusters else ():
        direction = CLUSTERS[statistic]
        peaks = statistics.values[statistic]
        for number in np.flatnonzero(peaks > _PLAIN_PEAK).tolist():
            strength = strength_of(statistic, peaks[number], limits.usual)
            focus = _extent(statistics, _Candidate(strength, statistic, number))
            is_told = any(
                each.direction == direction and (each.columns & focus.columns).any()
                for each in extents
            )
            is_deep = direction * change_in(statistics, focus.columns, 1) >= _LEAST_FOCAL_PERCENT
            if is_deep and not is_told and statistics.anatomy.ml @ focus.columns >= _LEAST_FOCAL_ML:
                foci.append(focus)
    return sorted(foci, key=lambda focus: focus.candidate, reverse=True)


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
    # Only a lesion, or a side that is unusual by itself, shows which side makes an asymmetry.
    is_unclear = _is_side_in_doubt(statistics, candidate)
    is_mild = direction * statistics.region_t[region] < statistics.cluster_threshold
    whole = Extent(
        candidate, direction, columns, is_asymmetry, is_unclear or (is_asymmetry and is_mild)
    )
    if not statistics.clusters:
        name, _, lobe = anatomy.regions[region]
        return whole._replace(structure=lobe or name)
    if is_asymmetry and (hot := _hot_focus_opposite(statistics, columns, direction)) is not None:
        return Extent(candidate, HIGHER, hot)
    cluster = _cluster_in(statistics, columns, direction)
    # A loss on both sides that touches the region is no evidence of which side is abnormal there.
    if cluster is not None and not (is_unclear and _is_on_both_sides(statistics, cluster)):
        return Extent(candidate, direction, cluster, is_unclear, is_unclear)
    focus = _focus_in(statistics, columns, direction)
    if focus is None or (is_asymmetry and not _makes_the_asymmetry(statistics, focus, columns)):
        return whole
    return Extent(candidate, direction, focus, is_unclear, is_unclear)


def _is_on_both_sides(statistics: ScanStatistics, columns: Bools) -> bool:
    on_the_left = np.mean(statistics.anatomy.side[columns] < 0)
    return bool(min(on_the_left, 1 - on_the_left) > _ACROSS_THE_MIDLINE)


def _hot_focus_opposite(statistics: ScanStatistics, region: Bools, direction: int) -> Bools | None:
    """Within a loss on both sides, a hot lesion can leave its region's mean as usual."""
    opposite = statistics.anatomy.mirrored(region) & ~np.isnan(statistics.deviation.t)
    focus = _focus_in(statistics, opposite, HIGHER) if direction == LOWER else None
    if focus is None or statistics.t_towards[HIGHER][focus].max() < statistics.cluster_threshold:
        return None
    return focus if _makes_the_asymmetry(statistics, focus, opposite) else None


def _makes_the_asymmetry(statistics: ScanStatistics, focus: Bools, region: Bools) -> bool:
    def asymmetry(columns: Bools) -> float:
        opposite = statistics.anatomy.mirrored(columns) & ~np.isnan(statistics.deviation.change)
        if not opposite.any():
            return np.nan
        return change_in(statistics, columns, 1) - change_in(statistics, opposite, 1)

    return abs(asymmetry(region & ~focus)) < abs(asymmetry(region)) / 2


def _focus_in(statistics: ScanStatistics, region: Bools, direction: int) -> Bools | None:
    """One lesion that has most of the region's change and is far deeper, if there is one."""
    inside = np.nan_to_num(direction * statistics.deviation.change[region])
    if not len(inside):
        return None
    deepest = np.percentile(inside, 95)
    if deepest < max(_LEAST_FOCAL_PERCENT, _FOCAL_RATIO * inside.mean()):
        return None
    is_deep = region.copy()
    is_deep[region] = inside >= _CONTOUR * deepest
    parts = statistics.anatomy.clusters(is_deep)
    totals = np.bincount(parts[region], inside)[1:]
    return parts == 1 + totals.argmax() if totals.max() >= _IN_THE_FOCUS * inside.sum() else None


def _is_side_in_doubt(statistics: ScanStatistics, candidate: _Candidate) -> bool:
    """Of an asymmetry, unless its higher side is usual, and nearer to the controls."""
    if candidate.statistic != Statistic.ASYMMETRY:
        return False
    region, direction = _deviating_side(statistics, candidate.number)
    pair = statistics.anatomy.pairs[:, candidate.number]
    if statistics.region_rise_t[pair[pair != region]].item() > _SUSPECT_T:
        return True
    changes = statistics.region_change[pair]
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
    higher_t = statistics.region_rise_t[higher]
    is_lower_usual = statistics.region_rise_t[lower] > 0
    if higher_t > max(-2 * lower_t, _SUSPECT_T if is_lower_usual else _UNUSUAL_T):
        return higher, HIGHER
    return lower, LOWER


def _core(statistics: ScanStatistics, direction: int, number: int) -> Bools:
    """A deep, small lesion can touch a wide and harmless field, which would dilute its size."""
    if (direction, number) in statistics.cores:
        return statistics.cores[direction, number]
    cluster = statistics.clusters[direction] == number + 1
    change = statistics.deviation.change
    deepest = np.percentile(np.nan_to_num(direction * change[steady_part(statistics, cluster)]), 95)
    cluster[cluster] = np.nan_to_num(direction * change[cluster]) >= _CONTOUR * deepest
    statistics.cores[direction, number] = cluster
    return np.asarray(cluster)


def steady_part(statistics: ScanStatistics, columns: Bools) -> Ints:
    """The half of some voxels in which the controls vary least, for their level.

    At the brain's edge, a slip of a millimetre passes for a far deeper change than the true one.
    """
    deviation = statistics.deviation
    at = np.flatnonzero(columns)
    if not statistics.clusters:
        return at
    variation = np.nan_to_num(deviation.norms.sd[at] / np.abs(deviation.expected[at]).clip(1e-12))
    return at[variation <= np.median(variation)]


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
            pooled = earlier._replace(
                columns=earlier.columns | new.columns,
                is_asymmetry=False,
                is_side_in_doubt=False,
            )
            return [*extents[:at], pooled, *extents[at + 1 :]]
    # A region that was listed by itself keeps its voxels, so that none counts twice.
    for earlier in extents:
        if earlier.direction == new.direction:
            new = new._replace(columns=new.columns & ~earlier.columns)
    return [*extents, new] if new.columns.any() else extents


def change_in(statistics: ScanStatistics, columns: Bools, against: float) -> float:
    deviation = statistics.deviation
    ml = statistics.anatomy.ml[columns]
    ratio = ml @ deviation.observed[columns] / (ml @ deviation.expected[columns])
    return float(100 * (ratio / against - 1))
