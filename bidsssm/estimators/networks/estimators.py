"""The graphical lasso as a scikit-learn estimator."""

import warnings
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted, validate_data

from bidsssm.estimators.networks.glasso import MAX_SWEEPS, TOLERANCE, GraphSolver
from bidsssm.estimators.networks.penalty import connected_penalty, fit_at_sparsity, sparsity_of
from bidsssm.estimators.types import Floats


class GraphicalLasso(BaseEstimator):
    """A sparse inverse P of a covariance S of any rank and scale.

    Maximises log det P - tr(SP) - penalty * sum |P_ij|. Unlike scikit-learn's estimator of the
    same name, it penalises the diagonal, and its sample covariance divides by n - 1.

    Parameters
    ----------
    penalty : in the units of S. With neither this nor `sparsity`, the largest that leaves the
        graph connected.
    sparsity : the share of absent edges to aim for, between 0 and 1. Warns if out of reach.
    precomputed : whether `fit` is given S (p, p) instead of observations (n, p).
    tol : the largest breach of the optimality conditions to accept, as a share of the penalty.
    max_iter : sweeps over the columns before giving up with a `ConvergenceWarning`.

    Attributes
    ----------
    precision_, covariance_, partial_correlation_, adjacency_ : arrays (p, p).
    location_ : the column means (p,), or zeros if S was precomputed.
    penalty_, sparsity_ : those of the solution.
    residual_, converged_, n_iter_ : the breach that remains, whether it is within `tol`, and
        the sweeps taken.
    """

    def __init__(
        self,
        penalty: float | None = None,
        *,
        sparsity: float | None = None,
        precomputed: bool = False,
        tol: float = TOLERANCE,
        max_iter: int = MAX_SWEEPS,
    ) -> None:
        self.penalty = penalty
        self.sparsity = sparsity
        self.precomputed = precomputed
        self.tol = tol
        self.max_iter = max_iter

    def fit(self, X: Floats, y: object = None) -> Self:
        if self.penalty is not None and self.sparsity is not None:
            raise ValueError("give penalty or sparsity, not both")
        X = validate_data(self, X, dtype=np.float64, ensure_min_samples=2, ensure_min_features=2)
        solver = GraphSolver(X if self.precomputed else np.cov(X.T), self.tol, self.max_iter)
        if self.sparsity is not None:
            graph, reached = fit_at_sparsity(solver, self.sparsity)
        elif self.penalty is not None:
            graph = solver.fit(self.penalty)
            reached = True
        else:
            graph = solver.fit(connected_penalty(solver.covariance))
            reached = True

        self.location_ = np.zeros(X.shape[1]) if self.precomputed else X.mean(axis=0)
        self.precision_ = graph.precision
        self.covariance_ = graph.covariance
        self.adjacency_ = graph.adjacency
        self.partial_correlation_ = graph.partial_correlation
        self.penalty_ = graph.penalty
        self.sparsity_ = sparsity_of(graph.edges, X.shape[1])
        self.residual_ = graph.residual
        self.converged_ = graph.converged
        self.n_iter_ = graph.sweeps
        if not graph.converged:
            message = f"the optimality residual is {graph.residual:.2g} after {graph.sweeps} sweeps"
            warnings.warn(f"{message}, above tol={self.tol}", ConvergenceWarning, stacklevel=2)
        elif not reached:
            message = f"sparsity={self.sparsity} is out of reach"
            warnings.warn(f"{message}; the nearest is {self.sparsity_:.4f}", stacklevel=2)
        return self

    def score(self, X: Floats, y: object = None) -> float:
        """The mean Gaussian log-likelihood of observations (n, p), for choosing a penalty."""
        check_is_fitted(self)
        centred = validate_data(self, X, dtype=np.float64, reset=False) - self.location_
        distance = ((centred @ self.precision_) * centred).sum(axis=1).mean()
        return float(np.linalg.slogdet(self.precision_ / (2 * np.pi))[1] - distance) / 2
