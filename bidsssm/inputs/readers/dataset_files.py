"""The images and curves of a dataset's derivatives, each with the sidecar that applies to it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from bidsssm.inputs.files import read_sidecars, with_ending
from bidsssm.inputs.readers.bids_index import BidsFile, BidsIndex
from bidsssm.inputs.readers.dataset_roots import generator
from bidsssm.inputs.scan_table import ScanFile
from bidsssm.outputs.writer import DESCRIPTION

# What pipelines drop from the raw scan's sidecar, and the entities that tell raw scans apart.
_FROM_RAW = (
    "TracerName",
    "InjectionStart",
    "InstitutionName",
    "Manufacturer",
    "ManufacturersModelName",
    "ReconMethodName",
)
_OF_A_RAW_SCAN = ("session", "task", "tracer", "acquisition", "reconstruction", "run")


@dataclass
class DatasetFiles:
    raw: Path
    roots: Mapping[str, Path]
    indexes: Mapping[Path, BidsIndex]  # of the raw dataset and of each root
    _sidecars: dict[Path, dict[str, Any]] = field(default_factory=dict)

    def all(self) -> list[ScanFile]:
        files = []
        for name, root in self.roots.items():
            index = self.indexes[root]
            pipeline = generator(root)
            files += [
                ScanFile(
                    key=file.key,
                    image=file.path,
                    path=file.path,
                    name=file.path.name,
                    uri=f"bids:{name}:{file.path.relative_to(root).as_posix()}",
                    entities=file.entities,
                    pipeline=pipeline,
                    read_sidecar=partial(self._sidecar, file),
                    find_name_tables=partial(index.inherited, file.path, ".tsv"),
                )
                for file in index.files(name)
            ]
        return sorted(files, key=lambda file: file.path)

    def _sidecar(self, file: BidsFile) -> dict[str, Any]:
        """With what it inherits, and with what its pipeline dropped of the raw scan's."""
        if file.path not in self._sidecars:
            sidecar = read_sidecars(self.indexes[file.root].inherited(file.path))
            self._sidecars[file.path] = self._of_the_raw_scan(file, sidecar) | sidecar
        return self._sidecars[file.path]

    def _of_the_raw_scan(self, file: BidsFile, sidecar: dict[str, Any]) -> dict[str, Any]:
        runs = sorted(self._raw_scans(file, sidecar), key=_run_number)
        if not runs:
            return {}
        first, *others = map(self._sidecar, runs)
        agreed = {
            key: first[key]
            for key in _FROM_RAW
            if key in first and all(other.get(key) == first[key] for other in others)
        }
        # Runs that were joined into one series keep the first one's clock.
        if _are_runs_of_one_scan(runs) and "InjectionStart" in first:
            agreed["InjectionStart"] = first["InjectionStart"]
        return agreed

    def _raw_scans(self, file: BidsFile, sidecar: dict[str, Any]) -> list[BidsFile]:
        """The raw scan in its `Sources`, or else those that have its entities."""
        if file.root == self.raw or file.entities["suffix"] not in ("pet", "tacs"):
            return []
        folder = self.raw.joinpath(*file.key, "pet")
        # The sidecars alone will do, as in a DataLad clone whose images are not fetched.
        paths = sorted({with_ending(path, ".nii.gz") for path in folder.glob("sub-*_pet.*")})
        scans = [BidsFile(path, self.raw, self.indexes[self.raw].entities(path)) for path in paths]
        sources = sidecar.get("Sources") or []
        uris = sources if isinstance(sources, list) else [sources]
        names = {with_ending(Path(str(uri).rpartition(":")[2]), ".nii.gz").name for uri in uris}
        if named := [scan for scan in scans if scan.path.name in names]:
            return named
        wanted = {name: file.entities[name] for name in _OF_A_RAW_SCAN if name in file.entities}
        return [scan for scan in scans if wanted.items() <= scan.entities.items()]


def _run_number(scan: BidsFile) -> int:
    run = scan.entities.get("run", "")
    return int(run) if run.isdecimal() else 0


def _are_runs_of_one_scan(scans: list[BidsFile]) -> bool:
    kinds = {frozenset((scan.entities | {"run": ""}).items()) for scan in scans}
    return len(kinds) == 1


def files_in_datasets(paths: Iterable[Path]) -> dict[Path, ScanFile]:
    """Those of the paths that lie in a dataset, with the sidecars that they inherit there."""
    by_root = defaultdict(list)
    for path in paths:
        person = path.name.partition("_")[0]
        for folder in path.absolute().parents[:3]:
            if folder.name == person and (folder.parent / DESCRIPTION).is_file():
                by_root[folder.parent].append(path)
    files = {}
    for root, inside in by_root.items():
        real_root = root.resolve()
        raw = real_root.parents[1] if real_root.parent.name == "derivatives" else real_root
        people = sorted({path.name.partition("_")[0] for path in inside})
        indexes = {folder: BidsIndex(folder, people) for folder in (real_root, raw)}
        indexed = {file.path: file for file in DatasetFiles(raw, {"": real_root}, indexes).all()}
        for path in inside:
            if file := indexed.get(real_root / path.absolute().relative_to(root)):
                files[path] = file
    return files
