"""The risk by a horizon: the model that gives it, and how it fares in people who were left out."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import ExitCode, refusal
from bidsssm.estimators.event_times.concordance import Pairs, pairs_of, standard_error
from bidsssm.estimators.event_times.cox import Cox, weak_penalties
from bidsssm.estimators.event_times.kaplan_meier import kaplan_meier
from bidsssm.estimators.statistics import Estimate
from bidsssm.estimators.types import CannotFitError, Floats, Ints
from bidsssm.methods.survival.hazards import Followed
from bidsssm.methods.survival.settings import SurvivalSettings
from bidsssm.model.privacy import limits_of, rounded
from bidsssm.model.prognosis import Z_TERM, Prognosis, risk_of

_FEWEST_AT_THE_HORIZON = 5  # people who are still followed
_FEWEST_BY_THE_HORIZON = 3  # events
_EVENTS_PER_BIN = 10
_ROUND_TIMES = {
    "months": (1, 3, 6, 12, 18, 24, 36, 48, 60, 120),
    "weeks": (4, 12, 26, 52, 104, 156, 260),
    "days": (30, 90, 180, 365, 730, 1095, 1825, 3650),
}


def round_times(longest: float, unit: str) -> Floats:
    """Up to the longest, in rising order."""
    times = np.outer(10.0 ** np.arange(-3, 7), (1, 2, 3, 5)).ravel().round(3)
    if unit in _ROUND_TIMES and longest > 2 * _ROUND_TIMES[unit][0]:
        times = np.array(_ROUND_TIMES[unit], dtype=float)
    return times[times <= longest]


def horizon_of(settings: SurvivalSettings, follow_up: Floats, unit: str) -> float:
    """By default a round time near the median follow-up, so that it is nobody's own."""
    last = np.sort(np.abs(follow_up))[-_FEWEST_AT_THE_HORIZON]
    first = np.sort(follow_up[follow_up > 0])[_FEWEST_BY_THE_HORIZON - 1]
    if settings.horizon is None:
        times = round_times(last, unit)
        if len(times := times[times >= first]):
            return float(times[np.abs(np.log(times / np.median(np.abs(follow_up)))).argmin()])
        for digits in (1, 2, 3):
            if first <= (middle := rounded((first + last) / 2, digits)) <= last:
                return middle
    elif first <= settings.horizon <= last:
        return settings.horizon
    cause = (
        f"must lie between {first:.3g} and {last:.3g} {unit or 'in the units of the time'}, with "
        f"{_FEWEST_BY_THE_HORIZON} events before it and {_FEWEST_AT_THE_HORIZON} people "
        "still followed"
    )
    raise refusal("`horizon`", cause, "Set it within that range.", ExitCode.USAGE)


def prognosis_of(followed: Followed, cohort: Cohort, event: str, horizon: float) -> Prognosis:
    """The hazard ratios are those within sites. A new person gets the sites' common baseline."""
    cox = followed.cox()
    fit = cox.fit()
    baseline = followed.cox(by_site=False).baseline(fit.coefficients, horizon)
    families = followed.target.families if followed.has_relatives else None
    facts = cohort.facts.iloc[followed.target.rows]
    ranges = {Z_TERM: limits_of(followed.z)}
    for name, levels in followed.levels.items():
        if not levels:
            ranges[name] = limits_of(facts[name].to_numpy(dtype=float))
    # Rounded, since they are sums in which the highest risks weigh most.
    steps = 10 ** np.floor(np.log10(followed.columns.std(axis=0) / 10))
    means = ((baseline.means / steps).round() * steps).round(12)
    return Prognosis(
        event=event,
        horizon=horizon,
        unit=cohort.time_unit,
        levels=followed.levels,
        ranges=ranges,
        coefficients=fit.coefficients.tolist(),
        covariance=cox.covariance(fit, families).tolist(),
        means=means.tolist(),
        log_hazard=round(baseline.log_hazard + (means - baseline.means) @ fit.coefficients, 4),
        variance=rounded(
            baseline.variance + _between_sites(followed, fit.coefficients, horizon), 3
        ),
        cohort_risk=round(kaplan_meier(followed.follow_up).risk_by(horizon)[0], 2),
        people=len(followed.z),
        events=int((followed.follow_up > 0).sum()),
        site=cohort.site,
        sites=len(set(followed.target.units)),
    )


def _between_sites(followed: Followed, coefficients: Floats, horizon: float) -> float:
    """The variance of the sites' log hazards, beyond what chance gives their numbers of events."""
    sites = followed.target.units
    until_then = followed.until(horizon).follow_up
    left = Cox(followed.columns, until_then).martingale_residuals(coefficients)
    _, site = np.unique(sites, return_inverse=True)
    observed = np.bincount(site, until_then > 0)
    excess = np.bincount(site, left)
    expected = (observed - excess).clip(1e-9)
    if len(expected) < 2:
        return 0
    weight = expected.sum() - expected @ expected / expected.sum()
    return float(np.log1p(max(0, (excess**2 / expected).sum() - (len(expected) - 1)) / weight))


class HeldOutRisks(NamedTuple):
    """Of Cox models that were fitted without each person."""

    calibration: pd.DataFrame  # predicted and observed risk, by predicted risk
    with_z: float  # the concordance
    without_z: float  # NaN if there are no covariates
    gain: Estimate | None


def held_out_risks(followed: Followed, horizon: float, folds: Ints) -> HeldOutRisks:
    target = followed.target
    orders, risks = _cross_validated(followed, slice(None), horizon, folds)
    pairs = pairs_of(orders, followed.follow_up, target.units)
    calibration = _calibration(followed.follow_up, risks, horizon)
    if target.covariates is None:
        return HeldOutRisks(calibration, pairs.concordance, np.nan, None)
    orders, _ = _cross_validated(followed, slice(1, None), horizon, folds)
    clinical = _no_worse_than_chance(pairs_of(orders, followed.follow_up, target.units))
    gain = pairs.concordance - clinical.concordance
    margin = ndtri(0.975) * standard_error(pairs.influence - clinical.influence, target.families)
    estimate = Estimate(gain, gain - margin, gain + margin, np.nan)
    return HeldOutRisks(calibration, pairs.concordance, clinical.concordance, estimate)


def _no_worse_than_chance(pairs: Pairs) -> Pairs:
    """Cross-validation takes useless covariates far under 0.5, which z would seem to make up."""
    return pairs if pairs.concordance >= 0.5 else Pairs(pairs.known, pairs.known / 2)


def _cross_validated(
    followed: Followed, terms: slice, horizon: float, folds: Ints
) -> tuple[Floats, Floats]:
    """(repeats, n) each person's log hazard ratio, and (n,) their mean risk."""
    columns = followed.columns[:, terms]
    log_ratios = np.zeros(folds.shape)
    risks = np.full(folds.shape, np.nan)
    for repeat, fold in enumerate(folds):
        for train, test in followed.target.fold_rows(fold):
            training = followed.take(train)
            with suppress(CannotFitError):  # a fold that holds all of the events, or the early ones
                coefficients = training.cox(terms).fit(weak_penalties(columns)).coefficients
                log_ratios[repeat, test] = (columns[test] - columns.mean(axis=0)) @ coefficients
                baseline = training.cox(terms, by_site=False).baseline(coefficients, horizon)
                logs = baseline.log_hazard + (columns[test] - baseline.means) @ coefficients
                risks[repeat, test] = risk_of(logs)
    return log_ratios, pd.DataFrame(risks).mean().to_numpy()


def _calibration(follow_up: Floats, risks: Floats, horizon: float) -> pd.DataFrame:
    events = ((follow_up > 0) & (follow_up <= horizon)).sum()
    known = np.flatnonzero(~np.isnan(risks))
    ordered = known[np.argsort(risks[known], kind="stable")]
    rows = [
        (len(people), risks[people].mean(), *kaplan_meier(follow_up[people]).risk_by(horizon))
        for people in np.array_split(ordered, np.clip(events // _EVENTS_PER_BIN, 2, 5))
    ]
    return pd.DataFrame(rows, columns=["people", "predicted", "observed", "lower", "upper"])
