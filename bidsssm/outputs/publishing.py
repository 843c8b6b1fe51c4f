"""Putting a run's files in place, so that a kill never leaves some old and some new.

Ledgers say what the app wrote: one for the group, and one for each person. All that needs space
or permission is done first. Then the old files go, reports first, and the new ones come by
renaming, reports last.
"""

import os
import time
import zipfile
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from bidsssm.core.errors import ExitCode, Problems, listing, refusal
from bidsssm.core.records import Record
from bidsssm.model.file import PRIVATE, private_path
from bidsssm.outputs.all_scores import SIDECAR, TABLE, is_as_written, stage_all_scores
from bidsssm.outputs.writer import SHARED, digest_of, write_bytes

GROUP = "group"
LEDGERS = "logs/written"
UNFINISHED = "UNFINISHED.txt"
_UNFINISHED_TEXT = b"A group run stopped while it put its results here. Run it again.\n"
# Copies of a page, which may have the patient's name and so are never archived.
_TO_FILE = (".pdf", ".dcm")
_ACCOUNT_OF_A_RUN = ("group.html", "code/study.toml")


class Ledger(Record):
    files: dict[str, str]  # digests by path
    models: dict[str, str]  # checksums by name


def read_ledger(output_dir: Path, owner: str) -> Ledger:
    path = output_dir / LEDGERS / f"{owner}.json"
    try:
        return Ledger.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return Ledger(files={}, models={})
    except (OSError, ValidationError):
        cause = "cannot be read, so it is not known which files may be replaced"
        remedy = "Restore it, or choose a new output folder."
        raise refusal(path, cause, remedy, ExitCode.CANNOT_WRITE) from None


def check_finished(output_dir: Path) -> None:
    if os.access(output_dir / UNFINISHED, os.F_OK):
        cause = "holds only part of a group run's results"
        raise refusal(output_dir, cause, "Run the group level again, or wait for it to end.")


def _staged_files(staged: Path) -> tuple[dict[str, str], list[str]]:
    """The digests of the results, and the files that nobody owns."""
    digests = {path.relative_to(staged).as_posix(): digest_of(path) for path in staged.rglob("*")}
    files = {name: digest for name, digest in sorted(digests.items()) if digest}
    marks = {path.relative_to(staged).as_posix() for path in staged.glob(f"{PRIVATE}/*_marks.json")}
    shared = [name for name in files if name in {*SHARED, *marks} or name.startswith("logs/")]
    return {name: digest for name, digest in files.items() if name not in shared}, shared


def _person(name: str) -> str:
    return name.partition("/")[0].partition(".")[0]


def _of_model(name: str, models: Collection[str]) -> bool:
    return any(f"_desc-{model}_" in name for model in models)


def displaced_analyses(output_dir: Path, names: Collection[str]) -> list[str]:
    return [name for name in read_ledger(output_dir, GROUP).models if name not in names]


def publish_group(
    staged: Path, output_dir: Path, models: dict[str, str], inputs: Collection[str]
) -> list[str]:
    """Replace the last group run. `inputs` are files of the folder that this run has read."""
    files, shared = _staged_files(staged)
    last = read_ledger(output_dir, GROUP)
    for name in inputs:
        if name in files and files[name] != digest_of(output_dir / name):
            cause = "is an input of this run, which would replace it"
            remedy = "Copy it out of OUTPUT_DIR and name the copy, or rename the analysis."
            raise refusal(output_dir / name, cause, remedy, ExitCode.CANNOT_WRITE)
    files = _kept_as_inputs(last, inputs) | files
    current = Ledger(files=files, models=models)
    changed: dict[str, list[str]] = {}
    for name, _ in last.files.items() ^ files.items():
        changed.setdefault(_person(name), []).append(name)

    before = {GROUP: last}
    after = {}
    for path in (output_dir / LEDGERS).glob("sub-*.json"):
        person = path.stem
        ledger = read_ledger(output_dir, person)
        outdated = _outdated_models(ledger, last, current, changed.get(person, []))
        if outdated:
            before[person] = ledger
            after[person] = _without(ledger, outdated)
    after[GROUP] = current
    write_bytes(_UNFINISHED_TEXT, staged / UNFINISHED)
    return exchange(staged, output_dir, before, after, shared, UNFINISHED)


def _kept_as_inputs(last: Ledger, inputs: Collection[str]) -> dict[str, str]:
    """The last run's files that this one has read, with their sidecars and private files."""
    stems = {name.partition(".")[0] for name in inputs}
    for model in last.models:
        if any(name.endswith(f"_desc-{model}_model.zip") for name in inputs):
            stems.add(str(private_path(model).with_suffix("")))
    return {name: digest for name, digest in last.files.items() if name.partition(".")[0] in stems}


def _outdated_models(ledger: Ledger, last: Ledger, current: Ledger, changed: list[str]) -> set[str]:
    """Of a person's models, those that the `current` group run replaces, removes or rescores.

    `changed` are the person's files that differ between the `last` group run and this one.
    """
    outdated = set()
    for model, checksum in ledger.models.items():
        is_of_group = model in last.models or model in current.models
        is_replaced = is_of_group and current.models.get(model) != checksum
        if is_replaced or any(_of_model(name, [model]) for name in changed):
            outdated.add(model)
    return outdated


def _without(ledger: Ledger, models: Collection[str]) -> Ledger:
    """A person's ledger less all that is from these models, with the report and any scan."""
    if not models:
        return ledger
    files = {}
    for name, digest in ledger.files.items():
        is_report_or_scan = name.endswith((".html", *_TO_FILE, "_pet.nii.gz", "_pet.json"))
        if not (is_report_or_scan or _of_model(name, models)):
            files[name] = digest
    return Ledger(
        files=files,
        models={name: checksum for name, checksum in ledger.models.items() if name not in models},
    )


def publish_people(
    staged: Path, output_dir: Path, models: dict[str, str], outdated: Collection[Path] = ()
) -> list[str]:
    """Add to what is there, less the `outdated` folders. What the group level wrote stays."""
    files, shared = _staged_files(staged)
    of_group = read_ledger(output_dir, GROUP).files
    by_person: dict[str, dict[str, str]] = {}
    for name, digest in files.items():
        by_person.setdefault(_person(name), {})[name] = digest
    before = {}
    after = {}
    for person, person_files in by_person.items():
        scored = {
            model: checksum
            for model, checksum in models.items()
            if any(_of_model(name, [model]) for name in person_files)
        }
        before[person] = read_ledger(output_dir, person)
        kept = _still_valid(before[person], person_files, scored, outdated)
        added = {name: digest for name, digest in person_files.items() if name not in of_group}
        after[person] = Ledger(files=kept.files | added, models=kept.models | scored)
    return exchange(staged, output_dir, before, after, shared)


def _still_valid(
    ledger: Ledger, new_files: Collection[str], scored: dict[str, str], outdated: Collection[Path]
) -> Ledger:
    """What stays of a person's ledger once the models `scored` have given them `new_files`."""
    replaced = [
        model for model in scored if ledger.models.get(model, scored[model]) != scored[model]
    ]
    kept = _without(ledger, replaced)
    # A session that is scored again keeps no table from the last time.
    rescored: dict[Path, set[str]] = defaultdict(set)
    for name in new_files:
        rescored[Path(name).parent].update(model for model in scored if _of_model(name, [model]))
    files = {}
    for name, digest in kept.files.items():
        folder = Path(name).parent
        if name.endswith(_TO_FILE):  # it is of the page that is now replaced
            continue
        if folder not in outdated and not _of_model(name, rescored[folder]):
            files[name] = digest
    return Ledger(files=files, models=kept.models)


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
    known = _all_files(before)
    wanted = _all_files(after)
    on_disk = {name: digest_of(output_dir / name) for name in known | wanted}
    removed = known.keys() - wanted.keys()
    written = [name for name in wanted if (staged / name).exists()]
    new = [name for name in written if on_disk[name] != wanted[name]]
    old = [name for name in (*new, *removed) if on_disk[name]]
    ledgers = [f"{LEDGERS}/{owner}.json" for owner in after]
    for name, ledger in zip(ledgers, after.values(), strict=True):
        write_bytes(ledger.model_dump_json(by_alias=True, indent=1).encode(), staged / name)
    is_edited = (output_dir / TABLE).exists() and not is_as_written(output_dir)
    stage_all_scores(staged, output_dir, written=written, removed=removed)
    shared = [*shared, SIDECAR, TABLE]
    _check(staged, output_dir, [*shared, *ledgers, *new], old, known)

    edited = sorted(name for name in old if on_disk[name] != known[name])
    if is_edited:
        edited.append(TABLE)
    archive = _archive(staged, output_dir, sorted({*edited, *_precious(old, wanted)}))
    _make_archives_private(output_dir)

    for name in filter(None, (*shared, archive, marker)):
        (staged / name).replace(output_dir / name)
    for name in sorted(old, key=_lateness, reverse=True):
        (output_dir / name).unlink()
    for name in (*ledgers, *sorted(new, key=_lateness)):
        (staged / name).replace(output_dir / name)
    for folder in {Path(name).parent for name in old if "/" in name}:
        remove_empty_folders(output_dir, folder)
    if marker:
        (output_dir / marker).unlink()

    notes = []
    if archive:
        notes.append(f"Earlier results that no longer hold are now in {output_dir / archive}")
    if edited:
        notes.append(f"So are these, which had been edited: {listing(edited)}")
    return notes


def _all_files(ledgers: Mapping[str, Ledger]) -> dict[str, str]:
    return {name: digest for ledger in ledgers.values() for name, digest in ledger.files.items()}


def _precious(old: list[str], wanted: Collection[str]) -> list[str]:
    """The old files that nothing replaces, and any model with the account of its run."""
    precious = [name for name in old if name not in wanted or name.endswith("_model.zip")]
    precious = [name for name in precious if not name.endswith(_TO_FILE)]
    if any(name.endswith("_model.zip") for name in precious):
        precious += [name for name in old if name in _ACCOUNT_OF_A_RUN]
    return precious


def _make_archives_private(output_dir: Path) -> None:
    """A folder that 0.1.0 or 0.2.0 has written has them among the logs."""
    for path in output_dir.glob("logs/superseded_*.zip"):
        (output_dir / PRIVATE).mkdir(parents=True, exist_ok=True)
        path.replace(output_dir / PRIVATE / path.name)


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
    (staged / PRIVATE).mkdir(parents=True, exist_ok=True)
    (output_dir / PRIVATE).mkdir(parents=True, exist_ok=True)
    target = f"{PRIVATE}/superseded_{time.strftime('%Y%m%dT%H%M%S')}_{os.urandom(3).hex()}.zip"
    with zipfile.ZipFile(
        staged / target, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as archive:
        for name in names:
            archive.write(output_dir / name, name)
    return target


def remove_empty_folders(root: Path, folder: Path) -> None:
    """`folder`, which is relative to `root`, and then each of its parents."""
    for path in (folder, *folder.parents):
        if path.parts:
            with suppress(OSError):  # not empty, or not there
                (root / path).rmdir()
