"""Discriminant patterns tuned in an inner loop."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from bidsssm.estimators.discriminant.paths import Classifier, Setting, fit_tall
from bidsssm.estimators.gram import transform_scans
from bidsssm.estimators.resampling import splits, stratified_folds, thinned
from bidsssm.estimators.statistics import auc
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, FoldScores, Ints

_NEGLIGIBLE = 1e-12
# The most rows that an inner fit sees, and that a final fit takes through their Gram matrix.
MOST_TUNED_ON = 200
_MOST_IN_A_KERNEL = 500


def normalise_scans(scans: Floats) -> Floats:
    """Subtract each row's mean and divide by its L2 norm; (n, p) in, float64 (n, p) out."""
    rows = np.asarray(scans)
    unusable = ~np.isfinite(rows).all(axis=1) | (rows.min(axis=1) == rows.max(axis=1))
    if unusable.any():
        raise ValueError(
            f"Rows {np.flatnonzero(unusable).tolist()} are constant over their "
            f"{rows.shape[1]} feature(s), or not finite, so they cannot be normalised."
        )
    return transform_scans(rows, log=False, unit_length=True)


class InnerPattern(NamedTuple):
    """That of one inner fold. Its rows are positions among the training rows."""

    fitted: Ints
    left_out: Ints
    weights: Floats  # (k,) of unit length, or zero


@dataclass(frozen=True)
class DiscriminantFit:
    """A pattern learnt from m training rows, on which cases score higher than controls.

    The classifier's own decision is `scale * score + intercept`.
    """

    weights: Floats  # (k,) of unit length
    scores: Floats  # (n,) of every scan, about the training mean; in-sample for training rows
    scale: float
    intercept: float
    setting: Setting
    inner_scores: Floats  # (m,) out of fold, under the chosen setting
    inner_patterns: tuple[InnerPattern, ...] = ()  # which gave those


@dataclass(frozen=True)
class Discriminant:
    """One classifier on one cohort. Calling it is a `Procedure`.

    `rows` (n, k) are the normalised scans or a compact form of them, and `participants` is (n,).
    Labels are 1 for cases and 0 for controls. A solver that stops short raises ArithmeticError.
    """

    rows: Floats
    participants: AnyArray
    classifier: Classifier
    n_inner_folds: int = 10
    seed: int = 0

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        fit = self.fit(labels, train)
        return FoldScores(fit.inner_scores, fit.scores[test])

    def fit(self, labels: Ints, train: Ints) -> DiscriminantFit:
        """Choose a setting in the inner loop, then fit it to the rows `train`, which may repeat.

        The choice is the highest AUC of the pooled inner out-of-fold expression scores, and the
        simplest setting among ties. The paper names no criterion; accuracy, or the AUC within
        folds of a few scans, would leave most settings tied.
        """
        signs, inner = self._inner_splits(labels, train)
        if not inner:
            raise CannotFitError(
                "Tuning needs cases and controls in every inner training set: "
                "one group has too few participants."
            )
        training = self.rows[train]
        candidates = list(product(*self.classifier.grid.values()))
        held_out = np.empty((len(train), len(candidates)))
        duals = []
        for fitted, left_out in inner:
            fitted = thinned(fitted, signs, MOST_TUNED_ON)
            cross = _centred_products(training, fitted)
            path = self.classifier.path(cross[fitted], signs[fitted], self.classifier.grid)
            decisions = cross @ path.coefficients
            lengths = _lengths(path.coefficients, decisions[fitted])
            lengths = np.where(lengths > 0, lengths, np.inf)
            held_out[left_out] = decisions[left_out] / lengths
            duals.append((fitted, left_out, path.coefficients / lengths))
        best = int(auc(held_out.T, signs > 0).argmax())
        patterns = tuple(
            InnerPattern(
                fitted, left_out, (dual[:, best] - dual[:, best].mean()) @ training[fitted]
            )
            for fitted, left_out, dual in duals
        )
        fit = self._fit_candidate(signs, train, candidates[best], held_out[:, best])
        return replace(fit, inner_patterns=patterns)

    def resample(self, labels: Ints, rows: Ints) -> Floats:
        """The pattern of a bootstrap sample, tuned afresh, as (k,) weights.

        Copies of a participant share an inner fold. A sample that drew too few participants of
        one group to be split takes the simplest setting.
        """
        _, inner = self._inner_splits(labels, rows)
        if inner:
            return self.fit(labels, rows).weights
        simplest = {name: values[0] for name, values in self.classifier.grid.items()}
        return self.refit(labels, rows, simplest)

    def refit(self, labels: Ints, train: Ints, setting: Setting) -> Floats:
        """The (k,) weights of a given setting."""
        candidate = tuple(setting[name] for name in self.classifier.grid)
        return self._fit_candidate(2.0 * labels[train] - 1, train, candidate, np.zeros(0)).weights

    def _inner_splits(self, labels: Ints, train: Ints) -> tuple[Floats, list[tuple[Ints, Ints]]]:
        """The rows' signs and their inner splits; no splits if one would lack a group."""
        known = labels[train]
        if set(known.tolist()) != {0, 1}:
            raise CannotFitError(
                f"Training labels must be 0 and 1, not {np.unique(known).tolist()}."
            )
        fold = stratified_folds(known, self.participants[train], self.n_inner_folds, 1, self.seed)
        usable = all(len(np.unique(fold[0, known == group])) > 1 for group in (0, 1))
        inner = list(splits(fold[0])) if usable else []
        return 2.0 * known - 1.0, inner

    def _fit_candidate(
        self, signs: Floats, train: Ints, candidate: tuple[float, ...], inner_scores: Floats
    ) -> DiscriminantFit:
        grid = {name: [value] for name, value in zip(self.classifier.grid, candidate, strict=True)}
        training = self.rows[train]
        mean = training.mean(axis=0)
        if len(training) > _MOST_IN_A_KERNEL:
            of_scans = self.classifier.weights(signs)
            weights, intercept, setting = fit_tall(training - mean, signs, of_scans, grid)
            scale = float(np.linalg.norm(weights))
        else:
            kernel = _centred_products(training, np.arange(len(train)))
            path = self.classifier.path(kernel, signs, grid)
            scale = float(_lengths(path.coefficients, kernel @ path.coefficients)[0])
            weights = path.coefficients[:, 0] @ (training - mean)
            intercept = float(path.intercepts[0])
            setting = path.settings[0]
        if scale == 0:
            raise CannotFitError("The two groups have the same mean, so no pattern separates them.")
        weights = weights / scale
        return DiscriminantFit(
            weights,
            (self.rows - mean) @ weights,
            scale,
            intercept,
            setting,
            inner_scores,
        )


def _centred_products(rows: Floats, train: Ints) -> Floats:
    """Inner products (n, m) of every row with the training rows, about the training mean."""
    training = rows[train]
    centred = rows - training.sum(axis=0) / len(training)
    cross = centred @ centred[train].T
    if not cross[train].trace() > _NEGLIGIBLE * np.vdot(training, training):
        raise CannotFitError("The training scans are all the same, or are not finite.")
    return cross


def _lengths(coefficients: Floats, decisions: Floats) -> Floats:
    """sqrt(c' K c) of each column, given K c; zero where the decisions are only rounding error."""
    squares = np.maximum(np.einsum("ij,ij->j", coefficients, decisions), 0.0)
    return np.sqrt(squares) * (np.abs(decisions).max(axis=0) > _NEGLIGIBLE)
