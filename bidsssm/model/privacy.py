"""Summaries of a group that give away no single person's value."""

import numpy as np
from scipy.special import betainc, ndtri

from bidsssm.estimators.types import Bools, Floats

FEWEST_PEOPLE = 5  # behind any image, profile or quantile that a model stores
# The share of the squared weight that one person may have in anything a model lets one work out.
SHARE_LIMIT = 0.5
_FEWEST_FOR_QUANTILES = 100
_FEWEST_WHO_DIFFER = 3
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)


def rounded(value: float, digits: int = 2) -> float:
    """To that many significant digits."""
    return float(f"{value:.{digits}g}")


def rests_on_few(values: Floats) -> Bools:
    """The columns of (n, p) in which all but one or two people agree. A mean gives those away."""
    ordered = np.sort(values, axis=0)  # NaN comes last
    present = (~np.isnan(values)).sum(axis=0)
    usual = np.take_along_axis(ordered, present[np.newaxis] // 2, axis=0)
    others = present - (values == usual).sum(axis=0)
    return (others > 0) & (others < _FEWEST_WHO_DIFFER) & (present >= FEWEST_PEOPLE)


def smooth_quantiles(values: Floats) -> tuple[float, ...]:
    """Of z-scores, to one decimal. In a large group they are Harrell and Davis's.

    In a smaller one the outer ones would be its extreme people, so they are those of a gamma
    distribution with the group's mean, SD and skewness (Wilson and Hilferty's approximation).
    """
    n = len(values)
    if n < _FEWEST_FOR_QUANTILES:
        standard = (values - values.mean()) / (values.std() or 1)
        sixth = float(np.clip((standard**3).mean(), -2, 2)) / 6
        normal = ndtri(QUANTILES) - sixth
        skewed = normal + sixth * normal**2 + sixth**2 * normal**3 / 3
        return tuple((values.mean() + values.std(ddof=1) * skewed).round(1).tolist())
    shares = np.array(QUANTILES)[:, np.newaxis]
    weights = np.diff(betainc(shares * (n + 1), (1 - shares) * (n + 1), np.arange(n + 1) / n))
    return tuple((weights @ np.sort(values)).round(1).tolist())


def outer_limits(
    lowest: float, highest: float, sd: float, *, shared: tuple[bool, bool] = (False, False)
) -> tuple[float, float]:
    """Round numbers just outside a range, on steps of about half an SD.

    An end that is `shared` by many people is nobody's own, and is kept. Signs are kept too.
    """
    size = sd / 2 or abs(highest) or 1
    power = 10 ** np.floor(np.log10(size))
    step = power * max(factor for factor in (1, 2, 5) if factor * power <= size * (1 + 1e-9))
    low = step * np.ceil(lowest / step - 1 - 1e-9)
    high = step * np.floor(highest / step + 1 + 1e-9)
    if lowest >= 0 >= low:
        low = 2 ** np.ceil(np.log2(lowest) - 1 - 1e-9) if lowest else 0
    keeps_lowest, keeps_highest = shared
    if keeps_lowest:
        low = lowest
    if keeps_highest:
        high = highest
    return rounded(low, 10), rounded(high, 10)


def limits_of(values: Floats) -> tuple[float, float]:
    """The `outer_limits` of those values that are not missing."""
    values = values[~np.isnan(values)]
    lowest = values.min()
    highest = values.max()
    shared = (
        bool((values == lowest).sum() >= FEWEST_PEOPLE),
        bool((values == highest).sum() >= FEWEST_PEOPLE),
    )
    return outer_limits(lowest, highest, float(values.std()), shared=shared)
