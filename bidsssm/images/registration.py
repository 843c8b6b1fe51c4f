"""Fitting a scan to a fixed image by Gauss-Newton: an affine map, and then a stiff warp.

A mapping takes a point of the fixed image to the scan, in mm. Intensities may differ by a smooth
gain, so that disease is not mistaken for a change of shape.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement

import numpy as np
import scipy
from scipy import ndimage

from bidsssm.core.spaces import Grid
from bidsssm.estimators.solvers.interpolation import trilinear
from bidsssm.estimators.types import Bools, Floats

_ARM_MM = 60  # about how far a brain's points lie from its centre
_OUTLYING_SDS = 3
_COSINES = (7, 8, 7)
_STIFFNESS = 3.0
_GAIN_STIFFNESS = 0.2
_PRIOR_ON_SHAPE = 0.2
_FINER_GAIN_DEGREES = (3, 4)
# Rows of `FixedImage.design`.
_STRAINS = slice(6, 12)
_PLAIN_GAIN = 12  # the first of the intensity terms
_CONSTANT = 22


def sample(volume: Floats, grid: Grid, points: Floats, mapping: Floats | None = None) -> Floats:
    """The volume's values where the mapping takes the points (n, 3)."""
    to_voxels = np.linalg.solve(grid.matrix, np.eye(4) if mapping is None else mapping)
    volume = np.ascontiguousarray(volume, dtype=np.float32)
    points = np.ascontiguousarray(points, dtype=np.float32)
    return trilinear(volume, points, to_voxels)


@functools.lru_cache(maxsize=4)
def all_points(grid: Grid) -> Floats:
    """(voxels, 3) the place of each voxel in mm, in C order."""
    points = np.empty((*grid.shape, 3), np.float32)
    i, j, k = np.indices(grid.shape, sparse=True)
    for axis, (per_i, per_j, per_k, start) in enumerate(grid.matrix[:3]):
        points[..., axis] = start + per_i * i + per_j * j + per_k * k
    return points.reshape(-1, 3)


def moved(volume: Floats, grid: Grid, onto: Grid, mapping: Floats | None = None) -> Floats:
    """The volume on another grid, whose points the mapping takes to the volume's."""
    return sample(volume, grid, all_points(onto), mapping).reshape(onto.shape)


@functools.cache
def _generators(is_rigid: bool) -> Floats:
    """(k, 3, 4) small motions: shifts, turns and then strains, each of about 1 mm."""
    unit = np.eye(12).reshape(3, 4, 3, 4)
    pairs = ((0, 1), (0, 2), (1, 2))
    turns = [unit[a, b] - unit[b, a] for a, b in pairs]
    strains = [unit[a, a] for a in range(3)] + [unit[a, b] + unit[b, a] for a, b in pairs]
    shifts = unit[:, 3]
    about_centre = turns if is_rigid else turns + strains
    return np.array([*shifts, *np.divide(about_centre, _ARM_MM)])


class FixedImage:
    """What scans are fitted to, at the voxels `inside`.

    `spread` (n,) is how much scans usually differ there, and `modes` (k, n) are ways of differing
    that are no misalignment.
    """

    def __init__(
        self,
        volume: Floats,
        grid: Grid,
        inside: Bools,
        *,
        spread: Floats | None = None,
        modes: Floats | None = None,
    ) -> None:
        self.grid = grid
        self.inside = inside
        self.volume = volume
        self._modes = () if modes is None else modes
        self.points = all_points(grid)[inside.ravel()]
        self.values: Floats = volume[inside]
        self.centre: Floats = np.asarray(self.values @ self.points / self.values.sum())
        self.spread = np.ones(len(self.values)) if spread is None else spread
        steps = np.array(np.gradient(volume))[:, inside].T
        self.gradient = steps @ np.linalg.inv(grid.matrix[:3, :3])
        self.places = np.column_stack([self.points - self.centre, np.ones(len(self.points))])
        scaled = list((self.places / [_ARM_MM, _ARM_MM, _ARM_MM, 1]).T)
        gains = [self.values * a * b for a, b in combinations_with_replacement(scaled[::-1], 2)]
        # A constant and a square stand for scatter and scalp, and the Laplacian for another blur.
        others = [np.ones(len(self.values)), self.values**2, ndimage.laplace(volume)[inside]]
        self.intensities = np.column_stack([*gains, *others, *self._modes])

    @functools.cached_property
    def with_finer_gain(self) -> "FixedImage":
        """A quadratic gain overshoots the loss of whole lobes, and a stretch makes up for that."""
        axes = self.places[:, :3].T / _ARM_MM
        gains = [
            self.values * np.prod(factors, axis=0)
            for degree in _FINER_GAIN_DEGREES
            for factors in combinations_with_replacement(axes, degree)
        ]
        modes = np.array([*self._modes, *gains])
        return FixedImage(self.volume, self.grid, self.inside, spread=self.spread, modes=modes)

    @functools.cached_property
    def design(self) -> Floats:
        """(12 + m, n) how the image changes with each motion, and with each intensity term."""
        slopes = (self.gradient[:, :, None] * self.places[:, None, :]).reshape(-1, 12)
        motions = slopes @ _generators(is_rigid=False).reshape(12, 12).T
        return (np.vstack([motions.T, self.intensities.T]) / self.spread).astype("f4", order="C")


def _robust_weights(residuals: Floats, seen: Bools) -> Floats:
    """Cauchy weights, and 0 for what was not seen."""
    scale = _OUTLYING_SDS * 1.48 * np.median(np.abs(residuals[seen][::5])) + 1e-9
    return seen / (1 + (residuals / scale) ** 2)


def _scaled(values: Floats, fixed: FixedImage) -> tuple[Floats, Bools] | None:
    """At the fixed image's level, and which are measured. None if too little is."""
    seen = np.isfinite(values)
    if seen.mean() < 0.2:
        return None
    level = values[seen].sum() / fixed.values[seen].sum()
    if not level > 0:
        return None
    return np.where(seen, values / level, 0), seen


def fit_affine(
    volume: Floats,
    grid: Grid,
    fixed: FixedImage,
    start: Floats | None = None,
    *,
    is_rigid: bool = False,
    is_rough: bool = False,
    settled_mm: float = 0.03,
) -> Floats:
    """The (4, 4) mapping. `is_rough` is for a start far off: one gain, and a usual shape."""
    mapping = np.eye(4) if start is None else start
    generators = _generators(is_rigid)
    count = len(generators)
    terms = [_PLAIN_GAIN, _CONSTANT] if is_rough else range(_PLAIN_GAIN, len(fixed.design))
    columns = [*range(count), *terms]
    design = fixed.design if len(columns) == len(fixed.design) else fixed.design[columns]
    level = np.eye(len(terms))[0]
    to_centre = np.eye(4)
    to_centre[:3, 3] = -fixed.centre
    for _ in range(25):
        scaled = _scaled(sample(volume, grid, fixed.points, mapping), fixed)
        if scaled is None:
            break
        values, seen = scaled
        values = (values / fixed.spread).astype(np.float32)
        weights = _robust_weights(values - level.astype("f4") @ design[count:], seen)
        hessian, slope = _normal_equations(design, values, weights)
        if is_rough and not is_rigid:
            prior = _PRIOR_ON_SHAPE * hessian.diagonal()[_STRAINS].mean()
            hessian[_STRAINS, _STRAINS] += prior * np.eye(6)
            slope[_STRAINS] += prior * _strain(mapping)
        solution = np.linalg.solve(hessian, slope)
        step = solution[:count]
        level = solution[count:]
        step *= min(1, 8 / (np.abs(step).max() + 1e-12))
        motion = np.vstack([np.tensordot(step, generators, 1), np.zeros(4)])
        mapping = mapping @ np.linalg.solve(to_centre, scipy.linalg.expm(-motion) @ to_centre)
        if np.abs(step).max() < (0.2 if is_rough else settled_mm):
            break
    return mapping


def _normal_equations(design: Floats, values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """X W X' (k, k), with a slight ridge, and X W y (k,), for a design X (k, n)."""
    root = np.sqrt(weights, dtype=np.float32)
    weighted = design * root
    hessian = (weighted @ weighted.T).astype(float)
    slope = (weighted @ (root * values)).astype(float)
    hessian += np.diag(1e-6 * hessian.diagonal() + 1e-9)
    return hessian, slope


def _strain(mapping: Floats) -> Floats:
    """How far a mapping is from keeping shape, in the units of the six strains."""
    _, stretches, axes = np.linalg.svd(mapping[:3, :3])
    strain = axes.T @ np.diag(np.log(stretches) - np.log(stretches).mean()) @ axes
    return _ARM_MM * strain[(0, 1, 2, 0, 0, 1), (0, 1, 2, 1, 2, 2)]


def _cosines(lattice: Grid, grid: Grid) -> list[Floats]:
    """For each axis, (voxels, cosines) on a grid that has the lattice's axes."""
    to_lattice = np.linalg.solve(lattice.matrix, grid.matrix)
    bases = []
    for axis, count in enumerate(_COSINES):
        voxels = to_lattice[axis, axis] * np.arange(grid.shape[axis]) + to_lattice[axis, 3]
        places = (voxels + 0.5) / lattice.shape[axis]
        bases.append(np.cos(np.pi * np.outer(places, range(count))))
    return bases


def _along_axes(fields: Floats, bases: Sequence[Floats]) -> Floats:
    """Multiply the last three axes by one matrix each."""
    for basis in bases:
        fields = np.tensordot(fields, basis, axes=(-3, 1))
    return fields


@dataclass(frozen=True)
class Warp:
    """A point x of the fixed image lies at `affine` of (x + displacement) in the scan."""

    affine: Floats
    lattice: Grid
    # Of three displacements in mm, and of the gain that was fitted with them.
    coefficients: Floats = field(default_factory=lambda: np.zeros((4, *_COSINES)))

    def points(self, grid: Grid) -> Floats:
        """(voxels, 3) x + displacement, for each voxel of a grid that has the lattice's axes."""
        bases = [basis.astype(np.float32) for basis in _cosines(self.lattice, grid)]
        shifts = _along_axes(self.coefficients[:3].astype(np.float32), bases)
        return all_points(grid) + shifts.reshape(3, -1).T

    def __call__(self, volume: Floats, grid: Grid, onto: Grid) -> Floats:
        return sample(volume, grid, self.points(onto), self.affine).reshape(onto.shape)


class WarpFitter:
    """Fits three displacements and a gain, each of a few cosines, under a penalty on bending.

    A looser warp matches images better, and does so by erasing the disease. The costly part is
    the Hessian, which is that of the first fit, and serves all later ones of the same scan.
    """

    def __init__(self, volume: Floats, grid: Grid, fixed: FixedImage) -> None:
        self.volume = volume
        self.grid = grid
        self.fixed = fixed
        self._bases = _cosines(fixed.grid, fixed.grid)
        self._slopes = np.vstack([fixed.gradient.T, fixed.values]) / fixed.spread
        self._intensities = fixed.intensities[:, :13] / fixed.spread[:, None]  # all but the modes
        self._system: tuple[Floats, Floats] | None = None

    def refined(self, warp: Warp, rounds: int) -> Warp:
        for _ in range(rounds):
            scaled = _scaled(self.values_under(warp), self.fixed)
            if scaled is None:
                break
            step = self._step(*scaled, warp.coefficients)
            warp = replace(warp, coefficients=warp.coefficients + 0.8 * step)
        return warp

    def values_under(self, warp: Warp) -> Floats:
        """(n,) the warped scan at the fixed image's points."""
        points = warp.points(self.fixed.grid)[self.fixed.inside.ravel()]
        return sample(self.volume, self.grid, points, warp.affine)

    def _step(self, values: Floats, seen: Bools, coefficients: Floats) -> Floats:
        fixed = self.fixed
        gain = _along_axes(coefficients[3], self._bases)[fixed.inside]
        left = values / fixed.spread - self._slopes[3] * gain
        terms = self._intensities[seen]
        left -= self._intensities @ np.linalg.lstsq(terms.T @ terms, left[seen] @ terms)[0]
        weights = _robust_weights(left, seen)
        if self._system is None:
            self._system = self._factored(weights)
        factor, penalty = self._system
        pull = self._painted(self._slopes * weights * left)
        pull = _along_axes(pull, [basis.T for basis in self._bases])
        # Where the scan shows the fixed image moved by d, the displacement must change by -d.
        signs = np.array([-1, -1, -1, 1]).reshape(4, 1, 1, 1)
        force = pull.ravel() - penalty * (signs * coefficients).ravel()
        halfway = scipy.linalg.blas.strsv(factor, force, lower=True)
        step = scipy.linalg.blas.strsv(factor, halfway, lower=True, trans=1)
        return signs * step.reshape(coefficients.shape)

    def _factored(self, weights: Floats) -> tuple[Floats, Floats]:
        """The penalised Hessian's lower Cholesky factor, and the penalty."""
        hessian = _warp_hessian(self._painted(self._slopes * np.sqrt(weights)), self._bases)
        penalty = _bending(hessian.diagonal().reshape(4, -1))
        hessian[np.diag_indices_from(hessian)] += penalty
        # Its transpose is in LAPACK's order, and so is not copied.
        factor, _ = scipy.linalg.cho_factor(
            hessian.T, lower=True, overwrite_a=True, check_finite=False
        )
        return factor, penalty

    def _painted(self, rows: Floats) -> Floats:
        fields = np.zeros((len(rows), *self.fixed.grid.shape))
        fields[:, self.fixed.inside] = rows
        return fields


def _warp_hessian(slopes: Floats, bases: list[Floats]) -> Floats:
    """The upper half of J'J for J = slope × cosines, which factors by axis and so needs no J."""
    squares = [(basis[:, :, None] * basis[:, None, :]).reshape(len(basis), -1).T for basis in bases]
    size = int(np.prod(_COSINES))
    hessian = np.zeros((4, *_COSINES, 4, *_COSINES), dtype=np.float32)
    for a, b in combinations_with_replacement(range(4), 2):
        block = _along_axes(slopes[a] * slopes[b], squares).reshape(np.repeat(_COSINES, 2))
        hessian[a, :, :, :, b] = block.transpose(0, 2, 4, 1, 3, 5)
    return hessian.reshape(4 * size, 4 * size)


def _bending(information: Floats) -> Floats:
    """The penalty on each coefficient, in proportion to what the image says of a plain shift."""
    frequency = (np.indices(_COSINES) ** 2).sum(axis=0).ravel() / 25
    curvature = frequency**2 / 8 + 1e-3
    of_shift = _STIFFNESS * information[:3, 0].mean() * curvature
    of_gain = _GAIN_STIFFNESS * information[3, 0] * curvature
    return np.concatenate([of_shift, of_shift, of_shift, of_gain])
