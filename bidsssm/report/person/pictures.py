"""The pictures of a person's page: their deviation from the controls, and the scan itself."""

from dataclasses import replace
from typing import cast

import numpy as np

from bidsssm.core.cohort import Measurements
from bidsssm.core.features import FileRecipe
from bidsssm.core.spaces import Canvas, VoxelSpace
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.deviation import Deviation
from bidsssm.model.reading.findings import Finding
from bidsssm.model.registration_qc import fitted_sets
from bidsssm.report.findings_text import quantity_of
from bidsssm.report.parts import Block, BrainMap, Layer, ResultMap, ScanStack, ScanViews
from bidsssm.report.person.result import PersonResult

_FAINT_T = 2
_STRONGEST_T = 6
_MOST_SLICED = 8
# ColorBrewer's purple and orange, since a pattern is drawn in blue and red.
_PURPLES = ("#2d004b", "#542788", "#8073ac", "#b2abd2", "#d8daeb")
_ORANGES = ("#fee0b6", "#fdb863", "#e08214", "#b35806", "#7f3b08")


def pictures(result: PersonResult) -> list[Block]:
    if result.scan is None:
        return []
    data, _ = result.scan
    canvas = data.canvas
    deviation = result.comparison.deviation
    if canvas is None:
        return []
    deviations = result.reading.deviations if result.reading else []
    peaks = tuple(_peak(each, canvas) for each in deviations[:_MOST_SLICED])
    blocks: list[Block] = []
    outlined = None
    if deviation and (result.reading or _has_voxel_map(result)):
        outlined = _outlined(result, deviation)
        blocks += _maps(result, canvas, _layer(deviation, outlined), peaks)
    volume = result.volume
    if volume is not None and data.grid is not None and np.nanmax(volume, initial=0) > 0:
        caption = (
            "As it was scored; darker is more. Use the arrows, the bar or the keyboard to move "
            "through the brain."
        )
        outline = None if outlined is None else canvas.paint(outlined)
        start = peaks[0] if peaks else None
        blocks.append(ScanStack("The scan", caption, volume, data.grid, start, outline))
    return blocks


def _has_voxel_map(result: PersonResult) -> bool:
    """Of a model that can give no reading of anyone, and so has only its threshold of t."""
    norms = result.model.norms
    return isinstance(result.model.space, VoxelSpace) and norms is not None and not norms.limits


def _outlined(result: PersonResult, deviation: Deviation) -> Bools:
    if result.reading is None:
        return deviation.beyond
    findings = [finding.columns for finding in result.reading.findings]
    return np.asarray(np.any([np.zeros(len(deviation.t), dtype=bool), *findings], axis=0))


def _layer(deviation: Deviation, outlined: Bools) -> Layer:
    return Layer(
        ResultMap("", "", deviation.t),
        "t",
        outlined,
        faint=np.abs(deviation.t) > _FAINT_T,
        reach=_STRONGEST_T,
        colours=(*_PURPLES, "#f7f7f7", *_ORANGES),
    )


def _maps(
    result: PersonResult, canvas: Canvas, layer: Layer, peaks: tuple[Floats, ...]
) -> list[Block]:
    in_mni = cast(FileRecipe, result.model.recipes[0]).in_mni
    legend = (
        f"Purple is where {quantity_of(result.model)} is lower than in the controls, and orange "
        "where it is higher. Significant parts are outlined; any brain has some of the others."
    )
    slices = BrainMap("Slices", legend, canvas, in_mni, (layer,))
    if peaks:
        what = "finding" if result.is_abnormal else "deviation"
        caption = f"Three planes through the peak of each {what}, numbered as in the table."
        slices = replace(slices, caption=caption if in_mni else f"{caption} {legend}", peaks=peaks)
    if not in_mni:
        return [slices]
    caption = f"{legend} Dark grey cortex was not examined."
    return [BrainMap("Surface projections", caption, canvas, True, (layer,), True), slices]


def _peak(finding: Finding, canvas: Canvas) -> Floats:
    """In mm. That of a region is its voxel nearest to its centre."""
    voxels = np.unravel_index(np.flatnonzero(canvas.column == finding.peak + 1), canvas.grid.shape)
    places = canvas.grid.millimetres(np.transpose(voxels))
    return np.asarray(places[np.linalg.norm(places - places.mean(axis=0), axis=1).argmin()].round())


def alignment_picture(result: PersonResult) -> list[Block]:
    if result.scan is None:
        return []
    data, at = result.scan
    if data.previews is None or data.canvas is None:
        return []
    caption = _alignment_caption(result, data, at)
    views = data.previews[at, np.newaxis]
    return [ScanViews("Alignment", caption, views, [""], [False], data.canvas)]


def _alignment_caption(result: PersonResult, data: Measurements, at: int) -> str:
    caption = "The outline of what was analysed should follow the brain."
    fitted = fitted_sets(result.model.used_recipes, data)
    if not fitted:
        caption += (
            " This model takes a scan as it lies, and a shift of a few mm or a left-right flip "
            "changes the score unnoticed."
        )
    elif result.row["status"] != "declined":
        _, template, fits = fitted[0]
        figures = fits.figures.iloc[at]
        if figures["is_native"]:
            caption += " The scan was normalised to the model's mean image."
        elif figures["moved_mm"] > 0:
            caption += (
                f" The scan was moved by {figures['moved_mm']:.1f} mm (RMS) onto the model's mean "
                "image."
            )
        if figures["smoothed_mm"] > 0:
            caption += (
                f" It was smoothed by another {figures['smoothed_mm']:.0f} mm to match the model's "
                "scans."
            )
        if figures["smoothed_mm"] < 0:
            caption += " It was sharpened to match the model's scans."
        if template.sides is None:
            caption += " This model cannot tell a left-right flip."
    return caption
