"""SSM/PCA as a scikit-learn estimator."""

from typing import Self, get_args

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin

from bidsssm.estimators.classifier import BinaryClassifier
from bidsssm.estimators.gram import Baseline, compact, transform_scans
from bidsssm.estimators.ssm.fitting import Rule, RuleName, Ssm, is_a_global_factor
from bidsssm.estimators.statistics import youden_cutoff
from bidsssm.estimators.types import Floats


class SSMPattern(ClassNamePrefixFeaturesOutMixin, BinaryClassifier):
    """A Scaled Subprofile Model pattern of (scans, voxels or regions) that are already masked.

    score = (log x - mean(log x) - profile_) @ pattern_, and the second of `classes_` scores
    higher. `transform` gives that score, and `decision_function` subtracts Youden's `cutoff_`.

    `components` is a rule of a study file, such as "variance" or "shrinkage", or a list of
    PC numbers from 1. After fitting, `component_weights_` holds each leading PC's weight, and
    `explained_variance_ratio_` their shares of the variance.
    """

    def __init__(
        self, components: Rule = "variance", *, log: bool = True, centre_scans: bool = True
    ) -> None:
        self.components = components
        self.log = log
        self.centre_scans = centre_scans

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        values, _, labels = self._training(X, y, None, ensure_min_samples=3, ensure_min_features=2)
        self._check_rule()
        residuals = self._profiles(values)
        self.profile_ = residuals.mean(axis=0)
        residuals -= self.profile_
        small = compact(residuals)
        is_global = not self.centre_scans and is_a_global_factor(small.rows, residuals.mean(axis=1))
        ssm = Ssm(small.rows, self.components, share=small.share, has_global_factor=is_global)
        fit = ssm.fit(labels, np.arange(len(labels)))
        self.pattern_ = small.expanded(fit.weights, residuals)
        self.component_weights_ = fit.combination.weights[0]
        variances = fit.components.eigenvalues
        self.explained_variance_ratio_ = small.share * variances / variances.sum()
        self.cutoff_ = youden_cutoff(fit.scores[0], labels == 1)
        self._n_features_out = 1
        return self

    def transform(self, X: ArrayLike) -> Floats:
        return self._scores(X)[:, np.newaxis]

    def decision_function(self, X: ArrayLike) -> Floats:
        return self._scores(X) - self.cutoff_

    def _scores(self, X: ArrayLike) -> Floats:
        return (self._profiles(self._values(X, "pattern_")) - self.profile_) @ self.pattern_

    def _profiles(self, values: Floats) -> Floats:
        if self.log and (values <= 0).any():
            raise ValueError("X has values <= 0, which have no log. Mask them, or set log=False.")
        centring: Baseline = "global" if self.centre_scans else "none"
        return transform_scans(values, log=self.log, centring=centring)

    def _check_rule(self) -> None:
        rule = self.components
        names = get_args(RuleName)
        listed = isinstance(rule, list | tuple) and len(rule) > 0 and min(rule) >= 1
        if not listed and rule not in names:
            raise ValueError(f"components={rule!r} must be one of {names} or PC numbers from 1.")
