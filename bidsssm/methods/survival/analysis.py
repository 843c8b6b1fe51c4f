"""Testing a locked pattern on the time to an event, and deriving a pattern that predicts it."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.reasons import reason
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.locked import LockedScores, leaving_out
from bidsssm.derivation.regression_pattern import RegressionPlan
from bidsssm.derivation.settings import Context
from bidsssm.derivation.subgroups import weaknesses
from bidsssm.estimators.event_times.cox import Cox
from bidsssm.estimators.event_times.fitting import RidgeCox, RobustCox
from bidsssm.estimators.types import CannotFitError, Floats, Procedure
from bidsssm.methods.registry import Applied
from bidsssm.methods.survival.hazards import Followed, check_events
from bidsssm.methods.survival.prognostics import SurvivalDetails, TimeToEvent, time_to_event
from bidsssm.methods.survival.report import describe_locked
from bidsssm.methods.survival.risks import horizon_of
from bidsssm.methods.survival.settings import SurvivalSettings
from bidsssm.methods.survival.site_times import check_one_unit
from bidsssm.model.eligibility import PROVISIONAL
from bidsssm.model.risk_columns import with_risks
from bidsssm.model.schema import Figures, Performance
from bidsssm.model.verdicts import leading_z, without_limits
from bidsssm.validation.blocks import LoopResults
from bidsssm.validation.cross_validation import CvResult
from bidsssm.validation.event_target import EventTimes
from bidsssm.validation.performance import training_margin
from bidsssm.validation.permutation import SIGNIFICANCE
from bidsssm.validation.task import Task


def apply_locked(
    settings: SurvivalSettings, cohort: Cohort, locked: LockedScores, context: Context
) -> Applied:
    pattern = locked.model
    if pattern.is_only_prognostic:
        cohort = _without_its_own(cohort, locked)
    settings = settings.for_size(int(cohort.deriving.sum()), 1)
    study = time_to_event(settings, cohort, locked.z, pattern.name, context.seed)
    rows = study.followed.target.rows
    scores = locked.scores.iloc[rows]
    shifts = scores.filter(["scanner_shift"])[scores[PROVISIONAL].eq(True)].to_numpy(dtype=float)
    prognosis = study.prognosis.changed(
        pattern=pattern.name,
        is_of_a_prognostic_pattern=pattern.is_only_prognostic,
        scanner_shift=round(float(np.sum(shifts)) / len(rows), 2),
    )
    others = cohort.independent & ~np.isnan(locked.z)
    performance = Performance(held_out=_concordance(study.followed.target, locked.z, context.seed))
    if others.any():
        in_others = _concordance(EventTimes.of(cohort, others), locked.z, context.seed)
        performance = performance.changed(prospective=in_others)
    is_found = bool(study.hazards.adjusted["p"].iloc[0] < SIGNIFICANCE)
    model = pattern.changed(
        name=context.name,
        method=settings.method,
        variant=None,
        codebook=cohort.codebook | pattern.codebook,
        prognosis=prognosis,
        performance=performance,
        found=is_found and pattern.found is not False,
    )
    doubts = map(str, weaknesses(model, performance, []))
    model = model.changed(weaknesses=(*doubts, *pattern.weaknesses))
    return Applied(describe_locked(settings, cohort, locked, study, model), model)


def _without_its_own(cohort: Cohort, locked: LockedScores) -> Cohort:
    """Each one's held-out z was learnt from the others' times, so an interval would be narrow."""
    name = locked.model.name
    is_its_own = np.isin(cohort.participants, cohort.participants[locked.is_its_own])
    cohort = leaving_out(cohort, is_its_own, reason("times_shaped_it", name=name))
    if not cohort.deriving.any():
        cause = (
            "was derived from the follow-up of these very people, and so cannot be tested in them"
        )
        remedy = "For another horizon or other covariates, derive it again without `model`."
        raise refusal(name, cause, remedy, ExitCode.USAGE)
    return cohort


def _concordance(target: EventTimes, z: Floats, seed: int) -> Figures | None:
    """A locked model learns nothing here, so all of these people are held out."""
    target = replace(target, covariates=None)
    scores = z[np.newaxis, target.rows].round(9)  # equal values tie, whatever the order of sums
    assessment = target.assess(target.outcomes({"score": scores}), seed)
    return assessment.summary if assessment else None


def _ridge_cox(task: Task, *, standardise: bool, share: float) -> Procedure:
    target = task.target
    cox = RidgeCox(task.rows, target.covariates, target.sites, standardise)
    if task.scanner is None:
        return cox
    return RobustCox(cox, task.scanner, target.families, task.seed)


class SurvivalPlan(RegressionPlan):
    def __init__(
        self, settings: SurvivalSettings, cohort: Cohort, everything: Measurements, context: Context
    ) -> None:
        # What the end would refuse is refused before the resampling.
        followed = Followed.of(cohort, np.zeros(len(cohort.scans)))
        check_events(settings, followed.follow_up, followed.columns.shape[1])
        check_one_unit(settings, cohort, followed)
        horizon_of(settings, followed.follow_up, cohort.time_unit)
        super().__init__(settings, cohort, everything, context, EventTimes.of(cohort), _ridge_cox)
        self.settings = settings
        self.context = context

    def finish(self, results: LoopResults) -> AnalysisResult[SurvivalDetails]:
        result: AnalysisResult[Any] = build_model(self.fit(results), self.settings, self.context)
        z = leading_z(result.model, result.scores)[0].to_numpy(dtype=float)
        study = time_to_event(self.settings, self.cohort, z, self.context.name, self.seed)
        study = _with_training(study, result.fit.validation)
        model = result.model.changed(prognosis=study.prognosis)
        scores = without_limits(result.scores)
        details = SurvivalDetails(**vars(result.details), study=study)
        result = replace(result, model=model, scores=with_risks(model, scores, self.cohort.facts))
        return result.with_details(details)


def _with_training(study: TimeToEvent, validation: CvResult) -> TimeToEvent:
    """Held-out scores depend on each other, so a Cox model of them has too small an error.

    The interval of z is widened by the resamples of the whole validation, and its p is that of the
    permutation test.
    """
    again = []
    for target, held_out in filter(None, validation.resampled or ()):
        outcomes = target.outcomes(held_out)
        (scores,) = outcomes.scores
        known = [] if outcomes.covariates is None else [outcomes.covariates]
        with suppress(CannotFitError):
            columns = np.column_stack([scores / (scores.std() or 1), *known])
            again.append(Cox(columns, outcomes.truth, outcomes.units).fit().coefficients[0])
    margin = (training_margin(again, validation.resampled_share) or 0) / study.followed.z.std()
    p = validation.test.p if validation.test else np.nan
    hazards = study.hazards._replace(gain_p=p)
    for name, p_of_z in (("adjusted", p), ("alone", np.nan)):
        frame = getattr(hazards, name).copy()
        ratio, lower, upper = cast(Floats, frame.loc[0, ["hazard_ratio", "lower", "upper"]])
        wider = min(lower, ratio / np.exp(margin)), max(upper, ratio * np.exp(margin))
        frame.loc[0, ["lower", "upper", "p"]] = *wider, p_of_z
        hazards = hazards._replace(**{name: frame})
    covariance = np.array(study.prognosis.covariance)
    covariance[0, 0] = max(covariance[0, 0], (margin / 2) ** 2)
    prognosis = study.prognosis.changed(covariance=covariance.tolist())
    return study._replace(hazards=hazards, prognosis=prognosis)
