"""What sites and covariates add to each feature: by their means, or by ComBat."""

from dataclasses import dataclass

import numpy as np

from bidsssm.estimators.gram import combine_rows
from bidsssm.estimators.types import Floats, Ints
from bidsssm.estimators.wide import column_blocks

_COMBAT_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Effects:
    """For S sites, q covariates and p features. A site that training lacked has no effect."""

    centre: Floats  # (p,)
    offsets: Floats  # (S, p)
    scales: Floats | None  # (S, p)
    slopes: Floats  # (q, p) of the columns that were protected
    # The weight of each of the n rows in the offsets, before ComBat shrinks them, and the slopes.
    offset_weights: Floats  # (S, n)
    slope_weights: Floats  # (q, n)

    def without_site(self, rows: Floats, site: int, expected: Floats | float = 0) -> Floats:
        """ComBat scales what is left beside the `expected` part, which needs a person's group.

        A new person's group is unknown, so by default the scale applies to that part too.
        """
        if self.scales is None:
            return rows - self.offsets[site]
        around = self.centre + expected
        return (rows - around - self.offsets[site]) / self.scales[site] + around


def with_column_means(rows: Floats) -> Floats:
    """NaN replaced by its column's mean."""
    if not any(np.isnan(block).any() for _, block in column_blocks(rows)):
        return rows
    missing = np.isnan(rows)
    return np.where(missing, np.nansum(rows, axis=0) / (~missing).sum(axis=0).clip(1), rows)


def fit_effects(
    rows: Floats,
    sites: Ints,
    protected: Floats,
    *,
    site_count: int,
    combat: bool = False,
    doubted: int = 0,
    own_units: bool = False,
) -> Effects:
    """Least squares of rows (n, p) on the sites (n,) and the centred `protected` columns (n, q).

    Where the groups are unevenly spread, noise in a protected effect would be left between the
    sites, and look like signal (Nygaard et al. 2016). So the first `doubted` effects count only
    by the share of their squared length that exceeds noise. With `own_units`, features weigh by
    their precision in that share. `combat` is that of Johnson et al. (2007).
    """
    rows = with_column_means(rows)
    present = np.unique(sites)
    member = sites[:, np.newaxis] == present
    design = np.column_stack([member, protected])
    inverse = np.linalg.pinv(design)
    fitted = combine_rows(inverse, rows)
    slopes = fitted[len(present) :]
    squares = _residual_squares(rows, design, fitted)
    variance = squares / max(1, len(rows) - design.shape[1])
    weight = 1 / variance if own_units else np.ones(len(variance))
    noise = (inverse[len(present) :] ** 2).sum(axis=1) * (weight @ variance)
    doubt = np.minimum(1, noise / (slopes**2 @ weight + 1e-300))[:doubted]
    shares = _reassignment(design, len(present), doubt)
    means, kept_slopes = np.split(shares @ fitted, [len(present)])
    mean_weights, slope_weights = np.split(shares @ inverse, [len(present)])
    centre = member.mean(axis=0) @ means
    offsets = np.zeros((site_count, rows.shape[1]))
    scales = None
    offsets[present] = means - centre
    offset_weights = np.zeros((site_count, len(rows)))
    offset_weights[present] = mean_weights - member.mean(axis=0) @ mean_weights
    if combat:
        scales = np.ones_like(offsets)
        sd = np.sqrt(squares / len(rows))
        for number, (site, at_site) in enumerate(zip(present, member.T, strict=True)):
            size = int(at_site.sum())
            if size > 1 and rows.shape[1] > 1:
                spread = ((rows[at_site] - protected[at_site] @ slopes) / sd).var(axis=0, ddof=1)
                shift, spread = _empirical_bayes((means[number] - centre) / sd, spread, size)
                offsets[site] = shift * sd
                scales[site] = np.sqrt(spread)
    return Effects(centre, offsets, scales, kept_slopes, offset_weights, slope_weights)


def _residual_squares(rows: Floats, design: Floats, fitted: Floats) -> Floats:
    """(p,) sums of squares of `rows - design @ fitted`, which is never held. All are positive."""
    by_block = [
        np.einsum("ij,ij->j", block, block, dtype=np.float64) for _, block in column_blocks(rows)
    ]
    total = np.concatenate(by_block)
    explained = (fitted * (design.T @ design @ fitted)).sum(axis=0)
    return (total - explained).clip(1e-12 * total + 1e-300)


def _reassignment(design: Floats, first: int, doubt: Floats) -> Floats:
    """A matrix (d, d) that takes the shares `doubt` off the effects from number `first` on.

    What they lose goes to the other columns of the design (n, d).
    """
    is_doubted = np.isin(np.arange(design.shape[1]), first + np.arange(len(doubt)))
    shares = np.eye(design.shape[1])
    shares[is_doubted, is_doubted] -= doubt
    shares[np.ix_(~is_doubted, is_doubted)] = (
        np.linalg.pinv(design[:, ~is_doubted]) @ design[:, is_doubted] * doubt
    )
    return shares


def _empirical_bayes(means: Floats, variances: Floats, size: int) -> tuple[Floats, Floats]:
    """One site's standardised means and variances (p,), shrunk toward their own average."""
    prior_mean = means.mean()
    prior_variance = means.var(ddof=1)
    level = variances.mean()
    spread = variances.var(ddof=1) + 1e-12
    shape = 2 + level**2 / spread
    rate = level + level**3 / spread
    shrunk = means
    scale = variances.clip(1e-12)
    for _ in range(1000):
        before = scale
        shrunk = (prior_variance * size * means + scale * prior_mean) / (
            prior_variance * size + scale
        )
        squares = (size - 1) * variances + size * (means - shrunk) ** 2
        scale = ((squares / 2 + rate) / (size / 2 + shape - 1)).clip(1e-12)
        if np.abs(scale / before - 1).max() < _COMBAT_TOLERANCE:
            break
    return shrunk, scale
