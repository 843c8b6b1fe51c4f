"""The study and the dataset that a command line stands for."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from bidsssm.core.errors import ExitCode, refusal, require_file
from bidsssm.core.features import Entities, long_names
from bidsssm.inputs.files import read_json
from bidsssm.inputs.readers.dataset import Dataset, read_dataset
from bidsssm.inputs.readers.dataset_roots import find_roots
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.scan_table import Chosen, ScanTable
from bidsssm.methods.registry import METHOD_FOR_A_NUMBER, METHOD_FOR_CONTROLS, METHOD_FOR_GROUPS
from bidsssm.model.schema import FORMAT_VERSION
from bidsssm.outputs.naming import as_label
from bidsssm.outputs.writer import DESCRIPTION
from bidsssm.pipeline.study_file import Study, parse_study, read_toml, upgrade_notes
from bidsssm.workflow.request import DataFlags, Request, StudyFlags

_FLAG_FEATURES = "images"


def study_of(request: Request) -> Study:
    """With the flags that add to a study file, or overrule it."""
    if file := request.study.file:
        content = read_toml(file)
        where = str(file)
        folders = [file.parent, request.data.bids_dir]
    else:
        content = _study_of_flags(request.study)
        where = "The command line"
        folders = [Path()]
    if request.study.as_published:
        content["as_published"] = True
    written = parse_study(content, where, folders)
    study = parse_study(_with_flags(written.filled_in(), request), where, folders)
    return replace(study, upgrade_notes=upgrade_notes(content, written))


def _study_of_flags(flags: StudyFlags) -> dict[str, Any]:
    features = {"kind": "voxels", "select": {"suffix": "pet"}, **flags.features}
    content = {"features": {_FLAG_FEATURES: features}}
    if flags.norms:
        analysis = {"method": METHOD_FOR_CONTROLS, **flags.analysis}
        content["analyses"] = {flags.name or METHOD_FOR_CONTROLS: analysis}
    elif flags.analysis:
        outcome = flags.analysis.get("outcome")
        subject = outcome or "".join(flags.analysis.get("case", ()))
        name = flags.name or f"{as_label(subject)[:60]}RP"
        method = METHOD_FOR_A_NUMBER if outcome else METHOD_FOR_GROUPS
        content["analyses"] = {name: {"method": method, **flags.analysis}}
    return content


def _with_flags(content: dict[str, Any], request: Request) -> dict[str, Any]:
    content["format"] = FORMAT_VERSION
    for name, features in content["features"].items():
        if "select" in features and "file" not in features:
            if not request.study.realign:
                features["realign"] = False
            suffix = features["select"].get("suffix", "pet")
            features["select"] |= file_filter(request.data, name, suffix)
    people = request.people
    tables = [str(path.absolute()) for path in request.data.tables]
    for key, added in (("tables", tables), ("exclude", people.exclude)):
        content[key] = list(dict.fromkeys([*content[key], *added]))
    overruling = {
        "participants": people.participants,
        "sessions": people.sessions,
        "session_order": people.session_order,
    }
    content |= {key: list(labels) for key, labels in overruling.items() if labels}
    if request.study.seed is not None:
        content["seed"] = request.study.seed
    return content


def file_filter(flags: DataFlags, features: str, suffix: str) -> dict[str, str]:
    """Entities from --bids-filter-file, under the suffix or the features' name, and --select."""
    filters: dict[str, Any] = {}
    if flags.filter_file:
        require_file(flags.filter_file)
        filters = {key.lower(): entry for key, entry in read_json(flags.filter_file).items()}
    chosen: dict[str, str] = {}
    for key in (flags.select.get("suffix", suffix), features):
        entry = filters.get(key.lower(), {})
        if not isinstance(entry, dict):
            remedy = 'Write it as {"pet": {"tracer": "18FFDG"}}.'
            raise refusal(flags.filter_file, "is not a filter file", remedy, ExitCode.USAGE)
        chosen |= TypeAdapter(Entities).validate_python(entry)
    return chosen | long_names(flags.select)


def dataset_of(request: Request, study: Study | None) -> Dataset:
    flags = request.data
    roots = find_roots(flags.bids_dir, flags.derivatives, validate=flags.validate)
    return Dataset(
        flags.bids_dir,
        _distinctly_named(roots, request.output_dir),
        are_roots_named=bool(flags.derivatives),
        tables=tuple(map(Path, study.general.tables)) if study else flags.tables,
    )


def scans_of(request: Request, study: Study | None, dataset: Dataset, needs: Needs) -> ScanTable:
    people = study.general if study else request.people
    chosen = Chosen.of_labels(people.participants, people.sessions)
    return read_dataset(dataset, needs, chosen, people.session_order)


def _distinctly_named(roots: dict[str, Path], output_dir: Path) -> dict[str, Path]:
    """Earlier results name their sources by dataset, so a name must keep its meaning."""
    links = read_json(output_dir / DESCRIPTION).get("DatasetLinks", {})
    named: dict[str, Path] = {}
    for name, root in roots.items():
        while name in named or (output_dir / links.get(name, root)).resolve() != root:
            name += "+"
        named[name] = root
    return named


def participant_job_name(files: Sequence[Path | None], selection: object) -> str:
    """The same selection gets the same name, so that it resumes; other jobs get their own."""
    resolved = [path.resolve() for path in files if path]
    digest = hashlib.sha256(repr((resolved, selection)).encode())
    return f"participant-{digest.hexdigest()[:12]}"


def job_name_of(request: Request) -> str:
    data = request.data
    files = (data.bids_dir, *request.models, request.study.file, data.filter_file)
    people = request.people
    selection = (people.participants, people.sessions, data.select, data.derivatives)
    return participant_job_name(files, selection)
