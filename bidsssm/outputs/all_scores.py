"""scores.tsv: the rows of everyone's own scores tables, with the facts that their sidecars hold."""

import csv
import json
from collections.abc import Collection
from pathlib import Path

from bidsssm.outputs.writer import SCORE_COLUMNS, described, digest_of, write_json, write_rows

TABLE, SIDECAR = "scores.tsv", "scores.json"
_FIRST = ("participant_id", "session_id", "model", "group", "role", "status", "verdict", "z")
_OWN = ("model", "file")


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream, delimiter="\t"))


def is_as_written(output_dir: Path) -> bool:
    try:
        return bool(
            json.loads((output_dir / SIDECAR).read_bytes())["Checksum"]
            == digest_of(output_dir / TABLE)
        )
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _is_a_score(column: str) -> bool:
    return column in SCORE_COLUMNS or column.partition("_")[0] in ("score", "z", "probability")


def _row_of(root: Path, name: str) -> dict[str, str] | None:
    try:
        sidecar, (row,) = (
            json.loads((root / name).with_suffix(".json").read_bytes()),
            _rows(root / name),
        )
        facts = {
            f"fact_{key}" if key in _OWN or _is_a_score(key) else key: str(value).removesuffix(".0")
            for key, value in sidecar.get("Facts", {}).items()
        }
        return row | facts | {"model": sidecar["Model"], "file": name}
    except (OSError, ValueError, KeyError, csv.Error):  # someone has edited or removed it
        return None


def stage_all_scores(
    staged: Path, output_dir: Path, *, written: Collection[str], removed: Collection[str]
) -> None:
    """The table as it must be once the staged files `written` are in, and those `removed` gone.

    Only what changes is read, unless the table is absent or has been edited.
    """
    rows: dict[str, dict[str, str] | None]
    if is_as_written(output_dir):
        rows = {row["file"]: row for row in _rows(output_dir / TABLE)}
    else:
        names = (
            path.relative_to(output_dir).as_posix()
            for path in output_dir.glob("sub-*/**/*_scores.tsv")
        )
        rows = {name: _row_of(output_dir, name) for name in names}
    rows |= dict.fromkeys(removed)
    rows |= {
        name: _row_of(staged, name)
        for name in written
        if name.startswith("sub-") and name.endswith("_scores.tsv")
    }
    kept = sorted(
        filter(None, rows.values()),
        key=lambda row: (row["participant_id"], row["session_id"], row["model"]),
    )
    filled = {column for row in kept for column, cell in row.items() if cell != "n/a"} | {"reason"}
    known = dict.fromkeys([*_FIRST, *(column for column in SCORE_COLUMNS if column in filled)])
    others = sorted(
        filled - known.keys() - {"file"}, key=lambda column: (not _is_a_score(column), column)
    )
    header = [*known, *others, "file"]
    write_rows(header, ([row.get(column, "") for column in header] for row in kept), staged / TABLE)
    # Every scores table inherits this sidecar, where a fact such as `tracer` would pass for an
    # entity.
    columns = {
        "Description": (
            "A row for each scan and model, with the scan's facts and the `file` of its own row."
        )
    }
    write_json(
        {"Checksum": digest_of(staged / TABLE)} | columns | described(filter(_is_a_score, header)),
        staged / SIDECAR,
    )
