"""All that is worked out from z, whether that is of a locked pattern or of a new one."""

from dataclasses import dataclass
from typing import NamedTuple

from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import refusal
from bidsssm.derivation.regression_pattern import RegressionDetails
from bidsssm.estimators.types import CannotFitError, Floats, Ints
from bidsssm.methods.survival.hazards import Followed, Hazards, check_events, hazards_of
from bidsssm.methods.survival.risks import HeldOutRisks, held_out_risks, horizon_of, prognosis_of
from bidsssm.methods.survival.settings import SurvivalSettings
from bidsssm.methods.survival.site_times import check_one_unit
from bidsssm.model.prognosis import Prognosis


class TimeToEvent(NamedTuple):
    followed: Followed
    hazards: Hazards
    prognosis: Prognosis
    risks: HeldOutRisks
    folds: Ints  # of those risks


@dataclass(frozen=True)
class SurvivalDetails(RegressionDetails):
    study: TimeToEvent


def time_to_event(
    settings: SurvivalSettings, cohort: Cohort, z: Floats, name: str, seed: int
) -> TimeToEvent:
    """`z` has a value for each scan of the cohort, and `name` is its term."""
    followed = Followed.of(cohort, z)
    terms = [name, *followed.covariate_terms(cohort)]
    check_events(settings, followed.follow_up, len(terms))
    check_one_unit(settings, cohort, followed)
    horizon = horizon_of(settings, followed.follow_up, cohort.time_unit)
    hazards = hazards_of(followed, terms)
    folds = followed.target.split(settings.folds, settings.repeats, seed)
    prognosis = prognosis_of(followed, cohort, settings.event_name, horizon)
    risks = held_out_risks(followed, horizon, folds)
    if hazards.are_proportional:
        return TimeToEvent(followed, hazards, prognosis, risks, folds)
    # What happens after the horizon would then bias the risk by it.
    early = followed.until(horizon)
    try:
        prognosis = prognosis_of(early, cohort, settings.event_name, horizon).changed(
            events=prognosis.events
        )
    except CannotFitError:
        cause = "has too few events before it for the risks, as the hazards are not proportional"
        raise refusal("`horizon`", cause, "Set a later one, or use fewer covariates.") from None
    risks = risks._replace(calibration=held_out_risks(early, horizon, folds).calibration)
    return TimeToEvent(followed, hazards, prognosis, risks, folds)
