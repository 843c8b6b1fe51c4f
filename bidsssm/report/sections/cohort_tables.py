"""The people of a study: Table 1, their flow into the analysis, and each test cohort alone."""

from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import DERIVATION, Cohort, scan_names
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.demographics import demographics_of
from bidsssm.derivation.settings import EVERYONE
from bidsssm.estimators.statistics import group_p, t_test_name
from bidsssm.model.verdicts import leading_z
from bidsssm.report.parts import Block, Flow, ReportPart, ResultTable, section_of
from bidsssm.report.sections.headline import figure_text
from bidsssm.report.sections.performance_tables import (
    limit_name,
    marked_if_adjusted,
    performance_table,
)
from bidsssm.report.themes import PARTICIPANTS, TABLE_OF_COHORTS, TABLE_OF_PEOPLE
from bidsssm.report.wording import counted, joined, p_cell, so_many

_ANALYSED = "analysed"


def _cohort_name(cohort: Cohort, name: str) -> str:
    """Nothing is derived where a locked model is applied."""
    return _ANALYSED if cohort.tested and name == DERIVATION else name


def demographics_table(cohort: Cohort, scores: pd.DataFrame) -> ResultTable:
    frame = demographics_of(cohort)
    frame["cohort"] = [_cohort_name(cohort, name) for name in frame["cohort"]]
    rows: list[dict[str, object]] = []
    for name, of_cohort in frame.groupby("cohort", sort=False):
        tests: list[dict[str, object]] = []
        for (group, people), members in of_cohort.groupby(["group", "people"], sort=False):
            row: dict[str, object] = {"cohort": name, "group": group, "n": str(people)}
            test = row | {"group": f"p, {group} against {cohort.groups[0]}", "n": ""}
            for variable, values in members.groupby("variable", sort=False):
                heading = _heading(str(variable), values)
                row[heading] = _cell(values, frame[frame["variable"] == variable])
                test[heading] = p_cell(values["p"].iloc[0])
            rows.append(row)
            if members["p"].notna().any():
                tests.append(test)
        rows += tests
    description = (
        "Mean ± SD, or the count of each category; n is given where some values are missing. p is "
        "from Student's t-test (paired in a paired design), Fisher's exact test, or the "
        "chi-squared test for more than two categories."
    )
    is_counted = cohort.deriving | cohort.independent
    groups_of_each = pd.Series(cohort.labels[is_counted]).groupby(cohort.participants[is_counted])
    if groups_of_each.nunique().gt(1).any():
        description += (
            " People who were in several groups count in each, by their first scan in it."
        )
    if (is_counted & (scores["status"] == "declined").to_numpy()).any():
        description += " Scans that the checks declined count here, and not in the performance."
    return ResultTable(
        "demographics",
        "Participants",
        description,
        frame,
        shown=len(rows),
        display=pd.DataFrame(rows),
        manuscript=TABLE_OF_PEOPLE,
    )


def _heading(variable: str, values: pd.DataFrame) -> str:
    categories = values["category"].dropna()
    return f"{variable} ({' / '.join(categories)})" if len(categories) else variable


def _cell(values: pd.DataFrame, in_all_groups: pd.DataFrame) -> str:
    if values["category"].notna().any():
        counts = " / ".join(map(str, values["n"]))
        known = values["n"].sum()
        return counts if known == values["people"].iloc[0] else f"{counts} (n = {known})"
    row = values.iloc[0]
    spread = in_all_groups["sd"].max()
    decimals = max(1, 1 - int(np.floor(np.log10(spread)))) if spread > 0 else 1
    text = f"{row['mean']:z.{decimals}f}"
    if row["n"] > 1:
        text += f" ± {row['sd']:.{decimals}f}"
    return text if row["n"] == row["people"] else f"{text} (n = {row['n']})"


def flow_of(cohort: Cohort, scores: pd.DataFrame) -> Flow:
    names = cohort.cohort_names
    is_declined = (scores["status"] == "declined").to_numpy()
    boxes = []
    for name in (DERIVATION, *cohort.test_cohorts, ""):
        members = names == name
        if not members.any():
            continue
        groups = pd.Series(cohort.group_names[members]).value_counts().sort_index()
        lines = [_cohort_name(cohort, name) or "not counted", counted(members.sum(), "scan")]
        if name and list(groups.index) != [EVERYONE]:
            lines += [so_many(count, str(group)) for group, count in groups.items()]
        if declined := (members & is_declined).sum():
            lines.append(f"{declined} with no score")
        boxes.append(tuple(lines))
    present = {*scan_names(cohort.scans), *cohort.scans["participant_id"]}
    absent = pd.Series([why.finding for who, why in cohort.left_out.items() if who not in present])
    people = len(set(cohort.participants))
    caption = "How the scans were used."
    if (names == "").any():
        caption += " Those that are not counted are further scans, of other groups, or left out."
    return Flow(
        "Flow of participants",
        caption,
        top=f"{counted(len(names), 'scan')} of {people:,} people",
        aside=tuple(f"{count} left out: {why}" for why, count in absent.value_counts().items()),
        boxes=tuple(boxes),
        theme=PARTICIPANTS,
    )


def cohorts_part(result: AnalysisResult[Any]) -> ReportPart:
    """Each test cohort on its own, where there are several."""
    if len(result.cohort.test_cohorts) < 2 or not result.model.has_score:
        return ReportPart()
    blocks: list[Block] = []
    summary = []
    rows = {name: assessment.summary for name, assessment in result.by_cohort.items()}
    if rows:
        description = "By the saved model, in each cohort that has what the figures need."
        title = "Each test cohort"
        table = performance_table("cohorts", title, description, rows, "cohort", TABLE_OF_COHORTS)
        blocks.append(marked_if_adjusted(table, result))
        is_adjusted = bool(result.model.covariates)
        each = (
            f"cohort {name} has the {figure_text(figures, is_adjusted=is_adjusted)}"
            for name, figures in rows.items()
        )
        summary.append(f"Tested separately, {joined(each)}.")
    if "z" in result.scores and result.scores["z"].notna().any():
        by_group = _scores_by_cohort(result)
        blocks.append(by_group)
        summary += [
            f"In {row['cohort']}, {row['above_the_limit']} of "
            f"{so_many(row['people'], row['group'])} exceed the {limit_name(result.model)}."
            for row in by_group.frame.to_dict("records")
            if row["cohort"] not in rows
        ]
    return ReportPart(summary) + section_of("Each test cohort", blocks, is_main=True)


def _scores_by_cohort(result: AnalysisResult[Any]) -> ResultTable:
    cohort = result.cohort
    z, limit = leading_z(result.model, result.scores)
    rows = []
    for name, members in cohort.test_cohorts.items():
        scored = members & z.notna().to_numpy()
        controls = scored & (cohort.labels == 0)
        for label, group in enumerate(cohort.groups):
            people = scored & (cohort.labels == label)
            if not people.any():
                continue
            row = {"cohort": name, "group": group, "people": people.sum()}
            row |= {"mean_z": z[people].mean(), "sd": z[people].std()}
            row["above_the_limit"] = (z > limit)[people].sum()
            if label and min(people.sum(), controls.sum()) > 1:
                both = people | controls
                values = z.to_numpy()[both, np.newaxis]
                row["p"] = group_p(values, people[both], cohort.participants[both])[0]
                row["test"] = t_test_name(people[both], cohort.participants[both])
            rows.append(row)
    description = "z, adjusted if the model is, with a t-test against that cohort's own controls."
    return ResultTable(
        "cohortscores", "Scores in each test cohort", description, pd.DataFrame(rows)
    )
