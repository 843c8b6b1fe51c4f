import numpy as np
import pytest
from scipy.special import expit

from bidsssm.estimators.solvers.logistic import solve_logistic


def problem(n, p, seed=0):
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(p, n)) + rng.normal(size=n)
    labels = (rng.random(n) < expit(2 * columns[0] - 2 * columns[1] + 0.5)).astype(float)
    weights = rng.uniform(0.5, 2, n)
    return columns, labels, weights / weights.sum(), rng.uniform(0, 2, p)


@pytest.mark.parametrize("start", [0.0, 3.0])
@pytest.mark.parametrize(
    ("n", "p", "strength", "ridge"),
    [(65, 45, 0.03, 0.0), (65, 45, 0.0, 1e-3), (40, 120, 1e-3, 1e-3), (100, 3, 0.0, 0.0)],
)
def test_solution_is_stationary_from_any_start(n, p, strength, ridge, start):
    columns, labels, weights, shape = problem(n, p)
    l1, found = strength * shape, np.full(p, start / p)
    intercept, converged = solve_logistic(columns, labels, weights, l1, ridge, found, start, 1e-9)
    residuals = weights * (expit(intercept + found @ columns) - labels)
    gradient = columns @ residuals + ridge * found
    active = found != 0
    assert converged and active.any()
    assert abs(residuals.sum()) < 1e-8
    assert np.abs(gradient + l1 * np.sign(found))[active].max() < 1e-8
    assert (np.abs(gradient) < l1 + 1e-8)[~active].all()


def test_weighted_l1_step_agrees_with_skglm(monkeypatch):
    columns, labels, _, shape = problem(65, 45)
    shape[:2] = 0
    found, weights = np.zeros(45), np.full(65, 1 / 65)
    intercept, _ = solve_logistic(columns, labels, weights, 0.03 * shape, 0.0, found, 0.0, 1e-10)

    # On one small problem skglm is quicker to interpret than to compile.
    monkeypatch.setattr("numba.config.DISABLE_JIT", True)
    from skglm.datafits import Logistic
    from skglm.penalties import WeightedL1
    from skglm.solvers import ProxNewton

    design = np.asfortranarray(np.c_[columns.T, np.ones(65)])
    solver = ProxNewton(tol=1e-9, fit_intercept=False, max_iter=100)
    penalty = WeightedL1(0.03, np.r_[shape, 0.0])
    expected = solver.solve(design, 2 * labels - 1, Logistic(), penalty)[0]
    assert 5 < np.count_nonzero(found) < 40
    np.testing.assert_allclose(np.r_[found, intercept], expected, atol=1e-6)


def test_a_row_of_zero_weight_is_left_out():
    columns, labels, weights, shape = problem(60, 8)
    weights[40:] = 0
    whole, part, l1 = np.zeros(8), np.zeros(8), 0.01 * shape
    solve_logistic(columns, labels, weights, l1, 0.0, whole, 0.0, 1e-10)
    solve_logistic(columns[:, :40].copy(), labels[:40], weights[:40], l1, 0.0, part, 0.0, 1e-10)
    assert whole.any()
    np.testing.assert_allclose(whole, part, atol=1e-8)


def test_a_missing_value_is_not_reported_as_converged():
    columns, labels, weights, shape = problem(30, 4)
    columns[2, 5] = np.nan
    _, converged = solve_logistic(columns, labels, weights, shape / 99, 0.0, np.zeros(4), 0.0, 1e-6)
    assert not converged
