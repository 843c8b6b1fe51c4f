"""How well a differential diagnosis does: by class, by pair of classes, and on average."""

from itertools import combinations

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.performance import (
    APPARENT,
    HELD_OUT,
    PROSPECTIVE,
    RESAMPLES,
    Outcomes,
    auc_interval,
    discrimination,
    roc_panel,
    share_interval,
    unseen,
)
from bidsssm.analyses.assess.scoring import INDETERMINATE, prepared_values
from bidsssm.analyses.assess.validation import beats_chance, permutation_p
from bidsssm.analyses.methods.differential.intervals import class_intervals
from bidsssm.analyses.tell.individual import score_panels
from bidsssm.analyses.tell.wording import class_priors_text, joined, permutation_text, with_interval
from bidsssm.core.blocks import Block, Chart, Section, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.decisions import Differential
from bidsssm.core.model import Discrimination, Model, Performance
from bidsssm.core.result import Account
from bidsssm.estimators.arrays import AnyArray, Floats, Ints
from bidsssm.estimators.discriminant.second_stage import class_performance, decide
from bidsssm.estimators.resampling import bootstrap_counts
from bidsssm.estimators.roc import auc, resampled_auc

_MEASURES = ("sensitivity", "specificity", "predictive_value", "indeterminate")


def macro_auc(probabilities: Floats, labels: Ints) -> float:
    """The mean over classes and repeats of each class's AUC against the rest."""
    classes = range(probabilities.shape[-1])
    return float(np.mean([auc(probabilities[..., k], labels == k) for k in classes]))


def differential_findings(
    model: Model,
    cohort: Cohort,
    data: Measurements,
    scores: pd.DataFrame,
    held_out: Floats,
    null: Floats,
    validation: str,
    seed: int,
) -> tuple[Performance, Account]:
    """`held_out` is (repeats, derivation scans, classes). The account's warnings are cautions."""
    decision, groups = model.decision, list(model.groups)
    assert isinstance(decision, Differential)
    new = unseen(cohort, scores)
    in_sample = [
        decision(prepared_values(model, data.rows[row]))[1]
        for row in np.flatnonzero(cohort.deriving).tolist()
    ]
    sets = {
        HELD_OUT: (held_out, cohort.deriving),
        PROSPECTIVE: (scores.loc[new, [f"probability_{g}" for g in groups]].to_numpy()[None], new),
        APPARENT: (np.array([in_sample]), cohort.deriving),
    }
    results, by_class, confusion = {}, [], []
    for name, (probabilities, among) in sets.items():
        labels = cohort.labels[among]
        if name != APPARENT and among.any():
            confusion.append(
                _confusion(decide(probabilities, decision.threshold), labels, groups, name)
            )
        if len(set(labels)) == len(groups):
            results[name], frame = _assess(
                decision, groups, probabilities, labels, cohort.participants[among], seed
            )
            by_class.append(frame.assign(set=name))
    p = permutation_p(results[HELD_OUT].auc, null)
    results[HELD_OUT] = results[HELD_OUT].model_copy(update={"permutation_p": p})

    labels, people = cohort.labels[cohort.deriving], cohort.participants[cohort.deriving]
    priors = class_priors_text(model.groups, decision.prevalence)
    curves = {
        g: Outcomes(held_out[..., k], held_out[..., k] > 1, labels == k, people)
        for k, g in enumerate(groups)
    }
    points = scores[["participant_id", "session_id", *(f"score_{g}" for g in groups[1:])]].assign(
        group=cohort.group_names
    )
    points = points[cohort.deriving].iloc[np.argsort(labels, kind="stable")]
    cloud = Table("groups", "Scores", "Held-out expression scores.", points, shown=0)
    counts = "Scans of each class by decision; held-out counts are means over the repeats."
    blocks: list[Block] = [
        _class_table(pd.concat(by_class), priors),
        Table("confusion", "Confusion matrix", counts, pd.concat(confusion)),
        Chart(
            "Score against score",
            "Each derivation scan's held-out expression of the patterns.",
            score_panels(model, cloud),
        ),
        Chart(
            "ROC curves",
            "Each class against all others, by its held-out probability.",
            (roc_panel("roc", curves),),
        ),
        _pairs(held_out, labels, people, groups, seed),
    ]
    summary, cautions = _in_words(model, results, by_class[0], len(null))
    methods = (
        f"Both stages were validated together by {validation}, with 95% intervals from "
        f"{RESAMPLES:,} resamples of participants. Probabilities and predictive values assume "
        f"{priors}."
    )
    if len(null):
        methods += f" The mean AUC was tested by {len(null):,} permutations of the labels."
    performance = Performance.model_validate({k.replace("-", "_"): v for k, v in results.items()})
    return performance, Account(summary, cautions, [Section("Performance", blocks)], [methods])


def _assess(
    decision: Differential,
    groups: list[str],
    probabilities: Floats,
    labels: Ints,
    people: AnyArray,
    seed: int,
) -> tuple[Discrimination, pd.DataFrame]:
    priors = None if decision.prevalence is None else np.array(decision.prevalence)
    decisions, sizes = decide(probabilities, decision.threshold), np.bincount(labels)
    draws = bootstrap_counts(labels, people, RESAMPLES, seed)

    def measures(rows: Ints) -> Floats:
        found = class_performance(decisions[:, rows], labels[rows], priors)
        return np.array([getattr(found, name) for name in _MEASURES])

    everyone = np.arange(len(labels))
    values = measures(everyone)
    resampled = np.array([measures(np.repeat(everyone, counts)) for counts in draws])
    frame = pd.DataFrame({"class": groups, "scans": sizes})
    classes = range(len(groups))
    intervals = [
        class_intervals(dict(zip(_MEASURES, resampled[..., k].T, strict=True)), k, sizes, priors)
        for k in classes
    ]
    for name, value in zip(_MEASURES, values, strict=True):
        frame[name] = value
        frame[[f"{name}_lower", f"{name}_upper"]] = [own[name] for own in intervals]
    frame["auc"] = [auc(probabilities[..., k], labels == k).mean() for k in classes]
    aucs = np.mean(
        [
            resampled_auc(probabilities[..., k], labels == k, people, draws.astype(float))
            for k in classes
        ],
        axis=0,
    )
    names = {"auc": "AUC"} | {name: name.title().replace("_", "") for name in _MEASURES}
    per_class = frame.set_index("class")[list(names)].rename(columns=names).astype(object)
    typical = len(labels) // len(groups)
    overall = Discrimination(
        auc=frame["auc"].mean(),
        auc_interval=auc_interval(frame["auc"].mean(), aucs, typical, len(labels) - typical),
        sensitivity=values[0].mean(),
        sensitivity_interval=share_interval(resampled[:, 0].mean(axis=1), len(labels)),
        specificity=values[1].mean(),
        specificity_interval=share_interval(resampled[:, 1].mean(axis=1), len(labels)),
        accuracy=(decisions == labels).mean(),
        cases=sizes[1:].sum(),
        controls=sizes[0],
        per_class=per_class.where(per_class.notna(), None).to_dict("index"),
    )
    return overall, frame


def _confusion(decisions: Ints, labels: Ints, groups: list[str], name: str) -> pd.DataFrame:
    counts = np.zeros((len(groups), len(groups) + 1))
    np.add.at(counts, (labels, decisions), 1 / len(decisions))
    frame = pd.DataFrame(counts.round(9), columns=[f"called {g}" for g in groups] + [INDETERMINATE])
    return pd.concat([pd.DataFrame({"set": name, "class": groups}), frame], axis=1)


def _class_table(frame: pd.DataFrame, priors: str) -> Table:
    frame = frame[["set", *frame.columns.drop("set")]].reset_index(drop=True)
    display = frame[["set", "class", "scans", "auc"]].copy()
    for name in _MEASURES[:3]:
        rows = frame[[name, f"{name}_lower", f"{name}_upper"]].to_numpy()
        display[name] = [
            None if np.isnan(row[0]) else with_interval(row[0], row[1:]) for row in rows
        ]
    display[INDETERMINATE] = frame[INDETERMINATE]
    description = (
        "Each class against the rest, with 95% intervals. An indeterminate scan counts as missed. "
        f"Specificity and predictive value assume {priors}. Apparent figures are in sample, and "
        "flatter."
    )
    return Table("performance", "Performance by class", description, frame, 60, display=display)


def _pairs(
    probabilities: Floats, labels: Ints, people: AnyArray, groups: list[str], seed: int
) -> Table:
    rows = []
    for a, b in combinations(range(len(groups)), 2):
        at = np.isin(labels, (a, b))
        odds = np.log(probabilities[:, at, b] + 1e-300) - np.log(probabilities[:, at, a] + 1e-300)
        found = discrimination(Outcomes(odds, odds > 0, labels[at] == b, people[at]), seed)
        lower, upper = found.auc_interval
        rows.append(
            {
                "first": groups[a],
                "second": groups[b],
                "auc": found.auc,
                "lower": lower,
                "upper": upper,
            }
        )
    description = "Held-out AUC of the odds of one class over the other, among their scans alone."
    return Table("pairs", "Each pair of classes", description, pd.DataFrame(rows))


def _in_words(
    model: Model, results: dict[str, Discrimination], classes: pd.DataFrame, permutations: int
) -> tuple[list[str], list[str]]:
    held_out = results[HELD_OUT]
    unsure = np.average(classes[INDETERMINATE], weights=classes["scans"])
    p = held_out.permutation_p
    summary = [
        f"Among {joined(model.groups)}, held-out decisions were right for "
        f"{held_out.accuracy:.0%} of "
        f"scans, wrong for {max(0, 1 - held_out.accuracy - unsure):.0%} and indeterminate for "
        f"{unsure:.0%}.",
        "The mean AUC of a class against the rest is "
        f"{with_interval(held_out.auc, held_out.auc_interval)}"
        + (
            ". No permutation test was run."
            if p is None
            else f", {permutation_text(p, permutations)}."
        ),
    ]
    if new := results.get(PROSPECTIVE):
        summary.append(
            f"In {new.cases + new.controls} other people it is "
            f"{with_interval(new.auc, new.auc_interval)}."
        )
    caution = f"{model.name} has not been shown to tell the classes apart: do not interpret it."
    return summary, [] if beats_chance(held_out, permutations) else [caution]
