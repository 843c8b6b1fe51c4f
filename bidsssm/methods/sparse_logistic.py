"""Logistic regression that selects its features under an MCP, SCAD or lasso penalty."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy.special import expit

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.records import Keyword
from bidsssm.estimators.statistics import Estimate
from bidsssm.estimators.tabular.pca_logistic import PCALogistic
from bidsssm.estimators.tabular.selection_checks import (
    correlated_pairs,
    forward_order,
    half_samples,
)
from bidsssm.estimators.tabular.sparse_logistic import (
    Penalty,
    PenaltyName,
    SparseLogistic,
    separable,
)
from bidsssm.estimators.types import Ints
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
from bidsssm.validation.loops import Validating, validate
from bidsssm.validation.performance import Assessment, assess_two_groups, auc_difference
from bidsssm.validation.targets import HeldOut, TwoGroups
from bidsssm.validation.task import Task
from bidsssm.validation.work import Loop

_THRESHOLDS = np.arange(1, 50) / 50


class SparseLogisticSettings(MeasureSettings):
    penalty: Keyword[PenaltyName] = "mcp"
    concavity: float | None = Field(None, gt=1)
    ridge: float = Field(1e-3, gt=0)
    subsamples: int = Field(50, ge=0, le=10_000)

    def idle(self) -> dict[str, str]:
        return super().idle() | ({"concavity": "on the lasso"} if self.penalty == "lasso" else {})

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        Penalty(self.penalty, self.concavity, self.ridge)
        return self


@dataclass(frozen=True)
class SparseLogisticDetails:
    strength: float
    separated: bool
    coefficients: pd.DataFrame  # in their order of entry
    null_deviance: float
    frequency: "pd.Series[float] | None"  # of each feature's selection
    correlated: pd.DataFrame
    # The model under its penalty's name, then "baseline", "lasso" and "pca" where they apply.
    rivals: dict[str, Assessment]
    auc_sds: list[float]  # of each of them, over the repeats
    thresholds: pd.DataFrame
    differences: dict[str, Estimate]  # the model's AUC less each rival's


def _sparse(penalty: Penalty, task: Task) -> SparseLogistic:
    is_coarse = task.is_quick or len(task.rows) > 2000
    return SparseLogistic(
        task.rows,
        task.target.families,
        penalty,
        n_strengths=12 if is_coarse else 50,
        n_inner_folds=task.inner_folds,
        seed=task.seed,
    )


def derive(
    settings: SparseLogisticSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[SparseLogisticDetails]:
    data, selection = usable_columns(cohort, everything)
    target = two_groups(cohort, has_probability=True, prevalence=settings.prevalence)
    penalty, plan = (
        Penalty(settings.penalty, settings.concavity, settings.ridge),
        settings.plan(context),
    )
    task = measure_task(
        partial(_sparse, penalty), data, target, settings=settings, seed=context.seed
    )
    sparse, every = _sparse(penalty, task.on(target.train)), labels_of(data)
    whole = sparse.fit(target.values, target.train)
    influence = influence_loop(
        lambda train: every[sparse.refit(target.values, train, whole.strength).scaling.columns],
        task,
        "selection",
    )
    subsamples: Loop[Ints] = Loop(
        lambda rows: sparse.fit(target.values, rows).model.scaling.columns,
        half_samples(
            target.values,
            target.families,
            target.train,
            count=settings.subsamples,
            seed=context.seed,
        ),
    )
    size = max(1, len(whole.model.coefficients))
    rivals = {
        name: Validating(rival, replace(plan, permutations=0, shared=False, leaves_sites_out=False))
        for name, rival in _rivals(settings, task, cohort, data, size).items()
    }
    validation = validate(
        task,
        plan,
        influence,
        subsamples,
        *(loop for rival in rivals.values() for loop in rival.loops),
    )
    names, scaling, values = every, whole.model.scaling, sparse.features[target.train]
    forward = forward_order(values, target.values[target.train], scaling, settings.ridge)
    frame = pd.DataFrame(
        {"feature": names[scaling.columns], "coefficient_per_sd": whole.model.coefficients},
        index=scaling.columns,
    )
    frame["coefficient_per_unit"] = whole.model.coefficients / scaling.scales
    frame = frame.loc[forward.columns].assign(
        order=np.arange(len(frame)) + 1, deviance=forward.deviance
    )
    frequency = None
    if chosen := subsamples.successes:
        share = np.bincount(np.concatenate(chosen), minlength=len(names)) / len(chosen)
        frame["selection_frequency"], frequency = share[frame.index], pd.Series(share, names)
    pairs = [(names[a], names[b], r) for a, b, r in correlated_pairs(values, scaling.columns)]
    results = {settings.penalty: validation} | {
        name: rival.result() for name, rival in rivals.items()
    }
    outcomes = {name: own.outcomes(target) for name, own in results.items()}
    details = SparseLogisticDetails(
        strength=whole.strength,
        separated=separable(scaling.apply(values), target.values[target.train]),
        coefficients=frame,
        null_deviance=forward.null_deviance,
        frequency=frequency,
        correlated=pd.DataFrame(pairs, columns=["selected", "other", "r"]),
        rivals={name: assess_two_groups(own, context.seed) for name, own in outcomes.items()},
        auc_sds=[own.per_repeat()["auc"].std() for own in outcomes.values()],
        thresholds=pd.concat(
            _by_threshold(name, own.held_out, target) for name, own in results.items()
        ),
        differences={
            name: auc_difference(outcomes[settings.penalty], outcomes[name]) for name in rivals
        },
    )
    fit = Fit(
        **measure_stages(whole.model, cohort, data, task),
        selection=selection,
        influence=influence.successes,
        validation=validation,
        details=details,
        variant=settings.penalty,
        operating_point=target.operating_point(whole.inner_scores, target.train),
    )
    return conclude(fit, settings, context)


def _rivals(
    settings: SparseLogisticSettings, task: Task, cohort: Cohort, data: Measurements, size: int
) -> dict[str, Task]:
    """`size` is the number of features that the model selected."""
    lasso = partial(_sparse, Penalty("lasso", ridge=settings.ridge))
    rivals = {}
    if (baseline := settings.baseline_columns(cohort, data)) is not None:
        rivals["baseline"] = replace(
            task,
            rows=task.rows[:, baseline],
            learner=lambda own: PCALogistic(lasso(own), own.rows.shape[1]),
        )
    if settings.penalty != "lasso":
        rivals["lasso"] = replace(task, learner=lasso)
    return rivals | {"pca": replace(task, learner=lambda own: PCALogistic(lasso(own), size))}


def _by_threshold(name: str, held_out: HeldOut, target: TwoGroups) -> pd.DataFrame:
    chances = held_out["probability"] if "probability" in held_out else expit(held_out["score"])
    called, case, share = (
        chances[:, target.fitted, np.newaxis] > _THRESHOLDS,
        target.case,
        target.prevalence or 0.5,
    )
    hits, false = (called[:, group].mean(axis=1) for group in (case, ~case))
    rates = {
        "sensitivity": hits,
        "specificity": 1 - false,
        "error": share * (1 - hits) + (1 - share) * false,
    }
    frame = pd.DataFrame({"model": name, "threshold": _THRESHOLDS})
    for measure, repeats in rates.items():
        mean, sd = repeats.mean(axis=0), repeats.std(axis=0)
        frame = frame.assign(
            **{measure: mean, f"{measure}_lower": mean - sd, f"{measure}_upper": mean + sd}
        )
    return frame
