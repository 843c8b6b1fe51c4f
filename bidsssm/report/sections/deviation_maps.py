"""A person's deviation from the controls, as maps, a table of regions and a sentence."""

from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.core.features import AAL95, FileRecipe
from bidsssm.core.sides import side_of
from bidsssm.core.spaces import Canvas, VoxelSpace
from bidsssm.model.deviation import LEVEL_PERCENTILE, Deviation, by_region
from bidsssm.model.norms import Norms
from bidsssm.model.schema import FittedModel
from bidsssm.report.parts import Block, BrainMap, Chart, Layer, RankingPanel, ResultMap, ResultTable
from bidsssm.report.region_names import plain_name
from bidsssm.report.sections.pattern import standardised
from bidsssm.report.wording import joined

_REGIONS_SHOWN = 6
_MEASURES_DRAWN = 12
_FAINT_T = 2
_STRONGEST_T = 6
_NOTABLE_SHARE = 0.05
_TITLE = "Deviation from the controls"


def why_no_deviation(model: FittedModel, row: pd.Series) -> str:
    """Completes "There is no deviation map: ..."."""
    if model.norms is None:
        return (
            "the model holds no controls' norms, which takes at least seven of them, and enough "
            "people that none could be worked out from the norms"
        )
    if row["status"] == "declined":
        return f"the scan is declined, as {row['reason']}"
    needs = [name.strip() for name in model.norms.levels] or ["scanner"]
    needed = " or ".join(needs)
    return f"the model keeps no map of controls of this person's {needed}, or that is not known"


def regions_table(model: FittedModel, deviation: Deviation, data: Measurements) -> ResultTable:
    """A row for each region in the file, and for each pair of them in the report."""
    frame = by_region(deviation, data)
    norms = cast(Norms, model.norms)
    pairs = [side_of(name) for name in frame["region"]]
    change = dict(zip(pairs, frame["change"], strict=True))
    frame.insert(1, "direction", np.where(frame["t"] < 0, "lower", "higher"))
    frame["left_less_right"] = [
        change.get((name, "left"), np.nan) - change.get((name, "right"), np.nan)
        for name, _ in pairs
    ]
    is_aal = data.atlas is not None and data.atlas.name == AAL95
    of_voxels = isinstance(data.space, VoxelSpace)
    rows: dict[str, dict[str, object]] = {}
    for (name, _), region in zip(pairs, frame.to_dict("records"), strict=True):
        if name in rows:
            continue
        sizes = {
            "left": change.get((name, "left")),
            "right": change.get((name, "right")),
            "left less right": region["left_less_right"],
            "unpaired": change.get((name, "none")),
        }
        beyond = region["beyond"]
        rows[name] = {
            "region": plain_name(name) if is_aal else name,
            "direction": region["direction"],
            **{heading: _change_text(size, norms) for heading, size in sizes.items()},
            "t": region["t"],
            "beyond the threshold": _share_text(beyond) if of_voxels else bool(beyond),
        }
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


def _change_text(change: float | None, norms: Norms) -> str | None:
    if change is None or np.isnan(change):
        return None
    text = f"{change:+z.0f}%" if norms.in_percent else f"{change:+.3g}"
    return text.replace("-", "−")


def _share_text(share: float) -> str:
    if not share:
        return "none of it"
    return "under 1%" if share < 0.005 else f"{share:.0%} of it"


def _feature_noun(model: FittedModel) -> str:
    if isinstance(model.space, VoxelSpace):
        return "place"
    return "region" if model.is_pattern else "measure"


def deviation_sentence(
    model: FittedModel, deviation: Deviation, table: ResultTable, *, is_above: bool
) -> str:
    """`is_above` says that the pattern's score is above its limit."""
    what = _feature_noun(model)
    if not deviation.beyond.any():
        sentence = f"No single {what} deviates from the controls beyond the threshold."
        if is_above:
            sentence += " That threshold is strict, so this does not speak against the score."
        return sentence
    frame = table.frame
    shown = cast(pd.DataFrame, table.display)
    if frame.empty:
        return f"Some {what}s are beyond the controls' range."
    structures = frame["region"].map(lambda name: side_of(name)[0])
    names = structures.map(dict(zip(structures.unique(), shown["region"], strict=True)))
    # A few voxels do not speak for a region, so then the table's leaders are named.
    notable = frame["beyond"] >= _NOTABLE_SHARE
    if isinstance(model.space, VoxelSpace):
        is_leader = structures.isin(structures.unique()[:3])
        notable |= is_leader & (frame["direction"] == frame.at[0, "direction"])
    parts = []
    for direction, regions in names[notable].groupby(frame["direction"], sort=False):
        more = " and elsewhere" if regions.nunique() > 3 else ""
        parts.append(f"{direction} in {', '.join(regions.unique()[:3])}{more}")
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
    """Maps of voxels or a chart of regions, and then the table."""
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
        caption += f" The dashed lines are at {limit}."
        return [Chart(_TITLE, caption, (_largest_panel(deviation, table),)), table]
    caption += (
        f" Blue is lower and red higher. Outlined parts are beyond {limit}; other coloured ones "
        "are beyond 2, as parts of any brain are."
    )
    canvas = cast(Canvas, data.canvas)
    in_mni = cast(FileRecipe, model.recipes[0]).in_mni
    layers = _layers(model, deviation)
    blocks: list[Block] = [BrainMap(_TITLE, caption, canvas, in_mni, layers)]
    if in_mni:
        blocks.append(
            BrainMap(
                "On the cortical surface", "The same maps.", canvas, in_mni, layers, on_surface=True
            )
        )
    return [*blocks, table]


def _largest_panel(deviation: Deviation, table: ResultTable) -> RankingPanel:
    frame = table.frame.assign(largest=np.arange(len(table.frame)) < _MEASURES_DRAWN)
    drawn = ResultTable("", "", "", frame, 0)
    lines = {"": -deviation.threshold, " ": deviation.threshold}
    return RankingPanel(drawn, "t", "region", "t", "", where={"largest": True}, x_lines=lines)


def _layers(model: FittedModel, deviation: Deviation) -> tuple[Layer, ...]:
    """The person's map, and under it the model's first pattern if it has one."""
    person = Layer(
        ResultMap("", "", deviation.t),
        "t",
        deviation.beyond,
        faint=np.abs(deviation.t) > _FAINT_T,
        reach=_STRONGEST_T,
        label="This person",
    )
    if not model.patterns:
        return (person,)
    name = model.groups[1] if len(model.groups) > 1 else model.name
    weights = ResultMap("", "", standardised(model.patterns[0].weights))
    return person, Layer(weights, label=f"The pattern of {name}")
