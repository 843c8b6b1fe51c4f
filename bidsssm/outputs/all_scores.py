"""scores.tsv: the rows of everyone's own scores tables, with the facts that their sidecars hold."""

import csv
import json
from collections.abc import Collection
from pathlib import Path

from bidsssm.outputs.writer import SCORE_COLUMNS, described, digest_of, write_json, write_rows

TABLE = "scores.tsv"
SIDECAR = "scores.json"
_FIRST = (
    "participant_id",
    "session_id",
    "model",
    "group",
    "role",
    "status",
    "verdict",
    "provisional",
    "z",
)
_ADDED = ("model", "file")  # the columns that a person's table does not have


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def is_as_written(output_dir: Path) -> bool:
    """Whether the table is there, and nobody has edited it."""
    try:
        sidecar = json.loads((output_dir / SIDECAR).read_bytes())
        return bool(sidecar["Checksum"] == digest_of(output_dir / TABLE))
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _is_a_score(column: str) -> bool:
    return column in SCORE_COLUMNS or column.partition("_")[0] in ("score", "z", "probability")


def _row_of(root: Path, name: str) -> dict[str, str] | None:
    try:
        sidecar = json.loads((root / name).with_suffix(".json").read_bytes())
        (row,) = _rows(root / name)
        for fact, value in sidecar.get("Facts", {}).items():
            column = f"fact_{fact}" if fact in _ADDED or _is_a_score(fact) else fact
            row[column] = str(value).removesuffix(".0")
        return row | {"model": sidecar["Model"], "file": name}
    except (OSError, ValueError, KeyError, csv.Error):  # someone has edited or removed it
        return None


def stage_all_scores(
    staged: Path, output_dir: Path, *, written: Collection[str], removed: Collection[str]
) -> None:
    """The table as it must be once the staged files `written` are in, and those `removed` gone.

    Only what changes is read, unless the table is absent or has been edited.
    """
    rows = _rows_in_place(output_dir)
    rows |= dict.fromkeys(removed)
    for name in written:
        if name.startswith("sub-") and name.endswith("_scores.tsv"):
            rows[name] = _row_of(staged, name)
    kept = sorted(
        filter(None, rows.values()),
        key=lambda row: (row["participant_id"], row["session_id"], row["model"]),
    )
    header = _header(kept)
    write_rows(header, ([row.get(column, "") for column in header] for row in kept), staged / TABLE)
    # Every scores table inherits this sidecar, where a fact such as `tracer` would pass for an
    # entity.
    sidecar = {
        "Checksum": digest_of(staged / TABLE),
        "Description": (
            "A row for each scan and model, with the scan's facts and the `file` of its own row."
        ),
    }
    write_json(sidecar | described(filter(_is_a_score, header)), staged / SIDECAR)


def _rows_in_place(output_dir: Path) -> dict[str, dict[str, str] | None]:
    """By the name of each row's file."""
    if is_as_written(output_dir):
        return {row["file"]: row for row in _rows(output_dir / TABLE)}
    paths = output_dir.glob("sub-*/**/*_scores.tsv")
    names = [path.relative_to(output_dir).as_posix() for path in paths]
    return {name: _row_of(output_dir, name) for name in names}


def _header(rows: list[dict[str, str]]) -> list[str]:
    """The usual columns, then the other scores, then the facts. Most are left out if empty."""
    filled = {"reason"}
    for row in rows:
        filled.update(column for column, cell in row.items() if cell != "n/a")
    known = dict.fromkeys([*_FIRST, *(column for column in SCORE_COLUMNS if column in filled)])
    others = sorted(
        filled - known.keys() - {"file"}, key=lambda column: (not _is_a_score(column), column)
    )
    return [*known, *others, "file"]
