"""Which row of a caller's facts belongs to which scan: by key where both have one, else by order.

Order counts only where nothing contradicts it.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from bidsssm.core.errors import ExitCode, InputError, listing, refusal
from bidsssm.inputs.identifiers import Key, loose_form, match_ids
from bidsssm.inputs.tables.keyed import KeyedTable


class Pairing(NamedTuple):
    keys: list[Key]  # of the scans, in their order
    is_by_order: bool  # then the rows of the facts have the very same keys


def paired(
    scan_keys: Sequence[Key | None], fact_keys: Sequence[Key] | None, fact_rows: int | None
) -> Pairing:
    """A key is None where a scan has none. `fact_rows` is None if there are no facts at all."""
    named = [key for key in scan_keys if key]
    are_all_named = len(named) == len(scan_keys)
    if fact_keys is not None and _agree_in_order(scan_keys, fact_keys):
        return Pairing(list(map(_merged, scan_keys, fact_keys)), is_by_order=True)
    if fact_keys is not None and are_all_named:
        _check_same_people(named, fact_keys)
        return Pairing(named, is_by_order=False)
    if fact_rows not in (None, len(scan_keys)):
        cause = f"has {fact_rows} rows for {len(scan_keys)} scans"
        raise _mismatch(cause, "Give one row for each, in their order.")
    if fact_keys is not None:
        cause = "lists the participants in another order than the scans' names do"
        raise _mismatch(cause, "Sort the two alike, or name every scan.")
    numbered = [(f"sub-{number + 1:05}", "") for number in range(len(scan_keys))]
    return Pairing(named if are_all_named else numbered, is_by_order=True)


def _mismatch(cause: str, remedy: str) -> InputError:
    return refusal("`facts`", cause, remedy, ExitCode.USAGE)


def _agree_in_order(scan_keys: Sequence[Key | None], fact_keys: Sequence[Key]) -> bool:
    return len(scan_keys) == len(fact_keys) and all(map(_may_be_one, scan_keys, fact_keys))


def _may_be_one(of_scan: Key | None, of_facts: Key) -> bool:
    if of_scan is None:
        return True
    parts = zip(of_scan, of_facts, strict=True)
    return all(
        loose_form(first) == loose_form(second) for first, second in parts if first and second
    )


def _merged(of_scan: Key | None, of_facts: Key) -> Key:
    if of_scan is None:
        return of_facts
    return of_scan[0], of_scan[1] or of_facts[1]


def _check_same_people(scan_keys: Sequence[Key], fact_keys: Sequence[Key]) -> None:
    """The facts may list more people, or fewer. But a row for each scan must be of that scan."""
    listed_as = match_ids({p for p, _ in scan_keys}, {p for p, _ in fact_keys}, "`facts`")
    listed = {(person, loose_form(session)) for person, session in fact_keys}
    people_with_sessions = {person for person, session in fact_keys if session}

    def has_row(key: Key) -> bool:
        person = listed_as.get(key[0])
        if key[1] and person in people_with_sessions:
            return (person, loose_form(key[1])) in listed
        return person is not None

    lacking = [" ".join(key).strip() for key in scan_keys if not has_row(key)]
    if len(lacking) == len(scan_keys) or (lacking and len(fact_keys) == len(scan_keys)):
        cause = f"has no row for {listing(lacking, 5)}, and has rows for others"
        raise _mismatch(cause, "Write the identifiers and sessions as the scans have them.")


def check_no_mistyped_row(
    facts: KeyedTable, everyone: Collection[str], chosen: Collection[str]
) -> None:
    """For a dataset of `everyone`, whose own facts a person with no row would get."""
    listed_as = match_ids(everyone, facts.participants, "`facts`")
    strangers = sorted(set(facts.participants) - set(listed_as.values()))
    lacking = sorted(set(chosen or everyone) - listed_as.keys())
    if strangers and lacking:
        cause = (
            f"has no row for {listing(lacking, 4)}, and has rows for people who are not in the "
            f"dataset: {listing(strangers, 4)}"
        )
        raise _mismatch(cause, "Write the identifiers as the dataset has them, or drop those rows.")
