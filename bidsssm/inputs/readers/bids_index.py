"""What pybids finds in one dataset: its files, their entities, and the sidecars they inherit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from bidsssm.core.errors import refusal
from bidsssm.inputs.files import ENDINGS, with_ending, written_entities
from bidsssm.inputs.identifiers import Key

_HIDDEN = re.compile(r"/\.|/figures(/|$)")


@dataclass(frozen=True)
class BidsFile:
    path: Path
    root: Path
    entities: dict[str, str]  # with suffix, datatype and dataset

    @property
    def key(self) -> Key:
        session = self.entities.get("session")
        return f"sub-{self.entities['subject']}", f"ses-{session}" if session else ""


@dataclass
class BidsIndex:
    """pybids is slow to import and to index, so each part waits until it is needed."""

    root: Path
    participants: Sequence[str] = ()

    def files(self, dataset: str) -> list[BidsFile]:
        """The images and tables of the chosen participants."""
        files = []
        for path in self._paths:
            entities = self.entities(path) | {"dataset": dataset}
            if path.suffix != ".json" and "subject" in entities and path.parent != self.root:
                files.append(_checked(BidsFile(path, self.root, entities)))
        return files

    def entities(self, path: Path) -> dict[str, str]:
        from bids.layout import parse_file_entities

        parsed = parse_file_entities(f"/{path.relative_to(self.root)}", self._known_entities)
        kind = {name: parsed[name] for name in ("suffix", "datatype") if name in parsed}
        # pybids drops the entities that it does not know, such as suvr-, and they matter most.
        return kind | written_entities(path.name)

    def inherited(self, path: Path, ending: str = ".json") -> list[Path]:
        """The sidecars that apply to a file, from the most general to the one beside it."""
        beside = with_ending(path, ending)
        sidecars = []
        if (shared := self._shared_sidecars) is not None:
            entities = self.entities(path)
            nearest = shared.get_nearest(
                path, all_=True, extension=ending, suffix=entities["suffix"]
            )
            sidecars = [
                sidecar
                for sidecar in map(Path, reversed(nearest))
                if self.entities(sidecar).items() <= entities.items() and sidecar != beside
            ]
        if beside.exists() or beside.is_symlink():
            sidecars.append(beside)
        return sidecars

    @cached_property
    def _known_entities(self) -> list[Any]:
        from bids.layout import Config

        return list(Config.load("bids").entities.values())

    @cached_property
    def _paths(self) -> list[Path]:
        names = self._layout().get(return_type="filename")
        return [Path(name) for name in names if re.search(rf"(^|[/_])[^\W_]+{ENDINGS}", name)]

    @cached_property
    def _shared_sidecars(self) -> Any:
        """An index of the sidecars that belong to no single file.

        In an index of everything, pybids hands a file its neighbour's sidecar.
        """
        of_single_files = {
            with_ending(path, ending)
            for path in self._paths
            for ending in (".json", ".tsv")
            if path.suffix not in (".json", ending) and path.parent != self.root
        }
        shared = [
            re.escape(path.name)
            for path in set(self._paths) - of_single_files
            if path.name.endswith((".json", "dseg.tsv"))
            and path.name not in ("dataset_description.json", "participants.json")
        ]
        others = re.compile(rf"/(?!({'|'.join(shared)})$)[^/]*\.[^/]*$")
        return self._layout(others) if shared else None

    def _layout(self, *ignored: re.Pattern[str]) -> Any:
        from bids.layout import BIDSLayout, BIDSLayoutIndexer

        chosen = "|".join(map(re.escape, self.participants)) or "sub-[^/]+"
        others = re.compile(rf"^/(?!({chosen})(/|$)|[^/]+\.(json|tsv)$).")
        indexer = BIDSLayoutIndexer(
            validate=False, index_metadata=False, ignore=[others, _HIDDEN, *ignored]
        )
        return BIDSLayout(self.root, validate=False, config=["bids"], indexer=indexer)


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
