"""Scores against covariates and clinical measures, and from one session to the next."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import listing
from bidsssm.core.spaces import MeasureSpace
from bidsssm.derivation.associations import Balance, long_format
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.settings import EVERYONE, AnalysisSettings, Role, TwoGroupSettings
from bidsssm.model.schema import Discrimination
from bidsssm.report.group_names import group_name
from bidsssm.report.parts import (
    Block,
    Chart,
    PathPanel,
    PointPanel,
    ReportPart,
    ResultTable,
    Section,
    section_of,
)
from bidsssm.report.sections.performance_tables import performance_table
from bidsssm.report.themes import CLINICAL, TABLE_OF_DETAILS
from bidsssm.report.wording import joined, p_text, with_interval
from bidsssm.validation.permutation import SIGNIFICANCE

_MOST_TOLD = 6  # changes between sessions, in the summary


def associations_part(
    result: AnalysisResult[Any], settings: AnalysisSettings, *, plots_global_mean: bool
) -> ReportPart:
    covariates = _covariates(result, can_adjust=isinstance(settings, TwoGroupSettings))
    return covariates + _clinical(result, settings.columns_of(Role.CLINICAL), plots_global_mean)


def _group_text(balance: Balance, group: dict[str, float]) -> str:
    """The cases or the controls: their counts by category, or their mean and SD."""
    if np.isnan(balance.difference):
        return joined(
            f"{count} coded {category}" if category[:1].isdigit() else f"{count} {category}"
            for category, count in group.items()
        )
    scale = max(balance.cases["sd"], balance.controls["sd"], abs(balance.difference) / 2)
    decimals = max(1, -int(np.floor(np.log10(scale / 3))))
    return f"{group['mean']:.{decimals}f} ± {group['sd']:.{decimals}f}"


def _balance(balances: list[Balance], cohort: Cohort) -> tuple[list[Block], list[str]]:
    rows = []
    warnings = []
    control_name = group_name(cohort, cohort.groups[0])
    for balance in balances:
        cases = _group_text(balance, balance.cases)
        controls = _group_text(balance, balance.controls)
        rows.append(vars(balance) | {"cases": cases, "controls": controls})
        if balance.p < SIGNIFICANCE:
            warnings.append(
                f"The groups are not matched for {balance.covariate}: {cases} in "
                f"{group_name(cohort, balance.group)}, against {controls} in {control_name} "
                f"({p_text(balance.p)}). Part of what separates them may be {balance.covariate} "
                "and not the disease."
            )
    description = (
        "The derivation's groups: mean ± SD with a t-test, paired in a paired design, or counts "
        "with Fisher's exact test, or Pearson's chi-squared test for more than two categories."
    )
    table = ResultTable("balance", "Balance of the groups", description, pd.DataFrame(rows))
    return [table] if rows else [], warnings


def _covariates(result: AnalysisResult[Any], *, can_adjust: bool) -> ReportPart:
    adjustment = result.model.adjustment
    scores = result.scores
    blocks, warnings = _balance(result.associations.balance, result.cohort)
    if adjustment is None:
        advice = " Set `covariates` to get adjusted z-scores." if can_adjust else ""
        return ReportPart(warnings=[warning + advice for warning in warnings]) + section_of(
            "Covariates", blocks
        )
    names = result.cohort.covariates
    summary = []
    if lacking := scan_names(scores[scores["z"].notna() & scores["z_adjusted"].isna()]):
        warnings.append(
            "These scans lack a covariate, or have a value or a site unlike any control's, so "
            f"they have no adjusted z: {listing(lacking)}."
        )
    if rows := result.associations.covariates:
        description = (
            "A cross-validated logistic regression on the covariates alone, and the z-score before "
            "adjustment, called at its upper limit of normal."
        )
        if result.model.removes_covariates:
            description += " The covariates' effects have been removed from its features."
        blocks.append(
            performance_table("covariates", "Covariates against the score", description, rows)
        )
        summary.append(_in_words(names, rows, are_removed=result.model.removes_covariates))
    if numbers := tuple(adjustment.ranges):
        frame = long_format(result.cohort, scores, numbers)
        table = ResultTable(
            "covariatevalues", "Covariates", "Each scan's z and covariates.", frame, shown=0
        )
        caption = (
            "Unadjusted z against each numeric covariate, with each group's least-squares line."
        )
        blocks.append(Chart("Score against the covariates", caption, _scatter(table, numbers)))
    who = "cohort" if result.model.is_only_prognostic else "controls"
    methods = (
        f"Adjusted z-scores are residuals from a linear regression on {joined(names)} in the "
        f"{who}, in units of its residual SD."
    )
    if result.model.removes_covariates:
        methods += " Their effects were also removed from every feature, inside the folds."
    return ReportPart(summary, warnings, [], [methods]) + section_of("Covariates", blocks)


def _scatter(table: ResultTable, names: tuple[str, ...]) -> tuple[PointPanel, ...]:
    return tuple(
        PointPanel(table, "value", "z", name, "z", by="group", where={"column": name}, fit=True)
        for name in names
    )


def _in_words(names: tuple[str, ...], rows: dict[str, Discrimination], *, are_removed: bool) -> str:
    auc = {name: with_interval(row.auc, row.auc_interval) for name, row in rows.items()}
    sentence = f"Performance is that of the z adjusted for {joined(names)}."
    if unadjusted := auc.get("unadjusted z, held-out"):
        without = (
            "With their effects removed from the features alone," if are_removed else "Unadjusted"
        )
        sentence += f" {without} it is {unadjusted}."
    if alone := auc.get("covariates alone"):
        sentence += f" From {joined(names)} alone it is {alone}."
    return sentence


def _clinical(
    result: AnalysisResult[Any], columns: tuple[str, ...], plots_global_mean: bool
) -> ReportPart:
    if not columns:
        return ReportPart()
    if result.associations.clinical.empty:
        return ReportPart(warnings=["No scored participant has a value in the `clinical` columns."])
    description = (
        "Pearson's r with its 95% interval, and Spearman's, within each group: across groups they "
        "would only restate the diagnosis. One scan a person; p is not corrected for multiplicity."
    )
    if result.cohort.test_cohorts:
        description += " The derivation and the other cohorts are pooled."
    values = long_format(result.cohort, result.scores, columns)
    points = ResultTable(
        "clinicalvalues", "Clinical values", "Each scan's z and values.", values, shown=0
    )
    blocks: list[Block] = [
        ResultTable(
            "clinical",
            "Correlation with clinical measures",
            description,
            result.associations.clinical,
            manuscript=TABLE_OF_DETAILS,
        ),
        Chart(
            "Score against clinical measures",
            "Each group has its least-squares line.",
            _scatter(points, columns),
            theme=CLINICAL,
        ),
    ]
    if plots_global_mean:
        panels = tuple(
            replace(panel, y="global_mean", y_label="Global mean")
            for panel in _scatter(points, columns)
        )
        blocks.append(
            Chart(
                "Global mean against clinical measures",
                "In the scans' own units.",
                panels,
                theme=CLINICAL,
            )
        )
    space = result.model.space
    features = (
        {name.casefold() for name in space.names} if isinstance(space, MeasureSpace) else set()
    )
    warnings = [
        f"The score is computed from {name}, so its correlation with that is circular."
        for name in columns
        if name.casefold() in features
    ]
    methods = ["z was correlated with clinical measures within each group."]
    return ReportPart([], warnings, [Section("Clinical measures", blocks)], methods)


def sessions_part(result: AnalysisResult[Any]) -> ReportPart:
    pairs = result.associations.changes
    retest = result.associations.retest
    scores = result.scores
    if pairs.empty:
        return ReportPart()
    summary = []
    told = retest if len(retest) <= _MOST_TOLD else retest[retest["group"] == EVERYONE]
    for row in told.to_dict("records"):
        who = "people" if row["group"] == EVERYONE else f"people of group {row['group']}"
        test = "" if np.isnan(row["p"]) else f" ({p_text(row['p'])})"
        icc = with_interval(row["icc"], (row["icc_lower"], row["icc_upper"]))
        summary.append(
            f"From {row['first']} to {row['later']}, z changed by {row['mean_change']:+.2f} on "
            f"average in {row['n']} {who}{test}, with an ICC of {icc}."
        )
    repeated = scores["participant_id"].isin(pairs["participant_id"]) & scores["z"].notna()
    frame = scores.loc[repeated, ["participant_id", "session_id", "z"]]
    paths = ResultTable("sessionvalues", "Sessions", "z of each repeated scan.", frame, shown=0)
    panel = PathPanel(paths, "session_id", "z", "Session", "z", path="participant_id")
    caption = "One line a person. All scans of a derivation participant are held out together."
    blocks: list[Block] = [
        Chart("z from session to session", caption, (panel,)),
        ResultTable("change", "Each person's change", "Later z minus the first z.", pairs, shown=0),
    ]
    if retest.empty:
        return section_of("Repeated sessions", blocks)
    description = (
        "Mean change in z with a paired t-test, and the absolute-agreement ICC(A,1), with 95% "
        "intervals. The ICC is test-retest reliability only if nothing should have changed, "
        "and over all groups it also counts the difference between them. Sessions that shaped the "
        "pattern get no t-test, which would not hold."
    )
    blocks.insert(0, ResultTable("retest", "Change and agreement", description, retest))
    methods = ["Agreement between sessions is the two-way, single-measure ICC(A,1)."]
    return ReportPart(summary[:_MOST_TOLD], [], [Section("Repeated sessions", blocks)], methods)
