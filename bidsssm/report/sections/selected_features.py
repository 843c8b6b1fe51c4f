"""Which voxels, regions or measures an analysis used, and which it had to drop."""

from typing import cast

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import listing
from bidsssm.core.spaces import Canvas
from bidsssm.derivation.selection import (
    WILD_SDS,
    MeasureSelection,
    RegionSelection,
    VoxelSelection,
)
from bidsssm.derivation.settings import Masked
from bidsssm.report.parts import Block, BrainMap, ReportPart, ResultTable, Section
from bidsssm.report.wording import counted

_SHRUNKEN = 0.6


def regions_part(selection: RegionSelection) -> ReportPart:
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


def mask_part(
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


def _measure_warnings(selection: MeasureSelection) -> list[str]:
    leak = " Check that it does not define the diagnosis; if it does, leave it out."
    zeros = [f"{name} of {scan}" for name, scan in selection.zeros]
    wild = [f"{name} of {scan} ({value:g})" for name, scan, value in selection.wild]
    findings = (
        (
            "A likely leak: on its own this separates the groups perfectly",
            selection.separating,
            leak,
        ),
        ("A likely leak: this is missing for the whole of one group", selection.one_sided, leak),
        ("Dropped as empty", selection.empty, ""),
        ("Dropped, as too few people have them, or differ in them", selection.scarce, ""),
        ("Dropped as constant", selection.constant, ""),
        ("A zero far below all other values is taken as missing", zeros, ""),
        (f"Over {WILD_SDS} SDs from everyone else's, so check for a slip", wild, ""),
    )
    return [f"{what}: {listing(names)}.{advice}" for what, names, advice in findings if len(names)]


def measures_part(selection: MeasureSelection) -> ReportPart:
    warnings = _measure_warnings(selection)
    methods = f"The {counted(selection.size, 'candidate feature')} were standardised"
    if selection.missing.empty:
        return ReportPart(warnings=warnings, methods=[f"{methods} within each training fold."])
    cells = counted(int(selection.missing.iloc[:, 1:].to_numpy().sum()), "missing cell")
    description = f"{cells} of the derivation were imputed by the mean of each training fold."
    table = ResultTable("missing", "Missing cells", description, selection.missing, 10)
    methods += f", and {cells} imputed by the mean, within each training fold."
    return ReportPart([], [*warnings, description], [Section("Missing values", [table])], [methods])
