"""Knowing a scan again, without its identifier and without keeping its values."""

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.core.model import KnownScans, Model
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.arrays import Bools, Floats
from bidsssm.estimators.profiles import is_valid

_MOST_SAMPLED = 2000
_FREQUENCIES = np.sqrt([1, 2, 3, 5])
_TOLERATED_MISTAKES = 1e-3


def signatures(model: Model, data: Measurements) -> Floats:
    """(n, 4) fixed, noise-like projections. Those of an image are the same at any scale."""
    step = 1 + data.space.size // _MOST_SAMPLED if isinstance(data.space, VoxelSpace) else 1
    values = np.array([data.rows[row][::step] for row in range(len(data.rows))], dtype=float)
    if model.spread is None:
        valid = is_valid(values)
        values = np.log(np.where(valid, values, 1))
        means = values.sum(axis=1, keepdims=True) / np.maximum(valid.sum(axis=1, keepdims=True), 1)
        values = np.where(valid, values - means, 0)
    else:
        values = np.nan_to_num((values - model.imputation) / model.spread.sd)
    position = np.arange(1, values.shape[1] + 1)
    return values @ np.cos(np.outer(position**2, _FREQUENCIES)) / np.sqrt(len(position))


def same_scans(model: Model, these: Floats, those: Floats) -> Bools:
    # Saving an image again rounds its voxels; regional means average that away.
    tolerance = 1e-4 if isinstance(model.space, VoxelSpace) else 1e-5 if model.checks else 1e-7
    return np.abs(these[:, None] - those[None]).max(axis=-1) < tolerance


def _chance_of_a_twin(values: Floats) -> float:
    """That a stranger has all the values of one of these people, were the columns independent."""
    chance = float(len(values))
    for column in values.T:
        levels, counts = np.unique(column[~np.isnan(column)], return_counts=True)
        if len(levels) > 1:
            ties = (counts * (counts - 1)).sum() / (counts.sum() * (counts.sum() - 1))
            # Two normal draws that are rounded to a step agree at this rate.
            rounding = np.diff(levels).min() / (2 * np.sqrt(np.pi) * np.nanstd(column))
            chance *= min(1, max(ties, rounding))
    return chance


def known_scans(
    model: Model, data: Measurements, scores: pd.DataFrame, held_out: pd.DataFrame
) -> KnownScans | None:
    """None if the measures are so few and coarse that a stranger could have the same ones."""
    if not model.checks and _chance_of_a_twin(data.values[held_out.index]) > _TOLERATED_MISTAKES:
        return None
    usable = held_out[(scores.loc[held_out.index, "status"] != "declined").to_numpy()]
    marks = signatures(model, data)[usable.index]
    order = np.argsort(marks[:, 0])
    results = usable.drop(columns="deriving")
    return KnownScans(
        columns=tuple(results.columns),
        signatures=marks[order],
        results=results.to_numpy()[order],
        deriving=usable["deriving"].to_numpy()[order],
    )


def recognise(model: Model, data: Measurements) -> pd.DataFrame:
    """The stored held-out results of those rows of `data` that the model has seen."""
    known = model.known_scans
    if known is None:
        return pd.DataFrame({"deriving": np.zeros(0, dtype=bool)})
    same = same_scans(model, signatures(model, data), known.signatures)
    rows = np.flatnonzero(same.any(axis=1))
    matches = same[rows].argmax(axis=1)
    found = pd.DataFrame(known.results[matches], index=rows, columns=list(known.columns))
    return found.assign(deriving=known.deriving[matches])
