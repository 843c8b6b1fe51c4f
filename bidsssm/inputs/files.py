"""The files that users give us: their text, their sidecars and their names."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bidsssm.core.errors import ExitCode, refusal, require_file
from bidsssm.core.features import long_names

ENDINGS = r"\.(nii|nii\.gz|tsv|json)$"


def read_text(path: Path) -> str:
    require_file(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        remedy = "Save it with the UTF-8 encoding (in Excel: 'CSV UTF-8', or .xlsx for a table)."
        raise refusal(path, "is not UTF-8 text", remedy) from None
    except OSError as error:
        cause = f"cannot be read ({error.strerror})"
        raise refusal(path, cause, "Check its permissions.", ExitCode.MISSING_INPUT) from None


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object; an empty one if there is no such file."""
    if not (path.exists() or path.is_symlink()):
        return {}
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise refusal(path, f"is not valid JSON ({error})", "Correct it.") from None
    if not isinstance(content, dict):
        raise refusal(path, "does not hold a JSON object", "Write its keys inside { }.")
    return content


def read_sidecars(paths: Iterable[Path]) -> dict[str, Any]:
    """The keys of all the files, of which later ones overrule earlier ones."""
    return {key: value for path in paths for key, value in read_json(path).items()}


def with_ending(path: Path, ending: str) -> Path:
    return path.with_name(re.sub(ENDINGS, ending, path.name))


def written_entities(name: str) -> dict[str, str]:
    """The `key-value` pairs before the suffix of a BIDS name, by their long names."""
    return long_names(dict(re.findall(r"(?:^|_)([^_-]+)-([^_]*)(?=_)", name)))


def entities_in_name(name: str) -> dict[str, str]:
    """Of an image that lies in no dataset, whose name may end with a pair or with a suffix."""
    stem = re.sub(r"(?i)\.(nii|img|hdr)(\.gz)?$", "", name)
    last = stem.rpartition("_")[2]
    suffix = {} if "-" in last else {"suffix": last}
    return written_entities(f"{stem}_") | suffix
