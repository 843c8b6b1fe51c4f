"""The figures that are drawn without Matplotlib show each value at its place on their scale."""

from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bidsssm.core.figure_style import FigureStyle
from bidsssm.core.spaces import Canvas, Grid
from bidsssm.images.atlases import aal95
from bidsssm.report.brains import draw_brain_map
from bidsssm.report.parts import BrainMap, Contributions, Layer, ResultMap, ResultTable, ScoreRanges
from bidsssm.report.score_sheets import draw_contributions, draw_score_ranges


def ticks_of(sheet, axis):
    """From a place on the sheet to a value, as a reader would by the numbers on its scale."""
    numbers = [
        (label.at[axis], float(label.text.replace("−", "-")))
        for label in sheet.labels
        if label.text.lstrip("−").replace(".", "").isdigit()
    ]
    return np.poly1d(np.polyfit(*zip(*numbers, strict=True), 1))


@pytest.mark.parametrize("z", [-3.2, 0.4, 27.5])
def test_a_score_and_its_limit_are_read_off_the_scale(z):
    quantiles = dict(zip(["q05", "q25", "q75", "q95"], [-1.6, -0.7, 0.7, 1.6], strict=True))
    row = {
        "model": "<b>&",
        "side": "controls",
        "z": z,
        "lower": z - 1,
        "upper": z + 2,
        "limit": 1.7,
    }
    frame = pd.DataFrame([row | quantiles])
    sheet = draw_score_ranges(ScoreRanges("", "", ResultTable("", "", "", frame)))
    value_at = ticks_of(sheet, axis=0)
    plotted = [line for line in sheet.lines if line.start[1] > 0.3]
    spans = {line.points: value_at([line.start[0], line.end[0]]) for line in plotted}
    assert spans[7.1].mean() == pytest.approx(z)
    assert spans[1.3] == pytest.approx([z - 1, z + 2])
    assert spans[6] == pytest.approx([-0.7, 0.7])
    assert [value_at(line.start[0]) for line in plotted if line.is_dashed] == [pytest.approx(1.7)]
    assert "<b>&" in [tag.text for tag in ElementTree.fromstring(sheet.svg())]


def test_contributions_have_their_lengths_and_plain_names():
    frame = pd.DataFrame(
        {
            "name": ["Cingulum_Post_L", "my_measure_L"],
            "contribution": [0.45, -0.2],
            "effect": ["raises z", "lowers z"],
            "largest": True,
        }
    )
    sheet = draw_contributions(Contributions("", "", ResultTable("", "", "", frame)))
    value_at = ticks_of(sheet, axis=0)
    ends = [value_at(line.end[0]) for line in sheet.lines if line.points == 10]
    assert ends == pytest.approx([0.45, -0.2])
    assert [each.text for each in sheet.labels[:2]] == ["Left posterior cingulate", "my_measure_L"]


def test_a_colour_stands_for_the_value_beside_it_on_the_bar():
    grid = Grid.of((41, 48, 40), np.diag([4, 4, 4, 1.0]))
    canvas = Canvas(grid, np.ones(grid.shape, dtype=int))
    shown = ResultMap("", "", np.array([3.0]))
    layer = Layer(shown, "t", np.array([True]), reach=6, colours=("#0000ff", "#ff0000"))
    sheet = draw_brain_map(BrainMap("", "", canvas, False, (layer,)), FigureStyle(), 100)
    pixels = np.asarray(sheet.image()).astype(float)
    (left, _), _ = sheet.pictures[-1]
    y = next(label.at[1] for label in sheet.labels if label.text == "3") - 0.03
    on_bar = pixels[round(100 * y), round(100 * left) + 4]
    in_brain = pixels[60, 50]
    for red, _, blue in (on_bar, in_brain):
        assert red / (red + blue) == pytest.approx(0.75, abs=0.03)


def test_a_cerebellar_finding_does_not_colour_the_cortex_beside_it(simulator):
    atlas = aal95()
    labels = atlas.labels_on(simulator.grid.shape, simulator.grid.matrix)

    def coloured(region):
        canvas = Canvas(simulator.grid, (labels == 1 + atlas.regions.index(region)).astype(int))
        shown = ResultMap("", "", np.array([6.0]))
        layer = Layer(shown, "t", np.array([True]), reach=6, colours=("#0000ff", "#ff0000"))
        sheet = draw_brain_map(BrainMap("", "", canvas, True, (layer,), True), FigureStyle(), 100)
        red, _, blue = np.asarray(sheet.pictures[0][1].convert("RGB"), dtype=int).T
        return (red > blue + 50).sum()

    assert coloured("Cerebellum_R") == 0 < coloured("Fusiform_R")
