"""DICOM exports among the scans of an import or of a call from Python."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

import pandas as pd
from nibabel.spatialimages import SpatialImage

from bidsssm.core.errors import Problems
from bidsssm.inputs.dicom.export_files import is_export
from bidsssm.inputs.dicom.series import Series
from bidsssm.inputs.identifiers import Key, bids_id, neutral_label
from bidsssm.inputs.loose.images import digest_of
from bidsssm.inputs.loose.import_settings import Stated
from bidsssm.inputs.loose.scan_list import ListedScan, ScanList
from bidsssm.inputs.loose.series_choice import only_choice, read_export
from bidsssm.inputs.readers.loose_scans import LooseScan, open_scans
from bidsssm.inputs.tables.frame_table import FrameTable
from bidsssm.model.schema import FittedModel

Source = TypeVar("Source", bound=Path | SpatialImage)


def one_series_each(
    sources: Sequence[Source],
    stated: Stated,
    models: Sequence[FittedModel] = (),
    say: Callable[[str], None] = warnings.warn,
) -> list[Source | Series]:
    """With the chosen series in place of each export, which must have one study."""
    chosen: list[Source | Series] = list(sources)
    problems = Problems()
    for at, source in enumerate(sources):
        if isinstance(source, Path) and is_export(source):
            with problems.collect():
                choice = only_choice(source, stated, models)
                chosen[at] = choice.series
                if choice.passed_over:
                    say(choice.account(f"Scan {at + 1}", "an export", names_people=False))
    problems.raise_any()
    return chosen


def open_exports(
    sources: Sequence[Path | SpatialImage], stated: Stated, models: Sequence[FittedModel]
) -> tuple[list[LooseScan], Sequence[Key | None]]:
    """One export alone may hold many studies, which get their keys here.

    A study that cannot be read is left out with a warning, if any other can be.
    """
    first = sources[0] if len(sources) == 1 else None
    if not (isinstance(first, Path) and is_export(first)):
        return open_scans(one_series_each(sources, stated, models), stated), [None] * len(sources)
    export = read_export(first, stated, models)
    is_alone = len(export.choices) + len(export.problems.gathered) == 1
    scans = []
    keys: list[Key | None] = []
    notes = list(export.passed_over)
    for studies in export.people:
        label = ""
        for choice in studies:
            with export.problems.collect():
                (scan,) = open_scans([choice.series], stated)
                label = label or scan.label()
                scans.append(scan)
                keys.append(None if is_alone else (label, bids_id("ses", choice.session)))
                if choice.passed_over or not is_alone:
                    name = "The scan" if is_alone else label
                    notes.append(choice.account(name, "in the export", names_people=False))
    if not scans:
        export.problems.raise_any()
    if notes := [*notes, *(f"Not read: {problem}" for problem in export.problems.gathered)]:
        warnings.warn("\n".join(notes), stacklevel=5)
    return scans, keys


def list_of_export(
    path: Path, stated: Stated, *, names_people: bool
) -> tuple[ScanList, list[Series], list[str]]:
    """As if a table listed its studies. Also gives their series, and notes of whose each is."""
    export = read_export(path, stated)
    export.problems.raise_any()
    has_sessions = all(choice.session for choice in export.choices)
    scans = []
    notes = []
    for studies in export.people:
        label = neutral_label(digest_of(studies[0].series.image()))
        for choice in studies:
            session = bids_id("ses", choice.session) if has_sessions else ""
            scans.append(ListedScan(label, session, "", path, {"participant": label}))
            notes.append(choice.account(label, "in the export", names_people=names_people))
    table = FrameTable(str(path), pd.DataFrame(index=range(len(scans))))
    series = [choice.series for choice in export.choices]
    return ScanList(table, scans, []), series, [*notes, *export.passed_over]
