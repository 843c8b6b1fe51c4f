"""The names of a report's figures, and of their files."""

import re
import unicodedata


def file_stem(analysis: str, title: str, taken: set[str]) -> str:
    """A name for a figure's files that is not among `taken`, to which it is added."""
    plain = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode().lower()
    words = re.findall("[0-9a-z]+", plain)
    usual = f"{analysis}_{'-'.join(words)[:80] or 'figure'}"
    stem = usual
    number = 1
    while stem in taken:
        number += 1
        stem = f"{usual}-{number}"
    taken.add(stem)
    return stem
