"""Names and descriptions as whole words, so that Limburg is no limb."""

import re


def words_of(text: str) -> list[str]:
    """In lower case. `PVCMethod`, `pvc_method` and `PVC method` all give pvc and method."""
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", text)]
