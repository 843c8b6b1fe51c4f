"""How well scores separate two groups."""

import numpy as np

from bidsssm.estimators.arrays import AnyArray, Bools, Floats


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
    wins = np.zeros((case.sum(), (~case).sum()))
    for repeat in scores:
        wins += (np.sign(np.subtract.outer(repeat[case], repeat[~case])) + 1) / (2 * len(scores))
    cases, controls = counts[:, case], counts[:, ~case]
    strangers = participants[case, np.newaxis] != participants[~case]
    won, pairs = (((cases @ one) * controls).sum(axis=1) for one in (wins * strangers, strangers))
    return won / np.where(pairs > 0, pairs, np.nan)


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
