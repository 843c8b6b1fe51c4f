"""Fitting and validating an SVM of ranked features."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import MeasureSpace
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.measure_stages import (
    labels_of,
    measure_stages,
    measure_task,
    usable_columns,
)
from bidsssm.derivation.method_fit import AgainstControls, MethodFit
from bidsssm.derivation.settings import Context
from bidsssm.derivation.stability import influence_loop
from bidsssm.estimators.statistics import Estimate
from bidsssm.estimators.tabular.ranking import (
    PaperProtocol,
    RankedFit,
    RankedSelection,
    rank_features,
)
from bidsssm.estimators.tabular.univariate import univariate_tests
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, Ints
from bidsssm.methods.ranked_svm.settings import RankedSvmSettings
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.change import two_groups
from bidsssm.validation.cross_validation import CvPlan
from bidsssm.validation.folds import cross_validate
from bidsssm.validation.performance import Outcomes, auc_difference
from bidsssm.validation.targets import HeldOut, TwoGroups
from bidsssm.validation.task import Task

_SIDE_REPEATS = 10
_MOST_SETS_CROSSED = 4
_GRID_POINTS = 60
PROTOCOL_MEASURES = ["accuracy", "sensitivity", "specificity", "precision", "auc"]


class TopTwo(NamedTuple):
    """The plane of the two best features."""

    space: MeasureSpace
    points: pd.DataFrame  # x, y and the group of each derivation scan
    grid: pd.DataFrame  # x, y and the group that the model calls there


@dataclass(frozen=True)
class RankedSvmDetails:
    """Of each pair, the first is nested, and the second ranks the features on all scans."""

    ranking: AnyArray  # the names of all features, the best first
    used: int
    protocols: tuple[pd.DataFrame, pd.DataFrame]  # the measures of each repeat
    errors: tuple[Floats, Floats]  # by the number of features
    top_two: TopTwo | None
    feature_sets: pd.DataFrame
    univariate: pd.DataFrame
    pairs: int  # of the univariate tests; 0 if they are not paired
    gain: Estimate | None  # in AUC, over the baseline's features alone


def _ranked(settings: RankedSvmSettings, task: Task) -> RankedSelection:
    return RankedSelection(
        features=task.rows,
        participants=task.target.families,
        kernel=settings.kernel,
        sigma=settings.sigma,
        cost=settings.cost,
        max_features=settings.max_features,
        n_inner_folds=task.inner_folds,
        seed=task.seed,
        ranks_once=settings.protocol == "published",
    )


class RankedSvmPlan:
    def __init__(
        self,
        settings: RankedSvmSettings,
        cohort: Cohort,
        everything: Measurements,
        context: Context,
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.context = context
        self.everything = everything
        self.data, self.selection = usable_columns(cohort, everything)
        target = two_groups(cohort, has_probability=True, prevalence=settings.prevalence)
        self.target = target
        task = measure_task(
            partial(_ranked, settings),
            self.data,
            target,
            settings=settings,
            seed=context.seed,
            inner_folds=settings.inner_folds,
            is_linear=settings.kernel == "linear",
        )
        self.task = task
        self.svm = _ranked(settings, task.on(target.train))
        options = settings.cv_options(context)
        self.validation = CvPlan(task, options)
        folds = self.validation.folds
        self.paper = self.svm.paper_protocol(target.values, target.train, folds[:, target.fitted])
        size = self.paper.n_features if self.svm.ranks_once else None
        self.whole = self.svm.fit(target.values, target.train, size)
        self.used = len(self.whole.model.scaling.columns)
        rerank = partial(
            _best_names, self.svm.features, target.values, labels_of(self.data), self.used
        )
        self.influence = influence_loop(rerank, task, "selection")
        self.feature_sets: Loop[dict[str, object]] = Loop(
            "feature sets",
            partial(_feature_set, task, everything.variants, folds),
            list(_combinations(everything.variants)),
        )
        self.baseline: CvPlan | None = None
        columns = settings.baseline_columns(cohort, self.data)
        if columns is not None:
            baseline_task = replace(task, rows=task.rows[:, columns])
            self.baseline = CvPlan(baseline_task, options.for_a_rival(), "baseline")

    @property
    def loops(self) -> list[Loop[Any]]:
        of_baseline = self.baseline.loops if self.baseline else []
        return [*self.validation.loops, self.influence, self.feature_sets, *of_baseline]

    def finish(self, results: LoopResults) -> AnalysisResult[RankedSvmDetails]:
        target = self.target
        whole = self.whole
        validation = self.validation.finish(results)
        cutoff, probability = target.operating_point(whole.inner_scores, target.train)
        paper = self.paper
        univariate, pairs = _univariate(self.cohort, self.everything)
        top_two = None
        if len(whole.ranking) > 1:
            top_two = _top_two(whole, self.cohort, self.data, cutoff or 0)
        gain = None
        if self.baseline:
            baseline = self.baseline.finish(results).outcomes(target)
            gain = auc_difference(validation.outcomes(target), baseline)
        details = RankedSvmDetails(
            ranking=labels_of(self.data)[whole.ranking],
            used=self.used,
            protocols=_both_protocols(validation.held_out, paper, target, self.svm),
            errors=(whole.inner_errors, paper.errors),
            top_two=top_two,
            feature_sets=pd.DataFrame(results.successes(self.feature_sets)),
            univariate=univariate,
            pairs=pairs,
            gain=gain,
        )
        stages = measure_stages(whole.model, self.cohort, self.data, self.task)
        fit = MethodFit(
            cohort=stages.cohort,
            data=stages.data,
            selection=self.selection,
            preparation=stages.preparation,
            correction=stages.correction,
            decision=stages.decision,
            reference=AgainstControls(cutoff, probability),
            made_from=stages.ingredients,
            target=target,
            validation=validation,
            details=details,
            influence=results.successes(self.influence),
            variant=self.settings.kernel,
        )
        return build_model(fit, self.settings, self.context)


def _best_names(
    features: Floats, labels: Ints, names: AnyArray, count: int, train: Ints
) -> AnyArray:
    return names[rank_features(features[train], labels[train]).columns[:count]]


def _both_protocols(
    held_out: HeldOut, paper: PaperProtocol, target: TwoGroups, svm: RankedSelection
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both call a case where the SVM's own decision is positive, so that only the ranking
    differs."""
    labels = target.values[target.fitted]
    families = target.families[target.fitted]

    # The paper's precision is that in its own sample.
    prevalence = target.prevalence or (labels.mean() if svm.ranks_once else None)

    def per_repeat(scores: Floats) -> pd.DataFrame:
        return Outcomes(scores, scores > 0, labels, families).per_repeat(prevalence)

    return per_repeat(held_out["score"][:, target.fitted]), per_repeat(paper.scores)


def _top_two(whole: RankedFit, cohort: Cohort, data: Measurements, cutoff: float) -> TopTwo:
    top = np.sort(whole.ranking[:2])
    values = data.values[cohort.deriving]
    points = pd.DataFrame(values[:, top], columns=["x", "y"])
    points = points.assign(group=cohort.group_names[cohort.deriving])
    low = np.nanmin(values[:, top], axis=0)
    high = np.nanmax(values[:, top], axis=0)
    margin = (high - low) / 20
    axes = np.linspace(low - margin, high + margin, _GRID_POINTS)
    grid = pd.MultiIndex.from_product(axes.T.tolist(), names=["x", "y"]).to_frame(index=False)
    probes = np.full((len(grid), values.shape[1]), np.nan)
    probes[:, top] = grid
    control, case = cohort.groups
    grid["group"] = np.where(whole.model.decision(probes) > cutoff, case, control)
    space = cast(MeasureSpace, data.space).subset(np.isin(np.arange(data.space.size), top))
    controls_first = np.argsort(cohort.labels[cohort.deriving], kind="stable")
    return TopTwo(space, points.iloc[controls_first].dropna(), grid)


def _combinations(variants: dict[str, dict[str, pd.DataFrame]]) -> Iterator[dict[str, str]]:
    """Sets alone and together: raw, over their first divisor, and over their last."""
    names = list(variants)
    sizes = range(1, len(names) + 1) if len(names) <= _MOST_SETS_CROSSED else (1, len(names))
    for size in sizes:
        for chosen in combinations(names, size):
            options = [list(variants[name]) for name in chosen]
            # A set with fewer than three variants repeats its last.
            ways = [
                tuple(of_set[min(at, len(of_set) - 1)] for of_set in options) for at in range(3)
            ]
            for way in dict.fromkeys(ways):
                yield dict(zip(chosen, way, strict=True))


def _feature_set(
    task: Task, variants: dict[str, dict[str, pd.DataFrame]], folds: Ints, choice: dict[str, str]
) -> dict[str, object]:
    """How well both protocols do on these sets of features, each in its chosen variant."""
    target = cast(TwoGroups, task.target)
    values = np.hstack([variants[name][way].to_numpy(dtype=float) for name, way in choice.items()])
    variant = replace(task, rows=values[target.rows])
    row: dict[str, object] = {"features": tuple(choice), "divided_by": tuple(choice.values())}
    with suppress(CannotFitError):
        svm = cast(RankedSelection, variant.procedure(target.train))
        some = folds[:_SIDE_REPEATS]
        of_the_paper = folds if svm.ranks_once else some
        paper = svm.paper_protocol(target.values, target.train, of_the_paper[:, target.fitted])
        nested, optimistic = _both_protocols(cross_validate(variant, some), paper, target, svm)
        row |= {name: nested[name].mean() for name in PROTOCOL_MEASURES}
        for name in PROTOCOL_MEASURES:
            row[f"{name}_min"] = nested[name].min()
            row[f"{name}_max"] = nested[name].max()
            row[f"{name}_std"] = nested[name].std()
        row["optimistic_features"] = paper.n_features
        for name in PROTOCOL_MEASURES:
            row[f"optimistic_{name}"] = optimistic[name].mean()
            row[f"optimistic_{name}_min"] = optimistic[name].min()
            row[f"optimistic_{name}_max"] = optimistic[name].max()
    return row


def _univariate(cohort: Cohort, data: Measurements) -> tuple[pd.DataFrame, int]:
    """Each measure on its own, under each normalisation."""
    frames = []
    labels = cohort.labels[cohort.deriving]
    people = cohort.participants[cohort.deriving]
    for name, variants in data.variants.items():
        for way, table in variants.items():
            tests = univariate_tests(table.to_numpy(dtype=float)[cohort.deriving], labels, people)
            columns = {
                "features": name,
                "normalisation": way,
                "feature": table.columns,
                "difference": tests.difference,
                "t": tests.t,
                "p": tests.p,
                "q": tests.q,
            }
            frames.append(pd.DataFrame(columns))
    tested = pd.concat(frames, ignore_index=True).dropna(subset="p")
    return tested.sort_values("p", kind="stable"), tests.pairs
