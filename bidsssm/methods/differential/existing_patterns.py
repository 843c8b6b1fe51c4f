"""A second stage on patterns that exist already, one for each disease."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.reasons import reason
from bidsssm.core.spaces import VoxelSpace
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.locked import LockedScores, leaving_out
from bidsssm.derivation.other_pattern import carried_over, transform_of_one_pattern
from bidsssm.derivation.own_people import check_other_people
from bidsssm.derivation.patterns import Prepared, fit_profile, prepare
from bidsssm.derivation.scanner_changes import simulate_scanners
from bidsssm.derivation.selection import choose_columns
from bidsssm.derivation.settings import Context, check_sizes
from bidsssm.estimators.discriminant.two_stages import TwoStages
from bidsssm.estimators.statistics import pearson
from bidsssm.estimators.types import Floats, FoldScores, Ints
from bidsssm.inputs.tables.facts import same_label
from bidsssm.methods.differential.analysis import (
    DifferentialDetails,
    classes_of,
    second_stage_fit,
)
from bidsssm.methods.differential.settings import DifferentialSettings
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import LinearDecision, RobustWeights, Transform
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.cross_validation import CvPlan
from bidsssm.validation.task import Task

_LEAST_AGREEMENT = 0.9  # of a pattern's scores here with those that its own model gives
_OWN_PEOPLE = (
    "Some shaped the patterns. They count only if each model is named inside its output folder, "
    "and their data are unchanged."
)


@dataclass(frozen=True)
class _GivenScores:
    scores: Floats
    published: Floats | None

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        published = None if self.published is None else self.published[test]
        return FoldScores(self.scores[train], self.scores[test], published)


def _two_stages(settings: DifferentialSettings, task: Task) -> TwoStages:
    """The rows have each pattern's score and then, if those are robust, its published one."""
    count = len(settings.cases)
    columns = list(task.rows.T)
    published: list[Floats | None] = [*columns[count:]] or [None] * count
    first = list(map(_GivenScores, columns[:count], published))
    return TwoStages(first, settings.priors(), by_svm=settings.by_svm)


class ExistingPatternsPlan:
    """The scans are prepared once, as the features say, and each pattern is carried to them."""

    def __init__(
        self,
        settings: DifferentialSettings,
        cohort: Cohort,
        everything: Measurements,
        context: Context,
    ) -> None:
        self.settings = settings
        self.context = context
        self.locked = _by_disease(settings, context.locked)
        self.cohort = _without_the_flattered(cohort, self.locked)
        check_sizes(context.name, settings, self.cohort.scans, _OWN_PEOPLE)
        for disease, each in enumerate(self.locked, start=1):
            if each.may_overlap:
                among = self.cohort.deriving & np.isin(self.cohort.labels, (0, disease))
                check_other_people(each.model, self.cohort, everything, among)
        data, self.selection = choose_columns(settings, self.cohort, everything)
        target = classes_of(settings, self.cohort)
        stage = fit_profile(self.cohort, data, _transform([each.model for each in self.locked]))
        self.prepared = prepare(
            self.cohort,
            data,
            stage,
            target=target,
            harmonising=settings.harmonising(),
            scanner_changes=simulate_scanners(settings, self.cohort, everything, data, stage),
        )
        is_robust = settings.robust is not False
        self.patterns = [
            _carried(each.model, self.prepared, is_robust=is_robust) for each in self.locked
        ]
        columns, self.agreement = self._held_out_scores()
        task = Task(partial(_two_stages, settings), columns, target, self.prepared.harmonising)
        options = replace(settings.cv_options(context), shared=False)
        self.validation = CvPlan(replace(task, seed=context.seed), options)

    def _held_out_scores(self) -> tuple[Floats, list[float]]:
        """Before any correction for sites, which each fold learns for itself."""
        prepared = self.prepared
        rows = prepared.target.rows
        scores = np.empty((2, len(self.patterns), len(rows)))
        for at, row in enumerate(rows):
            values = prepared.stage(prepared.data.rows[row])
            scores[..., at] = np.transpose(
                [(each(values), each.published(values)) for each in self.patterns]
            )
        agreement = []
        for number, locked in enumerate(self.locked):
            theirs = locked.scores.reindex(columns=["score", "score_held_out"]).iloc[rows]
            in_sample, held_out = theirs.to_numpy(dtype=float).T
            r, slope = _agreement(locked, scores[0, number], in_sample)
            scores[:, number] -= slope * np.nan_to_num(in_sample - held_out)
            agreement.append(r)
        is_robust = any(pattern.robust for pattern in self.patterns)
        return scores[: 1 + is_robust].reshape(-1, len(rows)).T, agreement

    @property
    def loops(self) -> list[Loop[Any]]:
        return self.validation.loops

    def finish(self, results: LoopResults) -> AnalysisResult[DifferentialDetails]:
        is_held_out = np.any([each.is_held_out for each in self.locked], axis=0)
        share_held_out = float(is_held_out[self.cohort.deriving].mean())
        fit = second_stage_fit(
            self.settings,
            self.cohort,
            self.prepared,
            selection=self.selection,
            patterns=self.patterns,
            validation=self.validation.finish(results).of_held_out_scores(share_held_out),
            seed=self.context.seed,
        )
        names = [each.model.name for each in self.locked]
        existing = pd.DataFrame(
            {"disease": self.cohort.groups[1:], "pattern": names, "r": self.agreement}
        )
        details = replace(fit.details, existing=existing, locked=self.locked)
        made_from = self.prepared.ingredients(self.prepared.target.train)
        return build_model(
            replace(fit, details=details, made_from=made_from), self.settings, self.context
        )


def _by_disease(
    settings: DifferentialSettings, locked: tuple[LockedScores, ...]
) -> list[LockedScores]:
    """A pattern that names one of the diseases as its own is that one's. The rest go in order."""
    diseases = list(settings.groups())[1:]
    named: dict[str, LockedScores] = {}
    others = []
    for each in locked:
        disease = next((name for name in diseases if same_label(name, each.model.groups[-1])), None)
        if disease in named:
            cause = (
                f"has two patterns of {disease}: {named[disease].model.name} and {each.model.name}"
            )
            raise refusal("`model`", cause, "Give one for each of the `cases`.", ExitCode.USAGE)
        if disease:
            named[disease] = each
        else:
            others.append(each)
    return [named.get(disease) or others.pop(0) for disease in diseases]


def _without_the_flattered(cohort: Cohort, locked: list[LockedScores]) -> Cohort:
    """Nor does anyone who shaped a pattern count as a new person."""
    for each in locked:
        is_flattered = each.is_in_sample | (each.is_held_out & ~cohort.deriving)
        cohort = leaving_out(cohort, is_flattered, reason("shaped_it", name=each.model.name))
    return cohort


def _transform(models: list[FittedModel]) -> Transform:
    transforms: list[Transform] = []
    for model in models:
        transform = transform_of_one_pattern(model)
        is_unlike_the_others = bool(transforms) and transform not in transforms
        if transform.reference is not None or is_unlike_the_others:
            cause = "scales its scans by a reference region"
            if is_unlike_the_others:
                cause = "does not scale its scans as the other patterns do"
            remedy = "Give patterns of one method, with its default scaling."
            raise refusal(model.name, cause, remedy, ExitCode.USAGE)
        transforms.append(transform)
    return transforms[0]


def _carried(model: FittedModel, prepared: Prepared, *, is_robust: bool) -> LinearDecision:
    """About the mean of these scans."""

    def here(weights: Floats) -> Floats:
        (carried,) = carried_over(model.name, weights[np.newaxis], model.space, prepared.data.space)
        return carried.astype(float)

    (pattern,) = model.patterns
    robust = None
    if pattern.robust and is_robust:
        contrast = pattern.robust.contrast
        robust = RobustWeights(
            strength=pattern.robust.strength,
            weights=here(pattern.robust.weights),
            contrast=None if contrast is None else here(contrast) * _voxel_ratio(model, prepared),
        )
    return LinearDecision(profile=prepared.profile, weights=here(pattern.weights), robust=robust)


def _voxel_ratio(model: FittedModel, prepared: Prepared) -> float:
    """A sum over larger voxels has fewer terms."""
    spaces = (prepared.data.space, model.space)
    here, there = (
        np.prod(each.grid.voxel_mm) if isinstance(each, VoxelSpace) else 1 for each in spaces
    )
    return float(here / there)


def _agreement(locked: LockedScores, ours: Floats, theirs: Floats) -> tuple[float, float]:
    """The correlation of the two sets of scores, and the slope of ours on theirs."""
    both = ~np.isnan(theirs)
    if 2 * both.sum() < len(both):
        why = locked.scores["reason"].dropna().mode()
        cause = f"declines most of these scans{': ' + why.iloc[0] if len(why) else ''}"
        raise refusal(locked.model.name, cause, "Give scans of its kind.")
    r = pearson(ours[both], theirs[both]).value
    if not r >= _LEAST_AGREEMENT:
        cause = f"gives other scores on these features than its own model does (r = {r:.2f})"
        remedy = "Give the features the smoothing, the mask and the atlas that it was derived with."
        raise refusal(locked.model.name, cause, remedy)
    return r, float(r * ours[both].std() / theirs[both].std())
