"""Discriminant patterns as scikit-learn estimators."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from bidsssm.estimators import discriminant_paths as paths
from bidsssm.estimators.arrays import AnyArray, Floats
from bidsssm.estimators.discriminant import Discriminant, normalise_scans
from bidsssm.estimators.gram import gram_matrix
from bidsssm.estimators.probability import fit_calibration


class _DiscriminantPattern(ClassifierMixin, TransformerMixin, BaseEstimator, ABC):
    """Learns `pattern_` (p,) of unit length, `profile_` (p,) and the chosen `setting_`.

    The case is `classes_[1]`, the label that sorts last. With `normalise`, each scan is first
    demeaned and divided by its L2 norm.
    """

    normalise: bool
    n_inner_folds: int
    random_state: int

    @abstractmethod
    def _classifier(self) -> paths.Classifier: ...

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """X is (n, p). Scans with the same `groups` value stay in one inner fold."""
        scans, targets = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(targets)
        classes, labels = np.unique(targets, return_inverse=True)
        if len(classes) != 2:
            raise ValueError(
                f"Only binary classification is supported, but y has {len(classes)} class(es)."
            )
        rows = np.arange(len(scans))
        participants = rows if groups is None else np.asarray(groups)
        check_consistent_length(scans, participants)
        scans = normalise_scans(scans) if self.normalise else scans.copy()
        profile = scans.mean(axis=0)
        scans -= profile
        fit = Discriminant(
            gram_matrix(scans),
            participants,
            self._classifier(),
            self.n_inner_folds,
            self.random_state,
        ).fit(labels, rows)
        self.classes_, self.profile_, self.pattern_ = classes, profile, fit.coefficients @ scans
        self.scale_, self.intercept_, self.setting_ = fit.scale, fit.intercept, fit.setting
        self.calibration_ = fit_calibration(fit.inner_scores, labels)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Expression scores (n, 1): (scan - profile_) @ pattern_."""
        return self._scores(X)[:, np.newaxis]

    def decision_function(self, X: ArrayLike) -> Floats:
        """The classifier's own decision (n,): scale_ * score + intercept_."""
        return self._scores(X) * self.scale_ + self.intercept_

    def predict(self, X: ArrayLike) -> AnyArray:
        """The case's label where the decision is positive."""
        is_case = self.decision_function(X) > 0
        return self.classes_[is_case.astype(int)]

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Probabilities (n, 2) under equal priors, calibrated on inner out-of-fold scores.

        As with scikit-learn's SVC, they can disagree with `predict` near the boundary.
        """
        scores = self._scores(X)
        slope, intercept = self.calibration_
        return expit(np.outer(slope * scores + intercept, [-1, 1]))

    def _scores(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "pattern_")
        scans = validate_data(self, X, dtype=np.float64, reset=False)
        scans = normalise_scans(scans) if self.normalise else scans
        return (scans - self.profile_) @ self.pattern_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class SVMPattern(_DiscriminantPattern):
    """A linear SVM with balanced classes, whose cost is chosen in an inner loop.

    A cost is C times the training scans' sum of squares about their mean.
    """

    def __init__(
        self,
        *,
        costs: Sequence[float] = paths.COSTS,
        normalise: bool = True,
        n_inner_folds: int = 10,
        random_state: int = 0,
    ) -> None:
        self.costs = costs
        self.normalise = normalise
        self.n_inner_folds = n_inner_folds
        self.random_state = random_state

    def _classifier(self) -> paths.Classifier:
        return paths.svm(self.costs)


class PCASVMPattern(_DiscriminantPattern):
    """`SVMPattern` on the leading PCs, whose number is chosen too; infinity means all of them."""

    def __init__(
        self,
        *,
        n_components: Sequence[float] = paths.N_COMPONENTS,
        costs: Sequence[float] = paths.COSTS,
        normalise: bool = True,
        n_inner_folds: int = 10,
        random_state: int = 0,
    ) -> None:
        self.n_components = n_components
        self.costs = costs
        self.normalise = normalise
        self.n_inner_folds = n_inner_folds
        self.random_state = random_state

    def _classifier(self) -> paths.Classifier:
        return paths.pca_svm(self.n_components, self.costs)


class PCALogisticPattern(_DiscriminantPattern):
    """Elastic-net logistic regression on all PCs, with balanced classes, tuned in an inner loop.

    A penalty is a fraction of the smallest one that leaves every PC out.
    """

    def __init__(
        self,
        *,
        l1_ratios: Sequence[float] = paths.L1_RATIOS,
        penalties: Sequence[float] = paths.PENALTIES,
        normalise: bool = True,
        n_inner_folds: int = 10,
        random_state: int = 0,
    ) -> None:
        self.l1_ratios = l1_ratios
        self.penalties = penalties
        self.normalise = normalise
        self.n_inner_folds = n_inner_folds
        self.random_state = random_state

    def _classifier(self) -> paths.Classifier:
        return paths.pca_logistic(self.l1_ratios, self.penalties)
