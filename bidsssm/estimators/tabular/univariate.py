"""Student's test of each column of a table, with the false discovery rate."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from bidsssm.estimators.statistics import is_paired
from bidsssm.estimators.tabular.models import learn_scaling, training_labels
from bidsssm.estimators.types import AnyArray, Bools, Floats, Ints


@dataclass(frozen=True)
class UnivariateTests:
    """Arrays of shape (p,). A column that cannot be tested has NaN, and is not counted in `q`."""

    difference: Floats  # cases less controls
    t: Floats
    p: Floats  # two-sided
    q: Floats  # Benjamini-Hochberg
    separates: Bools  # the groups' values do not overlap, which suggests a leak of the label
    pairs: int  # the people of a paired test; 0 if it is not paired


class _Moments(NamedTuple):
    size: Floats
    mean: Floats
    squares: Floats


def univariate_tests(features: Floats, labels: Ints, participants: AnyArray) -> UnivariateTests:
    """Test the cells that are present in `features` (n, p), between labels 1 and 0.

    A participant's scans within a group are averaged first, as they are not independent. If
    most people are in both groups, they alone get a paired test; otherwise the test pools the
    groups' variances.
    """
    known = training_labels(labels, np.arange(len(labels)))
    case = known == 1
    control_ids, controls = _participant_means(features[~case], participants[~case])
    case_ids, cases = _participant_means(features[case], participants[case])
    paired = is_paired(case, participants)
    both, in_cases, in_controls = np.intersect1d(case_ids, control_ids, return_indices=True)
    varies = np.isin(np.arange(features.shape[1]), learn_scaling(features).columns)
    with np.errstate(divide="ignore", invalid="ignore"):
        if paired:
            count, difference, squares = _moments(cases[in_cases] - controls[in_controls])
            freedom = count - 1
            share = 1 / count
        else:
            n1, mean1, squares1 = _moments(cases)
            n0, mean0, squares0 = _moments(controls)
            difference = mean1 - mean0
            squares = squares1 + squares0
            freedom = n1 + n0 - 2
            share = 1 / n1 + 1 / n0
        t = difference / np.sqrt(squares / freedom * share)
    t[~varies | (freedom < 1)] = np.nan
    p = 2 * scipy.special.stdtr(freedom, -np.abs(t))
    q = np.full(len(p), np.nan)
    tested = ~np.isnan(p)
    if tested.any():
        q[tested] = _benjamini_hochberg(p[tested])
    separates = varies & _do_not_overlap(features[case], features[~case])
    return UnivariateTests(difference, t, p, q, separates, len(both) if paired else 0)


def _benjamini_hochberg(p: Floats) -> Floats:
    """scipy.stats has it, but takes half a second to import."""
    falling = np.argsort(-p)
    q = np.empty_like(p)
    q[falling] = np.minimum.accumulate(p[falling] * len(p) / np.arange(len(p), 0, -1))
    return q


def _do_not_overlap(first: Floats, second: Floats) -> Bools:
    """(p,) the columns in which all values of one table exceed all of the other. NaN is skipped."""
    first_above = np.fmin.reduce(first) > np.fmax.reduce(second)
    second_above = np.fmin.reduce(second) > np.fmax.reduce(first)
    return first_above | second_above


def _participant_means(features: Floats, participants: AnyArray) -> tuple[AnyArray, Floats]:
    """The people in sorted order, and the mean (people, p) of each one's rows."""
    people = np.unique(participants)
    means = [_moments(features[participants == person]).mean for person in people]
    return people, np.array(means)


def _moments(values: Floats) -> _Moments:
    """Each column's count, mean and sum of squared deviations, over the cells that are present."""
    count = (~np.isnan(values)).sum(axis=0).astype(np.float64)
    mean = np.nansum(values, axis=0, dtype=np.float64) / np.where(count > 0, count, np.nan)
    return _Moments(count, mean, np.nansum((values - mean) ** 2, axis=0))
