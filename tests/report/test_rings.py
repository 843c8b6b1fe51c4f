from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from bidsssm.core.figure_style import FigureStyle
from bidsssm.report.drawing import drawn
from bidsssm.report.figures import figure_of, house_style, pixels_of
from bidsssm.report.graph_figures import draw_ring
from bidsssm.report.look import told_apart
from bidsssm.report.parts import GraphView, ResultTable
from bidsssm.report.png import write_png

NAMES = ["Putamen_L", "a <b> & $c$", "Thalamus_R", "Pons", "Vermis", "Insula_L", "Cuneus_R"]
EDGES = [(0, 3), (0, 5), (2, 6)]


@pytest.fixture
def ring():
    links = np.zeros((7, 7), dtype=int)
    links[tuple(np.transpose(EDGES))] = 1
    edges = pd.DataFrame(links + links.T, index=NAMES).reset_index()
    nodes = pd.DataFrame(
        {
            "region": NAMES,
            "weight": np.linspace(-1, 1, 7),
            "centrality": np.arange(7) / 6,
            "hub_level": [1, 0, 0, 0, 0, 0, 0],
        }
    )
    tables = (ResultTable("t", "", "", frame) for frame in (edges, nodes))
    return GraphView("brain", "Graph", "", (next(tables),), next(tables), hubs=(0,))


def test_each_edge_joins_the_dots_beside_its_own_names(ring):
    sheet = draw_ring(ring, 100)
    names = sheet.labels[: len(NAMES)]

    def name_at(place):
        return min(names, key=lambda label: np.hypot(*np.subtract(label.at, place))).text

    joined = {(name_at(curve.start), name_at(curve.end)) for curve in sheet.curves}
    assert joined == {(NAMES[first], NAMES[second]) for first, second in EDGES}
    assert [name_at(dot.at) for dot in sheet.dots] == NAMES  # the least central first


def test_the_png_has_its_ink_where_matplotlib_puts_it_and_the_svg_keeps_the_names(ring, tmp_path):
    drawn(ring, FigureStyle(), tmp_path / "ring")
    with house_style():
        theirs = pixels_of(figure_of(ring, FigureStyle()), 300)
    with Image.open(tmp_path / "ring.png") as ours:
        inks = [np.ravel(each.convert("L").reduce(30)) for each in (ours, theirs)]
    assert np.corrcoef(inks)[0, 1] > 0.95
    texts = [element.text for element in ElementTree.parse(tmp_path / "ring.svg").iter()]
    assert set(NAMES) <= set(texts)


@pytest.mark.parametrize("size", [(1, 1), (31, 17)])
def test_pillow_reads_a_png_back_exactly(size, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    write_png(Image.fromarray(pixels), tmp_path / "figure.png", 300)
    with Image.open(tmp_path / "figure.png") as image:
        assert np.array_equal(image, pixels) and round(image.info["dpi"][0]) == 300
    with Image.open(tmp_path / "figure.png") as image:
        image.verify()


@pytest.mark.parametrize(
    "names",
    [
        [f"Left superior temporal gyrus, {part} division" for part in ("anterior", "posterior")],
        [f"ctx_lh_superior_temporal_{part}_division_volume" for part in ("a", "b", "c")],
    ],
)
def test_long_names_that_differ_in_the_middle_stay_apart(names):
    labels = told_apart([*names, "Pons"], 24)
    assert len(set(labels)) == len(names) + 1 and labels[-1] == "Pons"
    assert max(map(len, labels)) <= 24
