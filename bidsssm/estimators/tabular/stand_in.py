"""A function that scores as an RBF SVM does, without its support vectors, which are people."""

from collections.abc import Callable

import numpy as np
import scipy

from bidsssm.estimators.types import Floats

_SIZES = (6, 12, 24, 48, 96, 192, 384, 768)
_PROBES = 4000
_JITTER = 0.4  # in SDs of the features


def radial_basis(points: Floats, centres: Floats, gamma: float) -> Floats:
    """(n, m) exp(-gamma |x - c|^2) for points (n, k) and centres (m, k)."""
    return np.exp(-gamma * scipy.spatial.distance.cdist(points, centres, "sqeuclidean"))


def fit_stand_in(
    exact: Callable[[Floats], Floats], rows: Floats, gamma: float, tolerance: float
) -> tuple[Floats, Floats, float]:
    """Centres (m, k), weights (m,) and an intercept of a radial function near `exact`.

    The centres are draws from a normal distribution with the covariance of the standardised
    `rows` (n, k). There are as few as bring the RMS error near the rows under `tolerance`: a
    more faithful copy could be solved for the support vectors.
    """
    rng = np.random.default_rng(0)
    count, width = rows.shape
    covariance = np.atleast_2d(np.cov(rows.T)).round(1) + 0.3 * np.eye(width)
    probes = rows[rng.integers(count, size=_PROBES)]
    probes = probes + rng.normal(size=probes.shape) * rng.uniform(0.1, 2 * _JITTER, (_PROBES, 1))
    wanted = exact(probes)
    at_rows = exact(rows)
    draws = rng.multivariate_normal(
        np.zeros(width), covariance, max(_SIZES) + 1, check_valid="ignore"
    )
    for size in _SIZES:
        n_centres = size + 1 if size == count else size  # never as many as there are people
        centres = draws[:n_centres].round(2)
        basis = radial_basis(probes, centres, gamma)
        centred = basis - basis.mean(axis=0)
        inner = centred.T @ centred
        weights = np.linalg.solve(
            inner + 1e-9 * inner.trace() * np.eye(len(inner)), centred.T @ wanted
        )
        intercept = float(wanted.mean() - basis.mean(axis=0) @ weights)
        errors = radial_basis(rows, centres, gamma) @ weights + intercept - at_rows
        if np.sqrt(np.mean(errors**2)) < tolerance:
            break
    return centres, weights, intercept
