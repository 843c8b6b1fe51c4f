"""Scoring each fold with all that was learnt without it."""

from collections.abc import Iterator, Sequence

import numpy as np

from bidsssm.estimators.types import CannotFitError, Ints, Procedure, SharesFolds
from bidsssm.validation.targets import HeldOut, Target
from bidsssm.validation.task import Task

QUICK_FOLDS = 5  # of each validation that a permutation or a resample repeats


def fold_procedures(task: Task, fold: Ints) -> Iterator[tuple[Procedure, Ints, Ints]]:
    """Each fold's procedure, training rows and test rows.

    Folds that see the same rows share one procedure, and so can share its work.
    """
    strata = task.target.strata
    procedure = None
    for train, test in task.target.fold_rows(fold):
        if len(np.unique(strata[train])) < len(np.unique(strata[task.target.fitted])):
            raise CannotFitError("a fold holds the whole of one group")
        fold_task = task.on(train)
        if procedure is None or fold_task is not task:
            procedure = fold_task.learner(fold_task)
            if isinstance(procedure, SharesFolds):
                procedure = procedure.on_split(fold)
        yield procedure, train, test


def one_repeat(task: Task, fold: Ints, *, scores_only: bool = False) -> HeldOut:
    """Results (1, n, ...) of the split `fold` (n,)."""
    held_out: HeldOut = {}
    for procedure, train, test in fold_procedures(task, fold):
        scores = procedure(task.target.values, train, test)
        results = {"score": scores.test} if scores_only else task.target.fold_results(scores, train)
        if scores.published is not None and not scores_only:
            results["published"] = scores.published
        for name, part in results.items():
            if name not in held_out:
                held_out[name] = np.empty((1, len(fold), *part.shape[1:]), part.dtype)
            held_out[name][0, test] = part
    return held_out


def joined_repeats(repeats: Sequence[HeldOut], folds: Ints, target: Target) -> HeldOut:
    stacked = {name: np.concatenate([repeat[name] for repeat in repeats]) for name in repeats[0]}
    return target.finished(stacked, folds)


def cross_validate(task: Task, folds: Ints) -> HeldOut:
    """Results (repeats, n, ...) of the splits `folds` (repeats, n)."""
    return joined_repeats([one_repeat(task, fold) for fold in folds], folds, task.target)


def held_out_metric(held_out: HeldOut, target: Target) -> float:
    return float(target.metric(held_out["score"], target.values).mean())
