"""The three linear classifiers, each fitted along a grid of settings to one training set.

In balanced classes, a scan weighs m / (2 * the size of its class). Every setting is relative
to the training set, so none depends on the data's units, and grids run from simple to flexible.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple, TypeAlias

import numpy as np

from bidsssm.estimators.gram import principal_components
from bidsssm.estimators.solvers.logistic import solve_logistic
from bidsssm.estimators.solvers.svm import solve_costs
from bidsssm.estimators.types import Floats, NotConvergedError

SettingGrid: TypeAlias = Mapping[str, Sequence[float]]
Setting: TypeAlias = dict[str, float]

COSTS = (1.0, 4.0, 16.0, 64.0, 256.0)
N_COMPONENTS = (2, 4, 8, 16, 32, inf)
L1_RATIOS = (0.1, 0.5, 0.9)
PENALTIES = (0.5, 0.15, 0.05, 0.015, 0.005)
_TOLERANCE = 1e-6


class FitPath(NamedTuple):
    """One fit for each of the g settings, in the order of `itertools.product` over the grid."""

    coefficients: Floats  # (m, g): the weights are coefficients.T @ (X - mean)
    intercepts: Floats  # (g,)
    settings: list[Setting]


class Classifier(NamedTuple):
    solve: Callable[[Floats, Floats, Floats, SettingGrid], FitPath]
    grid: SettingGrid
    is_balanced: bool = True

    def path(self, kernel: Floats, signs: Floats, grid: SettingGrid) -> FitPath:
        """Of the (m, m) Gram matrix of centred scans, and (m,) signs of +-1."""
        return self.solve(kernel, signs, self.weights(signs), grid)

    def weights(self, signs: Floats) -> Floats:
        """(m,) each scan's."""
        return 1 / (1 + self.is_balanced * signs * (signs.sum() / len(signs)))


def svm(costs: Sequence[float] = COSTS) -> Classifier:
    """The linear SVM, with C = cost / |X - mean|^2.

    The paper also tunes a kernel scale, which for a linear kernel only rescales C.
    """
    return Classifier(_svm_path, {"cost": _axis("costs", costs, inf)})


def pca_svm(
    n_components: Sequence[float] = N_COMPONENTS, costs: Sequence[float] = COSTS
) -> Classifier:
    """`svm` on the leading PCs, whose number is tuned too; infinity stands for all of them."""
    counts = np.unique(n_components).tolist()
    if not counts or not all(k >= 1 and k == np.floor(k) for k in counts):
        raise ValueError(f"n_components must be whole numbers from 1 up, not {n_components}.")
    return Classifier(_pca_svm_path, {"n_components": counts, **svm(costs).grid})


def pca_logistic(
    l1_ratios: Sequence[float] = L1_RATIOS, penalties: Sequence[float] = PENALTIES
) -> Classifier:
    """Mean logistic loss on all PCs, plus lambda (r |w|_1 + (1 - r) |w|^2 / 2), r the L1 ratio.

    Scores share one unit, the RMS length of a centred scan: standardising each PC would amplify
    noise. lambda is `penalty` times the smallest value at which w = 0, so no fit is empty.
    """
    ratios = _axis("l1_ratios", l1_ratios, 1)
    fractions = _axis("penalties", penalties, 1)
    return Classifier(_logistic_path, {"l1_ratio": ratios, "penalty": fractions[::-1]})


def _axis(name: str, values: Sequence[float], limit: float) -> list[float]:
    """One setting's values in rising order, checked to lie between 0 and `limit`."""
    ordered = np.unique(values).tolist()
    if not ordered or not all(0 < value < limit for value in ordered):
        raise ValueError(f"{name} must be numbers above 0 and below {limit}, not {values}.")
    return ordered


def _svm_path(kernel: Floats, signs: Floats, weights: Floats, grid: SettingGrid) -> FitPath:
    duals, intercepts = _svm_duals(kernel / np.trace(kernel), signs, weights, grid["cost"])
    return FitPath(
        duals.T / np.trace(kernel), intercepts, [{"cost": cost} for cost in grid["cost"]]
    )


def _pca_svm_path(kernel: Floats, signs: Floats, weights: Floats, grid: SettingGrid) -> FitPath:
    scores, loadings = _kernel_components(kernel)
    total = np.trace(kernel)
    counts = [int(min(k, scores.shape[1])) for k in grid["n_components"]]
    coefficients = {}
    intercepts = {}
    for k in set(counts):
        leading = scores[:, :k]
        duals, intercepts[k] = _svm_duals(leading @ leading.T / total, signs, weights, grid["cost"])
        coefficients[k] = loadings[:, :k] @ (duals @ leading).T / total
    return FitPath(
        np.hstack([coefficients[k] for k in counts]),
        np.concatenate([intercepts[k] for k in counts]),
        [{"n_components": k, "cost": cost} for k in counts for cost in grid["cost"]],
    )


def _logistic_path(kernel: Floats, signs: Floats, weights: Floats, grid: SettingGrid) -> FitPath:
    scores, loadings = _kernel_components(kernel)
    path = _logistic_on_scores(scores, signs, weights, grid)
    return path._replace(coefficients=loadings @ path.coefficients)


def _logistic_on_scores(
    scores: Floats, signs: Floats, weights: Floats, grid: SettingGrid
) -> FitPath:
    """Its coefficients are those of the PCs."""
    unit = np.sqrt(np.vdot(scores, scores) / len(signs))
    columns = np.ascontiguousarray(scores.T) / unit
    labels = (signs + 1) / 2
    weights = weights / len(signs)
    largest = np.abs(columns @ (weights * signs)).max() / 2
    fits = []
    intercepts = []
    settings = []
    for ratio in grid["l1_ratio"]:
        fit = np.zeros(len(columns))
        intercept = 0.0
        for penalty in grid["penalty"]:
            l1 = np.full(len(fit), penalty * largest)
            ridge = penalty * largest * (1 / ratio - 1)
            intercept, converged = solve_logistic(
                columns, labels, weights, l1, ridge, fit, intercept, _TOLERANCE
            )
            settings.append({"l1_ratio": ratio, "penalty": penalty})
            if not converged:
                raise NotConvergedError(f"Logistic regression did not converge at {settings[-1]}.")
            fits.append(fit / unit)
            intercepts.append(intercept)
    return FitPath(np.transpose(fits), np.array(intercepts), settings)


def fit_tall(
    centred: Floats, signs: Floats, weights: Floats, grid: SettingGrid
) -> tuple[Floats, float, Setting]:
    """The weights (k,), intercept and setting of a one-point grid, for many rows (m, k)."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import LinearSVC

    components = principal_components(centred, np.arange(len(centred)))
    setting = {name: values[0] for name, values in grid.items()}
    if "cost" not in setting:
        path = _logistic_on_scores(components.scores, signs, weights, grid)
        return components.axes @ path.coefficients[:, 0], float(path.intercepts[0]), setting
    count = int(min(setting.get("n_components", inf), len(components.eigenvalues)))
    unit = np.sqrt(components.eigenvalues.sum() / len(centred))
    # Scaled up, the intercept is as good as free of liblinear's penalty.
    fit = LinearSVC(
        C=setting["cost"] / len(centred),
        loss="hinge",
        intercept_scaling=3,
        max_iter=20_000,
        random_state=0,
    )
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        try:
            fit.fit(components.scores[:, :count] / unit, signs, sample_weight=weights)
        except ConvergenceWarning:
            raise NotConvergedError("The SVM did not converge.") from None
    if "n_components" in setting:
        setting["n_components"] = count
    return components.axes[:, :count] @ fit.coef_[0] / unit, float(fit.intercept_[0]), setting


def _svm_duals(
    kernel: Floats, signs: Floats, weights: Floats, costs: Sequence[float]
) -> tuple[Floats, Floats]:
    duals, intercepts, converged = solve_costs(
        kernel, signs, weights, np.array(costs, dtype=np.float64), _TOLERANCE
    )
    if not converged:
        raise NotConvergedError(f"The SVM did not converge for one of the costs {list(costs)}.")
    return duals, intercepts


def _kernel_components(kernel: Floats) -> tuple[Floats, Floats]:
    """The scores (m, r) of the PCs, and loadings (m, r): PC j is loadings[:, j] @ (X - mean)."""
    eigenvalues, vectors = np.linalg.eigh(kernel)
    kept = np.flatnonzero(eigenvalues > 1e-10 * eigenvalues[-1])[::-1]
    lengths = np.sqrt(eigenvalues[kept])
    return vectors[:, kept] * lengths, vectors[:, kept] / lengths
