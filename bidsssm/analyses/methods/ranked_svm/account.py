"""The ranked SVM paper's tables and figures."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.performance import Outcomes
from bidsssm.analyses.assess.validation import Design, HeldOut, cross_validate
from bidsssm.analyses.tell.wording import joined, prior_text, with_interval
from bidsssm.core.blocks import Block, Chart, Panel, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.arrays import Ints
from bidsssm.estimators.errors import CannotFitError
from bidsssm.estimators.tabular.ranking import PaperProtocol, RankedFit, RankedSelection

_SIDE_REPEATS = 10
_MOST_SETS_CROSSED = 4
_GRID_POINTS = 60
_MEASURES = ("accuracy", "sensitivity", "specificity", "precision", "auc")
_OPTIMISTIC = "the paper's (optimistic)"


def both_protocols(
    held_out: HeldOut, paper: PaperProtocol, design: Design, prevalence: float | None
) -> dict[str, pd.DataFrame]:
    optimistic = Outcomes(
        paper.scores, paper.scores > 0, design.case, design.participants[design.fitted]
    )
    return {
        "nested": Outcomes.of(held_out, design).per_repeat(prevalence),
        _OPTIMISTIC: optimistic.per_repeat(prevalence),
    }


def protocol_table(protocols: dict[str, pd.DataFrame], prevalence: float | None) -> Table:
    numbers, words = [], []
    for name, repeats in protocols.items():
        summary = repeats[list(_MEASURES)].agg(["mean", "min", "max"])
        numbers.append(
            {"protocol": name}
            | {f"{m}_{s}": summary.at[s, m] for m in _MEASURES for s in summary.index}
        )
        words.append(
            {"protocol": name}
            | {m: with_interval(summary.at["mean", m], summary[m].iloc[1:]) for m in _MEASURES}
        )
    description = (
        "Means and ranges over the repeats; a range is not a confidence interval. The paper ranks "
        "and counts the features on all scans, which makes even noise look good. Precision assumes "
        f"{prior_text(prevalence)}."
    )
    return Table(
        "protocols",
        "Nested validation and the paper's",
        description,
        pd.DataFrame(numbers),
        display=pd.DataFrame(words),
    )


def error_curve(whole: RankedFit, paper: PaperProtocol) -> Chart:
    curves = {"ranked inside the folds": whole.inner_errors, _OPTIMISTIC: paper.errors}
    frame = pd.concat(
        pd.DataFrame({"protocol": name, "features": np.arange(len(errors)) + 1, "error": errors})
        for name, errors in curves.items()
    )
    table = Table(
        "errors", "Error curve", "Balanced error against the number of features.", frame, 0
    )
    chosen = {"chosen": len(whole.model.scaling.columns) + 0.0}
    panel = Panel(
        "line",
        table,
        "features",
        "error",
        "Top-ranked features",
        "Balanced error",
        "protocol",
        x_lines=chosen,
    )
    return Chart(
        "Incremental error analysis", "Cross-validated error as features are added.", (panel,)
    )


def decision_space(
    whole: RankedFit, cohort: Cohort, data: Measurements, cutoff: float
) -> list[Block]:
    if len(whole.ranking) < 2:
        return []
    top, values = whole.ranking[:2], data.values[cohort.deriving]
    x_label, y_label = np.array(_with_divisors(cohort, data))[top]
    order = np.argsort(cohort.labels[cohort.deriving], kind="stable")
    points = (
        pd.DataFrame(values[:, top], columns=["x", "y"])
        .assign(group=cohort.group_names[cohort.deriving])
        .iloc[order]
    )
    low, high = np.nanmin(values[:, top], axis=0), np.nanmax(values[:, top], axis=0)
    axes = np.linspace(low - (high - low) / 20, high + (high - low) / 20, _GRID_POINTS)
    grid = pd.MultiIndex.from_product(axes.T, names=["x", "y"]).to_frame(index=False)
    probes = np.full((len(grid), values.shape[1]), np.nan)
    probes[:, top] = grid
    grid["group"] = np.array(cohort.groups)[(whole.model.decision(probes) > cutoff).astype(int)]
    description = f"x is {x_label} and y is {y_label}."
    scans = Table("space", "Top two features", description, points.dropna(), shown=0)
    shades = Table("spacecalls", "The model's call on a grid", description, grid, shown=0)
    caption = (
        "The two top-ranked features. The shading is the model's call, with any others at "
        "their means."
    )
    return [
        Chart(
            "Decision space",
            caption,
            (Panel("points", scans, "x", "y", x_label, y_label, "group", backdrop=shades),),
        )
    ]


def _with_divisors(cohort: Cohort, data: Measurements) -> list[str]:
    assert isinstance(data.space, MeasureSpace)
    divisors = {recipe.name: recipe.normalise_by for recipe in cohort.recipes}
    return [
        f"{label} / {by.replace('icv', 'ICV')}" if (by := divisors[owner]) else label
        for label, owner in zip(data.space.labels, data.space.sets, strict=True)
    ]


def _combinations(variants: dict[str, dict[str, pd.DataFrame]]) -> Iterator[dict[str, str]]:
    """Sets alone and together: raw, over their first divisor, and over their last."""
    names = list(variants)
    sizes = range(1, len(names) + 1) if len(names) <= _MOST_SETS_CROSSED else (1, len(names))
    for chosen in (subset for size in sizes for subset in combinations(names, size)):
        options = [list(variants[name]) for name in chosen]
        ways = [tuple(own[min(at, len(own) - 1)] for own in options) for at in range(3)]
        yield from (dict(zip(chosen, way, strict=True)) for way in dict.fromkeys(ways))


def feature_sets(
    svm: RankedSelection, design: Design, data: Measurements, folds: Ints, prevalence: float | None
) -> Table:
    rows, folds = [], folds[:_SIDE_REPEATS]
    for choice in _combinations(data.variants):
        values = np.hstack(
            [data.variants[name][way].to_numpy(dtype=float) for name, way in choice.items()]
        )
        variant = replace(svm, features=values[design.rows])
        row: dict[str, object] = {
            "features": " + ".join(choice),
            "divided_by": joined(
                dict.fromkeys(way for way in choice.values() if way != "raw") or ["nothing"]
            ),
        }
        try:
            paper = variant.paper_protocol(design.labels, design.train, folds[:, design.fitted])
            both = both_protocols(cross_validate(variant, design, folds), paper, design, prevalence)
        except CannotFitError:
            rows.append(row)
            continue
        optimistic = {"optimistic_accuracy": both[_OPTIMISTIC]["accuracy"].mean()}
        rows.append(row | dict(both["nested"][list(_MEASURES)].mean()) | optimistic)
    description = (
        f"Nested validation, {len(folds)} repeats on the same folds; the last column is by the "
        "paper's protocol. A dash marks features with no usable column. Choosing the best row "
        "would make its figures optimistic."
    )
    return Table(
        "featuresets",
        "Each set alone and combined, raw and normalised",
        description,
        pd.DataFrame(rows),
        50,
    )
