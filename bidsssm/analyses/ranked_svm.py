"""Features ranked by Student's t, and added one at a time to an SVM."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import Field

from bidsssm.analyses.conclusion import Fit, conclude, operating_point
from bidsssm.analyses.measures import MeasureSettings, draft_model, labels_of, usable_columns
from bidsssm.analyses.performance import Outcomes
from bidsssm.analyses.settings import Context
from bidsssm.analyses.univariate import univariate_section
from bidsssm.analyses.validation import Design, HeldOut, cross_validate, validate
from bidsssm.analyses.wording import joined, prior_text, with_interval
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import listing
from bidsssm.core.frozen import Keyword
from bidsssm.core.result import Account, Result
from bidsssm.estimators.arrays import Ints
from bidsssm.estimators.errors import CannotFitError
from bidsssm.estimators.probability import fit_calibration
from bidsssm.estimators.ranking import PaperProtocol, RankedFit, RankedSelection

_SIDE_REPEATS = 10
_MOST_SETS_CROSSED = 4
_GRID_POINTS = 60
_MEASURES = ("accuracy", "sensitivity", "specificity", "precision", "auc")
_OPTIMISTIC = "the paper's (optimistic)"


class RankedSvmSettings(MeasureSettings):
    kernel: Keyword[Literal["rbf", "linear"]] = "rbf"
    sigma: float = Field(3, gt=0)
    cost: float = Field(1, gt=0)
    max_features: int = Field(15, ge=1)
    folds: int = Field(5, ge=2)
    repeats: int = Field(50, ge=1, le=1000)
    inner_folds: int = Field(5, ge=2)


def derive(
    settings: RankedSvmSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result:
    data, columns = usable_columns(cohort, everything)
    design = Design.of(cohort)
    svm = RankedSelection(
        data.values[design.rows],
        design.participants,
        settings.kernel,
        settings.sigma,
        settings.cost,
        settings.max_features,
        settings.inner_folds,
        context.seed,
    )
    whole = svm.fit(design.labels, design.train)
    learnt = "the imputation, the scaling, the ranking, the number of features, the probability"
    validation = validate(
        svm, design, settings, cohort, context, learnt, fit_calibration, settings.prevalence
    )
    model = draft_model("ranked-svm", whole.model, cohort, data, context)
    model = operating_point(model, whole.inner_scores, design, fit_calibration, settings.prevalence)
    paper = svm.paper_protocol(design.labels, design.train, validation.folds[:, design.fitted])
    protocols = _protocols(validation.held_out, paper, design, settings.prevalence)
    names = labels_of(data)
    used = names[whole.model.scaling.columns]
    ranking = pd.DataFrame(
        {"rank": np.arange(len(whole.ranking)) + 1, "feature": names[whole.ranking]}
    )
    ranking["in_the_model"] = ranking["rank"] <= len(used)
    blocks: list[Block] = [
        _protocol_table(protocols, settings),
        Table(
            "ranking",
            "Ranking",
            "Features by falling |t| between the groups.",
            ranking,
            max(10, len(used)),
        ),
        _error_curve(whole, paper),
        *_decision_space(whole, cohort, data, model.cutoff or 0),
    ]
    nested, optimistic = (frame["accuracy"].mean() for frame in protocols.values())
    kernel = (
        f"an RBF SVM (sigma {settings.sigma:g}, " if settings.kernel == "rbf" else "a linear SVM ("
    )
    account = Account(
        [
            f"The model uses {listing(used, 15)}. Its nested accuracy is {nested:.0%}; the paper's "
            f"protocol, which is optimistic, gives {optimistic:.0%}."
        ],
        [
            "The model file holds support vectors, which are participants' measurements "
            "without their "
            'identifiers. To share a model without them, set `kernel` to "linear".'
        ]
        * (settings.kernel == "rbf"),
        [
            Section("Ranked features", blocks),
            Section(
                "Feature sets", [_feature_sets(svm, design, everything, validation.folds, settings)]
            ),
            univariate_section(cohort, everything),
        ],
        [
            f"Features were ranked by Student's t-test and added one at a time, up to "
            f"{settings.max_features}, to {kernel}C = {settings.cost:g}, balanced classes); an "
            "inner loop of up "
            f"to {settings.inner_folds} folds chose their number (after “Significance of "
            "normalization on "
            "anatomical MRI measures in predicting Alzheimer's disease”)."
        ],
    )
    fit = Fit(model, data, design, validation, columns.around(account))
    return conclude(fit, settings, cohort, context)


def _protocols(
    held_out: HeldOut, paper: PaperProtocol, design: Design, prevalence: float | None
) -> dict[str, pd.DataFrame]:
    optimistic = Outcomes(
        paper.scores, paper.scores > 0, design.case, design.participants[design.fitted]
    )
    return {
        "nested": Outcomes.of(held_out, design).per_repeat(prevalence),
        _OPTIMISTIC: optimistic.per_repeat(prevalence),
    }


def _protocol_table(protocols: dict[str, pd.DataFrame], settings: RankedSvmSettings) -> Table:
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
        f"{prior_text(settings.prevalence)}."
    )
    return Table(
        "protocols",
        "Nested validation and the paper's",
        description,
        pd.DataFrame(numbers),
        display=pd.DataFrame(words),
    )


def _error_curve(whole: RankedFit, paper: PaperProtocol) -> Chart:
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


def _decision_space(
    whole: RankedFit, cohort: Cohort, data: Measurements, cutoff: float
) -> list[Block]:
    if len(whole.ranking) < 2:
        return []
    top, values = whole.ranking[:2], data.values[cohort.deriving]
    x_label, y_label = labels_of(data)[top]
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


def _combinations(variants: dict[str, dict[str, pd.DataFrame]]) -> Iterator[dict[str, str]]:
    """Sets alone and together: raw, over their first divisor, and over their last."""
    names = list(variants)
    sizes = range(1, len(names) + 1) if len(names) <= _MOST_SETS_CROSSED else (1, len(names))
    for chosen in (subset for size in sizes for subset in combinations(names, size)):
        options = [list(variants[name]) for name in chosen]
        ways = [tuple(own[min(at, len(own) - 1)] for own in options) for at in range(3)]
        yield from (dict(zip(chosen, way, strict=True)) for way in dict.fromkeys(ways))


def _feature_sets(
    svm: RankedSelection,
    design: Design,
    data: Measurements,
    folds: Ints,
    settings: RankedSvmSettings,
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
            both = _protocols(
                cross_validate(variant, design, folds), paper, design, settings.prevalence
            )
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
