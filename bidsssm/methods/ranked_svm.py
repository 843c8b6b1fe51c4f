"""Features ranked by Student's t, and added one at a time to an SVM."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Literal, cast

import numpy as np
import pandas as pd
from pydantic import Field

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.records import Keyword
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.statistics import Estimate
from bidsssm.estimators.tabular.ranking import (
    PaperProtocol,
    RankedFit,
    RankedSelection,
    rank_features,
)
from bidsssm.estimators.tabular.univariate import univariate_tests
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, Ints
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.fit import Fit
from bidsssm.methods.measures import (
    MeasureSettings,
    labels_of,
    measure_stages,
    measure_task,
    usable_columns,
)
from bidsssm.methods.settings import Context
from bidsssm.methods.stability import influence_loop
from bidsssm.validation.change import two_groups
from bidsssm.validation.loops import Validating, cross_validate, validate
from bidsssm.validation.performance import Outcomes, auc_difference
from bidsssm.validation.targets import HeldOut, TwoGroups
from bidsssm.validation.task import Task
from bidsssm.validation.work import Loop

_SIDE_REPEATS = 10
_MOST_SETS_CROSSED = 4
_GRID_POINTS = 60
PROTOCOL_MEASURES = ["accuracy", "sensitivity", "specificity", "precision", "auc"]


class RankedSvmSettings(MeasureSettings):
    kernel: Keyword[Literal["rbf", "linear"]] = "rbf"
    sigma: float = Field(3, gt=0)
    cost: float = Field(1, gt=0)
    max_features: int = Field(15, ge=1)
    folds: int = Field(5, ge=2)
    repeats: int = Field(50, ge=1, le=1000)
    inner_folds: int = Field(5, ge=2)

    def idle(self) -> dict[str, str]:
        return super().idle() | (
            {"sigma": "with a linear kernel"} if self.kernel == "linear" else {}
        )


@dataclass(frozen=True)
class RankedSvmDetails:
    """Of each pair, the first is nested, and the second ranks the features on all scans."""

    ranking: AnyArray  # the names of all features, the best first
    used: int
    protocols: tuple[pd.DataFrame, pd.DataFrame]  # the measures of each repeat
    errors: tuple[Floats, Floats]  # by the number of features
    top_two: (
        tuple[MeasureSpace, pd.DataFrame, pd.DataFrame] | None
    )  # their scans, and calls on a grid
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
    )


def derive(
    settings: RankedSvmSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[RankedSvmDetails]:
    data, selection = usable_columns(cohort, everything)
    target = two_groups(cohort, has_probability=True, prevalence=settings.prevalence)
    task = measure_task(
        partial(_ranked, settings),
        data,
        target,
        settings=settings,
        seed=context.seed,
        is_linear=settings.kernel == "linear",
    )
    svm, names = _ranked(settings, task.on(target.train)), labels_of(data)
    whole = svm.fit(target.values, target.train)
    used = len(whole.model.scaling.columns)
    influence = influence_loop(
        lambda train: names[
            rank_features(svm.features[train], target.values[train]).columns[:used]
        ],
        task,
        "selection",
    )
    folds = target.split(settings.folds, settings.repeats, context.seed)
    sets: Loop[dict[str, object]] = Loop(
        partial(_feature_set, task, everything.variants, folds[:_SIDE_REPEATS]),
        list(_combinations(everything.variants)),
    )
    plan, rival = settings.plan(context), None
    if (baseline := settings.baseline_columns(cohort, data)) is not None:
        untested = replace(plan, permutations=0, shared=False, leaves_sites_out=False)
        rival = Validating(replace(task, rows=task.rows[:, baseline]), untested)
    validation = validate(task, plan, influence, sets, *(rival.loops if rival else ()))
    operating_point = target.operating_point(whole.inner_scores, target.train)
    paper = svm.paper_protocol(target.values, target.train, validation.folds[:, target.fitted])
    univariate, pairs = _univariate(cohort, everything)
    details = RankedSvmDetails(
        ranking=names[whole.ranking],
        used=used,
        protocols=_both_protocols(validation.held_out, paper, target),
        errors=(whole.inner_errors, paper.errors),
        top_two=_top_two(whole, cohort, data, operating_point[0] or 0)
        if len(whole.ranking) > 1
        else None,
        feature_sets=pd.DataFrame(sets.successes),
        univariate=univariate,
        pairs=pairs,
        gain=auc_difference(validation.outcomes(target), rival.result().outcomes(target))
        if rival
        else None,
    )
    fit = Fit(
        **measure_stages(whole.model, cohort, data, task),
        selection=selection,
        influence=influence.successes,
        validation=validation,
        details=details,
        variant=settings.kernel,
        operating_point=operating_point,
    )
    return conclude(fit, settings, context)


def _both_protocols(
    held_out: HeldOut, paper: PaperProtocol, target: TwoGroups
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both call a case where the SVM's own decision is positive, so that only the ranking
    differs."""
    nested, optimistic = (
        Outcomes(scores, scores > 0, target.values[target.fitted], target.families[target.fitted])
        for scores in (held_out["score"][:, target.fitted], paper.scores)
    )
    return nested.per_repeat(target.prevalence), optimistic.per_repeat(target.prevalence)


def _top_two(
    whole: RankedFit, cohort: Cohort, data: Measurements, cutoff: float
) -> tuple[MeasureSpace, pd.DataFrame, pd.DataFrame]:
    top, values = np.sort(whole.ranking[:2]), data.values[cohort.deriving]
    points = pd.DataFrame(values[:, top], columns=["x", "y"]).assign(
        group=cohort.group_names[cohort.deriving]
    )
    low, high = np.nanmin(values[:, top], axis=0), np.nanmax(values[:, top], axis=0)
    axes = np.linspace(low - (high - low) / 20, high + (high - low) / 20, _GRID_POINTS)
    grid = pd.MultiIndex.from_product(axes.T.tolist(), names=["x", "y"]).to_frame(index=False)
    probes = np.full((len(grid), values.shape[1]), np.nan)
    probes[:, top] = grid
    grid["group"] = np.array(cohort.groups)[(whole.model.decision(probes) > cutoff).astype(int)]
    space = cast(MeasureSpace, data.space).subset(np.isin(np.arange(data.space.size), top))
    return (
        space,
        points.iloc[np.argsort(cohort.labels[cohort.deriving], kind="stable")].dropna(),
        grid,
    )


def _combinations(variants: dict[str, dict[str, pd.DataFrame]]) -> Iterator[dict[str, str]]:
    """Sets alone and together: raw, over their first divisor, and over their last."""
    names = list(variants)
    sizes = range(1, len(names) + 1) if len(names) <= _MOST_SETS_CROSSED else (1, len(names))
    for chosen in (subset for size in sizes for subset in combinations(names, size)):
        options = [list(variants[name]) for name in chosen]
        ways = [tuple(own[min(at, len(own) - 1)] for own in options) for at in range(3)]
        yield from (dict(zip(chosen, way, strict=True)) for way in dict.fromkeys(ways))


def _feature_set(
    task: Task, variants: dict[str, dict[str, pd.DataFrame]], folds: Ints, choice: dict[str, str]
) -> dict[str, object]:
    target = cast(TwoGroups, task.target)
    values = np.hstack([variants[name][way].to_numpy(dtype=float) for name, way in choice.items()])
    variant = replace(task, rows=values[target.rows])
    row: dict[str, object] = {"features": tuple(choice), "divided_by": tuple(choice.values())}
    with suppress(CannotFitError):
        svm = cast(RankedSelection, variant.procedure(target.train))
        paper = svm.paper_protocol(target.values, target.train, folds[:, target.fitted])
        nested, optimistic = _both_protocols(cross_validate(variant, folds), paper, target)
        row |= {name: nested[name].mean() for name in PROTOCOL_MEASURES}
        row |= {
            f"{name}_{end}": getattr(nested[name], end)()
            for name in PROTOCOL_MEASURES
            for end in ("min", "max", "std")
        }
        row["optimistic_accuracy"] = optimistic["accuracy"].mean()
    return row


def _univariate(cohort: Cohort, data: Measurements) -> tuple[pd.DataFrame, int]:
    """Each measure on its own, under each normalisation."""
    frames, labels, people = (
        [],
        cohort.labels[cohort.deriving],
        cohort.participants[cohort.deriving],
    )
    for name, variants in data.variants.items():
        for way, table in variants.items():
            tests = univariate_tests(table.to_numpy(dtype=float)[cohort.deriving], labels, people)
            columns = {"feature": table.columns, "difference": tests.difference, "t": tests.t}
            frames.append(
                pd.DataFrame(
                    {"features": name, "normalisation": way, **columns, "p": tests.p, "q": tests.q}
                )
            )
    return pd.concat(frames, ignore_index=True).dropna(subset="p").sort_values(
        "p", kind="stable"
    ), tests.pairs
