"""The report's account of the covariates."""

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.covariates import adjusted_z, covariates_alone, leverage
from bidsssm.analyses.assess.performance import Outcomes, discrimination, performance_table, unseen
from bidsssm.analyses.tell.balance import balance_blocks
from bidsssm.analyses.tell.wording import joined, with_interval
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort, scan_names
from bidsssm.core.errors import listing
from bidsssm.core.model import Discrimination, Model
from bidsssm.core.result import Account


def confounds_account(model: Model, cohort: Cohort, scores: pd.DataFrame, seed: int) -> Account:
    names = tuple(model.adjustment.levels) if model.adjustment else ()
    blocks, warnings = balance_blocks(cohort, names)
    advice = " Set `covariates` to get adjusted z-scores." * (model.adjustment is None)
    account = Account(warnings=[warning + advice for warning in warnings])
    if model.adjustment is not None:
        lacking = scan_names(scores[scores["z"].notna() & scores["z_adjusted"].isna()])
        account += Account(
            warnings=[
                "These scans lack a covariate, or have a value unlike any control's, so they have "
                f"no adjusted z: {listing(lacking)}."
            ]
            * bool(lacking),
            methods=[
                f"Adjusted z-scores are residuals from a linear regression on {joined(names)} in "
                "the controls, in units of its residual SD."
            ],
        )
        if rows := _with_and_without(model, cohort, scores, seed):
            description = (
                "A cross-validated logistic regression on the covariates alone, and the z-score "
                "adjusted for them, called at its normal limit."
            )
            blocks.append(
                performance_table("covariates", "Covariates against the score", description, rows)
            )
            account += Account(summary=[_in_words(names, rows)])
        blocks += _scatter(cohort, scores, tuple(model.adjustment.ranges))
    return account + Account(sections=[Section("Covariates", blocks)] * bool(blocks))


def _with_and_without(
    model: Model, cohort: Cohort, scores: pd.DataFrame, seed: int
) -> dict[str, Discrimination]:
    assert model.adjustment is not None
    alone = covariates_alone(cohort, tuple(model.adjustment.levels), seed)
    if alone is None:
        return {}
    rows = {"covariates alone": discrimination(alone, seed)}
    fair = scores["score_held_out"].fillna(scores["score"]).to_numpy()
    z, limit = adjusted_z(model.adjustment, fair, cohort.facts)
    # A control's deleted residual is what it would get from a regression fitted without it.
    controls = cohort.deriving & (cohort.labels == 0)
    z[controls] /= np.maximum(1 - leverage(model.adjustment, cohort.facts[controls]), 1e-6)
    for name, among in (("held-out", cohort.deriving), ("prospective", unseen(cohort, scores))):
        at = among & ~np.isnan(z)
        outcomes = Outcomes(
            z[None, at], (z > limit)[None, at], cohort.labels[at] == 1, cohort.participants[at]
        )
        if outcomes.has_both_groups:
            rows[f"adjusted z, {name}"] = discrimination(outcomes, seed)
    return rows


def _in_words(names: tuple[str, ...], rows: dict[str, Discrimination]) -> str:
    auc = {name: with_interval(row.auc, row.auc_interval) for name, row in rows.items()}
    sentence = f"From {joined(names)} alone, the held-out AUC is {auc['covariates alone']}."
    if adjusted := auc.get("adjusted z, held-out"):
        them = "them" if len(names) > 1 else "it"
        sentence += f" Adjusted for {them}, that of the score is {adjusted}."
    return sentence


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
