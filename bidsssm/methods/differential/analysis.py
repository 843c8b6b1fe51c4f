"""Fitting and validating a differential diagnosis."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.classifiers import UNIT_LENGTH, tuned
from bidsssm.derivation.locked import LockedScores
from bidsssm.derivation.method_fit import MethodFit, PairAssessments
from bidsssm.derivation.patterns import Prepared, fit_profile, prepare
from bidsssm.derivation.scanner_changes import simulate_scanners
from bidsssm.derivation.selection import Selection, choose_columns
from bidsssm.derivation.settings import Context
from bidsssm.derivation.stability import differences_of, influence_loop
from bidsssm.estimators.discriminant.second_stage import fit_second_stage
from bidsssm.estimators.discriminant.tuning import Discriminant, DiscriminantFit
from bidsssm.estimators.discriminant.two_stages import TwoStages
from bidsssm.estimators.family_wise import FamilyWise
from bidsssm.estimators.robust.shrinkage import robust_ssm
from bidsssm.estimators.ssm.fitting import Ssm, SsmFit
from bidsssm.estimators.statistics import Estimate, youden_cutoff
from bidsssm.estimators.types import Bools, Floats, FoldScores, Ints, Procedure
from bidsssm.methods.differential.settings import DifferentialSettings
from bidsssm.model.stages import (
    ClassReference,
    DifferentialDecision,
    Ellipse,
    LinearDecision,
    Transform,
)
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.classes import Classes
from bidsssm.validation.cross_validation import CvPlan, CvResult
from bidsssm.validation.performance import (
    Assessment,
    Outcomes,
    assess_two_groups,
    auc_difference,
)
from bidsssm.validation.targets import Target
from bidsssm.validation.task import Task


@dataclass(frozen=True)
class DifferentialDetails:
    differences: list[FamilyWise]  # of each disease from the controls; p allows for them all
    contests: list["PairContest"] = field(default_factory=list)
    # Of patterns that existed already: each disease's, with how its scores agree with its model's.
    existing: pd.DataFrame | None = None
    locked: list[LockedScores] = field(default_factory=list)


@dataclass(frozen=True)
class PairContest:
    """Two classes, told apart by the two stages and by one classifier of them alone."""

    groups: tuple[str, str]
    two_stage: Assessment
    direct: Assessment
    difference: Estimate  # of the AUCs, direct less two-stage


@dataclass(frozen=True)
class _Direct:
    """For each pair of classes, a classifier's score and then its call, as 0 or 1."""

    procedure: Procedure
    pairs: list[tuple[int, int]]

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        columns = []
        for control, case in self.pairs:
            of_pair = train[np.isin(labels[train], (control, case))]
            scores = self.procedure((labels == case).astype(np.int64), of_pair, test)
            cutoff = youden_cutoff(scores.train, labels[of_pair] == case)
            columns += [scores.test, scores.test > cutoff]
        return FoldScores(np.zeros(0), np.column_stack(columns))


def _first_stage(settings: DifferentialSettings, task: Task) -> Procedure:
    if settings.classifier != "ssm":
        return tuned(settings.classifier, task, balanced=settings.balanced)
    ssm = Ssm(task.rows, settings.components)
    return ssm if task.scanner is None else robust_ssm(ssm, task.scanner, task.target.families)


def _two_stages(settings: DifferentialSettings, task: Task) -> TwoStages:
    first = [_first_stage(settings, task)] * len(settings.cases)
    return TwoStages(first, settings.priors(), by_svm=settings.by_svm)


def _direct(settings: DifferentialSettings, task: Task) -> _Direct:
    pairs = list(combinations(range(len(settings.groups())), 2))
    return _Direct(_first_stage(settings, task), pairs)


def _against_controls(target: Classes, disease: int) -> Classes:
    """One disease and the controls, as two groups."""
    values = (target.values == disease).astype(int)
    fitted = target.fitted & np.isin(target.values, (0, disease))
    return replace(target, values=values, fitted=fitted)


class DifferentialPlan:
    def __init__(
        self,
        settings: DifferentialSettings,
        cohort: Cohort,
        everything: Measurements,
        context: Context,
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.context = context
        data, self.selection = choose_columns(settings, cohort, everything)
        self.target = classes_of(settings, cohort)
        transform = Transform() if settings.classifier == "ssm" else UNIT_LENGTH
        stage = fit_profile(cohort, data, transform)
        self.prepared = prepare(
            cohort,
            data,
            stage,
            target=self.target,
            harmonising=settings.harmonising(),
            scanner_changes=simulate_scanners(settings, cohort, everything, data, stage),
            other=context.other,
        )
        task = self.prepared.task(
            partial(_two_stages, settings), inner_folds=settings.inner_folds, seed=context.seed
        )
        first: Ssm | Discriminant = self.prepared.whole(task).procedures[0]
        self.pairs = [_against_controls(self.target, k) for k in range(1, len(cohort.groups))]
        self.patterns = []
        self.influence = []
        for disease, pair in zip(cohort.groups[1:], self.pairs, strict=True):
            whole = first.fit(pair.values, pair.train)
            pair_task = replace(task, target=pair, learner=partial(_first_stage, settings))
            robust = self.prepared.robust_fit(pair_task)
            self.patterns.append(self.prepared.pattern(whole.weights, pair.train, robust=robust))
            refit = partial(_refit, first, whole, pair.values)
            self.influence.append(
                influence_loop(refit, pair_task, "pattern", f"{disease}: influence")
            )
        options = replace(settings.cv_options(context), shared=False)
        self.validation = CvPlan(task, options)
        # A plain target of the same people has the same folds and resamples.
        direct_task = replace(task, target=Target.of(cohort), learner=partial(_direct, settings))
        self.direct = CvPlan(direct_task, options.for_a_rival(), "direct")

    @property
    def loops(self) -> list[Loop[Any]]:
        return [*self.validation.loops, *self.influence, *self.direct.loops]

    def finish(self, results: LoopResults) -> AnalysisResult[DifferentialDetails]:
        prepared = self.prepared
        seed = self.context.seed
        fit = second_stage_fit(
            self.settings,
            self.cohort,
            prepared,
            selection=self.selection,
            patterns=self.patterns,
            validation=self.validation.finish(results),
            seed=seed,
        )
        two_stage = fit.validation.outcomes(self.target)
        direct = self.direct.finish(results).outcomes(self.direct.target)
        fit = replace(
            fit,
            made_from=prepared.ingredients(*(pair.train for pair in self.pairs)),
            details=replace(
                fit.details, contests=_contests(self.target, two_stage, fit.pairs, direct, seed)
            ),
            influence=[person for loop in self.influence for person in results.successes(loop)],
            variant=self.settings.classifier,
        )
        return build_model(fit, self.settings, self.context)


def classes_of(settings: DifferentialSettings, cohort: Cohort) -> Classes:
    priors = settings.priors()
    return Classes.of(cohort, groups=cohort.groups, threshold=settings.threshold, priors=priors)


def second_stage_fit(
    settings: DifferentialSettings,
    cohort: Cohort,
    prepared: Prepared,
    *,
    selection: Selection,
    patterns: list[LinearDecision],
    validation: CvResult,
    seed: int,
) -> MethodFit[DifferentialDetails]:
    """On the patterns' held-out scores. It does not yet say what the patterns were made from."""
    target = cast(Classes, prepared.target)
    priors = settings.priors()
    held_out = validation.outcomes(target)
    expression = held_out.scores[..., : len(patterns)]
    second = fit_second_stage(expression, held_out.truth, priors, by_svm=settings.by_svm)
    decision = DifferentialDecision(
        patterns=tuple(patterns),
        matrix=second.weights,
        offsets=second.offsets,
        threshold=settings.threshold,
        prevalence=None if priors is None else tuple(priors),
    )
    group_scores = {
        group: Ellipse.of(expression.mean(axis=0)[held_out.truth == label])
        for label, group in enumerate(cohort.groups)
    }
    published = None
    if "published" in validation.held_out:
        is_control = target.judged & (target.values == 0)
        published = Ellipse.of(validation.held_out["published"].mean(axis=0)[is_control])
    pairs = _pairs(target, held_out, seed)
    details = DifferentialDetails(_differences(prepared, seed))
    return MethodFit(
        cohort=cohort,
        data=prepared.data,
        selection=selection,
        preparation=prepared.stage,
        correction=prepared.correction,
        decision=decision,
        reference=ClassReference(group_scores=group_scores, published=published),
        made_from=None,
        target=target,
        validation=validation,
        details=details,
        pairs=pairs,
        scanner_changes=prepared.scanner_changes,
    )


def _differences(prepared: Prepared, seed: int) -> list[FamilyWise]:
    """Of each disease from the controls, with p corrected for the number of diseases."""
    target = cast(Classes, prepared.target)
    pairs = [_against_controls(target, disease) for disease in range(1, len(target.groups))]
    tests = [differences_of(prepared.whole_residuals, pair, seed) for pair in pairs]
    return [test._replace(p=(test.p * len(tests)).clip(max=1)) for test in tests]


def _pairs(target: Classes, two_stage: Outcomes, seed: int) -> PairAssessments:
    assessments = {}
    for first, second in combinations(range(len(target.groups)), 2):
        staged = _between((first, second), partial(_by_odds, target, (first, second)), two_stage)
        assessments[target.groups[first], target.groups[second]] = assess_two_groups(staged, seed)
    return assessments


def _contests(
    target: Classes, two_stage: Outcomes, assessed: PairAssessments, direct: Outcomes, seed: int
) -> list[PairContest]:
    contests = []
    for number, pair in enumerate(combinations(range(len(target.groups)), 2)):
        staged = _between(pair, partial(_by_odds, target, pair), two_stage)
        alone = _between(pair, partial(_by_direct_classifier, number), direct)
        control, case = pair
        groups = (target.groups[control], target.groups[case])
        contest = PairContest(
            groups=groups,
            two_stage=assessed[groups],
            direct=assess_two_groups(alone, seed),
            difference=auc_difference(alone, staged),
        )
        contests.append(contest)
    return contests


def _between(
    pair: tuple[int, int], judge: Callable[[Floats], tuple[Floats, Bools]], outcomes: Outcomes
) -> Outcomes:
    """Of two classes alone, the second as the cases. `judge` gives their scores and calls."""
    _, case = pair
    at = np.isin(outcomes.truth, pair)
    resampled = None
    if outcomes.resampled is not None:
        resampled = tuple(
            None if refit is None else _between(pair, judge, refit) for refit in outcomes.resampled
        )
    scores, called = judge(outcomes.scores[:, at])
    return Outcomes(
        scores,
        called,
        outcomes.truth[at] == case,
        outcomes.families[at],
        resampled=resampled,
        variance_ratio=outcomes.variance_ratio,
    )


def _by_odds(target: Classes, pair: tuple[int, int], scores: Floats) -> tuple[Floats, Bools]:
    """The two stages' log-odds of the second class against the first, and their calls."""
    control, case = pair
    logs = np.log(target.probabilities(scores) + 1e-300)
    odds = logs[..., case] - logs[..., control]
    return odds, odds > 0


def _by_direct_classifier(number: int, scores: Floats) -> tuple[Floats, Bools]:
    """The two columns that `_Direct` gives for the pair of this number."""
    return scores[..., 2 * number], scores[..., 2 * number + 1] > 0


def _refit(
    first: Ssm | Discriminant, whole: SsmFit | DiscriminantFit, labels: Ints, train: Ints
) -> Floats:
    if isinstance(first, Discriminant) and isinstance(whole, DiscriminantFit):
        return first.refit(labels, train, whole.setting)
    return first.fit(labels, train).weights
