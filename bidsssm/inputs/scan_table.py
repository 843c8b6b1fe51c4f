"""The table of scans: all that is known of the inputs, by each scan's key.

A key is a participant and a session. Every reader builds a `ScanTable`, and derivation and scoring
see nothing else. Images and FreeSurfer's folders are large, so they are read when they are needed.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from bidsssm.core.errors import ExitCode, Problems, suggestion
from bidsssm.images.nifti import ImageFile
from bidsssm.inputs.freesurfer.subject_measures import Measure, Measures
from bidsssm.inputs.identifiers import Key, loose_form, without_prefix
from bidsssm.inputs.scan_dates import Entities, read_timeline
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.timeline import Timeline


@dataclass(frozen=True, eq=False, kw_only=True)
class ScanFile:
    """An image or a table of time-activity curves, and what is known of its acquisition."""

    key: Key
    image: ImageFile
    path: Path  # as an error message names it
    name: str  # as the outputs name it, which must not say who the person is
    uri: str  # as the outputs' sidecars refer to it
    entities: dict[str, str]  # of BIDS, with the suffix and any datatype
    has_bids_name: bool = True  # if not, an entity that is absent is unknown
    pipeline: str = ""  # the program that made it, in lower case
    read_sidecar: Callable[[], dict[str, Any]] = dict
    find_name_tables: Callable[[], list[Path]] = list  # of its regions, the nearest last

    @cached_property
    def sidecar(self) -> dict[str, Any]:
        return self.read_sidecar()


class FreeSurferSet(NamedTuple):
    """One kind of FreeSurfer's measures, from the subjects' folders unless `tables` are named."""

    measure: Measure
    parcellation: str
    tables: tuple[str, ...]


@dataclass(frozen=True)
class Chosen:
    """The participants and sessions that the user asked for. None stands for all."""

    participants: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()

    @classmethod
    def of_labels(cls, participants: Iterable[str], sessions: Iterable[str] = ()) -> Self:
        """As users type them, with or without `sub-` and `ses-`."""
        return cls(
            tuple(sorted({f"sub-{without_prefix('sub', label)}" for label in participants})),
            tuple(sorted({f"ses-{without_prefix('ses', label)}" for label in sessions})),
        )

    def __contains__(self, key: Key) -> bool:
        person, session = key
        if self.participants and person not in self.participants:
            return False
        return not self.sessions or not session or session in self.sessions


@dataclass(frozen=True, kw_only=True)
class ScanTable:
    name: str  # of the dataset, by which reports refer to its controls
    origin: str  # where it was read from, for messages
    facts: Facts
    files: Sequence[ScanFile] = ()
    # Tables of measures, by the name that a study or a model has for each.
    measures: Mapping[str, KeyedTable] = field(default_factory=dict)
    freesurfer: Mapping[FreeSurferSet, Mapping[Key, Callable[[], Measures]]] = field(
        default_factory=dict
    )
    # For each session, the time of each raw scan by its file's name, as it is written.
    acquisition_times: Mapping[Key, Mapping[str, str]] = field(default_factory=dict)
    session_order: tuple[str, ...] = ()
    chosen: Chosen = Chosen()
    warnings: tuple[str, ...] = ()  # of what the reader has met
    # Of all the inputs, chosen or not. They show what a mistyped label may have meant.
    every_participant: frozenset[str] = frozenset()
    every_session: frozenset[str] = frozenset()

    def timeline(self, keys: Sequence[Key], entities: Entities) -> Timeline:
        read = read_timeline(self.facts, self.acquisition_times, keys, entities, self.session_order)
        passed_over = {session for session in self.every_session if session}
        passed_over -= set(self.chosen.sessions or self.every_session)
        return replace(read, passed_over=frozenset(passed_over))

    def label_advice(self, person: str) -> str | None:
        """The labels that exist, nearest first, for one that selects nobody."""
        everyone = sorted(self.every_participant)
        near = [name for name in everyone if loose_form(name) == loose_form(person)] or everyone
        labels = [name.removeprefix("sub-") for name in near if name != person]
        return suggestion(person.removeprefix("sub-"), labels) if labels else None

    def check_chosen(self, people: set[str]) -> None:
        """A label that selects none of these `people` is a typo, even if the others are right."""
        problems = Problems()
        cause = "has nothing to be analysed"
        for person in sorted(set(self.chosen.participants) - people):
            remedy = self.label_advice(person) or "Check the label and the selection."
            problems.add(person, cause, remedy, ExitCode.NOTHING_SELECTED)
        unseen = sorted(set(self.chosen.sessions) - self.every_session)
        # A job for a few people gets the whole study's sessions, and they need not have them all.
        if not self.chosen.participants or len(unseen) == len(self.chosen.sessions):
            labels = sorted(name.removeprefix("ses-") for name in self.every_session if name)
            for session in unseen:
                remedy = "These data have no sessions."
                if labels:
                    remedy = suggestion(session.removeprefix("ses-"), labels)
                problems.add(session, cause, remedy, ExitCode.NOTHING_SELECTED)
        problems.raise_any()
