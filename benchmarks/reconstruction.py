"""Other scanners, simulated: a real normalised scan is projected, and reconstructed by OSEM.

These judge the product's resistance to scanners, so nothing here may come from `bidsssm`. For the
same reason, tune on `TUNING` only, and leave `JUDGING` as it is.

Each axial slice is projected along parallel lines. There is no time of flight and there are no
randoms. A sinogram's axes are angle, bin and slice.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, sparse

Array = NDArray[np.float32]
Mask = NDArray[np.bool_]
Affine = NDArray[np.float64]

ANGLES = 64
MARGIN_MM = 20  # a normalised scan's box has no room for the scalp or a head holder
FWHM_PER_SD = 2.355

# What the real scans hold already. The first is assumed, as their scanner is not recorded.
ORIGINAL_PSF_MM = 4.0
ORIGINAL_SMOOTHING_MM = 8.0

# Attenuation at 511 keV, per millimetre.
MU_TISSUE = 0.0096
MU_BONE = 0.0145
MU_HOLDER = 0.012

SKULL_MM = 7.0
SCALP_MM = 6.0
SCATTER_FWHM_MM = 110.0


@dataclass(frozen=True)
class Scanner:
    """The defaults are a faithful scanner, which gives back nearly the same image."""

    name: str
    iterations: int = 4
    subsets: int = 16
    psf_mm: float = ORIGINAL_PSF_MM  # every width is a FWHM
    modelled_psf_mm: float = 0.0
    filter_mm: float = 0.0
    axial_filter_mm: float = 0.0
    million_counts: float = 200.0
    scatter_fraction: float = 0.3
    scatter_corrected: float = 1.0  # the estimate over the true scatter
    bone_seen: float = 1.0  # 0 takes bone for soft tissue, as a Dixon MR map does
    sinuses_seen: bool = True
    mu_scale: float = 1.0
    map_shift_mm: tuple[float, float, float] = (0, 0, 0)  # to the right, the front and the top
    map_shrunk_mm: float = 0.0  # how far the map's outline lies inside the skin
    unseen_holder_mm: float = 0.0  # the thickness of a head holder that the map lacks
    axial_slope: float = 0.0  # the error of sensitivity in the top slice; opposite in the lowest
    axial_bow: float = 0.0  # the error of sensitivity at both ends, against the middle


JUDGING = (
    Scanner(
        "digital-psf",
        iterations=5,
        modelled_psf_mm=4,
        filter_mm=2,
        axial_filter_mm=2,
        million_counts=400,
        scatter_corrected=1.1,
    ),
    Scanner(
        "body-protocol",
        iterations=2,
        subsets=8,
        psf_mm=5.5,
        filter_mm=6,
        axial_filter_mm=4.5,
        million_counts=40,
    ),
    Scanner(
        "mr-dixon",
        iterations=3,
        psf_mm=4.4,
        filter_mm=3,
        axial_filter_mm=3,
        bone_seen=0,
        sinuses_seen=False,
    ),
    Scanner(
        "mr-ute-coil",
        iterations=3,
        psf_mm=4.4,
        modelled_psf_mm=4,
        filter_mm=2.5,
        bone_seen=0.6,
        unseen_holder_mm=4,
        axial_slope=-0.05,
    ),
    Scanner(
        "bgo-calculated-map",
        iterations=3,
        subsets=12,
        psf_mm=6.5,
        filter_mm=5,
        axial_filter_mm=5,
        million_counts=25,
        scatter_fraction=0.15,
        scatter_corrected=0,
        bone_seen=0,
        sinuses_seen=False,
        map_shrunk_mm=4,
    ),
    Scanner(
        "rod-source",
        subsets=8,
        psf_mm=5.5,
        filter_mm=4,
        axial_filter_mm=6,
        million_counts=60,
        scatter_fraction=0.36,
        scatter_corrected=0.75,
        bone_seen=0.7,
        mu_scale=0.94,
        axial_bow=-0.06,
    ),
    Scanner(
        "ct-moved",
        iterations=3,
        psf_mm=5,
        filter_mm=4,
        axial_filter_mm=4,
        million_counts=100,
        map_shift_mm=(2, 5, -4),
    ),
    Scanner(
        "scatter-overcorrected",
        iterations=3,
        psf_mm=4.8,
        filter_mm=3,
        axial_filter_mm=3,
        million_counts=120,
        scatter_fraction=0.38,
        scatter_corrected=1.25,
        mu_scale=1.03,
    ),
    Scanner(
        "stale-normalisation",
        iterations=2,
        psf_mm=5,
        filter_mm=5,
        axial_filter_mm=3,
        million_counts=80,
        axial_slope=0.08,
        axial_bow=0.03,
    ),
    Scanner(
        "low-dose-holder",
        iterations=2,
        subsets=12,
        psf_mm=4.6,
        modelled_psf_mm=4.6,
        filter_mm=5,
        axial_filter_mm=5,
        million_counts=12,
        scatter_corrected=0.9,
        unseen_holder_mm=6,
    ),
)

TUNING = (
    Scanner(
        "sharp-unfiltered",
        iterations=6,
        subsets=14,
        psf_mm=4.2,
        modelled_psf_mm=4.5,
        million_counts=250,
        mu_scale=1.05,
    ),
    Scanner(
        "unconverged",
        iterations=1,
        subsets=14,
        psf_mm=4.7,
        filter_mm=3.5,
        axial_filter_mm=3.5,
        million_counts=90,
        scatter_corrected=1.05,
    ),
    Scanner(
        "wide-filter",
        iterations=3,
        subsets=10,
        psf_mm=6,
        filter_mm=7.5,
        axial_filter_mm=7,
        million_counts=50,
        axial_slope=0.03,
    ),
    Scanner(
        "mr-no-bone-coil",
        subsets=14,
        psf_mm=4.3,
        modelled_psf_mm=3.5,
        filter_mm=4.5,
        axial_filter_mm=2.5,
        bone_seen=0.1,
        scatter_corrected=0.85,
        unseen_holder_mm=3,
    ),
    Scanner(
        "mr-atlas",
        iterations=2,
        subsets=20,
        psf_mm=4.5,
        filter_mm=3.5,
        million_counts=150,
        bone_seen=1.25,
        sinuses_seen=False,
        map_shift_mm=(0, -3, 3),
    ),
    Scanner(
        "tight-outline",
        iterations=5,
        subsets=6,
        psf_mm=7,
        filter_mm=4.5,
        axial_filter_mm=1.5,
        million_counts=18,
        bone_seen=0.3,
        mu_scale=0.97,
        map_shrunk_mm=6,
        axial_bow=0.05,
    ),
    Scanner(
        "scatter-undercorrected",
        subsets=10,
        psf_mm=5.2,
        filter_mm=5.5,
        axial_filter_mm=5.5,
        million_counts=70,
        scatter_fraction=0.4,
        scatter_corrected=0.55,
    ),
    Scanner(
        "ct-turned-aside",
        iterations=2,
        subsets=14,
        psf_mm=5.3,
        modelled_psf_mm=5,
        filter_mm=6.5,
        axial_filter_mm=4.2,
        million_counts=30,
        scatter_corrected=1.18,
        map_shift_mm=(-5, 2, 5),
    ),
    Scanner(
        "axial-drift",
        iterations=3,
        subsets=14,
        psf_mm=4.9,
        filter_mm=1.5,
        axial_filter_mm=6.5,
        million_counts=110,
        axial_slope=-0.1,
        axial_bow=-0.04,
    ),
    Scanner(
        "thick-holder",
        iterations=3,
        subsets=6,
        psf_mm=5.8,
        filter_mm=2.8,
        axial_filter_mm=2.8,
        million_counts=10,
        scatter_fraction=0.34,
        scatter_corrected=1.3,
        mu_scale=0.91,
        unseen_holder_mm=7,
        axial_slope=0.06,
    ),
)


class Projector:
    """Line integrals through every slice of a volume, at some of the angles."""

    def __init__(self, plane: tuple[int, int], pixel_mm: float, angles: range) -> None:
        self.plane = plane
        self.angles = np.array(angles)
        self.bins = int(np.hypot(*plane)) + 3
        across, along = np.indices(plane).reshape(2, -1) - (np.array(plane)[:, None] - 1) / 2
        # Half a step off the grid's axes and diagonals, where pixels and bins would beat.
        radians = np.pi * (self.angles[:, None] + 0.5) / ANGLES
        position = across * np.cos(radians) + along * np.sin(radians) + (self.bins - 1) / 2
        # Each pixel is shared between the two bins that it lies between.
        upper_share = position % 1
        lower_row = position.astype(int) + self.bins * np.arange(len(angles))[:, None]
        lengths = pixel_mm * np.concatenate([1 - upper_share, upper_share])
        rows = np.concatenate([lower_row, lower_row + 1])
        columns = np.broadcast_to(np.arange(across.size), rows.shape)
        self.matrix = sparse.csc_array(
            (lengths.ravel(), (rows.ravel(), columns.ravel())),
            shape=(len(angles) * self.bins, across.size),
            dtype=np.float32,
        )

    def forward(self, volume: Array) -> Array:
        slices = volume.shape[2]
        return (self.matrix @ volume.reshape(-1, slices)).reshape(-1, self.bins, slices)

    def back(self, sinogram: Array) -> Array:
        slices = sinogram.shape[2]
        return (self.matrix.T @ sinogram.reshape(-1, slices)).reshape(*self.plane, slices)


@cache
def projectors(plane: tuple[int, int], pixel_mm: float, subsets: int) -> list[Projector]:
    """One for each subset, in an order that keeps successive ones far apart in angle."""
    golden_ratio = (5**0.5 - 1) / 2
    firsts = np.argsort(np.arange(subsets) * golden_ratio % 1)
    return [Projector(plane, pixel_mm, range(first, ANGLES, subsets)) for first in firsts]


@cache
def _gaussian(size: int, fwhm_voxels: float) -> Array:
    """A blur as a symmetric matrix, which is its own transpose in the back projection."""
    return ndimage.gaussian_filter(
        np.eye(size, dtype=np.float32), (fwhm_voxels / FWHM_PER_SD, 0), mode="reflect"
    )


def blurred_sinogram(sinogram: Array, fwhm_mm: float, voxel_mm: Array) -> Array:
    """The same as projecting a volume that was blurred in all three directions."""
    if fwhm_mm == 0:
        return sinogram
    _, bins, slices = sinogram.shape
    radial = _gaussian(bins, fwhm_mm / voxel_mm[0])
    axial = _gaussian(slices, fwhm_mm / voxel_mm[2])
    return radial @ sinogram @ axial


def _ramp(depth_mm: Array) -> Array:
    """From 0 outside a surface to 1 inside it, so that thin layers do not snap to voxels."""
    return np.clip(0.5 + depth_mm / 2, 0, 1)


class Head:
    """A skull, scalp, face and neck that are fitted round the brain of a normalised scan."""

    def __init__(self, activity: Array, affine: Affine) -> None:
        self.steps_mm = np.diag(affine)[:3]
        indices = np.indices(activity.shape, sparse=True)
        x, y, z = (
            np.float32(index * step + origin)
            for index, step, origin in zip(indices, self.steps_mm, affine[:3, 3], strict=True)
        )
        brain = _brain(activity)
        outside_mm = np.float32(ndimage.distance_transform_edt(~brain, np.abs(self.steps_mm)))
        face_depth_mm = np.minimum(72 * (1 - np.hypot(x / 72, (y + 5) / 92)), -15 - z)
        self.depth_mm = np.maximum(SKULL_MM + SCALP_MM + 2 - outside_mm, face_depth_mm)
        self.skull = _ramp(outside_mm - 2) * _ramp(SKULL_MM + 2 - outside_mm)
        nasal = (x / 26) ** 2 + ((y - 45) / 34) ** 2 + ((z + 52) / 20) ** 2 < 1
        self.sinuses = np.float32(nasal) * _ramp(outside_mm - SKULL_MM - 2)
        # A cradle behind the head, 4 mm thick on the grid, which is open towards the face.
        from_cradle_mm = 94 * (np.hypot(x / 94, (y + 20) / 107) - 1)
        self.cradle = _ramp(2 - np.abs(from_cradle_mm)) * _ramp(-30 - y) / 4

    def true_map(self, scanner: Scanner) -> Array:
        return self._map(bone=1, air=1) + MU_HOLDER * scanner.unseen_holder_mm * self.cradle

    def assumed_map(self, scanner: Scanner) -> Array:
        mu = self._map(scanner.bone_seen, scanner.sinuses_seen, scanner.map_shrunk_mm)
        if any(scanner.map_shift_mm):
            mu = ndimage.shift(mu, scanner.map_shift_mm / self.steps_mm, order=1, mode="nearest")
        return scanner.mu_scale * mu

    def _map(self, bone: float, air: float, shrunk_mm: float = 0) -> Array:
        mu = MU_TISSUE * (1 - air * self.sinuses) + bone * (MU_BONE - MU_TISSUE) * self.skull
        return mu * _ramp(self.depth_mm - shrunk_mm)


def _brain(activity: Array) -> Mask:
    # A blurred edge lies at half its height, and the cortex's edge is dimmer than its peaks.
    bright = activity > 0.4 * np.percentile(activity[activity > 0], 90)
    # Slice by slice, since the ventricles and the cisterns are open below.
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    return ndimage.binary_fill_holes(bright, in_plane)


def osem(
    measured: Array,
    survival: Array,
    scatter: Array,
    scanner: Scanner,
    plane: tuple[int, int],
    voxel_mm: Array,
) -> Array:
    """Ordinary Poisson OSEM, with the attenuation and the scatter that the scanner believes."""

    def psf(sinogram: Array) -> Array:
        return blurred_sinogram(sinogram, scanner.modelled_psf_mm, voxel_mm)

    subsets = projectors(plane, float(voxel_mm[0]), scanner.subsets)
    sensitivities = [subset.back(psf(survival[subset.angles])) for subset in subsets]
    level = measured.sum() / sum(sensitivity.sum() for sensitivity in sensitivities)
    image = np.full_like(sensitivities[0], level)
    floor = 1e-6 * level  # keeps empty regions from dividing by zero or underflowing
    for _ in range(scanner.iterations):
        for subset, sensitivity in zip(subsets, sensitivities, strict=True):
            angles = subset.angles
            expected = survival[angles] * psf(subset.forward(image)) + scatter[angles]
            ratio = measured[angles] / (expected + floor)
            image *= subset.back(psf(survival[angles] * ratio))
            image /= sensitivity
            np.maximum(image, floor, out=image)
    return image


def _axial_sensitivity(scanner: Scanner, slices: int, upwards: bool) -> Array:
    height = np.linspace(-1, 1, slices, dtype=np.float32) * (1 if upwards else -1)
    return 1 + scanner.axial_slope * height + scanner.axial_bow * height**2


def _counted(mean: Array, scanner: Scanner, voxel_mm: Array, rng: np.random.Generator) -> Array:
    counts_per_unit = 1e6 * scanner.million_counts / float(mean.sum())
    noise = np.float32(rng.poisson(mean * counts_per_unit) / counts_per_unit - mean)
    # The scan's smoothing came after its reconstruction, so it would have met this noise too.
    return np.maximum(mean + blurred_sinogram(noise, ORIGINAL_SMOOTHING_MM, voxel_mm), 0)


def rescanned(scan: Array, affine: Affine, scanner: Scanner, rng: np.random.Generator) -> Array:
    """The scan as this scanner would give it. Its axes must be MNI's, with square pixels."""
    voxel_mm = np.float32(np.abs(np.diag(affine)[:3]))
    margin = round(MARGIN_MM / voxel_mm[0])
    activity = np.pad(np.float32(scan), ((margin, margin), (margin, margin), (0, 0)))
    activity = np.ascontiguousarray(activity)
    padded_affine = affine.copy()
    padded_affine[:2, 3] -= margin * np.diag(affine)[:2]
    head = Head(activity, padded_affine)
    plane = activity.shape[:2]
    (whole,) = projectors(plane, float(voxel_mm[0]), 1)

    extra_blur_mm = (scanner.psf_mm**2 - ORIGINAL_PSF_MM**2) ** 0.5
    emitted = whole.forward(
        ndimage.gaussian_filter(activity, extra_blur_mm / FWHM_PER_SD / voxel_mm)
    )
    trues = emitted * np.exp(-whole.forward(head.true_map(scanner)))
    scatter = blurred_sinogram(trues, SCATTER_FWHM_MM, voxel_mm)
    scatter *= scanner.scatter_fraction / (1 - scanner.scatter_fraction)
    sensitivity = _axial_sensitivity(scanner, scan.shape[2], upwards=affine[2, 2] > 0)
    measured = _counted(sensitivity * (trues + scatter), scanner, voxel_mm, rng)

    survival = np.exp(-whole.forward(head.assumed_map(scanner)))
    image = osem(measured, survival, scanner.scatter_corrected * scatter, scanner, plane, voxel_mm)
    filter_mm = np.array([scanner.filter_mm, scanner.filter_mm, scanner.axial_filter_mm])
    image = ndimage.gaussian_filter(image, filter_mm / FWHM_PER_SD / voxel_mm)
    # Zero means "not measured" in these scans.
    return image[margin:-margin, margin:-margin] * (scan > 0)
