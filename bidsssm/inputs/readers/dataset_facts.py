"""The tables in which a BIDS dataset says who its people are, and when they were scanned."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from bidsssm.core.errors import InputError, Problems
from bidsssm.inputs.identifiers import Key, bids_id, loose_form
from bidsssm.inputs.readers.bids_index import BidsIndex
from bidsssm.inputs.scan_table import Chosen
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.table import read_table


def load_facts(
    datasets: Sequence[BidsIndex],
    extra: Sequence[Path] = (),
    participants: Collection[str] | None = None,
    visits: Mapping[str, Key] | None = None,
    measured: Collection[str] = (),
) -> Facts:
    """`measured` are the people who have measures, though perhaps no folder."""
    facts = Facts([])
    urgent = Problems()
    deferred = Problems()
    chosen = {loose_form(bids_id("sub", label)) for label in participants or ()}
    known = {folder.name for dataset in datasets for folder in dataset.root.glob("sub-*")}
    known |= set(measured)
    for dataset in datasets:
        root = dataset.root
        # A link to a file that is absent must be found, and told.
        for path in (path for path in root.glob("*.tsv") if path.name == "participants.tsv"):
            with urgent.collect():
                facts.dataset.append(KeyedTable(path, visits=visits, known=known))
                known = known or set(facts.dataset[-1].participants)
        for path in sorted(root.glob("sub-*/sub-*_sessions.tsv")):
            if participants is None or loose_form(path.parent.name) in chosen:
                with urgent.collect():
                    sidecars = partial(dataset.inherited, path)
                    owner = (path.parent.name, "")
                    facts.dataset.append(KeyedTable(path, owner=owner, sidecars=sidecars))
        for path in [*root.glob("sessions.tsv"), *sorted(root.glob("phenotype/[!.]*.tsv"))]:
            with deferred.collect():
                facts.optional.append(KeyedTable(path, visits=visits, known=known))
    for path in extra:
        with urgent.collect():
            facts.extra.append(KeyedTable(path, visits=visits, known=known))
    urgent.raise_any()
    facts.unread.extend(deferred.gathered)
    return facts


def acquisition_times(roots: Sequence[Path], chosen: Chosen) -> dict[Key, dict[str, str]]:
    """The `acq_time` of each file of each session, from the first dataset that has any."""
    times: dict[Key, dict[str, str]] = {}
    people = chosen.participants or ["sub-*"]
    patterns = [f"{person}/{inner}sub-*_scans.tsv" for person in people for inner in ("", "ses-*/")]
    for root in reversed(roots):
        for path in (path for pattern in patterns for path in root.glob(pattern)):
            person, *session = path.parent.relative_to(root).parts
            with suppress(InputError):  # the labels may still give the order
                table = read_table(path, header_has=["filename"])
                cells = table.text("acq_time").set_axis(table.cells("filename")).dropna()
                if len(cells):
                    times[person, "".join(session)] = dict(zip(cells.index, cells, strict=True))
    return times
