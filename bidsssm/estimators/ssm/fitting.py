"""The Scaled Subprofile Model on a Gram matrix: one fit, a fold, or a resample."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from bidsssm.estimators.arrays import Floats, Ints
from bidsssm.estimators.errors import CannotFitError
from bidsssm.estimators.folds import FoldScores
from bidsssm.estimators.gram import Components, principal_components
from bidsssm.estimators.ssm.component_rules import (
    LEADING,
    VARIANCE_SHARE,
    Combination,
    Rule,
    combine_components,
)

PcaGroup: TypeAlias = Literal["both", "case", "control"]

_DECOMPOSED_WHOLE = 200


@dataclass(frozen=True)
class SsmFit:
    rows: Ints  # the scans that were centred and decomposed
    components: Components
    combination: Combination

    @property
    def scores(self) -> Floats:
        """(P, n) scores of every scan, for each set of labels."""
        weights = self.combination.weights
        return weights @ self.components.scores[:, : weights.shape[1]].T

    @property
    def coefficients(self) -> Floats:
        """(n,) vector c of the first set of labels, whose unit-length pattern is c @ X."""
        weights = self.combination.weights[0]
        per_draw = self.components.loadings[:, : len(weights)] @ weights
        return np.bincount(self.rows, per_draw, len(self.components.scores)).astype(float)


@dataclass(frozen=True)
class Ssm:
    """Centring, PCA and the choice of components, for the scans behind one Gram matrix."""

    gram: Floats
    rule: Rule = "variance"
    pca_on: PcaGroup = "both"

    @cached_property
    def _leading(self) -> int | None:
        """In a large cohort, how many components a fit should need. Only speed depends on it."""
        if len(self.gram) <= _DECOMPOSED_WHOLE or self.rule in ("scree", "shrinkage"):
            return None
        whole = principal_components(self.gram, np.arange(len(self.gram)))
        half = int(np.searchsorted(whole.eigenvalues.cumsum(), VARIANCE_SHARE * whole.total))
        return max(half + LEADING, 0 if isinstance(self.rule, str) else max(self.rule))

    def fit(self, labels: Ints, train: Ints) -> SsmFit:
        """`labels` is (n,), or (P, n) when the PCA is of both groups. 1 marks a case."""
        case = np.atleast_2d(labels)[:, train] == 1
        rows = train if self.pca_on == "both" else train[case[0] == (self.pca_on == "case")]
        components = principal_components(self.gram, rows, self._leading)
        if self._leading and components.eigenvalues.sum() < VARIANCE_SHARE * components.total:
            components = principal_components(self.gram, rows)
        if not len(components.eigenvalues):
            raise CannotFitError("the scans do not differ from one another")
        scores = components.scores[train]
        combination = combine_components(
            components.eigenvalues, scores, case, self.rule, components.total
        )
        return SsmFit(rows, components, combination)

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        scores = self.fit(labels, train).scores[0]
        return FoldScores(scores[train], scores[test])

    def permuted(self, labels: Ints, train: Ints, test: Ints) -> Floats:
        """(P, len(test)) scores for P sets of labels, which share the PCA where they can."""
        if self.pca_on != "both":
            return np.array([self(one, train, test).test for one in labels])
        fit = self.fit(labels, train)
        weights = fit.combination.weights
        return weights @ fit.components.scores[test, : weights.shape[1]].T


def single_component(gram: Floats, train: Ints, number: int, like: Floats | None) -> SsmFit:
    """PC `number` of one group alone, where no second group gives it a direction.

    Its sign makes its scores agree with `like`, the (n,) scores of an earlier fit.
    """
    components = principal_components(gram, train)
    if number > len(components.eigenvalues):
        raise CannotFitError(
            f"components names PC{number}, but a fit has only {len(components.eigenvalues)}"
        )
    agrees = like is None or like[train] @ components.scores[train, number - 1] >= 0
    weights = np.zeros((1, number))
    weights[0, -1] = 1 if agrees else -1
    never = np.zeros(1, dtype=bool)
    return SsmFit(train, components, Combination(weights, never, never))
