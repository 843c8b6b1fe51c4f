"""Calibrating a reading as one test, on the controls when each of them is left out."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from bidsssm.core.acquisition import ScannerEffect
from bidsssm.derivation.scanner_changes import ScannerChanges
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Floats
from bidsssm.model.deviation import Deviation
from bidsssm.model.privacy import rounded
from bidsssm.model.reading.anatomy import Anatomy
from bidsssm.model.reading.scan_statistics import (
    MOST_SDS,
    SIGNIFICANT,
    STANDARDISED,
    ScanStatistics,
    strength_of,
)
from bidsssm.model.stored_norms import Norms, ReadingLimits, ScannerSpread, Statistic, Usual

_MAD_TO_SD = 1.4826
_WINSORISED_VARIANCE = 0.9776  # of a standard normal value, at `MOST_SDS`
_WINSORISED_MADS = 3
_LEAST_SD = 0.1
_GINI_TO_SD = np.pi / np.sqrt(24) / np.log(2)  # in a Gumbel distribution

Largest = dict[Statistic, float]  # of one control


def reading_limits(
    left_out: Callable[[int], Deviation], controls: Sequence[int], anatomy: Anatomy
) -> tuple[ReadingLimits, Floats]:
    """Also gives each control's largest |t|, so that no map is made a third time."""
    sds = _contrast_sds(left_out, controls, anatomy)

    def largest(control: int) -> tuple[Largest, float]:
        deviation = left_out(control)
        of_voxels = float(np.nanmax(np.abs(deviation.t), initial=0))
        return ScanStatistics(deviation, anatomy, sds).largest, of_voxels

    statistics, largest_t = zip(*in_threads(largest, controls), strict=True)
    strengths = np.array([_strength_among_others(statistics, at) for at in range(len(controls))])
    limits = ReadingLimits(
        contrast_sds=sds,
        usual=_usual_statistics(statistics),
        largest=_usual(strengths),
        count=len(controls),
    )
    outstanding = [math.ceil(each) for each in strengths if limits.p(each) < SIGNIFICANT]
    return limits.changed(outstanding=sorted(outstanding)), np.array(largest_t)


def _usual_statistics(statistics: Sequence[Largest]) -> dict[Statistic, Usual]:
    names = [name for name in STANDARDISED if name in statistics[0]]
    return {name: _usual(np.array([each[name] for each in statistics])) for name in names}


def _strength_among_others(statistics: Sequence[Largest], at: int) -> float:
    usual = _usual_statistics([*statistics[:at], *statistics[at + 1 :]])
    return max(strength_of(name, value, usual) for name, value in statistics[at].items())


def _contrast_sds(
    left_out: Callable[[int], Deviation], controls: Sequence[int], anatomy: Anatomy
) -> dict[str, float]:
    """Huber's scale, so that one control's old infarct does not blind the reading in that place."""

    def studentised(control: int) -> Floats:
        deviation = left_out(control)
        return anatomy.contrasts(deviation.residual) / np.sqrt(1 + deviation.leverage)

    residuals = np.nan_to_num(np.array(list(in_threads(studentised, controls))))
    sds = _MAD_TO_SD * np.median(np.abs(residuals), axis=0)
    for _ in range(20):
        squares = np.minimum(residuals**2, (MOST_SDS * sds) ** 2)
        sds = np.sqrt(squares.mean(axis=0) / _WINSORISED_VARIANCE)
    return dict(zip(anatomy.contrast_names, sds.tolist(), strict=True))


def _usual(values: Floats) -> Usual:
    """Controls from a clinic include a few with real defects, which must not set the limit."""
    median = np.median(values)
    mad = max(_MAD_TO_SD * np.median(np.abs(values - median)), _LEAST_SD)
    values = np.minimum(values, median + _WINSORISED_MADS * mad)
    sd = max(gumbel_sd(values), _LEAST_SD)
    return Usual(mean=round(values.mean(), 3), sd=rounded(sd, 3))


def gumbel_sd(values: Floats) -> float:
    """From Gini's mean difference, which one extreme value moves less than it moves an SD."""
    count = len(values)
    mean_difference = np.abs(np.subtract.outer(values, values)).sum() / (count * (count - 1))
    return float(mean_difference * _GINI_TO_SD)


def scanner_spread(changes: ScannerChanges, norms: Norms, anatomy: Anatomy) -> ScannerSpread | None:
    """How far the simulated scanners move each value of the controls' mean scan.

    None where a scan's level counts, since nothing tells how far scanners move that.
    """
    if norms.profile is None:
        return None
    expected = np.exp(norms.profile)
    of_level = expected * anatomy.ml
    if norms.reference is not None:
        of_level = of_level * norms.reference
    units = 1 if norms.is_log else expected
    columns = np.zeros(len(expected))
    contrasts = np.zeros(len(anatomy.contrast_names))
    for effect, logs in zip(changes.effects, changes.logs, strict=True):
        if effect == ScannerEffect.MOTION:  # which is of one scan, and not of its scanner
            continue
        change = logs.astype(float)
        change -= np.average(change, weights=of_level)
        columns += (change * units) ** 2
        contrasts += anatomy.contrasts(change * units) ** 2
    named = zip(anatomy.contrast_names, np.sqrt(contrasts).tolist(), strict=True)
    return ScannerSpread(columns=np.sqrt(columns), contrasts=dict(named))
