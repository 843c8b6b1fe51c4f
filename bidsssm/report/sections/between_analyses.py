"""The analyses of one study against each other."""

from typing import cast

import pandas as pd

from bidsssm.core.spaces import Canvas
from bidsssm.derivation.comparison import Comparison, Contest
from bidsssm.report.parts import (
    Block,
    BrainMap,
    Chart,
    ReportPart,
    ResultMap,
    ResultTable,
    section_of,
)
from bidsssm.report.sections.pattern import rows_of_maps, standardised
from bidsssm.report.sections.performance_tables import (
    differences_table,
    performance_table,
    roc_panel,
)
from bidsssm.report.themes import PATTERN, PERFORMANCE, TABLE_OF_DETAILS, TABLE_OF_PERFORMANCE
from bidsssm.report.wording import counted, joined


def comparison_part(comparison: Comparison) -> ReportPart:
    blocks: list[Block] = []
    for number, contest in enumerate(comparison.contests, start=1):
        blocks += _on_identical_folds(contest, str(number) if len(comparison.contests) > 1 else "")
    if comparison.apart:
        blocks.append(
            f"No other analysis has the same scans and groups as {', '.join(comparison.apart)}, so "
            "there are no identical folds on which to compare their performance."
        )
    if len(comparison.similarity):
        description = (
            "Pearson's r of the weights, over the voxels or regions that both have, and of the "
            "scores, over the people of their groups (held-out ones in the derivation). Sets of "
            "scores are compared by the RV coefficient."
        )
        blocks.append(
            ResultTable(
                "similarity",
                "Similarity",
                description,
                comparison.similarity,
                36,
                manuscript=TABLE_OF_DETAILS,
            )
        )
    warnings = [
        f"{first} and {second} differ by only {counted(count, 'scan')}, which could be worked out "
        "from the two model files together. Share only one of them."
        for first, second, count in comparison.revealing
    ]
    return (
        section_of("", blocks[:2], is_main=True)
        + section_of("The patterns", _maps(comparison))
        + section_of("Paired differences and similarity", blocks[2:])
        + ReportPart(warnings=warnings, methods=_methods(comparison))
    )


def _maps(comparison: Comparison) -> list[Block]:
    """All patterns that have a brain, and those of the same groups next to each other."""
    drawn = [analysis for analysis in comparison.analyses if analysis.canvas and analysis.patterns]
    by_groups: dict[str, dict[str, ResultMap]] = {}
    for analysis in drawn:
        controls, *cases = analysis.groups
        for at, (name, weights) in enumerate(analysis.patterns.items()):
            groups = f", {cases[at]} against {controls}" if cases else ""
            statmap = ResultMap("", "", standardised(weights), canvas=analysis.canvas)
            by_groups.setdefault(groups, {})[name] = statmap
    maps = {}
    first = None
    for groups, alike in by_groups.items():
        first = first or next(iter(alike))
        for at, (name, statmap) in enumerate(alike.items()):
            other = next(iter(alike)) if at else first
            maps[f"{name}{groups}{_likeness(comparison.similarity, name, other)}"] = statmap
    if len(maps) < 2:
        return []
    caption = "z-scored weights. Red is relatively higher where the score is high, and blue lower."
    in_mni = all(analysis.in_mni for analysis in drawn)
    empty = BrainMap("The patterns", caption, cast(Canvas, drawn[0].canvas), in_mni, theme=PATTERN)
    return rows_of_maps(empty, maps)


def _likeness(similarity: pd.DataFrame, name: str, other: str) -> str:
    if "r_pattern" not in similarity:
        return ""
    is_the_pair = similarity[["first", "second"]].isin([name, other]).all(axis=1)
    r = similarity.loc[is_the_pair, "r_pattern"].dropna()
    return f": r = {r.iloc[0]:z.2f} with {other}" if len(r) else ""


def _methods(comparison: Comparison) -> list[str]:
    methods = [
        f"{joined(contest.assessments)} were compared on identical cross-validation folds. The "
        "interval and p of each difference in AUC came from repeating both validations in the same "
        "bootstrap resamples of participants, with no correction for the number of pairs."
        for contest in comparison.contests
    ]
    if len(comparison.similarity):
        methods.append("Patterns and scores were correlated between analyses.")
    return methods


def _on_identical_folds(contest: Contest, key: str) -> list[Block]:
    staged = {f"{name}, two-stage": assessment for name, assessment in contest.staged.items()}
    assessments = contest.assessments | staged
    results = {name: assessment.summary for name, assessment in assessments.items()}
    description = (
        "Held-out results on one shared split of the same scans. SDs are over its repeats. An "
        "analysis with covariates or sites is judged by its adjusted score, and called at the "
        "upper limit of normal."
    )
    if staged:
        description += " A two-stage diagnosis has folds of its own, which hold its other classes."
    table = performance_table(
        f"performance{key}",
        "Performance on identical folds",
        description,
        results,
        "analysis",
        TABLE_OF_PERFORMANCE,
    )
    assert table.display is not None
    if len(set(contest.cases)) > 1:
        for frame in (table.frame, table.display):
            frame.insert(1, "case", contest.cases + contest.cases[:1] * len(staged))
    for name in ("auc", "sensitivity", "specificity"):
        table.frame[f"{name}_sd_over_repeats"] = contest.spread[name]
        table.display[f"{name[:4]}_sd"] = contest.spread[name]
    roc = roc_panel(
        f"roc{key}",
        {name: assessment.curves[""] for name, assessment in assessments.items()},
    )
    return [
        table,
        Chart(
            "ROC curves on identical folds",
            "Each is the mean of the repeats.",
            (roc,),
            theme=PERFORMANCE,
        ),
        differences_table(f"differences{key}", contest.differences),
    ]
