"""The statistics of a reading: clusters of voxels, the means of regions, and asymmetries."""

from dataclasses import dataclass, replace

import numpy as np
from propcache import cached_property
from scipy.special import ndtri, stdtr, stdtrit

from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.types import Bools, Floats, Ints
from bidsssm.model.deviation import Deviation
from bidsssm.model.reading.anatomy import Anatomy
from bidsssm.model.stored_norms import ScannerSpread, Statistic, Usual

CLUSTER_P = 0.005  # one-sided, of the voxels that form a cluster
LOWER = -1
HIGHER = 1
SIGNIFICANT = 0.05
MOST_SDS = 2.5  # that one control counts for, in the SD of a region
# The statistics of clusters, each with its direction. A peak finds a lesion that is small and deep.
CLUSTERS = {
    Statistic.LOW_CLUSTER: LOWER,
    Statistic.HIGH_CLUSTER: HIGHER,
    Statistic.LOW_PEAK: LOWER,
    Statistic.HIGH_PEAK: HIGHER,
}
# These have no normal scores, and are standardised by the controls' own. Masses have long tails.
STANDARDISED = {
    Statistic.LOW_CLUSTER: 0.6,
    Statistic.HIGH_CLUSTER: 0.6,
    Statistic.LOW_PEAK: 1,
    Statistic.HIGH_PEAK: 1,
    Statistic.LOW_REFERENCE: 1,
}
# What puts each statistic on one scale, and so shares the test's level among them. Degeneration
# lowers uptake, so an increase gets the least.
_OFFSETS = {
    Statistic.LOW_CLUSTER: 1,
    Statistic.HIGH_CLUSTER: 0.5,
    Statistic.LOW_PEAK: 0.5,
    Statistic.HIGH_PEAK: 0.5,
    Statistic.LOW_REGION: 0,
    Statistic.HIGH_REGION: -0.5,
    Statistic.ASYMMETRY: 0,
    Statistic.LOW_REFERENCE: 0.5,
}


def strength_of(statistic: Statistic, value: float, usual: dict[Statistic, Usual]) -> float:
    if statistic in STANDARDISED:
        value = STANDARDISED[statistic] * usual[statistic].standard(value)
    return float(value + _OFFSETS[statistic])


@dataclass(frozen=True)
class ScanStatistics:
    deviation: Deviation
    anatomy: Anatomy
    contrast_sds: dict[str, float]
    scanner: ScannerSpread | None = None

    @cached_property
    def cores(self) -> dict[tuple[int, int], Bools]:
        """Those found so far, by direction and cluster, since many tests lead to one cluster."""
        return {}

    @cached_property
    def contrast_t(self) -> Floats:
        """(k + m,) of each region, and then of each pair's left less its right."""
        return self._contrasts / self._contrast_sd

    @cached_property
    def _contrasts(self) -> Floats:
        return self.anatomy.contrasts(self.deviation.residual)

    @cached_property
    def _contrast_sd(self) -> Floats:
        names = self.anatomy.contrast_names
        sds = np.array([self.contrast_sds.get(name, 0) for name in names])
        of_scanners = self.scanner.contrasts if self.scanner else {}
        added = np.array([of_scanners.get(name, 0) for name in names])
        return self.deviation.prediction_sd(self._contrasts, sds, added, MOST_SDS)

    @cached_property
    def rest_ratio(self) -> float:
        """Of the brain that is not reduced, to what the controls predict.

        A loss in what a scan is scaled by lifts all the rest, and that is no increase.
        """
        deviation = self.deviation
        if deviation.norms.profile is None:
            return 1
        some = slice(None, None, 1 + len(deviation.t) // 20_000)
        sampled = replace(
            deviation, values=deviation.values[some], residual=deviation.residual[some]
        )
        changes = sampled.change[deviation.t[some] > -self.cluster_threshold]
        changes = changes[np.isfinite(changes)]
        return float(1 + np.median(changes) / 100) if len(changes) else 1

    @cached_property
    def _rise(self) -> Floats:
        """(p,) the residual, less what the rest of the brain shares."""
        deviation = self.deviation
        lift = max(self.rest_ratio, 1)
        shared = np.log(lift) if deviation.norms.is_log else (lift - 1) * deviation.expected
        return deviation.residual - shared

    @cached_property
    def t_towards(self) -> dict[int, Floats]:
        """(p,) in each direction, how far each column has gone that way."""
        return {LOWER: -self.deviation.t, HIGHER: self._rise / self.deviation.sd}

    @cached_property
    def region_rise_t(self) -> Floats:
        return self.anatomy.means(self._rise) / self._contrast_sd[: len(self.anatomy.regions)]

    @property
    def region_t(self) -> Floats:
        return self.contrast_t[: len(self.anatomy.regions)]

    @cached_property
    def region_change(self) -> Floats:
        """(k,) in percent of what the controls predict."""
        expected = self.deviation.expected
        observed = np.where(np.isnan(expected), np.nan, self.deviation.observed)
        return 100 * (self.anatomy.means(observed) / self.anatomy.means(expected) - 1)

    @property
    def asymmetry_t(self) -> Floats:
        return self.contrast_t[len(self.anatomy.regions) :]

    @property
    def cluster_threshold(self) -> float:
        return float(-stdtrit(self.deviation.degrees, CLUSTER_P))

    @cached_property
    def clusters(self) -> dict[int, Ints]:
        """In each direction, every voxel's cluster. Regions have none."""
        if not isinstance(self.anatomy.space, VoxelSpace):
            return {}
        return {
            direction: self.anatomy.clusters(t > self.cluster_threshold)
            for direction, t in self.t_towards.items()
        }

    @cached_property
    def values(self) -> dict[Statistic, Floats]:
        """Of each cluster, region or pair. Larger is more unusual."""
        values = {}
        if self.clusters:
            low_masses, low_peaks = self._masses_and_peaks(LOWER)
            high_masses, high_peaks = self._masses_and_peaks(HIGHER)
            values[Statistic.LOW_CLUSTER] = low_masses
            values[Statistic.HIGH_CLUSTER] = high_masses
            values[Statistic.LOW_PEAK] = low_peaks
            values[Statistic.HIGH_PEAK] = high_peaks
        elif self.anatomy.regions:
            values[Statistic.HIGH_REGION] = self._normal(self.region_rise_t)
        if self.anatomy.regions:
            values[Statistic.LOW_REGION] = self._normal(-self.region_t)
        if len(self.asymmetry_t):
            values[Statistic.ASYMMETRY] = self._normal(np.abs(self.asymmetry_t))
        if self.deviation.norms.reference is not None:
            values[Statistic.LOW_REFERENCE] = np.array([100 * self.rest_ratio])
        return values

    @property
    def largest(self) -> dict[Statistic, float]:
        return {name: float(np.nanmax(each, initial=0)) for name, each in self.values.items()}

    def _masses_and_peaks(self, direction: int) -> tuple[Floats, Floats]:
        """The masses as cube roots, which are not so skewed."""
        inside = np.flatnonzero(self.clusters[direction])
        cluster = self.clusters[direction][inside] - 1
        t = self.t_towards[direction][inside]
        masses = np.bincount(cluster, t * self.anatomy.ml[inside])
        peaks = np.zeros(len(masses))
        np.maximum.at(peaks, cluster, t)
        return np.cbrt(masses), self._normal(peaks)

    def _normal(self, t: Floats) -> Floats:
        return -ndtri(stdtr(self.deviation.degrees, -t).clip(1e-300))
