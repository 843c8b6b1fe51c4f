"""Joining a freshly imported dataset with an existing one."""

import re
from pathlib import Path

import pandas as pd

from bidsssm.core.cohort import SEX_HEADERS
from bidsssm.core.errors import Problems, listing, refusal
from bidsssm.core.features import known_range
from bidsssm.inputs.dates import in_one_form
from bidsssm.inputs.families import FAMILY_HEADERS
from bidsssm.inputs.features.tracers import tracer_key
from bidsssm.inputs.files import read_json
from bidsssm.inputs.identifiers import loose_form
from bidsssm.inputs.identity import StatedPerson, check_identities
from bidsssm.inputs.scan_dates import is_date_column, read_timeline
from bidsssm.inputs.tables.facts import SITE_HEADERS, Facts
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import label_key, read_table
from bidsssm.outputs.writer import write_json, write_tsv

_EARLIER = "ses-baseline"  # of a scan that had no session until a second one came
_CODES_OF_A_GROUP = {0.0, 1.0, 2.0}
_PEOPLE = "participants.tsv"
_SOURCES = "sourcedata/imported.tsv"


def _cells(path: Path, key: str) -> pd.DataFrame:
    """A table's text, with None for what is missing. Two tables' dates must come to one form."""
    if not path.exists():
        return pd.DataFrame(index=pd.Index([], name=key))
    table = read_table(path, header_has=[key])
    frame = pd.DataFrame({name: table.cells(name) for name in table.columns}, dtype=object)
    for name in filter(is_date_column, table.columns):
        frame[name] = in_one_form(table.cells(name))
    return frame.mask(frame.isin(["", "n/a"])).set_index(table.find(key)).rename_axis(key)


def _spelt_alike(new: pd.DataFrame, *old: pd.DataFrame) -> pd.DataFrame:
    known = {header_key(name): name for frame in old for name in frame.columns}
    return new.rename(columns=lambda name: known.get(header_key(name), name))


def _sessions(root: Path, person: str) -> list[str]:
    return sorted(folder.name for folder in (root / person).glob("ses-*/"))


def joined_with(new: Path, target: Path) -> dict[Path, Path]:
    """Give `new` the tables of both datasets. Gives the files of `target` that must move."""
    moves = _earlier_scans(new, target)
    moved = {path.relative_to(target).parts[0] for path in moves}
    _merge_facts(new, target, moved)
    _merge_sources(new, target, moved)
    for path in [*new.glob("participants.json"), *new.glob("sub-*/*_sessions.json")]:
        write_json(read_json(path) | read_json(target / path.relative_to(new)), path)
    for name in ("README", ".bidsignore", "dataset_description.json"):
        (new / name).unlink()
    return moves


def check_visits(root: Path) -> None:
    """Refuse sessions that cannot be one person's, in the tables that an import has written."""
    tables = [
        KeyedTable(path, owner=(path.parent.name, ""))
        for path in sorted(root.glob("sub-*/sub-*_sessions.tsv"))
    ]
    facts = Facts(tables)
    keys = facts.keys()
    stated = {name: facts.text(name, keys) for name in ("age", *SEX_HEADERS) if facts.holds(name)}
    visits = [
        StatedPerson.of(key, {name: cells[row] for name, cells in stated.items()})
        for row, key in enumerate(keys)
    ]
    remedy = "Give each person their own identifier, or correct the sex, age or date in the table."
    check_identities(visits, read_timeline(facts, {}, keys, {}, ()), remedy)


def _earlier_scans(new: Path, target: Path) -> dict[Path, Path]:
    """Refuse a scan that is there already. Gives the files that must move into a first session."""
    problems = Problems()
    moves: dict[Path, Path] = {}
    people = {loose_form(folder.name): folder.name for folder in target.glob("sub-*/")}
    for person in sorted(folder.name for folder in new.glob("sub-*/")):
        known = people.get(loose_form(person))
        if known is None:
            continue
        earlier = _sessions(target, known)
        later = _sessions(new, person)
        if known != person:
            remedy = "Spell it so, or let a letter differ if it is someone else."
            problems.add(person, f"is spelt {known} in {target}", remedy)
        elif earlier:
            _check_sessions(person, earlier, later, target, problems)
        elif later:
            if _EARLIER in later:
                cause = f"has an earlier scan, which becomes {_EARLIER}"
                problems.add(person, cause, "Give the new one another label.")
            moves |= _into_first_session(target, person)
        for path in (new / person).rglob("*.nii.gz"):
            place = target / path.relative_to(new)
            if _is_taken(place):
                remedy = "Give a new visit a new session label; an import never overwrites."
                problems.add(place.parent, "already holds this scan", remedy)
    problems.raise_any()
    return moves


def _check_sessions(
    person: str, earlier: list[str], later: list[str], target: Path, problems: Problems
) -> None:
    """Someone who has sessions needs one for each new scan, and one spelling for each."""
    cause = f"has the sessions {listing(earlier)} in {target}"
    forms = set(map(loose_form, earlier))
    respelt = [label for label in later if label not in earlier and loose_form(label) in forms]
    if not later:
        problems.add(person, cause, "Give the new scan a session column.")
    elif respelt:
        remedy = "Spell a session as it is there, or give a new label."
        problems.add(person, f"{cause}, beside {listing(respelt)}", remedy)


def _into_first_session(target: Path, person: str) -> dict[Path, Path]:
    """Where each file of a person without sessions goes."""
    moves = {}
    for path in (target / person).glob(f"*/{person}_*"):
        name = path.name.replace(person, f"{person}_{_EARLIER}", 1)
        moves[path] = target / person / _EARLIER / path.parent.name / name
    return moves


def _is_taken(place: Path) -> bool:
    """Whether this file is there, or a PET scan that may be of the same tracer."""
    if place.exists():
        return True
    tracers = {_tracer_in_name(path) for path in place.parent.glob("*.nii*")}
    if place.parent.name != "pet" or not tracers:
        return False
    tracer = _tracer_in_name(place)
    return not tracer or tracer in tracers or "" in tracers


def _tracer_in_name(path: Path) -> str:
    return tracer_key("".join(re.findall("_trc-([^_]+)", path.name)))


def _may_change(column: pd.Series, added: pd.DataFrame) -> bool:
    """Whether an earlier visit's fact, which the new table does not give, may no longer hold."""
    name = str(column.name)
    if header_key(name) in (*SEX_HEADERS, *FAMILY_HEADERS):
        return False
    numbers = {key for key in map(label_key, column.dropna()) if isinstance(key, float)}
    is_measured = bool(numbers - _CODES_OF_A_GROUP or known_range(name))
    is_of_a_visit = is_date_column(name) or header_key(name) in SITE_HEADERS
    return is_measured or is_of_a_visit or name in added


def _merge_facts(new: Path, target: Path, moved: set[str]) -> None:
    """Write the joined tables into `new`. A fact that differs between a person's visits goes into
    their table of sessions."""
    before = _cells(target / _PEOPLE, "participant_id")
    added = _spelt_alike(_cells(new / _PEOPLE, "participant_id"), before)
    columns = list(dict.fromkeys([*before, *added]))
    people = before.combine_first(added).reindex(columns=columns).astype(object)
    for person in added.index:
        table = Path(person, f"{person}_sessions.tsv")
        earlier = _cells(target / table, "session_id")
        folders = [_EARLIER] if person in moved else _sessions(target, person)
        earlier = earlier.reindex(earlier.index.union(folders))
        later = _spelt_alike(_cells(new / table, "session_id"), earlier, before)
        old_facts = before.loc[person].dropna() if person in before.index else pd.Series()
        new_facts = _spelt_alike(added.loc[[person]], earlier).iloc[0].dropna()
        differing = _differing(old_facts, new_facts)
        if differing and later.index.empty:
            cause = f"has another {listing(differing)} in {target / _PEOPLE}"
            raise refusal(person, cause, "Make them agree, or give the scan a session.")

        by_session = {*differing, *earlier, *later}
        if len(later.index):
            not_given = [name for name in old_facts.index if name not in new_facts]
            by_session |= {name for name in not_given if _may_change(before[name], added)}
        if len(earlier.index) and len(later.index):  # what is new need not hold for earlier visits
            by_session |= set(new_facts.index.difference(old_facts.index))
        for name in by_session.intersection(people):
            people.at[person, name] = None
        sessions = _joined_sessions(earlier, old_facts, later, new_facts, sorted(by_session))
        if len(sessions):
            write_tsv(sessions.reset_index(), new / table)
    write_tsv(people.rename_axis("participant_id").reset_index(), new / _PEOPLE)


def _differing(old_facts: pd.Series, new_facts: pd.Series) -> list[str]:
    shared = old_facts.index.intersection(new_facts.index)
    return [name for name in shared if label_key(old_facts[name]) != label_key(new_facts[name])]


def _joined_sessions(
    earlier: pd.DataFrame,
    old_facts: pd.Series,
    later: pd.DataFrame,
    new_facts: pd.Series,
    names: list[str],
) -> pd.DataFrame:
    """One person's sessions. Each import's facts of these `names` are put into its own rows."""
    for name in names:
        if name in old_facts and name in earlier:
            earlier[name] = earlier[name].fillna(old_facts[name])
        elif name in old_facts:
            earlier[name] = old_facts[name]
        if name in new_facts:
            later[name] = new_facts[name]
    return earlier.astype(object).combine_first(later.astype(object)).rename_axis("session_id")


def _merge_sources(new: Path, target: Path, moved: set[str]) -> None:
    """Write the joined table of original files, with the new names of the scans that move."""
    sources = _cells(target / _SOURCES, "filename").reset_index()
    for row, name in enumerate(sources["filename"]):
        person = name.partition("/")[0]
        if person in moved:
            renamed = re.sub(r"^([^/]+)/(\w+)/\1", rf"\1/{_EARLIER}/\2/\1_{_EARLIER}", name)
            sources.loc[row, ["filename", "session_id"]] = (renamed, _EARLIER)
    added = _cells(new / _SOURCES, "filename").reset_index()
    write_tsv(pd.concat([sources, added]), new / _SOURCES)
