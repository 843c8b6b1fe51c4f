"""What a model keeps of its controls for deviation maps."""

import math

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.gram import transform_scans
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.covariates import (
    covariate_levels,
    covariate_matrix,
    estimator_of,
    in_rare_category,
    instruments,
)
from bidsssm.model.deviation import comparable, deviation_of
from bidsssm.model.privacy import FEWEST_PEOPLE, rests_on_few, rounded
from bidsssm.model.stages import Norms, Preparation, ProfileStage

_FEWEST_DEGREES = 6
_MOST_LEFT_OUT = 200
_GUMBEL_95 = 1.866  # SDs above its mean


def common_controls(cohort: Cohort, controls: Bools) -> Bools:
    """Without the people of a rare category, whose mean image the model would hold."""
    facts = cohort.adjusters
    common = controls & facts.notna().all(axis=1).to_numpy()
    rare = in_rare_category(facts[common], FEWEST_PEOPLE)
    while rare.any():
        common[common] = ~rare
        rare = in_rare_category(facts[common], FEWEST_PEOPLE)
    return common


def fit_norms(
    cohort: Cohort, data: Measurements, stage: Preparation, controls: Bools
) -> Norms | None:
    """Least squares in the `controls`, one scan at a time. None if they are too few."""
    facts = cohort.adjusters[controls]
    levels = covariate_levels(facts)
    rows = facts.index.tolist()
    design = covariate_matrix(levels, facts)
    degrees = len(rows) - design.shape[1]
    if degrees < _FEWEST_DEGREES or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    is_log, profile = _scale_of(stage, data, rows)
    inverse = np.linalg.pinv(design)
    first = np.nan_to_num(comparable(data.rows[rows[0]], is_log=is_log, profile=profile))
    coefficients = np.zeros((design.shape[1], len(first)))
    squares = np.zeros(len(first))

    def values_of(row: int) -> Floats:
        fill = stage.filled if isinstance(stage, ProfileStage) else stage
        return comparable(fill(data.rows[row]), is_log=is_log, profile=profile)

    for share, row in zip(inverse.T, rows, strict=True):
        values = values_of(row) - first
        coefficients += np.outer(share, values)
        squares += values**2
    left = squares - (coefficients * (design.T @ design @ coefficients)).sum(axis=0)
    usable = left > 1e-9 * squares
    if not isinstance(stage, ProfileStage):
        usable &= _has_a_spread(data.values[rows])
    if not usable.any():
        return None
    coefficients[0] += first
    norms = Norms(
        count=len(rows),
        is_log=is_log,
        profile=profile,
        levels=levels,
        coefficients=tuple(coefficients * usable),
        inverse_gram=(inverse @ inverse.T).tolist(),
        sd=np.sqrt(left * usable / degrees),
        threshold=0,
    )
    largest = _largest_deviations(norms, data, facts)
    norms = norms.changed(threshold=rounded(_family_wise_threshold(largest, degrees), 3))
    tempered = instruments(facts)
    if np.array_equal(tempered, design):
        return norms
    inverse = estimator_of(design, tempered)
    coefficients[:] = 0
    for share, row in zip(inverse.T, rows, strict=True):
        coefficients += np.outer(share, values_of(row))
    return norms.changed(
        coefficients=tuple(coefficients * usable), inverse_gram=(inverse @ inverse.T).tolist()
    )


def _scale_of(
    stage: Preparation, data: Measurements, rows: list[int]
) -> tuple[bool, Floats | None]:
    """Whether scans are compared as logarithms, and the mean log profile that sets their gain."""
    if not isinstance(stage, ProfileStage) or stage.signed:
        return False, None
    profile = None
    if not stage.transform.keeps_gain:
        total = sum(transform_scans(stage.filled(data.rows[row])) for row in rows)
        profile = np.asarray(total) / len(rows)
    # A voxel's logarithm would make far too much of a wide sulcus.
    return not isinstance(data.space, VoxelSpace), profile


def _has_a_spread(table: Floats) -> Bools:
    """Which columns of (n, p). Categories have no SD to speak of, and imputed cells narrow it."""
    is_complete = np.isnan(table).mean(axis=0) <= 0.1
    is_category = np.isin(np.nan_to_num(table), (0, 1)).all(axis=0)
    return is_complete & ~is_category & ~rests_on_few(table)


def _largest_deviations(norms: Norms, data: Measurements, facts: pd.DataFrame) -> Floats:
    """Each control's largest |t| when left out. Of many controls, only some are tried."""
    rows = facts.index.tolist()

    def furthest(at: int) -> float:
        deviation = deviation_of(norms, data.rows[rows[at]], facts.iloc[[at]], is_among=True)
        assert deviation is not None
        return float(np.nanmax(np.abs(deviation.t), initial=0))

    step = math.ceil(len(rows) / _MOST_LEFT_OUT)
    return np.array(list(in_threads(furthest, range(0, len(rows), step))))


def _family_wise_threshold(largest: Floats, degrees: int) -> float:
    """From each control's largest |t| when left out. A few dozen have no 95th percentile to speak
    of, so it is the prediction limit of a Gumbel distribution, on the normal scale."""
    z = -ndtri(stdtr(degrees - 1, -largest).clip(1e-100))
    count = len(largest)
    # From Gini's mean difference, which one control with an old infarct moves less than an SD.
    mean_difference = np.abs(np.subtract.outer(z, z)).sum() / (count * (count - 1))
    sd = mean_difference * np.pi / np.sqrt(24) / np.log(2)
    widening = stdtrit(count - 1, 0.95) / ndtri(0.95) * np.sqrt(1 + 1 / count)
    return float(-stdtrit(degrees, ndtr(-z.mean() - _GUMBEL_95 * widening * sd)))
