"""The one cross-validation and the one permutation test."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from bidsssm.analyses.settings import Context, Validated
from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.model import Discrimination
from bidsssm.core.result import SharedSplit
from bidsssm.estimators.arrays import AnyArray, Bools, Floats, Ints
from bidsssm.estimators.folds import Procedure, leave_one_out, splits, stratified_folds
from bidsssm.estimators.resampling import permuted_labels
from bidsssm.estimators.roc import auc, youden_cutoff

SIGNIFICANCE = 0.05
MOST_LEFT_OUT_SINGLY = 100
SHARED_FOLDS = SHARED_REPEATS = 10

# (scores, is a case) -> slope and intercept of the log-odds under equal priors
Calibration = Callable[[Floats, Bools], tuple[float, float]]


@dataclass(frozen=True)
class Design:
    """All scans of the derivation's participants. Only the `fitted` ones train and count.

    The others are further sessions. They are scored by the fold that leaves their owner out.
    """

    rows: Ints  # in the cohort
    labels: Ints
    participants: AnyArray
    fitted: Bools

    @classmethod
    def of(cls, cohort: Cohort) -> Self:
        rows = np.flatnonzero(cohort.familiar)
        return cls(rows, cohort.labels[rows], cohort.participants[rows], cohort.deriving[rows])

    @property
    def train(self) -> Ints:
        return np.flatnonzero(self.fitted)

    @property
    def case(self) -> Bools:
        return self.labels[self.fitted] == 1

    def split(self, n_folds: int | None, repeats: int, seed: int) -> Ints:
        """(repeats, n) folds. With no number given, small cohorts leave one participant out."""
        people = self.participants[self.fitted]
        if n_folds is None and len(set(people)) <= MOST_LEFT_OUT_SINGLY:
            return leave_one_out(self.participants)
        folds = stratified_folds(self.labels[self.fitted], people, n_folds or 10, repeats, seed)
        first_scan = np.unique(people, return_index=True)[1]
        return folds[:, first_scan[np.unique(self.participants, return_inverse=True)[1]]]

    def fold_rows(self, fold: Ints) -> list[tuple[Ints, Ints]]:
        return [(train[self.fitted[train]], test) for train, test in splits(fold)]

    def leaves_one_out(self, folds: Ints) -> bool:
        return bool(folds.max() + 1 == len(set(self.participants)))

    def describe(self, folds: Ints) -> str:
        if self.leaves_one_out(folds):
            return "leave-one-participant-out cross-validation"
        times = f"{len(folds)} × " * (len(folds) > 1)
        return f"{times}{folds.max() + 1}-fold stratified cross-validation"

    def fold_notes(self, folds: Ints, settings: Validated) -> list[str]:
        asked = settings.folds
        if len(folds) < settings.repeats:
            return ["`repeats` has no effect on leaving one out. Set `folds` too."]
        if asked is None or folds.max() + 1 >= asked:
            return []
        return [
            f"The smallest group is too small for {asked} folds, so validation used "
            f"{folds.max() + 1}."
        ]


class HeldOut(NamedTuple):
    """Each is (repeats, n) over the design's rows."""

    scores: Floats
    called: Bools
    probability: Floats | None = None


def prior_shift(prevalence: float | None) -> float:
    return 0.0 if prevalence is None else float(logit(prevalence))


def cross_validate(
    procedure: Procedure,
    design: Design,
    folds: Ints,
    calibration: Calibration | None = None,
    prevalence: float | None = None,
) -> HeldOut:
    """Score each fold, and call it at a cut-off and a calibration learnt without it."""
    scores, log_odds = np.empty((2, *folds.shape))
    called = np.empty(folds.shape, dtype=bool)
    for repeat, fold in enumerate(folds):
        for train, test in design.fold_rows(fold):
            said, case = procedure(design.labels, train, test), design.labels[train] == 1
            scores[repeat, test] = said.test
            called[repeat, test] = said.test > youden_cutoff(said.train, case)
            if calibration:
                slope, intercept = calibration(said.train, case)
                log_odds[repeat, test] = slope * said.test + intercept + prior_shift(prevalence)
    return HeldOut(scores, called, expit(log_odds) if calibration else None)


def held_out_auc(scores: Floats, design: Design) -> float:
    return float(auc(scores[:, design.fitted], design.case).mean())


def permuted_designs(
    design: Design, count: int, seed: int, within: Ints | None = None
) -> list[Design]:
    fitted = design.fitted
    labels = np.tile(design.labels, (count, 1))
    labels[:, fitted] = permuted_labels(
        design.labels[fitted], design.participants[fitted], count, seed, within
    )
    return [replace(design, labels=permuted) for permuted in labels]


def null_aucs(procedure: Procedure, design: Design, settings: Validated, seed: int) -> Floats:
    """Held-out AUCs of the whole procedure under permutations of the labels.

    With one repeat the folds stay fixed, so that a procedure with a `permuted` method can score
    all permutations of a fold at once; labels then move only inside their fold, which keeps the
    folds stratified. With several repeats, each permutation gets its own folds.
    """
    folds, fitted = design.split(settings.folds, settings.repeats, seed), design.fitted
    fixed = len(folds) == 1
    within = folds[0, fitted] if fixed and not design.leaves_one_out(folds) else None
    nulls = permuted_designs(design, settings.permutations, seed, within)
    if fixed and nulls and hasattr(procedure, "permuted"):
        labels = np.array([null.labels for null in nulls])
        scores = np.empty(labels.shape)
        for train, test in design.fold_rows(folds[0]):
            scores[:, test] = procedure.permuted(labels, train, test)
        return auc(scores[:, fitted], labels[:, fitted] == 1)
    aucs = []
    for null in nulls:
        own = folds if fixed else null.split(settings.folds, settings.repeats, seed)
        aucs.append(held_out_auc(cross_validate(procedure, null, own).scores, null))
    return np.array(aucs)


def permutation_p(observed: float, null: Floats) -> float | None:
    return float((1 + (null >= observed - 1e-12).sum()) / (1 + len(null))) if len(null) else None


def is_significant(p: float | None) -> bool:
    return p is not None and p <= SIGNIFICANCE


def beats_chance(held_out: Discrimination, permutations: int) -> bool:
    """By the permutations if there are enough of them to reach 5%, else by the interval."""
    if is_significant(1 / (permutations + 1)):
        return is_significant(held_out.permutation_p)
    return round(held_out.auc_interval[0], 2) > 0.5  # as the report prints it


@dataclass(frozen=True)
class Validation:
    held_out: HeldOut
    folds: Ints
    words: str
    notes: list[str] = field(default_factory=list)
    null: Floats = field(default_factory=lambda: np.zeros(0))
    p: float | None = None
    shared: SharedSplit | None = None
    cutoff_name: str = "Youden's cut-off"

    @property
    def significant(self) -> bool:
        return is_significant(self.p)


def validate(
    procedure: Procedure,
    design: Design,
    settings: Validated,
    cohort: Cohort,
    context: Context,
    learnt: str,
    calibration: Calibration | None = None,
    prevalence: float | None = None,
) -> Validation:
    """Cross-validate, permute and, in a study of several analyses, run their shared split."""
    folds = design.split(settings.folds, settings.repeats, context.seed)
    held_out = cross_validate(procedure, design, folds, calibration, prevalence)
    null = null_aucs(procedure, design, settings, context.seed)
    shared = None
    if context.compared:
        common = design.split(SHARED_FOLDS, SHARED_REPEATS, context.seed)
        same = (
            held_out if np.array_equal(common, folds) else cross_validate(procedure, design, common)
        )
        shared = SharedSplit(
            tuple(scan_names(cohort.scans[cohort.deriving])),
            design.participants[design.fitted],
            design.labels[design.fitted],
            cohort.groups[1],
            same.scores[:, design.fitted],
            same.called[:, design.fitted],
        )
    return Validation(
        held_out,
        folds,
        f"{design.describe(folds)}, with {learnt} and Youden's cut-off all learnt inside each fold",
        design.fold_notes(folds, settings),
        null,
        permutation_p(held_out_auc(held_out.scores, design), null),
        shared,
    )
