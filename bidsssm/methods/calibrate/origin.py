"""The existing pattern that an analysis calibrates."""

from pathlib import Path
from typing import cast

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.core.features import (
    FileRecipe,
    FreeSurferRecipe,
    ImageRecipe,
    Recipe,
    SegmentationRecipe,
    TableRecipe,
    TemplateRecipe,
    VoxelRecipe,
)
from bidsssm.images.frames import Window, is_early, is_other_phase
from bidsssm.inputs.features.tracers import KNOWN_TRACERS, OF_BLOOD_FLOW, tracer_key
from bidsssm.methods.calibrate.legacy_pattern import read_legacy
from bidsssm.methods.calibrate.settings import CalibrateSettings
from bidsssm.model.file import only_model, read_model
from bidsssm.model.schema import FittedModel, LegacyPattern


def origin_site_columns(settings: CalibrateSettings) -> list[str]:
    return read_model(only_model(Path(settings.model))).sites.columns if settings.model else []


def read_origin(
    where: str, settings: CalibrateSettings, local: Recipe
) -> tuple[FittedModel | LegacyPattern, Recipe]:
    """The pattern to calibrate, and the recipe that prepares local scans for it."""
    if settings.weights:
        if not isinstance(local, VoxelRecipe):
            raise refusal(
                where, "a pattern image needs voxels", 'Use kind = "voxels".', ExitCode.USAGE
            )
        legacy = read_legacy(settings, local.grid)
        return legacy, local.changed(grid=legacy.space.grid)
    path = only_model(Path(settings.model or ""))
    model = read_model(path)
    if not model.can_be_calibrated:
        cause = (
            f"is of the method {model.method}, and only a single pattern with a z can be calibrated"
        )
        raise refusal(path, cause, "Derive this kind of model on local data.", ExitCode.USAGE)
    is_robust = model.patterns[0].robust is not None
    if settings.robust not in (None, is_robust):
        cause = f"was derived {'with' if is_robust else 'without'} robust scoring, and keeps that"
        remedy = "Leave out `robust`, or derive the model again with that setting."
        raise refusal(path, cause, remedy, ExitCode.USAGE)
    (original,) = model.recipes
    if isinstance(original, TemplateRecipe) and original.template:
        # Format 2 has components that may be one person. The local controls absorb their lack.
        original = original.changed(template=original.template.changed(modes=None, leftover=None))
    if original.source != local.source:
        cause = f"is of {original.source} features, not {local.source}"
        raise refusal(path, cause, "Give features of its kind.")
    if isinstance(original, FileRecipe) and isinstance(local, FileRecipe):
        _check_same_kind(original, local, path)
        return model, cast(Recipe, _for_local_files(original, local))
    assert isinstance(local, TableRecipe | FreeSurferRecipe)
    return model, original.changed(table_names=local.table_names)


def _check_same_kind(original: FileRecipe, local: FileRecipe, path: Path) -> None:
    """Stop if the local files are of another tracer, kind of image, space or time window."""
    tracers = {tracer_key(recipe.tracer) for recipe in (original, local) if recipe.tracer}
    if len(tracers) > 1:
        cause = f"is of the tracer {original.tracer}, not {local.tracer}"
        raise refusal(path, cause, "A pattern does not carry over to another tracer.")
    if original.entities.get("suffix") != local.entities.get("suffix"):
        raise refusal(path, "is of another kind of image", "Select its kind.")
    spaces = {(recipe.space or "").lower() for recipe in (original, local)}
    if len(spaces) > 1 and not (original.in_mni and local.in_mni):
        cause = f"is in {original.space}, not {local.space}"
        raise refusal(path, cause, "Only MNI variants can stand for each other.")
    if original.window and local.window not in (None, original.window):
        start, end = original.window
        cause = f"is of minutes {start:g} to {end:g}, and the features average others"
        remedy = f"Give the features `window` = [{start:g}, {end:g}]."
        raise refusal(path, cause, remedy, ExitCode.USAGE)
    minutes = local.window or local.static_window
    if minutes and _is_of_another_phase(original, minutes):
        start, end = minutes
        cause = f"is of another phase of uptake than these scans' minutes {start:g} to {end:g}"
        raise refusal(path, cause, "Give scans of its minutes, or derive a pattern of these.")


def _is_of_another_phase(original: FileRecipe, minutes: Window) -> bool:
    if usual := original.window or original.static_window:
        return is_early(minutes) != is_early(usual) and is_other_phase(minutes, usual)
    is_read_late = tracer_key(original.tracer or "") in KNOWN_TRACERS - OF_BLOOD_FLOW
    return is_read_late and is_early(minutes)


def _for_local_files(original: FileRecipe, local: FileRecipe) -> FileRecipe:
    """The measures are the model's. What describes the files, and any stated preparation, is
    local."""
    names = [
        "entities",
        "described",
        "fully_described",
        "datatype",
        "space",
        "units",
    ]
    if local.static_window:
        names.append("static_window")
    if local.tracer:
        names.append("tracer")
    if local.window and not original.window:
        names += ["window", "window_from_injection"]
    if (
        isinstance(local, TemplateRecipe)
        and isinstance(original, TemplateRecipe)
        and local.from_native
    ):
        if original.template is None:
            names += ["template", "learns_template", "from_native"]
        else:
            # They are normalised and smoothed as any new scan would be.
            kept = {name: getattr(local, name) for name in names if name != "space"}
            return original.changed(**kept, from_native=True, sharp_edge=False)
    if isinstance(local, SegmentationRecipe):
        names += ["segmentation", "segment_names"]
    if isinstance(local, ImageRecipe) and isinstance(original, ImageRecipe):
        # Local controls absorb a known difference in smoothing, so their widths are accepted too.
        known = [fwhm for fwhm in local.prior_fwhm if fwhm is not None]
        original = original.changed(
            prior_fwhm=tuple(dict.fromkeys([*known, *original.prior_fwhm])), sharp_edge=False
        )
        if local.smooth_fwhm:
            names += ["smooth_fwhm", "total_fwhm", "prior_fwhm", "blurs_edge"]
    return original.changed(**{name: getattr(local, name) for name in names})
