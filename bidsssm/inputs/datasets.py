"""Which datasets are the inputs, and what pybids finds in them."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from bidsssm.core.errors import ExitCode, refusal, suggestion
from bidsssm.inputs.files import BidsFile, BidsIndex, read_json, read_sidecars, with_ending
from bidsssm.inputs.identifiers import Key, loose_form
from bidsssm.inputs.scan_dates import Entities, read_timeline
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.timeline import Timeline
from bidsssm.model.file import PRIVATE

# What pipelines drop from the raw scan's sidecar, and the entities that tell raw scans apart.
_FROM_RAW = (
    *("TracerName", "InjectionStart", "Manufacturer", "ManufacturersModelName"),
    "ReconMethodName",
)
_OF_A_RAW_SCAN = ("session", "task", "tracer", "acquisition", "reconstruction", "run")
# It is there only while an import changes a dataset, or after one was killed in doing so.
IMPORT_JOURNAL = Path(".work/importing/journal.json")


def generator(root: Path) -> str:
    """The name of the program that made a dataset, in lower case."""
    description = read_json(root / "dataset_description.json")
    makers = description.get("GeneratedBy") or [description.get("PipelineDescription")]
    maker = makers[0] if isinstance(makers, list) else makers
    return str(maker.get("Name", "")).lower() if isinstance(maker, dict) else ""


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
    session_order: tuple[str, ...] = ()
    visits: dict[str, Key] = field(default_factory=dict)  # by the name that tables may use
    measured: set[str] = field(default_factory=set)  # the people in tables of measures
    _sidecars: dict[Path, dict[str, Any]] = field(default_factory=dict)
    _indexes: dict[Path, BidsIndex] = field(default_factory=dict)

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
        indexes = [self._index(root) for root in dict.fromkeys(roots)]
        return Facts.load(indexes, extra, self.participants or None, self.visits, self.measured)

    def timeline(self, keys: Sequence[Key], entities: Entities) -> Timeline:
        roots = dict.fromkeys([*self.roots.values(), self.bids_dir])
        return read_timeline(self.facts, roots, keys, entities, self.session_order)

    def learn_visits(self, visits: dict[str, Key]) -> None:
        """Tables may list a FreeSurfer time point by its own name, and not by its person's."""
        if visits.items() - self.visits.items():
            self.visits |= visits
            self.__dict__.pop("facts", None)

    def learn_people(self, people: Collection[str]) -> None:
        """Tables that name none of these people may do so in another of their columns."""
        self.measured |= set(people)
        if (facts := self.__dict__.get("facts")) and not facts.all_name_some_of(people):
            del self.__dict__["facts"]

    @cached_property
    def files(self) -> list[BidsFile]:
        found = (f for name, root in self.roots.items() for f in self._index(root).files(name))
        return sorted((f for f in found if self.selects(f.key)), key=lambda file: file.path)

    def inherited(self, file: BidsFile, ending: str) -> list[Path]:
        return self._index(file.root).inherited(file.path, ending)

    def sidecar(self, file: BidsFile) -> dict[str, Any]:
        """With what it inherits, and with what its pipeline dropped of the raw scan's."""
        if file.path not in self._sidecars:
            own = read_sidecars(self.inherited(file, ".json"))
            runs = sorted(self._raw_scans(file, own), key=_run_number)
            raw = [self.sidecar(run) for run in runs]
            agreed = {
                key: raw[0][key]
                for key in _FROM_RAW
                if raw and all(key in one and one[key] == raw[0][key] for one in raw)
            }
            # Runs that were joined into one series keep the first one's clock.
            if _are_runs_of_one_scan(runs) and "InjectionStart" in raw[0]:
                agreed["InjectionStart"] = raw[0]["InjectionStart"]
            self._sidecars[file.path] = agreed | own
        return self._sidecars[file.path]

    def _raw_scans(self, file: BidsFile, sidecar: dict[str, Any]) -> list[BidsFile]:
        """The raw scan in its `Sources`, or else those that have its entities."""
        if file.root == self.bids_dir or file.entities["suffix"] not in ("pet", "tacs"):
            return []
        index, folder = self._index(self.bids_dir), self.bids_dir.joinpath(*file.key, "pet")
        # The sidecars alone will do, as in a DataLad clone whose images are not fetched.
        paths = sorted({with_ending(path, ".nii.gz") for path in folder.glob("sub-*_pet.*")})
        sources = sidecar.get("Sources") or []
        uris = sources if isinstance(sources, list) else [sources]
        names = {with_ending(Path(str(uri).rpartition(":")[2]), ".nii.gz").name for uri in uris}
        named = [path for path in paths if path.name in names]
        scans = [BidsFile(path, self.bids_dir, index.entities(path)) for path in named or paths]
        wanted = {name: file.entities[name] for name in _OF_A_RAW_SCAN if name in file.entities}
        return [scan for scan in scans if named or wanted.items() <= scan.entities.items()]

    def _index(self, root: Path) -> BidsIndex:
        return self._indexes.setdefault(root, BidsIndex(root, self.participants))


def _run_number(scan: BidsFile) -> int:
    run = scan.entities.get("run", "")
    return int(run) if run.isdecimal() else 0


def _are_runs_of_one_scan(scans: list[BidsFile]) -> bool:
    kinds = {frozenset((scan.entities | {"run": ""}).items()) for scan in scans}
    return len(kinds) == 1


def _check_whole(root: Path) -> None:
    if os.access(root / IMPORT_JOURNAL, os.F_OK):
        cause = "holds only part of an import"
        raise refusal(root, cause, "Run the same bidsssm-import again, or wait for it to end.")


def find_roots(bids_dir: Path, given: Sequence[str], *, validate: bool) -> dict[str, Path]:
    """Input datasets by name. `given` has the `[NAME=]PATH` of --derivatives."""
    roots: dict[str, Path] = {}

    def add(root: Path, name: str = "") -> None:
        if not root.is_dir():
            raise refusal(
                root, "there is no such folder", "Check the path.", ExitCode.MISSING_INPUT
            )
        _check_whole(root)
        name = re.sub(r"[^\w.+-]", "", name or root.name) or "input"
        while name in roots:
            name += "+"
        if any(root.glob("subjects/sub-*")):  # Clinica's CAPS
            root = root / "subjects"
        if root not in roots.values():
            roots[name] = root
        # QSIRecon has a dataset for each reconstruction, and sMRIPrep adds a folder of its name.
        for nested in sorted([*root.glob("derivatives/qsirecon*/"), *root.glob("[fs]mriprep/")]):
            add(nested)

    if not bids_dir.is_dir():
        raise refusal(
            bids_dir, "there is no such folder", "Check BIDS_DIR.", ExitCode.MISSING_INPUT
        )
    _check_whole(bids_dir)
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
            _check_whole(root)
            is_begun = any((root / place / ".work").is_dir() for place in ("", PRIVATE))
            if generator(root) != "bidsssm" and not is_begun:
                add(root.resolve())

    def has_pet(root: Path) -> bool:
        return (
            any(root.glob("sub-*/pet/*.nii*"))
            or any(root.glob("sub-*/ses-*/pet/*.nii*"))
            or any(root.glob("sub-*/**/*_tacs.tsv"))
        )

    if not roots or (not given and has_pet(bids_dir) and not any(map(has_pet, roots.values()))):
        add(bids_dir)
    return roots
