"""Slices of maps and of scans. The person's left is always on the left."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import pairwise
from typing import Self, TypeAlias

import numpy as np
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from PIL import Image
from scipy import ndimage

from bidsssm.core.figure_style import FigureStyle
from bidsssm.core.spaces import Canvas, Grid, plane_points, preview, view_centre
from bidsssm.estimators.types import AnyArray, Floats
from bidsssm.images.atlases import icbm152
from bidsssm.images.registration import sample
from bidsssm.report.charts import INK, UNDERLAY, data_uri, shortened
from bidsssm.report.parts import BrainMap, Layer, ScanStack, ScanViews
from bidsssm.report.surfaces import ASPECT, VIEWS, View, view_of

# (axis, mm) for an MNI brain
_MAP_CUTS = (
    ((2, -32), (2, -18), (2, -4), (2, 8), (2, 22), (2, 36)),
    ((2, 50), (1, -60), (1, -18), (0, -6), (0, 44)),
)
_ROW_CUTS = (((2, -26), (2, -14), (2, 2), (2, 28), (2, 44), (0, -6)),)
_MNI_CENTRE = (0, -17, 8)
_ROWS, _NARROW = slice(8, 194), slice(21, 180)
_MASK_COLOUR, _OUTLINE_COLOUR = (0, 158, 115), (255, 170, 0)
_WIDTH_INCHES = 7.1  # two columns of a journal
_MARGIN, _GAP = 0.1, 0.17  # for the colour bar, as a share of the width; and for labels, in inches
_PATTERN_REACH = 3.0  # the same in every figure, so that patterns can be compared
Cut: TypeAlias = tuple[int, float]


def _plane(centre: Floats, cut: Cut) -> Floats:
    """(rows, columns, 3) points, with the top row first."""
    return plane_points(centre, *cut, step=1)[_ROWS, _NARROW if cut[0] else _ROWS][::-1]


def _at(points: Floats, volume: AnyArray, grid: Grid) -> Floats:
    values = sample(volume, grid, points.reshape(-1, 3)).reshape(points.shape[:-1])
    return np.where(np.isnan(values), 0, values)


@cache
def anatomy() -> tuple[Floats, Grid]:
    t1, grid = icbm152("t1")
    return np.divide(np.ascontiguousarray(t1), 255, dtype=np.float32), grid


def _resized(values: Floats, size: tuple[int, int]) -> Floats:
    return np.asarray(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))


def _cuts(block: BrainMap, style: FigureStyle) -> list[list[Cut]]:
    if asked := [
        (axis, mm) for axis, own in ((2, style.z), (1, style.y), (0, style.x)) for mm in own
    ]:
        return [asked[at : at + 6] for at in range(0, len(asked), 6)]
    shift = view_centre(block.canvas.grid) - _MNI_CENTRE
    usual = _MAP_CUTS if len(block.layers) == 1 else _ROW_CUTS
    return [[(axis, mm + shift[axis]) for axis, mm in row] for row in usual]


@dataclass(frozen=True)
class _Painted:
    """A layer as volumes."""

    grid: Grid
    inside: Floats
    values: Floats  # from -1 to 1
    visible: Floats
    faint: Floats | None
    reach: float

    @classmethod
    def of(cls, layer: Layer | None, canvas: Canvas, style: FigureStyle) -> Self:
        canvas = (layer and layer.map.canvas) or canvas
        inside = canvas.mask.astype(np.float32)
        if layer is None:
            return cls(canvas.grid, inside, inside, inside, None, 1)
        values, visible, reach = np.nan_to_num(layer.map.values), layer.visible, layer.reach
        if visible is None:
            visible, reach = (
                np.abs(values) > style.threshold,
                max(_PATTERN_REACH, 1.5 * style.threshold),
            )
        reach = reach or float(np.percentile(np.abs(values), 99.7)) or 1
        faint = None if layer.faint is None else canvas.paint(layer.faint)
        return cls(
            canvas.grid, inside, canvas.paint(values / reach), canvas.paint(visible), faint, reach
        )

    def over(
        self,
        grey: Floats,
        sampled: Callable[[Floats], Floats],
        enlarged: Callable[[Floats], Floats],
        palette: AnyArray,
    ) -> AnyArray:
        """RGB pixels. The colour keeps some of the shading beneath it."""
        values = enlarged(sampled(self.values) / np.maximum(sampled(self.inside), 1e-6))
        visible = enlarged(sampled(self.visible)) > 0.5
        pixels = np.repeat((255 * grey).astype(np.uint8)[..., np.newaxis], 3, axis=2)
        faint = visible if self.faint is None else enlarged(sampled(self.faint)) > 0.5
        shown = visible | faint
        colour = palette[(127.5 * (values[shown].clip(-1, 1) + 1)).astype(np.uint8)]
        opacity, under = (
            np.where(visible[shown], 0.97, 0.8)[:, np.newaxis].astype(np.float32),
            grey[shown][:, np.newaxis],
        )
        pixels[shown] = opacity * colour * (0.6 + 0.4 * under) + (1 - opacity) * 255 * under
        if self.faint is not None:
            pixels[visible & ~ndimage.binary_erosion(visible, iterations=1 + len(grey) // 300)] = 0
        return pixels


def _slices_row(
    painted: _Painted, cuts: list[Cut], block: BrainMap, palette: AnyArray, per_mm: float
) -> tuple[AnyArray, list[float]]:
    """The pixels, and where each slice ends, in mm."""
    centre = view_centre(block.canvas.grid)
    ends = np.cumsum(
        [(own := _NARROW if axis else _ROWS).stop - own.start for axis, _ in cuts]
    ).tolist()
    size = round(per_mm * ends[-1]), round(per_mm * (_ROWS.stop - _ROWS.start))

    points = np.hstack([_plane(centre, cut) for cut in cuts], dtype=np.float32)
    sampled = partial(_at, points, grid=painted.grid)

    if block.in_mni:
        t1 = _resized(_at(points, *anatomy()), size)
        grey = np.where(t1 > 0.1, 0.12 + 0.82 * t1, 1)
    else:
        grey = np.where(_resized(sampled(painted.inside), size) > 0.5, 0.8, 1)
    return painted.over(grey, sampled, partial(_resized, size=size), palette), ends


def _surfaces_row(painted: _Painted, palette: AnyArray, width: int) -> AnyArray:
    def picture(view: View) -> AnyArray:
        # A gyrus that just leaves the mask takes its neighbours' colour, or it would look spared.
        inside = _at(view.points, painted.inside, painted.grid).clip(0.02)

        def sampled(volume: Floats) -> Floats:
            return _at(view.points, volume, painted.grid) / inside * view.is_cortex

        return painted.over(view.picture(view.light, background=1), sampled, view.picture, palette)

    return np.hstack([picture(view_of(name, width // len(VIEWS))) for name in VIEWS])


def draw_brain_map(block: BrainMap, style: FigureStyle, dpi: int) -> Figure:
    cuts, wide = [[]] if block.on_surface else _cuts(block, style), _WIDTH_INCHES * (1 - _MARGIN)
    mm_wide = max(
        [
            _ROWS.stop * 3,
            *(
                sum(
                    _ROWS.stop - _ROWS.start if axis == 0 else _NARROW.stop - _NARROW.start
                    for axis, _ in row
                )
                for row in cuts
            ),
        ]
    )
    high = wide * (
        ASPECT / len(VIEWS) if block.on_surface else (_ROWS.stop - _ROWS.start) / mm_wide
    )
    layers: Sequence[Layer | None] = block.layers or [None]
    each = len(cuts) * (high + _GAP) + (_GAP if len(layers) > 1 else 0)
    figure = Figure((_WIDTH_INCHES, total := each * len(layers)))
    for number, layer in enumerate(layers):
        painted, top = _Painted.of(layer, block.canvas, style), total - number * each
        palette = (
            colormaps[style.colours](np.arange(256), bytes=True)[:, :3]
            if layer
            else np.tile(_MASK_COLOUR, (256, 1))
        )
        if layer and len(layers) > 1:
            top -= _GAP
            figure.text(
                0.005, (top + 0.02) / total, shortened(layer.label, 90), fontsize=8, weight="bold"
            )
        for at, row in enumerate(cuts):
            if block.on_surface:
                pixels = _surfaces_row(painted, palette, round(wide * dpi))
                labels = {
                    (place + 0.5) * wide / len(VIEWS): name for place, name in enumerate(VIEWS)
                }
            else:
                pixels, ends = _slices_row(painted, row, block, palette, wide * dpi / mm_wide)
                spans = list(pairwise(np.array([0, *ends]) * wide / mm_wide))
                labels = {
                    sum(span) / 2: f"{'xyz'[axis]} = {mm:g}".replace("-", "−")
                    for span, (axis, mm) in zip(spans, row, strict=True)
                }
            bottom = top - (at + 1) * high - at * _GAP
            axes = figure.add_axes(
                (0, bottom / total, pixels.shape[1] / dpi / _WIDTH_INCHES, high / total)
            )
            axes.imshow(pixels, interpolation="none", aspect="auto", gid=UNDERLAY)
            axes.set_axis_off()
            for x, text in labels.items():
                figure.text(
                    x / _WIDTH_INCHES,
                    (bottom - 0.11) / total,
                    text,
                    ha="center",
                    fontsize=7,
                    color=INK,
                )
            for (left, right), (axis, _) in (
                [] if block.on_surface else zip(spans, row, strict=True)
            ):
                for x, side in zip(
                    (left + 0.08, right - 0.08), "LR" if axis else "PA", strict=True
                ):
                    figure.text(
                        x / _WIDTH_INCHES,
                        (bottom + 0.88 * high) / total,
                        side,
                        ha="center",
                        fontsize=6.5,
                        color="#57606a",
                    )
        if layer:
            place = (1 - 0.85 * _MARGIN, (top - 0.92 * high) / total, 0.013, 0.84 * high / total)
            bar = figure.colorbar(
                ScalarMappable(Normalize(-painted.reach, painted.reach), style.colours),
                figure.add_axes(place),
            )
            bar.ax.tick_params(labelsize=6.5, length=2, pad=1)
            bar.set_label(layer.scale_label, fontsize=7, labelpad=1)
    return figure


def draw_scan_stack(block: ScanStack) -> list[tuple[str, list[tuple[str, str]]]]:
    """For each direction, its slices through the brain, each with its label."""
    volume, centre = np.nan_to_num(block.volume).astype(np.float32), view_centre(block.grid)
    top = np.percentile(volume[volume > 0], 99.7) if (volume > 0).any() else 1

    def picture(cut: Cut) -> str:
        shade = 255 - 255 * (_at(_plane(centre, cut)[::2, ::2], volume, block.grid) / top).clip(
            0, 1
        )
        content = io.BytesIO()
        Image.fromarray(shade.astype(np.uint8)).save(content, "jpeg", quality=88)
        return data_uri(content.getvalue(), "jpeg")

    places = {2: range(64, -66, -4), 1: range(80, -84, -4), 0: range(-64, 68, 4)}
    return [
        (
            "sided" if axis else "sagittal",
            [
                (f"{'xyz'[axis]} = {centre[axis] + mm:g}", picture((axis, centre[axis] + mm)))
                for mm in own
            ],
        )
        for axis, own in places.items()
    ]


def draw_scan_views(block: ScanViews) -> list[list[str]]:
    """For each scan its views: sagittal and axial on a sheet, and all three for one scan alone."""
    alone = len(block.previews) == 1
    zoom, axes = (4, (0, 1, 2)) if alone else (1, (0, 2))
    grid = block.canvas.grid
    size = (zoom * block.previews.shape[-1],) * 2
    masks = [
        np.asarray(Image.fromarray(view).resize(size, Image.Resampling.BICUBIC)) > 127
        for view in preview(block.canvas.mask, grid, grid)
    ]
    outlines = [mask & ~ndimage.binary_erosion(mask, iterations=1 + alone) for mask in masks]

    def picture(views: AnyArray, axis: int) -> str:
        grey = Image.fromarray(views[axis]).resize(size, Image.Resampling.BILINEAR)
        pixels = np.array(grey.convert("RGB"))
        pixels[outlines[axis]] = _OUTLINE_COLOUR
        content = io.BytesIO()
        Image.fromarray(pixels[::-1]).save(content, "jpeg", quality=88, subsampling=0)
        return data_uri(content.getvalue(), "jpeg")

    return [[picture(views, axis) for axis in axes] for views in block.previews]
