"""A person's regions or measures against the controls, one by one."""

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements
from bidsssm.core.sides import LEFT, RIGHT, side_of
from bidsssm.core.spaces import VoxelSpace
from bidsssm.model.deviation import Deviation, by_region
from bidsssm.model.schema import FittedModel
from bidsssm.report.parts import Block, Chart, RankingPanel, ResultTable
from bidsssm.report.wording import joined, signed

_ROWS_SHOWN = 8
_MEASURES_DRAWN = 12
_MOST_NAMED = 3


def deviation_table(model: FittedModel, deviation: Deviation, data: Measurements) -> ResultTable:
    """A row for each of the atlas's regions, or for each measure; the furthest first."""
    frame = by_region(deviation, data)
    pairs = [side_of(name) for name in frame["region"]]
    change = dict(zip(pairs, frame["change"], strict=True))
    frame.insert(1, "direction", np.where(frame["t"] < 0, "lower", "higher"))
    frame["left_less_right"] = [
        change.get((name, LEFT), np.nan) - change.get((name, RIGHT), np.nan) for name, _ in pairs
    ]
    percents = _percents(deviation, data, frame)
    display = pd.DataFrame(
        {
            _noun(model): frame["region"],
            "change": [signed(percent, "%") for percent in percents],
            "t": frame["t"],
        }
    )
    description = "Those that are furthest from the value expected in a control."
    if not isinstance(data.space, VoxelSpace):
        display["outside the controls' range"] = frame["beyond"].astype(bool)
    return ResultTable(
        "deviation",
        f"{_noun(model).capitalize()}s",
        description,
        frame,
        _ROWS_SHOWN,
        sidecar={"Threshold": deviation.threshold},
        display=display,
    )


def _percents(deviation: Deviation, data: Measurements, frame: pd.DataFrame) -> "pd.Series[float]":
    """A measure's units are not known, and a percentage means something only well above zero."""
    if deviation.norms.in_percent or isinstance(data.space, VoxelSpace):
        return frame["change"].where(np.full(len(frame), deviation.norms.in_percent))
    expected = np.where(deviation.expected > 2 * deviation.norms.sd, deviation.expected, np.nan)
    by_name = dict(zip(data.space.labels, 100 * deviation.residual / expected, strict=True))
    return frame["region"].map(by_name)


def _noun(model: FittedModel) -> str:
    return "region" if model.is_pattern else "measure"


def is_beyond(table: ResultTable) -> bool:
    return bool((table.frame["beyond"] > 0).any())


def measures_sentence(model: FittedModel, table: ResultTable) -> str:
    """Of a model that gives no reading. It never says less than where the furthest one is."""
    frame = table.frame
    noun = _noun(model)
    if not is_beyond(table):
        furthest = frame.iloc[0]
        return (
            f"No {noun} is outside the controls' range by itself. The furthest is "
            f"{furthest['region']} (t = {furthest['t']:.1f}, where the limit is "
            f"±{table.sidecar['Threshold']:.1f})."
        )
    parts = []
    for direction, beyond in frame[frame["beyond"] > 0].groupby("direction", sort=False):
        names = list(beyond["region"].head(_MOST_NAMED))
        if len(beyond) > _MOST_NAMED:
            names.append(f"{len(beyond) - _MOST_NAMED} more")
        parts.append(f"{direction} in {joined(names)}")
    return f"Some {noun}s are outside the controls' range: {'; '.join(parts)}."


def measures_blocks(deviation: Deviation, table: ResultTable) -> list[Block]:
    caption = (
        f"This person against {deviation.norms.count} controls. One control in twenty has any "
        f"value beyond the dashed lines, at t = ±{deviation.threshold:.1f}."
    )
    frame = table.frame.assign(largest=np.arange(len(table.frame)) < _MEASURES_DRAWN)
    lines = {"": -deviation.threshold, " ": deviation.threshold}
    panel = RankingPanel(
        ResultTable("", "", "", frame, 0),
        "t",
        "region",
        "t",
        "",
        where={"largest": True},
        by="direction",
        colours={"lower": "#6a51a3", "higher": "#e08214"},
        x_lines=lines,
    )
    return [Chart("Deviation from the controls", caption, (panel,)), table]
