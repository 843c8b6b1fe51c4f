"""The files that make the output folder a BIDS derivative dataset."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm import __version__
from bidsssm.outputs.tsv import write_tsv
from bidsssm.outputs.writer import write_bytes, write_json

DESCRIPTION = "dataset_description.json"
SHARED = (DESCRIPTION, "README", ".bidsignore")  # every job writes these, and none owns them
_NOT_IN_BIDS = (
    "*_statmap.*",
    "*_stats.*",
    "*_scores.*",
    "*_relmat.*",
    "*_model.*",
    "*.html",
    "group",
)
_README = """\
Disease-related brain patterns and their expression scores, made by bidsssm. For research use only.

group.html is the report of the derivation, and sub-*.html are those of individuals. Files of the
whole group are under tpl-*/ or group/, and each person's scores are under sub-*/. The desc- label
is the name of the analysis. code/study.toml repeats the group run.
"""


def write_dataset_files(
    root: Path,
    output_dir: Path,
    inputs: dict[str, Path],
    authors: list[str],
    earlier: dict[str, Any],
) -> None:
    """`earlier` is the description already in place, whose links and user's edits are kept."""
    links = {
        name: Path(os.path.relpath(path, output_dir)).as_posix() for name, path in inputs.items()
    }
    known = earlier.get("DatasetLinks", {})
    sources = earlier.get("SourceDatasets", [])
    sources = sources + [{"URL": to} for to in links.values() if to not in known.values()]
    maker, *other_makers = earlier.get("GeneratedBy") or [{}]
    description = {"Name": "bidsssm outputs", "Authors": authors or ["bidsssm"]} | earlier
    description |= {
        "BIDSVersion": "1.11.1",
        "DatasetType": "derivative",
        "GeneratedBy": [maker | {"Name": "bidsssm", "Version": __version__}, *other_makers],
        "SourceDatasets": sources,
        "DatasetLinks": known | links,
    }
    write_json(description, root / DESCRIPTION)
    if not any(output_dir.glob("README*")):
        write_bytes(_README.encode(), root / "README")
    ignore = output_dir / ".bidsignore"
    lines = ignore.read_bytes().splitlines() if ignore.exists() else []
    lines += [line for line in map(str.encode, _NOT_IN_BIDS) if line not in lines]
    write_bytes(b"\n".join([*lines, b""]), root / ignore.name)


def write_descriptions(root: Path, descriptions: dict[str, str]) -> None:
    rows = [(f"desc-{name}", text) for name, text in descriptions.items()]
    write_tsv(pd.DataFrame(rows, columns=["desc_id", "description"]), root / "descriptions.tsv")
