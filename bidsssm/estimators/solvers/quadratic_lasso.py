"""A small dense quadratic with a weighted L1 penalty: the model inside each Newton step."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.types import Floats

_MAX_SWEEPS = 500
_MIN_PIVOT = 1e-13


@compiled
def dot(first: Floats, second: Floats) -> float:
    """An inner product that, on short vectors, costs less than a call to BLAS."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@compiled
def violation(gradient: float, value: float, penalty: float) -> float:
    """How far one coordinate is from stationarity; not positive where it holds."""
    if value == 0.0:
        return abs(gradient) - penalty
    return abs(gradient + penalty if value > 0.0 else gradient - penalty)


@compiled
def minimise_quadratic(
    hessian: Floats, slope: Floats, penalty: Floats, start: Floats, accuracy: float
) -> Floats:
    """The step d (k,) that minimises slope'd + d'Hd / 2 + sum_j penalty_j |start_j + d_j|.

    Coordinate descent finds the signs. It crawls on the ill-conditioned problems of nearly
    separable groups, so once a sweep changes no sign the support is solved for directly.
    """
    k = len(slope)
    point = start.copy()
    gradient = slope.copy()
    for _ in range(_MAX_SWEEPS):
        settled = True
        for j in range(k):
            pull = hessian[j, j] * point[j] - gradient[j]
            value = 0.0
            if abs(pull) > penalty[j]:
                value = (pull - np.sign(pull) * penalty[j]) / hessian[j, j]
            if penalty[j] > 0.0 and np.sign(value) != np.sign(point[j]):
                settled = False
            _move(hessian, point, gradient, j, value)
        if settled and _worst(gradient, point, penalty) > accuracy:
            _solve_support(hessian, penalty, point, gradient)
        if _worst(gradient, point, penalty) <= accuracy:
            break
    for j in range(k):
        point[j] -= start[j]
    return point


@compiled
def _worst(gradient: Floats, point: Floats, penalty: Floats) -> float:
    """The largest `violation` of any coordinate."""
    worst = 0.0
    for j in range(len(point)):
        worst = max(worst, violation(gradient[j], point[j], penalty[j]))
    return worst


@compiled
def _move(hessian: Floats, point: Floats, gradient: Floats, j: int, value: float) -> None:
    """Set coordinate j of `point` to `value`, and keep `gradient` in step."""
    change = value - point[j]
    if change != 0.0:
        point[j] = value
        for m in range(len(point)):
            gradient[m] += change * hessian[j, m]


@compiled
def _solve_support(hessian: Floats, penalty: Floats, point: Floats, gradient: Floats) -> None:
    """Go towards the minimum at the present signs, as far as the first change of sign.

    The diagonal of the Cholesky factor holds reciprocals, since division would otherwise dominate.
    """
    support = np.empty(len(point), dtype=np.int64)
    size = 0
    factor = np.empty((len(point), len(point)))
    step = np.empty(len(point))
    for j in range(len(point)):
        if point[j] == 0.0 and penalty[j] > 0.0:
            continue
        pivot = hessian[j, j]
        pull = -gradient[j] - np.sign(point[j]) * penalty[j]
        for m in range(size):
            entry = hessian[j, support[m]]
            for earlier in range(m):
                entry -= factor[size, earlier] * factor[m, earlier]
            entry *= factor[m, m]
            factor[size, m] = entry
            pivot -= entry**2
            pull -= entry * step[m]
        # A coordinate that depends on the earlier ones is left to coordinate descent.
        if pivot > _MIN_PIVOT * hessian[j, j]:
            factor[size, size] = 1 / np.sqrt(pivot)
            support[size] = j
            step[size] = pull * factor[size, size]
            size += 1
    share = 1.0
    blocker = -1
    for m in range(size - 1, -1, -1):
        step[m] *= factor[m, m]
        for earlier in range(m):
            step[earlier] -= step[m] * factor[m, earlier]
        j = support[m]
        if penalty[j] > 0.0 and point[j] * (point[j] + share * step[m]) < 0.0:
            share = -point[j] / step[m]
            blocker = j
    for m in range(size):
        j = support[m]
        value = 0.0 if j == blocker else point[j] + share * step[m]
        _move(hessian, point, gradient, j, value)
