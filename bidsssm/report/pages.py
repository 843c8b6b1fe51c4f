"""Chapters become a page: one file, which loads nothing."""

import functools
import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from bidsssm import __version__
from bidsssm.report.chapters import Chapter


@functools.cache
def _templates() -> Environment:
    loader = PackageLoader("bidsssm.report")
    templates = Environment(
        loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["prose"] = _prose
    return templates


def _prose(text: str) -> Markup:
    """Escaped, with a setting's name in backticks set as code."""
    return Markup(re.sub(r"`(\w+)`", r"<code>\1</code>", str(escape(text))))


def group_page(
    dataset: str, chapters: list[Chapter], provenance: dict[str, str], study: str
) -> str:
    template = _templates().get_template("group.html")
    return template.render(
        title=dataset, chapters=chapters, provenance=provenance, study=study, version=__version__
    )


def participant_page(person: str, chapters: list[Chapter], provenance: dict[str, str]) -> str:
    template = _templates().get_template("participant.html")
    return template.render(
        title=person, chapters=chapters, provenance=provenance, version=__version__
    )
