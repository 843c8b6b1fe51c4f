"""Simulated FDG-PET: anatomy, planted disease topographies, individual variation and noise."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial.transform import Rotation

from bidsssm.core.features import matching
from bidsssm.core.spaces import Grid
from bidsssm.estimators.types import Floats
from bidsssm.images.atlases import aal95, icbm152
from bidsssm.images.preparation import blur, resample
from bidsssm.images.registration import all_points, sample

# Change in log uptake at typical severity, loosely after the published patterns.
TOPOGRAPHIES = {
    "PD": {
        "Pallidum_*": 0.14,
        "Putamen_*": 0.12,
        "Thalamus_*": 0.11,
        "Pons_*": 0.12,
        "Cerebellum_*": 0.08,
        "Vermis": 0.11,
        "Paracentral_*": 0.08,
        "Postcentral_*": 0.04,
        "Frontal_Mid_?": -0.07,
        "Parietal_*": -0.1,
        "Angular_*": -0.11,
        "Precuneus_*": -0.06,
        "Occipital_*": -0.07,
        "Cuneus_*": -0.06,
    },
    "MSA": {"Putamen_*": -0.16, "Cerebellum_*": -0.08, "Vermis": -0.08, "Pons_*": -0.1},
    "PSP": {
        "Frontal_Sup_Medial_*": -0.1,
        "Cingulum_[AM]*": -0.1,
        "Frontal_Inf_*": -0.06,
        "Caudate_*": -0.13,
        "Thalamus_*": -0.11,
        "Putamen_*": -0.05,
        "Pons_*": -0.06,
    },
}
_CORNER_MM = np.array([-90, -126, -72])
_EXTENT_MM = np.array([180, 216, 180])
_RESOLUTION_MM = 8
_FIELD_MM = (216, 252, 204)
_FACTOR_SDS = 0.014 * 0.85 ** np.arange(8)
_REGION_SD = 0.02
_NOISE_SD = 0.02


@dataclass(frozen=True)
class Scanner:
    """How another site differs: more blur in mm, and a log gain from bottom to top."""

    blur: float = 0
    gradient: float = 0
    name: str | None = None


class Simulator:
    def __init__(self, voxel_mm: float = 3) -> None:
        affine = np.diag([voxel_mm] * 3 + [1.0])
        affine[:3, 3] = _CORNER_MM
        self.grid = Grid.of(tuple((_EXTENT_MM // voxel_mm + 1).astype(int).tolist()), affine)
        grey, fine = icbm152("gm")
        white, _ = icbm152("wm")
        # Averaged before it is sampled, so that coarse voxels do not alias.
        odd_width = 2 * (round(voxel_mm) // 2) + 1
        uptake = ndimage.uniform_filter((4.0 * grey + white) / 255, odd_width)
        self.anatomy = self._blur(resample(uptake, fine, self.grid, nearest=True))
        self.head = self.anatomy > 0.02 * self.anatomy.max()
        self.topographies = {name: self._painted(effects) for name, effects in TOPOGRAPHIES.items()}
        rng = np.random.default_rng(0)
        self._factors = np.array([sd * self._field(rng, 35) for sd in _FACTOR_SDS])

    def scan(
        self,
        rng: np.random.Generator,
        severities: dict[str, float],
        scanner: Scanner | None = None,
        *,
        visit: np.random.Generator | None = None,
    ) -> Floats:
        """`rng` draws the person, and `visit` what differs from one of their scans to the next."""
        scanner = scanner or Scanner()
        atlas = aal95()
        regional = atlas.paint(
            rng.normal(0, _REGION_SD, len(atlas.regions)), self.grid.shape, self.grid.matrix
        )
        log_gain = self._blur(regional) + _NOISE_SD * self._field(rng, _RESOLUTION_MM)
        log_gain += np.tensordot(rng.normal(size=len(self._factors)), self._factors, axes=1)
        if visit:
            log_gain += _NOISE_SD * (
                self._field(visit, _RESOLUTION_MM) + 0.3 * self._field(visit, 35)
            )
        for name, severity in severities.items():
            log_gain += severity * self.topographies[name]
        log_gain += scanner.gradient * np.linspace(0.5, -0.5, self.grid.shape[2])
        volume = rng.lognormal(np.log(2500), 0.25) * self.anatomy * np.exp(log_gain)
        return (self._blur(volume, scanner.blur) * self.head).astype(np.float32)

    def _blur(self, volume: Floats, fwhm: float = _RESOLUTION_MM) -> Floats:
        return blur(volume, self.grid, fwhm) if fwhm else volume

    def _field(self, rng: np.random.Generator, fwhm: float) -> Floats:
        """Smooth noise with an SD of 1 within the head."""
        field = self._blur(rng.normal(size=self.grid.shape), fwhm)
        return field / field[self.head].std()

    def _painted(self, effects: dict[str, float]) -> Floats:
        atlas = aal95()
        values = np.zeros(len(atlas.regions))
        for pattern, effect in effects.items():
            values[matching(atlas.regions, (pattern,))] = effect
        return self._blur(atlas.paint(values, self.grid.shape, self.grid.matrix))


def as_scanned(
    scan: Floats,
    scan_grid: Grid,
    rng: np.random.Generator,
    *,
    voxel_mm: tuple[float, ...] = (3, 3, 3),
    pitch: float = 20,
) -> tuple[Floats, Grid]:
    """Back in a scanner: tilted, smaller and off centre, with a scalp, a neck and noise."""
    shape = tuple(int(mm / size) for mm, size in zip(_FIELD_MM, voxel_mm, strict=True))
    affine = np.diag([*voxel_mm, 1.0])
    affine[:3, 3] = -np.multiply(shape, voxel_mm) / 2
    grid = Grid.of(shape, affine)
    turn = Rotation.from_euler("xyz", rng.uniform(-1, 1, 3) * (pitch, 8, 10), degrees=True)
    pose = turn.as_matrix() * rng.uniform(1.03, 1.13, 3)
    points = (all_points(grid) - rng.uniform(-10, 10, 3) - (0, 0, 12)) @ pose.T + (0, -20, 10)
    head = (((points - (0, -15, 5)) / (88, 108, 95)) ** 2).sum(axis=1) < 1
    neck = ((((points[:, :2] - (0, -15)) / (60, 65)) ** 2).sum(axis=1) < 1) & (points[:, 2] < -30)
    brain_level = np.percentile(scan[scan > 0.02 * scan.max()], 70)
    tissue = blur(0.15 * brain_level * (head | neck).reshape(shape), grid, 8)
    volume = np.fmax(sample(scan, scan_grid, points).reshape(shape), tissue)
    affine[:3, 3] += rng.uniform(-300, 300, 3)
    return (volume * rng.normal(1, 0.04, shape)).astype(np.float32), Grid.of(shape, affine)
