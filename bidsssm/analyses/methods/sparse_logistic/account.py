"""The folded concave paper's tables and figures: the selection, and the rival models."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import expit

from bidsssm.analyses.assess.performance import (
    Outcomes,
    discrimination,
    performance_table,
    roc_panel,
)
from bidsssm.analyses.assess.validation import (
    Design,
    Validation,
    cross_validate,
    prior_shift,
)
from bidsssm.analyses.prepare.measures import labels_of
from bidsssm.analyses.tell.wording import joined, prior_text
from bidsssm.core.blocks import Block, Chart, Panel, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.folds import Procedure
from bidsssm.estimators.tabular.pca_logistic import PCALogistic
from bidsssm.estimators.tabular.selection_checks import (
    correlated_pairs,
    forward_order,
    selection_frequency,
)
from bidsssm.estimators.tabular.sparse_logistic import (
    Penalty,
    SparseFit,
    SparseLogistic,
)

PENALTIES = {"mcp": "MCP", "scad": "SCAD", "lasso": "lasso"}
_THRESHOLDS = np.arange(1, 50) / 50
_MOST_DRAWN = 15


def selection_blocks(
    subsamples: int,
    sparse: SparseLogistic,
    whole: SparseFit,
    design: Design,
    data: Measurements,
) -> list[Block]:
    names, scaling = labels_of(data), whole.model.scaling
    values, labels = sparse.features[design.train], design.labels[design.train]
    frame = pd.DataFrame(
        {"feature": names[scaling.columns], "coefficient_per_sd": whole.model.coefficients},
        index=scaling.columns,
    )
    frame["coefficient_per_unit"] = whole.model.coefficients / scaling.scales
    forward = forward_order(values, labels, scaling, sparse.penalty.ridge)
    frame = frame.loc[forward.columns].assign(
        order=np.arange(len(frame)) + 1, deviance=forward.deviance
    )
    blocks: list[Block] = []
    if subsamples:
        share = selection_frequency(sparse, design.labels, design.train, subsamples)
        frame["selection_frequency"] = share[frame.index]
        use = np.where(np.isin(np.arange(len(names)), scaling.columns), "in the model", "left out")
        every = pd.DataFrame({"feature": names, "frequency": share, "use": use}).sort_values(
            "frequency", ascending=False, kind="stable"
        )
        every["drawn"] = np.arange(len(every)) < _MOST_DRAWN
        caption = (
            f"The share of {subsamples} subsamples, each of 55% of the people, that "
            "select a feature."
        )
        table = Table("frequency", "Selection frequency", caption, every, shown=0)
        panel = Panel(
            "ranking",
            table,
            "frequency",
            "feature",
            "Selection frequency",
            "",
            "use",
            {"drawn": True},
            muted=("left out",),
        )
        blocks.append(Chart("Selection frequency", caption, (panel,)))
    description = (
        "Log-odds per SD and per unit, and the order of entry in forward selection with the "
        f"in-sample deviance at that step (with no feature: {forward.null_deviance:.1f})."
    )
    pairs = pd.DataFrame(
        [
            (names[p.selected], names[p.other], p.correlation)
            for p in correlated_pairs(values, scaling.columns)
        ],
        columns=["selected", "other", "r"],
    )
    unstable = (
        "Pairs with |r| of 0.6 or more. Either could stand in for the other, so the choice is "
        "unstable."
    )
    return [
        Table("coefficients", "Coefficients", description, frame),
        *blocks,
        Table("correlated", "Strongly correlated features", unstable, pairs, 12),
    ]


def rival_blocks(
    baseline_sets: tuple[str, ...] | None,
    prevalence: float | None,
    sparse: SparseLogistic,
    design: Design,
    validation: Validation,
    cohort: Cohort,
    data: Measurements,
    seed: int,
) -> list[Block]:
    assert isinstance(data.space, MeasureSpace)
    clinical = [r.name for r in cohort.recipes if r.source == "table" and not r.table_names]
    baseline = np.isin(data.space.sets, clinical if baseline_sets is None else baseline_sets)
    rivals: dict[str, Procedure] = {}
    description = "Held out, on the same folds."
    if baseline.any() and not baseline.all():
        alone = replace(sparse, features=sparse.features[:, baseline])
        name = f"{joined(baseline_sets) if baseline_sets else 'clinical'} alone"
        rivals[name] = PCALogistic(alone, int(baseline.sum()))
        description += f" The model of {name} is plain logistic regression."
    if sparse.penalty.name != "lasso":
        rivals["lasso"] = replace(sparse, penalty=Penalty("lasso", ridge=sparse.penalty.ridge))
    rivals["PCA-logistic"] = PCALogistic(sparse)
    held_out = {
        name: cross_validate(rival, design, validation.folds) for name, rival in rivals.items()
    }
    outcomes = {
        name: Outcomes.of(found, design)
        for name, found in (
            {PENALTIES[sparse.penalty.name]: validation.held_out} | held_out
        ).items()
    }

    curves = []
    share = prevalence or 0.5
    for name, found in outcomes.items():
        called = expit(found.scores + prior_shift(prevalence))[..., np.newaxis] > _THRESHOLDS
        hit, pass_ = (
            called[:, found.case].mean(axis=(0, 1)),
            1 - called[:, ~found.case].mean(axis=(0, 1)),
        )
        columns = {
            "sensitivity": hit,
            "specificity": pass_,
            "error": 1 - share * hit - (1 - share) * pass_,
        }
        curves.append(pd.DataFrame({"model": name, "threshold": _THRESHOLDS, **columns}))
    caption = (
        "Held-out results against the probability at which a case is called, assuming "
        f"{prior_text(prevalence)}."
    )
    table = Table("thresholds", "Against the threshold", caption, pd.concat(curves), shown=0)
    panels = [
        Panel("line", table, "threshold", y, "Threshold", y.capitalize(), "model") for y in columns
    ]
    description += " PCA-logistic has as many components as the main model selects features."
    results = {name: discrimination(found, seed) for name, found in outcomes.items()}
    return [
        performance_table("models", "Against other models", description, results, "model"),
        Chart(
            "ROC curves, and results by threshold",
            caption,
            (roc_panel("modelroc", outcomes), *panels),
        ),
    ]
