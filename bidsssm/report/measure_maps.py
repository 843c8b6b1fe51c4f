"""Measures on a brain, by their names: FreeSurfer's structures and parcels, and AAL's regions."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsssm.core.errors import listing
from bidsssm.core.sides import NO_SIDE, side_of
from bidsssm.core.spaces import Atlas, Canvas, Grid
from bidsssm.estimators.types import Ints
from bidsssm.images.atlases import aal95, freesurfer_atlas
from bidsssm.report.parts import Block, BrainMap, Layer, ResultMap
from bidsssm.report.themes import Theme

_GRID = Grid.of(
    (153, 187, 158), np.array([[1, 0, 0, -76], [0, 1, 0, -111], [0, 0, 1, -72], [0, 0, 0, 1.0]])
)
_MOST_CUTS = 12
_WELL_SHOWN = 0.4  # of a structure's largest cross-section
_MOST_NAMED = 40
_AFFIXES = re.compile(r"^ctx|(proper|thickness|thickavg|volume|vol|area)+$")
_CORTEX = "cerebralcortex"
_CREDITS = {
    "desikan_killiany": "FreeSurfer's average brain (Desikan et al. 2006)",
    "destrieux": "FreeSurfer's average brain (Destrieux et al. 2010)",
    "aal95": "AAL (Tzourio-Mazoyer et al. 2002)",
}


class _Placed(NamedTuple):
    atlas: Atlas
    measures: Ints  # for each region of the atlas, the position of its measure, or -1
    is_parcel: list[bool]  # each region, if it is drawn on the cortex


def measures_on_a_brain(
    title: str, caption: str, values: "pd.Series[float]", scale_label: str, theme: Theme
) -> list[Block]:
    """Cortical parcels on the surface, and all else on slices that are chosen to show it."""
    names = list(map(str, values.index))
    placed = max(_placements(names), key=lambda each: len(set(each.measures)))
    drawn = set(placed.measures[placed.measures >= 0].tolist())
    if not drawn:
        return []
    undrawn = [name for at, name in enumerate(names) if at not in drawn]
    note = f"Not drawn, for lack of a place of their own: {listing(undrawn, _MOST_NAMED)}."
    labels = placed.atlas.labels_on(_GRID.shape, _GRID.matrix)
    by_region = np.append(values.to_numpy(dtype=float), 0)[placed.measures]
    reach = float(np.abs(by_region).max())
    caption += f" The regions are those of {_CREDITS[placed.atlas.name]}."
    figures: list[BrainMap] = []
    for on_surface in (False, True):
        is_of_figure = np.equal(placed.is_parcel, on_surface)
        is_shown = is_of_figure & (placed.measures >= 0)
        if not is_shown.any():
            continue
        count = len(set(placed.measures[is_shown].tolist()))
        label = f"{title}: {count} of {len(names)} measures"
        layer = Layer(ResultMap("", "", by_region), scale_label, is_shown, reach=reach, label=label)
        figures.append(
            BrainMap(
                f"{title} on the cortex" if on_surface else title,
                caption,
                Canvas(_GRID, np.where(np.append(False, is_of_figure)[labels], labels, 0)),
                in_mni=True,
                layers=(layer,),
                on_surface=on_surface,
                cuts=()
                if on_surface
                else _cuts(np.append(0, is_shown * (placed.measures + 1))[labels]),
                note=note if undrawn else "",
                theme=theme,
            )
        )
    return list(figures)


def _key(name: str) -> tuple[str, str]:
    """The same for lh_insula_thickness, ctx-lh-insula and left.insula."""
    structure, side = side_of(name.rpartition(": ")[2].replace("&", "and"))
    letters = re.sub("[^a-z0-9]", "", structure.lower())
    return _AFFIXES.sub("", letters), side


def _placements(names: list[str]) -> Iterator[_Placed]:
    """In each atlas. Of two measures of one place, the first is drawn."""
    positions: dict[tuple[str, str], int] = {}
    for at, name in enumerate(names):
        positions.setdefault(_key(name), at)
    atlases = [freesurfer_atlas("desikan_killiany"), aal95()]
    if any(re.search("[GS][_&]", name) for name in names):
        atlases.append(freesurfer_atlas("destrieux"))
    for atlas in atlases:
        measures = []
        is_parcel = []
        for region in atlas.regions:
            structure, side = _key(region)
            # A measure of no side is of both.
            at = positions.get((structure, side), positions.get((structure, NO_SIDE), -1))
            is_cortex = region.startswith("ctx")
            is_parcel.append(is_cortex and (at >= 0 or (_CORTEX, side) not in positions))
            measures.append(at if is_parcel[-1] or not is_cortex else positions[_CORTEX, side])
        yield _Placed(atlas, np.array(measures), is_parcel)


def _cuts(measures: Ints) -> tuple[tuple[int, float], ...]:
    """Few slices that between them show each measure well. The volume numbers them from 1."""
    voxels = np.nonzero(measures)
    _, measure = np.unique(measures[voxels], return_inverse=True)
    slices = [(axis, at) for axis in (2, 1, 0) for at in range(measures.shape[axis])]
    areas = []
    for axis in (2, 1, 0):
        on_axis = np.zeros((measures.shape[axis], measure.max() + 1))
        np.add.at(on_axis, (voxels[axis], measure), 1)
        areas.append(on_axis)
    shares = np.vstack(areas) / np.vstack(areas).max(axis=0)
    unseen = np.ones(shares.shape[1], dtype=bool)
    chosen: list[int] = []
    while unseen.any():
        # Where many are left, any cut through one will do.
        is_seen = shares >= (_WELL_SHOWN if len(chosen) < _MOST_CUTS else 1e-9)
        best = int((is_seen[:, unseen].sum(axis=1) + shares[:, unseen].mean(axis=1)).argmax())
        chosen.append(best)
        unseen &= ~is_seen[best]
    return tuple(
        (axis, float(at + _GRID.matrix[axis, 3]))
        for axis, at in map(slices.__getitem__, sorted(chosen))
    )
