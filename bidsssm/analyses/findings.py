"""How well a two-group model separates the groups, in numbers, words and figures."""

import numpy as np
import pandas as pd

from bidsssm.analyses.performance import (
    APPARENT,
    HELD_OUT,
    PROSPECTIVE,
    RESAMPLES,
    Outcomes,
    discrimination,
    performance_table,
    roc_panel,
)
from bidsssm.analyses.validation import Design, Validation, is_significant
from bidsssm.analyses.wording import p_text, prior_text, with_interval
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.model import Discrimination, Model, Performance
from bidsssm.core.result import Account
from bidsssm.estimators.arrays import Bools


def performance_of(
    model: Model,
    cohort: Cohort,
    scores: pd.DataFrame,
    design: Design,
    validation: Validation,
    seed: int,
) -> tuple[Performance, dict[str, Outcomes]]:
    if model.cutoff is None:
        return Performance(), {}
    score = scores["score"].to_numpy()

    def at_cutoff(among: Bools) -> Outcomes:
        at = among & ~np.isnan(score)
        case = cohort.labels[at] == 1
        return Outcomes(
            score[None, at], score[None, at] > model.cutoff, case, cohort.participants[at]
        )

    candidates = {
        HELD_OUT: Outcomes.of(validation.held_out, design, ~np.isnan(score[design.rows])),
        PROSPECTIVE: at_cutoff(cohort.independent),
        APPARENT: at_cutoff(cohort.deriving),
    }
    outcomes = {name: found for name, found in candidates.items() if found.has_both_groups}
    results = {
        name.replace("-", "_"): discrimination(
            found, seed, validation.p if name == HELD_OUT else None
        )
        for name, found in outcomes.items()
    }
    return Performance.model_validate(results), outcomes


def headline(model: Model, held_out: Discrimination, permutations: int) -> tuple[str, list[str]]:
    """The result in a sentence, and a caution if nothing was found."""
    groups = f"{model.groups[-1]} from {model.groups[0]}"
    figure = f"held-out AUC {with_interval(held_out.auc, held_out.auc_interval)}"
    caution = (
        f"{model.name} did not separate {groups} better than chance: do not interpret its scores."
    )
    if held_out.permutation_p is None:
        if held_out.auc_interval[0] > 0.5:
            return f"{model.name} tells {groups} with a {figure}. No permutation test was run.", []
        return f"{model.name} was not shown to tell {groups}: {figure}.", [caution]
    figure += f", {p_text(held_out.permutation_p)} in {permutations:,} permutations"
    if is_significant(held_out.permutation_p):
        return f"A pattern was found that tells {groups}: {figure}.", []
    return f"No pattern was found that tells {groups}: {figure}.", [caution]


def findings_account(
    model: Model,
    cohort: Cohort,
    scores: pd.DataFrame,
    outcomes: dict[str, Outcomes],
    validation: Validation,
) -> tuple[Account, list[str]]:
    reference, performance = model.reference, model.performance
    assert reference is not None
    null_aucs = validation.null
    kind = "held-out" if reference.held_out else "in-sample"
    methods = [
        f"z-scores refer to the {kind} scores of the {reference.count} {model.groups[0]} scans, "
        "and the normal limit is their one-sided 95% prediction limit, z = "
        f"{reference.normal_limit:.2f}."
    ]
    if model.probability is not None:
        methods.append(f"Probabilities assume {prior_text(model.probability.prevalence)}.")
    summary, cautions = [], list[str]()
    panels = [_scores_panel(model, cohort, scores)]
    blocks: list[Block] = []
    if held_out := performance.held_out:
        sentence, cautions = headline(model, held_out, len(null_aucs))
        summary.append(
            f"{sentence} Sensitivity is {held_out.sensitivity:.0%} and specificity "
            f"{held_out.specificity:.0%}."
        )
        methods.insert(
            0,
            f"Performance was estimated by {validation.words}, with 95% intervals from "
            f"{RESAMPLES:,} "
            "resamples of participants."
            + f" Significance is that of the held-out AUC under {len(null_aucs):,} permutations of "
            "the labels through the whole procedure." * bool(len(null_aucs)),
        )
    if new := performance.prospective:
        summary.append(
            f"In {new.cases} {model.groups[1]} and {new.controls} {model.groups[0]} scans of other "
            "people, which played no part in it, the AUC is "
            f"{with_interval(new.auc, new.auc_interval)}."
        )
    if outcomes:
        rows = {name: getattr(performance, name.replace("-", "_")) for name in outcomes}
        description = (
            f"Held-out: {validation.words}. Prospective: other people, scored by the saved model. "
            "Apparent: the derivation scans scored in sample, which flatters; do not report "
            "it alone. "
            "The saved model's cut-off is z = "
            f"{((model.cutoff or 0) - reference.mean) / reference.sd:.2f}."
        )
        blocks.append(performance_table("performance", "Performance", description, rows))
        panels.append(roc_panel("roc", outcomes))
    caption = (
        f"Each point is a scan; bars are medians. Derivation scans have their {kind} z. "
        "5% of new controls are expected above the dashed normal limit."
    )
    blocks.append(
        Chart("Scores by group" + ", and ROC curves" * bool(outcomes), caption, tuple(panels))
    )
    if len(null_aucs):
        frame = pd.DataFrame({"permutation": np.arange(1, len(null_aucs) + 1), "auc": null_aucs})
        blocks.append(Table("null", "Permutations", "Held-out AUC of each permutation.", frame, 0))
    return Account(
        summary, cautions + validation.notes, [Section("Performance", blocks)], methods
    ), cautions


def _scores_panel(model: Model, cohort: Cohort, scores: pd.DataFrame) -> Panel:
    assert model.reference is not None
    frame = scores[["participant_id", "session_id", "z"]].assign(group=cohort.group_names)
    frame["set"] = frame["group"] + np.where(cohort.deriving, ", derivation", ", prospective")
    frame = frame.iloc[
        np.lexsort((cohort.group_names, cohort.labels % (len(cohort.groups) + 1), ~cohort.deriving))
    ].dropna(subset="z")
    table = Table("groups", "z by group", "Each scan's z, group and role.", frame, shown=0)
    limit = {"normal limit": model.reference.normal_limit}
    return Panel("strip", table, "set", "z", "", f"{model.name} z-score", by="group", y_lines=limit)
