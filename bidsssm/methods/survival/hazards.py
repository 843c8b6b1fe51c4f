"""Cox models of z and the covariates, in the people who were followed."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import listing, refusal
from bidsssm.estimators.event_times.cox import Cox
from bidsssm.estimators.event_times.kaplan_meier import kaplan_meier
from bidsssm.estimators.types import CannotFitError, Floats, Ints
from bidsssm.methods.survival.settings import SurvivalSettings
from bidsssm.model.covariates import usable_levels
from bidsssm.validation.event_target import EventTimes
from bidsssm.validation.permutation import SIGNIFICANCE

_EVENTS_PER_TERM = 5
_EVENTS_FOR_A_PATTERN = 10


def check_events(settings: SurvivalSettings, follow_up: Floats, terms: int) -> None:
    events = int((follow_up > 0).sum())
    where = f"event '{settings.event}'"
    if not events:
        cause = f"happens to none of the {len(follow_up)} people who have a time and a usable scan"
        raise refusal(where, cause, "Check its coding, and who is selected.")
    needed = max(_EVENTS_PER_TERM * terms, 0 if settings.model else _EVENTS_FOR_A_PATTERN)
    if events < needed:
        what = "a hazard ratio needs" if settings.model else "a new pattern needs"
        remedy = "Add people, or follow them for longer."
        if needed > _EVENTS_PER_TERM and terms > 1:
            what = f"z and the covariates are {terms} terms, which need"
            remedy = f"Use fewer covariates. {remedy}"
        raise refusal(where, f"has too few events: {events}, where {what} {needed}", remedy)


@dataclass(frozen=True)
class Followed:
    """One row for each person."""

    target: EventTimes
    z: Floats
    levels: dict[str, tuple[str, ...]]  # of the covariates
    has_relatives: bool

    @classmethod
    def of(cls, cohort: Cohort, z: Floats) -> Self:
        """`z` has a value for each scan of the cohort."""
        target = EventTimes.of(cohort)
        target = target.take(np.flatnonzero(target.judged & ~np.isnan(z[target.rows])))
        covariates = cohort.facts.loc[cohort.references, list(cohort.covariates)]
        levels = usable_levels(covariates) if cohort.covariates else {}
        has_relatives = len(set(target.families)) < len(target.rows)
        return cls(target, z[target.rows], levels, has_relatives)

    def take(self, rows: Ints) -> Self:
        return replace(self, target=self.target.take(rows), z=self.z[rows])

    def until(self, horizon: float) -> Self:
        """As if all follow-up had ended then."""
        values = np.where(np.abs(self.follow_up) > horizon, -horizon, self.follow_up)
        return replace(self, target=replace(self.target, values=values))

    @property
    def follow_up(self) -> Floats:
        return self.target.values

    @property
    def columns(self) -> Floats:
        """(n, k) z, and then the covariates."""
        covariates = self.target.covariates
        return np.column_stack([self.z] if covariates is None else [self.z, covariates])

    def cox(self, terms: slice = slice(None), *, by_site: bool = True) -> Cox:
        return Cox(self.columns[:, terms], self.follow_up, self.target.units if by_site else None)

    def covariate_terms(self, cohort: Cohort) -> list[str]:
        terms = []
        for name, levels in self.levels.items():
            meanings = cohort.category_meanings.get(name, {})
            first, *others = [meanings.get(level, level) for level in levels] or [""]
            terms += [f"{name} ({level} against {first})" for level in others] if levels else [name]
        return terms


class Hazards(NamedTuple):
    adjusted: pd.DataFrame  # a row for each term, z first
    alone: pd.DataFrame  # each term in a model of its own, without the sites
    proportionality_p: Floats  # of each term
    gain_p: float  # of z over the covariates, by the likelihood ratio

    @property
    def are_proportional(self) -> bool:
        return not (self.proportionality_p < SIGNIFICANCE).any()


def hazards_of(followed: Followed, terms: list[str]) -> Hazards:
    steps = np.array([1, *map(_step_of, followed.columns.T[1:])])
    terms = [
        term if step == 1 else f"{term} (for {step:g})"
        for term, step in zip(terms, steps, strict=True)
    ]
    _check_categories(followed, terms)
    try:
        adjusted = _ratios(followed, followed.cox(), steps)
        each = [
            _ratios(followed, followed.cox(slice(at, at + 1), by_site=False), step)
            for at, step in enumerate(steps)
        ]
        alone = pd.concat(each, ignore_index=True)
    except CannotFitError:
        cause = (
            "have no finite hazard ratios: a category has no event, a term orders the events "
            "perfectly or follows from the others and the sites, or no site has two people"
        )
        remedy = "Merge categories, use fewer covariates, or set `site_column` to false."
        raise refusal(f"the terms {listing(terms)}", cause, remedy) from None
    cox = followed.cox()
    fit = cox.fit()
    gain = 2 * (fit.log_likelihood - followed.cox(slice(1, None)).fit().log_likelihood)
    for frame in (adjusted, alone):
        frame.insert(0, "term", terms)
    # As in R's cox.zph, time is measured by the share who have had the event before it.
    curve = kaplan_meier(followed.follow_up)
    scale = 1 - curve.survival[np.searchsorted(curve.times, cox.sets.times) - 1]
    gain_p = adjusted["p"].iloc[0] if followed.has_relatives else chdtrc(1, max(gain, 0))
    return Hazards(adjusted, alone, cox.proportionality_p(fit, scale), float(gain_p))


def _check_categories(followed: Followed, terms: list[str]) -> None:
    has_event = followed.follow_up > 0
    for term, column in zip(terms[1:], followed.columns.T[1:], strict=True):
        if len(set(column)) == 2 and len(set(column[has_event])) == 1:
            cause = "has no finite hazard ratio, since one of its categories has no event"
            raise refusal(
                f"the term {term}", cause, "Merge categories, or leave the covariate out."
            )


def _step_of(covariate: Floats) -> float:
    """1, or a power of ten where one unit is far more than people differ by."""
    span = np.ptp(covariate)
    return 10.0 ** np.floor(np.log10(span)) if 0 < span < 1 else 1


def _ratios(followed: Followed, cox: Cox, steps: Floats) -> pd.DataFrame:
    fit = cox.fit()
    families = followed.target.families if followed.has_relatives else None
    errors = steps * np.sqrt(np.diag(cox.covariance(fit, families)))
    margins = ndtri(0.975) * errors
    logs = steps * fit.coefficients
    ratios = {"hazard_ratio": logs, "lower": logs - margins, "upper": logs + margins}
    return pd.DataFrame(ratios).map(np.exp).assign(p=2 * ndtr(-np.abs(logs) / errors))
