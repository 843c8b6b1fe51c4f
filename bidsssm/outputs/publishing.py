"""Moving finished results into the output folder, and retiring what they make stale.

Each job keeps a ledger under logs/ of the files that it wrote and the models that they are from.
Only files in a ledger are ever removed, and they go into a zip archive first.
"""

import json
import time
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path

from bidsssm.outputs.writer import write_json

GROUP = "group"
LEDGERS = Path("logs", "written")
# Every job writes these, and none owns them.
_SHARED = ("dataset_description.json", "README", ".bidsignore", "logs/")


@dataclass
class Ledger:
    files: list[str] = field(default_factory=list)
    models: dict[str, str] = field(default_factory=dict)  # checksums by name


def read_ledger(output_dir: Path, owner: str) -> Ledger:
    path = output_dir / LEDGERS / f"{owner}.json"
    return Ledger(**json.loads(path.read_text("utf-8"))) if path.exists() else Ledger()


def files_under(root: Path) -> list[str]:
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def _put(staged: Path, output_dir: Path, names: list[str]) -> None:
    """Renames within one file system, so no file is ever half there. Reports come last."""
    for folder in {(output_dir / name).parent for name in names}:
        folder.mkdir(parents=True, exist_ok=True)
    for name in sorted(names, key=lambda name: name.endswith(".html")):
        (staged / name).replace(output_dir / name)


def _record(staged: Path, output_dir: Path, owner: str, ledger: Ledger) -> None:
    name = (LEDGERS / f"{owner}.json").as_posix()
    write_json(asdict(ledger), staged / name)
    _put(staged, output_dir, [name])


def publish_group(staged: Path, output_dir: Path, models: dict[str, str]) -> Path | None:
    """Returns the archive of what was retired, if anything was."""
    names, before = files_under(staged), read_ledger(output_dir, GROUP)
    replaced = set(before.models.values()) - set(models.values())
    stale = set(before.files)
    for path in (output_dir / LEDGERS).glob("sub-*.json"):
        ledger = read_ledger(output_dir, path.stem)
        gone = [name for name, checksum in ledger.models.items() if checksum in replaced]
        if gone:
            stale |= {
                n
                for n in ledger.files
                if n.endswith(".html") or any(f"_desc-{g}_" in n for g in gone)
            }
    owned = {name for name in names if not name.startswith(_SHARED)}
    archive = _archive(staged, output_dir, sorted(stale - owned))
    # Listed before they exist, so that the run after a kill knows of them.
    _record(staged, output_dir, GROUP, Ledger(sorted(stale | owned), before.models))
    for name in ["group.html", *sorted(stale - owned)]:
        _remove(output_dir, name)
    _put(staged, output_dir, names)
    _record(staged, output_dir, GROUP, Ledger(sorted(owned), models))
    return archive


def publish_people(staged: Path, output_dir: Path, models: dict[str, str]) -> None:
    """Adds to what is there. A file that the group level wrote is never replaced."""
    of_group = set(read_ledger(output_dir, GROUP).files)
    names = [name for name in files_under(staged) if name not in of_group]
    by_person: dict[str, list[str]] = {}
    for name in (name for name in names if name.startswith("sub-")):
        by_person.setdefault(name.partition("/")[0].removesuffix(".html"), []).append(name)
    for person, own in by_person.items():
        before = read_ledger(output_dir, person)
        changed = [name for name in models if before.models.get(name, models[name]) != models[name]]
        stale = [
            n
            for n in before.files
            if n not in own and n not in of_group and any(f"_desc-{c}_" in n for c in changed)
        ]
        _archive(staged, output_dir, stale, person)
        for name in stale:
            _remove(output_dir, name)
        files = sorted({*before.files, *own} - set(stale))
        _record(staged, output_dir, person, Ledger(files, before.models | models))
    _put(staged, output_dir, names)


def _inside(output_dir: Path, name: str) -> bool:
    return (output_dir / name).parent.resolve().is_relative_to(output_dir.resolve())


def _archive(staged: Path, output_dir: Path, names: list[str], owner: str = GROUP) -> Path | None:
    names = [name for name in names if _inside(output_dir, name) and (output_dir / name).is_file()]
    if not names:
        return None
    target = (
        f"logs/superseded_{owner}_{time.strftime('%Y%m%dT%H%M%S')}_{time.time_ns() % 10**6}.zip"
    )
    (staged / "logs").mkdir(exist_ok=True)
    with zipfile.ZipFile(
        staged / target, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
    ) as archive:
        for name in names:
            archive.write(output_dir / name, name)
    _put(staged, output_dir, [target])
    return output_dir / target


def _remove(output_dir: Path, name: str) -> None:
    path = output_dir / name
    if _inside(output_dir, name):
        path.unlink(missing_ok=True)
        for folder in path.relative_to(output_dir).parents[:-1]:
            if (output_dir / folder).is_dir() and not any((output_dir / folder).iterdir()):
                (output_dir / folder).rmdir()
