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
_ALIGNING_MODES = 5
_SURELY_MIRRORED = -0.5
MOST_LEARNT_FROM = 100
_BRIGHT, _LEAST_BRIGHT_ML, _LEAST_LIKENESS = 0.35, 500, 0.4
_FEWEST_WEIGHTED = 12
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
        modes = None if template.modes is None else template.modes[:_ALIGNING_MODES]
        fixed = FixedImage(mean, template.grid, inside, spread=template.spread, modes=modes)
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
    return Template(
        grid=lattice,
        mean=mean / (np.percentile(mean[inside], 90) or 1),
        inside=inside,
        count=0,
        spread=np.ones(inside.sum()),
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


def _at_one_level(images: Floats) -> Floats:
    images = np.nan_to_num(images).clip(0).astype(float)
    levels = np.percentile(images.reshape(len(images), -1), 95, axis=1)
    return images / np.where(levels > 0, levels, np.inf)[:, None, None, None]


def _without_lone_values(images: Floats) -> Floats:
    """Where few scans have any signal, as at the end of a field of view, the mean would be them."""
    fewest = min(len(images), _FEWEST_WEIGHTED - 1 if len(images) >= _FEWEST_WEIGHTED else 5)
    return np.minimum(images, 2 * np.partition(images, -fewest, axis=0)[-fewest])


def _uneven_weights(images: Floats) -> Floats:
    """Every second scan counts three times as much, in an order that no name or unit affects.

    A model also stores an even mean of its scans. Had one of these been set aside by then, two
    even means would differ by exactly that person. In a cohort too small to have a scan set
    aside, uneven weights would themselves single people out.
    """
    if len(images) < _FEWEST_WEIGHTED:
        return np.full(len(images), 1 / len(images))
    rank = np.argsort(np.argsort(_at_one_level(images).sum(axis=(1, 2, 3)), kind="stable"))
    weights = 1 + 2 * (rank % 2)
    return weights / weights.sum()


def _spread(rows: Floats, mean: Floats, weights: Floats) -> Floats:
    """Each point's SD, drawn toward the average one as if by four more scans."""
    variance = weights @ (rows - mean) ** 2
    steadied = (len(rows) * variance + 4 * variance.mean()) / (len(rows) + 4)
    return np.sqrt(steadied + _LEAST_SPREAD**2)


def _side_weights(differences: Floats, people: Ints) -> Floats | None:
    """The rows' weights in a shrinkage discriminant between them and their negatives, if it would
    get 99% of new scans right. A row that is itself mirrored has none."""
    gram = differences @ differences.T
    ridge = np.median(gram.diagonal()) + 1e-9

    def coefficients(among: Bools) -> Floats:
        return np.linalg.solve(
            gram[np.ix_(among, among)] + ridge * np.eye(among.sum()), among[among]
        )

    others = people != people[:, None]
    scores = np.array([gram[row, rest] @ coefficients(rest) for row, rest in enumerate(others)])
    usual = np.median(scores)
    degrees = len(set(people)) - 1
    if degrees < 7 or not usual > 0:
        return None
    upright = scores > _SURELY_MIRRORED * usual
    sd = max(1.48 * np.median(np.abs(scores - usual)), scores[upright].std())
    if not usual > stdtrit(degrees, 0.99) * sd:
        return None
    weights = np.zeros(len(differences))
    weights[upright] = coefficients(upright) / usual
    return weights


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
    volumes: Sequence[Floats],
    working: Grid,
    grid: Grid,
    *,
    names: Sequence[str],
    people: Ints,
    sites: Ints,
    in_mni: bool,
) -> Template | None:
    """From the working copies of scans, blind to their groups. None if they show no brain."""
    lattice = lattice_of(grid)
    if min(lattice.shape) < 12:
        return None

    def placed(mappings: Sequence[Floats | None]) -> Floats:
        both = zip(volumes, mappings, strict=True)
        return np.array([moved(volume, working, lattice, own) for volume, own in both])

    images = placed([None] * len(volumes))
    if not (mean := _at_one_level(images).mean(axis=0)).any():
        return None
    away = distance_from_brain(mean, lattice, in_mni=in_mni)
    if not mean[inside := away <= LATTICE_MM * 1.05].any():
        return None
    weights = _uneven_weights(images)

    def summary(images: Floats) -> Template:
        levelled = _without_lone_values(_at_one_level(images))
        mean = np.tensordot(weights, levelled, 1) * (away <= 2 * LATTICE_MM)
        shown = np.where(np.isfinite(images), levelled, np.nan)
        rows = np.array([at_level(image[inside], mean[inside]) for image in shown])
        # Each scan is part of the mean, so it is compared with the mean of the other half.
        halves = levelled[::2].mean(axis=0), levelled[1::2].mean(axis=0)
        core = _core(mean, inside)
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
            spread=_spread(rows, mean[inside], weights),
            mean_weights=dict(zip(names, weights.tolist(), strict=True)),
        )

    if not (template := summary(images)).has_anatomy:
        return template
    fixed = FixedImage(template.mean, lattice, inside, spread=template.spread)
    fit = partial(fit_affine, grid=working, fixed=fixed, settled_mm=0.2)
    template = summary(placed(mappings := list(in_threads(fit, volumes))))
    fixed, bright = guide_to(template).fixed, guide_to(template).bright_on(working)

    def asymmetry(at: int) -> Floats:
        mapping = fit_affine(volumes[at], working, fixed, mappings[at], settled_mm=0.2)
        return mirror_difference(volumes[at], working, fixed, mapping)

    differences = np.array(list(in_threads(asymmetry, range(len(volumes)))))
    if (of_sides := _side_weights(differences, people)) is not None:
        template = template.changed(
            sides=of_sides @ differences * (template.mean[inside] > 0),
            side_weights=dict(zip(names, of_sides.tolist(), strict=True)),
        )
    widths = in_threads(partial(resolution, grid=working, bright=bright), volumes)
    usual = usual_widths(np.array(list(widths)), sites)
    return template.changed(widths=usual and usual[:2], smoothest=usual and usual[2])
