"""How far scanners move a model's z, and how far one scan's own acquisition may have moved it."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from bidsssm.core.acquisition import ScannerEffect
from bidsssm.core.reasons import QcResult, declined, flagged, reason
from bidsssm.core.records import Array, Record
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.stages import LinearDecision, ProfileStage

MOST_PORTABLE_SHIFT = 0.25  # RMS, of a model that gives verdicts on scanners it does not know
RMS_TO_LIMIT = 2  # times an RMS shift covers 95% of scans
FLAG_SHIFT = 0.3
DECLINE_SHIFT = 0.5
# Anatomy and disease imitate some of each effect. So it does not count within the first of these
# many SDs from the derivation's scans, and counts in full only beyond the second.
_DOUBTFUL_SDS = (3, 5)
# A blur is told by the dimmed edges of the brain, which look like deep losses.
_BLURS = (ScannerEffect.RESOLUTION, ScannerEffect.MOTION)
_DEEP_LOSS = 0.8  # of what the best-preserved parts predict


class Shift(Record):
    """RMS changes of z between simulated scanners."""

    used: float
    published: float


class ScanShift(NamedTuple):
    z: float
    effect: ScannerEffect
    sds: float  # from the usual amount, of the effect that is furthest

    def judged(self, *, keeps_score: bool) -> QcResult:
        """A scan that `keeps_score` loses only its verdict, however large the shift."""
        figures = {"effect": self.effect.value, "shift": self.z}
        if self.z > DECLINE_SHIFT:
            too_large = reason("acquisition_too_large", **figures)
            return flagged([too_large]) if keeps_score else declined(too_large)
        return flagged([reason("acquisition_shift", **figures)] if self.z > FLAG_SHIFT else [])


def expression_of(patterns: Sequence[LinearDecision], values: Floats) -> float:
    """How far a prepared scan lies from the profile, along whichever pattern it does most."""
    return max((abs(each.published(values) - each.intercept) for each in patterns), default=0)


def without_deep_losses(stage: ProfileStage, scan: Floats, values: Floats, usual: Floats) -> Floats:
    """The prepared `values` of a scan, with `usual` ones where its uptake is far too low."""
    ratios = stage.filled(scan) / np.exp(stage.typical)
    some = slice(None, None, 1 + len(ratios) // 5000)
    is_lost = ratios < _DEEP_LOSS * np.percentile(ratios[some], 75)
    level = np.median((values - usual)[some][~is_lost[some]])
    return np.where(is_lost, usual + level, values)


class AcquisitionCheck(Record):
    """Each probe, times a prepared scan at the `columns`, is the amount of one effect in it."""

    shifts: dict[ScannerEffect, Shift]
    columns: Array
    probes: tuple[Array, ...]
    effects: tuple[ScannerEffect, ...]
    reach: tuple[float, ...]  # how far an amount of 1 can move z
    usual: dict[str, tuple[float, ...]]  # the mean amounts at each site, and under "" at all
    spread: tuple[float, ...]  # their SDs within sites
    expression: float  # the published score, either way, that few of those scans exceed

    @property
    def shift(self) -> Shift:
        """From all effects together but motion, which is of one scan and not of its scanner."""
        shifts = [shift for effect, shift in self.shifts.items() if effect != ScannerEffect.MOTION]
        return Shift(
            used=math.hypot(*(shift.used for shift in shifts)),
            published=math.hypot(*(shift.published for shift in shifts)),
        )

    @property
    def is_portable(self) -> bool:
        return round(self.shift.used, 2) <= MOST_PORTABLE_SHIFT

    def fits(self, features: int) -> bool:
        """Whether its parts go with each other, and with a model of so many features."""
        lengths = set(map(len, (self.probes, self.effects, self.reach, self.spread)))
        lengths |= set(map(len, self.usual.values()))
        has_its_columns = all(probe.shape == self.columns.shape for probe in self.probes)
        is_within = bool(((self.columns >= 0) & (self.columns < features)).all())
        return len(lengths) == 1 and "" in self.usual and has_its_columns and is_within

    def amounts(self, values: Floats) -> Floats:
        sampled = values[self.columns]
        return np.array([probe @ sampled for probe in self.probes])

    def of_scan(self, values: Floats, spared: Floats, site: object, expression: float) -> ScanShift:
        """The most that any effect may have moved its z, and the plainest of those that may.

        `spared` is the scan without its deep losses. A scanner shows in that too, and disease not.
        """
        usual = self.usual.get(str(site), self.usual[""])
        excess = np.abs(self.amounts(values) - usual)
        where_spared = np.abs(self.amounts(spared) - usual)
        excess = np.where(np.isin(self.effects, _BLURS), excess, np.minimum(excess, where_spared))
        # The pattern is only an estimate, so a disease more severe than any seen imitates more.
        sds = excess / self.spread / max(1, expression / self.expression)
        shifts = excess * self.reach * np.interp(sds, _DOUBTFUL_SDS, (0, 1))
        plainest = np.where(shifts >= shifts.max() / 2, sds, 0).argmax()
        return ScanShift(float(shifts.max()), self.effects[plainest], float(sds.max()))

    def scaled(self, used: float, published: float) -> Self:
        """For controls whose SDs are so many times smaller, so that each z moves that much more."""
        shifts = {
            effect: Shift(used=used * shift.used, published=published * shift.published)
            for effect, shift in self.shifts.items()
        }
        return self.changed(shifts=shifts, reach=tuple(used * each for each in self.reach))

    def subset(self, kept: Bools) -> Self:
        """For some of the model's columns."""
        stays = kept[self.columns]
        columns = (np.cumsum(kept) - 1)[self.columns[stays]]
        return self.changed(columns=columns, probes=tuple(probe[stays] for probe in self.probes))
