"""Putting a person's page together from the results of one or more models."""

from pathlib import Path
from typing import NamedTuple, cast

import pandas as pd

from bidsssm.core.cohort import shown_facts
from bidsssm.core.spaces import VoxelSpace
from bidsssm.model.stages import DifferentialDecision
from bidsssm.outputs.naming import Names
from bidsssm.report.findings_text import findings_table, regions_table
from bidsssm.report.pages import PersonPage, chapter_of
from bidsssm.report.parts import (
    Block,
    ReportPart,
    ResultTable,
    ScoreRanges,
    Section,
    stored_parts,
)
from bidsssm.report.person.caveats import shared_warnings
from bidsssm.report.person.diagnosis import classes_chart
from bidsssm.report.person.follow_up import change_sentence, sessions_table, trajectory
from bidsssm.report.person.impression import answer_of, impression
from bidsssm.report.person.measures import deviation_table, is_beyond, measures_blocks
from bidsssm.report.person.pattern_score import contributions_chart, further_figures
from bidsssm.report.person.pictures import alignment_picture, pictures
from bidsssm.report.person.profile import profile_rows
from bidsssm.report.person.result import PersonResult
from bidsssm.report.person.technique import model_text, reading_text
from bidsssm.report.wording import joined

_FACTS = {
    "age": "Age",
    "sex": "Sex",
    "scan_date": "Scanned",
    "tracer": "Tracer",
    "scanner": "Scanner",
    "reconstruction": "Reconstruction",
    "uptake_minutes": "Minutes from injection to mid-scan",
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
    """The model whose reading is shown: one that has findings, of voxels, and adjusted."""

    def fitness(result: PersonResult) -> tuple[bool, ...]:
        model = result.model
        return (
            result.is_abnormal,
            result.reading is not None,
            result.comparison.deviation is not None,
            not result.is_declined,
            isinstance(model.space, VoxelSpace),
            result.volume is not None,
            bool(model.covariates),
            model.found is not False,
            len(model.patterns) <= 1,
            model.variant is None,
        )

    return max(results, key=fitness)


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
        charts.append(ScoreRanges("Scores", caption, ranges))
    ordered = [(result.model, result.sessions) for result in results if result.ordered]
    if chart := trajectory(ordered):
        charts.append(chart)
    return charts


class _Tables(NamedTuple):
    """Of one model's comparison with its controls."""

    deviation: ResultTable | None
    findings: ResultTable | None
    regions: ResultTable | None
    measures: ResultTable | None  # `deviation`, where it stands in for a reading


def _tables_of(result: PersonResult) -> _Tables:
    deviation = result.comparison.deviation
    if deviation is None or result.scan is None:
        return _Tables(None, None, None, None)
    data, _ = result.scan
    table = deviation_table(result.model, deviation, data)
    if reading := result.reading:
        return _Tables(table, findings_table(reading), regions_table(reading), None)
    # Where this person alone has no reading, single values would mislead for the same reason.
    stands_in = deviation.norms.limits is None and len(table.frame) > 0
    return _Tables(table, None, None, table if stands_in else None)


def _scan_cell(result: PersonResult, measures: ResultTable | None) -> str:
    """What one model of several makes of the scan itself, as the column `abnormal` has it."""
    if result.reading is None:
        if measures and is_beyond(measures):
            return "no reading; some values are outside the controls' range"
        return "no reading"
    if not result.is_abnormal:
        return "no significant finding"
    return "abnormal, not explained by this model" if result.is_unexplained else "abnormal"


def _overview(results: list[PersonResult], tables: list[_Tables]) -> ResultTable:
    rows = [
        (each.model.name, answer_of(each).brief, _scan_cell(each, its.measures), each.row["status"])
        for each, its in zip(results, tables, strict=True)
    ]
    frame = pd.DataFrame(rows, columns=["model", "score", "scan", "checks"])
    frame["checks"] = frame["checks"].replace("scored", "passed")
    return ResultTable("", "Models", "Each has its own controls.", frame, len(frame))


def _score_text(result: PersonResult, *, is_alone: bool) -> str:
    """One model alone has its result in the impression."""
    if result.is_declined or not result.model.has_score:
        return ""
    sentences = [*answer_of(result).sentences[is_alone:], *further_figures(result)]
    if is_alone:
        return " ".join(sentences)
    change = change_sentence(result.model, result.sessions) if result.ordered else None
    return " ".join([f"{result.model.name}:", *sentences, *filter(None, [change])])


def _details(result: PersonResult) -> list[Block]:
    """What is folded away of each model."""
    blocks: list[Block | None] = [contributions_chart(result)]
    if isinstance(result.model.decision, DifferentialDecision) and not result.is_declined:
        blocks.append(classes_chart(result.model, result.row))
    if len(result.sessions) > 1:
        blocks.append(sessions_table(result.model, result.sessions, result.ordered))
    return list(filter(None, blocks))


def _of_the_scan(lead: PersonResult, tables: _Tables) -> list[Section]:
    findings: list[Block] = list(filter(None, [tables.findings, tables.measures]))
    deviation = lead.comparison.deviation
    if deviation and tables.measures and not isinstance(lead.model.space, VoxelSpace):
        findings = measures_blocks(deviation, tables.measures)
    return [
        Section("Findings", findings, is_main=True),
        Section("Pictures", pictures(lead), is_main=True),
        Section("Regional values", [tables.regions] if tables.regions else [], is_main=True),
    ]


def _of_the_scores(results: list[PersonResult], tables: list[_Tables]) -> Section:
    is_alone = len(results) == 1
    blocks: list[Block] = [] if is_alone else [_overview(results, tables)]
    blocks += _score_charts(results)
    blocks += filter(None, (_score_text(result, is_alone=is_alone) for result in results))
    return Section("Pattern scores", blocks, is_main=True)


def _technique(results: list[PersonResult]) -> Section:
    lead = results[0]
    blocks: list[Block] = [reading_text(lead, lead.reading)] if lead.reading else []
    blocks += map(model_text, results)
    return Section("Technique", blocks + alignment_picture(lead), is_main=True)


def _files(
    person: str, result: PersonResult, tables: _Tables, details: list[Block]
) -> dict[ResultTable, Path]:
    """The tables that are written for one model, and where."""
    others = [tables.deviation, ranges_table([result])]
    others += cast(list[ResultTable], stored_parts([Section("", details)]))
    written = [table for table in others if table and len(table.frame)]
    # A table of findings with no row says that there is none.
    written += filter(None, (tables.findings, tables.regions))
    names = Names.of(result.model.name, result.model.recipes)
    session = result.row["session_id"]
    return {table: names.of_person(person, session, "stats", table.key) for table in written}


def _opening(results: list[PersonResult], lead: _Tables) -> ReportPart:
    summary = impression(results, lead.measures)
    return ReportPart(summary, [text for text in shared_warnings(results) if text not in summary])


def impression_of(result: PersonResult) -> ReportPart:
    """Of one model, with the warnings under it."""
    return _opening([result], _tables_of(result))


def person_page(
    person: str, results: list[PersonResult], *, links_to_files: bool
) -> tuple[PersonPage, dict[ResultTable, Path]]:
    """Also gives each model's tables, with where they belong in the output folder."""
    lead = _lead(results)
    results = sorted(results, key=lambda result: result is not lead)
    tables = list(map(_tables_of, results))
    sections = [
        *_of_the_scan(lead, tables[0]),
        _of_the_scores(results, tables),
        _technique(results),
    ]
    files: dict[ResultTable, Path] = {}
    for result, its in zip(results, tables, strict=True):
        details = _details(result)
        files |= _files(person, result, its, details)
        if result is not lead:
            details = [*filter(None, (its.findings, its.measures)), *details]
        sections.append(Section(f"More on {result.model.name}", details))
    part = _opening(results, tables[0]) + ReportPart(sections=sections)
    chapter = chapter_of(person, part, {}, file_of=(files if links_to_files else {}).get)
    return PersonPage(person, lead.row["session_id"], _facts(results), chapter), files
