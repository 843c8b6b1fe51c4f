"""The images and DataFrames that a caller of the API gives, seen as a dataset."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from bidsssm.core.errors import ExitCode, refusal, require_file
from bidsssm.images.nifti import LoadedImage
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.families import FAMILY_HEADERS
from bidsssm.inputs.features.compatibility import is_among
from bidsssm.inputs.features.table_source import serial_numbers
from bidsssm.inputs.files import BidsFile, BidsIndex, read_json, with_ending
from bidsssm.inputs.identifiers import PARTICIPANT_HEADERS, Key, loose_form
from bidsssm.inputs.tables.facts import SITE_HEADERS, Facts
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.layout import Layout, header_key
from bidsssm.inputs.tables.numerals import StoredNumber

_ENTITY_OF_A_SCAN = ("subject", "session", "dataset")


def keys_of(facts: pd.DataFrame | None, scans: list[Any] | pd.DataFrame) -> list[Key]:
    """Each scan's participant and session: from the facts, the measures or BIDS names, or else one
    each."""
    if facts is not None and len(facts) != len(scans):
        cause = f"has {len(facts)} rows for {len(scans)} scans"
        raise refusal("`facts`", cause, "Give one row for each, in their order.", ExitCode.USAGE)
    frames = [
        frame for frame in (facts, scans) if isinstance(frame, pd.DataFrame) and _identifier(frame)
    ]
    if not isinstance(scans, pd.DataFrame):
        paths = [Path(scan).name if isinstance(scan, str | os.PathLike) else "" for scan in scans]
        names = [
            found[0] for path in paths if (found := re.match(r"sub-[^_.]+(_ses-[^_.]+)?", path))
        ]
        frames += [pd.DataFrame({"participant_id": names})] if len(names) == len(scans) else []
    numbered = pd.DataFrame({"participant_id": [f"{n + 1:05}" for n in range(len(scans))]})
    table, *others = (_table("facts", frame) for frame in frames or [numbered])
    table.check()
    if not table.keys or not all(person for person, _ in table.keys):
        raise refusal(
            "The scans", "are none, or one has no identifier", "Give each one.", ExitCode.USAGE
        )
    for other in (
        others
        if isinstance(scans, pd.DataFrame)
        or set(others[0].participants if others else ()) == set(table.participants)
        else ()
    ):
        if [loose_form(key[0]) for key in other.keys] != [loose_form(key[0]) for key in table.keys]:
            cause = "lists the participants in another order than the scans do"
            raise refusal("`facts`", cause, "Sort the two alike.", ExitCode.USAGE)
    return table.keys


def _table(name: str, frame: pd.DataFrame, keys: Sequence[Key] = ()) -> KeyedTable:
    def text(value: Any) -> str:
        if pd.isna(value):
            return ""
        is_number = isinstance(value, int | float | np.number) and not isinstance(value, bool)
        return (
            StoredNumber(str(value).removesuffix(".0"))
            if is_number and np.isfinite(value)
            else str(value).strip()
        )

    if any(frame.index.names):
        frame = frame.reset_index()
    if keys:
        frame = frame.drop(columns=_identifier(frame))
        people, sessions = zip(*keys, strict=True)
        # A copy, since pandas warns of adding to a frame that was read column by column.
        frame = frame.copy().assign(participant_id=people, session_id=sessions)
    rows = [list(map(text, row)) for row in frame.itertuples(index=False)]
    layout = Layout(list(map(str, frame.columns)), list(range(len(rows))), rows, "")
    return KeyedTable(Path(name), layout=layout)


@dataclass
class GivenInputs(Inputs):
    given_files: list[BidsFile] = field(default_factory=list)
    given_tables: list[KeyedTable] = field(default_factory=list)
    stated: dict[str, Any] = field(default_factory=dict)  # as if in every sidecar
    assumed: dict[str, str] = field(default_factory=dict)  # unless a sidecar says otherwise

    @classmethod
    def of(
        cls,
        scans: Sequence[Any] | pd.DataFrame,
        facts: pd.DataFrame | None,
        *,
        keys: list[Key],
        entities: dict[str, str],
        stated: dict[str, Any],
    ) -> Self:
        """`entities` are those of each image, unless its own name says otherwise."""
        tables = [] if facts is None else [_table("facts", facts, keys)]
        if isinstance(scans, pd.DataFrame):
            return cls(Path(), {}, given_tables=[_table("measures", scans, keys), *tables])
        files = [_as_file(scan, key, entities) for scan, key in zip(scans, keys, strict=True)]
        return cls(Path(), {}, given_files=files, given_tables=tables, stated=stated)

    def measure_columns(self, roles: Iterable[object]) -> tuple[list[str], list[str]]:
        """The measures' columns that have no other role, and apart from them any serial numbers."""
        taken = {header_key(str(role)) for role in roles if role}
        taken.update(FAMILY_HEADERS, SITE_HEADERS)
        table = self.given_tables[0]
        free = [name for name in table.columns if header_key(name) not in taken]
        serial = serial_numbers([table], free)
        return [name for name in free if name not in serial], serial

    @property
    def name(self) -> str:
        return "this site"

    @cached_property
    def facts(self) -> Facts:
        return Facts(self.given_tables)

    @cached_property
    def files(self) -> list[BidsFile]:
        return self.given_files

    def sidecar(self, file: BidsFile) -> dict[str, Any]:
        own = read_json(with_ending(file.path, ".json")) if isinstance(file.given, Path) else {}
        return self.assumed | own | self.stated


def _as_file(scan: Any, key: Key, entities: dict[str, str]) -> BidsFile:
    person, session = (part.partition("-")[2] for part in key)
    own = {"subject": person, "dataset": "given"} | ({"session": session} if session else {})
    if not isinstance(scan, str | os.PathLike):
        name = f"the image of {' '.join(key).strip()}"
        return BidsFile(Path(name), Path(), entities | own, LoadedImage(name, scan))
    path = Path(scan).absolute()
    require_file(path)
    if path.name.startswith("sub-"):  # a BIDS name says all there is to say
        named = BidsIndex(path.parent).entities(path)
        named = {name: value for name, value in named.items() if name not in _ENTITY_OF_A_SCAN}
        if not is_among("space", named.get("space", entities["space"]), entities["space"]):
            cause = f"is in {named['space']} space by its name, and `space` is {entities['space']}"
            raise refusal(path, cause, "Give scans of one space.")
        stated = [name for name in ("space", "tracer") if entities.get(name, "*") != "*"]
        entities = {name: entities[name] for name in stated} | named
    elif read_json(with_ending(path, ".json")).get("TracerName"):
        entities = {name: value for name, value in entities.items() if name != "tracer"}
    return BidsFile(path, path.parent, entities | own, path)


def _identifier(frame: pd.DataFrame) -> list[str]:
    headers = set(map(header_key, PARTICIPANT_HEADERS))
    return [
        name
        for name in map(str, [*frame.index.names, *frame.columns])
        if header_key(name) in headers
    ]
