import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from bids import BIDSLayout
from PIL import Image

from bidsssm.core.figure_style import FigureStyle
from bidsssm.core.spaces import Canvas, Grid, preview
from bidsssm.report.brains import draw_brain_map
from bidsssm.report.parts import BrainMap, Layer, ResultMap, ScanViews
from bidsssm.report.scan_pictures import draw_scan_views
from tests.helpers import derive, group_scores, run, sidecar


def decoded(uri):
    return base64.b64decode(uri.partition(",")[2])


@pytest.fixture(scope="module")
def pages(cohort, derived, tmp_path_factory):
    out = tmp_path_factory.mktemp("reports")
    run(cohort, out, "participant", "--model", derived, "--participant-label", "033", draws=True)
    return (derived / "group.html").read_text(), (out / "sub-033.html").read_text()


def test_a_report_loads_nothing_and_says_once_that_it_is_for_research(pages):
    for page in pages:
        targets = re.findall(r'src="([^"]*)"', page)
        assert all(target.startswith("data:image/") for target in targets)
        assert "<script" not in page and "<link" not in page
        assert set(re.findall(r'href="#([^"]*)"', page)) <= set(re.findall(r'id="([^"]*)"', page))
        assert page.count("research use") == 1
        for svg in (decoded(target) for target in targets if "svg" in target[:20]):
            assert ElementTree.fromstring(svg).tag.endswith("svg")


def test_the_words_agree_with_the_tables(pages, derived):
    group, person = pages
    held_out = sidecar(derived)["Performance"]["HeldOut"]
    row = group_scores(derived).loc["sub-033"]
    assert (
        "cross-validated AUC of {:.2f} ({:.2f} to {:.2f})".format(
            held_out["AUC"], *held_out["AUCInterval"]
        )
        in group
    )
    assert (
        f"The pattern PDRP is borderline: z = {row.z:.2f} (95% interval {row.z_lower:.2f} to "
        f"{row.z_upper:.2f})" in person
    )
    assert "14 controls (HC) of “Simulated Parkinson" in person


def test_the_methods_paragraph_is_true_to_the_settings(cohort, pages, tmp_path):
    keys = {
        "log": False,
        "scaling": "global",
        "components": "best",
        "mask_coverage": 1.0,
        "folds": 4,
    }
    derive(
        cohort, tmp_path / "out", features={"x": {"kind": "voxels", "smooth_fwhm": 9}}, PDRP=keys
    )
    default, changed = (
        " ".join(re.findall('class="methods">(.*?)</p>', page, re.DOTALL))
        for page in (pages[0], (tmp_path / "out" / "group.html").read_text())
    )
    for phrase in (
        "at least 90%",
        "1,000 permutations",
        "1,000 bootstrap",
        "50% of the variance",
        "leave-one",
    ):
        assert phrase in default and phrase not in changed
    for phrase in (
        "every one",
        "not log-transformed",
        "divided by its global",
        "9 mm",
        "4-fold",
        "best separated",
    ):
        assert phrase in changed and phrase not in default


@pytest.mark.parametrize("first_axis", [4, -4])
def test_the_left_of_the_brain_is_on_the_left_however_it_is_stored(first_axis):
    affine = np.diag([first_axis, 4, 4, 1.0])
    affine[:3, 3] = -20 * first_axis, -110, -70
    grid = Grid.of((41, 48, 40), affine)
    on_left = np.broadcast_to((first_axis * (np.arange(41) - 20) < 0)[:, None, None], grid.shape)
    canvas = Canvas(grid, np.where(on_left, 1, 2))
    layer = Layer(ResultMap("z", "", np.array([1.0, -1])))
    sheet = draw_brain_map(BrainMap("", "", canvas, False, (layer,)), FigureStyle(), 170)
    row = np.asarray(sheet.pictures[0].image).astype(int)
    red_over_blue = (row[..., 0] - row[..., 2])[len(row) // 2]
    assert red_over_blue[50] > 40 > -40 > red_over_blue[130]
    letters = sorted((label.at[0], label.text) for label in sheet.labels)
    assert next(side for _, side in letters if side in "LR") == "L"
    views = ScanViews("", "", preview(on_left * 1.0, grid, grid)[np.newaxis], [""], [False], canvas)
    for uri in draw_scan_views(views)[0][1:]:
        picture = np.asarray(Image.open(io.BytesIO(decoded(uri))).convert("L"))
        assert picture[200, 120] > 200 and picture[200, 280] < 50


def test_pybids_finds_the_outputs_with_no_help(derived):
    layout = BIDSLayout(derived, validate=False, is_derivative=True)
    assert len(layout.get(subject="033", desc="PDRP", suffix="scores", extension=".tsv")) == 1
    assert len(layout.get(desc="PDRP", suffix="statmap", extension=".nii.gz")) == 12
    assert (
        layout.get(desc="PDRP", suffix="model", extension=".json")[0].get_dict()["FormatVersion"]
        == 3
    )
