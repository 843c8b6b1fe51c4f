"""Fitting and validating an SSM pattern."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.reasons import reason
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.method_fit import AgainstControls, MethodFit
from bidsssm.derivation.patterns import fit_profile, prepare
from bidsssm.derivation.scanner_changes import simulate_scanners
from bidsssm.derivation.selection import choose_columns
from bidsssm.derivation.settings import Context
from bidsssm.derivation.stability import Stability, differences_of, influence_loop, stability_of
from bidsssm.estimators.ssm.fitting import Ssm, SsmFit
from bidsssm.estimators.statistics import Estimate, group_p
from bidsssm.estimators.types import AnyArray, Floats, Ints
from bidsssm.methods.ssm.components import LeadingComponents, leading_components
from bidsssm.methods.ssm.rival import ShrinkageRival
from bidsssm.methods.ssm.sensitivity import Sensitivity, sensitivity_of
from bidsssm.methods.ssm.settings import SsmSettings
from bidsssm.methods.ssm.tasks import ssm_task, ssm_transform
from bidsssm.validation.blocks import Loop, LoopResults, run_loops
from bidsssm.validation.change import two_groups
from bidsssm.validation.cross_validation import CvPlan, bootstrap
from bidsssm.validation.targets import Target, TwoGroups


@dataclass(frozen=True)
class SsmDetails:
    components: pd.DataFrame  # each one's variance, weight and, with two groups, p
    candidates: int  # that the rule could choose from
    fell_back: bool  # none qualified, so the best was taken
    separated: bool  # the weights are Firth's
    in_sample_p: float | None
    stability: Stability | None
    shrinkage_gain: Estimate | None  # in held-out AUC over the paper's rule, if that is clear
    has_global_factor: bool
    is_pooled: bool = False  # the rule's own pattern would have shown one person
    # These need to know which scans the model declines.
    sensitivity: Sensitivity | None = None
    leading: LeadingComponents | None = None


class SsmPlan:
    def __init__(
        self, settings: SsmSettings, cohort: Cohort, everything: Measurements, context: Context
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.context = context
        self.everything = everything
        data, self.selection = choose_columns(settings, cohort, everything)
        options = settings.cv_options(context)
        target: Target
        if len(cohort.groups) == 2:
            target = two_groups(cohort)
        else:
            target = Target.of(cohort)
            options = replace(options, permutations=0, shared=False)
        stage = fit_profile(cohort, data, ssm_transform(settings, cohort, data))
        changes = simulate_scanners(settings, cohort, everything, data, stage)
        if changes and len(cohort.groups) == 1:  # nothing could show what a filter takes away
            changes = replace(changes, is_robust=False)
        harmonising = settings.harmonising()
        self.prepared = prepare(
            cohort,
            data,
            stage,
            target=target,
            harmonising=harmonising,
            scanner_changes=changes,
            other=context.other,
        )
        task = ssm_task(settings, self.prepared, context.seed)
        ssm: Ssm = self.prepared.whole(task)
        self.has_global_factor = ssm.has_global_factor
        self.whole = ssm.fit(target.values, target.train)
        self.robust = self.prepared.robust_fit(task)
        self.rival = None
        if self.robust and not target.within_person and settings.takes_the_papers_rule:
            self.rival = ShrinkageRival(settings, self.prepared, options)
        self.refit = partial(_weights, ssm, target.values)
        self.validation = CvPlan(task, options)
        self.resamples = bootstrap(self.refit, target, settings.bootstraps, context.seed)
        self.influence = influence_loop(self.refit, task, "pattern")

    @property
    def loops(self) -> list[Loop[Any]]:
        of_the_rival = self.rival.loops if self.rival else []
        return [*self.validation.loops, *of_the_rival, self.resamples, self.influence]

    def finish(self, results: LoopResults) -> AnalysisResult[SsmDetails]:
        result = build_model(self._fit(results), self.settings, self.context)
        if not result.model.is_safe_to_send and self.settings.can_be_pooled:
            pooled = self._pooled()
            if pooled.model.is_safe_to_send:
                return pooled
        is_new = self.cohort.independent & result.scores["score"].notna().to_numpy()
        sensitivity = None
        if self.settings.sensitivity:
            sensitivity = sensitivity_of(
                self.settings,
                self.cohort,
                self.everything,
                main=self.prepared,
                new=is_new,
                seed=self.context.seed,
            )
        details = replace(
            result.details,
            leading=leading_components(self.whole, self.prepared, self.cohort, is_new),
            sensitivity=sensitivity,
        )
        return result.with_details(details)

    def _fit(self, results: LoopResults) -> MethodFit[SsmDetails]:
        prepared = self.prepared
        target = prepared.target
        whole = self.whole
        pattern = prepared.pattern(whole.weights, whole.rows, robust=self.robust)
        # The fit saw a paired design's scans less each person's mean. A score is of the scan.
        rows = prepared.compact.rows
        in_sample = (rows - rows[whole.rows].mean(axis=0)) @ whole.weights
        reference = AgainstControls()
        in_sample_p = None
        differences = None
        cautions: tuple[str, ...] = ()
        if isinstance(target, TwoGroups):
            scores = in_sample[target.fitted]
            people = target.participants[target.fitted]
            used = prepared.robust_scores(self.robust, whole.rows) if self.robust else in_sample
            reference = AgainstControls(*target.operating_point(used[target.fitted], target.train))
            in_sample_p = float(group_p(scores[:, np.newaxis], target.case, people)[0])
            differences = differences_of(prepared.whole_residuals, target, self.context.seed)
        else:
            caution = reason("one_group", name=self.context.name, component=self.settings.rule[0])
            cautions = (str(caution),)
        if self.settings.z_reference == "derivation":
            reference = replace(reference, is_in_sample=True)
        validation = self.validation.finish(results)
        details = SsmDetails(
            components=_components(whole, target, prepared.compact.share),
            candidates=whole.combination.weights.shape[1],
            fell_back=bool(whole.combination.fell_back[0]),
            separated=bool(whole.combination.separated[0]),
            in_sample_p=in_sample_p,
            stability=stability_of(pattern.weights, results.of(self.resamples), prepared),
            shrinkage_gain=self.rival.gain(validation, results) if self.rival else None,
            has_global_factor=self.has_global_factor,
        )
        return MethodFit(
            cohort=self.cohort,
            data=prepared.data,
            selection=self.selection,
            preparation=prepared.stage,
            correction=prepared.correction,
            decision=pattern,
            reference=reference,
            made_from=prepared.ingredients(whole.rows),
            target=target,
            validation=validation,
            details=details,
            scanner_changes=prepared.scanner_changes,
            differences=differences,
            influence=results.successes(self.influence),
            cautions=cautions,
        )

    def _pooled(self) -> AnalysisResult[SsmDetails]:
        """The difference between the groups' means, in which everyone weighs the same."""
        settings = self.settings.model_copy(update={"components": "difference"})
        plan = SsmPlan(settings, self.cohort, self.everything, self.context)
        result = plan.finish(run_loops(plan.loops))
        return result.with_details(replace(result.details, is_pooled=True))


def _weights(ssm: Ssm, labels: AnyArray, rows: Ints) -> Floats:
    return ssm.fit(labels, rows).weights


def _components(fit: SsmFit, target: Target, held: float) -> pd.DataFrame:
    """A row for each PC. `held` is the share of the variance that the compact rows hold."""
    share = 100 * held * fit.components.eigenvalues / fit.components.eigenvalues.sum()
    weights = np.pad(fit.combination.weights[0], (0, len(share) - fit.combination.weights.shape[1]))
    frame = pd.DataFrame({"component": np.arange(len(share)) + 1, "variance_percent": share})
    frame["cumulative_percent"] = share.cumsum()
    if isinstance(target, TwoGroups):
        scores = fit.components.scores[target.fitted]
        case = target.case
        frame["p"] = group_p(scores, case, target.participants[target.fitted])
        # Signed so that cases score higher on every component, as on the pattern.
        weights *= np.where(scores[case].mean(axis=0) < scores[~case].mean(axis=0), -1, 1)
    # Adding zero turns -0.0 into 0.0.
    return frame.assign(weight=weights + 0.0, selected=weights != 0)
