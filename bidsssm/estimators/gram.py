"""PCA of any subset of scans from their n x n inner products, with no voxels involved."""

from dataclasses import dataclass

import numpy as np
import scipy

from bidsssm.estimators.arrays import Floats, Ints

_COLUMNS_PER_BLOCK = 8192
_RANK_TOLERANCE = 1e-10


def gram_matrix(rows: Floats) -> Floats:
    """X X' in double precision, for X (n, p) of either precision. Centre X's columns first."""
    gram = np.zeros((len(rows), len(rows)))
    for start in range(0, rows.shape[1], _COLUMNS_PER_BLOCK):
        block = rows[:, start : start + _COLUMNS_PER_BLOCK].astype(np.float64)
        gram += block @ block.T
    return gram


def combine_rows(coefficients: Floats, rows: Floats) -> Floats:
    """c @ X in double precision, without a double-precision copy of X."""
    starts = range(0, rows.shape[1], _COLUMNS_PER_BLOCK)
    blocks = [coefficients @ rows[:, s : s + _COLUMNS_PER_BLOCK].astype(np.float64) for s in starts]
    return np.concatenate(blocks, axis=-1)


@dataclass(frozen=True)
class Components:
    """The k principal components of m training scans, largest first."""

    eigenvalues: Floats  # (k,) sums of squared training scores
    loadings: Floats  # (m, k): unit-length PC j is loadings[:, j] @ X[train]
    scores: Floats  # (n, k) of every scan, about the training mean
    total: float  # the sum of all eigenvalues, even if only the leading ones were asked for


def principal_components(gram: Floats, train: Ints, leading: int | None = None) -> Components:
    """Centre on the rows `train`, which may repeat, and decompose.

    A repeated row enters once with a weight, which keeps a bootstrap's problem small.
    """
    counts = np.bincount(train, minlength=len(gram))
    rows = np.flatnonzero(counts)
    share, root = counts[rows] / len(train), np.sqrt(counts[rows])
    cross = gram[rows]
    with_mean = share @ cross
    offset = with_mean[rows] - share @ with_mean[rows] / 2
    inner = cross[:, rows]
    inner -= offset
    inner -= offset[:, np.newaxis]
    inner *= root
    inner *= root[:, np.newaxis]
    total = float(inner.trace())
    if leading is None or leading >= len(rows):
        eigenvalues, vectors = np.linalg.eigh(inner)
    else:
        last = (len(rows) - leading, len(rows) - 1)
        eigenvalues, vectors = scipy.linalg.eigh(inner, subset_by_index=last, check_finite=False)
    kept = np.flatnonzero(eigenvalues > _RANK_TOLERANCE * gram[rows, rows].max())[::-1]
    loadings = vectors[:, kept] * root[:, np.newaxis] / np.sqrt(eigenvalues[kept])
    # They sum to zero but for rounding, which a Gram matrix that is far from centred would magnify.
    loadings -= np.outer(share, loadings.sum(axis=0))
    # An eigenvector's sign is arbitrary; fixing it keeps results the same on every machine.
    loadings *= np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(len(kept))])
    per_draw = (loadings / counts[rows, np.newaxis])[np.searchsorted(rows, train)]
    scores = cross.T @ loadings - with_mean[rows] @ loadings
    return Components(eigenvalues[kept], per_draw, scores, total)
