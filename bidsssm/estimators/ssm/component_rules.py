"""Which principal components make the SSM pattern, and with what weights.

Everything takes P sets of labels at once, so that permutations share one PCA.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import stdtrit, xlogy

from bidsssm.estimators.arrays import Bools, Floats
from bidsssm.estimators.errors import CannotFitError
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.statistics import student_t

RuleName: TypeAlias = Literal["variance", "best", "significant", "aic", "scree", "shrinkage"]
Rule: TypeAlias = RuleName | Sequence[int]

LEADING = 10
VARIANCE_SHARE = 0.5
ALPHA = 0.05


class Combination(NamedTuple):
    weights: Floats  # (P, k), unit length, zero for components left out
    fell_back: Bools  # (P,) nothing qualified, so the best candidate was taken
    separated: Bools  # (P,) the weights are Firth's


def combine_components(
    eigenvalues: Floats, scores: Floats, labels: Bools, rule: Rule, total: float | None = None
) -> Combination:
    """Weights of the components, given training scores (m, k) and labels (P, m).

    Cases score higher. Shrinkage weights PC j by d_j / (l_j + l_1), for the group difference d
    and the eigenvalue l. Every other rule selects components and fits a logistic regression.
    `total` is the sum of all eigenvalues, if only the leading ones are given.
    """
    candidates = _candidates(eigenvalues, rule, total or eigenvalues.sum())
    scores = scores[:, : len(candidates)]
    difference, t = student_t(scores, labels)
    fell_back, separated = np.zeros((2, len(labels)), dtype=bool)
    if rule == "shrinkage":
        weights = difference / (eigenvalues + eigenvalues[0])
    else:
        selected = np.broadcast_to(candidates, t.shape).copy()
        if rule in ("variance", "significant"):
            selected &= np.abs(t) > stdtrit(len(scores) - 2, 1 - ALPHA / 2)
        elif rule == "aic":
            selected = _forward_stepwise(scores, labels)
        elif rule == "best":
            selected[:] = False
        empty = selected.sum(axis=1) == 0
        selected[empty, np.abs(t[empty]).argmax(axis=1)] = True
        fell_back = empty & (rule != "best")
        weights, separated = _logistic_weights(scores, labels, selected)
    weights[~weights.any(axis=1), 0] = 1
    weights *= np.where((weights * difference).sum(axis=1, keepdims=True) < 0, -1, 1)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return Combination(weights, fell_back, separated)


def _candidates(eigenvalues: Floats, rule: Rule, total: float) -> Bools:
    """Which of the leading components a rule may use; the last one is True."""
    if not isinstance(rule, str):
        if max(rule) > len(eigenvalues):
            raise CannotFitError(
                f"components names PC{max(rule)}, but a fit has only {len(eigenvalues)}"
            )
        return np.isin(np.arange(1, max(rule) + 1), rule)
    if rule == "variance":
        count = int(np.searchsorted(eigenvalues.cumsum(), VARIANCE_SHARE * total)) + 1
    elif rule == "scree":
        # Cattell's elbow: the eigenvalue farthest below the line from the first to the last.
        chord = np.linspace(eigenvalues[0], eigenvalues[-1], len(eigenvalues))
        count = max(1, int(np.argmax(chord - eigenvalues)))
    else:
        count = len(eigenvalues) if rule == "shrinkage" else min(LEADING, len(eigenvalues))
    return np.ones(count, dtype=bool)


def _gather(scores: Floats, selected: Bools) -> Floats:
    """(B, m, s) scores for B selections of s components each."""
    columns = np.nonzero(selected)[1].reshape(len(selected), -1)
    return np.ascontiguousarray(scores.T[columns].mT)


def _logistic_weights(scores: Floats, labels: Bools, selected: Bools) -> tuple[Floats, Bools]:
    weights = selected.astype(np.float64)
    separated = np.zeros(len(labels), dtype=bool)
    sizes = selected.sum(axis=1)
    for size in set(sizes.tolist()) - {1}:
        rows = sizes == size
        fits = fit_logistic(_gather(scores, selected[rows]), labels[rows])
        weights[selected & rows[:, np.newaxis]] = fits.slopes.ravel()
        separated[rows] = fits.separated
    return weights, separated


def _forward_stepwise(scores: Floats, labels: Bools) -> Bools:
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
                fits = fit_logistic(_gather(scores, widened), labels[active[free]], firth=False)
                trial[free, column] = fits.deviance
        improves = trial.min(axis=1) + 2 < deviance[active]
        active, trial = active[improves], trial[improves]
        selected[active, trial.argmin(axis=1)] = True
        deviance[active] = trial.min(axis=1)
    return selected
