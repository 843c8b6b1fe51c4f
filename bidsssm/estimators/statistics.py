"""Classical statistics on scores, and how well they separate groups."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtri, fdtri, nctdtrinc, ndtri, stdtr, stdtrit

from bidsssm.estimators.types import AnyArray, Bools, Floats, Ints

_HUGE_T = 300
UNDECIDED = -1


def student_t(scores: Floats, labels: Bools) -> tuple[Floats, Floats]:
    """Cases minus controls and its pooled-variance t, each (P, k), for scores (m, k)."""
    m = len(scores)
    centred = scores - scores.mean(axis=0)
    n_cases = labels.sum(axis=1, keepdims=True)
    inverse_sizes = 1 / n_cases + 1 / (m - n_cases)
    difference = (labels @ centred) * inverse_sizes
    total = (centred**2).sum(axis=0)
    within = np.maximum(total - difference**2 / inverse_sizes, 1e-14 * total + 1e-300)
    return difference, difference / np.sqrt(within / max(m - 2, 1) * inverse_sizes)


def two_sided_p(t: Floats | float, degrees: float) -> Floats:
    """The two-sided p-value of Student's t."""
    return 2 * stdtr(degrees, -np.abs(t))


def student_p(values: Floats, case: Bools) -> Floats:
    """(k,) p-values of Student's two-sample t-test on the columns of (n, k) values."""
    _, t = student_t(values, case[np.newaxis])
    return two_sided_p(t[0], len(values) - 2)


def is_paired(case: Bools, participants: AnyArray) -> bool:
    """Whether most people are in both groups, or nearly all of one group are.

    So neither one missing scan undoes a design, nor the many who never came back.
    """
    pairs = len(np.intersect1d(participants[case], participants[~case]))
    smaller = min(len(np.unique(participants[group])) for group in (case, ~case))
    return 2 * pairs > len(np.unique(participants)) or pairs >= max(3, 0.8 * smaller)


def t_test_name(case: Bools, participants: AnyArray) -> str:
    """Of the test that `group_p` takes."""
    return "paired t-test" if is_paired(case, participants) else "t-test"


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


def z_interval(z: Floats, n_controls: Floats | float) -> tuple[Floats, Floats]:
    """95% interval of z for the uncertainty in the controls' mean and SD.

    z sqrt(n) is a noncentral t, whose noncentrality is inverted (Crawford and Garthwaite).
    """
    root = np.sqrt(n_controls)
    degrees = n_controls - 1
    # The inversion takes ever longer as t grows. There, only the SD's uncertainty matters.
    huge = np.abs(z) * root > _HUGE_T
    limits = np.sort([z * np.sqrt(chdtri(degrees, p) / degrees) for p in (0.975, 0.025)], axis=0)
    moderate_t = np.where(huge, 0, z * root)
    lower = np.where(huge, limits[0], nctdtrinc(degrees, 0.975, moderate_t) / root)
    upper = np.where(huge, limits[1], nctdtrinc(degrees, 0.025, moderate_t) / root)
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
    mean = change.mean()
    error = change.std(ddof=1) / np.sqrt(len(change))
    margin = stdtrit(len(change) - 1, 0.975) * error
    p = two_sided_p(mean / error, len(change) - 1) if error > 0 else np.nan
    return Estimate(float(mean), float(mean - margin), float(mean + margin), float(p))


def agreement_icc(ratings: Floats) -> tuple[float, float, float]:
    """ICC(A,1) of (n people, k sessions) with McGraw and Wong's 95% interval.

    ICC = (MSR - MSE) / (MSR + (k - 1) MSE + k (MSC - MSE) / n).
    """
    n, k = ratings.shape
    people = ratings.mean(axis=1)
    sessions = ratings.mean(axis=0)
    msr = k * people.var(ddof=1)
    msc = n * sessions.var(ddof=1)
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
    low = fdtri(n - 1, degrees, 0.975)
    high = fdtri(degrees, n - 1, 0.975)
    spread = k * msc + (k * n - k - n) * mse
    lower = n * (msr - low * mse) / (low * spread + n * msr)
    upper = n * (high * msr - mse) / (spread + n * high * msr)
    return float(icc), float(lower), float(upper)


def rv_coefficient(first: Floats, second: Floats) -> float:
    """|A'B|^2 / (|A'A| |B'B|) in Frobenius norms, for column-centred A (n, p) and B (n, q).

    For one column each, (n,), it is Pearson's r squared.
    """
    a = (first - first.mean(axis=0)).reshape(len(first), -1)
    b = (second - second.mean(axis=0)).reshape(len(second), -1)
    norm = np.linalg.norm
    return float(norm(a.T @ b) ** 2 / (norm(a.T @ a) * norm(b.T @ b)))


def auc(scores: Floats, case: Bools) -> Floats:
    """Area under the ROC curve along the last axis; ties count a half. Shapes broadcast."""
    scores, case = np.broadcast_arrays(scores, case)
    order = np.argsort(scores, axis=-1)
    ordered = np.take_along_axis(scores, order, axis=-1)
    n = scores.shape[-1]
    starts = np.diff(ordered, axis=-1, prepend=-np.inf) > 0
    ends = np.diff(ordered, axis=-1, append=np.inf) > 0
    first = np.maximum.accumulate(np.where(starts, np.arange(n), 0), axis=-1)
    last = np.minimum.accumulate(np.where(ends, np.arange(n), n)[..., ::-1], axis=-1)[..., ::-1]
    rank_sum = ((first + last) / 2 * np.take_along_axis(case, order, axis=-1)).sum(axis=-1)
    n_cases = case.sum(axis=-1)
    return (rank_sum - n_cases * (n_cases - 1) / 2) / (n_cases * (n - n_cases))


def resampled_auc(scores: Floats, case: Bools, participants: AnyArray, counts: Floats) -> Floats:
    """(B,) AUCs of scores (R, n), averaged over the R repeats, with scans weighted by (B, n).

    Nobody is compared with themselves: each extra draw of a person would add such pairs, which
    are easier than two strangers. A resample of one person alone gives NaN.
    """
    cases = counts[:, case]
    controls = counts[:, ~case]
    _, as_case, as_control = np.intersect1d(
        participants[case], participants[~case], return_indices=True
    )
    with_self = cases[:, as_case] * controls[:, as_control]
    won = np.zeros(len(counts))
    for repeat in scores:
        case_scores = repeat[case]
        control_scores = repeat[~case]
        order = np.argsort(control_scores)
        below = np.pad(controls[:, order].cumsum(axis=1), ((0, 0), (1, 0)))
        for side in ("left", "right"):
            beaten = below[:, np.searchsorted(control_scores[order], case_scores, side)]
            won += (cases * beaten).sum(axis=1) / 2
        beats_self = (np.sign(case_scores[as_case] - control_scores[as_control]) + 1) / 2
        won -= with_self @ beats_self
    pairs = cases.sum(axis=1) * controls.sum(axis=1) - with_self.sum(axis=1)
    return won / len(scores) / np.where(pairs > 0, pairs, np.nan)


def perfect_share_bound(size: float) -> float:
    """Lower end of the exact 95% binomial interval of `size` hits in as many tries."""
    return float(0.025 ** (1 / size))


def perfect_auc_bound(n_cases: int, n_controls: int) -> float:
    """Lower end of the 95% score interval of an AUC of 1, by Newcombe's variance."""
    area = np.linspace(0, 1, 10_001)[:-1]
    terms = (1 - area) / (2 - area) + area / (1 + area)
    variance = area * (1 - area) * (1 + ((n_cases + n_controls) / 2 - 1) * terms)
    inside = (1 - area) ** 2 <= 1.959964**2 * variance / (n_cases * n_controls)
    return float(area[inside].min(initial=area[-1]))


def roc_points(scores: Floats, case: Bools) -> tuple[Floats, Floats, Floats]:
    """False and true positive rates of `score >= threshold`, with the falling thresholds."""
    thresholds = np.concatenate([[np.inf], np.unique(scores)[::-1]])

    def rate(group: Floats) -> Floats:
        return 1 - np.searchsorted(np.sort(group), thresholds) / len(group)

    return rate(scores[~case]), rate(scores[case]), thresholds


def equal_error_accuracy(scores: Floats, case: Bools) -> float:
    """Where the ROC curve of scores (n,) has as much sensitivity as specificity."""
    false_positives, hits, _ = roc_points(scores, case)
    return float(np.interp(1, false_positives + hits, hits))


def mean_roc(scores: Floats, case: Bools) -> tuple[Floats, Floats]:
    """The ROC curve of (R, n) scores: the true positive rate, averaged over the repeats."""
    curves = [roc_points(repeat, case)[:2] for repeat in scores]
    if len(curves) == 1:
        return curves[0]
    n_controls = (~case).sum()
    edges = np.arange(n_controls + 1) / n_controls
    middles = (edges[1:] + edges[:-1]) / 2
    heights = np.mean([np.interp(middles, *curve) for curve in curves], axis=0)
    return np.repeat(edges, 2), np.concatenate([[0], np.repeat(heights, 2), [1]])


def youden_cutoff(scores: Floats, case: Bools) -> float:
    """The cut-off with the largest sensitivity plus specificity, midway between two scores.

    Of several equally good ones it takes the middle one.
    """
    false, true, thresholds = roc_points(scores, case)
    if len(thresholds) < 3:
        return float(thresholds[-1])
    youden = (true - false)[1:-1]
    best = np.flatnonzero(youden > youden.max() - 1e-12) + 1
    chosen = best[len(best) // 2]
    return float((thresholds[chosen] + thresholds[chosen + 1]) / 2)


def decide(probabilities: Floats, threshold: float = 0.75) -> Ints:
    """The likeliest class of (..., k) probabilities, or UNDECIDED if none reaches threshold."""
    if not 0 <= threshold <= 1:
        raise ValueError(f"threshold must lie between 0 and 1, not {threshold}.")
    confident = probabilities.max(axis=-1) >= threshold
    return np.where(confident, probabilities.argmax(axis=-1), UNDECIDED)
