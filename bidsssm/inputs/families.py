"""Who is related to whom. Relatives resemble each other, so they are never separate evidence."""

import numpy as np
import pandas as pd

from bidsssm.core.errors import ExitCode, listing, refusal
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.resampling import linked
from bidsssm.estimators.types import AnyArray, Ints
from bidsssm.inputs.identifiers import Key, bids_id, loose_form
from bidsssm.inputs.tables.facts import Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.tables.table import label_key

FAMILY_HEADERS = (
    *("familyid", "family", "famid", "fid", "familynumber", "relfamilyid"),
    *("pedigreeid", "pedigree", "twinpairid", "twinpair", "pairid", "sibshipid", "householdid"),
    *("cotwin", "cotwinid", "probandid", "twinid"),
)
# What people write for someone who has no relative in the study. PLINK writes 0.
_NO_FAMILY = (0.0, "none", "unrelated", "singleton", "unknown")
_LARGEST_SHARE = 0.25
_LARGEST_SIZE = 8


def family_columns(settings: AnalysisSettings, facts: Facts) -> list[str]:
    if settings.family_column is False:
        return []
    if settings.family_column:
        return [settings.family_column]
    return [
        column
        for column in facts.every_column
        if header_key(column) in FAMILY_HEADERS
        and header_key(column) != header_key(settings.group_column or "")
    ]


def with_families(
    scans: pd.DataFrame, columns: list[str], keys: list[Key], facts: Facts
) -> pd.DataFrame:
    """People are of one family if any of the columns gives them the same label."""
    people = scans["person"].to_numpy(dtype=str)
    rows = np.arange(len(scans))
    earlier = [_first_alike(people)]
    for column in columns:
        facts.check_matches(column, keys)
        cells = facts.text(column, keys)
        if header_key(column) == "twinid" and cells.nunique() <= 2:  # which twin of the pair
            continue
        labels = cells.map(_family_key, na_action="ignore")
        has_family = labels.notna() & ~labels.isin(_unrelated(labels, people))
        _check_size(column, cells[has_family], people[has_family], len(set(people)))
        first = rows.copy()
        first[has_family] = rows[has_family][_first_alike(labels[has_family].to_numpy(dtype=str))]
        earlier += [first, _named_relatives(cells, people)]
    family = linked(len(rows), np.tile(rows, len(earlier)), np.concatenate(earlier))
    return scans.assign(family=people[family])


def family_notes(scans: pd.DataFrame, columns: list[str]) -> list[str]:
    if not columns or scans["family"].ne(scans["person"]).any():
        return []
    return [
        f"No two people share a family in {listing(columns)}, so everyone counts as unrelated. If "
        "there are relatives, give each family one label, or the result may be false."
    ]


def _family_key(label: str) -> str | float:
    key = label_key(label)
    return header_key(key) if isinstance(key, str) else key


def _named_relatives(cells: pd.Series, people: AnyArray) -> Ints:
    """For each row, the row of the relative whose identifier it holds, as a proband's or a twin's.

    Families that are numbered as people are would be linked by accident, so every cell must name
    someone whose own cell is empty, names themselves, or names the first person back.
    """
    rows = np.arange(len(people))
    row_of = {loose_form(person): row for row, person in reversed(list(enumerate(people)))}
    filled = cells.dropna()
    named = {row: row_of.get(loose_form(bids_id("sub", cell))) for row, cell in filled.items()}
    linked_rows = rows.copy()
    for row, relative in zip(filled.index, named.values(), strict=True):
        if relative is None:  # a relative who has no scan
            continue
        back = named.get(relative, relative)
        if back is None or people[back] not in (people[relative], people[row]):
            return rows
        linked_rows[row] = relative
    return linked_rows


def _first_alike(labels: AnyArray) -> Ints:
    """For each row, the first row that has its label."""
    _, first, kind = np.unique(labels, return_index=True, return_inverse=True)
    return first[kind]


def _unrelated(labels: pd.Series, people: AnyArray) -> list[object]:
    """Where families are counted from 0, that one is a family like the others."""
    sizes = pd.Series(people).groupby(labels.to_numpy(), sort=False).nunique()
    largest_other = max((size for label, size in sizes.items() if label != 0), default=1)
    is_a_family = sizes.get(0.0, 0) <= max(largest_other, _LARGEST_SIZE) and len(sizes) > 1
    return [label for label in _NO_FAMILY if label != 0 or not is_a_family]


def _check_size(column: str, cells: pd.Series, people: AnyArray, everyone: int) -> None:
    """A column such as `family` may well hold a family history."""
    sizes = pd.Series(people).groupby(cells.to_numpy()).nunique()
    large = sizes[sizes > max(_LARGEST_SIZE, _LARGEST_SHARE * everyone)]
    if len(large):
        shared = listing(f"{size} people have '{label}'" for label, size in large.items())
        raise refusal(
            f"column '{column}'",
            f"is read as each person's family, but {shared}",
            "Leave it empty for people with no relative in the study. If it does not name "
            "families, set `family_column` to the column that does, or to false.",
            ExitCode.USAGE,
        )
