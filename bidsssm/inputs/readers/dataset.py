"""A BIDS dataset and its derivatives as a table of scans."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bidsssm.core.errors import InputError, Problems, listing
from bidsssm.inputs.files import read_json
from bidsssm.inputs.freesurfer.stats import read_subject
from bidsssm.inputs.freesurfer.subject_measures import Measures
from bidsssm.inputs.freesurfer.subjects import find_subjects, visit_names
from bidsssm.inputs.freesurfer.tables import read_stats_tables
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.readers.bids_index import BidsIndex
from bidsssm.inputs.readers.dataset_facts import acquisition_times, load_facts
from bidsssm.inputs.readers.dataset_files import DatasetFiles
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.scan_table import Chosen, FreeSurferSet, ScanTable
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.keyed import KeyedTable

_TABLE_ENDINGS = ("tsv", "csv", "xlsx", "txt")
Subjects = dict[Key, Callable[[], Measures]]


@dataclass(frozen=True)
class Dataset:
    """Where the inputs are. `find_roots` gives the `roots`."""

    folder: Path
    roots: dict[str, Path]  # the datasets that hold the scans, by name
    are_roots_named: bool = False  # with --derivatives
    tables: tuple[Path, ...] = ()  # beside the dataset's own


def read_dataset(
    dataset: Dataset, needs: Needs, chosen: Chosen, session_order: tuple[str, ...] = ()
) -> ScanTable:
    roots = list(dict.fromkeys([*dataset.roots.values(), dataset.folder]))
    indexes = {root: BidsIndex(root, chosen.participants) for root in roots}
    files = DatasetFiles(dataset.folder, dataset.roots, indexes).all() if needs.files else []
    freesurfer: dict[FreeSurferSet, Subjects] = {}
    visits: dict[str, Key] = {}
    for wanted in dict.fromkeys(needs.freesurfer):
        freesurfer[wanted], subject_names = _freesurfer(dataset, wanted)
        visits |= visit_names(subject_names)
    subjects = [key for of_set in freesurfer.values() for key in of_set]
    facts, measures = _tables(dataset, needs, indexes, chosen, visits, subjects)
    tables = [*facts.tables, *measures.values()]
    every_key = [*(file.key for file in files), *subjects, *(k for t in tables for k in t.keys)]
    description = read_json(dataset.folder / "dataset_description.json")
    return ScanTable(
        name=str(description.get("Name") or "this site"),
        origin=listing(dataset.roots.values()),
        facts=facts,
        files=[file for file in files if file.key in chosen],
        measures=measures,
        freesurfer={
            wanted: {key: read for key, read in of_set.items() if key in chosen}
            for wanted, of_set in freesurfer.items()
        },
        acquisition_times=acquisition_times(roots, chosen),
        session_order=session_order,
        chosen=chosen,
        every_participant=frozenset(
            folder.name for root in dataset.roots.values() for folder in root.glob("sub-*/")
        ),
        every_session=frozenset(session for _, session in every_key),
    )


def _located(dataset: Dataset, names: Sequence[str]) -> dict[str, Path]:
    """The tables of these paths or stems. A stem that no table has is left out."""
    nearby = [
        path
        for folder in (dataset.folder / "phenotype", dataset.folder)
        for ending in _TABLE_ENDINGS
        for path in sorted(folder.glob(f"*.{ending}"))
    ]
    by_name = {path.stem: path for path in reversed([*dataset.tables, *nearby])}
    by_name |= {name: Path(name) for name in names if Path(name).is_absolute()}
    return {name: by_name[name] for name in names if name in by_name}


def _freesurfer(dataset: Dataset, wanted: FreeSurferSet) -> tuple[Subjects, list[str]]:
    """From `*stats2table` output if any is given, else from the subjects' folders.

    Also gives FreeSurfer's own names for the subjects.
    """
    if paths := list(_located(dataset, wanted.tables).values()):
        rows = read_stats_tables(paths, wanted.measure, wanted.parcellation)
        subjects: Subjects = {key: partial(rows.__getitem__, key) for key in rows}
        return subjects, [measures.subject for measures in rows.values()]
    folders = find_subjects(list(dataset.roots.values())) if dataset.are_roots_named else {}
    if not folders:
        folders = find_subjects(list(dict.fromkeys([dataset.folder, *dataset.roots.values()])))
    subjects = {
        key: partial(read_subject, folder, wanted.measure, wanted.parcellation)
        for key, folder in folders.items()
    }
    return subjects, [folder.name for folder in folders.values()]


def _tables(
    dataset: Dataset,
    needs: Needs,
    indexes: Mapping[Path, BidsIndex],
    chosen: Chosen,
    visits: Mapping[str, Key],
    subjects: list[Key],
) -> tuple[Facts, dict[str, KeyedTable]]:
    """The facts, and the tables of measures. Each may show which column of the other has the
    identifiers, so the facts are read again if the measures bring new people."""
    roots = [dataset.folder]
    if not (dataset.folder / "participants.tsv").exists():
        roots += dataset.roots.values()
    stats_names = [name for wanted in needs.freesurfer for name in wanted.tables]
    of_freesurfer = {path.resolve() for path in _located(dataset, stats_names).values()}
    load = partial(
        load_facts,
        [indexes[root] for root in dict.fromkeys(roots)],
        [path for path in dataset.tables if path.resolve() not in of_freesurfer],
        chosen.participants or None,
        visits,
    )
    people = {person for person, _ in subjects}
    paths = _located(dataset, needs.tables)
    if not paths:
        return load(people), {}
    facts = None
    listed: set[str] = set()
    with suppress(InputError):
        facts = load(people)
        listed = {person for person, _ in facts.keys(())}
    measures = {}
    problems = Problems()
    for name, path in paths.items():
        with problems.collect():
            measures[name] = KeyedTable(path, visits=visits, known=listed)
    problems.raise_any()
    measured = [table.participants for table in measures.values()]
    if facts is None or not all(map(facts.all_name_some_of, measured)):
        facts = load(people.union(*measured))
    return facts, measures
