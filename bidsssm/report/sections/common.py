"""What every analysis tells: who was included, what was used, and whose scans are in doubt."""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import NO_GROUP, Cohort, Measurements, scan_names
from bidsssm.core.errors import listing
from bidsssm.core.features import (
    AtlasRecipe,
    CurveRecipe,
    FileRecipe,
    FreeSurferRecipe,
    ImageRecipe,
    Recipe,
    SegmentationRecipe,
    StoredAtlas,
    TableRecipe,
    TemplateRecipe,
    VoxelRecipe,
)
from bidsssm.core.spaces import Canvas
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.selection import (
    WILD_SDS,
    MeasureSelection,
    RegionSelection,
    Selection,
    VoxelSelection,
)
from bidsssm.derivation.settings import AnalysisSettings, Masked
from bidsssm.images.normalisation import SPACE
from bidsssm.model.scoring import OF_THE_MODEL
from bidsssm.report.parts import Block, BrainMap, ReportPart, ResultTable, ScanViews, Section
from bidsssm.report.sections.alignment_table import alignment_part
from bidsssm.report.sections.by_site import sites_part
from bidsssm.report.sections.covariate_tables import associations_part, sessions_part
from bidsssm.report.sections.headline import calibration_part, influence_part
from bidsssm.report.sections.pattern import differences_part
from bidsssm.report.sections.privacy_notes import privacy_part
from bidsssm.report.wording import counted, joined, so_many

_SMALL_GROUP = 10
_SHRUNKEN = 0.6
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
        + _set_aside_part(result.cohort)
        + _family_part(result.cohort)
        + ReportPart(methods=selection.methods + particular.methods)
        + findings
        + replace(particular, methods=[])
        + differences_part(result)
        + sites_part(result, settings)
        + calibration_part(result)
        + influence_part(result)
        + privacy_part(result)
        + replace(selection, methods=[])
        + associations_part(result, settings, plots_global_mean=plots_global_mean)
        + (sessions_part(result) if compares_sessions else ReportPart())
        + _quality(result)
    )
    return ReportPart(warnings=list(result.model.cautions)) + whole


def copy_warnings(cohort: Cohort) -> list[str]:
    if not cohort.copies:
        return []
    names, labels = scan_names(cohort.scans), cohort.labels
    people = cohort.scans[cohort.deriving].drop_duplicates(["person", "label"])
    sizes = np.bincount(people["label"], minlength=len(cohort.groups))
    warnings = [
        "These are copies of each other, or too alike to be of two people, so they count once "
        f"and share a fold: {listing((f'{names[a]} = {names[b]}' for a, b in cohort.copies), 6)}. "
        f"That leaves {joined(map(so_many, sizes, cohort.groups))}."
    ]
    if torn := [(a, b) for a, b in cohort.copies if NO_GROUP != labels[a] != labels[b] != NO_GROUP]:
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
    reasons = "; ".join(f"{name}: {why.finding}" for name, why in cohort.set_aside.items())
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
    blocks: list[Block] = [ResultTable("included", "Scans", "By group and role.", counts)]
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
    who = joined(map(so_many, sizes, cohort.groups)).removesuffix(" people")
    others = int((~cohort.deriving).sum())
    further = f"; {counted(others, 'further scan')} had no part in it" if others else ""
    people = len(set(cohort.participants[cohort.deriving]))
    visits = f" of {people:,} people" if people < cohort.deriving.sum() else ""
    methods = [
        f"The analysis was based on {who} scans{visits}{further}.",
        *(_recipe_text(recipe, first=not n) for n, recipe in enumerate(cohort.recipes)),
    ]
    return ReportPart([], warnings, [Section("Who was included", blocks)], methods)


def _recipe_text(recipe: Recipe, *, first: bool) -> str:
    images = ""
    if isinstance(recipe, FileRecipe):
        kind = filter(
            None, (recipe.tracer, recipe.entities.get("param"), recipe.entities["suffix"])
        )
        images = f"{' '.join(kind).replace('pet', 'PET')} images"
        images += f" in {recipe.space} space" if recipe.space else ""
    match recipe:
        case VoxelRecipe():
            text = f"the voxels of {images}"
        case AtlasRecipe(atlas=StoredAtlas() as atlas):
            text = f"means of {images} in the regions of {atlas.name}"
        case AtlasRecipe():
            text = (
                f"means of {images} in the 90 cerebral regions of AAL [@TzourioMazoyer2002], "
                "its cerebellar hemispheres and vermis, and an ellipsoid that approximates the pons"
            )
        case SegmentationRecipe():
            own = "volumes of" if recipe.measure == "volume" else f"means of {images} under"
            text = f"{own} each person's own segmentation"
        case CurveRecipe():
            text = "regional time-activity curves"
        case FreeSurferRecipe():
            text = f"regional {recipe.measure} from FreeSurfer [@Fischl2012]"
        case TableRecipe():
            text = "tabulated measures" + (
                f" ({listing(recipe.columns, 4)})" if recipe.columns else ""
            )
    if isinstance(recipe, FileRecipe) and recipe.window:
        text += ", averaged by frame duration from {:g} to {:g} min".format(*recipe.window)
    if recipe.normalise_by:
        text += (
            ", divided by "
            f"{recipe.normalise_by.replace('_', ' ').replace('icv', 'intracranial volume')}"
        )
    steps = _preparation_text(recipe) if isinstance(recipe, ImageRecipe) else []
    return " ".join([f"{'The' if first else 'Further'} features were {text}.", *steps])


def _preparation_text(recipe: ImageRecipe) -> list[str]:
    if isinstance(recipe, SegmentationRecipe) and recipe.measure == "volume":
        return []
    smoothing = "They were not smoothed here, and their own smoothing is not recorded."
    if recipe.smooth_fwhm:
        smoothing = f"They were given Gaussian smoothing to {recipe.total_fwhm:g} mm FWHM."
    elif None not in recipe.prior_fwhm:
        widths = joined(f"{fwhm:g}" for fwhm in recipe.prior_fwhm)
        smoothing = (
            f"They had been smoothed to {widths} mm FWHM."
            if any(recipe.prior_fwhm)
            else "They were not smoothed."
        )
    if not isinstance(recipe, TemplateRecipe) or recipe.template is None:
        return [smoothing]
    steps = [smoothing]
    if recipe.from_native:
        start = (
            "an FDG-like image of the ICBM 152 tissue maps [@Fonov2011]"
            if recipe.space == SPACE
            else "a template"
        )
        steps.insert(
            0,
            (
                "Each native scan, with any frames corrected for motion, was normalised without "
                "MRI by an "
                f"affine map and a stiff 7 × 8 × 7 cosine warp, to {start}"
                + (
                    " and then to the mean of the derivation scans."
                    if recipe.template.count
                    else "."
                )
            ),
        )
    if recipe.realigns:
        steps.append(
            "Each scan was realigned to the mean of the derivation scans by a 12-parameter affine "
            "map, "
            "and smoothed further if it was sharper than they were."
        )
    return steps


def selection_part(
    selection: Selection, settings: AnalysisSettings, cohort: Cohort, data: Measurements
) -> ReportPart:
    match selection:
        case VoxelSelection():
            return _mask(selection, cast(Masked, settings), cohort, data)
        case RegionSelection():
            return _regions(selection)
        case MeasureSelection():
            return _measures(selection)
    return ReportPart()


def _regions(selection: RegionSelection) -> ReportPart:
    warnings = []
    methods = [f"The analysis used {selection.size} regions."]
    if selection.dropped:
        warnings.append(f"Dropped, as some or all lack them: {listing(selection.dropped)}.")
    if selection.empty:
        cells = (f"{region} of {scan}" for region, scan in selection.empty)
        warnings.append(f"An empty region is taken as a missing value: {listing(cells, 30)}.")
        methods.append(
            f"{counted(len(selection.empty), 'empty value')} took the cohort's typical profile, at "
            "the level of that person's other regions."
        )
    return ReportPart(warnings=warnings, methods=methods)


def _mask(
    selection: VoxelSelection, settings: Masked, cohort: Cohort, data: Measurements
) -> ReportPart:
    warnings = [
        f"{name} has data in only {share:.0%} of the brain. What it lacks is left out for everyone."
        for name, share in selection.incomplete.items()
    ]
    if selection.share < _SHRUNKEN:
        warnings.append(
            f"The mask keeps only {selection.share:.0%} of the voxels that pass in a typical scan, "
            "and diseased tissue is the first to go. These scans shrink it most: "
            f"{listing(selection.losses['scan'].head(3))}."
        )
    share = "every one" if settings.mask_coverage == 1 else f"at least {settings.mask_coverage:.0%}"
    rule = (
        f"exceeded {100 * settings.mask_threshold:g}% of the scan's maximum in {share} of the "
        "derivation scans"
    )
    if settings.mask or data.signed:
        rule = "lay in the given mask" if settings.mask else "hold signed values"
    if settings.submask:
        rule += ", lay in the given sub-mask"
    words = (
        f"{selection.size:,} voxels that {rule} and were "
        f"{'measured' if data.signed else 'positive'} in all of them"
    )
    description = (
        "Of the voxels that pass in most scans but are not in the mask, how many each "
        "derivation scan fails, and in how many it has no data."
    )
    blocks: list[Block] = [
        BrainMap("Mask", f"The {words}.", cast(Canvas, data.canvas), cohort.in_mni),
        ResultTable(
            "masklosses", "Scans that shrink the mask most", description, selection.losses, 3
        ),
    ]
    return ReportPart([], warnings, [Section("Mask", blocks)], [f"The mask held the {words}."])


def _measures(found: MeasureSelection) -> ReportPart:
    leak = "Check that it does not define the diagnosis; if it does, leave it out."
    sentences: dict[str, Any] = {
        (
            f"A likely leak: on its own this separates the groups perfectly: {{}}. {leak}"
        ): found.separating,
        f"A likely leak: this is missing for the whole of one group: {{}}. {leak}": found.one_sided,
        "Dropped as empty: {}.": found.empty,
        "Dropped, as too few people have them, or differ in them: {}.": found.scarce,
        "Dropped as constant: {}.": found.constant,
        "A zero far below all other values is taken as missing: {}.": [
            f"{name} of {scan}" for name, scan in found.zeros
        ],
        f"Over {WILD_SDS} SDs from everyone else's, so check for a slip: {{}}.": [
            f"{name} of {scan} ({value:g})" for name, scan, value in found.wild
        ],
    }
    warnings = [text.format(listing(names)) for text, names in sentences.items() if len(names)]
    methods = f"The {counted(found.size, 'candidate feature')} were standardised"
    if found.missing.empty:
        return ReportPart(warnings=warnings, methods=[f"{methods} within each training fold."])
    cells = counted(int(found.missing.iloc[:, 1:].to_numpy().sum()), "missing cell")
    description = f"{cells} of the derivation were imputed by the mean of each training fold."
    table = ResultTable("missing", "Missing cells", description, found.missing, 10)
    methods += f", and {cells} imputed by the mean, within each training fold."
    return ReportPart([], [*warnings, description], [Section("Missing values", [table])], [methods])


def _quality(result: AnalysisResult[Any]) -> ReportPart:
    # That the model gives no verdict is said once, and is no fault of a scan.
    scores, names = result.scores.copy(), np.array(scan_names(result.scores))
    scores.loc[scores["reason_codes"].isin(OF_THE_MODEL), ["status", "reason"]] = (
        "scored",
        None,
    )
    warnings = [
        f"{counted(len(which), 'scan')} {outcome}: {listing(which, 6)}. The scores table says why."
        for status, outcome in (("declined", "declined, with no score"), ("flagged", "flagged"))
        if len(which := names[(scores["status"] == status).to_numpy()])
    ]
    sections = [_checks_section(scores, result.fit.data)] if result.model.is_pattern else []
    return ReportPart(warnings=warnings, sections=sections) + alignment_part(result)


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
    if data.previews is not None and (canvas := data.canvas) is not None:
        shown = order[:_MOST_VIEWS]
        which = "Every scan" if len(shown) == len(order) else f"The {len(shown)} most unusual scans"
        caption = (
            f"{which}, outliers first, under the outline of what was analysed. Flagged and "
            "declined scans are named in red."
        )
        doubtful = (severity[shown] < 2).tolist()
        views = data.previews[shown]
        blocks.append(
            ScanViews("Contact sheet", caption, views, names[: len(shown)], doubtful, canvas)
        )
    return Section("Scan checks", blocks)
