"""The flow of participants, as boxes."""

import math

from bidsssm.report.look import WIDTH_INCHES, shortened
from bidsssm.report.parts import Flow
from bidsssm.report.sheet import Label, Line, Sheet

_LINE_INCHES = 0.15
_GAP = 0.2
_MOST_IN_A_ROW = 5
_WIDEST_BOX = 1.9


def draw_flow(flow: Flow, dpi: int) -> Sheet:
    sheet = Sheet(WIDTH_INCHES, 0, dpi, corners=[(0, 0)])
    middle = WIDTH_INCHES / 2
    stem = _box(sheet, (flow.top,), middle, 0.05, _WIDEST_BOX)
    y = stem + _GAP
    for line in flow.aside:
        sheet.lines.append(Line((middle, y), (middle + _GAP, y)))
        at = (middle + _GAP + 0.05, y + 0.03)
        sheet.labels.append(Label(at, shortened(line, 62), anchor="start"))
        y += _LINE_INCHES
    rows = math.ceil(len(flow.boxes) / _MOST_IN_A_ROW)
    for row in range(rows):
        boxes = flow.boxes[row::rows]
        step = min(_WIDEST_BOX + _GAP, WIDTH_INCHES / len(boxes))
        centres = [middle + step * (at - (len(boxes) - 1) / 2) for at in range(len(boxes))]
        if not row:
            sheet.lines.append(Line((middle, stem), (middle, y)))
        sheet.lines.append(Line((centres[0], y), (centres[-1], y)))
        bottoms = []
        for lines, x in zip(boxes, centres, strict=True):
            sheet.lines.append(Line((x, y), (x, y + _GAP)))
            bottoms.append(_box(sheet, lines, x, y + _GAP, step - _GAP))
        y = max(bottoms) + _GAP
    sheet.height = y - _GAP + 0.05
    return sheet


def _box(sheet: Sheet, lines: tuple[str, ...], x: float, top: float, width: float) -> float:
    """Gives its bottom. The first line is its heading."""
    bottom = top + _LINE_INCHES * len(lines) + 0.12
    left = x - width / 2
    right = x + width / 2
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    sheet.lines += [Line(corners[at - 1], corners[at]) for at in range(4)]
    for number, line in enumerate(lines, start=1):
        at = (x, top + _LINE_INCHES * number + 0.02)
        sheet.labels.append(Label(at, shortened(line, round(15 * width)), is_bold=number == 1))
    return bottom
