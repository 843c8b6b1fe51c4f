"""Which class of a differential diagnosis a person is most like, if any."""

from itertools import combinations
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import chdtri

from bidsssm.model.schema import Discrimination, FittedModel
from bidsssm.model.scoring import INDETERMINATE
from bidsssm.model.stages import ClassReference, DifferentialDecision
from bidsssm.report.group_names import group_name
from bidsssm.report.parts import Chart, LinePanel, ResultTable
from bidsssm.report.person.caveats import no_verdict
from bidsssm.report.person.result import Answer, PersonResult
from bidsssm.report.sections.class_scores import score_axes
from bidsssm.report.wording import chance_text, class_priors_text, joined

LIKE_NONE = "like none of its classes"


def diagnosis(result: PersonResult, decision: DifferentialDecision) -> Answer:
    model = result.model
    row = result.row
    decided = row["decision"]
    names = [group_name(model, group) for group in model.groups]
    scores = _patterns_z(result)
    if result.is_unexplained:
        sentence = (
            f"{result.subject} is like none of the classes of {model.name} ({joined(names)}), so "
            "that model gives no diagnosis."
        )
        return Answer([sentence, *scores], LIKE_NONE, is_positive=True)
    if pd.isna(decided):
        return Answer([no_verdict(result), *scores], "no verdict")
    chances = joined(
        f"{name} {chance_text(row[f'probability_{group}'])}"
        for name, group in zip(names, model.groups, strict=True)
    )
    probabilities = (
        f"The probabilities are {chances}, assuming "
        f"{class_priors_text(model.groups, decision.prevalence)}, and that the person belongs to "
        "one of these classes."
    )
    if decided == INDETERMINATE:
        return Answer([_indeterminate(result, decision), *scores, probabilities], INDETERMINATE)
    brief = f"most like {group_name(model, decided)}"
    outcome = f"{result.subject} is {brief}."
    if (right := _how_often_right(model, decided)) is not None:
        outcome += (
            f" By cross-validation among these classes, about {right:.0%} of such decisions "
            "are right."
        )
    return Answer([outcome, *scores, probabilities], brief, decided != model.groups[0])


def _indeterminate(result: PersonResult, decision: DifferentialDecision) -> str:
    highest = max(result.row[f"probability_{group}"] for group in result.model.groups)
    why = f"no class reaches a probability of {decision.threshold:.0%}"
    if highest >= decision.threshold:
        why = "the scanner could have changed the decision"
    return f"The differential diagnosis is indeterminate: {why}."


def _patterns_z(result: PersonResult) -> list[str]:
    model = result.model
    row = result.row
    expressions = [
        f"{row[f'z_{group}']:z.2f} for {group_name(model, group)}"
        for group in model.groups[1:]
        if f"z_{group}" in row
    ]
    return [f"The patterns' z-scores are {joined(expressions)}."] if expressions else []


def _how_often_right(model: FittedModel, decided: str) -> float | None:
    figures = model.performance.held_out
    if not isinstance(figures, Discrimination) or not figures.per_class:
        return None
    return figures.per_class.get(decided, {}).get("PredictiveValue")


def classes_chart(model: FittedModel, row: pd.Series) -> Chart:
    columns = [f"score_{group}" for group in model.groups[1:]]
    angles = np.linspace(0, 2 * np.pi, 49)
    circle = np.sqrt(chdtri(2, 0.1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    outlines = []
    for group, ellipse in cast(ClassReference, model.reference).group_scores.items():
        for pair in map(list, combinations(range(len(columns)), 2)):
            variances, axes = np.linalg.eigh(np.array(ellipse.covariance)[np.ix_(pair, pair)])
            points = np.array(ellipse.mean)[pair] + circle * np.sqrt(variances.clip(0)) @ axes.T
            outlines.append(
                pd.DataFrame(points, columns=[columns[at] for at in pair]).assign(group=group)
            )
    caption = (
        "This person (star), and ellipses that hold about 90% of each group's held-out scores."
    )
    table = ResultTable("reference", "Reference scores", caption, pd.concat(outlines), 0)
    panels = tuple(
        LinePanel(table, *pair, by="group", star=(row[pair.x], row[pair.y]))
        for pair in score_axes(model)
    )
    return Chart("Score against score", caption, panels)
