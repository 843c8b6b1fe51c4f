"""The statistics of a reading: clusters of voxels, the means of regions, and asymmetries."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.types import Floats, Ints
from bidsssm.model.deviation import Deviation
from bidsssm.model.reading.anatomy import Anatomy
from bidsssm.model.stored_norms import ScannerSpread, Statistic, Usual

CLUSTER_P = 0.005  # one-sided, of the voxels that form a cluster
LOWER = -1
HIGHER = 1
SIGNIFICANT = 0.05
MOST_SDS = 2.5  # that one control counts for, in the SD of a region
CLUSTERS = (Statistic.LOW_CLUSTER, Statistic.HIGH_CLUSTER)
# What puts each statistic on one scale, and so shares the test's level among them. Degeneration
# lowers uptake, so an increase gets the least.
_OFFSETS = {
    Statistic.LOW_CLUSTER: 0.5,
    Statistic.HIGH_CLUSTER: -0.5,
    Statistic.LOW_REGION: 0,
    Statistic.HIGH_REGION: -0.5,
    Statistic.ASYMMETRY: -0.25,
}


def strength_of(statistic: Statistic, value: float, usual: dict[Statistic, Usual]) -> float:
    """Regions have normal scores already. The mass of clusters depends on the scans' smoothness."""
    standard = usual[statistic].standard(value) if statistic in CLUSTERS else value
    return float(standard + _OFFSETS[statistic])


@dataclass(frozen=True)
class ScanStatistics:
    deviation: Deviation
    anatomy: Anatomy
    contrast_sds: dict[str, float]
    scanner: ScannerSpread | None = None

    @cached_property
    def contrast_t(self) -> Floats:
        """(k + m,) of each region, and then of each pair's left less its right."""
        names = self.anatomy.contrast_names
        sds = np.array([self.contrast_sds.get(name, 0) for name in names])
        of_scanners = self.scanner.contrasts if self.scanner else {}
        added = np.array([of_scanners.get(name, 0) for name in names])
        contrasts = self.anatomy.contrasts(self.deviation.residual)
        return self.deviation.standardised(contrasts, sds, added, MOST_SDS)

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
        t = self.deviation.t
        return {
            direction: self.anatomy.clusters(direction * t > self.cluster_threshold)
            for direction in (LOWER, HIGHER)
        }

    @cached_property
    def values(self) -> dict[Statistic, Floats]:
        """Of each cluster, region or pair. Larger is more unusual."""
        values = {}
        if self.clusters:
            values[Statistic.LOW_CLUSTER] = self._masses(LOWER)
            values[Statistic.HIGH_CLUSTER] = self._masses(HIGHER)
        elif self.anatomy.regions:
            values[Statistic.HIGH_REGION] = self._normal(self.region_t)
        if self.anatomy.regions:
            values[Statistic.LOW_REGION] = self._normal(-self.region_t)
        if len(self.asymmetry_t):
            values[Statistic.ASYMMETRY] = self._normal(np.abs(self.asymmetry_t))
        return values

    @property
    def largest(self) -> dict[Statistic, float]:
        return {name: float(np.nanmax(each, initial=0)) for name, each in self.values.items()}

    def _masses(self, direction: int) -> Floats:
        """As cube roots, which are not so skewed."""
        weights = np.nan_to_num(direction * self.deviation.t) * self.anatomy.ml
        return np.cbrt(np.bincount(self.clusters[direction], weights)[1:])

    def _normal(self, t: Floats) -> Floats:
        return -ndtri(stdtr(self.deviation.degrees, -t).clip(1e-300))
