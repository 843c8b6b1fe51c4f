"""The report's account of the covariates."""

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.covariates import balance, covariates_alone, leverage
from bidsssm.analyses.assess.performance import Outcomes, discrimination, performance_table
from bidsssm.analyses.tell.wording import joined, with_interval
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import listing
from bidsssm.core.model import Model
from bidsssm.core.result import Account


def confounds_account(model: Model, cohort: Cohort, scores: pd.DataFrame, seed: int) -> Account:
    """`cohort.facts` holds just the columns whose balance is to be reported."""
    blocks: list[Block] = []
    account = Account()
    if len(cohort.groups) == 2:
        frame, warnings = balance(cohort)
        advice = " Set `covariates` to get adjusted z-scores." * (model.adjustment is None)
        account = Account(warnings=[warning + advice for warning in warnings])
        description = (
            "The derivation's groups: mean ± SD with Student's t-test, or counts with Pearson's "
            "chi-squared test."
        )
        if len(frame):
            blocks.append(Table("balance", "Balance of the groups", description, frame))
    if model.adjustment is not None:
        names = tuple(model.adjustment.levels)
        lacking = scan_names(scores[scores["z"].notna() & scores["z_adjusted"].isna()])
        account += Account(
            warnings=[
                "These scans lack a covariate, or have a value that no control has, so they have "
                f"no adjusted z: {listing(lacking)}."
            ]
            * bool(lacking),
            methods=[
                f"Adjusted z-scores are residuals from a linear regression on {joined(names)} in "
                "the controls, in units of its residual SD."
            ],
        )
        if len(cohort.groups) == 2 and (cohort.labels[cohort.deriving] == 1).any():
            table, sentence = _with_and_without(model, cohort, scores, seed)
            account += Account(summary=[sentence])
            blocks.append(table)
        blocks += _scatter(cohort, scores, tuple(model.adjustment.ranges))
    return account + Account(sections=[Section("Covariates", blocks)] * bool(blocks))


def _with_and_without(
    model: Model, cohort: Cohort, scores: pd.DataFrame, seed: int
) -> tuple[Table, str]:
    assert model.adjustment is not None
    names = tuple(model.adjustment.levels)
    design, alone, called = covariates_alone(cohort, names, seed)
    rows = {
        "covariates alone": discrimination(
            Outcomes(alone, called, design.case, design.participants), seed
        )
    }
    z = scores["z_adjusted"].to_numpy(copy=True)
    # A control's deleted residual is what it would get from a regression fitted without it.
    controls = cohort.deriving & (cohort.labels == 0)
    z[controls] /= np.maximum(1 - leverage(model.adjustment, cohort.facts[controls]), 1e-6)
    above = z > scores["z_adjusted_limit"].to_numpy()
    for name, among in (("held-out", cohort.deriving), ("prospective", cohort.independent)):
        at = among & ~np.isnan(z)
        outcomes = Outcomes(
            z[None, at], above[None, at], cohort.labels[at] == 1, cohort.participants[at]
        )
        if outcomes.has_both_groups:
            rows[f"adjusted z, {name}"] = discrimination(outcomes, seed)
    auc = [with_interval(row.auc, row.auc_interval) for row in rows.values()]
    sentence = f"From {joined(names)} alone, the held-out AUC is {auc[0]}."
    if "adjusted z, held-out" in rows:
        sentence += (
            f" Adjusted for {'them' if len(names) > 1 else 'it'}, that of the score is {auc[1]}."
        )
    description = (
        "A cross-validated logistic regression on the covariates alone, and the z-score adjusted "
        "for them, called at its normal limit."
    )
    return performance_table(
        "covariates", "Covariates against the score", description, rows
    ), sentence


def _scatter(cohort: Cohort, scores: pd.DataFrame, numbers: tuple[str, ...]) -> list[Block]:
    if not numbers:
        return []
    frame = long_format(cohort, scores, numbers)
    table = Table("covariatevalues", "Covariates", "Each scan's z and covariates.", frame, shown=0)
    panels = [
        Panel(
            "points", table, "value", "z", name, "z", by="group", where={"column": name}, fit=True
        )
        for name in numbers
    ]
    caption = "Unadjusted z against each numeric covariate, with each group's least-squares line."
    return [Chart("Score against the covariates", caption, tuple(panels))]


def long_format(cohort: Cohort, scores: pd.DataFrame, columns: tuple[str, ...]) -> pd.DataFrame:
    """One row for each counted scan and column of facts."""
    base = scores[["participant_id", "session_id", "z"]].assign(
        group=[cohort.groups[label] for label in cohort.labels]
    )
    counted = cohort.deriving | cohort.independent
    order = np.flatnonzero(counted)[np.argsort(cohort.labels[counted], kind="stable")]
    parts = [base.assign(column=name, value=cohort.facts[name]).iloc[order] for name in columns]
    return pd.concat(parts).dropna(subset=["z", "value"])
