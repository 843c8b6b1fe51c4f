"""The two charts that every person's page has: their scores, and what makes up a score."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bidsssm.estimators.types import AnyArray
from bidsssm.report.look import INK, MUTED, PAGE_DPI, PAGE_INCHES, shortened
from bidsssm.report.parts import Contributions, ScoreRanges
from bidsssm.report.region_names import plain_region
from bidsssm.report.sheet import Label, Line, Point, Sheet, round_ticks

_OF_GROUPS = {"controls": "#73b1d5", "patients": "#e8a673"}
_OF_EFFECTS = {"raises z": "#3d444d", "lowers z": MUTED}
_LEGEND_INCHES = 0.32
_AXIS_INCHES = 0.5
_TEXT_POINTS = 9


@dataclass(frozen=True)
class _Rows:
    """Named rows under a legend and over one scale."""

    sheet: Sheet
    row_inches: float
    left: float
    low: float
    high: float

    def at(self, value: float, row: float) -> Point:
        share = (value - self.low) / (self.high - self.low)
        x = self.left + share * (self.sheet.width - 0.2 - self.left)
        return x, _LEGEND_INCHES + (row + 0.5) * self.row_inches

    def span(self, start: float, end: float, row: float, points: float, colour: str = INK) -> None:
        if np.isfinite([start, end]).all():
            self.sheet.lines.append(Line(self.at(start, row), self.at(end, row), points, colour))


def _rows(names: list[str], values: AnyArray, scale: str, width: float, row_inches: float) -> _Rows:
    bottom = _LEGEND_INCHES + len(names) * row_inches
    sheet = Sheet(width, bottom + _AXIS_INCHES, PAGE_DPI)
    labels = [Label((0, 0), shortened(name), _TEXT_POINTS, anchor="end") for name in names]
    left = 0.2 + max((label.inches for label in labels), default=0)
    seen = np.append(values[np.isfinite(values)], 0)
    margin = 0.05 * np.ptp(seen) or 1
    rows = _Rows(sheet, row_inches, left, seen.min() - margin, seen.max() + margin)
    for row, label in enumerate(labels):
        _, y = rows.at(0, row)
        sheet.labels.append(label._replace(at=(left - 0.1, y + 0.045)))
    rows.span(rows.low, rows.high, len(names) - 0.5, 0.8)
    for value, text in round_ticks(rows.low, rows.high, most_steps=round(width)).items():
        x, _ = rows.at(value, 0)
        sheet.lines.append(Line((x, bottom), (x, bottom + 0.05)))
        sheet.labels.append(Label((x, bottom + 0.2), text, _TEXT_POINTS))
    sheet.labels.append(Label(((left + width) / 2, bottom + 0.4), scale, _TEXT_POINTS))
    return rows


def _diamond(at: Point) -> Line:
    """A diagonal that is as thick as it is long."""
    x, y = at
    return Line((x - 0.035, y - 0.035), (x + 0.035, y + 0.035), 7.1)


def _key(colour: str, points: float = 6, *, is_dashed: bool = False) -> Line:
    return Line((-0.1, 0), (0.1, 0), points, colour, is_dashed)


def draw_score_ranges(block: ScoreRanges) -> Sheet:
    frame = block.table.frame
    names = list(frame["model"].unique())
    values = frame[["q05", "q95", "z", "lower", "upper", "limit"]].to_numpy(dtype=float)
    rows = _rows(names, values.ravel(), "z", PAGE_INCHES, row_inches=0.42)
    for group in frame.to_dict("records"):
        row = names.index(group["model"]) + (0.26 if group["side"] == "patients" else -0.26)
        rows.span(group["q05"], group["q95"], row, 1, _OF_GROUPS[group["side"]])
        rows.span(group["q25"], group["q75"], row, 6, _OF_GROUPS[group["side"]])
    for row, person in enumerate(frame.drop_duplicates("model").to_dict("records")):
        if pd.notna(limit := person["limit"]):
            ends = rows.at(limit, row - 0.45), rows.at(limit, row + 0.45)
            rows.sheet.lines.append(Line(*ends, is_dashed=True))
        rows.span(person["lower"], person["upper"], row, 1.3)
        rows.sheet.lines.append(_diamond(rows.at(person["z"], row)))
    keys = {"this person": _diamond((0, 0))}
    keys |= {side: _key(_OF_GROUPS[side]) for side in frame["side"].unique()}
    if frame["limit"].notna().any():
        keys["upper limit of normal"] = _key(INK, 0.8, is_dashed=True)
    rows.sheet.add_legend(keys)
    return rows.sheet


def draw_contributions(block: Contributions) -> Sheet:
    frame = block.table.frame.query("largest")
    values = frame["contribution"].to_numpy(dtype=float)
    names = list(map(plain_region, frame["name"]))
    rows = _rows(names, values, "Contribution to z", 6.2, row_inches=0.19)
    for row, (value, effect) in enumerate(zip(values, frame["effect"], strict=True)):
        rows.span(0, value, row, 10, _OF_EFFECTS[effect])
    rows.sheet.lines.append(Line(rows.at(0, -0.5), rows.at(0, len(values) - 0.5)))
    rows.sheet.add_legend({effect: _key(_OF_EFFECTS[effect]) for effect in frame["effect"]})
    return rows.sheet
