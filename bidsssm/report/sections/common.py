"""What every analysis tells: who was included, what was used, and whose scans are in doubt."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import NO_GROUP, Cohort, Measurements, scan_names
from bidsssm.core.errors import listing
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.selection import (
    MeasureSelection,
    RegionSelection,
    Selection,
    VoxelSelection,
)
from bidsssm.derivation.settings import EVERYONE, AnalysisSettings, Masked
from bidsssm.model.scoring import OF_THE_MODEL
from bidsssm.report.group_names import group_name
from bidsssm.report.parts import (
    NEW_PARAGRAPH,
    Block,
    ReportPart,
    ResultTable,
    ScanViews,
    Section,
    with_group_colours,
)
from bidsssm.report.sections.alignment_table import alignment_part
from bidsssm.report.sections.as_published import conventions_part
from bidsssm.report.sections.by_site import sites_part
from bidsssm.report.sections.by_subgroup import subgroups_part
from bidsssm.report.sections.cohort_tables import cohorts_part, demographics_table, flow_of
from bidsssm.report.sections.covariate_tables import associations_part, sessions_part
from bidsssm.report.sections.headline import (
    calibration_part,
    chance_part,
    folds_part,
    influence_part,
)
from bidsssm.report.sections.independent_pattern import independence_part
from bidsssm.report.sections.other_scanners import other_scanners_part
from bidsssm.report.sections.pattern import differences_part
from bidsssm.report.sections.privacy_notes import privacy_part
from bidsssm.report.sections.readings import readings_part
from bidsssm.report.sections.recipe_wording import recipe_text
from bidsssm.report.sections.selected_features import mask_part, measures_part, regions_part
from bidsssm.report.wording import counted, joined, so_many

_CHECKS = "Scan checks"
_SMALL_GROUP = 10
_MOST_VIEWS = 120


def framed(
    result: AnalysisResult[Any],
    settings: AnalysisSettings,
    *,
    findings: ReportPart,
    particular: ReportPart,
    plots_global_mean: bool = False,
    compares_sessions: bool = True,
) -> ReportPart:
    """A method's findings and its own sections, among those that all methods have."""
    selection = selection_part(result.fit.selection, settings, result.cohort, result.fit.data)
    whole = (
        _inclusion(result.cohort, result.scores)
        + conventions_part(settings)
        + _set_aside_part(result.cohort)
        + _family_part(result.cohort)
        + NEW_PARAGRAPH
        + ReportPart(methods=selection.methods + particular.methods)
        + NEW_PARAGRAPH
        + findings
        + ReportPart(summary=list(result.model.weaknesses))
        + cohorts_part(result)
        + independence_part(result)
        + subgroups_part(result)
        + replace(particular, methods=[])
        + NEW_PARAGRAPH
        + differences_part(result)
        + readings_part(result)
        + other_scanners_part(result, settings)
        + sites_part(result, settings)
        + calibration_part(result)
        + folds_part(result)
        + chance_part(result)
        + influence_part(result)
        + privacy_part(result)
        + replace(selection, methods=[])
        + associations_part(result, settings, plots_global_mean=plots_global_mean)
        + (sessions_part(result) if compares_sessions else ReportPart())
        + _quality(result)
    )
    whole = with_group_colours(whole, result.cohort.groups)
    return ReportPart(warnings=list(result.model.cautions)) + whole


def copy_warnings(cohort: Cohort) -> list[str]:
    """Which scans are copies of each other, and whether any lie in different groups."""
    if not cohort.copies:
        return []
    names = scan_names(cohort.scans)
    labels = cohort.labels
    people = cohort.scans[cohort.deriving].drop_duplicates(["person", "label"])
    sizes = np.bincount(people["label"], minlength=len(cohort.groups))
    warnings = [
        "These are copies of each other, or too alike to be of two people, so they count once "
        f"and share a fold: {listing((f'{names[a]} = {names[b]}' for a, b in cohort.copies), 6)}. "
        f"That leaves {joined(map(so_many, sizes, cohort.groups))}."
    ]
    grouped = [(a, b) for a, b in cohort.copies if NO_GROUP not in (labels[a], labels[b])]
    torn = [(a, b) for a, b in grouped if labels[a] != labels[b]]
    if torn:
        named = listing((f"{names[a]} and {names[b]}" for a, b in torn), 6)
        warnings.append(f"Some copies are in different groups, so check their labels: {named}.")
    return warnings


def set_aside_warnings(cohort: Cohort) -> list[str]:
    """A line for each failed scan, so that the log names them all."""
    return [
        f"{name} is set aside as a technical failure: {reason}."
        for name, reason in cohort.set_aside.items()
    ]


def _set_aside_part(cohort: Cohort) -> ReportPart:
    if not cohort.set_aside:
        return ReportPart()
    frame = pd.DataFrame(cohort.set_aside.items(), columns=["scan", "reason"]).astype(str)
    description = "Technical failures, found by rules that do not see the groups."
    table = ResultTable("setaside", "Set aside", description, frame, len(frame))
    reasons = "; ".join(dict.fromkeys(why.finding for why in cohort.set_aside.values()))
    methods = (
        f"Quality control, by rules that were blind to the labels, set aside "
        f"{counted(len(frame), 'scan')} as technical failures ({reasons})."
    )
    return ReportPart([], set_aside_warnings(cohort), [Section("Set aside", [table])], [methods])


def _family_part(cohort: Cohort) -> ReportPart:
    if cohort.family_column is None:
        return ReportPart()
    people = len(set(cohort.participants[cohort.deriving]))
    families = len(set(cohort.families[cohort.deriving]))
    methods = (
        f"The {people:,} people came from {families:,} families (column {cohort.family_column}). "
        "Each family was kept in one fold and resampled as a whole. Labels were permuted within "
        "families that held several groups, and otherwise among whole families."
    )
    others = cohort.familiar & ~np.isin(cohort.participants, cohort.participants[cohort.deriving])
    warnings = []
    if others.any():
        warnings.append(
            "These have a relative in the derivation, so they get held-out scores and do not count "
            f"as new people: {listing(scan_names(cohort.scans[others]), 6)}."
        )
    return ReportPart(warnings=warnings, methods=[methods])


def _inclusion(cohort: Cohort, scores: pd.DataFrame) -> ReportPart:
    groups = cohort.group_names
    declined = (scores["status"] == "declined").to_numpy()
    counts = pd.DataFrame(
        {
            "group": name,
            "derivation": (cohort.deriving & (groups == name)).sum(),
            "prospective": (~cohort.deriving & (groups == name)).sum(),
            "of_which_declined": (declined & (groups == name)).sum(),
        }
        for name in dict.fromkeys([*cohort.groups, *groups])
    )
    key = "".join(f" {group} is {meaning}." for group, meaning in cohort.meanings.items())
    blocks: list[Block] = [
        demographics_table(cohort, scores),
        flow_of(cohort, scores),
        ResultTable("included", "Scans", f"By group and role.{key}", counts),
    ]
    warnings = [*copy_warnings(cohort), *cohort.notes]
    if cohort.left_out:
        frame = pd.DataFrame(cohort.left_out.items(), columns=["who", "why"]).astype(str)
        blocks.append(
            ResultTable("leftout", "Left out", "Who is not in the derivation, and why.", frame)
        )
        reasons = listing(dict.fromkeys(why.finding for why in cohort.left_out.values()), 2)
        warnings.append(f"Left out of the derivation: {listing(cohort.left_out, 6)} ({reasons}).")
    sizes = counts["derivation"][: len(cohort.groups)]
    if 0 < sizes.min() < _SMALL_GROUP:
        warnings.append(f"A group has only {sizes.min()} scans, so every figure here is uncertain.")
    who = joined(map(partial(_group_size, cohort), sizes, cohort.groups))
    others = int((~cohort.deriving).sum())
    further = f"; {counted(others, 'further scan')} had no part in the fit" if others else ""
    people = len(set(cohort.participants[cohort.deriving]))
    visits = f" of {people:,} people" if people < cohort.deriving.sum() else ""
    methods = [
        f"The analysis was based on {who}{visits}{further}.",
        *(
            recipe_text(recipe, first=at == 0)
            for at, recipe in enumerate(cohort.candidates or cohort.recipes)
        ),
    ]
    return ReportPart([], warnings, [Section("Who was included", blocks)], methods)


def _group_size(cohort: Cohort, size: int, group: str) -> str:
    scans = counted(size, "scan")
    return scans if group == EVERYONE else f"{scans} of {group_name(cohort, group)}"


def selection_part(
    selection: Selection, settings: AnalysisSettings, cohort: Cohort, data: Measurements
) -> ReportPart:
    """Which voxels, regions or measures were used."""
    match selection:
        case VoxelSelection():
            return mask_part(selection, cast(Masked, settings), cohort, data)
        case RegionSelection():
            return regions_part(selection)
        case MeasureSelection():
            return measures_part(selection)
    return ReportPart()


def _quality(result: AnalysisResult[Any]) -> ReportPart:
    # That the model gives no verdict is said once, and is no fault of a scan.
    scores = result.scores.copy()
    names = np.array(scan_names(result.scores))
    scores.loc[scores["reason_codes"].isin(OF_THE_MODEL), ["status", "reason"]] = (
        "scored",
        None,
    )
    warnings = []
    for status, outcome in (("declined", "declined, with no score"), ("flagged", "flagged")):
        which = names[(scores["status"] == status).to_numpy()]
        if len(which):
            warnings.append(
                f"{counted(len(which), 'scan')} {outcome}: {listing(which, 6)}. The report gives "
                f"the reasons under “{_CHECKS}”."
            )
    sections = []
    if result.model.is_pattern:
        sections.append(_checks_section(scores, result.fit.data))
    elif warnings:
        sections.append(_reasons_section(scores))
    return ReportPart(warnings=warnings, sections=sections) + alignment_part(result)


def _reasons_section(scores: pd.DataFrame) -> Section:
    doubted = scores[scores["status"] != "scored"]
    frame = doubted[["status", "reason"]].set_axis(pd.Index(scan_names(doubted), name="scan"))
    table = ResultTable("checks", "Flagged and declined", "", frame.reset_index(), len(frame))
    return Section(_CHECKS, [table])


def _checks_section(scores: pd.DataFrame, data: Measurements) -> Section:
    """The scans' measures and their contact sheet, outliers first."""
    severity = scores["status"].map({"declined": 0, "flagged": 1, "scored": 2}).to_numpy()
    order = np.lexsort((-scores["residual_rms"].to_numpy(), severity))
    worst_first = scores.iloc[order]
    names = scan_names(worst_first)
    frame = worst_first[["status", "coverage", "residual_rms", "profile_correlation", "reason"]]
    blocks: list[Block] = [
        ResultTable(
            "checks",
            "The most unusual scans",
            "The share of the pattern's squared weight that each scan covers, the RMS of its "
            "residual log profile, and its correlation with the derivation's mean profile.",
            frame.set_axis(pd.Index(names, name="scan")).reset_index(),
            shown=max(3, int((severity < 2).sum())),
        )
    ]
    if data.previews is not None and data.canvas is not None:
        shown = order[:_MOST_VIEWS]
        which = "Every scan" if len(shown) == len(order) else f"The {len(shown)} most unusual scans"
        caption = (
            f"{which}, outliers first, under the outline of what was analysed. Flagged and "
            "declined scans are named in red."
        )
        doubtful = (severity[shown] < 2).tolist()
        views = data.previews[shown]
        blocks.append(
            ScanViews("Contact sheet", caption, views, names[: len(shown)], doubtful, data.canvas)
        )
    return Section(_CHECKS, blocks)
