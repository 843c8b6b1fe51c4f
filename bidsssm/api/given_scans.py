"""What a caller passes as scans and facts, and the reader that each kind goes to."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias, TypeGuard

import pandas as pd
from nibabel.spatialimages import SpatialImage

from bidsssm.core.errors import ExitCode, refusal
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.loose.import_settings import IMAGE_KINDS, Stated
from bidsssm.inputs.readers.dataset import Dataset, read_dataset
from bidsssm.inputs.readers.dataset_roots import find_roots
from bidsssm.inputs.readers.in_memory import keyed_facts
from bidsssm.inputs.readers.listed_tracers import with_listed_tracers
from bidsssm.inputs.readers.needs import Needs
from bidsssm.inputs.readers.pairing import check_no_mistyped_row
from bidsssm.inputs.scan_table import Chosen, ScanTable
from bidsssm.inputs.tables.facts import Facts
from bidsssm.outputs.writer import DESCRIPTION

Scan: TypeAlias = str | os.PathLike[str] | SpatialImage
Scans: TypeAlias = Scan | Iterable[Scan] | Mapping[Any, Scan] | pd.DataFrame
GivenFacts: TypeAlias = "pd.DataFrame | pd.Series[Any] | Mapping[str, Any] | str | os.PathLike[str]"
_ORIENTATIONS = (None, "radiological", "neurological")


def stated_of(
    kind: Mapping[str, str],
    space: str | None,
    tracer: str | None,
    smoothed_fwhm: float | None,
    orientation: str | None,
) -> Stated:
    """Images with no BIDS name are taken to be of the usual kind that has these entities."""
    if orientation not in _ORIENTATIONS:
        remedy = 'Say "radiological" or "neurological".'
        raise refusal("`orientation`", f"is {orientation!r}", remedy, ExitCode.USAGE)
    suffix = kind["suffix"]
    of_suffix = [entities for entities in IMAGE_KINDS.values() if entities["suffix"] == suffix]
    entities = {"datatype": of_suffix[0]["datatype"] if of_suffix else "anat", "suffix": suffix}
    for usual in of_suffix:
        if all(kind.get(name) == usual[name] for name in usual.keys() - {"datatype"}):
            entities = usual
    return Stated(
        entities=entities,
        space=space,
        tracer=tracer,
        smoothed_fwhm=smoothed_fwhm,
        orientation=orientation,
    )


def is_a_dataset(images: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(images, str | os.PathLike) and Path(images, DESCRIPTION).exists()


def dataset_at(images: object, stated: Stated) -> Dataset | None:
    """None unless `images` is the folder of a BIDS dataset."""
    if not is_a_dataset(images):
        return None
    if stated.space or stated.tracer or stated.orientation or stated.smoothed_fwhm is not None:
        cause = "is a BIDS dataset, whose names and sidecars say what its scans are"
        remedy = "Leave out `space`, `tracer`, `smoothed_fwhm` and `orientation`. Use `select`."
        raise refusal(images, cause, remedy, ExitCode.USAGE)
    folder = Path(images).resolve()
    return Dataset(folder, find_roots(folder, (), validate=True))


def scans_in(
    dataset: Dataset,
    needs: Needs,
    facts: object,
    chosen: Chosen,
    session_order: tuple[str, ...] = (),
) -> ScanTable:
    """The `facts` count as a table given with --tables does."""
    table = read_dataset(dataset, needs, chosen, session_order)
    if facts is None:
        return table
    people = table.every_participant | {person for person, _ in table.facts.keys(())}
    keyed = keyed_facts(facts, people)
    if any(map(table.facts.holds, keyed.columns)):
        check_no_mistyped_row(keyed, people, chosen.participants)
    return replace(
        table,
        facts=replace(table.facts, extra=[*table.facts.extra, keyed]),
        files=with_listed_tracers(table.files, Facts([keyed])),
    )


def check_only_of_images(stated: Stated, window: object = None) -> None:
    """For a DataFrame, which none of these can describe."""
    given = (stated.space, stated.tracer, stated.smoothed_fwhm, stated.orientation, window)
    if any(value is not None for value in given):
        where = "`space`, `tracer`, `smoothed_fwhm`, `orientation` and `window`"
        cause = "describe images, and a table of measures was given"
        raise refusal(where, cause, "Leave them out.", ExitCode.USAGE)


def in_callers_order(scores: pd.DataFrame, keys: list[Key] | None) -> pd.DataFrame:
    """A row for each of the caller's scans, which is empty for one that was left out."""
    if keys is None:
        return scores.reset_index(drop=True)
    sessions = defaultdict(list)
    for person, session in zip(scores["participant_id"], scores["session_id"], strict=True):
        sessions[person].append(session)
    # Only the facts may have said which session a person's one scan is of.
    rows = [
        (person, sessions[person][0] if not session and sessions[person] else session)
        for person, session in keys
    ]
    wanted = pd.DataFrame(rows, columns=["participant_id", "session_id"])
    return wanted.merge(scores, how="left")
