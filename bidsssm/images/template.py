"""Learning a cohort's mean image, and comparing one scan with it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import ndimage
from scipy.special import stdtrit

from bidsssm.core.features import Template
from bidsssm.core.spaces import Grid
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Bools, Floats, Ints
from bidsssm.images.atlases import icbm152
from bidsssm.images.registration import FixedImage, fit_affine, moved, sample
from bidsssm.images.resolution import WORKING_MM, coarse, resolution

LATTICE_MM = 6
MOST_MODES, _ALIGNING_MODES = 10, 5
MOST_LEARNT_FROM = 100
_BRIGHT, _LEAST_BRIGHT_ML, _LEAST_LIKENESS = 0.35, 500, 0.4
_LEAST_SPREAD = 0.01
_WATER_PER_MM = 0.0096  # at 511 keV
_MIRROR = np.diag([-1.0, 1, 1, 1])


def lattice_of(grid: Grid) -> Grid:
    steps = np.maximum(1, LATTICE_MM / grid.voxel_mm)
    shape = ((np.array(grid.shape) - 1) / steps + 1e-6).astype(int) + 1
    return Grid.of(tuple(shape.tolist()), grid.matrix @ np.diag([*steps, 1]))


def _largest_part(mask: Bools) -> Bools:
    parts = ndimage.label(mask)[0]
    return ndimage.binary_fill_holes(
        parts == 1 + np.bincount(parts.ravel(), minlength=2)[1:].argmax()
    )


def bright_part(mean: Floats) -> Bools:
    return mean > _BRIGHT * np.percentile(mean, 99.9)


def distance_from_brain(mean: Floats, lattice: Grid, *, in_mni: bool) -> Floats:
    """In mm. Outside MNI space, the brain is the largest part above 80% of SPM's global mean."""
    if in_mni:
        brain = moved(*icbm152("t1"), lattice) > 25
    else:
        brain = mean > 0.8 * mean[mean > mean.mean() / 8].mean()
    return ndimage.distance_transform_edt(~_largest_part(brain), sampling=lattice.voxel_mm)


@dataclass(frozen=True)
class Guide:
    """What is worked out once from a template, for all the scans that are fitted to it."""

    fixed: FixedImage
    core: Bools  # on the lattice: well within the brain, where detail is compared
    depth: Floats  # (n,) mm below the surface
    attenuation: Floats  # (n,) the log of the share of counts that leave a head
    _bright: dict[Grid, Bools] = field(default_factory=dict)

    def bright_on(self, grid: Grid) -> Bools:
        """Where resolution is measured."""
        if grid not in self._bright:
            mean = self.fixed.volume
            self._bright[grid] = moved(mean, self.fixed.grid, grid) > 0.5 * np.percentile(
                mean, 99.9
            )
        return self._bright[grid]


def guide_to(template: Template) -> Guide:
    if template.digest not in _GUIDES:
        _GUIDES.clear()
        mean, inside = template.mean, template.inside
        fixed = FixedImage(
            mean,
            template.grid,
            inside,
            spread=template.spread,
            modes=template.modes[:_ALIGNING_MODES],
        )
        depth = ndimage.distance_transform_edt(np.pad(inside, 1), sampling=template.grid.voxel_mm)
        _GUIDES[template.digest] = Guide(
            fixed, _core(mean, inside), depth[1:-1, 1:-1, 1:-1][inside], _attenuation(fixed.points)
        )
    return _GUIDES[template.digest]


_GUIDES: dict[str, Guide] = {}


def _attenuation(points: Floats) -> Floats:
    """In an ellipsoid of water around the points, over the axial lines through each."""
    radii = np.ptp(points, axis=0) / 2 + (6, 6, 12)
    places = (points - (points.min(axis=0) + points.max(axis=0)) / 2) / radii
    angles = np.linspace(0, np.pi, 12, endpoint=False)
    lines = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) / radii
    squares, outside = (lines**2).sum(axis=1), (places**2).sum(axis=1, keepdims=True) - 1
    chords = 2 * np.sqrt(((places @ lines.T) ** 2 - squares * outside).clip(0)) / squares
    return np.log(np.exp(-_WATER_PER_MM * chords).mean(axis=1))


def _core(mean: Floats, inside: Bools) -> Bools:
    bright = _largest_part(ndimage.binary_closing(bright_part(mean)))
    return ndimage.binary_erosion(bright) & ndimage.binary_erosion(inside, iterations=2)


def template_from(volume: Floats, grid: Grid, onto: Grid, *, in_mni: bool) -> Template:
    """Of one image, which says nothing of how scans vary."""
    lattice = lattice_of(onto)
    mean = np.nan_to_num(moved(volume, grid, lattice)).clip(0).astype(float)
    away = distance_from_brain(mean, lattice, in_mni=in_mni)
    mean, inside = mean * (away <= 2 * LATTICE_MM), away <= LATTICE_MM * 1.05
    flat = np.ones(inside.sum())
    return Template(
        grid=lattice,
        mean=mean / (np.percentile(mean[inside], 90) or 1),
        inside=inside,
        count=0,
        spread=flat,
        modes=0 * flat[np.newaxis],
        leftover=flat,
        likeness=0,
        has_anatomy=False,
    )


def at_level(values: Floats, mean: Floats) -> Floats:
    """Scaled to the mean's level, which also stands in for what was not measured."""
    seen = np.isfinite(values)
    level = values[seen].sum() / mean[seen].sum() if seen.any() else 0
    return np.where(seen, values / level, mean) if level > 0 else np.zeros_like(mean)


def likeness(on_lattice: Floats, mean: Floats, core: Bools) -> float:
    """The correlation of the detail within the brain, which disease and outline hardly affect."""
    own, usual = ndimage.laplace(np.cbrt(on_lattice)), ndimage.laplace(np.cbrt(mean))
    within = core & np.isfinite(own)
    if within.sum() < 50 or not own[within].std() > 0:
        return 0.0
    limit = 2.5 * np.percentile(np.abs(own[within]), 80)  # a hot lesion is no misfit
    if not limit > 0:  # a uniform phantom
        return 0.0
    return float(np.corrcoef(own[within].clip(-limit, limit), usual[within])[0, 1])


def mirror_difference(volume: Floats, grid: Grid, fixed: FixedImage, mapping: Floats) -> Floats:
    """(n,) the scan less its mirror image, each aligned as well as it can be."""
    mirror = _MIRROR.copy()
    mirror[0, 3] = 2 * fixed.centre[0]
    both = (mapping, fit_affine(volume, grid, fixed, mapping @ mirror, settled_mm=0.2))
    own, other = (at_level(sample(volume, grid, fixed.points, one), fixed.values) for one in both)
    return ((own - other) / fixed.spread).clip(-2, 2)  # so that a lesion cannot decide


def _mean_image(images: Floats) -> Floats:
    images = np.nan_to_num(images).clip(0).astype(float)
    levels = np.percentile(images.reshape(len(images), -1), 95, axis=1)
    return np.tensordot(1 / np.where(levels > 0, levels, np.inf), images, 1) / len(images)


def _variation(rows: Floats, mean: Floats) -> dict[str, Floats]:
    """The SD, the leading PCs of the standardised rows, and the SD that these leave new scans."""
    size, count = len(rows), min(MOST_MODES, len(rows) // 3)
    rows = rows - mean

    def steadied(variance: Floats, degrees: float) -> Floats:
        return np.sqrt(
            (degrees * variance + 4 * variance.mean()) / (degrees + 4) + _LEAST_SPREAD**2
        )

    spread = steadied((rows**2).mean(axis=0), size)
    vectors = np.linalg.eigh((rows / spread) @ (rows / spread).T)[1]
    leading = vectors[:, : -count - 1 : -1]
    left = ((rows - leading @ (leading.T @ rows)) ** 2).sum(axis=0) / (size - count - 1)
    return {
        "spread": spread,
        "modes": leading.T @ rows / np.sqrt(size),
        "leftover": steadied(left * (1 + (count + 1) / size), size - count - 1),
    }


def _sides(differences: Floats, people: Ints) -> tuple[Floats | None, Floats]:
    """A shrinkage discriminant between the rows and their negatives, if it would get 99% of new
    scans right, and each row's score without its own person."""
    gram, size = differences @ differences.T, len(differences)
    ridge = np.median(gram.diagonal()) + 1e-9

    def coefficients(among: Bools) -> Floats:
        return np.linalg.solve(
            gram[np.ix_(among, among)] + ridge * np.eye(among.sum()), among[among]
        )

    others = people != people[:, None]
    scores = np.array([gram[row, rest] @ coefficients(rest) for row, rest in enumerate(others)])
    usual, degrees = np.median(scores), len(set(people)) - 1
    sd = max(1.48 * np.median(np.abs(scores - usual)), scores[scores > -usual / 2].std())
    if degrees < 7 or not usual > stdtrit(degrees, 0.99) * sd:
        return None, np.full(size, np.nan)
    return coefficients(np.ones(size, dtype=bool)) @ differences / usual, scores / usual


def usual_widths(widths: Floats, sites: Ints) -> tuple[float, float, float] | None:
    """The sharpest that is usual, the median and the smoothest, at the smoothest site."""
    if not (known := np.isfinite(widths)).any():
        return None
    own = max((widths[known & (sites == site)] for site in set(sites[known])), key=np.median)
    low, median, high = np.percentile(own, [20, 50, 80])
    below, above = (max(0.07 * median, 3.5 * abs(end - median)) for end in (low, high))
    # A fifth more blur moves a disease pattern's z by up to a half.
    return round(median - below, 1), round(median, 1), round(median + max(above, 0.2 * median), 1)


def working_copy(volume: Floats, grid: Grid, onto: Grid) -> tuple[Floats, Grid]:
    """A coarse volume that is the same however the scan's axes were stored."""
    volume = np.asarray(volume if grid == onto else moved(volume, grid, onto), dtype=np.float32)
    return coarse(volume, onto, WORKING_MM)


def learn_template(
    volumes: Sequence[Floats], working: Grid, grid: Grid, *, people: Ints, sites: Ints, in_mni: bool
) -> tuple[Template | None, Floats]:
    """From the working copies of scans, blind to their groups. None if they show no brain.

    Also gives each scan's held-out side score, which is about -1 if it is mirrored.
    """
    lattice, sides = lattice_of(grid), np.full(len(volumes), np.nan)
    if min(lattice.shape) < 12:
        return None, sides

    def placed(mappings: Sequence[Floats | None]) -> Floats:
        both = zip(volumes, mappings, strict=True)
        return np.array([moved(volume, working, lattice, own) for volume, own in both])

    images = placed([None] * len(volumes))
    if not (mean := _mean_image(images)).any():
        return None, sides
    away = distance_from_brain(mean, lattice, in_mni=in_mni)
    if not mean[inside := away <= LATTICE_MM * 1.05].any():
        return None, sides

    def summary(images: Floats) -> Template:
        mean = _mean_image(images) * (away <= 2 * LATTICE_MM)
        rows = np.array([at_level(image[inside], mean[inside]) for image in images])
        # Each scan is part of the mean, so it is compared with the mean of the other half.
        halves, core = (_mean_image(images[::2]), _mean_image(images[1::2])), _core(mean, inside)
        alike = np.median(
            [likeness(image, halves[1 - at % 2], core) for at, image in enumerate(images[:20])]
        )
        bright_ml = bright_part(mean * inside).sum() * np.prod(lattice.voxel_mm) / 1000
        return Template(
            grid=lattice,
            mean=mean,
            inside=inside,
            count=len(set(people)),
            likeness=round(alike, 2),
            has_anatomy=bool(bright_ml > _LEAST_BRIGHT_ML and alike > _LEAST_LIKENESS),
            **_variation(rows, mean[inside]),
        )

    if not (template := summary(images)).has_anatomy:
        return template, sides
    # PCs of scans that are not yet aligned would excuse misalignment, so they come afterwards.
    fixed = FixedImage(template.mean, lattice, inside, spread=template.spread)
    fit = partial(fit_affine, grid=working, fixed=fixed, settled_mm=0.2)
    template = summary(placed(mappings := list(in_threads(fit, volumes))))
    fixed, bright = guide_to(template).fixed, guide_to(template).bright_on(working)

    def asymmetry(at: int) -> Floats:
        mapping = fit_affine(volumes[at], working, fixed, mappings[at], settled_mm=0.2)
        return mirror_difference(volumes[at], working, fixed, mapping)

    weights, held_out = _sides(np.array(list(in_threads(asymmetry, range(len(volumes))))), people)
    widths = in_threads(partial(resolution, grid=working, bright=bright), volumes)
    usual = usual_widths(np.array(list(widths)), sites)
    return template.changed(
        sides=weights, widths=usual and usual[:2], smoothest=usual and usual[2]
    ), held_out
