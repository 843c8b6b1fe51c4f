"""Each kind of learner with the filter after it, whose strength is chosen in the training rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bidsssm.estimators.discriminant.tuning import Discriminant
from bidsssm.estimators.outcome.fitting import Regression
from bidsssm.estimators.resampling import block_means, crossed, splits, stratified_folds
from bidsssm.estimators.robust.scanner_filter import (
    STRENGTHS,
    Candidates,
    RobustFit,
    ScannerFilter,
    candidates_of,
    strongest_keeping,
)
from bidsssm.estimators.ssm.fitting import Ssm
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, FoldScores, Ints

_INNER_FOLDS = 4


class RobustProcedure(ABC):
    @abstractmethod
    def fit(self, labels: AnyArray, train: Ints) -> RobustFit: ...

    def __call__(self, labels: AnyArray, train: Ints, test: Ints) -> FoldScores:
        fit = self.fit(labels, train)
        return FoldScores(fit.train_scores, fit.scores[test], fit.published[test])


def fit_at(
    position: int, candidates: Candidates, weights: Floats, train_scores: Floats
) -> RobustFit:
    """Of one pattern (k,). `train_scores` (J, m) has a row for each strength."""
    return RobustFit(
        strength=STRENGTHS[position],
        source=weights * candidates.scales[position, 0],
        scores=candidates.scores[position, 0],
        train_scores=train_scores[position],
        published=candidates.scores[0, 0],
    )


def _in_sample_fit(candidates: Candidates, weights: Floats, labels: Ints, train: Ints) -> RobustFit:
    in_sample = candidates.scores[..., train]
    (position,) = strongest_keeping(in_sample, labels[np.newaxis, train])
    return fit_at(position, candidates, weights, in_sample[:, 0])


@dataclass(frozen=True)
class RobustPattern(RobustProcedure):
    """For a learner with so little freedom that its own training rows can judge the strength."""

    rows: Floats
    scanner: ScannerFilter
    learn: Callable[[Ints, Ints], Floats]  # the weights (k,), from labels and training rows

    def fit(self, labels: Ints, train: Ints) -> RobustFit:
        weights = self.learn(labels, train)
        candidates = candidates_of(self.scanner, self.rows, weights[np.newaxis], train, train)
        return _in_sample_fit(candidates, weights, labels, train)


@dataclass(frozen=True)
class RobustSsm(RobustProcedure):
    """As `RobustPattern`, but permutations share the PCA."""

    ssm: Ssm
    scanner: ScannerFilter

    def _candidates(self, labels: Ints, train: Ints) -> tuple[Candidates, Floats]:
        fit = self.ssm.fit(labels, train)
        patterns = fit.patterns
        return candidates_of(self.scanner, self.ssm.rows, patterns, fit.rows, train), patterns

    def fit(self, labels: Ints, train: Ints) -> RobustFit:
        candidates, patterns = self._candidates(labels, train)
        return _in_sample_fit(candidates, patterns[0], labels, train)

    def permuted(self, labels: Ints, train: Ints, test: Ints) -> Floats:
        if self.ssm.pca_on != "both":
            return np.array([self(labelling, train, test).test for labelling in labels])
        candidates, _ = self._candidates(labels, train)
        positions = strongest_keeping(candidates.scores[..., train], labels[:, train])
        return candidates.chosen(positions)[:, test]


@dataclass(frozen=True)
class RobustDiscriminant(RobustProcedure):
    """A classifier separates its own training rows at any strength, so its inner folds judge."""

    classifier: Discriminant
    scanner: ScannerFilter

    def fit(self, labels: Ints, train: Ints) -> RobustFit:
        rows = self.classifier.rows
        fit = self.classifier.fit(labels, train)
        training = rows[train]
        held_out = np.empty((len(STRENGTHS), 1, len(train)))
        for inner in fit.inner_patterns:
            weights = inner.weights[np.newaxis]
            scores, _ = candidates_of(self.scanner, training, weights, inner.fitted, inner.fitted)
            held_out[..., inner.left_out] = scores[..., inner.left_out]
        (position,) = strongest_keeping(held_out, labels[np.newaxis, train])
        candidates = candidates_of(self.scanner, rows, fit.weights[np.newaxis], train, train)
        return fit_at(position, candidates, fit.weights, held_out[:, 0])


@dataclass(frozen=True)
class RobustRegression(RobustProcedure):
    """The strength is judged by the predictions of inner folds. Scores are predictions."""

    regression: Regression
    scanner: ScannerFilter
    seed: int = 0

    def fit(self, values: Floats, train: Ints) -> RobustFit:
        (position,) = self._positions(values[np.newaxis], train)
        predictions, patterns, terms = self._predictions(values[np.newaxis], train)
        fit = fit_at(position, predictions, patterns[0], predictions.scores[:, 0, train])
        return fit._replace(known_terms=tuple(terms[position, 0].tolist()))

    def permuted(self, values: Floats, train: Ints, test: Ints) -> Floats:
        predictions, _, _ = self._predictions(values, train)
        return predictions.chosen(self._positions(values, train))[:, test]

    def _predictions(self, values: Floats, train: Ints) -> tuple[Candidates, Floats, Floats]:
        """Also gives the patterns (P, k), and the known columns' coefficients (J, P, 1 + q)."""
        regression = self.regression
        patterns = regression.fit(values, train).patterns
        scores, scales = candidates_of(self.scanner, regression.rows, patterns, train, train)
        known = regression.known_columns()
        # A trend is learnt from changes alone, and says nothing of the time itself.
        wanted = values[:, train] if regression.units is None else 0
        terms = (wanted - scores[..., train]) @ np.linalg.pinv(known[train]).T
        return Candidates(scores + terms @ known.T, scales), patterns, terms

    def _positions(self, values: Floats, train: Ints) -> Ints:
        people = self.regression.participants[train]
        (fold,) = stratified_folds(np.zeros_like(train), people, _INNER_FOLDS, 1, self.seed)
        held_out = np.empty((len(STRENGTHS), len(values), len(train)))
        try:
            for fitted, left_out in splits(fold):
                predictions, _, _ = self._predictions(values, train[fitted])
                scores = predictions.scores
                # The mean of a fold's training rows goes against that of its test rows.
                scores = scores - scores[..., train[fitted]].mean(axis=-1, keepdims=True)
                held_out[..., left_out] = scores[..., train[left_out]]
        except CannotFitError:  # too few people to tell whether a filter does harm
            return np.zeros(len(values), dtype=int)
        truth = values[:, train].astype(float)
        return strongest_keeping(
            self._unexplained(held_out, train), self._unexplained(truth, train)
        )

    def _unexplained(self, values: Floats, train: Ints) -> Floats:
        """(..., m) less each person's mean in a trend, and else less what covariates explain."""
        units = self.regression.units
        if units is not None:
            columns = values.reshape(-1, len(train)).T
            return values - block_means(columns, crossed(units[train])).T.reshape(values.shape)
        known = self.regression.known_columns()[train]
        return values - values @ np.linalg.pinv(known).T @ known.T
