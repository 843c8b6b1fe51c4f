"""Each scan's scanner or site, from the tables and the sidecars, and the rule for small ones."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import DATE, DEVICE, SCANNER, SITE, TRACER, scan_names
from bidsssm.core.reasons import Reason, reason
from bidsssm.core.sites import PROTOCOL_KEYS, SCANNER_KEYS, Site, Sites, scanner_key
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.statistics import is_paired
from bidsssm.inputs.identifiers import Key
from bidsssm.inputs.tables.facts import SITE_HEADERS, Facts
from bidsssm.inputs.tables.layout import header_key
from bidsssm.inputs.timeline import Timeline

POOLED = "small sites"
FEWEST_AT_A_SITE, FEWEST_CONTROLS = 5, 3
_NO_SITE = ("", "none", "notapplicable")


def recorded(
    columns: Iterable[str], keys: list[Key], facts: Facts, sidecars: Sequence[dict[str, str]]
) -> list[dict[str, str]]:
    """What the `columns` and the sidecars say of each scan's scanner."""
    cells = {column: facts.text(column, keys) for column in columns}
    return [
        {column: own[row] for column, own in cells.items() if pd.notna(own[row])}
        | {key: sidecars[row][key] for key in SCANNER_KEYS if key in sidecars[row]}
        for row in range(len(keys))
    ]


def site_columns(
    settings: AnalysisSettings, scans: pd.DataFrame, keys: list[Key], facts: Facts
) -> list[str]:
    if settings.site_column is not None:
        return [settings.site_column] if settings.site_column else []
    unusable = patients_only(settings, scans, keys, facts)
    return [
        column
        for column in _usual_columns(settings, facts)
        if column not in unusable and facts.text(column, keys).notna().any()
    ]


def _usual_columns(settings: AnalysisSettings, facts: Facts) -> list[str]:
    wanted = set(SITE_HEADERS) - {header_key(settings.group_column or "")}
    return [column for column in facts.every_column if header_key(column) in wanted]


def patients_only(
    settings: AnalysisSettings, scans: pd.DataFrame, keys: list[Key], facts: Facts
) -> list[str]:
    """The usual columns that no control has, as where "site" is that of the onset of ALS."""
    is_control = (scans["label"] == 0).to_numpy()
    columns = []
    for column in _usual_columns(settings, facts):
        is_filled = ~facts.text(column, keys).fillna("").map(header_key).isin(_NO_SITE)
        if is_filled.any() and not is_filled[is_control].any():
            columns.append(column)
    return columns


def site_facts(sites: Sites, records: list[dict[str, str]]) -> dict[str, Any]:
    keys = sites.told_by or sites.recorded
    return {
        SITE: [sites.of(one) for one in records],
        SCANNER: [", ".join(one[key] for key in keys if key in one) for one in records],
    }


def _varies(recorded: pd.Series) -> bool:
    """Where one site or scanner is named and many scans name none, those are another one."""
    return recorded.nunique() > 1 or recorded.isna().sum() >= FEWEST_AT_A_SITE


def settle_sites(
    settings: AnalysisSettings, scans: pd.DataFrame, records: list[dict[str, str]]
) -> tuple[Sites, pd.DataFrame, dict[str, Reason]]:
    """The model's sites, the scans with those left out that none can take, and why they are.

    A site with too few people or controls is pooled with the other such sites. One with no
    control cannot be told from its patients. If too few scans remain, or no site holds what is
    to be told apart, all stay in and the cohort is confounded.
    """
    deriving = (scans["role"] == "derivation").to_numpy()
    table = pd.DataFrame(records, index=scans.index, dtype=object)
    for key in table:  # one spelling for each
        meanings = table[key].map(partial(scanner_key, str(key)), na_action="ignore")
        spelling = table[key].dropna().groupby(meanings).min()
        table[key] = meanings.map(spelling).astype(object)
    shared = [key for key in PROTOCOL_KEYS if key in table and table[key][deriving].nunique() < 2]
    table = table.drop(columns=shared)
    own = table[deriving].dropna(axis=1, how="all")
    telling = [key for key in own if _varies(own[key]) and settings.site_column in (None, key)]
    names = (
        table[telling].apply(lambda row: ", ".join(row.dropna()) or "unrecorded", axis=1)
        if telling
        else pd.Series("", scans.index)
    )

    def signature(rows: pd.DataFrame) -> dict[str, str]:
        agreed = {
            str(key): str(column.dropna().iloc[0])
            for key, column in rows.items()
            if column.nunique() == 1
        }
        return dict.fromkeys(map(str, telling), "") | agreed

    def sites_of(site: pd.Series, **more: bool) -> Sites:
        known = [
            Site(
                name=str(name) or ", ".join(signature(part).values()),
                signatures=tuple(signature(one) for _, one in part.groupby(names)),
            )
            for name, part in own.groupby(site)
        ]
        return Sites(known=tuple(known), told_by=tuple(map(str, telling)), **more)

    if own.empty or not telling:
        return (Sites() if own.empty else sites_of(names)), scans, {}
    is_control = (scans["label"] == 0) & (scans["visit"] == 0) & deriving

    def counts(site: pd.Series) -> tuple[pd.Series, pd.Series]:
        people = scans["person"].where(deriving).groupby(site).transform("nunique")
        return people, is_control.groupby(site).transform("sum")

    people, controls = counts(names)
    site = names.mask((people < FEWEST_AT_A_SITE) | (controls < FEWEST_CONTROLS), POOLED).mask(
        controls == 0
    )
    people, controls = counts(site)
    site = site.where((people >= FEWEST_AT_A_SITE) & (controls >= FEWEST_CONTROLS))
    kept = scans[deriving & site.notna()]
    sizes = np.bincount(kept["label"], minlength=len(settings.groups()))
    truth = "value" if scans["value"].notna().any() else "label"
    blocks = [names, scans["person"]] if scans["visit"].any() else [names]
    has_truth = scans.loc[deriving, truth].nunique() > 1 and settings.learns_pattern
    if (sizes < settings.fewest_people()).any() or (
        has_truth and kept.groupby(blocks)[truth].nunique().max() < 2
    ):
        whole = sites_of(pd.Series("all", scans.index))
        return whole.changed(confounded=True), scans, {}
    out = deriving & site.isna().to_numpy()
    unpaired = np.zeros(len(scans), dtype=bool)
    if is_paired(scans["label"].to_numpy()[deriving] == 1, scans["person"].to_numpy()[deriving]):
        unpaired = deriving & ~out & scans["person"].isin(scans["person"][out]).to_numpy()
    left_out = {
        who: reason("small_site", site=name)
        for who, name in zip(scan_names(scans[out]), names[out], strict=True)
    }
    left_out |= dict.fromkeys(scan_names(scans[unpaired]), reason("unpaired"))
    out = out | unpaired
    # New people from a strange site are evidence only if it has more than one group.
    is_strange = ~names.isin(names[deriving & site.notna()])
    one_sided = is_strange & (
        scans[truth].where(scans["counted"]).groupby(names).transform("nunique") < 2
    )
    scans = scans.assign(
        role=scans["role"].mask(out, "prospective"), counted=scans["counted"] & ~out & ~one_sided
    )
    return sites_of(site), scans, left_out


def acquisition_facts(
    keys: list[Key], sidecars: Sequence[dict[str, str]], timeline: Timeline
) -> dict[str, Any]:
    """When, with what and on what each scan was made, where that is known."""
    dates = {key: date.date().isoformat() for key, date in timeline.dates.items()}
    devices = (" ".join(one[key] for key in SCANNER_KEYS[:2] if key in one) for one in sidecars)
    return {
        DATE: [dates.get(key) for key in keys],
        TRACER: [one.get("TracerName") for one in sidecars],
        DEVICE: [device or None for device in devices],
    }
