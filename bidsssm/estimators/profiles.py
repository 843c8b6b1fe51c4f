"""Per-scan transforms. None of them looks at another scan."""

from typing import Literal

import numpy as np

from bidsssm.estimators.arrays import Bools, Floats

Baseline = Literal["none", "global", "reference"]


def transform_scans(
    values: Floats,
    *,
    log: bool = True,
    scaling: Baseline = "none",
    centring: Baseline = "global",
    unit_length: bool = False,
    reference: Bools | None = None,
) -> Floats:
    """Divide by a mean, take logs, subtract a mean and scale to unit length, in that order.

    `values` is (n, p) or (p,). A mean is over all p values, or over those in `reference`.
    The defaults give the row-centred log of SSM, Q = log P - mean(log P).
    """

    def mean(rows: Floats, over: Baseline) -> Floats:
        return (rows[..., reference] if over == "reference" else rows).mean(axis=-1, keepdims=True)

    rows = np.array(values, dtype=np.float64)
    if scaling != "none":
        rows /= mean(rows, scaling)
    if log:
        np.log(rows, out=rows)
    if centring != "none":
        rows -= mean(rows, centring)
    if unit_length:
        length = np.linalg.norm(rows, axis=-1, keepdims=True)
        rows /= np.where(length > 0, length, 1)
    return rows


def is_valid(values: Floats) -> Bools:
    """Which values can be logged. The others count as missing."""
    return (values > 0) & (values < np.inf)


def fill_missing(scan: Floats, typical: Floats) -> Floats:
    """Give a scan's missing values the typical log profile (p,), at the scan's own gain.

    After logging and centring, they then differ from that profile by exactly zero.
    """
    valid = is_valid(scan)
    if valid.all():
        return scan
    gain = np.mean(np.log(scan[valid], dtype=np.float64) - typical[valid]) if valid.any() else 0
    return np.where(valid, scan, np.exp(typical + gain))


def resemblance(scan: Floats, typical: Floats) -> tuple[float, float]:
    """RMS of a scan's residual log profile, and its log's correlation with the typical one."""
    valid = is_valid(scan)
    if valid.sum() < 2:
        return np.nan, np.nan
    if not valid.all():
        scan, typical = scan[valid], typical[valid]
    own, other = transform_scans(scan), typical - typical.mean()
    own_square, other_square, product = own @ own, other @ other, own @ other
    rms = np.sqrt(max(0, own_square + other_square - 2 * product) / len(own))
    flat = min(own_square, other_square) < 1e-12 * len(own)
    return float(rms), np.nan if flat else float(product / np.sqrt(own_square * other_square))
