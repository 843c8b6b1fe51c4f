"""MCP, SCAD and lasso logistic regression along a path, by local linear approximation."""

import numpy as np

from bidsssm.estimators.arrays import Floats, Ints
from bidsssm.estimators.compiled import compiled
from bidsssm.estimators.logistic_solver import fill_logits, solve_logistic
from bidsssm.estimators.quadratic_lasso import dot

_MAX_REWEIGHTINGS = 10_000
_SHORTLIST = 200


@compiled
def concave_path(
    columns: Floats,
    labels: Floats,
    strengths: Floats,
    plateau: float,
    decay: float,
    ridge: float,
    tolerance: float,
) -> tuple[Floats, Floats, bool]:
    """Minimise mean log-loss + sum_j P(|b_j|) + ridge |b|^2 / 2 at each lambda in `strengths`.

    The penalty's derivative is P'(t) = max(0, lambda - decay * max(0, t - plateau * lambda)):
    (plateau, decay) is (0, 1 / a) for MCP, (1, 1 / (a - 1)) for SCAD, and (0, 0) for the lasso.
    `columns` is (p, n), `labels` (n,) of 0.0 and 1.0, and `strengths` (l,), best in falling order.

    Each lambda starts from its own lasso solution and is reweighted until stationary, so its
    result does not depend on the rest of the path. With over 200 features the reweighting runs
    on the lasso's support and the 200 features nearest to entering, and any other feature that
    then violates its condition is admitted: the result is stationary for all p.

    Returns coefficients (l, p), intercepts (l,), and whether every fit converged.
    """
    p, n = columns.shape
    path, intercepts = np.zeros((len(strengths), p)), np.zeros(len(strengths))
    lasso, lasso_intercept = np.zeros(p), np.log(labels.sum() / (n - labels.sum()))
    pull = np.empty(p)
    _fill_pull(columns, labels, lasso, lasso_intercept, pull)
    for step, strength in enumerate(strengths):
        lasso_intercept, converged = _fit(
            columns, labels, strength, plateau, 0.0, ridge, tolerance, lasso, lasso_intercept, pull
        )
        found, intercept = path[step], lasso_intercept
        for j in range(p):
            found[j] = lasso[j]
        if converged and decay > 0.0:
            intercept, converged = _fit(
                columns, labels, strength, plateau, decay, ridge, tolerance, found, intercept,
                pull.copy(),
            )  # fmt: skip
        intercepts[step] = intercept
        if not converged:
            return path, intercepts, False
    return path, intercepts, True


@compiled
def _fit(
    columns: Floats,
    labels: Floats,
    strength: float,
    plateau: float,
    decay: float,
    ridge: float,
    tolerance: float,
    coefficients: Floats,
    intercept: float,
    pull: Floats,
) -> tuple[float, bool]:
    """One lambda from a warm start. `coefficients` and their `pull` are brought up to date."""
    p, n = columns.shape
    weights = np.full(n, 1.0 / n)
    for _ in range(_MAX_REWEIGHTINGS):
        chosen = _shortlist(coefficients, pull)
        block, values = np.empty((len(chosen), n)), np.empty(len(chosen))
        for m, j in enumerate(chosen):
            values[m] = coefficients[j]
            for i in range(n):
                block[m, i] = columns[j, i]
        l1, moved = np.full(len(chosen), np.inf), np.inf
        for _ in range(_MAX_REWEIGHTINGS):
            moved = 0.0
            for m, value in enumerate(values):
                slope = max(0.0, strength - decay * max(0.0, abs(value) - plateau * strength))
                moved, l1[m] = max(moved, abs(slope - l1[m])), slope
            if moved <= tolerance:
                break
            intercept, converged = solve_logistic(
                block, labels, weights, l1, ridge, values, intercept, tolerance
            )
            if not converged:
                return intercept, False
        for m, j in enumerate(chosen):
            coefficients[j] = values[m]
        if len(chosen) == p or moved > tolerance:
            return intercept, moved <= tolerance
        _fill_pull(columns, labels, coefficients, intercept, pull)
        violators = 0
        for j in range(p):
            violators += coefficients[j] == 0.0 and pull[j] > strength + 2.0 * tolerance
        if violators == 0:
            return intercept, not np.isnan(pull.sum())
    return intercept, False


@compiled
def _fill_pull(
    columns: Floats, labels: Floats, coefficients: Floats, intercept: float, pull: Floats
) -> None:
    """The size of the mean loss's gradient for each feature."""
    residuals = np.empty(len(labels))
    fill_logits(columns, coefficients, intercept, residuals)
    for i in range(len(labels)):
        residuals[i] = (1.0 / (1.0 + np.exp(-residuals[i])) - labels[i]) / len(labels)
    for j in range(len(pull)):
        pull[j] = abs(dot(columns[j], residuals))


@compiled
def _shortlist(coefficients: Floats, pull: Floats) -> Ints:
    """The support, and at least the `_SHORTLIST` features of strongest pull."""
    p = len(pull)
    bar, above = 0.0, pull.max()
    if p > _SHORTLIST:
        for _ in range(12):
            middle, count = (bar + above) / 2, 0
            for j in range(p):
                count += pull[j] >= middle
            bar, above = (middle, above) if count >= _SHORTLIST else (bar, middle)
    chosen, k = np.empty(p, dtype=np.int64), 0
    for j in range(p):
        if coefficients[j] != 0.0 or not pull[j] < bar:
            chosen[k] = j
            k += 1
    return chosen[:k]
