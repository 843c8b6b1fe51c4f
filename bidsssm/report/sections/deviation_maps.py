"""A person's deviation from the controls, as maps, a table of regions and a sentence."""

from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.core.features import AAL95, FileRecipe
from bidsssm.core.spaces import Canvas, VoxelSpace
from bidsssm.model.deviation import LEVEL_PERCENTILE, Deviation, by_region
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import Norms
from bidsssm.report.parts import Block, BrainMap, Chart, Layer, Panel, ResultMap, ResultTable
from bidsssm.report.region_names import plain_name, side_of
from bidsssm.report.sections.pattern import standardised
from bidsssm.report.wording import joined

_REGIONS_SHOWN, _MEASURES_DRAWN = 6, 12
_FAINT_T, _STRONGEST_T = 2, 6
_NOTABLE_SHARE = 0.05


def why_no_deviation(model: FittedModel, row: pd.Series) -> str:
    if model.norms is None:
        return (
            "the model holds no controls' norms, which takes at least seven of them, and enough "
            "people that none could be worked out from the norms"
        )
    if row["status"] == "declined":
        return f"the scan is declined, as {row['reason']}"
    needs = [name.strip() for name in model.norms.levels] or ["scanner"]
    return f"there are too few controls of this person's {' or '.join(needs)}, or that is not known"


def regions_table(model: FittedModel, deviation: Deviation, data: Measurements) -> ResultTable:
    """A row for each region in the file, and for each pair of them in the report."""
    frame, norms = by_region(deviation, data), cast(Norms, model.norms)
    pairs = [side_of(name) for name in frame["region"]]
    change = dict(zip(pairs, frame["change"], strict=True))
    frame.insert(1, "direction", np.where(frame["t"] < 0, "lower", "higher"))
    frame["left_less_right"] = [
        change.get((name, "left"), np.nan) - change.get((name, "right"), np.nan)
        for name, _ in pairs
    ]
    is_aal = data.atlas is not None and data.atlas.name == AAL95
    unit, rows = "%" if norms.in_percent else "", dict[str, dict[str, object]]()
    for (name, _), own in zip(pairs, frame.to_dict("records"), strict=True):
        sizes = {
            heading: None
            if value is None or np.isnan(value)
            else (f"{value:+z.0f}%" if unit else f"{value:+.3g}").replace("-", "−")
            for heading, value in {
                "left": change.get((name, "left")),
                "right": change.get((name, "right")),
                "left less right": own["left_less_right"],
                "unpaired": change.get((name, "none")),
            }.items()
        }
        beyond = (
            _share_text(own["beyond"])
            if isinstance(data.space, VoxelSpace)
            else bool(own["beyond"])
        )
        rows.setdefault(
            name,
            {
                "region": plain_name(name) if is_aal else name,
                "direction": own["direction"],
                **sizes,
                "t": own["t"],
                "beyond the threshold": beyond,
            },
        )
    description = (
        "The regions furthest from what is expected, with the change on each side. The last two "
        "columns are of the side that is further."
    )
    return ResultTable(
        "deviation",
        "Regions" if model.is_pattern else "Measures",
        description,
        frame,
        _REGIONS_SHOWN,
        sidecar={"Threshold": deviation.threshold},
        display=pd.DataFrame(rows.values()),
    )


def _share_text(share: float) -> str:
    return "none of it" if not share else "under 1%" if share < 0.005 else f"{share:.0%} of it"


def deviation_sentence(
    model: FittedModel, deviation: Deviation, table: ResultTable, *, is_above: bool
) -> str:
    """`is_above` says that the pattern's score is above its limit."""
    what = (
        "place"
        if isinstance(model.space, VoxelSpace)
        else "region"
        if model.is_pattern
        else "measure"
    )
    if not deviation.beyond.any():
        how = (
            ". That threshold is strict, so this does not speak against the score"
            if is_above
            else ""
        )
        return f"No single {what} deviates from the controls beyond the threshold{how}."
    frame, shown = table.frame, cast(pd.DataFrame, table.display)
    if frame.empty:
        return f"Some {what}s are beyond the controls' range."
    structures = frame["region"].map(lambda name: side_of(name)[0])
    names = structures.map(dict(zip(structures.unique(), shown["region"], strict=True)))
    # A few voxels do not speak for a region, so then the table's leaders are named.
    notable = frame["beyond"] >= _NOTABLE_SHARE
    if what == "place":
        notable |= structures.isin(structures.unique()[:3]) & (
            frame["direction"] == frame.at[0, "direction"]
        )
    parts = [
        f"{direction} in "
        f"{', '.join(own.unique()[:3])}{' and elsewhere' if own.nunique() > 3 else ''}"
        for direction, own in names[notable].groupby(frame["direction"], sort=False)
    ]
    if isinstance(model.space, VoxelSpace):
        ml = deviation.beyond.sum() * np.prod(model.space.grid.voxel_mm) / 1000
        size = f"{ml:.0f} ml" if ml >= 1 else "Under 1 ml"
        return (
            f"{size} of the brain is beyond the controls' range. Overall the scan is "
            f"{'; '.join(parts)}."
        )
    return f"Some {what}s are beyond the controls' range: {'; '.join(parts)}."


def deviation_blocks(
    model: FittedModel, deviation: Deviation, data: Measurements, table: ResultTable
) -> list[Block]:
    norms = cast(Norms, model.norms)
    given = f", given {joined(name.strip() for name in norms.levels)}" if norms.levels else ""
    caption = f"This person against {norms.count} controls{given}, as t."
    if norms.profile is not None:
        caption += (
            " The level is set by the better-kept half of the "
            f"{'brain' if data.canvas else 'regions'} (the {LEVEL_PERCENTILE}th percentile against "
            "the controls' mean)."
        )
    limit = f"|t| = {deviation.threshold:.1f}, which one control in twenty exceeds anywhere"
    if not isinstance(data.space, VoxelSpace):
        frame = table.frame.assign(largest=np.arange(len(table.frame)) < _MEASURES_DRAWN)
        lines = {"": -deviation.threshold, " ": deviation.threshold}
        panel = Panel(
            "ranking",
            ResultTable("", "", "", frame, 0),
            "t",
            "region",
            "t",
            "",
            where={"largest": True},
            x_lines=lines,
        )
        return [
            Chart(
                "Deviation from the controls",
                f"{caption} The dashed lines are at {limit}.",
                (panel,),
            ),
            table,
        ]
    canvas, in_mni = cast(Canvas, data.canvas), cast(FileRecipe, model.recipes[0]).in_mni
    own = Layer(
        ResultMap("", "", deviation.t),
        "t",
        deviation.beyond,
        faint=np.abs(deviation.t) > _FAINT_T,
        reach=_STRONGEST_T,
        label="This person",
    )
    patterns = [
        Layer(
            ResultMap("", "", standardised(pattern.weights)),
            label=f"The pattern of {group if len(model.groups) > 1 else model.name}",
        )
        for pattern, group in zip(
            model.patterns[:1], model.groups[len(model.groups) > 1 :], strict=False
        )
    ]
    caption += (
        f" Blue is lower and red higher. Outlined parts are beyond {limit}; other coloured ones "
        "are beyond "
        "2, as parts of any brain are."
    )
    blocks: list[Block] = [
        BrainMap("Deviation from the controls", caption, canvas, in_mni, (own, *patterns))
    ]
    if in_mni:
        blocks.append(
            BrainMap(
                "On the cortical surface",
                "The same maps.",
                canvas,
                in_mni,
                (own, *patterns),
                on_surface=True,
            )
        )
    return [*blocks, table]
