"""Lateral and medial views of the cortex, on the fsaverage5 surface that comes with nilearn."""

import functools
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from PIL import Image, ImageDraw

from bidsssm.estimators.types import Bools, Floats, Ints

# The hemisphere, and the side that it is seen from.
VIEWS = {
    "Left lateral": ("left", -1),
    "Left medial": ("left", 1),
    "Right medial": ("right", -1),
    "Right lateral": ("right", 1),
}
_INFLATION = 0.35  # enough to look into the sulci, while the gyri can still be named
ASPECT = 0.74


@dataclass(frozen=True)
class View:
    points: Floats  # (v, 3) of the inner face of the cortex, in mm, which a PET mask includes
    is_cortex: Bools  # (v,) the medial wall is not
    seen: Bools  # (rows, columns)
    corners: Ints  # (3, pixels) the vertices of each seen pixel's triangle
    shares: Floats  # (3, pixels)
    light: Floats  # (v,)

    def picture(self, values: Floats, background: float = 0) -> Floats:
        """(rows, columns), from a value (v,) at each vertex."""
        image = np.full(self.seen.shape, background, dtype=np.float32)
        image[self.seen] = np.einsum(
            "ij,ij->j", values.astype(np.float32)[self.corners], self.shares
        )
        return image


@functools.cache
def _arrays(name: str, side: str) -> Any:
    file = distribution("nilearn").locate_file(
        f"nilearn/datasets/data/fsaverage5/{name}_{side}.gii.gz"
    )
    image: Any = nib.load(Path(str(file)))
    return image.agg_data()


def _projected(shape: Floats, seen_from: int, width: int, height: int) -> Floats:
    """Each vertex's place (v, 2) in the picture, in pixels."""
    flat = shape[:, 1:] * (seen_from, -1)
    centred = flat - (flat.min(axis=0) + flat.max(axis=0)) / 2
    scaled = centred * 0.95 * width / np.ptp(flat[:, 0])
    return np.asarray(scaled + np.array([width / 2, height / 2]))


def _nearest_faces(outlines: Floats, furthest_first: Ints, width: int, height: int) -> Ints:
    """Each pixel's triangle (rows, columns), or -1, from painting their `outlines` (f, 3, 2)."""
    numbers = Image.new("I", (width, height), -1)
    polygon = ImageDraw.Draw(numbers).polygon
    in_order = outlines[furthest_first].reshape(-1, 6)
    for number, outline in zip(furthest_first.tolist(), in_order.tolist(), strict=True):
        polygon(outline, fill=number)
    return np.asarray(numbers)


def _barycentric(triangles: Floats, pixels: Floats) -> Floats:
    """The share (3, pixels) of each corner of `triangles` (3, pixels, 2) in its pixel."""
    a, b, c = triangles - pixels
    signed = [p[:, 0] * q[:, 1] - p[:, 1] * q[:, 0] for p, q in ((b, c), (c, a), (a, b))]
    areas = np.abs(signed) + 1e-9
    return np.asarray(areas / areas.sum(axis=0), dtype=np.float32)


def _light(faces: Ints, normals: Floats, depth: Floats, seen_from: int) -> Floats:
    """Each vertex's brightness (v,): lit from the viewer's side and above, and dark in a sulcus."""
    outward = np.column_stack(
        [np.bincount(faces.ravel(), np.repeat(axis, 3)) for axis in normals.T]
    )
    lit = (outward @ (0.94 * seen_from, 0, 0.34)) / np.linalg.norm(outward, axis=1)
    return np.asarray(0.42 + 0.56 * lit.clip(0) - 0.1 * depth.clip(0, 1.5))


@functools.lru_cache(maxsize=8)
def view_of(name: str, width: int) -> View:
    """One of `VIEWS`, so many pixels wide."""
    side, seen_from = VIEWS[name]
    pial, faces = _arrays("pial", side)
    white, _ = _arrays("white", side)
    inflated, _ = _arrays("infl", side)
    shape = (1 - _INFLATION) * pial + _INFLATION * inflated
    height = round(ASPECT * width)
    flat = _projected(shape, seen_from, width, height)
    first, second, third = shape[faces.T]
    normals = np.cross(second - first, third - first)
    facing = np.flatnonzero(normals[:, 0] * seen_from > 0)
    nearness = shape[faces[facing], 0].sum(axis=1) * seen_from
    face = _nearest_faces(flat[faces], facing[np.argsort(nearness)], width, height)
    seen = face >= 0
    corners = faces[face[seen]].T
    pixels = np.argwhere(seen)[:, ::-1] + 0.5
    return View(
        points=white,
        is_cortex=_arrays("thick", side) > 0.5,
        seen=seen,
        corners=corners,
        shares=_barycentric(flat[corners], pixels),
        light=_light(faces, normals, _arrays("sulc", side), seen_from),
    )
