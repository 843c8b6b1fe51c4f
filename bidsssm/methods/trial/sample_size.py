"""The people that each arm of a trial needs (Ard and Edland 2011)."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from bidsssm.core.cohort import Cohort
from bidsssm.estimators.resampling import bootstrap_counts
from bidsssm.estimators.types import CannotFitError, Floats
from bidsssm.methods.trial.rates import Course, Rates, rates_of
from bidsssm.methods.trial.settings import TrialSettings

RESAMPLES = 200
_NEAR_THE_START = 0.1  # of the trial's length
_FEW = 0.1
_LIKE_INTERVAL = 0.2  # as the log of a ratio
_Z_ALPHA = ndtri(0.975)


class Progression(NamedTuple):
    """Of one endpoint, in the untreated patients and in any healthy people."""

    patients: Rates
    healthy: Rates | None
    # The mean rate, less the healthy one, over the SD of one person's measured rate.
    effect: float
    effect_interval: tuple[float, float]
    share_left: float  # of that variance, where the arms are given a common baseline


def has_uneven_screening(scans: pd.DataFrame) -> bool:
    """Whether some people's screening visit is the session in which others are treated."""
    margin = _NEAR_THE_START * scans["value"].max()
    is_screening = (scans["value"] < -margin).groupby(scans["session_id"]).mean()
    return bool(is_screening.between(_FEW, 1 - _FEW).any())


def usual_visits(settings: TrialSettings, cohort: Cohort) -> Floats:
    """The median times of the sessions that at least half of the patients came to."""
    if settings.visits:
        return np.array(sorted(settings.visits))
    scans = cohort.scans[cohort.deriving & (cohort.labels <= bool(settings.case))]
    scans = scans[scans.duplicated("person", keep=False)]
    nearest = scans.loc[scans["value"].abs().groupby(scans["person"]).idxmin()].set_index("person")
    since_start = scans["visit"] - scans["person"].map(nearest["visit"])
    labels = [scans["session_id"], scans["visit"]]
    if has_uneven_screening(scans):
        labels = [since_start]
    for label in labels:
        visits = scans.groupby(label)["value"]
        times = visits.median()[visits.size() >= scans["person"].nunique() / 2]
        if times.nunique() > 1:
            break
    start = times[times <= max(0, times.min())].max()  # earlier ones are of the screening
    return np.unique([float(f"{time:.3g}") for time in times[times >= start]])


def _are_like(visits: Floats, course: Course) -> bool:
    times = pd.Series(course.times).groupby(course.people)
    usual = (times.max() - times.min())[course.returning].median()
    return len(visits) == 2 and abs(np.log(np.ptp(visits) / usual)) < _LIKE_INTERVAL


def progression_of(
    patients: Course, healthy: Course | None, visits: Floats, seed: int
) -> Progression:
    """In a trial's own data, the variances are those of both arms."""
    rates = rates_of(patients, shares_baseline=False)
    if not rates.shows_noise and not _are_like(visits, patients):
        raise CannotFitError(
            "people with only two visits show how large a trial of those two must be, and not one "
            "with other `visits`"
        )
    normal = rates_of(healthy) if healthy else None
    normal_rate = normal.rate(0).value if normal else 0
    design = np.column_stack([np.ones(len(visits)), visits])
    of_noise = np.linalg.inv(design.T @ design)
    measured = rates.fit.random + rates.fit.residual_variance * of_noise
    # A slope through a screening visit is slowed only for a part of its length.
    dilution = (of_noise @ design.T @ visits.clip(0))[1]
    effect = dilution * (rates.rate(0).value - normal_rate) / np.sqrt(measured[1, 1])

    people = np.arange(len(patients.arms))
    draws = bootstrap_counts(patients.arms, people, RESAMPLES, seed).astype(float)
    normal_rates = np.zeros(RESAMPLES)
    if normal:
        error = np.sqrt(normal.fit.covariance[1, 1])
        steps = np.random.default_rng(seed).standard_t(normal.degrees, RESAMPLES)
        normal_rates = normal_rate + error * steps
    effects = []
    for counts, subtracted in zip(draws, normal_rates, strict=True):
        with suppress(CannotFitError):
            fit = rates.model.fit(counts, rates.fit.root)
            variance = fit.random[1, 1] + fit.residual_variance * of_noise[1, 1]
            effects.append(dilution * (fit.coefficients[1] - subtracted) / np.sqrt(variance))
    margin = rates.t * np.std(effects, ddof=1)
    share_left = dilution**2 * _with_common_baseline(rates, design) / measured[1, 1]
    # Resamples with almost no variance of slopes give huge effects, which widen only one side.
    lower = max(effect - margin, min(effect, *effects))
    upper = min(effect + margin, max(effect, *effects))
    return Progression(rates, normal, effect, (lower, upper), share_left)


def _with_common_baseline(rates: Rates, design: Floats) -> float:
    """Half the variance of the arms' difference in a trial of one person in each."""
    times = design[:, 1]
    noise = rates.fit.residual_variance * np.eye(len(times))
    weights = np.linalg.pinv(design @ rates.fit.random @ design.T + noise)
    arms = [np.column_stack([design, is_treated * times.clip(0)]) for is_treated in (0, 1)]
    information = np.sum([arm.T @ weights @ arm for arm in arms], axis=0)
    return float(np.linalg.pinv(information)[2, 2] / 2)


def per_arm(effect: float, slowing: float, power: float) -> float:
    """With Guenther's correction for a t-test. NaN if there is no change to slow."""
    if effect <= 0:
        return np.nan
    return float(
        np.ceil(2 * ((_Z_ALPHA + ndtri(power)) / (slowing * effect)) ** 2 + _Z_ALPHA**2 / 4)
    )


def sizes_of(settings: TrialSettings, endpoints: dict[str, Progression]) -> pd.DataFrame:
    rows = []
    for name, progression in endpoints.items():
        # Only a change that goes the patients' way, and further than in health, can be slowed.
        way = np.sign(progression.patients.rate(0).value)
        effect = way * progression.effect
        weakest, strongest = np.sort(way * np.array(progression.effect_interval))
        for slowing in settings.slowing:
            for power in settings.power:
                rows.append(
                    {
                        "endpoint": name,
                        "slowing": slowing,
                        "power": power,
                        "per_arm": per_arm(effect, slowing, power),
                        "lower": per_arm(strongest, slowing, power),
                        "upper": per_arm(weakest, slowing, power),
                        "with_common_baseline": per_arm(
                            effect / np.sqrt(progression.share_left), slowing, power
                        ),
                    }
                )
    counts = ["per_arm", "lower", "upper", "with_common_baseline"]
    frame = pd.DataFrame(rows)
    frame[counts] = frame[counts].clip(upper=10**9).astype("Int64")
    return frame
