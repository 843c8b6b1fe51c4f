"""Cells of a table that cannot be right: in other units, of the wrong sign, or mistyped.

Each rule takes (n, p) values, and names what it finds by the (n,) `rows` of the cohort.
"""

import warnings
from collections.abc import Sequence

import numpy as np

from bidsssm.core.cohort import Measurements
from bidsssm.core.reasons import Reason, reason
from bidsssm.core.spaces import MeasureSpace
from bidsssm.derivation.selection import stays_clear_of_zero
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.types import Floats, Ints
from bidsssm.model.checks import judge_regions, named_cells

_FEWEST_FOR_UNITS = 6
TENFOLD = 8.0
LEVEL_SDS = 6
SD_PER_MAD = 1.48  # in a normal distribution
_SLIP_SDS = 15
_MOST_EMPTY = 0.05
Failures = dict[int, Reason]  # by row


def _median(values: Floats, axis: int) -> Floats:
    """NaN is left out, and gives NaN where there is nothing else."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmedian(values, axis=axis)


def robust_sds(residuals: Floats) -> Floats:
    """(p,) from the median size of the (n, p) residuals."""
    return SD_PER_MAD * _median(np.abs(residuals), 0)


def log_residuals(values: Floats) -> tuple[Floats, Floats]:
    """(n, p) logs less their column's median and their row's level, and (n,) those levels."""
    logs = np.log(np.where(is_valid(values), values, np.nan))
    logs -= _median(logs, 0)
    levels = _median(logs, 1)
    return logs - levels[:, np.newaxis], levels


def out_of_proportion(data: Measurements, rows: Ints) -> Failures:
    """A region that is far from its usual share of the scan."""
    assert isinstance(data.space, MeasureSpace)
    values = data.values[rows]
    typical = _median(np.log(np.where(is_valid(values), values, np.nan)), 0)
    failures = {}
    for row in rows.tolist():
        verdict = judge_regions(data.space, data.rows[row], typical)
        if verdict.is_declined:
            failures[row] = verdict.reasons[0]
    return failures


def impossible_sizes(values: Floats, names: Sequence[str], rows: Ints) -> Failures:
    """A negative size, or many zeros, in measures that are far from zero in everyone else."""
    is_size = stays_clear_of_zero(np.where(values > 0, values, np.nan))
    # Severe disease can bring a ratio just below zero, and a wrong sign goes far below it.
    floor = -0.25 * np.nan_to_num(_median(values, 0))
    failures = {}
    for row, scan in zip(rows.tolist(), values, strict=True):
        is_negative = is_size & (scan < floor)
        zeros = int((is_size & (scan == 0)).sum())
        if is_negative.any():
            failures[row] = reason("negative_size", cells=named_cells(names, scan, is_negative))
        elif zeros > max(1, _MOST_EMPTY * len(scan)):
            failures[row] = reason("many_zeros", zeros=zeros, measures=len(scan))
    return failures


def slips(residuals: Floats, values: Floats, names: Sequence[str], rows: Ints) -> Failures:
    """A decimal point that slipped. Low values do not count, since a lesion can cause them."""
    sds = robust_sds(residuals)
    slipped = (residuals > np.log(TENFOLD)) & (residuals > _SLIP_SDS * sds) & (sds > 0)
    return {
        int(rows[at]): reason("far_above", cells=named_cells(names, values[at], slipped[at]))
        for at in np.flatnonzero(slipped.any(axis=1))
    }


def low_values(profile: Measurements, rows: Ints) -> dict[int, Reason]:
    """A tenth of the usual value may be a lesion or a slip, so the row stays in, with a doubt."""
    assert isinstance(profile.space, MeasureSpace)
    residuals, _ = log_residuals(profile.values[rows])
    sds = robust_sds(residuals)
    is_low = (residuals < -np.log(TENFOLD)) & (residuals < -LEVEL_SDS * sds)
    names = profile.space.labels
    values = profile.values[rows]
    return {
        int(rows[at]): reason("far_below", cells=named_cells(names, values[at], is_low[at]))
        for at in np.flatnonzero(is_low.any(axis=1))
    }


def in_other_units(values: Floats, names: Sequence[str], rows: Ints) -> Failures:
    """Rows of a column that are on another scale than the rest, with nothing between."""
    suspects: dict[tuple[int, ...], list[tuple[str, float]]] = {}
    for name, column in zip(names, values.T, strict=True):
        at = np.flatnonzero(column > 0)
        if len(np.unique(column[at])) < _FEWEST_FOR_UNITS or (column < 0).any():
            continue
        at = at[np.argsort(column[at])]
        logs = np.log(column[at])
        split = int(np.diff(logs).argmax()) + 1
        low = logs[:split]
        high = logs[split:]
        spread = np.sqrt((low.var() * len(low) + high.var() * len(high)) / len(logs))
        factor = float(np.exp(np.median(high) - np.median(low)))
        if factor > TENFOLD and high[0] - low[-1] > 4 * spread:
            odd = at[:split] if len(low) <= len(high) else at[split:]
            suspects.setdefault(tuple(sorted(odd)), []).append((name, factor))
    failures: Failures = {}
    for odd_rows, columns in suspects.items():
        factor = float(np.median([factor for _, factor in columns]))
        # A lone tenfold value can be real in a skewed measure; the same rows in several cannot.
        is_round = len(odd_rows) >= 3 and abs(np.log10(factor) - np.log10(factor).round()) < 0.15
        if factor > 300 or is_round or len(columns) + min(len(odd_rows), 2) >= 4:
            other_unit = reason(
                "other_unit", factor=factor, columns=tuple(name for name, _ in columns)
            )
            failures |= dict.fromkeys(rows[list(odd_rows)].tolist(), other_unit)
    return failures
