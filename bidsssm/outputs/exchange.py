"""Exchanging old files for new ones, so that a kill never leaves some of each.

All that needs space or permission is done first. Then the old files go, reports first, and the
new ones come by renaming, reports last.
"""

import os
import time
import zipfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from bidsssm.core.errors import ExitCode, Problems, listing
from bidsssm.outputs.ledger import LEDGERS, Ledger, digest_of
from bidsssm.outputs.writer import write_bytes

_ACCOUNT_OF_A_RUN = ("group.html", "code/study.toml")


def exchange(
    staged: Path,
    output_dir: Path,
    before: Mapping[str, Ledger],
    after: Mapping[str, Ledger],
    shared: Collection[str],
    marker: str | None = None,
) -> list[str]:
    """Go from the owners' ledgers `before` to those `after`, and say what was set aside.

    `shared` are staged files that nobody owns. `marker` is one that stays only until the end.
    """
    known, wanted = (
        {name: digest for ledger in ledgers.values() for name, digest in ledger.files.items()}
        for ledgers in (before, after)
    )
    found = {name: digest_of(output_dir / name) for name in known | wanted}
    new = [name for name in wanted if found[name] != wanted[name] and (staged / name).exists()]
    old = [name for name in (*new, *known.keys() - wanted.keys()) if found[name]]
    ledgers = [f"{LEDGERS}/{owner}.json" for owner in after]
    for name, ledger in zip(ledgers, after.values(), strict=True):
        write_bytes(ledger.model_dump_json(by_alias=True, indent=1).encode(), staged / name)
    _check(staged, output_dir, [*shared, *ledgers, *new], old, known)

    edited = sorted(name for name in old if found[name] != known[name])
    precious = [name for name in old if name not in wanted or name.endswith("_model.zip")]
    if any(name.endswith("_model.zip") for name in precious):
        precious += [name for name in old if name in _ACCOUNT_OF_A_RUN]
    archive = _archive(staged, output_dir, sorted({*edited, *precious}))
    for name in filter(None, (*shared, archive, marker)):
        (staged / name).replace(output_dir / name)
    for name in sorted(old, key=_lateness, reverse=True):
        (output_dir / name).unlink()
    for name in (*ledgers, *sorted(new, key=_lateness)):
        (staged / name).replace(output_dir / name)
    for folder in {Path(name).parent for name in old if "/" in name}:
        _prune(output_dir, folder)
    if marker:
        (output_dir / marker).unlink()
    notes = (
        [f"Earlier results that no longer hold are now in {output_dir / archive}"]
        if archive
        else []
    )
    return notes + [f"So are these, which had been edited: {listing(edited)}"] * bool(edited)


def _lateness(name: str) -> tuple[bool, bool, bool, str]:
    """A sidecar is there before its file, and a model or report only with all else."""
    return name.endswith(".html"), name.endswith(".zip"), not name.endswith(".json"), name


def _check(
    staged: Path, output_dir: Path, new: list[str], old: list[str], known: Collection[str]
) -> None:
    problems = Problems()
    foreign = [name for name in old if name not in known]
    for name in foreign + [name for name in new if (output_dir / name).is_dir()]:
        cause = "is in the way of a result, and bidsssm did not write it"
        remedy = "Move it, then run the same command to resume."
        problems.add(output_dir / name, cause, remedy, ExitCode.CANNOT_WRITE)
    problems.raise_any()
    for folder in sorted({(output_dir / name).parent for name in (*new, *old)}):
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK | os.X_OK):
            problems.add(
                folder, "cannot be written", "Check its permissions.", ExitCode.CANNOT_WRITE
            )
        elif folder.stat().st_dev != staged.stat().st_dev:
            cause = "is on another file system than the rest of OUTPUT_DIR"
            problems.add(folder, cause, "Make it an ordinary folder.", ExitCode.CANNOT_WRITE)
    problems.raise_any()


def _archive(staged: Path, output_dir: Path, names: list[str]) -> str | None:
    """A zip, so that no search by file name finds what is in it."""
    if not names:
        return None
    target = f"logs/superseded_{time.strftime('%Y%m%dT%H%M%S')}_{os.urandom(3).hex()}.zip"
    with zipfile.ZipFile(
        staged / target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for name in names:
            archive.write(output_dir / name, name)
    return target


def _prune(output_dir: Path, folder: Path) -> None:
    with suppress(OSError):  # not empty
        for path in (folder, *folder.parents[:-1]):
            (output_dir / path).rmdir()
