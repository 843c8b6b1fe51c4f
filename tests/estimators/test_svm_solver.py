import numpy as np
import pytest
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from bidsssm.estimators.solvers.svm import solve_svm


def problem(shape="linear"):
    rng = np.random.default_rng(0)
    signs = np.repeat([-1.0, 1.0], [35, 25])
    points = rng.normal(size=(60, 5)) + 0.5 * signs[:, np.newaxis]
    kernel = points @ points.T if shape == "linear" else rbf_kernel(points, gamma=0.1)
    return kernel, signs, np.where(signs > 0, 60 / 50, 60 / 70)


def decisions(kernel, signs, bounds, alpha):
    intercept, converged = solve_svm(kernel, signs, bounds, alpha, 1e-9)
    assert converged
    return kernel @ (alpha * signs) + intercept


@pytest.mark.parametrize("shape", ["linear", "rbf"])
@pytest.mark.parametrize("cost", [0.3, 1.0, 10.0])
def test_decisions_equal_libsvm(shape, cost):
    kernel, signs, weights = problem(shape)
    oracle = SVC(C=cost, kernel="precomputed", class_weight="balanced", tol=1e-9).fit(kernel, signs)
    found = decisions(kernel, signs, cost * weights, np.zeros(60))
    np.testing.assert_allclose(found, oracle.decision_function(kernel), atol=1e-4)


def test_an_intercept_that_is_not_unique_is_the_middle_of_its_range():
    # With every weight at its bound, libsvm's rounding picks either end or the middle.
    kernel, signs, weights = problem()
    alpha = np.zeros(60)
    found = decisions(kernel, signs, 1e-4 * weights, alpha)
    np.testing.assert_allclose(alpha, 1e-4 * weights)
    assert found[signs > 0].max() == pytest.approx(-found[signs < 0].min())


def test_an_infeasible_start_reaches_the_same_solution():
    kernel, signs, bounds = problem()
    start = np.random.default_rng(1).uniform(-1, 3, 60)
    cold = decisions(kernel, signs, bounds, np.zeros(60))
    np.testing.assert_allclose(decisions(kernel, signs, bounds, start), cold, atol=1e-6)


def test_a_zero_bound_leaves_a_sample_out():
    kernel, signs, bounds = problem()
    kept = np.arange(60) % 4 > 0
    alone = decisions(kernel[np.ix_(kept, kept)], signs[kept], bounds[kept], np.zeros(45))
    masked = decisions(kernel, signs, bounds * kept, np.zeros(60))
    np.testing.assert_allclose(masked[kept], alone, atol=1e-6)


def test_a_kernel_with_nan_is_not_reported_as_solved():
    kernel, signs, bounds = problem()
    kernel[3, :] = kernel[:, 3] = np.nan
    assert not solve_svm(kernel, signs, bounds, np.zeros(60), 1e-3)[1]
