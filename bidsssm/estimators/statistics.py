"""Classical statistics on scores."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtri, nctdtrinc, ndtri, stdtr, stdtrit

from bidsssm.estimators.arrays import AnyArray, Bools, Floats

_HUGE_T = 300


def student_t(scores: Floats, labels: Bools) -> tuple[Floats, Floats]:
    """Cases minus controls and its pooled-variance t, each (P, k), for scores (m, k)."""
    m = len(scores)
    centred = scores - scores.mean(axis=0)
    n_cases = labels.sum(axis=1, keepdims=True)
    inverse_sizes = 1 / n_cases + 1 / (m - n_cases)
    difference = (labels @ centred) * inverse_sizes
    total = (centred**2).sum(axis=0)
    within = np.maximum(total - difference**2 / inverse_sizes, 1e-14 * total + 1e-300)
    return difference, difference / np.sqrt(within / (m - 2) * inverse_sizes)


def two_sided_p(t: Floats | float, degrees: float) -> Floats:
    return 2 * stdtr(degrees, -np.abs(t))


def student_p(values: Floats, case: Bools) -> Floats:
    """(k,) p-values of Student's two-sample t-test on the columns of (n, k) values."""
    return two_sided_p(student_t(values, case[np.newaxis])[1][0], len(values) - 2)


def is_paired(case: Bools, participants: AnyArray) -> bool:
    """Whether most people are in both groups, so that one missing scan does not undo a design."""
    both = np.intersect1d(participants[case], participants[~case])
    return 2 * len(both) > len(np.unique(participants))


def group_p(values: Floats, case: Bools, participants: AnyArray) -> Floats:
    """As `student_p`, but a paired design gets the paired test of its complete pairs."""
    if not is_paired(case, participants):
        return student_p(values, case)
    _, cases, controls = np.intersect1d(
        participants[case], participants[~case], return_indices=True
    )
    changes = values[case][cases] - values[~case][controls]
    return np.array([mean_change(change).p for change in changes.T])


def normal_limit(n_controls: int) -> float:
    """The z that 5% of new controls exceed: t(0.95, n - 1) sqrt(1 + 1/n)."""
    return float(stdtrit(n_controls - 1, 0.95) * np.sqrt(1 + 1 / n_controls))


def z_interval(z: Floats, n_controls: int) -> tuple[Floats, Floats]:
    """95% interval of z for the uncertainty in the controls' mean and SD.

    z sqrt(n) is a noncentral t, whose noncentrality is inverted (Crawford and Garthwaite).
    """
    root, degrees = np.sqrt(n_controls), n_controls - 1
    # The inversion takes ever longer as t grows. There, only the SD's uncertainty matters.
    huge = np.abs(z) * root > _HUGE_T
    limits = np.sort(np.multiply.outer(np.sqrt(chdtri(degrees, [0.975, 0.025]) / degrees), z), 0)
    lower, upper = (
        np.where(huge, limit, nctdtrinc(degrees, p, np.where(huge, 0, z * root)) / root)
        for p, limit in zip((0.975, 0.025), limits, strict=True)
    )
    return lower, upper


class Estimate(NamedTuple):
    value: float
    lower: float
    upper: float
    p: float


def pearson(x: Floats, y: Floats) -> Estimate:
    """Pearson's r with Fisher's 95% interval. Needs four pairs, and neither side constant."""
    if len(x) < 4 or np.ptp(x) == 0 or np.ptp(y) == 0:
        return Estimate(np.nan, np.nan, np.nan, np.nan)
    r = np.clip(np.corrcoef(x, y)[0, 1], -1 + 1e-15, 1 - 1e-15)
    lower, upper = np.tanh(np.arctanh(r) + ndtri([0.025, 0.975]) / np.sqrt(len(x) - 3))
    t = r * np.sqrt((len(x) - 2) / (1 - r**2))
    return Estimate(float(r), float(lower), float(upper), float(two_sided_p(t, len(x) - 2)))


def mean_change(change: Floats) -> Estimate:
    """Mean of paired differences, with its 95% interval and paired t-test."""
    mean, error = change.mean(), change.std(ddof=1) / np.sqrt(len(change))
    margin = stdtrit(len(change) - 1, 0.975) * error
    p = two_sided_p(mean / error, len(change) - 1) if error > 0 else np.nan
    return Estimate(float(mean), float(mean - margin), float(mean + margin), float(p))


def agreement_icc(ratings: Floats) -> tuple[float, float, float]:
    """ICC(A,1) of (n people, k sessions) with McGraw and Wong's 95% interval.

    ICC = (MSR - MSE) / (MSR + (k - 1) MSE + k (MSC - MSE) / n).
    """
    n, k = ratings.shape
    people, sessions = ratings.mean(axis=1), ratings.mean(axis=0)
    msr, msc = k * people.var(ddof=1), n * sessions.var(ddof=1)
    residual = ratings - people[:, np.newaxis] - sessions + ratings.mean()
    mse = (residual**2).sum() / ((n - 1) * (k - 1))
    if mse + msc <= 1e-12 * msr:
        return (1.0, 1.0, 1.0) if msr > 0 else (np.nan, np.nan, np.nan)
    icc = (msr - mse) / (msr + (k - 1) * mse + k * (msc - mse) / n)
    a = k * icc / (n * (1 - icc))
    b = 1 + a * (n - 1)
    degrees = (a * msc + b * mse) ** 2 / (
        (a * msc) ** 2 / (k - 1) + (b * mse) ** 2 / ((n - 1) * (k - 1))
    )
    low, high = fdtri(n - 1, degrees, 0.975), fdtri(degrees, n - 1, 0.975)
    spread = k * msc + (k * n - k - n) * mse
    lower = n * (msr - low * mse) / (low * spread + n * msr)
    upper = n * (high * msr - mse) / (spread + n * high * msr)
    return float(icc), float(lower), float(upper)


def rv_coefficient(first: Floats, second: Floats) -> float:
    """|A'B|^2 / (|A'A| |B'B|) in Frobenius norms, for column-centred A (n, p) and B (n, q).

    For one column each, (n,), it is Pearson's r squared.
    """
    a, b = ((each - each.mean(axis=0)).reshape(len(each), -1) for each in (first, second))
    norm = np.linalg.norm
    return float(norm(a.T @ b) ** 2 / (norm(a.T @ a) * norm(b.T @ b)))
