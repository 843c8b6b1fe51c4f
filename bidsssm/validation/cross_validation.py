"""The one validation: repeated folds, their test, their resamples, and each site left out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bidsssm.estimators.types import Bools, CannotFitError, Floats, Ints, SharesFolds
from bidsssm.validation.blocks import Loop, LoopResults, Value, run_loops
from bidsssm.validation.folds import (
    QUICK_FOLDS,
    cross_validate,
    held_out_metric,
    joined_repeats,
    one_repeat,
)
from bidsssm.validation.performance import Outcomes
from bidsssm.validation.permutation import PermutationPlan, PermutationTest
from bidsssm.validation.targets import HeldOut, Target
from bidsssm.validation.task import Task

RESAMPLED_VALIDATIONS = 40
MOST_RESAMPLED = 300  # people; a larger cohort's validation is repeated in resamples of so many
_FEWEST_TO_TRAIN = 4


@dataclass(frozen=True)
class CvOptions:
    folds: int | None = None
    repeats: int = 1
    permutations: int = 0
    resamples: int = RESAMPLED_VALIDATIONS
    seed: int = 0
    shared: bool = False  # whether to run the split that a study's analyses share, too
    leaves_sites_out: bool = True

    def for_a_rival(self) -> Self:
        """The same folds and resamples, for a model that is only compared with the main one."""
        return replace(self, permutations=0, shared=False, leaves_sites_out=False)


@dataclass(frozen=True)
class CvResult:
    held_out: HeldOut
    folds: Ints
    test: PermutationTest | None = None
    resampled: list[tuple[Target, HeldOut] | None] | None = None
    shared: HeldOut | None = None
    without_own_site: HeldOut | None = None
    resampled_share: float = 1  # of the people; a figure varies more in a smaller resample
    dependence: float = 1  # by which the scores' dependence on each other multiplies a variance

    def of_held_out_scores(self, share: float) -> Self:
        """For a validation that took as given the scores which another one had held out.

        `share` of the scores are such. Each pair of those people is in each other's score, which
        doubles the variance of a figure that chance alone gives.
        """
        dependence = 1 + share
        return replace(self, dependence=dependence, test=self.test and self.test.wider(dependence))

    def outcomes(
        self, target: Target, among: Bools | None = None, *, shared: bool = False
    ) -> Outcomes:
        outcomes = target.outcomes(self.shared if shared and self.shared else self.held_out, among)
        if self.resampled is None:
            return outcomes
        resampled = tuple(map(_outcomes_of, self.resampled))
        variance_ratio = self.resampled_share * self.dependence
        return replace(outcomes, resampled=resampled, variance_ratio=variance_ratio)


def _outcomes_of(resample: tuple[Target, HeldOut] | None) -> Outcomes | None:
    if resample is None:
        return None
    target, held_out = resample
    return target.outcomes(held_out)


class CvPlan:
    """The loops of a validation, none of which has run yet. Their names start with `name`."""

    def __init__(self, task: Task, options: CvOptions, name: str = "model") -> None:
        self.target = task.target
        self.folds = self.target.split(options.folds, options.repeats, options.seed)
        self.repeats = _repeats(f"{name}: repeats", task, self.folds)
        self.shared: Loop[HeldOut] | None = None
        if options.shared:
            shared_folds = self.target.split(*shared_split(self.target.people), options.seed)
            self.shared = self.repeats
            if not np.array_equal(shared_folds, self.folds):
                self.shared = _repeats(f"{name}: shared repeats", task, shared_folds)
        self.test = PermutationPlan(
            f"{name}: permutations",
            task,
            self.folds,
            count=options.permutations,
            seed=options.seed,
            may_split=True,
        )
        self.resamples = Loop(
            f"{name}: resamples",
            partial(_resampled_validation, task.quick()),
            self.target.resamples(options.resamples, options.seed),
        )
        sites = []
        if self.target.sites is not None and options.resamples and options.leaves_sites_out:
            sites = np.unique(self.target.sites[self.target.fitted]).tolist()
        self.sites = Loop(f"{name}: sites", partial(_without_site, task, self.folds), sites)

    @property
    def loops(self) -> list[Loop[Any]]:
        loops: list[Loop[Any]] = [self.repeats, self.test.loop, self.resamples, self.sites]
        if self.shared is not None and self.shared is not self.repeats:
            loops.append(self.shared)
        return loops

    def finish(self, results: LoopResults) -> CvResult:
        held_out = self._joined(self.repeats, results)
        without_own_site = None
        if results.successes(self.sites):
            scores = np.full_like(held_out["score"][:1], np.nan)
            for site, site_scores in zip(self.sites.items, results.of(self.sites), strict=True):
                scores[0, self.target.sites == site] = site_scores
            without_own_site = {"score": scores}
        return CvResult(
            held_out,
            self.folds,
            test=self.test.finish(results, held_out_metric(held_out, self.target)),
            resampled=results.of(self.resamples) or None,
            shared=None if self.shared is None else self._joined(self.shared, results),
            without_own_site=without_own_site,
            resampled_share=min(1, MOST_RESAMPLED / self.target.people),
        )

    def _joined(self, repeats: Loop[HeldOut], results: LoopResults) -> HeldOut:
        return joined_repeats(results.successes(repeats), np.array(repeats.items), self.target)


def validate(task: Task, options: CvOptions) -> CvResult:
    """Here and now, for a validation that is too small to share out."""
    plan = CvPlan(task, options)
    return plan.finish(run_loops(plan.loops))


def bootstrap(
    statistic: Callable[[Ints], Value], target: Target, count: int, seed: int
) -> Loop[Value]:
    """The statistic of each resample's rows."""
    return Loop("bootstrap", statistic, target.resamples(count, seed))


def fewer(count: int, people: int, fewest: int) -> int:
    """A default number of repeats or resamples, which shrinks in a cohort of over 200 people."""
    return min(count, max(fewest, round(count * 200 / people)))


def fewer_folds(count: int, people: int, fewest: int) -> int:
    return count if people <= 2000 else min(count, fewest)


def shared_split(people: int) -> tuple[int, int]:
    """The folds and repeats on which a study's analyses are compared."""
    return fewer_folds(10, people, 5), fewer(10, people, 1)


def _repeats(name: str, task: Task, folds: Ints) -> Loop[HeldOut]:
    return Loop(name, partial(one_repeat, task), list(folds), may_fail=False)


def _resampled_validation(task: Task, rows: Ints) -> tuple[Target, HeldOut]:
    """A family that is drawn twice keeps its name, so its copies share a fold."""
    resample = task.take(rows)
    if task.target.people > MOST_RESAMPLED:
        part = resample.target.part(MOST_RESAMPLED / task.target.people, int(rows.sum()))
        resample = resample.take(np.flatnonzero(part))
    folds = resample.target.split(QUICK_FOLDS, 1, task.seed)
    return resample.target, cross_validate(resample, folds)


def _without_site(task: Task, folds: Ints, site: int) -> Floats:
    """The scores of a site's scans from a fit that has none of its people."""
    target = task.target
    test = np.flatnonzero(target.sites == site)
    outside = ~np.isin(target.families, target.families[test])
    train = np.flatnonzero(target.fitted & outside)
    groups = np.unique(target.strata[target.fitted])
    if len(np.unique(target.strata[train])) < len(groups) or len(train) < _FEWEST_TO_TRAIN:
        raise CannotFitError("the other sites lack a group")
    procedure = task.procedure(train)
    if isinstance(procedure, SharesFolds):
        procedure = procedure.on_split(np.where(outside, folds[0], -1))
    return procedure(target.values, train, test).test
