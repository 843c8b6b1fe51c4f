"""How well a two-group model separates the groups, in numbers, words and figures."""

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.performance import (
    APPARENT,
    HELD_OUT,
    PROSPECTIVE,
    RESAMPLES,
    Outcomes,
    discrimination,
    performance_table,
    roc_panel,
    unseen,
)
from bidsssm.analyses.assess.validation import Design, Validation, beats_chance, is_significant
from bidsssm.analyses.tell.wording import (
    joined,
    permutation_text,
    prior_text,
    so_many,
    with_interval,
)
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort
from bidsssm.core.model import Discrimination, Model, Performance, Reference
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
        PROSPECTIVE: at_cutoff(unseen(cohort, scores)),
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
    figure = f"a held-out AUC of {with_interval(held_out.auc, held_out.auc_interval)}"
    found = beats_chance(held_out, permutations)
    caution = f"{model.name} has not been shown to tell {groups}: do not interpret its scores."
    if held_out.permutation_p is not None and is_significant(1 / (permutations + 1)):
        figure += f" and {permutation_text(held_out.permutation_p, permutations)}"
        sentence = f"{'A' if found else 'No'} pattern was found that tells {groups}, with {figure}."
    else:
        verdict = "tells" if found else "was not shown to tell"
        sentence = f"{model.name} {verdict} {groups}, with {figure}."
        if permutations:
            sentence += " There were too few permutations to reach p = 0.05."
        elif model.origin is None:
            sentence += " No permutation test was run."
    return sentence, [] if found else [caution]


def _at_the_limit(model: Model, cohort: Cohort, scores: pd.DataFrame, among: Bools) -> str:
    """Who exceeds the normal limit, by which the participant reports judge."""
    assert model.reference is not None
    above = (scores["z"] > model.reference.normal_limit).to_numpy()
    among = among & scores["z"].notna().to_numpy()
    return joined(
        f"{above[at].sum()} of {so_many(at.sum(), name)}"
        for label, name in reversed(list(enumerate(cohort.groups)))
        if (at := among & (cohort.labels == label)).any()
    )


def _summary(
    model: Model, cohort: Cohort, scores: pd.DataFrame, validation: Validation
) -> tuple[list[str], list[str]]:
    assert model.reference is not None
    summary, cautions, has_z = [], list[str](), bool(model.reference.sd)
    if held_out := model.performance.held_out:
        sentence, cautions = headline(model, held_out, len(validation.null))
        calls = (
            f"At {validation.cutoff_name}, sensitivity is {held_out.sensitivity:.0%} and "
            f"specificity {held_out.specificity:.0%}."
        )
        if has_z and model.reference.held_out:
            counts = _at_the_limit(model, cohort, scores, cohort.deriving)
            calls += f" The normal limit, which participant reports use, is exceeded by {counts}."
        summary += [sentence, calls]
    others = unseen(cohort, scores)
    if new := model.performance.prospective:
        summary.append(
            f"In {joined(map(so_many, (new.cases, new.controls), model.groups[::-1]))} "
            "scans of other people, which played no part in it, the AUC is "
            f"{with_interval(new.auc, new.auc_interval)}, sensitivity {new.sensitivity:.0%} and "
            f"specificity {new.specificity:.0%}."
        )
    elif has_z and others.any():
        counts = _at_the_limit(model, cohort, scores, others)
        summary.append(f"Of the other people, {counts} exceed the {model.limit_name}.")
    return summary, cautions


def findings_account(
    model: Model,
    cohort: Cohort,
    scores: pd.DataFrame,
    outcomes: dict[str, Outcomes],
    validation: Validation,
) -> tuple[Account, list[str]]:
    """Also gives the cautions that belong in every participant's report."""
    reference, performance, null = model.reference, model.performance, validation.null
    assert reference is not None
    summary, cautions = _summary(model, cohort, scores, validation)
    panels = [_scores_panel(model, reference, cohort, scores)]
    blocks: list[Block] = []
    if outcomes:
        rows = {name: getattr(performance, name.replace("-", "_")) for name in outcomes}
        description = (
            f"Held-out: {validation.words}. Prospective: other people, scored by the saved model. "
            "Apparent: the derivation scans in sample, which tends to flatter."
        )
        if reference.sd and model.cutoff is not None:
            z = (model.cutoff - reference.mean) / reference.sd
            description += f" The saved model's cut-off is z = {z:.2f}."
        blocks.append(performance_table("performance", "Performance", description, rows))
        panels.append(roc_panel("roc", outcomes))
    caption = "Each point is a scan; bars are medians."
    if reference.sd:
        caption += (
            f" Derivation scans have their held-out z. 5% of new {model.groups[0]} scans are "
            f"expected above the {model.limit_name}."
            if reference.held_out
            else " Derivation scans have their in-sample z, so more than 5% of new controls may "
            f"exceed the {model.limit_name}."
        )
    else:
        cautions.append(
            f"The held-out scores of {model.groups[0]} do not vary, so there is no z-score."
        )
    title = "Scores by group" + ", and ROC curves" * bool(outcomes)
    blocks.append(Chart(title, caption, tuple(panels)))
    if len(null):
        frame = pd.DataFrame({"permutation": np.arange(1, len(null) + 1), "auc": null})
        blocks.append(Table("null", "Permutations", "Held-out AUC of each permutation.", frame, 0))
    sections, methods = [Section("Performance", blocks)], _methods(model, reference, validation)
    return Account(summary, cautions + validation.notes, sections, methods), cautions


def _methods(model: Model, reference: Reference, validation: Validation) -> list[str]:
    methods = []
    if model.performance.held_out:
        methods.append(
            f"Performance was estimated by {validation.words}. Its 95% intervals are from "
            f"{RESAMPLES:,} resamples of participants."
        )
    if len(validation.null):
        methods.append(
            f"Significance is that of the held-out AUC under {len(validation.null):,} "
            "permutations of the labels through the whole procedure."
        )
    if reference.sd:
        methods.append(
            f"z-scores refer to the {'held-out ' * reference.held_out}scores of the "
            f"{reference.count} {model.groups[0]} scans, and the limit is their one-sided "
            f"95% prediction limit, z = {reference.normal_limit:.2f}."
        )
    if model.probability is not None:
        methods.append(f"Probabilities assume {prior_text(model.probability.prevalence)}.")
    return methods


def _scores_panel(
    model: Model, reference: Reference, cohort: Cohort, scores: pd.DataFrame
) -> Panel:
    y, name = ("z", "z-score") if reference.sd else ("score", "score")
    frame = scores[["participant_id", "session_id", y]].assign(group=cohort.group_names)
    frame["set"] = frame["group"] + np.where(cohort.deriving, ", derivation", ", prospective")
    others_last = cohort.labels % (len(cohort.groups) + 1)
    frame = frame.iloc[np.lexsort((cohort.group_names, others_last, ~cohort.deriving))]
    description = f"Each scan's {name}, group and role."
    table = Table("groups", "Scores by group", description, frame.dropna(subset=y), shown=0)
    limit = {model.limit_name: reference.normal_limit} if reference.sd else {}
    if reference.sd and model.cutoff is not None:
        cutoff = (model.cutoff - reference.mean) / reference.sd
        limit |= {} if np.isclose(cutoff, reference.normal_limit) else {"cut-off": cutoff}
    return Panel("strip", table, "set", y, "", f"{model.name} {name}", by="group", y_lines=limit)
