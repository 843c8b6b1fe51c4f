"""The picture of a pattern, its bootstrap stability and its peaks."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy import ndimage

from bidsssm.analyses.assess.validation import Design
from bidsssm.analyses.prepare.residuals import Prepared
from bidsssm.core.blocks import Block, BrainMap, Chart, Map, Panel, Section, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.decisions import Linear
from bidsssm.core.result import Account
from bidsssm.core.spaces import VoxelSpace
from bidsssm.estimators.arrays import Bools, Floats, Ints
from bidsssm.estimators.errors import CannotFitError
from bidsssm.estimators.resampling import bootstrap_counts, pattern_stability

_PEAK_SEPARATION_MM = 12
_NEAR_MM = 6
_MOST_PEAKS_EACH_SIGN = 25
_REGIONS_DRAWN = 20


def standardised(weights: Floats) -> Floats:
    return (weights - weights.mean()) / (weights.std() or 1)


def pattern_blocks(
    pattern: Linear, data: Measurements, cohort: Cohort, higher_in: str, group: str | None = None
) -> list[Block]:
    """The weights as maps, a figure and, for regions, a table. `group` has it alone."""
    z = standardised(pattern.weights)
    blocks: list[Block] = []
    meaning = f"Red is relatively higher {higher_in}, and blue lower."
    if (canvas := data.canvas) is not None:
        z_map = Map("z", f"Pattern weights, z-scored over the {data.space.unit}.", z, group)
        caption = f"{z_map.description} {meaning} Weights within half an SD of the mean are clear."
        in_mni = cohort.recipes[0].in_mni
        blocks += [
            Map("weight", "The weights that scores are computed with.", pattern.weights, group),
            Map("mean", "The profile that is subtracted before weighting.", pattern.profile, group),
            BrainMap("The pattern", caption, canvas, in_mni, z_map, "Weight (z)", np.abs(z) > 0.5),
        ]
    if not isinstance(data.space, VoxelSpace):
        frame = pd.DataFrame({"region": data.space.labels, "weight": pattern.weights, "z": z})
        frame["mean"] = pattern.profile
        frame["largest"] = np.argsort(np.argsort(-np.abs(z), kind="stable")) < _REGIONS_DRAWN
        description = "Each region's weight, its z over regions, and the profile subtracted first."
        frame = frame.sort_values("weight", ascending=False, kind="stable")
        table = Table("regions", "Regional weights", description, frame, shown=0, group=group)
        panel = Panel("ranking", table, "z", "region", "Weight (z)", "", where={"largest": True})
        blocks.append(Chart("The regions that weigh most", meaning, (panel,)))
    return blocks


def bootstrap_draws(design: Design, count: int, seed: int) -> list[Ints]:
    """Training rows of each resample, which draws participants within their groups."""
    labels, people = design.labels[design.fitted], design.participants[design.fitted]
    return [np.repeat(design.train, row) for row in bootstrap_counts(labels, people, count, seed)]


def stability_account(
    refit: Callable[[Ints], Floats],
    weights: Floats,
    prepared: Prepared,
    cohort: Cohort,
    count: int,
    seed: int,
    found: bool,
) -> Account:
    """`refit` gives a resample's coefficients of the rows. Peaks need a pattern to be `found`."""
    if not count:
        return Account()
    data = prepared.data
    coefficients = []
    for rows in bootstrap_draws(prepared.design, count, seed):
        # A resample of a tiny cohort may hold too few different people.
        with suppress(CannotFitError):
            coefficients.append(refit(rows))
    failed = f"{count - len(coefficients):,} of {count:,} bootstrap resamples could not be fitted"
    if 2 * len(coefficients) < count:
        return Account(warnings=[f"{failed}, so there are no stability maps."])
    warnings = [f"{failed}, and are left out."] * (len(coefficients) < count)
    sd, lower, upper = pattern_stability(np.array(coefficients), prepared.residuals)
    icv = np.divide(weights, sd, out=np.zeros_like(sd), where=sd > 0)
    stable = (lower > 0) | (upper < 0)
    blocks: list[Block] = [
        f"In {stable.mean():.0%} of the {data.space.unit}, the 95% bootstrap interval of the "
        "weight excludes zero; these are called stable. Nothing is corrected for their number."
    ]
    if not found:
        blocks.append("Peaks are listed only for a pattern that has passed the permutation test.")
    if (canvas := data.canvas) is not None:
        icv_map = Map(
            "icv", "Weight over its bootstrap SD (inverse coefficient of variation).", icv
        )
        caption = f"{icv_map.description} Only stable {data.space.unit} are coloured."
        in_mni = cohort.recipes[0].in_mni
        blocks += [
            Map("lower", "2.5th percentile of the weight over the bootstrap.", lower),
            Map("upper", "97.5th percentile of the weight over the bootstrap.", upper),
            Map(
                "stable",
                "The weight's sign where its interval excludes zero.",
                np.sign(lower) * stable,
            ),
            BrainMap("Stability", caption, canvas, in_mni, icv_map, "ICV", stable),
        ]
    columns = pd.DataFrame({"weight": weights, "icv": icv, "lower": lower, "upper": upper})
    if not isinstance(data.space, VoxelSpace):
        columns.insert(0, "region", data.space.labels)
        frame = columns.assign(stable=stable).sort_values(
            "icv", key=lambda v: -v.abs(), kind="stable"
        )
        description = "Each region's weight, ICV and 95% bootstrap interval."
        shown = min(_REGIONS_DRAWN, int(stable.sum())) * found
        blocks.append(Table("stability", "Stable regions", description, frame, shown))
    elif found:
        blocks.append(_peaks(data, columns, stable, cohort.recipes[0].space))
    methods = (
        f"The whole derivation was repeated in {count:,} bootstrap resamples of participants "
        "within their groups; a weight is stable if its 95% percentile interval excludes zero."
    )
    return Account([], warnings, [Section("Stability", blocks)], [methods])


def _peaks(data: Measurements, columns: pd.DataFrame, stable: Bools, space: str | None) -> Table:
    """Local extremes of the ICV among stable voxels, strongest first, some way apart."""
    assert isinstance(data.space, VoxelSpace)
    mask, grid = data.space.mask, data.space.grid
    names, region = data.regions
    voxels = np.argwhere(mask)
    chosen: list[int] = []
    for sign in (1, -1):
        strength = np.where(stable, sign * columns["icv"].to_numpy(), 0).clip(0).astype(np.float32)
        volume = np.zeros(grid.shape, dtype=np.float32)
        volume[mask] = strength
        tops = np.flatnonzero(
            (strength > 0) & (strength == ndimage.maximum_filter(volume, 3)[mask])
        )
        tops = tops[np.argsort(-strength[tops], kind="stable")]
        for _ in range(_MOST_PEAKS_EACH_SIGN):
            if len(tops):
                chosen.append(tops[0])
                points = grid.millimetres(voxels[tops])
                tops = tops[np.linalg.norm(points - points[0], axis=1) >= _PEAK_SEPARATION_MM]
    frame = pd.DataFrame(grid.millimetres(voxels[chosen]), columns=["x_mm", "y_mm", "z_mm"])
    reach = int(_NEAR_MM / grid.voxel_mm[0])

    def place(peak: int) -> str:
        # Voxels are in order of their first coordinate, so a slab around the peak is a range.
        start, stop = np.searchsorted(voxels[:, 0], voxels[peak, 0] + np.array([-reach, reach + 1]))
        near = start + np.flatnonzero(region[start:stop] >= 0)
        distance = np.linalg.norm((voxels[near] - voxels[peak]) * grid.voxel_mm, axis=1)
        if not len(near) or distance.min() > _NEAR_MM:
            return "unlabelled"
        return f"near {names[region[near[distance.argmin()]]]}"

    frame.insert(0, "region", [names[region[p]] if region[p] >= 0 else place(p) for p in chosen])
    frame = pd.concat([frame, columns.iloc[chosen].reset_index(drop=True)], axis=1)
    # The strongest few of each sign come first, so that the report shows both.
    frame = frame.iloc[np.argsort(frame.groupby(frame["icv"] > 0).cumcount() // 8, kind="stable")]
    description = (
        f"Stable peaks of the ICV, at least {_PEAK_SEPARATION_MM} mm apart and at most "
        f"{_MOST_PEAKS_EACH_SIGN} of each sign, in mm of {space}."
        + " Regions are those of AAL (Tzourio-Mazoyer et al. 2002)."
        * bool(names)
    )
    return Table("peaks", "Stable peaks", description, frame, shown=16)
