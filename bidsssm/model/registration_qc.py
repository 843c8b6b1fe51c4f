"""What fitting a scan to the template has shown: a failure, a mirror image, a blur or a lesion."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bidsssm.core.cohort import Measurements, RegistrationQc
from bidsssm.core.features import Misfit, Recipe, Template, TemplateRecipe
from bidsssm.core.reasons import QcResult, declined, flagged, reason
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import atlas_of
from bidsssm.images.registration import all_points, sample
from bidsssm.model.schema import ModelStages
from bidsssm.model.stages import ClassReference, OutcomeReference

_MISFITS = {
    Misfit.CT: reason("ct"),
    Misfit.NO_BRAIN: reason("no_brain"),
    Misfit.UNLIKE: reason("not_aligned"),
    Misfit.ATTENUATED: reason("attenuated"),
}
_TOO_SMOOTH = 1.6  # times the usual width
_LESION_SDS, _LESION_EDGE_SDS, _LEAST_LESION_ML = 4, 2, 3
_MATERIAL_PULL = 0.4  # in SDs of the score


def fitted_sets(
    recipes: Sequence[Recipe], data: Measurements
) -> list[tuple[TemplateRecipe, Template, RegistrationQc]]:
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


def judge_fit(template: Template, fits: RegistrationQc, row: int) -> QcResult:
    figures = fits.figures.iloc[row]
    if figures["misfit"]:
        return declined(_MISFITS[Misfit(figures["misfit"])])
    if template.sides is not None and figures["side"] < 0:
        return declined(reason("mirrored"))
    width = figures["resolution_mm"]
    if template.widths and template.smoothest and width > template.smoothest:
        usual = template.widths[1]
        if width > max(_TOO_SMOOTH * usual, 1.3 * template.smoothest):
            return declined(reason("too_blurred", width_mm=width, usual_mm=usual))
        return flagged([reason("blurred", width_mm=width, usual_mm=usual)])
    return QcResult()


@dataclass(frozen=True)
class _Lesion:
    ratio: Floats  # on the lattice: the scan over what it would be without the lesion
    centre_mm: Floats
    millilitres: float
    is_hot: bool


def _lesions(template: Template, values: Floats) -> list[_Lesion]:
    """Patches that lie far from a robust fit of the mean, in SDs of the scans."""
    inside, mean = template.inside, template.mean[template.inside]
    modes = () if template.modes is None else template.modes
    sd = template.spread if template.leftover is None else template.leftover
    design = np.vstack([mean, *modes]) / sd
    own, weights = values / sd, np.ones(len(values))
    for _ in range(3):
        weighted = design * weights
        fitted = np.linalg.lstsq(weighted @ design.T, weighted @ own)[0] @ design
        # In a scan that is unusual all over, a patch must stand out by that much more.
        sds = (own - fitted) / max(1, 1.48 * np.median(np.abs(own - fitted)))
        weights = 1 / (1 + (sds / 2.5) ** 4)
    voxel_ml, found = np.prod(template.grid.voxel_mm) / 1000, []
    sds = np.where(mean > 0.3 * np.percentile(mean, 95), sds, 0)
    for sign in (-1, 1):
        if (sign * sds > _LESION_SDS).sum() * voxel_ml < _LEAST_LESION_ML:
            continue
        patches = np.zeros(inside.shape, dtype=bool)
        patches[inside] = sign * sds > _LESION_EDGE_SDS
        patch = ndimage.label(patches)[0][inside]
        sizes = np.bincount(patch, sign * sds > _LESION_SDS) * voxel_ml
        for number in np.flatnonzero(sizes >= _LEAST_LESION_ML):
            ratio, core = np.ones(inside.shape), (patch == number) & (sign * sds > _LESION_SDS)
            ratio[inside] = np.where(patch == number, (own / fitted.clip(1e-6)).clip(0.05, 20), 1)
            centre = np.average(
                all_points(template.grid)[inside.ravel()][core], axis=0, weights=sds[core] ** 2
            )
            found.append(_Lesion(ratio, centre, sizes[number], sign > 0))
    return found


def _pull(model: ModelStages, scan: Floats, repaired: Floats) -> float:
    """How far the difference moves the score, in SDs of the controls or of the prediction."""
    reference = model.reference
    own, without = model.preparation(scan), model.preparation(repaired)
    if isinstance(reference, ClassReference):
        variances = np.diagonal(reference.group_scores[model.groups[0]].covariance)
        pulls = [pattern(own) - pattern(without) for pattern in model.patterns] / np.sqrt(variances)
        return float(pulls[np.abs(pulls).argmax()])
    sd = reference.error if isinstance(reference, OutcomeReference) else reference.sd
    return float(np.subtract(model.decision(own), model.decision(without)) / sd) if sd else 0


def judge_lesions(model: ModelStages, data: Measurements, row: int) -> QcResult:
    for recipe, template, fits in fitted_sets(model.used_recipes, data):
        if fits.lattice is None or not (lesions := _lesions(template, fits.lattice[row])):
            continue
        if (canvas := data.canvas) is None:
            continue
        points, column = (
            all_points(canvas.grid)[canvas.mask.ravel()],
            canvas.column[canvas.mask] - 1,
        )
        sizes, pulls = np.bincount(column, minlength=data.space.size).clip(1), []
        for lesion in lesions:
            change = np.nan_to_num(sample(lesion.ratio - 1, template.grid, points))
            ratio = 1 + np.bincount(column, change, len(sizes)) / sizes
            pulls.append(_pull(model, data.rows[row], data.rows[row] / ratio))
        lesion, pull = max(zip(lesions, pulls, strict=True), key=lambda pair: abs(pair[1]))
        if abs(pull) > _MATERIAL_PULL:
            atlas = atlas_of(recipe)
            doubt = reason(
                "lesion",
                is_hot=lesion.is_hot,
                millilitres=lesion.millilitres,
                centre_mm=tuple(lesion.centre_mm),
                region=atlas and atlas.region_at(lesion.centre_mm, 10),
                pull=pull,
            )
            return flagged([doubt])
    return QcResult()
