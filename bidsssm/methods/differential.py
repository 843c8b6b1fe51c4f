"""Which of several diseases: a pattern for each, and a second stage on their scores."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Annotated, ClassVar, Literal, Self, cast

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.records import Keyword, Label, OneOrMore
from bidsssm.estimators.discriminant.differential import FEWEST_FOLDS, TwoStages
from bidsssm.estimators.discriminant.second_stage import fit_second_stage
from bidsssm.estimators.discriminant.tuning import Discriminant, DiscriminantFit
from bidsssm.estimators.family_wise import FamilyWise
from bidsssm.estimators.ssm.fitting import RuleName, Ssm, SsmFit
from bidsssm.estimators.statistics import Estimate, youden_cutoff
from bidsssm.estimators.types import Bools, Floats, FoldScores, Ints, Procedure
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.discriminant import UNIT_LENGTH, tuned
from bidsssm.methods.fit import Fit
from bidsssm.methods.patterns import fit_profile, prepare
from bidsssm.methods.selection import choose_columns
from bidsssm.methods.settings import AnalysisSettings, Context, Masked, Nested
from bidsssm.methods.stability import differences_of, influence_loop
from bidsssm.model.schema import Discrimination
from bidsssm.model.scoring import INDETERMINATE
from bidsssm.model.stages import (
    ClassReference,
    DifferentialDecision,
    Ellipse,
    Transform,
)
from bidsssm.validation.classes import Classes
from bidsssm.validation.loops import Validating, validate
from bidsssm.validation.performance import (
    Assessment,
    Outcomes,
    assess_two_groups,
    auc_difference,
)
from bidsssm.validation.targets import Target
from bidsssm.validation.task import Cleaning, Task


class DifferentialSettings(Masked, Nested, AnalysisSettings):
    smallest_group: ClassVar[int] = 5

    control: OneOrMore[Label] = Field(min_length=1)
    cases: tuple[Annotated[OneOrMore[Label], Field(min_length=1)], ...] = Field(min_length=2)
    classifier: Keyword[Literal["ssm", "pca-lr", "pca-svm", "svm"]] = "pca-svm"
    components: Keyword[RuleName] = "variance"
    threshold: float = Field(0.75, ge=0, le=1)
    prevalence: dict[str, Annotated[float, Field(gt=0)]] | None = None
    folds: int = Field(10, ge=FEWEST_FOLDS)

    def groups(self) -> dict[str, tuple[str, ...]]:
        return {"+".join(labels): labels for labels in (self.control, *self.cases)}

    @property
    def takes_signed_values(self) -> bool:
        return self.classifier != "ssm"

    def cleaning(self, *, own_units: bool = False) -> Cleaning:
        """There is no one score to adjust, so covariates are always taken out of the features."""
        return Cleaning(self.harmonise, removes_covariates=True)

    def idle(self) -> dict[str, str]:
        return {"inner_folds": "on SSM, which tunes nothing"} if self.classifier == "ssm" else {}

    def priors(self) -> Floats | None:
        if self.prevalence is None:
            return None
        shares = np.array([self.prevalence[name] for name in self.groups()])
        return shares / shares.sum()

    @model_validator(mode="after")
    def _complete(self) -> Self:
        names = list(self.groups())
        if len(names) <= len(self.cases) or INDETERMINATE in names:
            raise ValueError(f"each class needs its own label, other than '{INDETERMINATE}'")
        if self.prevalence is not None and set(self.prevalence) != set(names):
            raise ValueError(f"`prevalence` needs a share for each of {', '.join(names)}")
        if self.components != "variance" and self.classifier != "ssm":
            raise ValueError('`components` applies only to classifier = "ssm"')
        return self


@dataclass(frozen=True)
class DifferentialDetails:
    pairs: pd.DataFrame  # the held-out AUC of each two classes, among their scans alone
    differences: list[FamilyWise]  # of each disease from the controls; p allows for them all
    contests: list["PairContest"]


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
        for pair in self.pairs:
            own = train[np.isin(labels[train], pair)]
            said = self.procedure((labels == pair[1]).astype(np.int64), own, test)
            columns += [said.test, said.test > youden_cutoff(said.train, labels[own] == pair[1])]
        return FoldScores(np.zeros(0), np.column_stack(columns))


def _first_stage(settings: DifferentialSettings, task: Task) -> Ssm | Discriminant:
    return (
        Ssm(task.rows, settings.components)
        if settings.classifier == "ssm"
        else tuned(settings.classifier, task)
    )


def derive(
    settings: DifferentialSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[DifferentialDetails]:
    data, selection = choose_columns(settings, cohort, everything)
    transform, priors = (
        Transform() if settings.classifier == "ssm" else UNIT_LENGTH,
        settings.priors(),
    )
    target = Classes.of(cohort, groups=cohort.groups, threshold=settings.threshold, priors=priors)
    prepared = prepare(
        cohort,
        data,
        fit_profile(cohort, data, transform),
        target=target,
        cleaning=settings.cleaning(),
    )
    diseases = range(1, len(cohort.groups))
    task = prepared.task(
        lambda own: TwoStages([_first_stage(settings, own)] * len(diseases), priors),
        inner_folds=settings.inner_folds,
        seed=context.seed,
    )
    first: Ssm | Discriminant = prepared.whole(task).procedures[0]
    patterns, centred_on, differences, influence = [], [], [], []
    for disease in diseases:
        pair = replace(
            target,
            values=(target.values == disease).astype(int),
            fitted=target.fitted & np.isin(target.values, (0, disease)),
        )
        whole = first.fit(pair.values, pair.train)
        patterns.append(prepared.pattern(whole.weights, pair.train))
        centred_on.append(pair.train)
        own = differences_of(prepared.residuals, pair, context.seed)
        differences.append(own._replace(p=(own.p * len(diseases)).clip(max=1)))
        influence.append(
            influence_loop(
                partial(_refit, first, whole, pair.values), replace(task, target=pair), "pattern"
            )
        )
    plan, pairs = (
        replace(settings.plan(context), shared=False),
        list(combinations(range(len(cohort.groups)), 2)),
    )
    # A plain target of the same people has the same folds and resamples.
    plain = replace(
        task,
        target=Target.of(cohort),
        learner=lambda own: _Direct(_first_stage(settings, own), pairs),
    )
    direct = Validating(plain, replace(plan, permutations=0, leaves_sites_out=False))
    validation = validate(task, plan, *influence, *direct.loops)
    held_out = validation.outcomes(target)
    expression = held_out.scores[..., : len(diseases)]
    second = fit_second_stage(expression, held_out.truth, priors)
    fit = Fit(
        cohort=cohort,
        data=data,
        selection=selection,
        preparation=prepared.stage,
        decision=DifferentialDecision(
            patterns=tuple(patterns),
            matrix=second.weights,
            offsets=second.offsets,
            threshold=settings.threshold,
            prevalence=None if priors is None else tuple(priors),
        ),
        target=target,
        validation=validation,
        correction=prepared.correction,
        ingredients=prepared.ingredients(*centred_on),
        reference=ClassReference(
            group_scores={
                group: Ellipse.of(expression.mean(axis=0)[held_out.truth == k])
                for k, group in enumerate(cohort.groups)
            }
        ),
        influence=[one for loop in influence for one in loop.successes],
        details=_details(
            target, held_out, direct.result().outcomes(plain.target), differences, context.seed
        ),
        variant=settings.classifier,
    )
    return conclude(fit, settings, context)


def _details(
    target: Classes, two_stage: Outcomes, direct: Outcomes, differences: list[FamilyWise], seed: int
) -> DifferentialDetails:
    def between(
        pair: tuple[int, int], said: Callable[[Floats], tuple[Floats, Bools]], of: Outcomes
    ) -> Outcomes:
        at = np.isin(of.truth, pair)
        again = of.resampled and tuple(one and between(pair, said, one) for one in of.resampled)
        return Outcomes(
            *said(of.scores[:, at]),
            of.truth[at] == pair[1],
            of.families[at],
            resampled=again,
            resampled_share=of.resampled_share,
        )

    def by_odds(pair: tuple[int, int], scores: Floats) -> tuple[Floats, Bools]:
        logs = np.log(target.probabilities(scores) + 1e-300)
        return (odds := logs[..., pair[1]] - logs[..., pair[0]]), odds > 0

    def by_own_classifier(number: int, scores: Floats) -> tuple[Floats, Bools]:
        return scores[..., 2 * number], scores[..., 2 * number + 1] > 0

    contests, rows = [], []
    for number, pair in enumerate(combinations(range(len(target.groups)), 2)):
        staged = between(pair, partial(by_odds, pair), two_stage)
        alone = between(pair, partial(by_own_classifier, number), direct)
        groups = target.groups[pair[0]], target.groups[pair[1]]
        contests.append(
            PairContest(
                groups,
                assess_two_groups(staged, seed),
                assess_two_groups(alone, seed),
                auc_difference(alone, staged),
            )
        )
        found = cast(Discrimination, contests[-1].two_stage.summary)
        rows.append((*groups, found.auc, *found.auc_interval))
    return DifferentialDetails(
        pd.DataFrame(rows, columns=["first", "second", "auc", "lower", "upper"]),
        differences,
        contests,
    )


def _refit(
    first: Ssm | Discriminant, whole: SsmFit | DiscriminantFit, labels: Ints, train: Ints
) -> Floats:
    if isinstance(first, Discriminant) and isinstance(whole, DiscriminantFit):
        return first.refit(labels, train, whole.setting)
    return first.fit(labels, train).weights
