"""The one permutation test: of the whole procedure, with the true labels treated like the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self, cast

import numpy as np

from bidsssm.estimators.harmonisation import with_column_means
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Floats, Ints, Procedure, SharesFolds, SharesPermutations
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.folds import QUICK_FOLDS, fold_procedures, one_repeat
from bidsssm.validation.task import Task, fixed_task

SIGNIFICANCE = 0.05
MOST_PERMUTED = 600  # people; in a larger cohort, a model of one half is tested in the other
_PERMUTATIONS_AT_ONCE = 1000


@dataclass(frozen=True)
class PermutationTest:
    null: Floats  # the metric of each permutation that was run
    p: float
    tested: float  # the figure that p is of
    is_quick: bool  # its statistic was that of one repeat of fewer folds
    found: bool | None  # None if the permutations asked for were too few to reach significance
    is_split: bool = False  # one half made the model, and the other was permuted
    stopped_early: bool = False

    def wider(self, variance_ratio: float) -> Self:
        """Against a null distribution with so many times the variance."""
        if np.isnan(self.null).all():
            return self
        centre = np.nanmean(self.null)
        null = centre + np.sqrt(variance_ratio) * (self.null - centre)
        p = max(self.p, (1 + _as_good([null], self.tested)) / (1 + len(null)))
        return replace(self, null=null, p=p, found=self.found and p <= SIGNIFICANCE)


class PermutationPlan:
    """A test that stops early once it is settled (Besag and Clifford 1991)."""

    def __init__(
        self, name: str, task: Task, folds: Ints, *, count: int, seed: int, may_split: bool = False
    ) -> None:
        self.count = count
        self.is_split = may_split and count > 0 and task.target.people > MOST_PERMUTED
        if self.is_split:
            task = _second_half(task, seed)
        self.is_quick = self.is_split or not _can_share_fits(task)
        self.observed = math.nan
        self.loop: Loop[Floats] = Loop(name, np.asarray, [])
        if count and self.is_quick:
            quick = task.quick()
            self.observed = float(_quick_metric(quick)[0])
            self.loop = Loop(
                name,
                partial(_quick_metric, quick),
                list(task.target.orders(count, seed)),
                enough=partial(_is_settled, self.observed, count),
            )
        elif count:
            # A mean of repeats varies less than one repeat does, so the first one's folds will do.
            within = None if task.target.leaves_one_out(folds) else folds[0]
            orders = task.target.orders(count, seed, within)
            starts = range(0, count, _PERMUTATIONS_AT_ONCE)
            batches = [orders[start : start + _PERMUTATIONS_AT_ONCE] for start in starts]
            self.loop = Loop(
                name, partial(_shared_metrics, task, folds[0]), batches, may_fail=False
            )

    def finish(self, results: LoopResults, held_out: float) -> PermutationTest | None:
        """`held_out` is the figure that the validation reports."""
        batches = results.of(self.loop)
        if not batches:
            return None
        null = np.concatenate([[np.nan] if batch is None else batch for batch in batches])
        # One lucky split must not lend its p to a reported figure that chance often reaches.
        tested = min(self.observed, held_out) if self.is_quick else held_out
        as_good = _as_good(batches, tested)
        stopped_early = len(null) < self.count
        p = as_good / len(null) if stopped_early else (1 + as_good) / (1 + len(null))
        could_succeed = 1 / (1 + self.count) <= SIGNIFICANCE
        return PermutationTest(
            null=null,
            p=p,
            tested=tested,
            is_quick=self.is_quick,
            found=p <= SIGNIFICANCE if could_succeed else None,
            is_split=self.is_split,
            stopped_early=stopped_early,
        )


def _can_share_fits(task: Task) -> bool:
    """Whether the costly part of each fold's fit is the same under any labels."""
    target = task.target
    return (
        target.covariates is None
        and task.harmonising.fit(task.rows[:, :2], target, target.train) is None
        and isinstance(task.procedure(target.train), SharesPermutations)
    )


def _is_settled(observed: float, count: int, null: list[Floats | None]) -> bool:
    """With so many as good as the truth, the rest cannot bring p down to significance."""
    if not _as_good(null[-1:], observed):  # it is asked after each, so the count is as it was
        return False
    return _as_good(null, observed) >= max(1, int(SIGNIFICANCE * (count + 1)))


def _as_good(null: Sequence[Floats | None], observed: float) -> int:
    """A permutation that cannot be fitted counts against the finding."""
    count = 0
    for batch in null:
        if batch is None:
            count += 1
        else:
            is_worse = batch < observed - 1e-12  # which NaN is not
            count += int((~is_worse).sum())
    return count


def _quick_metric(task: Task, order: Ints | None = None) -> Floats:
    """Of one repeat of few folds, after a permutation if `order` is given."""
    if order is not None:
        task = _permuted(task, order)
    fold = task.target.split(QUICK_FOLDS, 1, task.seed)[0]
    scores = one_repeat(task, fold, scores_only=True)["score"]
    return task.target.metric(scores, task.target.values)


def _permuted(task: Task, order: Ints) -> Task:
    """Covariates must keep their relation to both sides, so with them what is permuted is the
    features' residual from the covariates (Freedman and Lane 1983)."""
    target = task.target
    if target.covariates is None:
        return replace(task, target=replace(target, values=target.values[order]))
    sites = np.zeros_like(order) if target.scanners is None else target.scanners
    site_indicators = np.equal.outer(sites, np.unique(sites))
    design = np.column_stack([site_indicators, with_column_means(target.covariates)])
    rows = with_column_means(task.rows)
    fitted = design @ (np.linalg.pinv(design[target.fitted]) @ rows[target.fitted])
    permuted = fitted + (rows - fitted)[order]
    return replace(task, rows=np.where(np.isnan(task.rows), np.nan, permuted))


def _shared_metrics(task: Task, fold: Ints, orders: Ints) -> Floats:
    """Of many permutations at once, for a procedure whose costly part ignores the labels."""
    values = task.target.values[orders]
    scores = np.empty(values.shape)

    def score(of_fold: tuple[Procedure, Ints, Ints]) -> None:
        procedure, train, test = of_fold
        scores[:, test] = cast(SharesPermutations, procedure).permuted(values, train, test)

    list(in_threads(score, fold_procedures(task, fold)))
    return task.target.metric(scores, values)


def _second_half(task: Task, seed: int) -> Task:
    """Half of the people, with the scores of a model of the others. That model is fixed, so
    permuting them is an exact test that needs no further fit."""
    target = task.target
    second = target.part(0.5, seed)
    train = np.flatnonzero(target.fitted & ~second)
    test = np.flatnonzero(second)
    procedure = task.procedure(train)
    if isinstance(procedure, SharesFolds):
        procedure = procedure.on_split(np.where(second, -1, target.split(QUICK_FOLDS, 1, seed)[0]))
    return fixed_task(procedure(target.values, train, test).test, target.take(test))
