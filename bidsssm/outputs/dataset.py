"""The files that make the output folder a BIDS derivative dataset."""

import os
from pathlib import Path
from typing import Any

import pandas as pd

from bidsssm import __version__
from bidsssm.outputs.tsv import write_tsv
from bidsssm.outputs.writer import write_bytes, write_json

DESCRIPTION = "dataset_description.json"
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
    links = earlier.get("DatasetLinks", {}) | links
    description = {"Name": "bidsssm outputs", "Authors": authors or ["bidsssm"]} | earlier
    description |= {
        "BIDSVersion": "1.11.1",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "bidsssm", "Version": __version__}],
        "SourceDatasets": [{"URL": link} for link in links.values()],
        "DatasetLinks": links,
    }
    write_json(description, root / DESCRIPTION)
    if not (output_dir / "README").exists():
        write_bytes(_README.encode(), root / "README")
    ignore = output_dir / ".bidsignore"
    lines = ignore.read_text("utf-8").splitlines() if ignore.exists() else []
    write_bytes(
        "\n".join([*dict.fromkeys([*lines, *_NOT_IN_BIDS]), ""]).encode(), root / ignore.name
    )


def write_descriptions(root: Path, descriptions: dict[str, str]) -> None:
    rows = [(f"desc-{name}", text) for name, text in descriptions.items()]
    write_tsv(pd.DataFrame(rows, columns=["desc_id", "description"]), root / "descriptions.tsv")
