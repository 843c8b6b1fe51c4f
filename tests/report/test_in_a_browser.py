"""The pages in a real browser, offline: the viewer, the links, a laptop and a tablet, and print."""

import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

import nibabel as nib
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from bidsssm.cli import score
from bidsssm.images.normalisation import SPACE
from bidsssm.images.registration import all_points
from tests.helpers import read_tsv, run, sidecar

pytestmark = pytest.mark.slow
LAPTOP, TABLET = 1280, 768
LESION_MM = (-46, -58, 30)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--no-first-run"]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def opened(browser):
    """Opens a page, and fails if it asks for anything but itself."""
    context = browser.new_context(offline=True)
    requests = []
    context.on("request", lambda request: requests.append(request.url))

    def open_page(path, width=LAPTOP):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.goto(path.as_uri())
        return page

    yield open_page
    context.close()
    assert all(url.startswith(("file:", "data:")) for url in requests)


@pytest.fixture(scope="module")
def person(derived, simulator, tmp_path_factory):
    folder = tmp_path_factory.mktemp("browser")
    grid = simulator.grid
    distance = np.linalg.norm(all_points(grid) - LESION_MM, axis=1).reshape(grid.shape)
    scan = simulator.scan(np.random.default_rng(5), {}) * (
        1 - 0.35 * np.exp(-((distance / 22) ** 4))
    )
    nib.save(nib.Nifti1Image(np.float32(scan), grid.matrix), folder / "scan.nii")
    options = ["--space", SPACE, "--tracer", "FDG", "--id", "P", "--model", derived]
    run(folder / "scan.nii", *options, "--output-dir", folder, command=score.main, draws=True)
    return folder / "sub-P.html"


def shown_slices(page):
    return page.locator(".slices span:visible small").all_inner_texts()


def millimetres(label):
    return float(label.split("=")[1].split()[0].replace("−", "-").strip("▶"))


def test_the_viewer_opens_on_the_finding_every_time_and_names_the_side(opened, person):
    page = opened(person)
    first = shown_slices(page)
    z, y, x = map(millimetres, first)
    assert np.linalg.norm(np.subtract((x, y, z), LESION_MM)) < 22
    assert "left" in first[2]
    for _ in range(3):
        page.reload()
        assert shown_slices(page) == first


def test_the_viewer_moves_by_its_arrows_and_by_the_keyboard(opened, person):
    page = opened(person)
    start = millimetres(shown_slices(page)[0])
    page.locator(".axial span:visible label").last.click()
    assert millimetres(shown_slices(page)[0]) == start + 4
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("ArrowLeft")
    assert millimetres(shown_slices(page)[0]) == start - 4
    page.locator(".slices.sagittal input").last.click()
    assert "right" in shown_slices(page)[2]


@pytest.mark.parametrize("width", [LAPTOP, TABLET])
def test_the_impression_is_on_the_first_screen_and_nothing_overflows(
    opened, person, derived, width
):
    page = opened(person, width)
    headings = [
        "Impression",
        "Findings",
        "Pictures",
        "Regional values",
        "Pattern scores",
        "Technique",
    ]
    assert page.locator("h2").all_inner_texts() == headings
    box = page.locator("#impression").bounding_box()
    assert box["y"] + box["height"] < 800
    assert page.locator(".result p").first.inner_text().startswith("Abnormal scan.")
    for each in (page, opened(derived / "group.html", width)):
        assert each.evaluate("document.documentElement.scrollWidth") <= width


def test_the_table_of_regions_adds_up_and_agrees_with_its_file(opened, person):
    rows = opened(person).locator("#regional-values tbody tr").all_inner_texts()
    written = read_tsv(next(person.parent.glob("sub-P/pet/*_stat-regions_*.tsv")))
    paired = 0
    for row, exact in zip(rows, written.itertuples(), strict=True):
        name, *cells = row.split("\t")
        if cells[0] != "–":
            left, right, difference = (int(c.split("%")[0].replace("−", "-")) for c in cells[:3])
            assert left - right == difference and left == round(exact.left_percent), name
            paired += 1
    assert paired > 15


@pytest.mark.parametrize("width", [LAPTOP, TABLET])
def test_every_link_of_the_menu_shows_its_section(opened, derived, width):
    page = opened(derived / "group.html", width)
    links = page.locator("nav details > a")
    assert links.count() > 8
    for link in links.all():
        if width == TABLET:
            page.locator("a.menu").click()
        link.click()
        target = page.locator(link.get_attribute("href"))
        assert target.evaluate("element => element.closest('details')?.open ?? true")
        assert -5 < target.bounding_box()["y"] < 800


def test_files_and_papers_are_links(opened, person, derived):
    for path in (person, derived / "group.html"):
        page = opened(path)
        links = [urlparse(url) for url in page.evaluate("[...document.links].map(a => a.href)")]
        files = [Path(unquote(link.path)) for link in links if link.scheme == "file"]
        assert any(file.suffix == ".tsv" for file in files)
        assert [file for file in files if not file.exists()] == []
        assert all(page.locator(f"#{link.fragment}").count() for link in links if link.fragment)
    assert {link.netloc for link in links if link.scheme == "https"} == {"doi.org"}


def test_print_keeps_the_controls_the_caveats_the_checksum_and_the_methods(opened, person, derived):
    page = opened(person)
    warnings = page.locator(".warnings li").all_inner_texts()
    page.emulate_media(media="print")
    printed = page.locator("body").inner_text()
    model = sidecar(derived)
    expected = [
        model["Reference"]["Site"],
        "Another scanner",
        model["Checksum"][:16],
        "research use",
    ]
    assert [text for text in (*expected, *warnings) if text not in printed] == []
    assert page.pdf().count(b"/Type /Page\n") <= 2
    group = opened(derived / "group.html")
    group.emulate_media(media="print")
    assert "The analysis was based on" in group.locator("body").inner_text()
