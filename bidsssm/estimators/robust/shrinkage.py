"""The shrinkage discriminant that knows what scanners change: (S + l I + l s N'N)^-1 d.

S is the covariance within the groups, and d the difference of their means. Its direction is that
of a ridge regression of the labels on the rows times the filter's square root.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bidsssm.estimators.gram import Components, principal_components
from bidsssm.estimators.outcome.fitting import held_out_residuals
from bidsssm.estimators.resampling import block_means, crossed
from bidsssm.estimators.robust.procedures import RobustProcedure, RobustSsm
from bidsssm.estimators.robust.scanner_filter import RobustFit, ScannerFilter, scale_to, separation
from bidsssm.estimators.ssm.fitting import Ssm
from bidsssm.estimators.types import AnyArray, Floats, Ints

# It finds a disease among what the filter leaves, so it never needs a weak one.
_STRENGTHS = (30, 10)
_PENALTIES = np.array([1, 0.3, 0.1])  # l, as multiples of the largest eigenvalue
_KEPT_SEPARATION = 0.95


@dataclass(frozen=True)
class _RootFilter:
    axes: Floats
    factors: Floats

    def times(self, vectors: Floats, power: int = 1) -> Floats:
        return vectors + (vectors @ self.axes.T * (self.factors**power - 1)) @ self.axes


@dataclass(frozen=True)
class TunedShrinkage(RobustProcedure):
    """Both constants are the steadiest that keep nearly the best held-out separation."""

    ssm: Ssm  # which gives the published pattern
    scanner: ScannerFilter
    families: AnyArray

    @cached_property
    def _roots(self) -> list[tuple[_RootFilter, Floats]]:
        """Each strength's root, and the rows under it."""
        roots = [_RootFilter(*self.scanner.square_root(strength)) for strength in _STRENGTHS]
        return [(root, root.times(self.ssm.rows)) for root in roots]

    def fit(self, labels: Ints, train: Ints) -> RobustFit:
        (position,), (weights,), (scores,) = self._tuned(labels[np.newaxis], train)
        published = self.ssm.fit(labels, train).scores[0]
        scale = scale_to(published[train], scores[train])
        root, _ = self._roots[position]
        return RobustFit(
            strength=_STRENGTHS[position],
            source=scale * root.times(weights, -1),
            scores=scale * scores,
            train_scores=scale * scores[train],
            published=published,
        )

    def permuted(self, labels: Ints, train: Ints, test: Ints) -> Floats:
        _, _, scores = self._tuned(labels, train)
        published = self.ssm.fit(labels, train).scores
        return scale_to(published[:, train], scores[:, train])[:, np.newaxis] * scores[:, test]

    def _tuned(self, labels: Ints, train: Ints) -> tuple[Ints, Floats, Floats]:
        """For labels (P, n): the strengths' positions, weights under their roots, and scores."""
        families = crossed(self.families[train])
        paths = [_ridge_path(rows, labels, train, families) for _, rows in self._roots]
        # The candidates run from the steadiest to the boldest: by penalty, and then by strength.
        separations = np.stack([path.separations for path in paths], axis=1).reshape(
            -1, len(labels)
        )
        best = separations.max(axis=0)
        is_good = separations >= best - (1 - _KEPT_SEPARATION) * np.abs(best)
        penalties, strengths = np.divmod(is_good.argmax(axis=0), len(paths))
        weights = np.empty((len(labels), self.ssm.rows.shape[1]))
        scores = np.empty(labels.shape)
        for position, path in enumerate(paths):
            at = np.flatnonzero(strengths == position)
            coefficients = path.coefficients[penalties[at], at]
            weights[at] = coefficients @ path.components.axes.T
            scores[at] = coefficients @ path.components.scores.T
        return strengths, weights, scores / self.scanner.contrasts(self.ssm.rows)


class _RidgePath(NamedTuple):
    components: Components
    coefficients: Floats  # (L, P, r) of the components, under each penalty
    separations: Floats  # (L, P) when each family is left out


def _ridge_path(rows: Floats, labels: Ints, train: Ints, families: Ints) -> _RidgePath:
    components = principal_components(rows, train)
    eigenvalues = components.eigenvalues
    lengths = np.sqrt(eigenvalues)
    directions = components.scores[train] / lengths
    kept = eigenvalues / np.add.outer(_PENALTIES * eigenvalues[0], eigenvalues)
    truth = labels[:, train].T.astype(float)
    constant = np.full((len(train), 1), len(train) ** -0.5)
    sizes = np.bincount(families)[families, np.newaxis]
    # The mean label of the others goes against a family's own, and is no part of a score.
    others = (truth.sum(axis=0) - sizes * block_means(truth, families)) / (len(train) - sizes)
    held_out = np.repeat((truth - others)[np.newaxis], len(kept), axis=0)
    for penalties, at, residuals in held_out_residuals(truth, directions, kept, constant, families):
        held_out[np.ix_(penalties, at)] -= residuals
    coefficients = truth.T @ directions * (kept / lengths)[:, np.newaxis]
    return _RidgePath(components, coefficients, separation(held_out.mT, truth.T))


def robust_ssm(ssm: Ssm, scanner: ScannerFilter, families: AnyArray) -> RobustProcedure:
    if ssm.rule == "shrinkage" and ssm.pca_on == "both":
        return TunedShrinkage(ssm, scanner, families)
    return RobustSsm(ssm, scanner)
