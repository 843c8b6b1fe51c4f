"""The rate of change of an endpoint in each group, by a linear mixed model."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy
from scipy.special import stdtr, stdtrit

from bidsssm.core.cohort import SITE, Cohort
from bidsssm.estimators.mixed_model import MixedFit, MixedModel
from bidsssm.estimators.resampling import crossed
from bidsssm.estimators.statistics import Estimate
from bidsssm.estimators.types import Bools, CannotFitError, Floats, Ints
from bidsssm.model.covariates import covariate_levels, covariate_matrix

_FEWEST_FOR_A_SITES_RATE = 5
_FEWEST_WITH_THREE_VISITS = 5
_FEWEST_DEGREES = 3
_INTERCEPT = 0
_RATE = 1
_DIFFERENCE = 2
_AT_BASELINE = 3
_SHIFT = -1
_NEAR_THE_START = 0.1  # of the longest follow-up


@dataclass(frozen=True)
class Course:
    """One row for each visit that has the endpoint."""

    values: Floats
    times: Floats
    people: Ints  # from 0
    is_treated: Bools
    of_the_level: Floats  # (n, q) covariates and sites, centred on the people's mean
    of_the_rate: Floats  # likewise, which multiply the time

    @classmethod
    def of(cls, cohort: Cohort, values: Floats, among: Bools, like: Bools | None = None) -> Self:
        """`values` has one for each scan of the cohort. Group 1 is taken to be the treated one.

        The rate is that at the mean covariates of those `like`, or else of these people.
        """
        rows = np.flatnonzero(among & ~np.isnan(values))
        if not len(rows):
            raise CannotFitError("nobody in a group has a value")
        times = cohort.scans["value"].to_numpy(dtype=float)[rows]
        people = crossed(cohort.participants[rows])
        model_rows = rows if like is None else np.flatnonzero(like & ~np.isnan(values))
        of_the_level, of_the_rate = _adjusters(cohort, rows, model_rows)
        is_treated = (cohort.labels[rows] == 1) & (cohort.labels[rows] == 0).any()
        return cls(values[rows], times, people, is_treated, of_the_level, of_the_rate)

    @property
    def returning(self) -> Bools:
        """(people,) those who have a rate of their own."""
        return np.bincount(self.people) > 1

    @property
    def shows_noise(self) -> bool:
        """With two visits each, the noise of a visit cannot be told from people's own rates."""
        return bool((np.bincount(self.people) > 2).sum() >= _FEWEST_WITH_THREE_VISITS)

    @property
    def is_follow_up(self) -> Bools:
        """The visits after the start, but for a first one that came just after it."""
        firsts = pd.Series(self.times).groupby(self.people).transform("min").to_numpy()
        is_later = (self.times > firsts) | (self.times > _NEAR_THE_START * self.times.max())
        return is_later & (self.times > 0)

    @property
    def arms(self) -> Ints:
        """(people,) 1 for the treated."""
        return (np.bincount(self.people, self.is_treated) > 0).astype(int)


def _adjusters(cohort: Cohort, rows: Ints, model_rows: Ints) -> tuple[Floats, Floats]:
    """A covariate is what a person had at first. Each scan's level is that of its own scanner."""
    in_time = cohort.facts.iloc[np.argsort(cohort.scans["value"].to_numpy(), kind="stable")]
    at_first = in_time.groupby(pd.Series(cohort.participants)).transform("first")
    covariates = at_first.loc[[*rows, *model_rows], list(cohort.covariates)]
    matrix = covariate_matrix(covariate_levels(covariates), covariates)[:, 1:]
    of_these, of_the_model = np.split(matrix, [len(rows)])
    varies = np.ptp(of_these, axis=0) > 0
    known = (of_these - _mean_of_people(cohort, model_rows, of_the_model))[:, varies]
    if not cohort.sites.names:
        return known, known
    home = at_first.loc[rows, SITE]
    sizes = pd.Series(cohort.participants[rows], home.index).groupby(home).transform("nunique")

    def with_sites(sites: "pd.Series[str]") -> Floats:
        columns = pd.get_dummies(sites).to_numpy(dtype=float)
        return np.hstack([known, columns - _mean_of_people(cohort, rows, columns)])

    large = home.where(sizes >= _FEWEST_FOR_A_SITES_RATE)
    return with_sites(cohort.facts[SITE].iloc[rows]), with_sites(large)


def _mean_of_people(cohort: Cohort, rows: Ints, columns: Floats) -> Floats:
    people = crossed(cohort.participants[rows])
    weights = 1 / np.bincount(people)[people]
    return np.asarray(weights @ columns / weights.sum())


class Rates(NamedTuple):
    model: MixedModel
    fit: MixedFit
    degrees: int  # between people, as the rates are compared between them
    has_arms: bool
    shares_baseline: bool
    shows_noise: bool

    @property
    def t(self) -> float:
        """The standard errors on either side of a 95% interval."""
        return float(stdtrit(self.degrees, 0.975))

    def estimate(self, weights: dict[int, float]) -> Estimate:
        """Of a sum of coefficients."""
        contrast = np.zeros(len(self.fit.coefficients))
        contrast[list(weights)] = list(weights.values())
        value = float(contrast @ self.fit.coefficients)
        error = float(np.sqrt(contrast @ self.fit.covariance @ contrast))
        margin = self.t * error
        p = 2 * stdtr(self.degrees, -abs(value) / error)
        return Estimate(value, value - margin, value + margin, float(p))

    def rate(self, arm: int) -> Estimate:
        return self.estimate({_RATE: 1, _DIFFERENCE: 1} if arm else {_RATE: 1})

    def level(self, arm: int, time: float) -> Estimate:
        weights = {_INTERCEPT: 1.0, _RATE: time}
        if arm:
            weights[_DIFFERENCE] = max(time, 0)
        if arm and not self.shares_baseline:
            weights[_AT_BASELINE] = 1
        return self.estimate(weights)

    @property
    def difference(self) -> Estimate:
        return self.estimate({_DIFFERENCE: 1})

    @property
    def difference_at_baseline(self) -> Estimate:
        return self.estimate({_AT_BASELINE: 1})

    @property
    def slowing(self) -> Estimate:
        """In percent of the untreated rate, with Fieller's interval.

        Unless that rate differs from zero the interval is unbounded, and its ends are NaN.
        """
        rate, difference = self.fit.coefficients[[_RATE, _DIFFERENCE]]
        both = slice(_RATE, _DIFFERENCE + 1)
        spread = self.t**2 * self.fit.covariance[both, both]
        a = rate**2 - spread[0, 0]
        b = rate * difference - spread[0, 1]
        c = difference**2 - spread[1, 1]
        if a <= 0:
            return Estimate(-100 * difference / rate, np.nan, np.nan, self.difference.p)
        lower, upper = -100 * (b + np.array([1, -1]) * np.sqrt(b**2 - a * c)) / a
        return Estimate(-100 * difference / rate, lower, upper, self.difference.p)


class Unsteady(NamedTuple):
    """The treated arm less the other, where their difference need not grow from zero."""

    p: float  # of a difference that does grow steadily from the start
    first_follow_up: float  # its usual time
    at_first_follow_up: Estimate
    later_rate: Estimate

    @classmethod
    def of(cls, course: Course, *, shares_baseline: bool) -> "Unsteady":
        rates = rates_of(course, shares_baseline=shares_baseline, with_shift=True)
        later = course.is_follow_up
        first = float(pd.Series(course.times[later]).groupby(course.people[later]).min().median())
        return cls(
            p=rates.estimate({_SHIFT: 1}).p,
            first_follow_up=first,
            at_first_follow_up=rates.estimate({_SHIFT: 1, _DIFFERENCE: first}),
            later_rate=rates.difference,
        )


def rates_of(course: Course, *, shares_baseline: bool = True, with_shift: bool = False) -> Rates:
    """`with_shift`, each arm's level may jump between the baseline and the first follow-up."""
    times = course.times
    arms = course.arms
    has_arms = bool(course.is_treated.any())
    if len(set(arms[course.returning])) < 1 + has_arms:
        raise CannotFitError("nobody in a group has two visits that count")
    if pd.Series(course.values).groupby(course.people).nunique().max() < 2:
        raise CannotFitError("it is the same at all of each person's visits")
    leading = [np.ones(len(times)), times]
    if has_arms:
        leading.append(times.clip(0) * course.is_treated)  # nothing acts before the start
    if has_arms and not shares_baseline:
        leading.append(course.is_treated.astype(float))
    of_the_rate = course.of_the_rate * times[:, np.newaxis]
    others = _independent(np.hstack([course.of_the_level, of_the_rate]))
    shifts = [course.is_follow_up, course.is_follow_up & course.is_treated] if with_shift else []
    design = np.column_stack([*leading, others, *shifts])
    if _independent(design).shape[1] < design.shape[1]:
        raise CannotFitError("the arms or the visits cannot be told from the sites or covariates")
    rate_terms = 1 + has_arms + _independent(of_the_rate).shape[1]
    degrees = int(course.returning.sum()) - rate_terms
    if degrees < _FEWEST_DEGREES or len(times) - design.shape[1] < _FEWEST_DEGREES:
        raise CannotFitError("too few people have two visits that count, for so many terms")
    model = MixedModel.of(course.values, design, times, course.people)
    return Rates(model, model.fit(), degrees, has_arms, shares_baseline, course.shows_noise)


def _independent(columns: Floats) -> Floats:
    """A basis of what they span, whatever their units."""
    lengths = np.linalg.norm(columns, axis=0)
    columns = columns[:, lengths > 1e-9] / lengths[lengths > 1e-9]
    return scipy.linalg.orth(columns, 1e-8) if columns.size else columns
