"""The components whose logistic regression has the lowest AIC, for P sets of labels at once.

Scores are (m, k) and labels (P, m). `cost` is what each component adds to the deviance.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy

from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.types import Bools, Floats

_FITS_AT_ONCE = 4000


class Subsets(NamedTuple):
    selected: Bools  # (P, k)
    aic: Floats  # (P,) less that of the intercept


def gathered(scores: Floats, selected: Bools) -> Floats:
    """(B, m, s) scores for B selections of s components each."""
    columns = np.nonzero(selected)[1].reshape(len(selected), -1)
    return np.ascontiguousarray(scores.T[columns].mT)


def _deviance(scores: Floats, selected: Bools, labels: Bools) -> Floats:
    return fit_logistic(gathered(scores, selected), labels, firth=False).deviance


def forward_stepwise(scores: Floats, labels: Bools, cost: float) -> Subsets:
    """Add the component that lowers the AIC most, while any does."""
    m, k = scores.shape
    n_cases = labels.sum(axis=1)
    deviance = -2 * (xlogy(n_cases, n_cases / m) + xlogy(m - n_cases, 1 - n_cases / m))
    selected = np.zeros((len(labels), k), dtype=bool)
    active = np.arange(len(labels))
    while len(active):
        trial = np.full((len(active), k), np.inf)
        for column in range(k):
            free = ~selected[active, column]
            if free.any():
                widened = selected[active[free]] | (np.arange(k) == column)
                trial[free, column] = _deviance(scores, widened, labels[active[free]])
        improves = trial.min(axis=1) + cost < deviance[active]
        active = active[improves]
        trial = trial[improves]
        selected[active, trial.argmin(axis=1)] = True
        deviance[active] = trial.min(axis=1)
    return Subsets(selected, deviance + cost * selected.sum(axis=1))


def best_subsets(scores: Floats, labels: Bools, cost: float) -> Bools:
    """(P, k) the best of all subsets. Only those that could beat the stepwise choice are fitted."""
    selected, aic = forward_stepwise(scores, labels, cost)
    count = scores.shape[1]
    if count == 1:
        return selected
    # A subset that lacks a component fits no better than all of the others together do.
    all_but_one = ~np.eye(count, dtype=bool)
    without = np.column_stack(
        [_deviance(scores, np.tile(kept, (len(labels), 1)), labels) for kept in all_but_one]
    )
    for size in range(2, count + 1):
        members = np.array(list(combinations(range(count), size)))
        subsets = np.zeros((len(members), count), dtype=bool)
        np.put_along_axis(subsets, members, True, axis=1)
        least = (without[:, np.newaxis] * ~subsets).max(axis=2) + cost * size
        hopeful = np.argwhere(least < aic[:, np.newaxis])
        for start in range(0, len(hopeful), _FITS_AT_ONCE):
            labelling, subset = hopeful[start : start + _FITS_AT_ONCE].T
            trial = _deviance(scores, subsets[subset], labels[labelling]) + cost * size
            for at in np.flatnonzero(trial < aic[labelling]):
                if trial[at] < aic[labelling[at]] - 1e-9:
                    aic[labelling[at]] = trial[at]
                    selected[labelling[at]] = subsets[subset[at]]
    return selected
