"""PCA-LR, PCA-SVM and SVM patterns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.records import Keyword
from bidsssm.estimators.discriminant.paths import Classifier, Setting, pca_logistic, pca_svm, svm
from bidsssm.estimators.discriminant.tuning import Discriminant
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.fit import Fit
from bidsssm.methods.patterns import fit_profile, prepare
from bidsssm.methods.selection import choose_columns
from bidsssm.methods.settings import Bootstraps, Context, Masked, Nested, Share, TwoGroupSettings
from bidsssm.methods.stability import Stability, differences_of, influence_loop, stability_of
from bidsssm.model.stages import Transform
from bidsssm.validation.change import two_groups
from bidsssm.validation.loops import bootstrap, validate
from bidsssm.validation.task import Task

ClassifierName = Literal["pca-lr", "pca-svm", "svm"]
UNIT_LENGTH = Transform(log=False, unit_length=True)
_CLASSIFIERS: dict[str, Callable[[], Classifier]] = {
    "pca-lr": pca_logistic,
    "pca-svm": pca_svm,
    "svm": svm,
}


class DiscriminantSettings(Masked, Nested, TwoGroupSettings):
    smallest_group: ClassVar[int] = 4

    classifier: Keyword[ClassifierName] = "pca-svm"
    prevalence: Share | None = None
    bootstraps: Bootstraps = 200

    @property
    def takes_signed_values(self) -> bool:
        return True


@dataclass(frozen=True)
class DiscriminantDetails:
    setting: Setting  # as the inner loop chose it
    stability: Stability | None


def tuned(name: str, task: Task) -> Discriminant:
    return Discriminant(
        task.rows, task.target.families, _CLASSIFIERS[name](), task.inner_folds, task.seed
    )


def derive(
    settings: DiscriminantSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[DiscriminantDetails]:
    data, selection = choose_columns(settings, cohort, everything)
    target = two_groups(cohort, has_probability=True, prevalence=settings.prevalence)
    prepared = prepare(
        cohort,
        data,
        fit_profile(cohort, data, UNIT_LENGTH),
        target=target,
        cleaning=settings.cleaning(),
    )
    task = prepared.task(
        partial(tuned, settings.classifier),
        inner_folds=settings.inner_folds,
        seed=context.seed,
        centres_people=True,
    )
    discriminant: Discriminant = prepared.whole(task)
    whole = discriminant.fit(target.values, target.train)
    pattern = prepared.pattern(whole.weights, target.train)
    resamples = bootstrap(
        partial(discriminant.resample, target.values), target, settings.bootstraps, context.seed
    )
    influence = influence_loop(
        partial(discriminant.refit, target.values, setting=whole.setting), task, "pattern"
    )
    validation = validate(task, settings.plan(context), resamples, influence)
    fit = Fit(
        cohort=cohort,
        data=data,
        selection=selection,
        preparation=prepared.stage,
        decision=pattern,
        target=target,
        validation=validation,
        correction=prepared.correction,
        ingredients=prepared.ingredients(target.train),
        differences=differences_of(prepared.residuals, target, context.seed),
        influence=influence.successes,
        details=DiscriminantDetails(
            whole.setting, stability_of(pattern.weights, resamples, prepared)
        ),
        variant=settings.classifier,
        operating_point=target.operating_point(whole.inner_scores, target.train),
    )
    return conclude(fit, settings, context)
