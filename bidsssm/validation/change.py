"""Targets that are judged within each person: two conditions, or visits in their order."""

from dataclasses import dataclass, replace
from typing import ClassVar, cast

import numpy as np
import scipy
from scipy.special import betaincinv

from bidsssm.core.cohort import Cohort
from bidsssm.estimators.resampling import crossed
from bidsssm.estimators.statistics import is_paired
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, Ints
from bidsssm.model.schema import Change, Discrimination
from bidsssm.validation.performance import Assessment, Outcomes
from bidsssm.validation.targets import Continuous, Target, TwoGroups


def slopes(scores: Floats, times: AnyArray, units: Ints) -> Floats:
    """(R, u) each unit's least-squares slope of scores (R, n) on times (n,) or (R, n).

    A unit whose times do not differ has NaN.
    """
    units = crossed(units)
    member = scipy.sparse.csr_array((np.ones(len(units)), (np.arange(len(units)), units)))
    times = np.broadcast_to(times, scores.shape).astype(float)
    times = times - (times @ member / np.bincount(units))[:, units]
    spread = times**2 @ member
    return (scores * times) @ member / np.where(spread > 1e-12, spread, np.nan)


def _rising(outcomes: Outcomes) -> Floats:
    """(people,) the share of the repeats in which each person's score rises. A tie counts half."""
    changes = slopes(outcomes.scores, outcomes.truth, cast(Ints, outcomes.units))
    changes = changes[:, ~np.isnan(changes[0])]
    return (np.sign(changes.round(12)).mean(axis=0) + 1) / 2


def _metric(target: Target, scores: Floats, values: AnyArray) -> Floats:
    """The share of people whose score rises. It is coarse, so the size of the rises breaks ties."""
    fitted = target.fitted
    changes = slopes(scores[:, fitted], values[..., fitted], target.units[fitted])
    changes = changes[:, ~np.isnan(changes[0])]
    if not changes.size:
        raise CannotFitError("nobody has two scans to compare")
    size = changes.mean(axis=1) / np.sqrt((changes**2).mean(axis=1)).clip(1e-300)
    return (np.sign(changes).mean(axis=1) + 1) / 2 + 1e-6 * size


def right_way(outcomes: Outcomes) -> Change | None:
    """The share of people whose score rises. None if nobody has two scans to compare."""
    rising = _rising(outcomes)
    if not len(rising):
        return None
    share = float(rising.mean())
    people = len(rising)
    hits = share * people
    # Clopper and Pearson's.
    lower = betaincinv(hits, people - hits + 1, 0.025) if share > 0 else 0
    upper = betaincinv(hits + 1, people - hits, 0.975) if share < 1 else 1
    resampled = [_rising(resample) for resample in outcomes.refitted]
    again = [shares.mean() for shares in resampled if len(shares)]
    return Change(
        right_way=share,
        right_way_interval=outcomes.widened(share, (lower, upper), again),
        people=people,
    )


@dataclass(frozen=True, kw_only=True)
class Pairs(TwoGroups):
    """The same people in two conditions. One scan alone has no probability of being either."""

    within_person: ClassVar[bool] = True

    def metric(self, scores: Floats, values: AnyArray) -> Floats:
        return _metric(self, scores, values)

    def assess(self, outcomes: Outcomes, seed: int) -> Assessment | None:
        assessment = super().assess(outcomes, seed)
        if assessment is None:
            return None
        summary = cast(Discrimination, assessment.summary)
        return replace(assessment, summary=summary.changed(within_person=right_way(outcomes)))


@dataclass(frozen=True, kw_only=True)
class Visits(Continuous):
    """Several scans of each person, whose values are times."""

    within_person: ClassVar[bool] = True

    def metric(self, scores: Floats, values: AnyArray) -> Floats:
        return _metric(self, scores, values)

    def assess(self, outcomes: Outcomes, seed: int) -> Assessment | None:
        change = right_way(outcomes)
        return Assessment(change, {}) if change else None


def two_groups(
    cohort: Cohort, *, has_probability: bool = False, prevalence: float | None = None
) -> TwoGroups:
    """Pairs if most people are in both groups. What a person keeps cancels there, as covariates
    do."""
    if is_paired(cohort.labels[cohort.deriving] == 1, cohort.participants[cohort.deriving]):
        return Pairs.of(cohort, covariates=None)
    return TwoGroups.of(cohort, has_probability=has_probability, prevalence=prevalence)
