"""The papers that a methods text cites. It writes `[@Firth1993]`, by a key of references.bib."""

import functools
import re
from collections.abc import Collection
from importlib.resources import files

from pybtex.database import BibliographyData, Entry, parse_string

_CITATION = re.compile(r"\[@(\w+)\]")


@functools.cache
def _papers() -> dict[str, Entry]:
    text = files("bidsssm.report").joinpath("references.bib").read_text("utf-8")
    return dict(parse_string(text, "bibtex").entries)


def _cited_as(paper: Entry) -> str:
    names = [" ".join(author.last_names) for author in paper.persons["author"]]
    authors = " and ".join(names) if len(names) <= 2 else f"{names[0]} et al."
    return f"{authors} {paper.fields['year']}"


def with_citations(text: str) -> tuple[str, list[str]]:
    """The text with authors and years in place of its keys, and those keys."""
    keys = [key for key in _CITATION.findall(text) if key in _papers()]
    for key in keys:
        text = text.replace(f"[@{key}]", f"({_cited_as(_papers()[key])})")
    return text, keys


def _with_all_authors(paper: Entry) -> str:
    names = []
    for author in paper.persons["author"]:
        initials = "".join(author.first_names + author.middle_names).replace(".", "")
        names.append(" ".join([*author.prelast_names, *author.last_names, initials]).strip())
    return f"{', '.join(names).replace('others', 'et al.')} ({paper.fields['year']})"


def reference_list(keys: Collection[str], *, whole: bool = False) -> list[str]:
    """A `whole` reference names every author."""
    lines = []
    for key in sorted(set(keys)):
        paper = _papers()[key]
        title = paper.fields["title"].strip("{}")
        journal = paper.fields["journal"].replace(r"\&", "&")
        authors = _with_all_authors(paper) if whole else _cited_as(paper)
        lines.append(f"{authors}. {title}. {journal}. doi:{paper.fields['doi']}")
    return lines


def bibtex(keys: Collection[str]) -> str:
    return BibliographyData({key: _papers()[key] for key in sorted(set(keys))}).to_string("bibtex")
