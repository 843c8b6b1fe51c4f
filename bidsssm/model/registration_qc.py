"""What fitting a scan to the template has shown: a failure, a mirror image, a blur or a lesion."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from bidsssm.core.cohort import Measurements, RegistrationQc
from bidsssm.core.features import Misfit, Recipe, Template, TemplateRecipe
from bidsssm.core.reasons import QcResult, declined, flagged, reason
from bidsssm.core.spaces import Canvas, Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import atlas_of
from bidsssm.images.normalisation import blurred
from bidsssm.images.registration import all_points, sample
from bidsssm.model.schema import ModelStages

_MISFITS = {
    Misfit.CT: reason("ct"),
    Misfit.NO_BRAIN: reason("no_brain"),
    Misfit.UNLIKE: reason("not_aligned"),
    Misfit.ATTENUATED: reason("attenuated"),
    Misfit.BACK_TO_FRONT: reason("back_to_front"),
    Misfit.UPSIDE_DOWN: reason("upside_down"),
}
_TURNED = (Misfit.BACK_TO_FRONT, Misfit.UPSIDE_DOWN)
_UNCLEAR_SIDE = 0.2  # about twice the SD of a brain with no asymmetry, over native poses
_TOO_SMOOTH = 1.6  # times the usual width
_RESTORABLE_MM = 10  # of blur, which sharpening makes up for
_LESION_SDS = 4
_LESION_EDGE_SDS = 2
_LEAST_LESION_ML = 3
_LESION_BLUR_MM = 20  # so that an even lesion is placed at its middle
_MATERIAL_PULL = 0.4  # in SDs of the score


def fitted_sets(
    recipes: Sequence[Recipe], data: Measurements
) -> list[tuple[TemplateRecipe, Template, RegistrationQc]]:
    """The feature sets whose scans were fitted to a template."""
    return [
        (recipe, recipe.template, data.fits[recipe.name])
        for recipe in recipes
        if isinstance(recipe, TemplateRecipe) and recipe.template and recipe.name in data.fits
    ]


def is_aligned(recipes: Sequence[Recipe], data: Measurements, row: int) -> bool:
    """Whether the scan's anatomy was matched, so that a large residual can only be its own."""
    return any(
        fits.figures["likeness"].iloc[row] > 0.6 * template.likeness
        and not fits.figures.at[row, "misfit"]
        for _, template, fits in fitted_sets(recipes, data)
    )


def fit_comes_first(fits: RegistrationQc, row: int) -> bool:
    """Whether the fit explains whatever else is wrong with a scan, and so gives the reason."""
    figures = fits.figures.iloc[row]
    return bool(figures["is_native"] or figures["misfit"] in _TURNED)


def judge_fit(
    template: Template, fits: RegistrationQc, row: int, *, flags_blur: bool = True
) -> QcResult:
    """Whether a scan could not be fitted, is mirrored, or is more blurred than the others.

    A model that knows how far a blur moves its z does not need `flags_blur`.
    """
    figures = fits.figures.iloc[row]
    if figures["misfit"]:
        return declined(_MISFITS[Misfit(figures["misfit"])])
    return _judge_side(template, figures).joined(_judge_blur(template, figures, flags_blur))


def _judge_side(template: Template, figures: "pd.Series[Any]") -> QcResult:
    if template.sides is None:
        return QcResult()
    if figures["side"] <= -_UNCLEAR_SIDE:
        return declined(reason("mirrored"))
    # A native scan's pose adds noise. In any scan, a disease of one side can hide the asymmetry.
    least = _UNCLEAR_SIDE if figures["is_native"] else 0
    return flagged([reason("sides_unclear")]) if figures["side"] < least else QcResult()


def _judge_blur(template: Template, figures: "pd.Series[Any]", flags_blur: bool) -> QcResult:
    width = figures["resolution_mm"]
    if template.widths and template.smoothest and width > template.smoothest:
        _, usual = template.widths
        if width > max(_TOO_SMOOTH * usual, 1.3 * template.smoothest):
            return declined(reason("too_blurred", width_mm=width, usual_mm=usual))
        if flags_blur:
            return flagged([reason("blurred", width_mm=width, usual_mm=usual)])
    if -figures["smoothed_mm"] > _RESTORABLE_MM:
        return flagged([reason("much_sharpened")])
    return QcResult()


@dataclass(frozen=True)
class _Lesion:
    ratio: Floats  # on the lattice: the scan over what it would be without the lesion
    peak_mm: Floats  # the centre of a curved or two-sided patch may be healthy tissue
    millilitres: float
    is_hot: bool


def _against_mean(template: Template, values: Floats) -> tuple[Floats, Floats]:
    """A scan's values (n,) against a robust fit of the mean: in SDs of the scans, and as ratios."""
    modes = () if template.modes is None else template.modes
    sd = template.spread if template.leftover is None else template.leftover
    design = np.vstack([template.mean[template.inside], *modes]) / sd
    scaled = values / sd
    weights = np.ones(len(values))
    for _ in range(3):
        weighted = design * weights
        fitted = np.linalg.lstsq(weighted @ design.T, weighted @ scaled)[0] @ design
        # In a scan that is unusual all over, a patch must stand out by that much more.
        sds = (scaled - fitted) / max(1, 1.48 * np.median(np.abs(scaled - fitted)))
        weights = 1 / (1 + (sds / 2.5) ** 4)
    return sds, (scaled / fitted.clip(1e-6)).clip(0.05, 20)


def _lesions(template: Template, values: Floats) -> list[_Lesion]:
    """Patches that lie far from a robust fit of the mean."""
    inside = template.inside
    mean = template.mean[inside]
    sds, ratios = _against_mean(template, values)
    sds = np.where(mean > 0.3 * np.percentile(mean, 95), sds, 0)
    voxel_ml = np.prod(template.grid.voxel_mm) / 1000
    lesions = []
    for sign in (-1, 1):
        is_far = sign * sds > _LESION_SDS
        if is_far.sum() * voxel_ml < _LEAST_LESION_ML:
            continue
        patches = np.zeros(inside.shape, dtype=bool)
        patches[inside] = sign * sds > _LESION_EDGE_SDS
        patch = ndimage.label(patches)[0][inside]
        sizes = np.bincount(patch, is_far) * voxel_ml
        for number in np.flatnonzero(sizes >= _LEAST_LESION_ML):
            ratio = np.ones(inside.shape)
            ratio[inside] = np.where(patch == number, ratios, 1)
            core = (patch == number) & is_far
            points = all_points(template.grid)[inside.ravel()][core]
            depth = blurred(np.abs(np.log(ratio)), template.grid, _LESION_BLUR_MM)
            peak = points[depth[inside][core].argmax()]
            lesions.append(_Lesion(ratio, peak, sizes[number], is_hot=sign > 0))
    return lesions


def _column_ratios(
    lesions: list[_Lesion], lattice: Grid, canvas: Canvas, count: int
) -> Iterator[Floats]:
    """(count,) for each lesion, its mean ratio in each column of the canvas."""
    points = all_points(canvas.grid)[canvas.mask.ravel()]
    column = canvas.column[canvas.mask] - 1
    sizes = np.bincount(column, minlength=count).clip(1)
    for lesion in lesions:
        change = np.nan_to_num(sample(lesion.ratio - 1, lattice, points))
        yield 1 + np.bincount(column, change, len(sizes)) / sizes


def _pull(model: ModelStages, scan: Floats, repaired: Floats) -> float:
    """How far the difference moves the score, in SDs of the controls or of the prediction."""
    if model.score_sds is None:
        return 0
    sds, _ = model.score_sds
    with_lesion = model.preparation(scan)
    without = model.preparation(repaired)
    decisions = model.patterns or (model.decision,)
    changes = np.array([np.subtract(each(with_lesion), each(without)) for each in decisions])
    pulls = changes / sds
    return float(pulls[np.abs(pulls).argmax()])


def judge_lesions(model: ModelStages, data: Measurements, row: int) -> QcResult:
    """Flags a scan with a lesion that moves its score by much."""
    for recipe, template, fits in fitted_sets(model.used_recipes, data):
        if fits.lattice is None:
            continue
        lesions = _lesions(template, fits.lattice[row])
        if not lesions:
            continue
        canvas = data.canvas
        if canvas is None:
            continue
        scan = data.rows[row]
        ratios = _column_ratios(lesions, template.grid, canvas, data.space.size)
        pulls = [_pull(model, scan, scan / ratio) for ratio in ratios]
        pull = max(pulls, key=abs)
        lesion = lesions[pulls.index(pull)]
        if abs(pull) > _MATERIAL_PULL:
            atlas = atlas_of(recipe)
            doubt = reason(
                "lesion",
                is_hot=lesion.is_hot,
                millilitres=lesion.millilitres,
                peak_mm=tuple(lesion.peak_mm),
                region=atlas.region_at(lesion.peak_mm, 10) if atlas else None,
                pull=pull,
            )
            return flagged([doubt])
    return QcResult()
