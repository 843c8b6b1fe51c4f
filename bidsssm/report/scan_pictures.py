"""Pictures of scans themselves: the viewer's slices, and previews under the outline of the mask."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from bidsssm.core.spaces import preview, view_centre
from bidsssm.estimators.types import AnyArray
from bidsssm.report.cuts import Cut, plane_of, values_at
from bidsssm.report.parts import ScanStack, ScanViews
from bidsssm.report.sheet import jpeg_uri, webp_uri

_OUTLINE_COLOUR = (255, 170, 0)
_FINDING_COLOUR = (0, 190, 120)  # neither that of a loss nor that of an increase
_STEP_MM = 4
# For each axis, its slices' name and how far they reach from the centre, in the viewer's order.
_STACKS = {2: ("axial", 68), 1: ("coronal", 84), 0: ("sagittal", 68)}


class Stack(NamedTuple):
    name: str
    slices: list[tuple[str, str]]  # each one's label and URI
    start: int


def draw_scan_stack(block: ScanStack) -> list[Stack]:
    """One slice of each stack passes through the place that it opens at."""
    volume = np.nan_to_num(block.volume).astype(np.float32)
    centre = view_centre(block.grid)
    start = centre if block.start is None else block.start
    lit = volume[volume > 0]
    top = np.percentile(lit[:: 1 + len(lit) // 50_000], 99.7) if len(lit) else 1
    outlined = np.zeros((1, 1, 1)) if block.outlined is None else block.outlined
    outlined = outlined.astype(np.float32)
    voxels = np.unravel_index(np.flatnonzero(outlined > 0), outlined.shape)
    outlined_mm = block.grid.millimetres(np.transpose(voxels))
    lowest = outlined_mm.min(axis=0, initial=np.inf) - block.grid.voxel_mm.max()
    highest = outlined_mm.max(axis=0, initial=-np.inf) + block.grid.voxel_mm.max()

    def picture(cut: Cut) -> str:
        points = plane_of(centre, cut, step=2)
        shade = 255 - 255 * (values_at(points, volume, block.grid) / top).clip(0, 1)
        pixels = shade.astype(np.uint8)
        if lowest[cut.axis] < cut.mm < highest[cut.axis]:
            pixels = _with_outline(pixels, values_at(points, outlined, block.grid) > 0.5)
        return jpeg_uri(Image.fromarray(pixels))

    stacks = []
    for axis, (name, reach) in _STACKS.items():
        steps = np.arange(-2 * reach, 2 * reach + 1, _STEP_MM)
        places = [mm for mm in start[axis] + steps if abs(mm - centre[axis]) <= reach]
        places = sorted({*places, start[axis]})
        cuts = [Cut(axis, mm, centre[0]) for mm in places]
        slices = [(cut.label, picture(cut)) for cut in cuts]
        stacks.append(Stack(name, slices, places.index(start[axis])))
    return stacks


def _with_outline(grey: AnyArray, inside: AnyArray) -> AnyArray:
    if not inside.any():
        return grey
    pixels = np.repeat(grey[..., np.newaxis], 3, axis=2)
    pixels[_beside(inside)] = _FINDING_COLOUR
    return pixels


def _beside(inside: AnyArray, pixels: int = 1) -> AnyArray:
    """What lies within so many steps of a part of a picture, and outside it."""
    near = inside.copy()
    for _ in range(pixels):
        reached = near.copy()
        near[1:] |= reached[:-1]
        near[:-1] |= reached[1:]
        near[:, 1:] |= reached[:, :-1]
        near[:, :-1] |= reached[:, 1:]
    return near & ~inside


def draw_scan_views(block: ScanViews) -> list[list[str]]:
    """For each scan its views: sagittal and axial on a sheet, and all three for one scan alone."""
    alone = len(block.previews) == 1
    zoom = 4 if alone else 1
    axes = (0, 1, 2) if alone else (0, 2)
    thickness = 2 if alone else 1
    grid = block.canvas.grid
    size = (zoom * block.previews.shape[-1],) * 2
    masks = [
        np.asarray(Image.fromarray(view).resize(size, Image.Resampling.BICUBIC)) > 127
        for view in preview(block.canvas.mask, grid, grid)
    ]
    outlines = [_beside(~mask, thickness) for mask in masks]

    def picture(views: AnyArray, axis: int) -> str:
        grey = Image.fromarray(views[axis]).resize(size, Image.Resampling.BILINEAR)
        pixels = np.array(grey.convert("RGB"))
        pixels[outlines[axis]] = _OUTLINE_COLOUR
        upright = Image.fromarray(pixels[::-1])
        return jpeg_uri(upright, quality=80) if alone else webp_uri(upright)

    return [[picture(views, axis) for axis in axes] for views in block.previews]
