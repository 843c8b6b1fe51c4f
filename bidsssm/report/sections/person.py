"""One person's page: who they are, what the models say, and the pictures that those share."""

from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import shown_facts
from bidsssm.core.spaces import VoxelSpace
from bidsssm.model.registration_qc import fitted_sets
from bidsssm.model.verdicts import ABOVE
from bidsssm.outputs.writer import model_sidecar
from bidsssm.report.pages import PersonPage, chapter_of
from bidsssm.report.parts import (
    Block,
    Chart,
    Panel,
    ReportPart,
    ResultTable,
    ScanStack,
    ScanViews,
    Section,
    section_of,
    stored_parts,
)
from bidsssm.report.sections.deviation_maps import (
    deviation_blocks,
    deviation_sentence,
    regions_table,
    why_no_deviation,
)
from bidsssm.report.sections.follow_up import change_sentence, trajectory
from bidsssm.report.sections.individual import brief, individual_part
from bidsssm.report.sections.person_result import PersonResult
from bidsssm.report.sections.profile import profile_rows

_FACTS = {
    "age": "Age",
    "sex": "Sex",
    "scan_date": "Scanned",
    "tracer": "Tracer",
    "scanner": "Scanner",
    "session_id": "Session",
}


def _facts(results: list[PersonResult]) -> dict[str, str]:
    known: dict[str, str] = {}
    for result in results:
        stated = shown_facts(result.facts.to_frame().T).iloc[0].to_dict() | {
            "session_id": result.row["session_id"].removeprefix("ses-")
        }
        for name, value in stated.items():
            if pd.notna(value) and value != "":
                known.setdefault(
                    _FACTS.get(str(name).lower(), str(name)),
                    f"{value:g}" if isinstance(value, float) else str(value),
                )
    return {
        name: known[name] for name in dict.fromkeys([*_FACTS.values(), *known]) if name in known
    }


def ranges_table(results: list[PersonResult]) -> ResultTable:
    description = (
        "This person's z with its interval and limit, and quantiles of z in the reference groups."
    )
    frame = pd.DataFrame([row for result in results for row in profile_rows(result)])
    return ResultTable("ranges", "Reference ranges", description, frame, 0)


def _lead(results: list[PersonResult]) -> PersonResult:
    """The model whose map is shown: one of voxels if any, and a plain, adjusted pattern first."""

    def fitness(result: PersonResult) -> tuple[bool, ...]:
        model = result.model
        return (
            result.deviation is not None,
            isinstance(model.space, VoxelSpace),
            result.volume is not None,
            model.found is not False,
            len(model.patterns) == 1,
            bool(model.covariates),
            model.variant is None,
        )

    return max(results, key=fitness)


def _pictures_of_the_scan(result: PersonResult) -> list[Block]:
    if (
        result.scan is None
        or result.scan[0].previews is None
        or (canvas := result.scan[0].canvas) is None
    ):
        return []
    data, at = result.scan
    caption = "The outline of what was analysed should follow the brain."
    if not (fitted := fitted_sets(result.model.used_recipes, data)):
        caption += (
            " This model takes a scan as it lies, and a shift of a few mm or a left-right flip "
            "changes the score unnoticed."
        )
    elif result.row["status"] != "declined":
        _, template, fits = fitted[0]
        figures = fits.figures.iloc[at]
        if figures["is_native"]:
            caption += " The scan was normalised to the model's mean image."
        elif figures["moved_mm"] > 0:
            caption += (
                f" The scan was moved by {figures['moved_mm']:.1f} mm (RMS) onto the model's mean "
                "image."
            )
        if figures["smoothed_mm"] > 0:
            caption += (
                f" It was smoothed by another {figures['smoothed_mm']:.0f} mm to match the model's "
                "scans."
            )
        if template.sides is None:
            caption += " This model cannot tell a left-right flip."
    blocks: list[Block] = [
        ScanViews(
            "Alignment", caption, result.scan[0].previews[at, np.newaxis], [""], [False], canvas
        )
    ]
    if (
        result.volume is not None
        and data.grid is not None
        and np.nanmax(result.volume, initial=0) > 0
    ):
        blocks.append(
            ScanStack(
                "The scan",
                "As it was scored; darker is more. Scroll in a panel to move through the brain.",
                result.volume,
                data.grid,
            )
        )
    return blocks


def _shared_warnings(results: list[PersonResult], parts: list[ReportPart]) -> list[str]:
    """Each once, with the models that it is of."""
    by_text: dict[str, list[str]] = {}
    for result, part in zip(results, parts, strict=True):
        declined = part.summary[:1] if result.row["status"] == "declined" else []
        for text in (*declined, *part.warnings):
            by_text.setdefault(text, []).append(result.model.name)
    return [
        text
        if len(names) == len(results) or text.startswith(names[0])
        else f"{', '.join(names)}: {text}"
        for text, names in by_text.items()
    ]


def person_page(
    person: str, results: list[PersonResult]
) -> tuple[PersonPage, dict[str, list[ResultTable]]]:
    """Also gives each model's tables, to be written."""
    lead = _lead(results)
    results = sorted(results, key=lambda result: result is not lead)
    parts = list(map(individual_part, results))
    regions = {
        result.model.name: regions_table(result.model, result.deviation, result.scan[0])
        for result in results
        if result.deviation and result.scan
    }
    summary, warnings = list(parts[0].summary), parts[0].warnings
    if len(results) > 1:
        change = change_sentence(lead.model, lead.sessions) if lead.ordered else None
        summary, warnings = (
            [f"{lead.model.name}: {change}"] if change else [],
            _shared_warnings(results, parts),
        )
    blocks: list[Block] = []
    if len((ranges := ranges_table(results)).frame):
        caption = (
            "This person with the 95% interval, beside the middle 50% (bar) and 90% (line) of "
            "each reference group."
        )
        blocks.append(Chart("Scores", caption, (Panel("profile", ranges, "z", "model", "z", ""),)))
    if chart := trajectory([(one.model, one.sessions) for one in results if one.ordered]):
        blocks.append(chart)
    if lead.deviation and lead.scan:
        summary.append(
            deviation_sentence(
                lead.model, lead.deviation, regions[lead.model.name], is_above=lead.verdict == ABOVE
            )
        )
        blocks += deviation_blocks(
            lead.model, lead.deviation, lead.scan[0], regions[lead.model.name]
        )
    elif lead.row["status"] != "declined" and (lead.model.norms or len(lead.model.groups) > 1):
        blocks.append(f"There is no deviation map: {why_no_deviation(lead.model, lead.row)}.")
    main = ReportPart(
        summary, warnings, [Section("", blocks + _pictures_of_the_scan(lead), is_main=True)]
    )
    chapters, tables = [], {}
    for result, part in zip(results, parts, strict=True):
        name = result.model.name
        own = [
            table
            for table in (regions.get(name), ranges_table([result]))
            if table and len(table.frame)
        ]
        tables[name] = [*own, *cast(list[ResultTable], stored_parts(part.sections))]
        if result is not lead:
            part += section_of("", own)
        chapters.append(chapter_of(name, part, model_sidecar(result.model)))
    page = PersonPage(
        person, _facts(results), chapter_of(person, main, {}), chapters, list(map(brief, results))
    )
    return page, tables
