"""Discriminant patterns as scikit-learn estimators."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from bidsssm.estimators.classifier import BinaryClassifier
from bidsssm.estimators.discriminant import paths
from bidsssm.estimators.discriminant.tuning import Discriminant, normalise_scans
from bidsssm.estimators.gram import compact
from bidsssm.estimators.regression import fit_calibration
from bidsssm.estimators.types import Floats


class _DiscriminantPattern(BinaryClassifier):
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
        scans, participants, labels = self._training(X, y, groups)
        scans = normalise_scans(scans) if self.normalise else scans.copy()
        profile = scans.mean(axis=0)
        scans -= profile
        small = compact(scans)
        fit = Discriminant(
            small.rows,
            participants,
            self._classifier(),
            self.n_inner_folds,
            self.random_state,
        ).fit(labels, np.arange(len(scans)))
        self.profile_ = profile
        self.pattern_ = small.expanded(fit.weights, scans)
        self.scale_ = fit.scale
        self.intercept_ = fit.intercept
        self.setting_ = fit.setting
        self.calibration_ = fit_calibration(fit.inner_scores, labels)
        return self

    def transform(self, X: ArrayLike) -> Floats:
        """Expression scores (n, 1): (scan - profile_) @ pattern_."""
        return self._scores(X)[:, np.newaxis]

    def decision_function(self, X: ArrayLike) -> Floats:
        """The classifier's own decision (n,): scale_ * score + intercept_."""
        return self._scores(X) * self.scale_ + self.intercept_

    def predict_proba(self, X: ArrayLike) -> Floats:
        """Probabilities (n, 2) under equal priors, calibrated on inner out-of-fold scores.

        As with scikit-learn's SVC, they can disagree with `predict` near the boundary.
        """
        scores = self._scores(X)
        slope, intercept = self.calibration_
        return expit(np.outer(slope * scores + intercept, [-1, 1]))

    def _scores(self, X: ArrayLike) -> Floats:
        scans = self._values(X, "pattern_")
        scans = normalise_scans(scans) if self.normalise else scans
        return (scans - self.profile_) @ self.pattern_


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
