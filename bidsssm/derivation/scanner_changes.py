"""What other scanners would do to a cohort's scans. It is simulated, and sees no label."""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy import ndimage

from bidsssm.core.acquisition import ScannerEffect, is_pet_or_perfusion
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.features import TemplateRecipe
from bidsssm.core.spaces import Canvas, VoxelSpace
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.robust.scanner_filter import ScannerFilter
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Bools, Floats
from bidsssm.images.preparation import blur
from bidsssm.images.registration import moved
from bidsssm.images.scanner_effects import MeanImage, scanner_changes, wide_losses
from bidsssm.model.stages import ProfileStage, RobustWeights

_PAINTED_FWHM = 10
_WHITE_MATTER = 0.4  # of the regions' mean
_SMALL_LOSS = 0.05


@dataclass(frozen=True)
class ScannerChanges:
    """m changes of a scan as the model prepares it, each of a size by which scanners differ."""

    filter: ScannerFilter
    size: float  # the changes are the filter's directions times this
    effects: tuple[ScannerEffect, ...]
    logs: Floats  # (m, p) what each does to the log of the values themselves
    contrasts: Floats  # (m,) what each does to the log of a person's own deviations
    is_sought: Bools  # (m,) in each new scan
    wide_losses: Floats  # (j, p) changes that a disease makes, and that resemble these
    is_robust: bool  # or else they serve only to check scans

    def without_contrast(self) -> Self:
        """For changes within a person, which its noise times their whole score would drown."""
        return replace(self, filter=replace(self.filter, contrast=0 * self.filter.contrast))

    def robust_weights(self, source: Floats, strength: float) -> RobustWeights:
        """For a pattern whose profile is the mean of all the scans."""
        has_contrast = strength > 0 and self.filter.contrast.any()
        return RobustWeights(
            strength=strength,
            weights=self.filter.filtered(source, strength),
            contrast=self.filter.contrast if has_contrast else None,
        )


def can_be_simulated(cohort: Cohort) -> bool:
    """Whether the features are of PET or perfusion images in a template's space."""
    recipe = cohort.recipes[0]
    is_in_a_template = len(cohort.recipes) == 1 and isinstance(recipe, TemplateRecipe)
    return is_in_a_template and is_pet_or_perfusion(recipe)


def simulate_scanners(
    settings: AnalysisSettings,
    cohort: Cohort,
    everything: Measurements,
    data: Measurements,
    stage: ProfileStage,
) -> ScannerChanges | None:
    """`data` is the part of `everything` that the pattern uses. None for other kinds of data."""
    canvas = data.canvas
    if not can_be_simulated(cohort) or canvas is None or data.signed:
        return None
    recipe = cast(TemplateRecipe, cohort.recipes[0])
    usual = np.exp(stage.typical)
    if isinstance(data.space, VoxelSpace):
        volume = _mean_volume(cohort, everything, data)
    else:
        volume = _volume_under_regions(recipe, canvas, usual)
    if not (volume[canvas.mask] > 0).any():  # as with an atlas that lies beside the brain
        return None
    image = MeanImage(volume, canvas.grid, canvas.mask)
    _, level, _ = stage.global_means
    usual *= level / usual.mean()
    unchanged = stage.transform(usual)
    columns = canvas.column[canvas.mask] - 1
    totals = np.bincount(columns, image.values, data.space.size).clip(1e-12)

    def of_columns(logs: Floats) -> Floats:
        """From a change of each voxel's log."""
        if isinstance(data.space, VoxelSpace):
            return logs
        return np.bincount(columns, image.values * logs, data.space.size) / totals

    def prepared(logs: Floats) -> Floats:
        return (stage.transform(usual * np.exp(logs)) - unchanged).astype(precision)

    precision = np.float32 if isinstance(data.space, VoxelSpace) else np.float64
    changes = list(scanner_changes(image))
    logs = [of_columns(change.logs) for change in changes]
    directions = np.array(list(in_threads(prepared, logs)))
    losses = [of_columns(-_SMALL_LOSS * loss) for loss in wide_losses(image)]
    contrasts = np.array([change.contrast for change in changes])
    scanner = ScannerFilter.of(directions, contrasts)
    return ScannerChanges(
        filter=scanner,
        size=float(np.linalg.norm(directions[0]) / np.linalg.norm(scanner.directions[0])),
        effects=tuple(change.effect for change in changes),
        logs=np.array(logs, dtype=np.float16),
        contrasts=contrasts,
        is_sought=np.array([change.is_sought for change in changes]),
        wide_losses=np.array(list(in_threads(prepared, losses))),
        is_robust=recipe.realign if settings.robust is None else settings.robust,
    )


def _mean_volume(cohort: Cohort, everything: Measurements, data: Measurements) -> Floats:
    """Of the whole images, since a blur brings into the mask what lies beside it."""
    space = cast(VoxelSpace, everything.space)
    rows = np.flatnonzero(cohort.deriving).tolist()
    total = np.zeros(space.size, np.float32)
    count = np.zeros(space.size, np.float32)

    def levelled(row: int) -> tuple[Floats, Bools]:
        scan = everything.rows[row]
        valid = is_valid(scan)
        level = np.nanmean(data.rows[row], dtype=np.float64)
        return np.where(valid, scan, 0) / np.float32(level), valid

    for values, valid in in_threads(levelled, rows):
        total += values
        count += valid
    volume = np.full(space.grid.shape, np.nan, np.float32)
    # A voxel that most scans lack is outside the field of view.
    volume[space.mask] = np.where(2 * count > len(rows), total / count.clip(1), np.nan)
    return volume


def _volume_under_regions(recipe: TemplateRecipe, canvas: Canvas, usual: Floats) -> Floats:
    """The cohort's mean image if the model has one, and else a picture of the regions' means."""
    if recipe.template and recipe.template.count:
        return moved(recipe.template.mean, recipe.template.grid, canvas.grid)
    brain = ndimage.binary_fill_holes(ndimage.binary_closing(canvas.mask, iterations=3))
    painted = np.where(canvas.mask, canvas.paint(usual), brain * _WHITE_MATTER * usual.mean())
    return blur(painted, canvas.grid, _PAINTED_FWHM)
