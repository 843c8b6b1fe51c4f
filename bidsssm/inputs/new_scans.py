"""The scans that a model is to score, found and checked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pandas as pd

from bidsssm.core.errors import ExitCode, InputError, Problems, refusal
from bidsssm.core.features import FileRecipe
from bidsssm.core.sites import SCANNER_KEYS
from bidsssm.inputs.cohorts import Exclusions
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.features.feature_set import FeatureSet
from bidsssm.inputs.features.sources import (
    all_keys,
    analysed_entities,
    described_scans,
    source_for_recipe,
)
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.sites import acquisition_facts, recorded, site_facts
from bidsssm.inputs.tables.facts import same_label
from bidsssm.inputs.timeline import Timeline
from bidsssm.methods.associations import ALWAYS_COMPARED
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import OutcomeReference


@dataclass(frozen=True)
class NewScans:
    """The scans that a model is to score, and those that it must refuse."""

    keys: list[Key]
    sets: list[FeatureSet]
    facts: pd.DataFrame
    refused: dict[Key, str]
    timeline: Timeline

    @property
    def people(self) -> list[str]:
        return sorted({person for person, _ in (*self.keys, *self.refused)})

    def of(self, people: list[str]) -> "NewScans":
        rows = [row for row, key in enumerate(self.keys) if key[0] in people]
        return NewScans(
            [self.keys[row] for row in rows],
            [found.subset(rows) for found in self.sets],
            self.facts.iloc[rows].reset_index(drop=True),
            {key: why for key, why in self.refused.items() if key[0] in people},
            self.timeline.of_people(people),
        )


def find_new_scans(
    model: FittedModel,
    inputs: Inputs,
    select: Callable[[FileRecipe], dict[str, str]],
    exclude: Sequence[str],
) -> NewScans:
    problems, excluded = Problems(), Exclusions(exclude)
    sources, recipes = [], model.used_recipes
    for recipe in recipes:
        with problems.collect():
            sources.append(
                source_for_recipe(
                    recipe,
                    model.recipes,
                    select(recipe) if isinstance(recipe, FileRecipe) else {},
                    inputs,
                    excluded,
                    problems,
                )
            )
    problems.raise_any()
    refused = {key: why for source in sources for key, why in source.refused.items()}
    keys = [key for key in all_keys(sources) if key not in refused and not excluded(key)]
    if not keys and not refused:
        raise refusal(
            model.name,
            "nobody is selected to be scored",
            "Check the labels.",
            ExitCode.NOTHING_SELECTED,
        )
    sets = []
    for source, recipe in zip(sources, recipes, strict=True):
        with problems.collect():
            sets.append(source.gather(recipe, keys))
    covariates = {}
    outcome = {model.reference.column: ()} if isinstance(model.reference, OutcomeReference) else {}
    for name, levels in (model.covariates | outcome).items():
        with problems.collect():
            if inputs.facts.holds(name):
                covariates[name] = (
                    _as_levels(inputs.facts.text(name, keys), levels)
                    if levels
                    else inputs.facts.numbers(name, keys)
                )
    problems.raise_any()
    for name in [n for n in ALWAYS_COMPARED if n not in map(str.lower, covariates)]:
        with suppress(InputError):  # they are only shown
            covariates[name] = inputs.facts.values(name, keys)
    timeline = Timeline(stated=inputs.session_order)
    with suppress(InputError):  # the order of sessions is all that depends on it
        people = {person for person, _ in keys}
        others = [key for key in inputs.facts.keys(()) if key[0] in people]
        sessions = sorted({*keys, *refused, *others})
        timeline = inputs.timeline(sessions, analysed_entities(sources, sessions))
    columns = [
        key for key in model.sites.recorded if key not in SCANNER_KEYS and inputs.facts.holds(key)
    ]
    sidecars = described_scans(sources, keys)
    records = recorded(columns, keys, inputs.facts, sidecars)
    facts = pd.DataFrame(covariates, index=range(len(keys))).assign(
        **site_facts(model.sites, records), **acquisition_facts(keys, sidecars, timeline)
    )
    return NewScans(keys, sets, facts, refused, timeline)


def _as_levels(cells: pd.Series, levels: tuple[str, ...]) -> pd.Series:
    return cells.map(
        lambda cell: next((one for one in levels if same_label(cell, one)), cell), "ignore"
    )
