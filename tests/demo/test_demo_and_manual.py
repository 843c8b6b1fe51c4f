"""The demo, and the manual's examples, which work in the demo's folder."""

import contextlib
import html
import json
import re
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import nibabel as nib
import numpy as np
import pytest
import yaml
from PIL import Image

from bidsssm.cli import demo as demo_command
from bidsssm.methods.registry import method_names
from tests.helpers import (
    group_scores,
    mask_of,
    person_scores,
    run,
    sidecar,
    statmap,
    validator_errors,
)
from tests.manual import DOCS, blocks, follow

pytestmark = pytest.mark.slow

WORKED_EXAMPLES = ("patient", "tutorial", "elsewhere")
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """Its folder, beside which `printed` has what it said."""
    folder = tmp_path_factory.mktemp("demo") / "demo"
    folder.mkdir()
    with contextlib.chdir(folder):
        text = run(".", command=demo_command.main, draws=True).text
    assert str(folder / "results" / "group.html") in text
    folder.with_name("printed").write_text(text)
    return folder


def test_the_demo_runs_every_method_and_recovers_its_planted_pattern(demo):
    out = demo / "results"
    ran = {json.loads(path.read_text())["Method"] for path in demo.rglob("*_desc-*_scores.json")}
    assert ran == set(method_names())
    planted = nib.load(demo / "site1" / "sourcedata" / "planted-PD.nii.gz").get_fdata()
    assert np.corrcoef(statmap(out, "weight")[mask_of(out)], planted[mask_of(out)])[0, 1] >= 0.9
    assert 0.5 < sidecar(out, "Which")["Performance"]["HeldOut"]["Accuracy"] < 0.95
    assert "Simulated" in (out / "group.html").read_text() and (out / "sub-109.html").exists()
    assert validator_errors(out) == validator_errors(demo / "site1") == []


def test_the_demo_leaves_a_folder_of_other_files_alone(tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    assert "is not empty" in run(tmp_path, command=demo_command.main, expect=73).text
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_worked_examples_show_the_demos_commands_and_their_other_commands_run(
    demo, monkeypatch
):
    monkeypatch.chdir(demo)
    pages = "".join((DOCS / f"{page}.md").read_text() for page in WORKED_EXAMPLES)
    printed = demo.with_name("printed").read_text()
    for study in blocks(pages, "toml"):
        assert tomllib.loads(study) == tomllib.loads(Path(study.split()[1]).read_text())
    commands = "".join(blocks(pages, "sh")).splitlines()
    others = [line for line in commands if f"$ {line}\n" not in printed]
    assert len(others) == 2 < len(commands)
    for line in others:
        run(*line.split()[1:])
    assert person_scores(Path("results-patient"))["verdict"].item() == "above"
    for folder in ("updrs", "visits", "both"):
        (path,) = Path(f"results-{folder}").rglob("*_model.json")
        assert json.loads(path.read_text())["Found"], folder


def test_every_result_that_the_papers_are_mapped_to_is_written(demo, monkeypatch):
    monkeypatch.chdir(demo)
    page = (DOCS / "papers.md").read_text()
    (study,), (command,) = blocks(page, "toml"), blocks(page, "sh")
    Path("published.toml").write_text(study + "repeats = 1\npermutations = 0\nsubsamples = 5\n")
    run(*command.split()[1:], draws=True)
    outs = [demo / "results", demo / "published"]
    figures, files = (set(re.findall(f"`({start}[^`]+)`", page)) for start in ("figures/", "stat-"))
    assert len(figures) > 25 < len(files)
    written = [path for out in outs for path in out.rglob("*.*")]
    assert [name for name in files if not any(f"{name}_" in p.name for p in written)] == []
    assert figures - {f"{path.parent.name}/{path.stem}" for path in written} == set()


def test_every_figure_is_fit_for_print_and_the_page_is_small(demo):
    out = demo / "results"
    for path in out.glob("figures/*.png"):
        with Image.open(path) as image:
            assert image.info["dpi"][0] > 299 and image.width > 900, path.name
        assert ElementTree.parse(path.with_suffix(".svg")).getroot().tag.endswith("svg")
    page, methods = (out / "group.html").read_text(), (out / "code/methods.md").read_text()
    assert len(page) < 10e6 and "the paper's" not in html.unescape(page)
    dois = set(re.findall(r'doi = "(.*?)"', (out / "code/references.bib").read_text()))
    assert len(dois) > 5 and all(doi in methods for doi in dois)


def test_the_page_for_scanvp_users(demo, monkeypatch):
    monkeypatch.chdir(demo)
    follow("scanvp.md", "The published conventions")
    follow("scanvp.md", "A pattern that you already have")
    assert not sidecar(Path("classic"))["Reference"]["HeldOut"]
    assert group_scores(Path("legacy"), "OldPDRP").query("group == 'PD'")["z"].mean() > 2


def test_the_other_examples(demo, monkeypatch, capsys):
    monkeypatch.chdir(demo)
    for example in blocks((DOCS / "python.md").read_text(), "python"):
        exec(example, {})
    printed = capsys.readouterr().out
    assert float(printed.split()[0]) > 0.8 and float(printed.split("recovery")[1].split()[0]) > 0.8
    assert "which give the published score" in printed
    Path("example.toml").write_text(blocks((DOCS / "study-file.md").read_text(), "toml")[0])
    assert (
        "36 HC, 36 PD"
        in run("site1", "unused", "group", "--study", "example.toml", "--dry-run").text
    )


def test_the_pages_that_a_user_reads_are_short():
    _, *sections = yaml.safe_load((DOCS.parent / "mkdocs.yml").read_text())["nav"][:4]
    pages = ["index.md", *(page for each in sections for page in next(iter(each.values())))]
    assert sum(len((DOCS / page).read_text().split()) for page in pages) < 10_000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings
            ], anchor
