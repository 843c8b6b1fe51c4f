"""What a model keeps of its controls for deviation maps and readings."""

import math
from collections.abc import Callable

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.derivation.reading_limits import gumbel_sd, reading_limits, scanner_spread
from bidsssm.derivation.reference_region import ReferenceRegion
from bidsssm.derivation.scanner_changes import ScannerChanges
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
from bidsssm.model.deviation import Deviation, Scale, deviation_of
from bidsssm.model.privacy import FEWEST_PEOPLE, rests_on_few, rounded
from bidsssm.model.reading.anatomy import Anatomy, anatomy_of
from bidsssm.model.stages import Preparation, ProfileStage
from bidsssm.model.stored_norms import Norms

_FEWEST_DEGREES = 6
FEWEST_FOR_NORMS = _FEWEST_DEGREES + 1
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
    cohort: Cohort,
    data: Measurements,
    stage: Preparation,
    controls: Bools,
    *,
    reference_region: ReferenceRegion | None = None,
    scanner_changes: ScannerChanges | None = None,
) -> Norms | None:
    """Least squares in the `controls`, one scan at a time. None if they are too few."""
    facts = cohort.adjusters[controls]
    levels = covariate_levels(facts)
    rows = facts.index.tolist()
    design = covariate_matrix(levels, facts)
    degrees = len(rows) - design.shape[1]
    if degrees < _FEWEST_DEGREES or np.linalg.matrix_rank(design) < design.shape[1]:
        return None
    anatomy = None
    if can_be_read(data, stage):
        anatomy = anatomy_of(data.space, cohort.recipes[0], _volumes(data))
    scale = _scale_of(stage, data, rows, reference_region, anatomy)

    def values_of(row: int) -> Floats:
        fill = stage.filled if isinstance(stage, ProfileStage) else stage
        return scale(fill(data.rows[row]))

    inverse = np.linalg.pinv(design)
    first = np.nan_to_num(values_of(rows[0]))
    coefficients = np.zeros((design.shape[1], len(first)))
    squares = np.zeros(len(first))
    for share, values in zip(inverse.T, in_threads(values_of, rows), strict=True):
        values = values - first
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
        **scale._asdict(),
        reference_name=reference_region.name if reference_region else None,
        levels=levels,
        coefficients=tuple(coefficients * usable),
        inverse_gram=(inverse @ inverse.T).tolist(),
        sd=np.sqrt(left * usable / degrees),
        threshold=0,
    )

    def left_out(at: int) -> Deviation:
        return deviation_of(norms, data.rows[rows[at]], design[at], is_among=True)

    norms = _with_limits(norms, left_out, data, anatomy, scanner_changes)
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


def can_be_read(data: Measurements, stage: Preparation) -> bool:
    """A reading needs one positive quantity, such as uptake, at known places in the brain."""
    return isinstance(stage, ProfileStage) and not stage.signed and data.canvas is not None


def _with_limits(
    norms: Norms,
    left_out: Callable[[int], Deviation],
    data: Measurements,
    anatomy: Anatomy | None,
    scanner_changes: ScannerChanges | None,
) -> Norms:
    """From the controls' own maps. Of many controls, only some are tried."""
    tried = range(0, norms.count, math.ceil(norms.count / _MOST_LEFT_OUT))
    limits = None
    if anatomy:
        limits, largest_t = reading_limits(left_out, tried, anatomy)
        limits = limits.changed(volumes=_volumes(data))
        if scanner_changes:
            limits = limits.changed(scanner=scanner_spread(scanner_changes, norms, anatomy))
    else:
        largest_t = np.array([np.nanmax(np.abs(left_out(at).t), initial=0) for at in tried])
    threshold = _family_wise_threshold(largest_t, norms.degrees)
    return norms.changed(threshold=rounded(threshold, 3), limits=limits)


def _volumes(data: Measurements) -> tuple[float, ...]:
    """Of each region, in ml. Voxels need none."""
    canvas = data.canvas
    if canvas is None or isinstance(data.space, VoxelSpace):
        return ()
    voxels = np.bincount(canvas.column.ravel(), minlength=data.space.size + 1)[1:]
    return tuple((voxels * np.prod(canvas.grid.voxel_mm) / 1000).round(3).tolist())


def _scale_of(
    stage: Preparation,
    data: Measurements,
    rows: list[int],
    region: ReferenceRegion | None,
    anatomy: Anatomy | None,
) -> Scale:
    if not isinstance(stage, ProfileStage) or stage.signed:
        return Scale(is_log=False, profile=None)
    profile = None
    if region or not stage.transform.keeps_gain:
        total = sum(in_threads(lambda row: transform_scans(stage.filled(data.rows[row])), rows))
        profile = np.asarray(total) / len(rows)
    # A voxel's logarithm would make far too much of a wide sulcus.
    is_log = not isinstance(data.space, VoxelSpace)
    if region:
        return Scale(is_log, profile, region.columns)
    return Scale(is_log, profile, subcortical=anatomy.subcortical_parts if anatomy else ())


def _has_a_spread(table: Floats) -> Bools:
    """Which columns of (n, p). Categories have no SD to speak of, and imputed cells narrow it."""
    is_complete = np.isnan(table).mean(axis=0) <= 0.1
    is_category = np.isin(np.nan_to_num(table), (0, 1)).all(axis=0)
    return is_complete & ~is_category & ~rests_on_few(table)


def _family_wise_threshold(largest: Floats, degrees: int) -> float:
    """From each control's largest |t| when left out. A few dozen have no 95th percentile to speak
    of, so it is the prediction limit of a Gumbel distribution, on the normal scale."""
    z = -ndtri(stdtr(degrees - 1, -largest).clip(1e-100))
    count = len(largest)
    widening = stdtrit(count - 1, 0.95) / ndtri(0.95) * np.sqrt(1 + 1 / count)
    return float(-stdtrit(degrees, ndtr(-z.mean() - _GUMBEL_95 * widening * gumbel_sd(z))))
