"""The analyses of one study against each other."""

from bidsssm.derivation.comparison import Comparison, Contest
from bidsssm.report.parts import Block, Chart, ReportPart, ResultTable, section_of
from bidsssm.report.sections.performance_tables import (
    differences_table,
    performance_table,
    roc_panel,
)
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
            "scores, over the scans that both have (held-out ones for derivation scans). Sets of "
            "scores are compared by the RV coefficient."
        )
        blocks.append(
            ResultTable("similarity", "Similarity", description, comparison.similarity, shown=36)
        )
    warnings = [
        f"{first} and {second} differ by only {counted(count, 'scan')}, which could be worked out "
        "from the two model files together. Share only one of them."
        for first, second, count in comparison.revealing
    ]
    return (
        section_of("", blocks[:2], is_main=True)
        + section_of("Paired differences and similarity", blocks[2:])
        + ReportPart(warnings=warnings, methods=_methods(comparison))
    )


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
    results = {name: assessment.summary for name, assessment in contest.assessments.items()}
    description = (
        "Held-out results on one shared split of the same scans. SDs are over its repeats."
    )
    table = performance_table(
        f"performance{key}", "Performance on identical folds", description, results, "analysis"
    )
    assert table.display is not None
    if len(set(contest.cases)) > 1:
        for frame in (table.frame, table.display):
            frame.insert(1, "case", contest.cases)
    for name in ("auc", "sensitivity", "specificity"):
        table.frame[f"{name}_sd_over_repeats"] = contest.spread[name]
        table.display[f"{name[:4]}_sd"] = contest.spread[name]
    roc = roc_panel(
        f"roc{key}",
        {name: assessment.curves[""] for name, assessment in contest.assessments.items()},
    )
    return [
        table,
        Chart("ROC curves on identical folds", "Each is the mean of the repeats.", (roc,)),
        differences_table(f"differences{key}", contest.differences),
    ]
