"""The share of people who are free of the event (Kaplan and Meier 1958)."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from bidsssm.estimators.types import Floats


class Curve(NamedTuple):
    """At time 0 and then at each time that a follow-up ends, with its 95% interval."""

    times: Floats
    survival: Floats
    lower: Floats
    upper: Floats

    def risk_by(self, horizon: float) -> tuple[float, float, float]:
        """With its interval. NaN if the last person left before it, without an event."""
        if horizon > self.times[-1] and self.survival[-1] > 0:
            return np.nan, np.nan, np.nan
        at = np.searchsorted(self.times, horizon, side="right") - 1
        return 1 - self.survival[at], 1 - self.upper[at], 1 - self.lower[at]


def kaplan_meier(follow_up: Floats) -> Curve:
    """Intervals are Greenwood's on the log-log scale, and binomial where the curve is 1 or 0."""
    times, place, ending = np.unique(np.abs(follow_up), return_inverse=True, return_counts=True)
    at_risk = ending[::-1].cumsum()[::-1]
    events = np.bincount(place, follow_up > 0)
    survival = np.cumprod(1 - events / at_risk)
    is_inside = (survival > 0) & (survival < 1)
    variance = np.cumsum(events / (at_risk * np.maximum(at_risk - events, 1)))
    spread = np.exp(ndtri(0.975) * np.sqrt(variance) / -np.log(np.where(is_inside, survival, 0.5)))
    lower = np.where(survival == 1, 0.025 ** (1 / at_risk), survival**spread)
    upper = np.where(
        survival == 0, 1 - 0.025 ** (1 / events.sum().clip(1)), survival ** (1 / spread)
    )
    return Curve(np.append(0, times), *(np.append(1, each) for each in (survival, lower, upper)))
