"""What the command line asked for."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bidsssm.inputs.loose.import_settings import Stated


@dataclass(frozen=True)
class StudyFlags:
    """A study file, or the flags that stand for one."""

    file: Path | None = None
    name: str | None = None
    analysis: dict[str, Any] = field(default_factory=dict)  # by their keys in a study file
    features: dict[str, Any] = field(default_factory=dict)
    seed: int | None = None
    realign: bool = True
    norms: bool = False
    as_published: bool = False


@dataclass(frozen=True)
class DataFlags:
    """Where the data are, and which files of them."""

    bids_dir: Path
    derivatives: tuple[str, ...] = ()
    tables: tuple[Path, ...] = ()
    select: dict[str, str] = field(default_factory=dict)
    filter_file: Path | None = None
    validate: bool = True


@dataclass(frozen=True)
class PeopleFlags:
    participants: tuple[str, ...] = ()
    sessions: tuple[str, ...] = ()
    session_order: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


@dataclass(frozen=True)
class Resources:
    nprocs: int | None = None
    memory_gb: float | None = None
    work_dir: Path | None = None
    plugin_file: Path | None = None


@dataclass(frozen=True)
class Request:
    level: str
    command: str
    output_dir: Path
    data: DataFlags
    people: PeopleFlags
    study: StudyFlags
    resources: Resources
    models: tuple[Path, ...]
    dry_run: bool


@dataclass(frozen=True)
class Visit:
    """A scan or an export, with whatever the user has said of it."""

    path: Path
    person: str
    session: str
    facts: dict[str, str]


@dataclass(frozen=True)
class ClinicRequest:
    """That of `bidsssm-score`."""

    visits: list[Visit]
    stated: Stated
    models: tuple[Path, ...]
    output_dir: Path
    window: list[float] | None
    is_one_person: bool
    is_vouched_for: bool  # to be one person, whatever the DICOM headers say
    identifies: bool = False  # the patient, in the reports
    names_people: bool = False  # on the screen, which only a terminal may
    nprocs: int | None = None
