"""Which scans count, and which voxels or regions are used. Neither choice looks at the groups."""

from dataclasses import dataclass, replace
from typing import TypeAlias, cast

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from bidsssm.core.cohort import Cohort, Measurements, scan_names
from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.features import MAY_BE_EMPTY, ImageRecipe, Recipe, matching
from bidsssm.core.spaces import MeasureSpace, VoxelSpace
from bidsssm.estimators.copies import SAME, chance_of_twins, find_copies, less_shared_variation
from bidsssm.estimators.gram import is_valid
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import AnyArray, Bools, Floats
from bidsssm.images.template import usual_widths
from bidsssm.methods.settings import AnalysisSettings, Masked, check_sizes
from bidsssm.model.alignment import fitted_sets, judge_fit

_FEWEST_FOR_UNITS, _TENFOLD = 6, 8.0
_BLOCK_MM = 16
_TOLERATED_MISTAKES = 0.01
_LEAST_BRAIN_COVERED = 0.85
_COLLAPSED = 0.1
_FEWEST_COLUMNS = 3
EXCLUDE_REMEDY = "Correct it, or leave it out with `exclude` in the study file or --exclude."
_SHARP_EDGE = 0.3
WILD_SDS = 15


@dataclass(frozen=True)
class VoxelSelection:
    size: int
    share: float  # of the voxels that pass in a typical scan
    losses: pd.DataFrame  # how much each scan takes from the mask, the worst first
    incomplete: dict[str, float]  # the share of the brain that these scans have data in


@dataclass(frozen=True)
class RegionSelection:
    size: int
    dropped: tuple[str, ...]


def screened(
    settings: AnalysisSettings, cohort: Cohort, data: Measurements, name: str
) -> tuple[Cohort, Measurements]:
    """What every method learns of its data before it fits anything."""
    data = replace(data, signed=settings.takes_signed_values and has_signed_values(cohort, data))
    if settings.method == "calibrate":
        cohort = _with_local_limits(cohort, data)
    _check_fits(
        cohort, data, among=cohort.references if settings.method == "calibrate" else cohort.deriving
    )
    cohort, data = without_copies(with_measured_edge(cohort, data), data)
    names = scan_names(cohort.scans)
    copies = listing((f"{names[a]} = {names[b]}" for a, b in cohort.copies), 6)
    check_sizes(
        name, settings, cohort.scans, f"Copies count once: {copies}." if cohort.copies else ""
    )
    return cohort, data


def _with_local_limits(cohort: Cohort, data: Measurements) -> Cohort:
    """Local controls absorb their own blur, and must have the asymmetry that tells the sides."""
    for recipe, template, fits in fitted_sets(cohort.recipes, data):
        own = fits.figures[cohort.references]
        widths = own["resolution_mm"].to_numpy()
        if template.smoothest and (usual := usual_widths(widths, np.zeros(len(own), dtype=int))):
            template = template.changed(smoothest=max(template.smoothest, usual[2]))
        if abs(own["side"].median()) < 0.5:
            template = template.changed(sides=None)
        cohort = replace(cohort, recipes=(cast(Recipe, recipe.changed(template=template)),))
    return cohort


def _check_fits(cohort: Cohort, data: Measurements, *, among: Bools) -> None:
    problems, names = Problems(), scan_names(cohort.scans)
    for _, template, fits in fitted_sets(cohort.recipes, data):
        for row in np.flatnonzero(among).tolist():
            if (verdict := judge_fit(template, fits, row)).status == "declined":
                problems.add(
                    names[row], f"cannot be derived from: {verdict.reason}", EXCLUDE_REMEDY
                )
    problems.raise_any()


def _image_sketch(points: Floats) -> Floats:
    """The logs of the bright points, less each scan's own level."""
    logs = np.log(np.where(is_valid(points), points, np.nan), dtype=np.float64)
    peaks = np.fmax.reduce(logs, axis=1, keepdims=True)
    logs = logs[:, (logs > peaks + np.log(0.2)).mean(axis=0) > 0.5]
    present = (~np.isnan(logs)).sum(axis=1, keepdims=True)
    return logs - np.nansum(logs, axis=1, keepdims=True) / np.maximum(present, 1)


def _sketch(data: Measurements) -> tuple[Floats, bool]:
    """Rows to compare, and whether they are of images."""
    values = data.probes
    if isinstance(data.space, VoxelSpace):
        # Means of coarse blocks, which smoothing or moving a copy changes little.
        steps = np.maximum(1, (_BLOCK_MM / data.space.grid.voxel_mm).round()).astype(int)
        corners = np.argwhere(data.space.mask) // steps
        block = np.unique(corners @ (1, 2**10, 2**20), return_inverse=True)[1]
        sums = in_threads(lambda row: np.bincount(block, data.rows[row]), range(len(data.rows)))
        values = np.array(list(sums)) / np.bincount(block)
    if values is not None and not data.signed:
        return _image_sketch(values), True
    table = data.values if values is None else values
    table = table[:, np.fmax.reduce(table) > np.fmin.reduce(table)]
    return (table - np.nanmean(table, axis=0)) / np.nanstd(table, axis=0), values is not None


def without_copies(cohort: Cohort, data: Measurements) -> tuple[Cohort, Measurements]:
    """Copies become one person, of whom one scan counts in a group and all share a fold."""
    rows, of_images = _sketch(data)
    people, person = np.unique(cohort.participants, return_inverse=True)
    pairs_of_people = len(people) * (len(people) - 1) / 2
    if not rows.shape[1] or (
        not of_images and pairs_of_people * chance_of_twins(rows) > _TOLERATED_MISTAKES
    ):
        return cohort, data
    # A follow-up is like the first scan, so only the very same image is a copy of that.
    found = find_copies(rows, person).pairs
    if of_images:
        again = find_copies(less_shared_variation(rows), person).pairs
        found += [pair for pair in again if person[pair[0]] != person[pair[1]]]
    pairs = [
        (a, b)
        for a, b, closeness in found
        if person[a] != person[b] or (of_images and closeness < SAME)
    ]
    if not (pairs := sorted(set(pairs))):
        return cohort, data
    first, second = person[np.transpose(pairs)]
    links = coo_array((np.ones(len(pairs)), (first, second)), shape=(len(people),) * 2)
    cluster = connected_components(links, directed=False)[1]
    scans = cohort.scans.assign(
        person=people[np.unique(cluster, return_index=True)[1]][cluster][person]
    )
    candidates = scans[scans["counted"]].sort_values("role", kind="stable")  # derivation first
    surplus = candidates.index[candidates.duplicated(["person", "label", "visit"])]
    scans.loc[surplus, ["counted", "role"]] = False, "copy"
    names, counted, doubts = scan_names(scans), scans["counted"].to_numpy(), dict(data.doubts)
    for a, b in pairs:
        original, copy = (b, a) if counted[b] and not counted[a] else (a, b)
        if not counted[copy] or (cohort.deriving[original] and not cohort.deriving[copy]):
            scans.loc[copy, "role"] = "copy"
        doubts[copy] = data.doubts.get(copy, "") and f"{data.doubts[copy]}; "
        doubts[copy] += f"it is a copy of {names[original]}, or of the same person"
    return replace(cohort, scans=scans, copies=tuple(pairs)), replace(data, doubts=doubts)


def region_columns(region: str | tuple[str, ...], cohort: Cohort, data: Measurements) -> Bools:
    """The columns of `data` that lie in a mask image, or in the named regions."""
    if isinstance(region, str):
        assert not isinstance(data.space, MeasureSpace)
        return cohort.masks[region][data.space.mask]
    names, position = data.regions
    return np.array([*matching(names, region), False])[position]


def choose_columns(
    settings: Masked, cohort: Cohort, data: Measurements
) -> tuple[Measurements, VoxelSelection | RegionSelection]:
    allowed = np.ones(data.space.size, dtype=bool)
    for region in filter(None, (settings.mask, settings.submask)):
        allowed &= region_columns(region, cohort, data)
    if not isinstance(data.space, MeasureSpace):
        return _mask_voxels(settings, cohort, data, allowed)
    return usable_regions(cohort, data.within(data.space.subset(allowed)))


def has_signed_values(cohort: Cohort, data: Measurements) -> bool:
    """Reconstruction leaves faint negative voxels in any image, so there they must weigh."""
    if isinstance(data.space, MeasureSpace):
        return bool((data.values[cohort.deriving] <= 0).any())
    scan = data.rows[int(cohort.deriving.argmax())].astype(np.float64)
    return bool(np.nansum(scan[scan < 0] ** 2) > 0.05 * np.nansum(scan**2))


def _bright(scan: Floats, valid: Bools, threshold: float) -> Bools:
    highest = np.fmax.reduce(scan)
    if not np.isfinite(highest):
        highest = scan.max(where=valid, initial=0)
    return valid & (scan > threshold * np.float64(highest))


def _mask_voxels(
    settings: Masked, cohort: Cohort, data: Measurements, allowed: Bools
) -> tuple[Measurements, VoxelSelection]:
    """Voxels valid in every derivation scan, and bright in enough of them or in a given mask."""
    rows = np.flatnonzero(cohort.deriving).tolist()
    names = scan_names(cohort.scans.iloc[rows])
    times_bright = np.zeros(data.space.size, dtype=np.min_scalar_type(2 * len(rows)))
    valid_bits, bright_bits = [], []
    for row in rows:
        scan = data.rows[row]
        valid = is_valid(scan, signed=data.signed)
        bright = (
            valid if settings.mask or data.signed else _bright(scan, valid, settings.mask_threshold)
        )
        times_bright += bright
        valid_bits.append(np.packbits(valid))
        bright_bits.append(np.packbits(bright))
    always_valid = np.unpackbits(np.bitwise_and.reduce(valid_bits), count=len(allowed)) > 0
    needed = np.ceil(settings.mask_coverage * len(rows) - 1e-9)
    kept = allowed & always_valid & (times_bright >= needed)
    brain = allowed & (2 * times_bright >= len(rows))

    def per_scan(bits: list[AnyArray], among: Bools) -> Floats:
        packed = np.packbits(among)
        return np.array([np.bitwise_count(packed & ~scan).sum() for scan in bits], dtype=int)

    covered = 1 - per_scan(valid_bits, brain) / max(1, brain.sum())
    problems = Problems()
    for number in np.flatnonzero(covered < _LEAST_BRAIN_COVERED):
        cause = f"has data in only {covered[number]:.0%} of the brain that the other scans show"
        problems.add(names[number], cause, EXCLUDE_REMEDY)
    problems.raise_any()

    losses = pd.DataFrame({"scan": names, "voxels_failed": per_scan(bright_bits, brain & ~kept)})
    losses["voxels_without_data"] = per_scan(valid_bits, brain)
    losses = losses.sort_values("voxels_failed", ascending=False, kind="stable")
    worst = listing(losses["scan"].head(3))
    if kept.sum() < max(_FEWEST_COLUMNS, _COLLAPSED * brain.sum()):
        cause = f"keeps {kept.sum():,} of {brain.sum():,} brain voxels; it shrinks most by {worst}"
        remedy = "Look in these for a hot voxel, lower `mask_coverage`, or check `mask`, `submask`."
        raise refusal("The mask", cause, remedy)
    chosen = data.within(data.space.subset(kept))
    incomplete = {names[at]: float(covered[at]) for at in np.flatnonzero(covered < 0.99)}
    return chosen, VoxelSelection(chosen.space.size, kept.sum() / brain.sum(), losses, incomplete)


def usable_regions(cohort: Cohort, data: Measurements) -> tuple[Measurements, RegionSelection]:
    """Without the regions that a brain may lack, such as FreeSurfer's fifth ventricle."""
    assert isinstance(data.space, MeasureSpace)
    values, names = data.values[cohort.deriving], np.array(data.space.labels)
    scans = np.array(scan_names(cohort.scans[cohort.deriving]))
    valid = is_valid(values, signed=data.signed)
    absent = (np.nan_to_num(values) == 0).all(axis=0) & (data.probes is None)
    absent |= ~valid.all(axis=0) & np.array([bool(MAY_BE_EMPTY.search(name)) for name in names])
    problems = Problems()
    remedy = "Leave the region out with `exclude` under its features, or leave out those scans."
    for name, column, usable in zip(
        names[~absent], values.T[~absent], valid.T[~absent], strict=True
    ):
        if np.isnan(column).any():
            cause = f"has no valid voxel or value in {listing(scans[np.isnan(column)], 5)}"
            problems.add(f"Region {name}", cause, remedy)
        elif not usable.all():
            cause = f"is not positive in {listing(scans[~usable], 5)}, as a logarithm needs"
            problems.add(f"Region {name}", cause, f"{remedy} For signed values, set `log` = false.")
        elif np.ptp(column) <= 1e-9 * np.abs(column).max():
            problems.add(f"Region {name}", "is constant: it is the same in every scan", remedy)
    if (count := int((~absent).sum())) < _FEWEST_COLUMNS:
        cause = f"a pattern needs at least {_FEWEST_COLUMNS}, and {count} are selected"
        problems.add("Regions", cause, "Select more regions.", ExitCode.USAGE)
    problems.raise_any()
    values = values[:, ~absent]
    if not data.signed:  # a whole scan's scale cancels in a pattern, but one region's does not
        gains = np.median(values / np.median(values, axis=0), axis=1, keepdims=True)
        check_units(values / gains, names[~absent], scans)
    return data.within(data.space.subset(~absent)), RegionSelection(count, tuple(names[absent]))


def check_units(values: Floats, names: AnyArray, scans: AnyArray) -> None:
    """Stop where some rows of a column are on another scale than the rest, with nothing between."""
    suspects: dict[tuple[int, ...], list[tuple[str, float]]] = {}
    for name, column in zip(names, values.T, strict=True):
        at = np.flatnonzero(column > 0)
        if len(np.unique(column[at])) < _FEWEST_FOR_UNITS or (column < 0).any():
            continue
        at = at[np.argsort(column[at])]
        logs = np.log(column[at])
        split = int(np.diff(logs).argmax()) + 1
        low, high = logs[:split], logs[split:]
        spread = np.sqrt((low.var() * len(low) + high.var() * len(high)) / len(logs))
        factor = float(np.exp(np.median(high) - np.median(low)))
        if factor > _TENFOLD and high[0] - low[-1] > 4 * spread:
            odd = at[:split] if len(low) <= len(high) else at[split:]
            suspects.setdefault(tuple(sorted(odd)), []).append((name, factor))
    problems = Problems()
    for rows, columns in suspects.items():
        factor = float(np.median([factor for _, factor in columns]))
        # A lone tenfold value can be real in a skewed measure; the same rows in several cannot.
        is_round = len(rows) >= 3 and abs(np.log10(factor) - np.log10(factor).round()) < 0.15
        if factor > 300 or is_round or len(columns) + min(len(rows), 2) >= 4:
            cause = (
                f"differ about {factor:.3g}-fold from everyone else in "
                f"{listing((c for c, _ in columns), 4)}"
            )
            remedy = (
                "Give all rows in one unit. If the values are right, state the column's Minimum "
                "and Maximum in the table's sidecar."
            )
            problems.add(listing(scans[list(rows)], 60), cause, remedy)
    problems.raise_any()


def may_be_zero(values: Floats) -> Bools:
    """Which columns of (n, p) are small counts or scores, or reach down to zero anyway."""
    lowest = np.fmin.reduce(np.where(values == 0, np.nan, values))
    is_whole = (np.nan_to_num(values) % 1 == 0).all(axis=0)
    return ~(lowest > 0) | (is_whole & (lowest <= 10)) | ((values == 0).mean(axis=0) > 0.1)


def with_measured_edge(cohort: Cohort, data: Measurements) -> Cohort:
    """Scans that were masked after their smoothing have a sharp edge, and new ones must keep it."""
    if data.edges is None or data.signed or not data.edges[cohort.deriving].min() >= _SHARP_EDGE:
        return cohort
    (recipe,) = cohort.recipes
    assert isinstance(recipe, ImageRecipe)
    return replace(
        cohort, recipes=(recipe.changed(sharp_edge=True, blurs_edge=recipe.zero_is_measured),)
    )


@dataclass(frozen=True)
class MeasureSelection:
    size: int
    separating: AnyArray  # the names of columns that tell the groups apart on their own
    one_sided: AnyArray  # missing for a whole group
    empty: AnyArray
    scarce: AnyArray
    constant: AnyArray
    zeros: list[tuple[str, str]]  # the column and the scan of each that is taken as missing
    wild: list[tuple[str, str, float]]
    missing: pd.DataFrame  # cells by column and group


Selection: TypeAlias = VoxelSelection | RegionSelection | MeasureSelection | None
