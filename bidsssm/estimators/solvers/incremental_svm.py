"""SVMs on the first one, two, three... columns of a table."""

import numpy as np

from bidsssm.estimators.solvers.compiled import compiled
from bidsssm.estimators.solvers.quadratic_lasso import dot
from bidsssm.estimators.solvers.svm import solve_svm
from bidsssm.estimators.types import Floats


@compiled
def incremental_svm(
    columns: Floats, signs: Floats, bounds: Floats, gamma: float, first: int, tolerance: float
) -> tuple[Floats, Floats, float, bool]:
    """Fit the leading m of n rows on the first j columns, for j from `first` to k.

    `columns` is (k, n), and `signs` and `bounds` are (m,). The kernel is exp(-gamma |x - x'|^2),
    or x'x where `gamma` is 0. Each fit adds one column's term to the last and starts from it.

    Returns the decisions (k - first + 1, n - m) on the other rows, the last fit's signed dual
    coefficients (m,) and intercept, and whether every fit converged.
    """
    k, n = columns.shape
    m = len(signs)
    sums = np.zeros((n, m))
    kernel = np.empty((n, m))
    alpha = np.zeros(m)
    dual = np.zeros(m)
    intercept = 0.0
    decisions = np.zeros((k - first + 1, n - m))
    for j in range(k):
        column = columns[j]
        for row in range(n):
            value = column[row]
            for i in range(min(row + 1, m)):
                sums[row, i] += (value - column[i]) ** 2 if gamma > 0.0 else value * column[i]
        if j + 1 < first:
            continue
        for row in range(n):
            for i in range(min(row + 1, m)):
                kernel[row, i] = np.exp(-gamma * sums[row, i]) if gamma > 0.0 else sums[row, i]
        for row in range(m):
            for i in range(row):
                kernel[i, row] = kernel[row, i]
        intercept, converged = solve_svm(kernel[:m], signs, bounds, alpha, tolerance)
        if not converged:
            return decisions, dual, intercept, False
        for i in range(m):
            dual[i] = alpha[i] * signs[i]
        for row in range(m, n):
            decisions[j + 1 - first, row - m] = dot(kernel[row], dual) + intercept
    return decisions, dual, intercept, True
