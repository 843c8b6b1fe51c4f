"""Accidents that can befall a normalised scan, and wide diseases that could be taken for one."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from scipy import ndimage

from benchmarks import alignment
from benchmarks.reconstruction import FWHM_PER_SD, ORIGINAL_SMOOTHING_MM, Array
from bidsssm.core.spaces import Grid
from bidsssm.images.atlases import aal95, icbm152
from bidsssm.images.registration import all_points, moved

# In the order in which `alignment.alterations` makes them.
OF_ALIGNMENT = (
    "lower-4mm",
    "back-8mm",
    "size-97",
    "pitch-5deg",
    "mirrored",
    "blur-12mm",
    "infarct",
)
PLANTED_LOSS = 0.3
FRONTAL_LOBE = ("Frontal", "Precentral", "Supp_Motor", "Rectus", "Olfactory", "Cingulum_Ant")
HINDBRAIN = ("Cerebellum", "Vermis", "Pons")


def _blurred(volume: Array, grid: Grid, fwhm_mm: float) -> Array:
    voxel_mm = np.linalg.norm(grid.matrix[:3, :3], axis=0)
    return ndimage.gaussian_filter(np.float32(volume), fwhm_mm / FWHM_PER_SD / voxel_mm)


def _height_mm(grid: Grid) -> Array:
    return all_points(grid)[:, 2].reshape(grid.shape)


def _brain_mean(scan: Array) -> float:
    return float(scan[scan > 0.35 * scan.max()].mean())


def with_motion(scan: Array, grid: Grid, distance_mm: float) -> Array:
    """The head lay in two places, side by side, for half of the time each."""
    halves = []
    for side in (-1, 1):
        mapping = np.eye(4)
        mapping[0, 3] = side * distance_mm / 2
        halves.append(np.nan_to_num(moved(scan, grid, grid, mapping)))
    return np.mean(halves, axis=0)


def with_noise(scan: Array, grid: Grid, share: float, rng: np.random.Generator) -> Array:
    """Its variance follows the activity, as that of counts does. `share` holds at the mean."""
    grain = _blurred(rng.normal(size=scan.shape), grid, ORIGINAL_SMOOTHING_MM)
    sd = share * np.sqrt(scan * _brain_mean(scan))
    return np.maximum(scan + sd * grain / grain.std(), 0)


def with_axial_gain(scan: Array, grid: Grid, gain: float) -> Array:
    """`gain` is reached 60 mm above the commissures."""
    return scan * (1 + gain * _height_mm(grid) / 60)


@cache
def _white_matter(grid: Grid) -> Array:
    white, fine_grid = icbm152("wm")
    share = np.nan_to_num(moved(np.float32(white), fine_grid, grid)) / 255
    return _blurred(share, grid, 10)


def like_amyloid(scan: Array, grid: Grid) -> Array:
    """A positive amyloid scan: bright white matter and cerebrum, over a dim cerebellum."""
    cerebrum = _blurred(_height_mm(grid) > -18, grid, 20)
    grey_uptake = (0.5 + 0.9 * cerebrum) * scan
    white_uptake = 0.9 * _brain_mean(scan) * _white_matter(grid)
    return np.where(scan > 0, grey_uptake + white_uptake, 0)


def accidents(scan: Array, grid: Grid, rng: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """Each altered scan with its name. Zero means "not measured"."""
    for distance_mm in (6, 10, 14):
        yield f"motion-{distance_mm}mm", with_motion(scan, grid, distance_mm)
    yield "noise-10", with_noise(scan, grid, 0.1, rng)
    for percent in (65, 50):
        yield f"clipped-{percent}", scan.clip(max=scan.max() * percent / 100)
    yield "axial-gain-20", with_axial_gain(scan, grid, 0.2)
    yield "amyloid-like", like_amyloid(scan, grid)
    for name, (volume, _) in zip(OF_ALIGNMENT, alignment.alterations(scan, grid), strict=True):
        yield name, np.nan_to_num(volume)


@cache
def territory(grid: Grid, parcels: tuple[str, ...], sides: tuple[str, ...]) -> Array:
    """How much of each voxel lies in the cerebral parcels whose names start and end so."""
    atlas = aal95()
    to_atlas = np.linalg.inv(atlas.affine) @ grid.matrix
    labels = ndimage.affine_transform(atlas.labels, to_atlas, output_shape=grid.shape, order=0)
    # White matter joins its nearest region, or the blur would dilute the loss in the cortex.
    _, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    region_of_voxel = labels[tuple(nearest)] - 1
    is_member = [
        name.startswith(parcels) and name.endswith(sides) and not name.startswith(HINDBRAIN)
        for name in atlas.regions
    ]
    return _blurred(np.array(is_member)[region_of_voxel], grid, ORIGINAL_SMOOTHING_MM)


def diseases(scan: Array, grid: Grid) -> Iterator[tuple[str, Array]]:
    """The scan with each planted loss, and where that is."""
    territories = {
        "both-frontal-lobes": territory(grid, FRONTAL_LOBE, ("_L", "_R")),
        "left-hemisphere": territory(grid, ("",), ("_L",)),
        "right-hemisphere": territory(grid, ("",), ("_R",)),
    }
    for name, share in territories.items():
        yield name, scan * (1 - PLANTED_LOSS * share)
