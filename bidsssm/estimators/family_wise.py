"""Where a predictor is related to the features, with family-wise control by permutation."""

from typing import NamedTuple

import numpy as np
import scipy

from bidsssm.estimators.resampling import block_means
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Floats, Ints
from bidsssm.estimators.wide import column_blocks

_COLUMNS_PER_BLOCK = 1024


class FamilyWise(NamedTuple):
    t: Floats  # (p,)
    p: Floats  # (p,) the share of permutations whose largest |t| reaches that column's


def family_wise_test(
    rows: Floats, predictor: Floats, *, blocks: Ints, covariates: Floats, orders: Ints
) -> FamilyWise:
    """Regress each column of rows (n, p) on the predictor (n,), the blocks and covariates (n, q).

    The predictor's residual is permuted by `orders` (P, n), which is Smith's method in Winkler
    et al. (2014), and the largest statistic of each permutation is the reference.
    """

    def within_blocks(values: Floats) -> Floats:
        return values - block_means(values, blocks)

    basis = scipy.linalg.orth(within_blocks(covariates)) if covariates.size else covariates

    def residual(values: Floats) -> Floats:
        values = within_blocks(values)
        return values - basis @ (basis.T @ values)

    observed = residual(predictor.astype(float))
    contrasts = residual(np.column_stack([observed, observed[orders].T])).T
    norms = np.linalg.norm(contrasts, axis=1, keepdims=True).clip(1e-12)
    contrasts = (contrasts / norms).astype(rows.dtype)
    member = scipy.sparse.csr_array(
        (np.bincount(blocks)[blocks] ** -0.5, (blocks, np.arange(len(blocks))))
    )

    def correlate(block: tuple[slice, Floats]) -> tuple[Floats, Floats]:
        """Each column's own correlation, and each contrast's largest."""
        _, columns = block
        exact = columns.astype(np.float64)
        total = _column_squares(exact)
        explained = _column_squares(member @ exact) + _column_squares(basis.T @ exact)
        left = total - explained
        lengths = np.where(left > 1e-12 * total, np.sqrt(left.clip(0)), np.inf)
        correlations = contrasts @ (columns / lengths.astype(rows.dtype))
        strongest = np.maximum(correlations.max(axis=1), -correlations.min(axis=1))
        return correlations[0].astype(float), strongest

    by_block = list(in_threads(correlate, column_blocks(rows, _COLUMNS_PER_BLOCK)))
    r = np.concatenate([of_columns for of_columns, _ in by_block])
    largest = np.max([of_contrasts for _, of_contrasts in by_block], axis=0).astype(float)
    degrees = len(rows) - member.shape[0] - basis.shape[1] - 1
    reached = len(orders) - np.searchsorted(np.sort(largest[1:]), np.abs(r) - 1e-6)
    t = r * np.sqrt(max(degrees, 0) / (1 - r**2).clip(1e-12))
    return FamilyWise(t, (1 + reached) / (1 + len(orders)))


def _column_squares(values: Floats) -> Floats:
    return np.einsum("ij,ij->j", values, values)
