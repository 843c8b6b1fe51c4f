"""What every method does once it has a fit: refer it to its people, score them, and assess it."""

from dataclasses import dataclass, replace
from typing import Any, Generic

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bidsssm.core.cohort import SITE, Cohort
from bidsssm.estimators.statistics import normal_limit
from bidsssm.methods.associations import Associations, associations_of, unseen
from bidsssm.methods.fit import Details, Fit
from bidsssm.methods.protection import Protection, control_arrays, protected
from bidsssm.methods.settings import AnalysisSettings, Context
from bidsssm.methods.sites import SitePerformance, site_performance, site_references
from bidsssm.model.covariates import fit_adjustment
from bidsssm.model.exposure import person_shares
from bidsssm.model.file import reloaded
from bidsssm.model.privacy import FEWEST_PEOPLE, rounded, smooth_quantiles
from bidsssm.model.recognition import fingerprints, known_scans
from bidsssm.model.schema import FittedModel, Performance, Privacy
from bidsssm.model.scoring import score_scans
from bidsssm.model.stages import (
    ControlReference,
    Reference,
)
from bidsssm.model.verdicts import with_verdicts
from bidsssm.validation.performance import (
    APPARENT,
    HELD_OUT,
    PROSPECTIVE,
    Assessment,
    Calibration,
    Outcomes,
)
from bidsssm.validation.targets import TwoGroups


@dataclass(frozen=True)
class Result(Generic[Details]):
    fit: Fit[Details]
    model: FittedModel
    scores: pd.DataFrame
    outcomes: dict[str, Outcomes]  # held-out, prospective and apparent, where there are any
    assessments: dict[str, Assessment]
    associations: Associations
    sites: SitePerformance | None
    calibration: Calibration | None
    protection: Protection
    shares: "pd.Series[float]"  # each person's, of what the model's file lets one work out

    @property
    def cohort(self) -> Cohort:
        return self.fit.cohort

    @property
    def details(self) -> Details:
        return self.fit.details


def conclude(fit: Fit[Details], settings: AnalysisSettings, context: Context) -> Result[Details]:
    fit, protection = protected(fit)
    cohort, target, test = fit.cohort, fit.target, fit.validation.test
    reference = fit.reference or _controls(fit)
    of_controls, protection = control_arrays(fit, reference, protection)
    if isinstance(reference, ControlReference):
        reference = reference.changed(mean_values=of_controls.mean_values)
    held_out = (
        target.score_columns(fit.validation.held_out) if fit.held_out is None else fit.held_out
    )
    held_out = held_out.assign(
        deriving=cohort.deriving[held_out.index],
        is_control=1.0 * of_controls.controls[held_out.index],
    )
    # Everyone is scored by the model as its file gives it back, just as a new person will be.
    model = reloaded(
        FittedModel(
            name=context.name,
            method=settings.method,
            variant=fit.variant,
            groups=cohort.groups,
            recipes=cohort.recipes,
            space=fit.data.space,
            preparation=fit.preparation,
            correction=fit.correction,
            decision=fit.decision,
            reference=reference,
            norms=of_controls.norms,
            sites=cohort.sites,
            found=None
            if cohort.sites.confounded
            else fit.found
            if fit.origin
            else test and test.found,
            origin=fit.origin,
        )
    )
    scores = score_scans(
        model, fit.data, cohort.facts, participants=cohort.participants, held_out=held_out
    )
    scores.loc[cohort.scans["role"] == "copy", "role"] = "copy"
    scores = pd.concat([cohort.scans[["participant_id", "session_id", "group"]], scores], axis=1)
    outcomes = _outcomes(fit, model, scores)
    assessments = {
        name: found for name, own in outcomes.items() if (found := target.assess(own, context.seed))
    }
    if isinstance(target, TwoGroups) and model.controls.sd:
        controls = model.controls
        limit = 1 if target.adjusts else controls.mean + controls.normal_limit * model.controls.sd
        assessments = {
            name: _at_limit(found, outcomes[name], limit) for name, found in assessments.items()
        }
    summaries = {name.replace("-", "_"): found.summary for name, found in assessments.items()}
    if test and "held_out" in summaries and not cohort.sites.confounded:
        summaries["held_out"] = summaries["held_out"].changed(
            permutation_p=test.p, permutation_statistic=round(test.tested, 4)
        )
    model = model.changed(
        performance=Performance(**summaries),
        reference=_with_quantiles(model.reference, cohort, scores),
        fingerprints=fingerprints(model, fit.data, cohort.deriving),
        known_scans=known_scans(model, fit.data, scores, held_out),
    )
    associations = associations_of(model, cohort, scores, settings=settings, seed=context.seed)
    model = model.changed(reference=_with_retest(model, associations.changes))
    shares = person_shares([model], protection.sources)
    model = model.changed(privacy=Privacy.of(float(shares.max())))
    scores = with_verdicts(model, scores, cohort.facts)
    sites = site_performance(cohort, target, fit.validation, context.seed)
    return Result(
        fit,
        model,
        scores,
        outcomes,
        assessments,
        associations,
        sites,
        target.calibration(fit.validation.held_out),
        protection,
        shares,
    )


def _at_limit(found: Assessment, outcomes: Outcomes, limit: float) -> Assessment:
    above = outcomes.scores > limit
    rates = {
        "sensitivity_at_limit": above[:, outcomes.case].mean(),
        "specificity_at_limit": 1 - above[:, ~outcomes.case].mean(),
    }
    return replace(found, summary=found.summary.changed(**rates))


def _outcomes(fit: Fit[Any], model: FittedModel, scores: pd.DataFrame) -> dict[str, Outcomes]:
    cohort, target = fit.cohort, fit.target
    scored = (scores["status"] != "declined").to_numpy()
    outcomes = {HELD_OUT: fit.validation.outcomes(target, scored[target.rows])}
    for name, among in (
        (PROSPECTIVE, unseen(cohort, scores)),
        (APPARENT, cohort.deriving & scored),
    ):
        if among.any():
            own, rows = target.among(cohort, among), np.flatnonzero(among).tolist()
            said = np.array(
                [model.decision(values) for values in model.prepared(fit.data, cohort.facts, rows)]
            )
            outcomes[name] = own.outcomes(own.as_held_out(model, said, cohort.facts[among]))
    return outcomes


def _controls(fit: Fit[Any]) -> ControlReference:
    cohort, target, given = fit.cohort, fit.target, fit.in_sample_scores
    controls = cohort.references[target.rows]
    repeats = np.atleast_2d(fit.validation.held_out["score"] if given is None else given)[
        :, controls
    ]
    scores, facts = repeats.mean(axis=0), cohort.facts[cohort.references]
    varies = scores.std() > 1e-9 * np.abs(scores).max()
    cutoff, odds = fit.operating_point
    if isinstance(target, TwoGroups) and target.adjusts and not fit.origin:
        adjusted = fit.validation.held_out["adjusted"][:, target.judged]
        odds = target.probability(adjusted, np.flatnonzero(target.judged))
    return ControlReference(
        site=cohort.site,
        count=len(scores),
        mean=float(scores.mean()),
        # Within repeats, since one model scores a new person and an average of models varies less.
        sd=float(np.sqrt(repeats.var(axis=1, ddof=1).mean())) if varies else None,
        held_out=given is None,
        normal_limit=normal_limit(len(scores)),
        cutoff=cutoff,
        probability=odds,
        adjustment=fit_adjustment(repeats, cohort.adjusters[cohort.references])
        if cohort.covariates and varies
        else None,
        sites=site_references(repeats, facts[SITE].to_numpy(dtype=str))
        if cohort.sites.names and varies
        else {},
        errors=_errors(fit) if varies else None,
    )


def _errors(fit: Fit[Any]) -> tuple[float, float] | None:
    """How much the controls' mean and SD move when the whole model is made anew."""
    resampled = [
        held_out["score"][0, fit.cohort.references[target.rows]]
        for target, held_out in filter(None, fit.validation.resampled or ())
    ]
    if len(varying := [scores for scores in resampled if scores.std() > 1e-9]) < 10:
        return None
    means, sds = np.array([(scores.mean(), scores.std()) for scores in varying]).T
    scale = np.sqrt(fit.validation.resampled_share)
    return float(scale * means.std(ddof=1) / np.median(sds)), float(scale * np.log(sds).std(ddof=1))


def _with_retest(model: FittedModel, changes: pd.DataFrame) -> Reference:
    """From people in whom nothing should have changed: controls, and anyone scanned as a retest."""
    if not isinstance(model.reference, ControlReference) or changes.empty:
        return model.reference
    steady = changes["session_id_later"].str.fullmatch(r"ses-(retest|rescan)\d*", case=False)
    if len(model.groups) > 1 or model.origin:
        steady |= (changes[["group_first", "group_later"]] == model.groups[0]).all(axis=1)
    own = changes[steady].drop_duplicates("participant_id")["change"]
    if len(own) < FEWEST_PEOPLE:
        return model.reference
    limit = stdtrit(len(own), 0.975) * np.sqrt((own**2).mean())
    return model.reference.changed(retest_limit=rounded(limit))


def _with_quantiles(reference: Reference, cohort: Cohort, scores: pd.DataFrame) -> Reference:
    if not isinstance(reference, ControlReference):
        return reference

    def of(column: str) -> dict[str, tuple[float, ...]]:
        first = scores.loc[cohort.deriving & (cohort.scans["visit"] == 0), column].dropna()
        by_group = {
            group: first[cohort.labels[first.index] == k] for k, group in enumerate(cohort.groups)
        }
        return {
            group: smooth_quantiles(z.to_numpy())
            for group, z in by_group.items()
            if len(z) >= FEWEST_PEOPLE
        }

    return reference.changed(
        quantiles=of("z"), adjusted_quantiles=of("z_adjusted") if reference.adjustment else {}
    )
