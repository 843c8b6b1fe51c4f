"""The time to an event as the target, and how well scores put people in its order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from bidsssm.estimators.event_times.concordance import pairs_of, standard_error
from bidsssm.estimators.event_times.cox import Cox
from bidsssm.estimators.types import AnyArray, Floats, Ints
from bidsssm.model.covariates import adjusted_z
from bidsssm.model.schema import Concordance, ModelStages
from bidsssm.validation.performance import Assessment, Outcomes
from bidsssm.validation.targets import HeldOut, Target

_FEWEST_TO_BALANCE = 10
_FEWEST_EVENTS = 3


def concordance_of(outcomes: Outcomes) -> float:
    return pairs_of(outcomes.scores, outcomes.truth, outcomes.units).concordance


@dataclass(frozen=True, kw_only=True)
class EventTimes(Target):
    """A value is the time of the event, or the negative of the time at which follow-up ended."""

    @cached_property
    def units(self) -> Ints:
        """Each person's site, since only people of one site are compared."""
        return np.zeros_like(self.rows) if self.sites is None else self.sites

    @property
    def strata(self) -> Ints:
        has_event = np.asarray(self.values > 0)
        if np.bincount(has_event[self.fitted], minlength=2).min() < _FEWEST_TO_BALANCE:
            return np.zeros_like(self.rows)
        return has_event.astype(int)

    @property
    def predictors(self) -> Floats:
        return np.column_stack([self.values > 0, np.log(np.abs(self.values))])

    @property
    def as_one_number(self) -> Floats:
        """Each person's event, less the number that their follow-up leads one to expect."""
        no_terms = np.zeros((len(self.values), 0))
        return Cox(no_terms, self.values, self.units).martingale_residuals(np.zeros(0))

    def _adjusted(self, scores: Floats) -> Floats:
        """(R, n) less what the covariates explain of them, which is no merit of the scan."""
        if self.covariates is None:
            return scores
        sites = np.equal.outer(self.units, np.unique(self.units))
        design = np.column_stack([sites, self.covariates])
        return scores - scores[:, self.judged] @ np.linalg.pinv(design[self.judged]).T @ design.T

    def finished(self, held_out: HeldOut, folds: Ints) -> HeldOut:
        return held_out | {"adjusted": self._adjusted(held_out["score"])}

    def as_held_out(self, model: ModelStages, decisions: Floats, facts: pd.DataFrame) -> HeldOut:
        if model.adjustment:
            decisions, _ = adjusted_z(model.adjustment, decisions, facts)
        return {"score": decisions[np.newaxis]}

    def metric(self, scores: Floats, values: AnyArray) -> Floats:
        at = self.judged
        repeats = zip(self._adjusted(scores), np.broadcast_to(values, scores.shape), strict=True)
        pairs = (pairs_of(row[None, at], truth[at], self.units[at]) for row, truth in repeats)
        return np.array([each.concordance for each in pairs])

    def assess(self, outcomes: Outcomes, seed: int) -> Assessment | None:
        pairs = pairs_of(outcomes.scores, outcomes.truth, outcomes.units)
        events = int((outcomes.truth > 0).sum())
        if events < _FEWEST_EVENTS or not pairs.known.any():
            return None
        value = pairs.concordance
        error = standard_error(pairs.influence, outcomes.families)
        again = np.array([concordance_of(refit) for refit in outcomes.refitted])
        fixed = _interval(value, error, events)
        summary = Concordance(
            concordance=value,
            concordance_interval=outcomes.widened(value, fixed, again[~np.isnan(again)]),
            people=len(outcomes.truth),
            events=events,
        )
        return Assessment(summary, {})


def _interval(value: float, error: float, events: int) -> tuple[float, float]:
    """On the logit scale. A perfect order has no error, and gets the limit of so many successes."""
    if not 0 < value < 1:
        bound = 0.025 ** (1 / events)
        return (bound, 1) if value else (0, 1 - bound)
    margin = stdtrit(events - 1, 0.975) * error / (value * (1 - value))
    return float(expit(logit(value) - margin)), float(expit(logit(value) + margin))
