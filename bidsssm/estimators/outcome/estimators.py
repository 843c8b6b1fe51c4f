"""Patterns of a number and of a trend, as scikit-learn estimators."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, TransformerMixin
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

from bidsssm.estimators.gram import compact, transform_scans
from bidsssm.estimators.outcome.fitting import Regression, RegressionFit, RegressionRule
from bidsssm.estimators.resampling import crossed
from bidsssm.estimators.types import Floats


class _RegressionPattern(TransformerMixin, BaseEstimator):
    components: RegressionRule
    log: bool
    centre_scans: bool

    def _fit(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None, *, within: bool
    ) -> RegressionFit:
        values, wanted = validate_data(
            self,
            X,
            y,
            dtype=np.float64,
            y_numeric=True,
            ensure_min_samples=3,
            ensure_min_features=2,
        )
        people = np.arange(len(values)) if groups is None else np.asarray(groups)
        check_consistent_length(values, people)
        rows = self._profiles(values)
        self.profile_ = rows.mean(axis=0)
        rows -= self.profile_
        small = compact(rows)
        regression = Regression(
            small.rows,
            people,
            self.components,
            units=crossed(people) if within else None,
            share=small.share,
        )
        fit = regression.fit(wanted, np.arange(len(rows)))
        self.coef_ = small.expanded(fit.weights, rows)
        self.penalty_ = fit.penalty
        self.pattern_ = self.coef_ / (np.linalg.norm(self.coef_) or 1)
        return fit

    def transform(self, X: ArrayLike) -> Floats:
        """Expression scores (n, 1) of the unit-length `pattern_`."""
        return (self._residuals(X) @ self.pattern_)[:, np.newaxis]

    def _residuals(self, X: ArrayLike) -> Floats:
        check_is_fitted(self, "pattern_")
        return self._profiles(validate_data(self, X, dtype=np.float64, reset=False)) - self.profile_

    def _profiles(self, values: Floats) -> Floats:
        if self.log and (values <= 0).any():
            raise ValueError("X has values <= 0, which have no log. Mask them, or set log=False.")
        return transform_scans(
            values, log=self.log, centring="global" if self.centre_scans else "none"
        )


class OutcomePattern(RegressorMixin, _RegressionPattern):
    """The pattern of (scans, voxels or regions) that predicts a number.

    `components` is "ridge", which shrinks all PCs by a `penalty_` that is chosen by leaving each
    person out, or one of SSM's rules, or a list of PC numbers from 1.
    """

    def __init__(
        self, components: RegressionRule = "ridge", *, log: bool = True, centre_scans: bool = True
    ) -> None:
        self.components = components
        self.log = log
        self.centre_scans = centre_scans

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Scans with the same `groups` value are of one person."""
        self.intercept_ = self._fit(X, y, groups, within=False).intercept
        return self

    def predict(self, X: ArrayLike) -> Floats:
        return self._residuals(X) @ self.coef_ + self.intercept_


class TrendPattern(_RegressionPattern):
    """The pattern of (scans, voxels or regions) that rises within people over time.

    `components` is as in `OutcomePattern`, and applies to the differences within people.
    """

    def __init__(
        self,
        components: RegressionRule = "variance",
        *,
        log: bool = True,
        centre_scans: bool = True,
    ) -> None:
        self.components = components
        self.log = log
        self.centre_scans = centre_scans

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike) -> Self:
        """`y` is each scan's time or the number of its visit, and `groups` its person."""
        if len(np.unique(np.asarray(groups))) == len(np.asarray(groups)):
            raise ValueError("A trend needs two or more scans of a person, and `groups` has none.")
        self._fit(X, y, groups, within=True)
        return self
