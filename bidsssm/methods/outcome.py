"""The pattern that predicts a number, from voxels, regions or tables of measures."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.features import FreeSurferRecipe, TableRecipe
from bidsssm.core.records import Keyword
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.outcome.fitting import Regression, RegressionFit, RegressionRuleName
from bidsssm.estimators.tabular.models import LinearFit, Scaling
from bidsssm.estimators.types import Floats, Ints
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.fit import Fit
from bidsssm.methods.measures import measure_stages, measure_task, usable_columns
from bidsssm.methods.patterns import fit_profile, prepare
from bidsssm.methods.selection import Selection, choose_columns
from bidsssm.methods.settings import (
    EVERYONE,
    AnalysisSettings,
    Bootstraps,
    Context,
    Masked,
    PcNumbers,
    Permutations,
    Validated,
)
from bidsssm.methods.stability import Stability, differences_of, influence_loop, stability_of
from bidsssm.model.covariates import usable_levels
from bidsssm.model.stages import OutcomeReference, Transform
from bidsssm.validation.loops import bootstrap, validate
from bidsssm.validation.outcome import Outcome
from bidsssm.validation.targets import Target
from bidsssm.validation.task import Task


class RegressionSettings(Masked, Validated, AnalysisSettings):
    """What a pattern of an outcome and one of a trend share."""

    smallest_group: ClassVar[int] = 8

    components: Keyword[RegressionRuleName] | PcNumbers = "ridge"
    log: bool | None = None
    centring: Keyword[Literal["none", "global"]] | None = None
    bootstraps: Bootstraps = 200
    permutations: Permutations = 499

    def groups(self) -> dict[str, tuple[str, ...]]:
        return {EVERYONE: ()}

    @property
    def takes_signed_values(self) -> bool:
        return self.log is False

    def is_of_measures(self, cohort: Cohort) -> bool:
        """Tables hold unlike measures, which are standardised unless a transform is asked for."""
        is_table = any(
            isinstance(recipe, TableRecipe | FreeSurferRecipe) for recipe in cohort.recipes
        )
        return len(cohort.recipes) > 1 or (is_table and self.log is None and self.centring is None)


class OutcomeSettings(RegressionSettings):
    combines_features: ClassVar[bool] = True

    outcome: str

    def numeric_columns(self) -> tuple[str, ...]:
        return (self.outcome,) if self.outcome else ()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.outcome.casefold() in map(str.casefold, self.covariates):
            raise ValueError("the `outcome` cannot be among the `covariates`")
        if self.group_column:
            raise ValueError("an outcome has no groups; choose its people with `derive_on`")
        return self


@dataclass(frozen=True)
class RegressionDetails:
    components: pd.DataFrame  # each one's variance and coefficient
    penalty: float | None
    stability: Stability | None


def fit_regression(
    settings: RegressionSettings,
    cohort: Cohort,
    everything: Measurements,
    *,
    target: Target,
    context: Context,
) -> tuple[Fit[RegressionDetails], RegressionFit]:
    is_table, rule, prepared, share = (
        settings.is_of_measures(cohort),
        settings.components,
        None,
        1.0,
    )

    def learner(task: Task) -> Regression:
        own = task.target
        units = own.units if own.within_person else None
        return Regression(
            task.rows,
            own.families,
            rule,
            own.covariates,
            units,
            standardise=is_table,
            share=share,
        )

    selection: Selection
    if is_table:
        data, selection = usable_columns(cohort, everything)
        task = measure_task(
            learner, data, target, settings=settings, seed=context.seed, is_linear=False
        )
        regression = learner(task.on(target.train))
    else:
        data, selection = choose_columns(settings, cohort, everything)
        transform = Transform(log=settings.log is not False, centring=settings.centring or "global")
        prepared = prepare(
            cohort,
            data,
            fit_profile(cohort, data, transform),
            target=target,
            cleaning=settings.cleaning(),
        )
        task, share = prepared.task(learner, seed=context.seed), prepared.compact.share
        regression = prepared.whole(task)
    whole, values = regression.fit(target.values, target.train), target.values
    per_sd = np.nanstd(regression.rows[target.train], axis=0) if is_table else 1

    def refit(rows: Ints) -> Floats:
        return regression.fit(values, rows).weights

    resamples = bootstrap(refit, target, settings.bootstraps, context.seed)
    influence = influence_loop(lambda rows: refit(rows) * per_sd, task, "pattern")
    validation = validate(task, replace(settings.plan(context), shared=False), resamples, influence)
    if prepared is None:
        scaling = Scaling(np.arange(len(whole.weights)), whole.centre, np.ones(len(whole.weights)))
        stages = measure_stages(
            LinearFit(scaling, whole.weights, whole.intercept), cohort, data, task
        )
    else:
        decision = prepared.pattern(whole.weights, target.train, whole.intercept)
        stages = {
            "cohort": cohort,
            "data": data,
            "preparation": prepared.stage,
            "correction": prepared.correction,
            "ingredients": prepared.ingredients(target.train),
            "target": target,
            "decision": decision,
        }
    percent = 100 * share * whole.components.eigenvalues / whole.components.eigenvalues.sum()
    components = pd.DataFrame(
        {
            "component": np.arange(len(percent)) + 1,
            "variance_percent": percent,
            "coefficient": whole.coefficients[0],
        }
    )
    fit = Fit(
        **stages,
        selection=selection,
        validation=validation,
        details=RegressionDetails(
            components, whole.penalty, stability_of(stages["decision"].weights, resamples, prepared)
        ),
        differences=differences_of(
            regression.rows if prepared is None else prepared.residuals, target, context.seed
        ),
        influence=influence.successes,
    )
    return fit, whole


def derive(
    settings: OutcomeSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[RegressionDetails]:
    if isinstance(everything.space, MeasureSpace):
        # A table of measures often holds the outcome too.
        others = [name.casefold() != settings.outcome.casefold() for name in everything.space.names]
        everything = everything.within(everything.space.subset(np.array(others)))
    target = Outcome.of(cohort)
    fit, whole = fit_regression(settings, cohort, everything, target=target, context=context)
    held_out = target.outcomes(fit.validation.held_out)
    reference = OutcomeReference(
        column=settings.outcome,
        count=len(held_out.truth),
        error=np.sqrt(((held_out.scores - held_out.truth) ** 2).mean()),
        levels=usable_levels(cohort.facts.loc[cohort.references, list(cohort.covariates)]),
        slopes=tuple(whole.slopes),
    )
    return conclude(replace(fit, reference=reference), settings, context)
