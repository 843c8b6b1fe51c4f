"""Columns of tables as a set of features. A categorical column becomes indicators."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import Range, RegionFeatures, TableFeatures, TableRecipe
from bidsssm.core.words import words_of
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.features.feature_set import FeatureSet, chosen_names, indicator_names
from bidsssm.inputs.freesurfer.measures import ICV_NAMES
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import Facts, same_label
from bidsssm.inputs.tables.keyed import KeyedTable
from bidsssm.inputs.tables.layout import header_key
from bidsssm.model.covariates import FEWEST_IN_A_CATEGORY

MOST_COLUMNS = 20_000
_MOST_LEVELS = 20
_FEWEST_COUNTED = 15
_NUMBERS_SOMEONE = re.compile(
    r"(subject|subj|participant|patient|case|scan|image|study|record)(id|no|nr|num|number|code)"
)
_WORDS_FOR_A_SERIAL_NUMBER = {
    *("id", "rid", "eid", "uid", "loniuid", "imageuid", "mrn", "patno", "subject"),
    *("participant", "patient", "year", "date"),
}


@dataclass
class TableSource:
    """Columns of `file`, or of all the dataset's tables. `never` are not features unless named."""

    name: str
    settings: TableFeatures | RegionFeatures | None
    file: Path | None
    columns: tuple[str, ...]
    inputs: Inputs
    never: tuple[str, ...] = ()
    refused: dict[Key, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @cached_property
    def _own(self) -> Facts:
        if self.file is None:
            return self.inputs.facts
        known = set[str]()
        with suppress(InputError):  # the other tables may need this one to show their identifiers
            known = {person for person, _ in self.inputs.facts.keys(())}
        table = KeyedTable(self.file, visits=self.inputs.visits, known=known)
        self.inputs.learn_people(table.participants)
        return Facts([table])

    @property
    def own_tables(self) -> list[KeyedTable]:
        return self._own.dataset if self.file else []

    @cached_property
    def _facts(self) -> Facts:
        """Extra tables may add to a file but not overrule it: its FA could be their MD."""
        if self.file is None:
            return self._own
        taken = {self.file.resolve(), *self.inputs.measure_tables}
        extra = [t for t in self.inputs.facts.extra if t.table.path.resolve() not in taken]
        return Facts(self._own.dataset + extra)

    def keys(self) -> list[Key]:
        """Spelt as the dataset's own tables spell them."""
        own_tables = self.own_tables
        facts = self.inputs.facts
        merged = replace(facts, extra=facts.extra + own_tables)
        return list(filter(self.inputs.selects, merged.keys(() if self.file else self.columns)))

    def has(self, keys: Sequence[Key]) -> list[bool]:
        """An empty cell is imputed, but someone with no row in a table of measures is absent."""
        if self.file is None:
            return [True] * len(keys)
        return [bool(rows) for rows in self._own.dataset[0].rows_for(keys)]

    def without_values(self, keys: Sequence[Key]) -> list[Key]:
        empty = np.ones(len(keys), dtype=bool)
        for name in self.columns or self._own.columns:
            if empty.any():
                empty &= self._facts.text(name, keys).isna().to_numpy()
        return [key for key, is_empty in zip(keys, empty, strict=True) if is_empty]

    def recipe(self, deriving: Sequence[Key]) -> TableRecipe:
        settings, where = self.settings, f"features.{self.name}"
        assert settings is not None
        unwanted = {header_key(name) for name in (*self.never, settings.normalise_by or "")}
        offered = self.columns or [c for c in self._own.columns if header_key(c) not in unwanted]
        self.notes = []
        if not self.columns and (serial := serial_numbers(self.own_tables, offered)):
            offered = [name for name in offered if name not in serial]
            self.notes.append(serial_note(serial))
        if len(offered) > MOST_COLUMNS:
            cause = f"has {len(offered)} columns, above the limit of {MOST_COLUMNS}"
            raise refusal(self.file, cause, "Choose some with `columns`.")
        columns, levels, words, problems = [], {}, [], Problems()
        for name in chosen_names(offered, settings, where):
            with problems.collect():
                if self._facts.is_numeric(name):
                    columns.append(name)
                elif self.columns or self._facts.has_levels(name):
                    columns.append(name)
                    levels[name] = self._levels(name, self._facts.values(name, deriving))
                else:
                    words.append(name)
        problems.raise_any()
        if not columns:
            raise refusal(self.file, "has no numeric column", "Name categories with `columns`.")
        if words:
            self.notes.append(
                f"Columns of text are left out unless `columns` names them: {listing(words)}."
            )
        scales = {
            name: _finite(self._facts.valid_range(name)) for name in columns if name not in levels
        }
        return TableRecipe(
            name=self.name,
            table_names=(self.file.stem,) if self.file else (),
            columns=tuple(columns),
            levels=levels,
            ranges={name: scale for name, scale in scales.items() if scale},
            normalise_by=settings.normalise_by,
        )

    def _levels(self, name: str, values: pd.Series) -> tuple[str, ...]:
        levels = tuple(sorted(values.dropna().unique()))
        if len(levels) > _MOST_LEVELS:
            cause = (
                f"column '{name}' has {len(levels)} categories, above the limit of {_MOST_LEVELS}"
            )
            raise refusal(
                self._facts.source(name), cause, "Leave it out, or merge some.", ExitCode.USAGE
            )
        # The model's file would otherwise say that someone in the cohort has a rare one.
        counts = values.value_counts()
        return tuple(level for level in levels if counts[level] >= FEWEST_IN_A_CATEGORY)

    def gather(self, recipe: TableRecipe, keys: Sequence[Key]) -> FeatureSet:
        """A column that the tables lack is all missing, so that those who need it are declined."""
        holds = self._facts.holds
        values: dict[str, object] = {}
        problems = Problems()
        for name in recipe.columns:
            with problems.collect():
                if name in recipe.levels:
                    cells = self._facts.text(name, keys) if holds(name) else [np.nan] * len(keys)
                    values |= _indicators(name, recipe.levels[name], list(cells))
                else:
                    values[name] = (
                        self._facts.numbers(name, keys).to_numpy() if holds(name) else np.nan
                    )
        problems.raise_any()
        frame = pd.DataFrame(values, index=range(len(keys)))
        totals = {}
        if column := recipe.normalise_by:
            facts = self._facts if self._own.holds(column) else self.inputs.facts
            needed = self.settings is not None or facts.holds(column)
            totals[column] = facts.numbers(column, keys) if needed else np.nan
        else:
            totals = {name: frame[name] for name in ICV_NAMES if name in frame}
        divisors = pd.DataFrame(totals, index=frame.index)
        return FeatureSet(
            recipe, [None] * len(keys), values=frame, totals=divisors, remarks=tuple(self.notes)
        )


def serial_note(columns: Sequence[str]) -> str:
    return f"These columns number the people or the scans, and are left out: {listing(columns)}."


def serial_numbers(tables: Sequence[KeyedTable], columns: Sequence[str]) -> list[str]:
    """Columns of whole numbers that count the rows, or whose header says that they identify.

    Controls are often numbered first, so such a column would tell the groups apart.
    """
    serial = []
    for keyed in tables:
        table = keyed.table
        digits = [re.sub(r"\D", "", person).lstrip("0") for person, _ in keyed.keys]
        for column in filter(table.find, columns):
            values = np.array(table.legible(column))
            values = values[~np.isnan(values)]
            if not len(values) or (values % 1).any():
                continue
            is_distinct = len(set(values)) == len(values) >= _FEWEST_COUNTED
            counts_rows = is_distinct and np.ptp(values) < 1.5 * len(values)
            words = words_of(column)
            is_so_named = bool(words) and words[-1] in _WORDS_FOR_A_SERIAL_NUMBER
            is_so_named |= bool(_NUMBERS_SOMEONE.fullmatch(header_key(column)))
            is_identifier = digits == [cell.lstrip("0") for cell in table.cells(column)]
            if counts_rows or is_so_named or is_identifier:
                serial.append(column)
    return serial


def _indicators(name: str, levels: tuple[str, ...], cells: list[object]) -> dict[str, object]:
    known = [
        next((level for level in levels if isinstance(cell, str) and same_label(cell, level)), None)
        for cell in cells
    ]
    return {
        column: [np.nan if found is None else float(found == level) for found in known]
        for column, level in indicator_names(name, levels).items()
    }


def _finite(scale: Range | None) -> Range | None:
    """JSON has no infinity."""
    return scale and (max(scale[0], -1e300), min(scale[1], 1e300))
