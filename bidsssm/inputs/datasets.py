"""Which datasets are the inputs, and what files pybids finds in them."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from bidsssm.core.errors import ExitCode, refusal, suggestion
from bidsssm.core.features import long_names
from bidsssm.inputs.identifiers import Key, loose_form
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.text_files import read_text

_ENDINGS = r"\.(nii|nii\.gz|tsv)$"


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


def generator(root: Path) -> str:
    """The name of the program that made a dataset, in lower case."""
    description = read_json(root / "dataset_description.json")
    makers = description.get("GeneratedBy") or [description.get("PipelineDescription")]
    maker = makers[0] if isinstance(makers, list) else makers
    return str(maker.get("Name", "")).lower() if isinstance(maker, dict) else ""


@dataclass(frozen=True)
class BidsFile:
    path: Path
    root: Path
    entities: dict[str, str]  # with suffix, datatype and dataset

    @property
    def key(self) -> Key:
        session = self.entities.get("session")
        return f"sub-{self.entities['subject']}", f"ses-{session}" if session else ""

    @property
    def uri(self) -> str:
        return f"bids:{self.entities['dataset']}:{self.path.relative_to(self.root).as_posix()}"

    def beside(self, ending: str) -> Path:
        return self.path.with_name(re.sub(_ENDINGS, ending, self.path.name))


@dataclass
class Inputs:
    """The input datasets, seen through the choice of participants and sessions."""

    bids_dir: Path
    roots: dict[str, Path]
    participants: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    tables: tuple[Path, ...] = ()
    roots_named: bool = False  # with --derivatives
    measure_tables: frozenset[Path] = frozenset()  # the files of features, resolved
    stats_tables: frozenset[Path] = frozenset()  # FreeSurfer's own, which have no facts
    sessions_seen: set[str] = field(default_factory=set)
    sidecars: dict[Path, dict[str, Any]] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return str(read_json(self.bids_dir / "dataset_description.json").get("Name") or "this site")

    def selects(self, key: Key) -> bool:
        person, session = key
        self.sessions_seen.add(session)
        return (not self.participants or person in self.participants) and (
            not self.sessions or not session or session in self.sessions
        )

    def label_advice(self, person: str) -> str | None:
        """The labels that exist, nearest first, for one that selects nobody."""
        folders = sorted({p.name for root in self.roots.values() for p in root.glob("sub-*/")})
        near = [name for name in folders if loose_form(name) == loose_form(person)] or folders
        known = [name.removeprefix("sub-") for name in near if name != person]
        return suggestion(person.removeprefix("sub-"), known) if known else None

    @cached_property
    def facts(self) -> Facts:
        own = (self.bids_dir / "participants.tsv").exists()
        roots = [self.bids_dir, *(() if own else self.roots.values())]
        extra = [path for path in self.tables if path.resolve() not in self.stats_tables]
        return Facts.load(roots, extra, self.participants or None)

    @cached_property
    def files(self) -> list[BidsFile]:
        found = (file for name, root in self.roots.items() for file in self._index(name, root))
        return sorted((f for f in found if self.selects(f.key)), key=lambda file: file.path)

    def sidecar(self, file: BidsFile) -> dict[str, Any]:
        """The JSON of the same stem over inherited ones. pybids' lookup can return a neighbour's.

        PETPrep drops the tracer and the time of injection, so they come from the raw scan.
        """
        if file.path not in self.sidecars:
            own = _inherited(file) | read_json(file.beside(".json"))
            sources = own.get("Sources")
            raw = str(sources[0]) if isinstance(sources, list) and sources else ""
            if raw.startswith("bids:raw:sub-") and ".." not in raw:
                source = self.bids_dir / re.sub(_ENDINGS, ".json", raw.removeprefix("bids:raw:"))
                if source.suffix == ".json" and source.exists():
                    facts = read_json(source)
                    own = {key: facts.get(key) for key in ("TracerName", "InjectionStart")} | own
            self.sidecars[file.path] = own
        return self.sidecars[file.path]

    def _index(self, name: str, root: Path) -> list[BidsFile]:
        from bids.layout import BIDSLayout, BIDSLayoutIndexer  # slow, and tables do without it

        chosen = "|".join(map(re.escape, self.participants)) or "sub-[^/]+"
        ignore = [re.compile(rf"^/(?!({chosen})(/|$))."), re.compile(r"\.json$|/\.|/figures(/|$)")]
        indexer = BIDSLayoutIndexer(validate=False, index_metadata=False, ignore=ignore)
        layout = BIDSLayout(root, validate=False, config=["bids"], indexer=indexer)
        files = []
        for path in map(Path, layout.get(return_type="filename")):
            stem, endings = re.subn(_ENDINGS, "", path.name)
            *pairs, suffix = stem.split("_")
            # Read from the name, since pybids drops the entities that it does not know.
            entities = long_names(dict(pair.split("-", 1) for pair in pairs if "-" in pair))
            if endings and "subject" in entities:
                entities |= {"suffix": suffix, "dataset": name}
                if not path.parent.name.startswith(("sub-", "ses-")):
                    entities["datatype"] = path.parent.name
                files.append(_checked(BidsFile(path, root, entities)))
        return files


def _inherited(file: BidsFile) -> dict[str, Any]:
    """From the folders above. A sidecar in the file's own folder describes a neighbour."""
    *pairs, name = file.beside(".json").name.split("_")
    found: dict[str, Any] = {}
    for folder in reversed(file.path.relative_to(file.root).parents[1:]):
        for path in sorted((file.root / folder).glob(f"*{name}"), key=lambda p: len(p.name)):
            *own, last = path.name.split("_")
            if last == name and set(own) <= set(pairs):
                found |= read_json(path)
    return found


def _checked(file: BidsFile) -> BidsFile:
    person = file.path.relative_to(file.root).parts[0]
    labels = [file.entities.get(name, "0") for name in ("subject", "session", "space", "tracer")]
    if file.key[0] != person:
        cause = f"is named for {file.key[0]} but lies in the folder of {person}"
        raise refusal(file.path, cause, "Rename or move it.")
    if not all(re.fullmatch(r"[0-9a-zA-Z+]+", label) for label in labels):
        remedy = "Use only letters and digits in the labels of sub-, ses-, space- and trc-."
        raise refusal(file.path, "is not a BIDS name", remedy)
    return file


def find_roots(bids_dir: Path, given: Sequence[str], *, validate: bool) -> dict[str, Path]:
    """Input datasets by name. `given` has the `[NAME=]PATH` of --derivatives."""
    roots: dict[str, Path] = {}

    def add(root: Path, name: str = "") -> None:
        if not root.is_dir():
            raise refusal(
                root, "there is no such folder", "Check the path.", ExitCode.MISSING_INPUT
            )
        name = re.sub(r"[^\w.+-]", "", name or root.name) or "input"
        while name in roots:
            name += "+"
        if root not in roots.values():
            roots[name] = root
        # QSIRecon has a dataset for each reconstruction, and sMRIPrep adds a folder of its name.
        for nested in sorted([*root.glob("derivatives/qsirecon*/"), *root.glob("[fs]mriprep/")]):
            add(nested)

    if not bids_dir.is_dir():
        raise refusal(
            bids_dir, "there is no such folder", "Check BIDS_DIR.", ExitCode.MISSING_INPUT
        )
    description = read_json(bids_dir / "dataset_description.json")
    if validate and not description:
        remedy = (
            "Check BIDS_DIR. For loose images use bidsssm-import, or add --skip-bids-validation."
        )
        raise refusal(bids_dir, "has no dataset_description.json", remedy, ExitCode.MISSING_INPUT)
    for entry in given:
        named = re.fullmatch(r"([\w.+-]+)=(.+)", entry)
        add(Path(named[2] if named else entry).resolve(), named[1] if named else "")
    if not given and description.get("DatasetType") != "derivative":
        for root in sorted(bids_dir.glob("derivatives/[!.]*/")):
            if generator(root) != "bidsssm" and not (root / ".work").is_dir():
                add(root.resolve())
    if not roots:
        add(bids_dir)
    return roots
