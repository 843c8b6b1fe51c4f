"""What an analysis reads of its people from the tables, and notes about those."""

from collections.abc import Iterable
from contextlib import suppress
from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import COHORT, DERIVATION, DESCRIBED, SEX_HEADERS
from bidsssm.core.errors import InputError, Problems, listing
from bidsssm.core.features import Features, TableFeatures
from bidsssm.derivation.associations import ALWAYS_COMPARED
from bidsssm.derivation.settings import AnalysisSettings, Role
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.identity import StatedPerson, check_identities
from bidsssm.inputs.scan_table import ScanTable
from bidsssm.inputs.site_assignment import (
    patients_only,
)
from bidsssm.inputs.tables.facts import Facts, has_label
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import label_key
from bidsssm.inputs.timeline import Timeline, against_their_labels

_MOST_DESCRIBED = 6
_UNNAMED = "unlabelled"


def table_notes(
    settings: AnalysisSettings, table: ScanTable, scans: pd.DataFrame, keys: list[Key], facts: Facts
) -> list[str]:
    notes = []
    is_order_given = table.session_order or settings.columns_of(Role.TIME)
    if not is_order_given and (odd := against_their_labels(keys)):
        notes.append(
            "The dates give another order than the sessions' labels, and are followed: "
            f"{listing(odd, 6)}."
        )
    if settings.site_column is None:
        notes += [
            f"No control has a value in the column {column}, so the scans are not corrected for "
            "it. If it names hospitals or scanners, fill it in for the controls too."
            for column in patients_only(settings, scans, keys, facts)
        ]
    return notes


def cohort_facts(
    settings: AnalysisSettings, features: Iterable[Features], keys: list[Key], facts: Facts
) -> dict[str, pd.Series]:
    """Which cohort each scan is of, and the clinical measures among its features."""
    columns = {}
    if settings.cohort_column:
        columns[COHORT] = _cohort_labels(facts.text(settings.cohort_column, keys))
    elif settings.derive_on:
        columns[COHORT] = _unlike_the_derivation(settings, keys, facts)
    for each in features:
        is_clinical = isinstance(each, TableFeatures) and not each.file
        if is_clinical and len(names := cast(TableFeatures, each).columns) <= _MOST_DESCRIBED:
            for name in names:
                with suppress(InputError):  # as a feature it has been checked already
                    columns[DESCRIBED + name] = facts.values(name, keys)
    return columns


def _cohort_labels(cells: pd.Series) -> pd.Series:
    """Each in the first of its spellings, in the order of the alphabet."""
    spellings = {label_key(cell): cell for cell in sorted(set(cells.dropna()), reverse=True)}
    return cells.map(lambda cell: spellings[label_key(cell)], na_action="ignore").fillna(_UNNAMED)


def _unlike_the_derivation(settings: AnalysisSettings, keys: list[Key], facts: Facts) -> pd.Series:
    """The values by which `derive_on` leaves each scan out."""
    columns = []
    for column, labels in settings.derive_on.items():
        cells = facts.text(column, keys)
        is_chosen = has_label(cells, labels, column, sorted(set(cells.dropna())))
        is_a_group = column == settings.group_column
        columns.append(np.where(np.logical_or(is_chosen, is_a_group), "", _cohort_labels(cells)))
    names = ["/".join(filter(None, values)) for values in zip(*columns, strict=True)]
    return pd.Series([name or DERIVATION for name in names])


def check_sexes(keys: list[Key], facts: pd.DataFrame) -> None:
    """A wrong age is a slip that any large cohort has, but another sex is another person."""
    sexes = facts[[name for name in facts if header_key(str(name)) in SEX_HEADERS]].to_dict("index")
    scans = [StatedPerson.of(key, sexes[row]) for row, key in enumerate(keys)]
    check_identities(scans, Timeline(), "Correct the table, or give each person their own label.")


def read_facts(settings: AnalysisSettings, keys: list[Key], facts: Facts) -> pd.DataFrame:
    columns: dict[str, pd.Series] = {}
    problems = Problems()
    for name in settings.covariates:
        with problems.collect():
            columns[name] = facts.values(name, keys)
    for name in settings.columns_of(Role.CLINICAL, Role.PREDICTED):
        with problems.collect():
            columns[name] = facts.numbers(name, keys)
    taken = [name.lower() for name in (*columns, settings.group_column or "")]
    for name in ALWAYS_COMPARED:
        # Nobody asked for these, so neither their absence nor a fault in them stops the run.
        if name not in taken:
            with suppress(InputError):
                columns[name] = facts.values(name, keys)
    problems.raise_any()
    return pd.DataFrame(columns, index=range(len(keys)))
