"""Differential diagnosis: a pattern for each disease, and a second stage on their scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bidsssm.estimators.discriminant.second_stage import fit_second_stage
from bidsssm.estimators.types import CannotFitError, Floats, FoldScores, Ints, Procedure

# Two folds are set aside at a time, and a first stage splits what remains to tune itself.
FEWEST_FOLDS = 4


@dataclass(frozen=True)
class TwoStages:
    """A `Procedure` that gives each disease's expression score, and then each class's probability.

    Labels are 0 for controls and j for the disease of `procedures[j - 1]`, which is trained on that
    disease and the controls alone. The second stage that judges fold a learns from each other
    fold b, scored by patterns that saw neither a nor b. Those serve (b, a) too, which halves the
    cost. The paper cross-validates its second stage on scores whose patterns had seen its test
    scans.
    """

    procedures: Sequence[Procedure]
    prevalence: Floats | None = None
    fold: Ints | None = None
    by_svm: bool = False
    _without: dict[frozenset[int], Floats] = field(default_factory=dict)

    def on_split(self, fold: Ints) -> Procedure:
        return TwoStages(self.procedures, self.prevalence, fold, self.by_svm)

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        fold = self.fold
        assert fold is not None
        spread = min(len(np.unique(fold[labels == k])) for k in range(len(self.procedures) + 1))
        if spread < FEWEST_FOLDS:
            raise CannotFitError(
                f"Every class must appear in at least {FEWEST_FOLDS} folds, but one is in {spread}."
            )
        seen = np.empty((len(labels), len(self.procedures)))
        for other in np.unique(fold[train]):
            pair = frozenset((fold[test[0]], other))
            if pair not in self._without:
                out = np.isin(fold, list(pair))
                self._without[pair] = np.empty_like(seen)
                self._without[pair][out], _ = self._expression(
                    labels, train[~out[train]], np.flatnonzero(out)
                )
            seen[fold == other] = self._without[pair][fold == other]
        stage = fit_second_stage(seen[train], labels[train], self.prevalence, by_svm=self.by_svm)
        scores, published = self._expression(labels, train, test)
        return FoldScores(seen[train], np.hstack([scores, stage.probabilities(scores)]), published)

    def _expression(self, labels: Ints, train: Ints, test: Ints) -> tuple[Floats, Floats | None]:
        """(len(test), d) scores on the pattern of each of the d diseases, and any published."""
        by_disease = []
        for disease, procedure in enumerate(self.procedures, start=1):
            rows = train[np.isin(labels[train], (0, disease))]
            by_disease.append(procedure((labels == disease).astype(np.int64), rows, test))
        published = [scores.published for scores in by_disease if scores.published is not None]
        robust = np.column_stack([scores.test for scores in by_disease])
        return robust, np.column_stack(published) if published else None
