"""All that an analysis needs from the inputs: who is in which group, and with what data."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import NO_GROUP, Cohort, scan_names
from bidsssm.core.errors import ExitCode, InputError, Problems, listing, refusal
from bidsssm.core.features import RegionFeatures, Template
from bidsssm.estimators.statistics import is_paired
from bidsssm.estimators.types import Bools
from bidsssm.inputs.datasets import Inputs
from bidsssm.inputs.families import FAMILY_HEADERS, family_columns, family_notes, with_families
from bidsssm.inputs.features.feature_set import FeatureSet, Source
from bidsssm.inputs.features.sources import (
    all_keys,
    analysed_entities,
    described_scans,
    find_source,
)
from bidsssm.inputs.features.table_source import TableSource
from bidsssm.inputs.features.templates import TemplateSource, template_source, with_own_templates
from bidsssm.inputs.identifiers import Key, bids_id, loose_form, without_prefix
from bidsssm.inputs.identity import StatedPerson, check_identities
from bidsssm.inputs.regions import read_masks
from bidsssm.inputs.sites import (
    acquisition_facts,
    patients_only,
    recorded,
    settle_sites,
    site_columns,
    site_facts,
)
from bidsssm.inputs.study_file import Study
from bidsssm.inputs.tables.facts import SITE_HEADERS, Facts, has_label
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.timeline import Timeline, against_their_labels
from bidsssm.inputs.values import holds_dates, interval_notes, with_outcome, with_visits
from bidsssm.methods.associations import ALWAYS_COMPARED
from bidsssm.methods.settings import AnalysisSettings, check_sizes
from bidsssm.model.covariates import check_covariates
from bidsssm.model.rewriting import privacy_warning
from bidsssm.model.schema import FittedModel, LegacyPattern

_RARE_LABEL = 2


@dataclass(frozen=True)
class AnalysisInputs:
    cohort: Cohort
    sets: list[FeatureSet]
    origin: FittedModel | LegacyPattern | None  # the pattern to calibrate
    site_records: list[dict[str, str]]  # what is recorded of each scan's scanner

    @property
    def template_sources(self) -> list[TemplateSource | None]:
        return [template_source(found, self.cohort) for found in self.sets]

    def with_templates(self, templates: Sequence[Template | None]) -> "AnalysisInputs":
        sets = with_own_templates(self.sets, templates)
        return replace(
            self, sets=sets, cohort=replace(self.cohort, recipes=tuple(one.recipe for one in sets))
        )


def find_cohort(name: str, study: Study, inputs: Inputs) -> AnalysisInputs:
    settings, where, problems = study.analyses[name], f"analyses.{name}", Problems()
    excluded = Exclusions(study.general.exclude + settings.exclude)
    labels = tuple(
        filter(None, (settings.group_column, *settings.derive_on, getattr(settings, "outcome", "")))
    )
    time = settings.time_column()
    # A column that says who or where someone is must not become one of their measures.
    roles = (*labels, *FAMILY_HEADERS, *SITE_HEADERS)
    roles += tuple(filter(None, (settings.family_column, settings.site_column, time)))
    facts_used = (*settings.covariates, *settings.numeric_columns())
    sources: dict[str, Source] = {}
    for features in settings.features:
        of_features = study.features[features]
        # A classifier may take age as a measure, but it is never a region.
        never = (*roles, *facts_used) if isinstance(of_features, RegionFeatures) else roles
        with problems.collect():
            sources[features] = find_source(
                features, of_features, inputs, excluded, never, problems
            )
    with problems.collect():
        tables = [s.own_tables for s in sources.values() if isinstance(s, TableSource)]
        facts = inputs.facts.including([table for own in tables for table in own])
        listed = [key for key in facts.keys(labels) if inputs.selects(key) and not excluded(key)]
        complete = len(sources) == len(settings.features)
        # Without scans, the tables alone still show a wrong column or label.
        keys, left_out = _keys_with_data(sources, excluded) if complete else (listed, {})
        timeline = inputs.timeline(keys, analysed_entities(sources.values(), keys))
        keys = timeline.in_order(keys)
        with problems.collect():
            known = _read_facts(settings, keys, facts)
            _check_sexes(keys, known)
        if not inputs.participants:
            excluded.check(problems)
        if keys:
            scans, valueless = assign_groups(settings, keys, facts), dict[str, str]()
            if outcome := getattr(settings, "outcome", None):
                scans, valueless = with_outcome(outcome, scans, facts.numbers(outcome, keys))
            if settings.method == "trend":
                scans, valueless = with_visits(settings, scans, facts)
            else:
                check_earliest(scans, timeline)
            kinship = family_columns(settings, facts)
            scans = with_families(scans, kinship, keys, facts)
            check_sizes(name, settings, scans)
            _check_removal(where, settings, scans)
            columns = site_columns(settings, scans, keys, facts)
            sidecars = described_scans(sources.values(), keys)
            heeded = [{}] * len(keys) if settings.site_column is False else sidecars
            records = recorded(columns, keys, facts, heeded)
            sites, scans, siteless = settle_sites(settings, scans, records)
        elif complete:
            raise refusal(
                where,
                "no scan has all of its features",
                "Check the selection.",
                ExitCode.NOTHING_SELECTED,
            )
    problems.raise_any()

    unscanned = set(facts.unmatched([*keys, *excluded.matched, *left_out]))
    left_out |= {(person, ""): "no scan" for person, _ in listed if person in unscanned}
    left_out |= dict.fromkeys(excluded.matched, "excluded by the study")
    unlabelled, notes = (
        roster_remarks(scans, settings.group_column is not None)
        if scans["value"].isna().all()
        else (valueless, [])
    )
    notes += family_notes(scans, kinship)
    if not inputs.session_order and not time and (odd := against_their_labels(keys)):
        notes.append(
            f"The dates give another order than the sessions' labels, and are followed: "
            f"{listing(odd, 6)}."
        )
    time_is_dates = holds_dates(time, keys, facts) if time else False
    if time:
        notes += interval_notes(time, scans, are_dates=time_is_dates)
    if settings.site_column is None:
        notes += [
            f"No control has a value in the column {column}, so the scans are not corrected for "
            "it. If it names hospitals or scanners, fill it in for the controls too."
            for column in patients_only(settings, scans, keys, facts)
        ]
    told = set(map(header_key, sites.told_by))
    covariates = tuple(name for name in settings.covariates if header_key(name) not in told)
    deriving = [key for key, role in zip(keys, scans["role"], strict=True) if role == "derivation"]
    sets, masks, origin = [], dict[str, Bools](), None
    if covariates:
        controls = (scans["role"] == "derivation") & (scans["label"] == 0)
        with problems.collect():
            check_covariates(known.loc[controls, list(covariates)])
    for source in sources.values():
        with problems.collect():
            recipe = source.recipe(deriving)
            if settings.method == "calibrate":
                from bidsssm.inputs.origins import read_origin

                origin, recipe = read_origin(where, cast(Any, settings), recipe)
            if settings.regions():
                with problems.collect():
                    masks |= read_masks(where, settings, recipe)
            sets.append(source.gather(recipe, keys))
    problems.raise_any()
    if isinstance(origin, FittedModel) and (warning := privacy_warning(origin)):
        notes.append(warning)
    notes += settings.idle_notes(voxels=sets[0].recipe.source == "voxels")
    cohort = Cohort(
        scans=scans.drop(columns="eligible"),
        groups=tuple(settings.groups()),
        facts=known.assign(
            **site_facts(sites, records), **acquisition_facts(keys, sidecars, timeline)
        ),
        covariates=covariates,
        time_is_dates=time_is_dates,
        sites=sites,
        family_column=listing(kinship) if scans["family"].ne(scans["person"]).any() else None,
        recipes=tuple(found.recipe for found in sets),
        site=settings.site or inputs.name,
        left_out={" ".join(key).strip(): why for key, why in sorted(left_out.items())}
        | unlabelled
        | siteless,
        notes=(*notes, *(note for found in sets for note in found.notes)),
        masks=masks,
    )
    return AnalysisInputs(cohort, sets, origin, records)


def set_aside(
    cohort: Cohort,
    failures: dict[int, str],
    settings: AnalysisSettings,
    site_records: list[dict[str, str]],
) -> Cohort:
    """The cohort without its failed scans. A site may become too small for the lack of them."""
    scans = cohort.scans.copy()
    scans.loc[list(failures), ["counted", "role"]] = False, "prospective"
    sites, scans, siteless = settle_sites(settings, scans, site_records)
    names = scan_names(scans)
    return replace(
        cohort,
        scans=scans,
        sites=sites,
        facts=cohort.facts.assign(**site_facts(sites, site_records)),
        left_out=cohort.left_out | siteless,
        set_aside={names[row]: reason for row, reason in failures.items()},
    )


def _check_sexes(keys: list[Key], facts: pd.DataFrame) -> None:
    """A wrong age is a slip that any large cohort has, but another sex is another person."""
    sexes = facts[[name for name in facts if header_key(str(name)) == "sex"]].to_dict("index")
    scans = [StatedPerson.of(key, sexes[row]) for row, key in enumerate(keys)]
    check_identities(scans, Timeline(), "Correct the table, or give each person their own label.")


def _check_removal(where: str, settings: AnalysisSettings, scans: pd.DataFrame) -> None:
    deriving = scans[scans["role"] == "derivation"]
    if settings.remove_covariates and is_paired(
        (deriving["label"] == 1).to_numpy(), deriving["person"].to_numpy()
    ):
        cause = "`remove_covariates` does not apply where people are compared with themselves"
        remedy = "Leave it out. What stays the same between a person's scans cancels anyway."
        raise refusal(where, cause, remedy, ExitCode.USAGE)


def _keys_with_data(
    sources: dict[str, Source], excluded: Callable[[Key], bool]
) -> tuple[list[Key], dict[Key, str]]:
    keys = [key for key in all_keys(list(sources.values())) if not excluded(key)]
    has = pd.DataFrame({name: source.has(keys) for name, source in sources.items()}, dtype=bool)
    lacking = {
        key: f"has no {listing(has.columns[~row])}"
        for key, row in zip(keys, has.to_numpy(), strict=True)
        if not row.all()
    }
    tables = [source for source in sources.values() if isinstance(source, TableSource)]
    if len(tables) == len(sources):
        empty = set(keys).intersection(*(table.without_values(keys) for table in tables))
        lacking = dict.fromkeys(empty, "has no value at all") | lacking
    return [key for key in keys if key not in lacking], lacking


def _read_facts(settings: AnalysisSettings, keys: list[Key], facts: Facts) -> pd.DataFrame:
    columns, problems = dict[str, pd.Series](), Problems()
    numbers = settings.numeric_columns()
    for names, read in ((settings.covariates, facts.values), (numbers, facts.numbers)):
        for name in names:
            with problems.collect():
                columns[name] = read(name, keys)
    named = [name.lower() for name in (*columns, settings.group_column or "")]
    for name in (name for name in ALWAYS_COMPARED if name not in named):
        # Nobody asked for these, so neither their absence nor a fault in them stops the run.
        with suppress(InputError):
            columns[name] = facts.values(name, keys)
    problems.raise_any()
    return pd.DataFrame(columns, index=range(len(keys)))


class Exclusions:
    """Entries such as `sub-01`, `01` or `sub-01_ses-2`."""

    def __init__(self, entries: Sequence[str]) -> None:
        self.entries = {}
        for entry in entries:
            person, _, session = re.sub(r"[ /]ses-", "_ses-", entry).partition("_ses-")
            self.entries[entry] = (
                loose_form(bids_id("sub", person)),
                loose_form(bids_id("ses", session)),
            )
        self.matched: dict[Key, str] = {}

    def __call__(self, key: Key) -> bool:
        for entry, (person, session) in self.entries.items():
            if loose_form(key[0]) == person and session in ("", loose_form(key[1])):
                self.matched[key] = entry
        return key in self.matched

    def check(self, problems: Problems) -> None:
        for entry in self.entries.keys() - self.matched.values():
            if not any(Exclusions([entry])(key) for key in self.matched):
                remedy = "Write it as sub-01, or as sub-01_ses-2 for one session."
                problems.add(
                    "exclude", f"'{entry}' is nobody in this dataset", remedy, ExitCode.USAGE
                )


def _column(facts: Facts, column: str, keys: list[Key]) -> tuple[pd.Series, list[str]]:
    facts.check_matches(column, keys)
    cells = facts.text(column, keys)
    return cells, sorted(set(cells.dropna()))


def assign_groups(settings: AnalysisSettings, keys: list[Key], facts: Facts) -> pd.DataFrame:
    """The `scans` of a cohort, for `keys` in time order."""
    scans = pd.DataFrame(keys, columns=["participant_id", "session_id"])
    group: pd.Series[Any] = pd.Series(np.nan, index=scans.index, dtype=object)
    label = np.zeros(len(keys), dtype=int)
    eligible, problems = np.ones(len(keys), dtype=bool), Problems()
    with problems.collect():
        if settings.group_column and settings.method != "trend":
            cells, known = _column(facts, settings.group_column, keys)
            group, label = cells.copy(), np.full(len(keys), NO_GROUP)
            if header_key(settings.group_column) == "sessionid":
                group = cells.map(lambda cell: without_prefix("ses", cell), "ignore")
            for number, pooled in enumerate(settings.groups().values()):
                for written in pooled:
                    with problems.collect():
                        at = has_label(cells, (written,), settings.group_column, known)
                        if (label[at] != NO_GROUP).any():
                            raise refusal(
                                f"label '{written}'",
                                "is given twice",
                                "Remove one.",
                                ExitCode.USAGE,
                            )
                        group, label[at] = group.mask(at, written), number
    for column, values in settings.derive_on.items():
        with problems.collect():
            cells, known = _column(facts, column, keys)
            eligible &= has_label(cells, values, column, known)
    problems.raise_any()

    scans = scans.assign(
        person=scans["participant_id"],
        group=group,
        label=label,
        eligible=eligible,
        value=np.nan,
        visit=0,
    )
    preferred = scans.sort_values("eligible", ascending=False, kind="stable")
    scans["counted"] = ~preferred.duplicated(["participant_id", "label"]) & (
        scans["label"] != NO_GROUP
    )
    scans["role"] = np.where(scans["counted"] & eligible, "derivation", "prospective")
    return scans


def roster_remarks(scans: pd.DataFrame, has_groups: bool) -> tuple[dict[str, str], list[str]]:
    """Who among the scanned is left out of the derivation, and notes on the choices made."""
    unlabelled = scans[scans["group"].isna() & has_groups]
    left_out = dict.fromkeys(scan_names(unlabelled), "no group label; scored all the same")
    notes = []
    outside = scans[scans["eligible"] & scans["group"].notna() & (scans["label"] == NO_GROUP)]
    # A label that so few have is more often a slip than another diagnosis.
    for label, rare in outside.groupby("group"):
        if len(rare) <= _RARE_LABEL:
            left_out |= dict.fromkeys(scan_names(rare), f"'{label}' is no group of this analysis")
    repeats = scans[scans["eligible"] & ~scans["counted"] & (scans["label"] != NO_GROUP)]
    deriving = scans.loc[scans["role"] == "derivation", "participant_id"]
    if len(people := np.intersect1d(repeats["participant_id"], deriving)):
        used = scans[(scans["role"] == "derivation") & scans["participant_id"].isin(people)]
        notes.append(
            f"{len(people)} people have several scans, and the earliest derives "
            f"({listing(sorted(set(used['session_id'])), 4)}). To choose, put session_id in "
            "`derive_on`."
        )
    return left_out, notes


def check_earliest(scans: pd.DataFrame, timeline: Timeline) -> None:
    """Where the earliest of several scans derives, it must be known which that is."""
    rivals = scans[scans["eligible"] & (scans["label"] != NO_GROUP)]
    rivals = rivals[rivals.duplicated(["participant_id", "label"], keep=False)]
    for (person, _), own in rivals.groupby(["participant_id", "label"]):
        if not timeline.knows([(str(person), s) for s in own["session_id"]], first_only=True):
            cause = (
                f"the earliest scan derives, and the order of {listing(own['session_id'])} is "
                "unknown"
            )
            remedy = (
                "Give the labels in their order with --session-order, write every scan_date "
                "as 2024-03-31, or choose the scan with --derive-on session_id=LABEL."
            )
            raise refusal(person, cause, remedy, ExitCode.USAGE)
