"""The soft-margin SVM's dual problem, by sequential minimal optimisation."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.types import Floats

_MAX_STEPS = 1_000_000
# On a kernel of low rank the last digits can take for ever, so libsvm's own tolerance must do.
_PATIENCE = 50_000
_LIBSVM_TOLERANCE = 1e-3
_MIN_CURVATURE = 1e-12


@compiled
def solve_svm(
    kernel: Floats, signs: Floats, bounds: Floats, alpha: Floats, tolerance: float
) -> tuple[float, bool]:
    """Minimise (a y)' K (a y) / 2 - sum(a) over 0 <= a <= bounds, subject to y'a = 0.

    `kernel` is (n, n); `signs` y (+1 or -1), `bounds` and `alpha` are (n,), all float64. `alpha`
    is the start, which need not be feasible, and is overwritten with the solution. The decision
    is K (a y) + intercept. A bound of zero leaves its sample out.

    Pairs are chosen by their second-order gain (Fan, Chen and Lin 2005), and `tolerance` is the
    largest violation of the margin conditions, as in libsvm. Returns the intercept, and whether
    the tolerance was reached. If no sample lies on the margin, a range of intercepts is optimal
    and its middle is returned; with weighted classes, libsvm's rounding may pick an end of it.
    """
    n = len(signs)
    _make_feasible(signs, bounds, alpha)
    # In terms of w = a y, each step moves weight from one sample to another within a box.
    weight = alpha * signs
    ceiling = np.maximum(bounds * signs, 0.0)
    floor = np.minimum(bounds * signs, 0.0)
    diagonal = np.diag(kernel).copy()
    residual = signs.copy()
    for i in range(n):
        if weight[i] != 0.0:
            for k in range(n):
                residual[k] -= weight[i] * kernel[i, k]

    highest = -np.inf
    lowest = np.inf
    for steps in range(_MAX_STEPS):
        if steps == _PATIENCE:
            tolerance = max(tolerance, _LIBSVM_TOLERANCE)
        up = 0
        highest = -np.inf
        for k in range(n):
            if residual[k] > highest and weight[k] < ceiling[k]:
                up = k
                highest = residual[k]
        down = -1
        lowest = np.inf
        best_square = 0.0
        best_curvature = 1.0
        for k in range(n):
            if weight[k] > floor[k]:
                lowest = min(lowest, residual[k])
                gap = max(highest - residual[k], 0.0)
                curvature = max(diagonal[up] + diagonal[k] - 2.0 * kernel[up, k], _MIN_CURVATURE)
                if gap * gap * best_curvature > best_square * curvature:
                    down = k
                    best_square = gap * gap
                    best_curvature = curvature
        if down < 0 or highest - lowest < tolerance:
            break
        headroom = ceiling[up] - weight[up]
        legroom = weight[down] - floor[down]
        step = min((highest - residual[down]) / best_curvature, headroom, legroom)
        weight[up] = ceiling[up] if step == headroom else weight[up] + step
        weight[down] = floor[down] if step == legroom else weight[down] - step
        for k in range(n):
            residual[k] -= step * (kernel[up, k] - kernel[down, k])

    alpha[:] = np.abs(weight)
    # Rounding can leave a weight a hair inside its box, where it would wrongly fix the intercept.
    slack = 1e-12 * alpha.max()
    free = (alpha > slack) & (alpha < bounds - slack)
    intercept = residual[free].mean() if free.any() else _midpoint(residual, signs, bounds, alpha)
    finite = np.isfinite(intercept) and np.isfinite(residual).all()
    return float(intercept), bool(finite and highest - lowest < tolerance)


@compiled
def _make_feasible(signs: Floats, bounds: Floats, alpha: Floats) -> None:
    """Clip to the box, then shrink the heavier class until the two balance."""
    positive = negative = 0.0
    for k in range(len(alpha)):
        alpha[k] = min(max(alpha[k], 0.0), bounds[k])
        if signs[k] > 0:
            positive += alpha[k]
        else:
            negative += alpha[k]
    if abs(positive - negative) > 1e-13 * (positive + negative):
        for k in range(len(alpha)):
            if (signs[k] > 0) == (positive > negative):
                alpha[k] *= min(positive, negative) / max(positive, negative)


@compiled
def _midpoint(residual: Floats, signs: Floats, bounds: Floats, alpha: Floats) -> float:
    """The middle of the intercepts that are optimal when no sample lies on the margin."""
    lower = -np.inf
    upper = np.inf
    for k in range(len(alpha)):
        if bounds[k] > 0.0:
            if (signs[k] > 0) == (alpha[k] < bounds[k] / 2):
                lower = max(lower, residual[k])
            else:
                upper = min(upper, residual[k])
    return (lower + upper) / 2


@compiled
def solve_costs(
    kernel: Floats, signs: Floats, weights: Floats, costs: Floats, tolerance: float
) -> tuple[Floats, Floats, bool]:
    """Signed duals (g, m) and intercepts (g,), each cost starting from the one before."""
    duals = np.zeros((len(costs), len(signs)))
    intercepts = np.zeros(len(costs))
    alpha = costs[0] * weights
    for g in range(len(costs)):
        if g > 0:
            alpha *= costs[g] / costs[g - 1]
        intercepts[g], converged = solve_svm(kernel, signs, costs[g] * weights, alpha, tolerance)
        if not converged:
            return duals, intercepts, False
        duals[g] = alpha * signs
    return duals, intercepts, True
