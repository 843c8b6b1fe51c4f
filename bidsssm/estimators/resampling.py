"""Bootstrap draws and label permutations, both of whole participants."""

from typing import NamedTuple

import numpy as np

from bidsssm.estimators.arrays import AnyArray, Floats, Ints
from bidsssm.estimators.folds import strata

_VALUES_PER_BLOCK = 200_000  # stays in the processor's cache


def bootstrap_counts(labels: AnyArray, participants: AnyArray, count: int, seed: int) -> Ints:
    """How often each scan is drawn, (count, n), drawing participants within their groups."""
    person, stratum = strata(labels, participants)
    # People with only half a pair can be a stratum of one, which is simply always drawn.
    rng = np.random.default_rng([seed, 1])
    counts = np.zeros((count, len(stratum)), dtype=np.int64)
    for number in np.unique(stratum):
        size = int((stratum == number).sum())
        counts[:, stratum == number] = rng.multinomial(size, np.full(size, 1 / size), size=count)
    return counts[:, person]


def permuted_labels(
    labels: Ints, participants: AnyArray, count: int, seed: int, within: Ints | None = None
) -> Ints:
    """(count, n) permutations of the labels.

    Someone who is in both groups has their own labels swapped. The others exchange labels
    inside the blocks `within`: given the folds, that keeps every permutation stratified.
    """
    _, person, scans_each = np.unique(participants, return_inverse=True, return_counts=True)
    shared = np.zeros_like(person) if within is None else within
    block = np.where(scans_each[person] > 1, -1 - person, shared)
    noise = np.random.default_rng([seed, 2]).random((count, len(labels)))
    shuffled = np.argsort(block + 0.5 * noise, axis=1)
    permuted = np.empty_like(shuffled)
    permuted[:, np.argsort(block, kind="stable")] = labels[shuffled]
    return permuted


class Stability(NamedTuple):
    sd: Floats
    lower: Floats
    upper: Floats


def pattern_stability(coefficients: Floats, rows: Floats) -> Stability:
    """SD and 95% percentile interval, each (p,), of the B patterns `coefficients @ rows`.

    The (B, p) patterns are made a block of voxels at a time and never held whole.
    """
    count = len(coefficients)
    transposed = np.ascontiguousarray(coefficients.T, dtype=rows.dtype)
    position = np.array([0.025, 0.975]) * (count - 1)
    below = position.astype(int)
    summary = np.empty((3, rows.shape[1]))
    width = max(1, _VALUES_PER_BLOCK // count)
    for start in range(0, rows.shape[1], width):
        block = slice(start, start + width)
        patterns = rows[:, block].T @ transposed
        patterns.sort(axis=1)
        gap = patterns[:, below + 1] - patterns[:, below]
        summary[1:, block] = (patterns[:, below] + gap * (position - below)).T
        patterns -= patterns[:, count // 2, np.newaxis].copy()
        squares = np.einsum("ij,ij->i", patterns, patterns) - patterns.sum(axis=1) ** 2 / count
        summary[0, block] = np.sqrt(np.maximum(squares, 0) / (count - 1))
    return Stability(*summary)
