"""One person's page: who they are, what the models say, and the pictures that those share."""

from typing import cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Measurements, shown_facts
from bidsssm.core.spaces import VoxelSpace
from bidsssm.model.registration_qc import fitted_sets
from bidsssm.model.schema import FittedModel
from bidsssm.model.verdicts import ABOVE
from bidsssm.outputs.writer import model_sidecar
from bidsssm.report.pages import PersonPage, chapter_of
from bidsssm.report.parts import (
    Block,
    Chart,
    ProfilePanel,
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
from bidsssm.report.sections.headline import standing
from bidsssm.report.sections.individual import brief, individual_part
from bidsssm.report.sections.person_result import PersonResult
from bidsssm.report.sections.profile import profile_rows
from bidsssm.report.wording import joined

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
        stated = shown_facts(result.facts.to_frame().T).iloc[0].to_dict()
        stated["session_id"] = result.row["session_id"].removeprefix("ses-")
        for name, value in stated.items():
            if pd.notna(value) and value != "":
                label = _FACTS.get(str(name).lower(), str(name))
                text = f"{value:g}" if isinstance(value, float) else str(value)
                known.setdefault(label, text)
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


def _alignment_caption(result: PersonResult, data: Measurements, at: int) -> str:
    caption = "The outline of what was analysed should follow the brain."
    fitted = fitted_sets(result.model.used_recipes, data)
    if not fitted:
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
        if figures["smoothed_mm"] < 0:
            caption += " It was sharpened to match the model's scans."
        if template.sides is None:
            caption += " This model cannot tell a left-right flip."
    return caption


def _pictures_of_the_scan(result: PersonResult) -> list[Block]:
    if result.scan is None:
        return []
    data, at = result.scan
    if data.previews is None or data.canvas is None:
        return []
    caption = _alignment_caption(result, data, at)
    views = data.previews[at, np.newaxis]
    blocks: list[Block] = [ScanViews("Alignment", caption, views, [""], [False], data.canvas)]
    volume = result.volume
    if volume is not None and data.grid is not None and np.nanmax(volume, initial=0) > 0:
        caption = "As it was scored; darker is more. Scroll in a panel to move through the brain."
        blocks.append(ScanStack("The scan", caption, volume, data.grid))
    return blocks


def _warnings_that_name(model: FittedModel) -> list[str | None]:
    """Its standing, and the last caution of a pattern of one group, which nothing validates."""
    is_of_one_group = len(model.groups) == 1 and model.origin is None
    if is_of_one_group and model.performance.held_out is None:
        return [standing(model), *model.cautions[-1:]]
    return [standing(model)]


def _shared_warnings(results: list[PersonResult], parts: list[ReportPart]) -> list[str]:
    """Each once, with the models that it is of, unless it is of all or names its model itself."""
    models_of: dict[str, list[FittedModel]] = {}
    for result, part in zip(results, parts, strict=True):
        declined = part.summary[:1] if result.row["status"] == "declined" else []
        for text in (*declined, *part.warnings):
            models_of.setdefault(text, []).append(result.model)
    warnings = []
    for text, models in models_of.items():
        if len(models) == len(results) or text in _warnings_that_name(models[0]):
            warnings.append(text)
        else:
            warnings.append(f"{', '.join(model.name for model in models)}: {text}")
    return warnings


def _score_charts(results: list[PersonResult]) -> list[Block]:
    charts: list[Block] = []
    ranges = ranges_table(results)
    if len(ranges.frame):
        caption = (
            "This person with the 95% interval, beside the middle 50% (bar) and 90% (line) of "
            "each reference group."
        )
        if provisional := [result.model.name for result in results if result.is_provisional]:
            caption += f" Provisional for {joined(provisional)}."
        charts.append(Chart("Scores", caption, (ProfilePanel(ranges, "z", "model", "z", ""),)))
    ordered = [(result.model, result.sessions) for result in results if result.ordered]
    if chart := trajectory(ordered):
        charts.append(chart)
    return charts


def _main_part(
    results: list[PersonResult], parts: list[ReportPart], regions: dict[str, ResultTable]
) -> ReportPart:
    """The top of the page. The first result leads."""
    lead = results[0]
    model = lead.model
    if len(results) == 1:
        summary = list(parts[0].summary)
        warnings = parts[0].warnings
    else:
        change = change_sentence(model, lead.sessions) if lead.ordered else None
        summary = [f"{model.name}: {change}"] if change else []
        warnings = _shared_warnings(results, parts)
    blocks = _score_charts(results)
    if lead.deviation and lead.scan:
        data, _ = lead.scan
        table = regions[model.name]
        is_above = lead.verdict == ABOVE
        summary.append(deviation_sentence(model, lead.deviation, table, is_above=is_above))
        blocks += deviation_blocks(model, lead.deviation, data, table)
    elif lead.row["status"] != "declined" and (model.norms or len(model.groups) > 1):
        blocks.append(f"There is no deviation map: {why_no_deviation(model, lead.row)}.")
    blocks += _pictures_of_the_scan(lead)
    return ReportPart(summary, warnings, [Section("", blocks, is_main=True)])


def person_page(
    person: str, results: list[PersonResult]
) -> tuple[PersonPage, dict[str, list[ResultTable]]]:
    """Also gives each model's tables, to be written."""
    lead = _lead(results)
    results = sorted(results, key=lambda result: result is not lead)
    parts = list(map(individual_part, results))
    regions = {}
    for result in results:
        if result.deviation and result.scan:
            data, _ = result.scan
            regions[result.model.name] = regions_table(result.model, result.deviation, data)
    main = _main_part(results, parts, regions)
    chapters = []
    tables = {}
    for result, part in zip(results, parts, strict=True):
        name = result.model.name
        candidates = (regions.get(name), ranges_table([result]))
        against_controls = [table for table in candidates if table and len(table.frame)]
        tables[name] = [*against_controls, *cast(list[ResultTable], stored_parts(part.sections))]
        if result is not lead:
            part += section_of("", against_controls)
        chapters.append(chapter_of(name, part, model_sidecar(result.model)))
    page = PersonPage(
        person, _facts(results), chapter_of(person, main, {}), chapters, list(map(brief, results))
    )
    return page, tables
