"""What a model keeps of its controls, to compare a person with them place by place."""

from enum import StrEnum

import numpy as np
from pydantic import Field
from scipy.special import ndtri, stdtr

from bidsssm.core.records import Array, Record


class Statistic(StrEnum):
    """What a reading tests."""

    LOW_CLUSTER = "low cluster"
    HIGH_CLUSTER = "high cluster"
    LOW_PEAK = "low peak"
    HIGH_PEAK = "high peak"
    LOW_REGION = "low region"
    HIGH_REGION = "high region"
    ASYMMETRY = "asymmetry"
    LOW_REFERENCE = "low reference"


class Usual(Record):
    """Of the largest value of a statistic in each control, when that control is left out."""

    mean: float
    sd: float = Field(gt=0)

    def standard(self, value: float) -> float:
        return (value - self.mean) / self.sd


class ScannerSpread(Record):
    """The SDs that simulated scanners add, on the scale of the regression."""

    columns: Array
    contrasts: dict[str, float]


class ReadingLimits(Record):
    """Each statistic is put on one scale of strength, and the largest of them is tested."""

    contrast_sds: dict[str, float]  # of each region's mean and of each asymmetry
    usual: dict[Statistic, Usual]  # of the statistics that have no normal scores
    largest: Usual  # of the strengths
    count: int  # of the controls behind those
    # The strengths of the controls who had a finding, each rounded up to a whole number.
    outstanding: tuple[int, ...] = ()
    volumes: tuple[float, ...] = ()  # in ml, if the columns are regions
    scanner: ScannerSpread | None = None
    least_explained: float | None = None  # of its findings, by patterns that account for a scan

    def p(self, strength: float) -> float:
        """The share of new controls who have a stronger deviation anywhere, of any kind.

        A maximum has a Gumbel distribution. Student's t allows for its estimated mean and SD.
        """
        standard = self.largest.standard(strength) / np.sqrt(1 + 1 / self.count)
        reduced = np.clip(standard * np.pi / np.sqrt(6) + np.euler_gamma, -6, 600)
        if_known = -np.expm1(-np.exp(-reduced))
        return float(stdtr(self.count - 1, ndtri(if_known)))


class Norms(Record):
    """The controls' regression of each voxel or measure on the covariates."""

    count: int
    is_log: bool
    profile: Array | None  # their mean log profile, against which a scan's level is found
    levels: dict[str, tuple[str, ...]]
    coefficients: tuple[Array, ...]
    inverse_gram: tuple[tuple[float, ...], ...]
    sd: Array  # 0 where nothing can be said
    threshold: float  # the |t| that 5% of new controls exceed anywhere
    reference: Array | None = None  # the columns that set a scan's level, if not the best preserved
    reference_name: str | None = None
    subcortical: tuple[Array, ...] = ()  # the columns that set it where the whole cortex is low
    limits: ReadingLimits | None = None  # of a model of images, from format 3 on

    @property
    def in_percent(self) -> bool:
        return self.is_log or self.profile is not None or self.limits is not None

    @property
    def degrees(self) -> int:
        return self.count - len(self.coefficients)
