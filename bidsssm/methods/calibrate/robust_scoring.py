"""Robust scoring of a pattern image, whose strength the local patients must decide."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bidsssm.core.cohort import Measurements
from bidsssm.derivation.scanner_changes import ScannerChanges
from bidsssm.estimators.robust.scanner_filter import STRENGTHS, scale_to, strongest_keeping
from bidsssm.estimators.types import Floats, FoldScores, Ints
from bidsssm.model.stages import LinearDecision, ProfileStage
from bidsssm.validation.folds import one_repeat
from bidsssm.validation.targets import Target
from bidsssm.validation.task import Task


@dataclass(frozen=True)
class _ChosenStrength:
    candidates: Floats  # (n, J) the scores under each strength

    def position(self, labels: Ints, train: Ints) -> Ints:
        """(P,) for labels (P, n)."""
        return strongest_keeping(self.candidates[train].T[:, np.newaxis], labels[:, train])

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        (position,) = self.position(labels[np.newaxis], train)
        return FoldScores(self.candidates[train, position], self.candidates[test, position])

    def permuted(self, labels: Ints, train: Ints, test: Ints) -> Floats:
        return self.candidates[test].T[self.position(labels, train)]


def _learner(task: Task) -> _ChosenStrength:
    return _ChosenStrength(task.rows)


class RobustImage(NamedTuple):
    pattern: LinearDecision
    scores: Floats  # of every scan; the target's are under a strength chosen without their family
    task: Task


def made_robust(
    pattern: LinearDecision,
    changes: ScannerChanges,
    stage: ProfileStage,
    data: Measurements,
    *,
    target: Target,
    fold: Ints,
) -> RobustImage:
    if target.within_person:
        changes = changes.without_contrast()
    # A contrast scales a scan's deviation from the local mean, whatever profile came with it.
    to_its_profile = pattern.profile - stage.typical
    by_strength = [
        changes.robust_weights(pattern.weights, strength).recentred(to_its_profile)
        for strength in STRENGTHS
    ]
    residuals = (stage(row) - pattern.profile for row in data.rows)
    candidates = np.array([[robust(residual) for robust in by_strength] for residual in residuals])
    training = candidates[target.rows[target.train]].T
    scales = scale_to(training[0], training)
    candidates *= scales
    task = Task(_learner, candidates[target.rows], target)
    (position,) = _learner(task).position(target.values[np.newaxis], target.train)
    scores = candidates[:, position].copy()
    scores[target.rows] = one_repeat(task, fold, scores_only=True)["score"][0]
    chosen = by_strength[position]
    scale = scales[position]
    robust = chosen.changed(weights=scale * chosen.weights, offset=scale * chosen.offset)
    return RobustImage(pattern.changed(robust=robust), scores, task)
