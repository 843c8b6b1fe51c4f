"""The one cross-validation, the one permutation test and the one bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from bidsssm.estimators.harmonisation import with_column_means
from bidsssm.estimators.types import (
    Bools,
    CannotFitError,
    Floats,
    Ints,
    Procedure,
    SharesFolds,
    SharesPermutations,
)
from bidsssm.validation.performance import Outcomes
from bidsssm.validation.targets import HeldOut, Target
from bidsssm.validation.task import Task, fixed_task
from bidsssm.validation.work import Loop, Spread, Value, in_this_process

SIGNIFICANCE = 0.05
QUICK_FOLDS, RESAMPLED_VALIDATIONS = 5, 40
_QUICK_INNER_FOLDS = 4
_PERMUTATIONS_AT_ONCE = 1000
# In a larger cohort, the validation is repeated in resamples of this many people, and the test
# is of a model of one half in the other.
MOST_RESAMPLED, MOST_PERMUTED = 300, 600


@dataclass(frozen=True)
class Plan:
    folds: int | None = None
    repeats: int = 1
    permutations: int = 0
    resamples: int = RESAMPLED_VALIDATIONS
    seed: int = 0
    shared: bool = False  # whether to run the split that a study's analyses share, too
    spread: Spread = in_this_process
    leaves_sites_out: bool = True


@dataclass(frozen=True)
class PermutationTest:
    null: Floats  # the metric of each permutation that was run
    p: float
    tested: float  # the figure that p is of
    is_quick: bool  # its statistic was that of one repeat of fewer folds
    found: bool | None  # None if the permutations asked for were too few to reach significance
    is_split: bool = False  # one half made the model, and the other was permuted
    stopped_early: bool = False


@dataclass(frozen=True)
class Validation:
    held_out: HeldOut
    folds: Ints
    test: PermutationTest | None = None
    resampled: list[tuple[Target, HeldOut] | None] | None = None
    shared: HeldOut | None = None
    without_own_site: HeldOut | None = None
    resampled_share: float = 1

    def outcomes(
        self, target: Target, among: Bools | None = None, *, shared: bool = False
    ) -> Outcomes:
        found = target.outcomes(self.shared if shared and self.shared else self.held_out, among)
        if self.resampled is None:
            return found
        return replace(
            found,
            resampled=tuple(one and one[0].outcomes(one[1]) for one in self.resampled),
            resampled_share=self.resampled_share,
        )


def fewer(count: int, people: int, fewest: int) -> int:
    """A default number of repeats or resamples, which shrinks in a cohort of over 200 people."""
    return min(count, max(fewest, round(count * 200 / people)))


def fewer_folds(count: int, people: int, fewest: int) -> int:
    return count if people <= 2000 else min(count, fewest)


def shared_split(people: int) -> tuple[int, int]:
    """The folds and repeats on which a study's analyses are compared."""
    return fewer_folds(10, people, 5), fewer(10, people, 1)


def _folds_of(task: Task, fold: Ints) -> Iterator[tuple[Procedure, Ints, Ints]]:
    """Folds that see the same rows share one procedure, and so can share its work."""
    unchanged, strata = None, task.target.strata
    for train, test in task.target.fold_rows(fold):
        if len(np.unique(strata[train])) < len(np.unique(strata[task.target.fitted])):
            raise CannotFitError("a fold holds the whole of one group")
        own = task.on(train)
        if own is not task or unchanged is None:
            procedure = own.learner(own)
            unchanged = procedure = (
                procedure.on_split(fold) if isinstance(procedure, SharesFolds) else procedure
            )
        yield procedure, train, test


def one_repeat(task: Task, fold: Ints, *, scores_only: bool = False) -> HeldOut:
    """Score each fold with all that was learnt without it. Results are (1, n, ...)."""
    held_out: HeldOut = {}
    for procedure, train, test in _folds_of(task, fold):
        said = procedure(task.target.values, train, test)
        for name, part in (
            {"score": said.test} if scores_only else task.target.fold_results(said, train)
        ).items():
            if name not in held_out:
                held_out[name] = np.empty((1, len(fold), *part.shape[1:]), part.dtype)
            held_out[name][0, test] = part
    return held_out


def _repeats(task: Task, folds: Ints) -> Loop[HeldOut]:
    return Loop(partial(one_repeat, task), list(folds), may_fail=False)


def _joined(repeats: Loop[HeldOut], target: Target) -> HeldOut:
    results = repeats.successes
    return target.finished(
        {name: np.concatenate([one[name] for one in results]) for name in results[0]},
        np.array(repeats.items),
    )


def cross_validate(task: Task, folds: Ints) -> HeldOut:
    return _joined(_repeats(task, folds), task.target)


def held_out_metric(held_out: HeldOut, target: Target) -> float:
    return float(target.metric(held_out["score"], target.values).mean())


def bootstrap(
    statistic: Callable[[Ints], Value], target: Target, count: int, seed: int
) -> Loop[Value]:
    """The statistic of each resample's rows."""
    return Loop(statistic, target.resamples(count, seed))


def _resampled_validation(task: Task, rows: Ints) -> tuple[Target, HeldOut]:
    """A family that is drawn twice keeps its name, so its copies share a fold."""
    own = task.take(rows)
    if task.target.people > MOST_RESAMPLED:
        part = own.target.part(MOST_RESAMPLED / task.target.people, int(rows.sum()))
        own = own.take(np.flatnonzero(part))
    return own.target, cross_validate(own, own.target.split(QUICK_FOLDS, 1, task.seed))


def _quick_metric(task: Task, order: Ints | None = None) -> Floats:
    """Of one repeat of few folds, after a permutation if `order` is given.

    Covariates must keep their relation to both sides, so with them what is permuted is the
    features' residual from the covariates (Freedman and Lane 1983).
    """
    target = task.target
    if order is not None and target.covariates is None:
        task = replace(task, target=replace(target, values=target.values[order]))
    elif order is not None and target.covariates is not None:
        sites = np.zeros_like(order) if target.scanners is None else target.scanners
        design = np.column_stack(
            [np.equal.outer(sites, np.unique(sites)), with_column_means(target.covariates)]
        )
        rows = with_column_means(task.rows)
        fitted = design @ (np.linalg.pinv(design[target.fitted]) @ rows[target.fitted])
        task = replace(
            task, rows=np.where(np.isnan(task.rows), np.nan, fitted + (rows - fitted)[order])
        )
    scores = one_repeat(task, task.target.split(QUICK_FOLDS, 1, task.seed)[0], scores_only=True)[
        "score"
    ]
    return task.target.metric(scores, task.target.values)


def _shared_metrics(task: Task, fold: Ints, orders: Ints) -> Floats:
    """Of many permutations at once, for a procedure whose costly part ignores the labels."""
    values = task.target.values[orders]
    scores = np.empty(values.shape)
    for procedure, train, test in _folds_of(task, fold):
        scores[:, test] = cast(SharesPermutations, procedure).permuted(values, train, test)
    return task.target.metric(scores, values)


def _as_good(null: Sequence[Floats | None], observed: float) -> int:
    """A permutation that cannot be fitted counts against the finding."""
    return sum(1 if one is None else int((~(one < observed - 1e-12)).sum()) for one in null)


def _second_half(task: Task, seed: int) -> Task:
    """Half of the people, with the scores of a model of the others. That model is fixed, so
    permuting them is an exact test that needs no further fit."""
    target = task.target
    second = target.part(0.5, seed)
    train, test = np.flatnonzero(target.fitted & ~second), np.flatnonzero(second)
    procedure = task.procedure(train)
    if isinstance(procedure, SharesFolds):
        procedure = procedure.on_split(np.where(second, -1, target.split(QUICK_FOLDS, 1, seed)[0]))
    return fixed_task(procedure(target.values, train, test).test, target.take(test))


class Testing:
    """A permutation test of the whole procedure, which stops early once it is settled (Besag and
    Clifford 1991). The true labels get the same treatment as the permuted ones."""

    def __init__(self, task: Task, plan: Plan, folds: Ints, *, may_split: bool = False) -> None:
        self.is_split = may_split and plan.permutations > 0 and task.target.people > MOST_PERMUTED
        if self.is_split:
            task = _second_half(task, plan.seed)
        target, count = task.target, plan.permutations
        self.count, self.observed = count, np.nan
        self.is_quick = self.is_split or not (
            target.covariates is None
            and task.cleaning.fit(task.rows[:, :2], target, target.train) is None
            and isinstance(task.procedure(target.train), SharesPermutations)
        )
        self.loop: Loop[Floats] = Loop(np.asarray, [])
        if count and self.is_quick:
            # With this many as good as the truth, the rest cannot bring p down to significance.
            quick, settling = (
                task.quick(_QUICK_INNER_FOLDS),
                max(1, int(SIGNIFICANCE * (count + 1))),
            )
            observed = self.observed = float(_quick_metric(quick)[0])
            self.loop = Loop(
                partial(_quick_metric, quick),
                list(target.orders(count, plan.seed)),
                enough=lambda null: _as_good(null, observed) >= settling,
            )
        elif count:
            # A mean of repeats varies less than one repeat does, so the first one's folds will do.
            orders = target.orders(
                count, plan.seed, None if target.leaves_one_out(folds) else folds[0]
            )
            blocks = [
                orders[at : at + _PERMUTATIONS_AT_ONCE]
                for at in range(0, count, _PERMUTATIONS_AT_ONCE)
            ]
            self.loop = Loop(partial(_shared_metrics, task, folds[0]), blocks, may_fail=False)

    def result(self, held_out: float) -> PermutationTest | None:
        if not (results := self.loop.results):
            return None
        null = np.concatenate([[np.nan] if one is None else one for one in results])
        # One lucky split must not lend its p to a reported figure that chance often reaches.
        tested = min(self.observed, held_out) if self.is_quick else held_out
        as_good = _as_good(results, tested)
        p = as_good / len(null) if len(null) < self.count else (1 + as_good) / (1 + len(null))
        return PermutationTest(
            null,
            p,
            tested,
            self.is_quick,
            p <= SIGNIFICANCE if 1 / (1 + self.count) <= SIGNIFICANCE else None,
            self.is_split,
            stopped_early=len(null) < self.count,
        )


def _without_site(task: Task, folds: Ints, site: int) -> Floats:
    """The scores of a site's scans from a fit that has none of its people."""
    target = task.target
    test = np.flatnonzero(target.sites == site)
    outside = ~np.isin(target.families, target.families[test])
    train = np.flatnonzero(target.fitted & outside)
    if (
        len(np.unique(target.strata[train])) < len(np.unique(target.strata[target.fitted]))
        or len(train) < 4
    ):
        raise CannotFitError("the other sites lack a group")
    procedure = task.procedure(train)
    if isinstance(procedure, SharesFolds):
        procedure = procedure.on_split(np.where(outside, folds[0], -1))
    return procedure(target.values, train, test).test


class Validating:
    """The loops of a validation, none of which has run yet."""

    def __init__(self, task: Task, plan: Plan) -> None:
        target = self.target = task.target
        self.folds = target.split(plan.folds, plan.repeats, plan.seed)
        self.repeats = self.shared = _repeats(task, self.folds)
        if plan.shared and not np.array_equal(
            common := target.split(*shared_split(target.people), plan.seed), self.folds
        ):
            self.shared = _repeats(task, common)
        self.testing = Testing(task, plan, self.folds, may_split=True)
        self.resamples = bootstrap(
            partial(_resampled_validation, task.quick(_QUICK_INNER_FOLDS)),
            target,
            plan.resamples,
            plan.seed,
        )
        sites = (
            ()
            if target.sites is None or not (plan.resamples and plan.leaves_sites_out)
            else np.unique(target.sites[target.fitted]).tolist()
        )
        self.sites: Loop[Floats] = Loop(partial(_without_site, task, self.folds), sites)
        self.is_compared = plan.shared

    @property
    def loops(self) -> list[Loop[Any]]:
        own: list[Loop[Any]] = [self.repeats, self.testing.loop, self.resamples, self.sites]
        return own if self.shared is self.repeats else [*own, self.shared]

    def result(self) -> Validation:
        target, held_out, elsewhere = self.target, _joined(self.repeats, self.target), None
        if self.sites.successes:
            elsewhere = {"score": np.full_like(held_out["score"][:1], np.nan)}
            for site, scores in zip(self.sites.items, self.sites.results, strict=True):
                elsewhere["score"][0, target.sites == site] = scores
        return Validation(
            held_out,
            self.folds,
            test=self.testing.result(held_out_metric(held_out, target)),
            resampled=self.resamples.results or None,
            shared=_joined(self.shared, target) if self.is_compared else None,
            without_own_site=elsewhere,
            resampled_share=min(1, MOST_RESAMPLED / target.people),
        )


def validate(task: Task, plan: Plan, *others: Loop[Any]) -> Validation:
    """`others` are the method's own loops, which are spread over the same workers."""
    validating = Validating(task, plan)
    plan.spread([*validating.loops, *others])
    return validating.result()
