"""The classifiers of tables as scikit-learn estimators."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.utils.validation import check_consistent_length, check_is_fitted

from bidsssm.estimators.classifier import BinaryClassifier
from bidsssm.estimators.regression import fit_calibration
from bidsssm.estimators.tabular.models import LinearFit, RadialFit
from bidsssm.estimators.tabular.ranking import Kernel, RankedSelection
from bidsssm.estimators.tabular.sparse_logistic import (
    SPARSE_CHANCE_RATIO,
    Penalty,
    PenaltyName,
    SparseLogistic,
    separable,
)
from bidsssm.estimators.types import AnyArray, Floats


class _TableClassifier(BinaryClassifier):
    """Imputes and standardises for itself, so X may hold NaN. The case is `classes_[1]`."""

    _finite = "allow-nan"
    model_: LinearFit | RadialFit
    calibration_: tuple[float, float]

    def transform(self, X: ArrayLike) -> Floats:
        """The selected features (n, k), imputed and standardised."""
        table = self._values(X, "model_")
        return self.model_.scaling.apply(table)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> AnyArray:
        """The names (k,) of the columns that `transform` returns."""
        check_is_fitted(self, "model_")
        known = getattr(self, "feature_names_in_", [f"x{j}" for j in range(self.n_features_in_)])
        names = np.asarray(known if input_features is None else input_features, dtype=object)
        check_consistent_length(known, names)
        return names[self.model_.scaling.columns]

    def decision_function(self, X: ArrayLike) -> Floats:
        """Scores (n,), with zero as the boundary under equal priors."""
        table = self._values(X, "model_")
        return self.model_.decision(table)

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Probabilities (n, 2) under equal priors, whatever the training groups' sizes."""
        scores = self.decision_function(X)
        slope, intercept = self.calibration_
        return expit(np.outer(slope * scores + intercept, [-1, 1]))


class RankedSVM(_TableClassifier):
    """An SVM with balanced classes on the features of largest |t|, counted in an inner loop.

    Learns `ranking_` (columns, best first), its head `selected_`, the balanced `inner_errors_` of
    1, 2, ... features, and `model_`. Probabilities are calibrated on inner out-of-fold scores, so
    near the boundary they can disagree with `predict`.
    """

    def __init__(
        self,
        *,
        kernel: Kernel = "rbf",
        sigma: float = 3.0,
        cost: float = 1.0,
        max_features: int = 15,
        n_inner_folds: int = 5,
        random_state: int = 0,
    ) -> None:
        self.kernel = kernel
        self.sigma = sigma
        self.cost = cost
        self.max_features = max_features
        self.n_inner_folds = n_inner_folds
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """X is (n, p). Rows with the same `groups` value stay in one inner fold."""
        table, participants, labels = self._training(X, y, groups)
        fit = RankedSelection(
            table,
            participants,
            self.kernel,
            self.sigma,
            self.cost,
            self.max_features,
            self.n_inner_folds,
            self.random_state,
        ).fit(labels, np.arange(len(table)))
        self.model_ = fit.model
        self.selected_ = fit.model.scaling.columns
        self.ranking_ = fit.ranking
        self.inner_errors_ = fit.inner_errors
        self.calibration_ = fit_calibration(fit.inner_scores, labels)
        return self


class FoldedConcaveLogistic(_TableClassifier):
    """MCP, SCAD or lasso logistic regression, with lambda chosen in an inner loop.

    Learns `selected_`, `strength_` (lambda), `separated_`, `model_`, and `coef_` (1, p) and
    `intercept_` (1,), which give the equal-prior log-odds from X in its own units.
    `model_.coefficients` are per standard deviation. Its own log-odds are too bold, so
    probabilities are calibrated on inner out-of-fold scores.
    """

    def __init__(
        self,
        *,
        penalty: PenaltyName = "mcp",
        concavity: float | None = None,
        ridge: float = 1e-3,
        n_strengths: int = 50,
        n_inner_folds: int = 10,
        random_state: int = 0,
    ) -> None:
        self.penalty = penalty
        self.concavity = concavity
        self.ridge = ridge
        self.n_strengths = n_strengths
        self.n_inner_folds = n_inner_folds
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """X is (n, p). Rows with the same `groups` value stay in one inner fold."""
        table, participants, labels = self._training(X, y, groups)
        fit = SparseLogistic(
            table,
            participants,
            Penalty(self.penalty, self.concavity, self.ridge),
            self.n_strengths,
            self.n_inner_folds,
            self.random_state,
        ).fit(labels, np.arange(len(table)))
        scaling = fit.model.scaling
        slopes = fit.model.coefficients / scaling.scales
        self.model_ = fit.model
        self.selected_ = scaling.columns
        self.calibration_ = fit_calibration(fit.inner_scores, labels, SPARSE_CHANCE_RATIO)
        self.strength_ = fit.strength
        self.separated_ = separable(scaling.apply(table), labels)
        self.coef_ = np.zeros((1, table.shape[1]))
        self.coef_[0, scaling.columns] = slopes
        self.intercept_ = np.array([fit.model.intercept - slopes @ scaling.means])
        return self
