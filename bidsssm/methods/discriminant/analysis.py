"""Fitting and validating a PCA-LR, PCA-SVM or SVM pattern."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.classifiers import UNIT_LENGTH, tuned
from bidsssm.derivation.method_fit import AgainstControls, MethodFit
from bidsssm.derivation.patterns import fit_profile, prepare
from bidsssm.derivation.scanner_changes import simulate_scanners
from bidsssm.derivation.selection import choose_columns
from bidsssm.derivation.settings import Context
from bidsssm.derivation.stability import Stability, differences_of, influence_loop, stability_of
from bidsssm.estimators.discriminant.paths import Setting
from bidsssm.estimators.discriminant.tuning import Discriminant
from bidsssm.methods.discriminant.settings import DiscriminantSettings
from bidsssm.validation.blocks import Loop, LoopResults
from bidsssm.validation.change import two_groups
from bidsssm.validation.cross_validation import CvPlan, bootstrap


@dataclass(frozen=True)
class DiscriminantDetails:
    setting: Setting  # as the inner loop chose it
    stability: Stability | None


class DiscriminantPlan:
    def __init__(
        self,
        settings: DiscriminantSettings,
        cohort: Cohort,
        everything: Measurements,
        context: Context,
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.context = context
        data, self.selection = choose_columns(settings, cohort, everything)
        target = two_groups(cohort, has_probability=True, prevalence=settings.prevalence)
        self.target = target
        stage = fit_profile(cohort, data, UNIT_LENGTH)
        self.prepared = prepare(
            cohort,
            data,
            stage,
            target=target,
            harmonising=settings.harmonising(),
            scanner_changes=simulate_scanners(settings, cohort, everything, data, stage),
            other=context.other,
        )
        task = self.prepared.task(
            partial(tuned, settings.classifier, balanced=settings.balanced),
            inner_folds=settings.inner_folds,
            seed=context.seed,
            centres_people=True,
        )
        classifier: Discriminant = self.prepared.whole(task)
        self.whole = classifier.fit(target.values, target.train)
        self.robust = self.prepared.robust_fit(task)
        tune_and_fit = partial(classifier.resample, target.values)
        self.refit = partial(classifier.refit, target.values, setting=self.whole.setting)
        self.validation = CvPlan(task, settings.cv_options(context))
        self.resamples = bootstrap(tune_and_fit, target, settings.bootstraps, context.seed)
        self.influence = influence_loop(self.refit, task, "pattern")

    @property
    def loops(self) -> list[Loop[Any]]:
        return [*self.validation.loops, self.resamples, self.influence]

    def finish(self, results: LoopResults) -> AnalysisResult[DiscriminantDetails]:
        prepared = self.prepared
        target = self.target
        pattern = prepared.pattern(self.whole.weights, target.train, robust=self.robust)
        stability = stability_of(pattern.weights, results.of(self.resamples), prepared)
        inner_scores = self.robust.train_scores if self.robust else self.whole.inner_scores
        cutoff, probability = target.operating_point(inner_scores, target.train)
        fit = MethodFit(
            cohort=self.cohort,
            data=prepared.data,
            selection=self.selection,
            preparation=prepared.stage,
            correction=prepared.correction,
            decision=pattern,
            reference=AgainstControls(cutoff, probability),
            made_from=prepared.ingredients(target.train),
            target=target,
            validation=self.validation.finish(results),
            details=DiscriminantDetails(self.whole.setting, stability),
            scanner_changes=prepared.scanner_changes,
            differences=differences_of(prepared.whole_residuals, target, self.context.seed),
            influence=results.successes(self.influence),
            variant=self.settings.classifier,
        )
        return build_model(fit, self.settings, self.context)
