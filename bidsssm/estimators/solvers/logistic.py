"""Logistic regression with a weighted L1 penalty and a ridge, by proximal Newton steps."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.solvers.quadratic_lasso import dot, minimise_quadratic, violation
from bidsssm.estimators.types import Floats, Ints

_MAX_NEWTON_STEPS = 200
_MAX_HALVINGS = 50
_MIN_ENTRANTS = 10
# Keeps the quadratic model bounded where probabilities have saturated.
_MIN_VARIANCE = 1e-10


@compiled
def solve_logistic(
    columns: Floats,
    labels: Floats,
    weights: Floats,
    l1: Floats,
    ridge: float,
    coefficients: Floats,
    intercept: float,
    tolerance: float,
) -> tuple[float, bool]:
    """Minimise sum_i w_i [log(1 + e^f_i) - y_i f_i] + sum_j l1_j |b_j| + ridge |b|^2 / 2.

    Here f = intercept + b @ columns. `columns` is (p, n), the transpose of the design; `labels`
    (0.0 or 1.0) and `weights` are (n,); `l1` and `coefficients` are (p,). All are C-contiguous
    float64. Weights are used as given: 1 / n makes the loss a mean, and 0 leaves a row out.

    `coefficients` and `intercept` are the warm start, and the former is overwritten. Returns the
    intercept, and whether every stationarity condition holds within `tolerance`.
    """
    p, n = columns.shape
    logits = np.empty(n)
    gradient = np.empty(p)
    residuals = np.empty(n)
    curvature = np.empty(n)
    fill_logits(columns, coefficients, intercept, logits)
    for _ in range(_MAX_NEWTON_STEPS):
        for i in range(n):
            probability = 1.0 / (1.0 + np.exp(-logits[i]))
            residuals[i] = weights[i] * (probability - labels[i])
            curvature[i] = weights[i] * max(probability * (1.0 - probability), _MIN_VARIANCE)
        worst = abs(residuals.sum())
        if np.isnan(worst):
            break
        for j in range(p):
            gradient[j] = dot(columns[j], residuals) + ridge * coefficients[j]
            worst = max(worst, violation(gradient[j], coefficients[j], l1[j]))
        if worst <= tolerance:
            return intercept, not np.isnan(gradient.sum())

        working = _working_set(gradient, coefficients, l1)
        k = len(working)
        # The intercept is the last coordinate, with no penalty.
        start = np.empty(k + 1)
        slope = np.empty(k + 1)
        penalty = np.zeros(k + 1)
        start[k] = intercept
        slope[k] = residuals.sum()
        for m, j in enumerate(working):
            start[m] = coefficients[j]
            slope[m] = gradient[j]
            penalty[m] = l1[j]
        hessian = _hessian(columns, working, curvature, ridge)
        accuracy = max(0.1 * tolerance, min(0.01, worst) * worst)
        step = minimise_quadratic(hessian, slope, penalty, start, accuracy)

        shift = np.full(n, step[k])
        for m, j in enumerate(working):
            for i in range(n):
                shift[i] += step[m] * columns[j, i]
        size = _step_size(logits, shift, labels, weights, start, step, slope, penalty, ridge)
        if size == 0.0:
            break
        for m, j in enumerate(working):
            coefficients[j] += size * step[m]
        intercept += size * step[k]
        for i in range(n):
            logits[i] += size * shift[i]
    return intercept, False


@compiled
def fill_logits(columns: Floats, coefficients: Floats, intercept: float, logits: Floats) -> None:
    """Write intercept + coefficients (p,) @ columns (p, n) into `logits` (n,), skipping zeros."""
    logits.fill(intercept)
    for j in range(len(coefficients)):
        if coefficients[j] != 0.0:
            for i in range(len(logits)):
                logits[i] += coefficients[j] * columns[j, i]


@compiled
def _working_set(gradient: Floats, coefficients: Floats, l1: Floats) -> Ints:
    """The support and the worst violators: a cold start on wide data must not admit them all."""
    support = 0
    violators = 0
    largest = 0.0
    for j in range(len(l1)):
        if coefficients[j] != 0.0:
            support += 1
        elif abs(gradient[j]) > l1[j]:
            violators += 1
            largest = max(largest, abs(gradient[j]) - l1[j])
    bar = 0.0
    gap = largest
    for _ in range(_MAX_HALVINGS):
        if violators <= max(_MIN_ENTRANTS, support):
            break
        gap *= 0.7
        bar = largest - gap
        violators = 0
        for j in range(len(l1)):
            if coefficients[j] == 0.0 and abs(gradient[j]) - l1[j] > bar:
                violators += 1
    working = np.empty(len(l1), dtype=np.int64)
    k = 0
    for j in range(len(l1)):
        if coefficients[j] != 0.0 or abs(gradient[j]) - l1[j] > bar:
            working[k] = j
            k += 1
    return working[:k]


@compiled
def _hessian(columns: Floats, working: Ints, curvature: Floats, ridge: float) -> Floats:
    """(k + 1, k + 1) for the k `working` features, and then the intercept."""
    k = len(working)
    hessian = np.empty((k + 1, k + 1))
    weighted = np.empty(len(curvature))
    hessian[k, k] = curvature.sum()
    for m in range(k):
        for i in range(len(curvature)):
            weighted[i] = curvature[i] * columns[working[m], i]
        for other in range(m + 1):
            hessian[m, other] = hessian[other, m] = dot(weighted, columns[working[other]])
        hessian[m, m] += ridge
        hessian[m, k] = hessian[k, m] = weighted.sum()
    return hessian


@compiled
def _step_size(
    logits: Floats,
    shift: Floats,
    labels: Floats,
    weights: Floats,
    start: Floats,
    step: Floats,
    slope: Floats,
    penalty: Floats,
    ridge: float,
) -> float:
    """Armijo backtracking; 0 if no step lowers the objective."""
    reach = 0.0
    promised = 0.0
    for i in range(len(shift)):
        if weights[i] > 0.0:
            reach = max(reach, abs(shift[i]))
    # The loss's curvature changes by at most e^reach, so a short full step is sure to descend.
    if reach < 0.5:
        return 1.0
    for m in range(len(step)):
        promised += slope[m] * step[m] + penalty[m] * (abs(start[m] + step[m]) - abs(start[m]))
    size = 1.0
    for _ in range(_MAX_HALVINGS):
        change = 0.0
        for i in range(len(shift)):
            moved = np.logaddexp(0.0, logits[i] + size * shift[i]) - np.logaddexp(0.0, logits[i])
            change += weights[i] * (moved - labels[i] * size * shift[i])
        for m in range(len(step) - 1):
            value = start[m] + size * step[m]
            change += penalty[m] * (abs(value) - abs(start[m]))
            change += 0.5 * ridge * (value**2 - start[m] ** 2)
        if change <= 1e-4 * size * promised:
            return size
        size *= 0.5
    return 0.0
