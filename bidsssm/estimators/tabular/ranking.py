"""Features ranked by Student's t and added one at a time to an SVM."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from bidsssm.estimators.resampling import splits, thinned
from bidsssm.estimators.solvers.incremental_svm import incremental_svm
from bidsssm.estimators.tabular.models import (
    LinearFit,
    RadialFit,
    Scaling,
    inner_splits,
    learn_scaling,
    require_variation,
    training_labels,
)
from bidsssm.estimators.types import AnyArray, Floats, FoldScores, Ints, NotConvergedError

Kernel: TypeAlias = Literal["rbf", "linear"]

_TOLERANCE = 1e-5
# An SVM's cost grows with the square of its rows. The ranking always sees all of them.
MOST_TUNED_ON = 300
MOST_FITTED = 2000


@dataclass(frozen=True)
class RankedFit:
    """A model learnt from m training rows, after trying 1 to k features."""

    model: RadialFit | LinearFit  # its columns are the best ones, in rank order
    ranking: Ints  # every usable column, best first
    inner_errors: Floats  # (k,) out of fold, with the ranking repeated in each fold
    inner_scores: Floats  # (m,) out of fold, with the chosen number of features


@dataclass(frozen=True)
class PaperProtocol:
    """Optimistic: the rows that are scored also ranked the features and chose their number."""

    ranking: Ints
    errors: Floats  # (k,) mean over repeats
    n_features: int
    scores: Floats  # (repeats, m); above zero is a case


@dataclass(frozen=True)
class RankedSelection:
    """The ranked SVM on one table. Calling it is a `Procedure`.

    `features` is (n, p) with NaN for missing cells, and `participants` is (n,). Labels are 1 for
    cases and 0 for controls. The RBF kernel is exp(-|z - z'|^2 / (2 sigma^2)) on standardised
    features. Each group carries half of the total `cost`, so zero is the equal-prior boundary.
    A solver that stops short raises NotConvergedError.
    """

    features: Floats
    participants: AnyArray
    kernel: Kernel = "rbf"
    sigma: float = 3.0
    cost: float = 1.0
    max_features: int = 15
    n_inner_folds: int = 5
    seed: int = 0
    ranks_once: bool = False  # and takes the most accurate number of features, as the paper does

    def __post_init__(self) -> None:
        if self.kernel not in ("rbf", "linear"):
            raise ValueError(f"kernel must be 'rbf' or 'linear', not {self.kernel!r}.")
        for name, value, floor in (
            ("sigma", self.sigma, 0),
            ("cost", self.cost, 0),
            ("max_features", self.max_features, 0),
            ("n_inner_folds", self.n_inner_folds, 1),
        ):
            if not floor < value < np.inf:
                raise ValueError(f"{name} must exceed {floor}, not {value}.")

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        fit = self.fit(labels, train)
        return FoldScores(fit.inner_scores, fit.model.decision(self.features[test]))

    def fit(self, labels: Ints, train: Ints, size: int | None = None) -> RankedFit:
        """Choose the number of features in the inner loop, and fit the rows `train`.

        The choice is the lowest balanced error, and the fewest features among ties. Unlike the
        paper, each inner fold ranks the features afresh, and the groups count equally. A
        `size` that is given overrules the choice.
        """
        table = self.features[train]
        known = training_labels(labels, train)
        require_variation(table)
        ranked = rank_features(table, known)
        held_out = np.empty((min(self.max_features, len(ranked.columns)), len(train)))
        people = self.participants[train]
        fold = np.empty(len(train), dtype=int)
        inner = inner_splits(known, people, self.n_inner_folds, self.seed)
        for number, (fitted, left_out) in enumerate(inner):
            fold[left_out] = number
            scaling = rank_features(table[fitted], known[fitted])
            held_out[:, left_out] = self._curve(
                scaling, table[fitted], known[fitted], table[left_out], len(held_out)
            )
        errors = _balanced_error(held_out, known)
        if size is None and self.ranks_once:
            size = self.paper_protocol(labels, train, fold[np.newaxis]).n_features
        size = size or _fewest(errors)
        model = self._model(ranked.subset(np.arange(size)), table, known)
        return RankedFit(model, ranked.columns, errors, held_out[size - 1])

    def paper_protocol(self, labels: Ints, rows: Ints, folds: Ints) -> PaperProtocol:
        """Rank on all m `rows`, validate each size on `folds` (repeats, m), and keep the best."""
        table = self.features[rows]
        known = training_labels(labels, rows)
        require_variation(table)
        ranking = rank_features(table, known).columns
        table = table[:, ranking[: self.max_features]]
        scores = np.empty((len(folds), table.shape[1], len(rows)))
        for repeat, fold in zip(scores, folds, strict=True):
            for fitted, left_out in splits(fold):
                seen = table[fitted]
                groups = training_labels(known, fitted)
                repeat[:, left_out] = self._curve(
                    learn_scaling(seen), seen, groups, table[left_out], len(repeat)
                )
        errors = _balanced_error(scores, known).mean(axis=0)
        if self.ranks_once:
            errors = ((scores > 0) != known).mean(axis=(0, 2))
        size = _fewest(errors)
        return PaperProtocol(ranking, errors, size, scores[:, size - 1])

    @property
    def _gamma(self) -> float:
        return 0.5 / self.sigma**2 if self.kernel == "rbf" else 0.0

    def _curve(
        self, scaling: Scaling, table: Floats, known: Ints, unseen: Floats, most: int
    ) -> Floats:
        """Decisions (most, len(unseen)). A fold that runs out of columns repeats its last fit."""
        usable = min(most, len(scaling.columns))
        if not usable:
            return np.zeros((most, len(unseen)))
        some = thinned(np.arange(len(table)), known, MOST_TUNED_ON)
        values = scaling.subset(np.arange(usable)).apply(np.vstack([table[some], unseen]))
        decisions, _, _ = self._solve(values, known[some], 1)
        return decisions[np.minimum(np.arange(most), usable - 1)]

    def _model(self, scaling: Scaling, table: Floats, known: Ints) -> RadialFit | LinearFit:
        some = thinned(np.arange(len(table)), known, MOST_FITTED)
        values = scaling.apply(table[some])
        known = known[some]
        # Sorted before solving, so that neither the order nor the weights tell of row order.
        order = np.lexsort((known, *values.T))
        values = values[order]
        _, dual, intercept = self._solve(values, known[order], values.shape[1])
        if self.kernel == "linear":
            return LinearFit(scaling, dual @ values, intercept)
        return RadialFit(scaling, values[dual != 0], dual[dual != 0], intercept, self._gamma)

    def _solve(self, values: Floats, known: Ints, first: int) -> tuple[Floats, Floats, float]:
        bounds = self.cost * len(known) / (2 * np.bincount(known)[known])
        decisions, dual, intercept, converged = incremental_svm(
            np.ascontiguousarray(values.T), 2.0 * known - 1, bounds, self._gamma, first, _TOLERANCE
        )
        if not converged:
            raise NotConvergedError("The SVM did not converge. A lower cost makes it easier.")
        return decisions, dual, intercept


def rank_features(features: Floats, labels: Ints) -> Scaling:
    """The usable columns of (m, p) by falling |t| of Student's test, after imputation.

    |t| rises with a column's correlation with the labels, which stays finite where t does not.
    """
    scaling = learn_scaling(features)
    covariance = np.abs((labels - labels.mean()) @ scaling.apply(features)) / len(labels)
    return scaling.subset(np.argsort(-covariance.round(12), kind="stable"))


def _balanced_error(scores: Floats, labels: Ints) -> Floats:
    """1 - (sensitivity + specificity) / 2 over the last axis, calling scores above zero cases."""
    is_wrong = (scores > 0) != labels
    weights = 0.5 / np.bincount(labels)[labels]
    return is_wrong @ weights


def _fewest(errors: Floats) -> int:
    """The fewest features with the lowest error, given the errors of 1, 2, ... features."""
    return int(np.argmax(errors <= errors.min() + 1e-12)) + 1
