"""A person's page as a PDF of one or two sheets, set by Typst from the same chapter."""

import base64
import functools
import json
import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any

import typst

from bidsssm import __version__
from bidsssm.report.look import font_folder
from bidsssm.report.pages import PersonPage


def participant_pdf(page: PersonPage, date: str) -> bytes:
    """All text goes in as data, so none of it is read as markup or written to a file."""
    pictures: dict[str, bytes] = {}

    def on_paper(item: dict[str, Any]) -> dict[str, Any]:
        if item["kind"] == "views":  # its caption says what was done to the scan
            return {"kind": "text", "text": f"Alignment, in the HTML page: {item['caption']}"}
        if item["kind"] != "figure":
            return item
        name = f"picture{len(pictures)}"
        pictures[name] = base64.b64decode(item["uri"].partition(",")[2])
        return item | {"uri": name}

    chapter = page.chapter
    sections = [
        {"title": title, "items": [on_paper(item) for item in items if item["kind"] != "stack"]}
        for title, items, is_main in chapter.sections
        if is_main
    ]
    elsewhere = [
        item["title"]
        for _, items, is_main in chapter.sections
        for item in items
        if "title" in item and (item["kind"] == "stack" or not is_main)
    ]
    report = {
        "person": page.person,
        "facts": list(page.facts.items()),
        "impression": chapter.summary,
        "warnings": chapter.warnings,
        "sections": sections,
        "elsewhere": list(dict.fromkeys(elsewhere)),
        "made": f"bidsssm {__version__}, {date}",
    }
    template = files("bidsssm.report").joinpath("templates", "participant.typ").read_bytes()
    with tempfile.TemporaryDirectory(prefix="bidsssm-") as folder:
        for name, content in {"main.typ": template, **pictures}.items():
            Path(folder, name).write_bytes(content)
        inputs = {"report": json.dumps(report)}
        return typst.compile(Path(folder, "main.typ"), font_paths=_fonts(), sys_inputs=inputs)


@functools.cache
def _fonts() -> typst.Fonts:
    """The figures' own font. The system's fonts supply other scripts."""
    return typst.Fonts(font_paths=[font_folder()])
