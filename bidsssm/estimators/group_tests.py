"""Tests of whether groups differ in a category, or several groups in a number."""

from typing import NamedTuple

import numpy as np
from scipy.special import betaln, chdtrc, fdtrc

from bidsssm.estimators.types import AnyArray, Floats, Ints


def independence_p(counts: Ints) -> float:
    """Of (2, k) counts: Fisher's exact test for two categories, and else the chi-squared test."""
    if counts.shape[1] == 2:
        return _fisher_p(counts)
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    return float(chdtrc(counts.shape[1] - 1, ((counts - expected) ** 2 / expected).sum()))


def _fisher_p(counts: Ints) -> float:
    """scipy.stats has it, but takes half a second to import."""
    first, second = counts.sum(axis=1)
    marked = counts[:, 0].sum()
    possible = np.arange(max(0, marked - second), min(first, marked) + 1)
    logs = -betaln(possible + 1, first - possible + 1)
    logs -= betaln(marked - possible + 1, second - marked + possible + 1)
    chances = np.exp(logs - logs.max())
    is_as_rare = logs <= logs[counts[0, 0] - possible[0]] + 1e-9
    return float(chances[is_as_rare].sum() / chances.sum())


class Anova(NamedTuple):
    f: float
    between_degrees: int
    within_degrees: int
    p: float


def one_way_anova(values: Floats, groups: AnyArray) -> Anova:
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.bincount(group, values) / sizes
    between = len(sizes) - 1
    within = len(values) - len(sizes)
    with np.errstate(divide="ignore", invalid="ignore"):
        noise = ((values - means[group]) ** 2).sum() / within
        f = sizes @ (means - values.mean()) ** 2 / between / noise
    return Anova(float(f), between, within, float(fdtrc(between, within, f)))
