"""Logistic regression that selects its features under an MCP, SCAD or lasso penalty."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import Field, model_validator
from scipy.special import expit

from bidsssm.analyses.conclusion import Fit, conclude, operating_point
from bidsssm.analyses.measures import MeasureSettings, draft_model, labels_of, usable_columns
from bidsssm.analyses.performance import Outcomes, discrimination, performance_table, roc_panel
from bidsssm.analyses.settings import Context
from bidsssm.analyses.validation import Design, Validation, cross_validate, prior_shift, validate
from bidsssm.analyses.wording import counted, prior_text
from bidsssm.core.blocks import Block, Chart, Panel, Section, Table
from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import listing
from bidsssm.core.frozen import Keyword, OneOrMore
from bidsssm.core.result import Account, Result
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.arrays import Bools, Floats
from bidsssm.estimators.folds import Procedure
from bidsssm.estimators.pca_logistic import PCALogistic
from bidsssm.estimators.selection_checks import correlated_pairs, forward_order, selection_frequency
from bidsssm.estimators.sparse_logistic import Penalty, PenaltyName, SparseFit, SparseLogistic

_PENALTIES = {"mcp": "MCP", "scad": "SCAD", "lasso": "lasso"}
_THRESHOLDS = np.arange(1, 50) / 50
_MOST_DRAWN = 15


class SparseLogisticSettings(MeasureSettings):
    penalty: Keyword[PenaltyName] = "mcp"
    concavity: float | None = Field(None, gt=1)
    ridge: float = Field(1e-3, gt=0)
    subsamples: int = Field(50, ge=0, le=10_000)
    baseline: OneOrMore[str] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        Penalty(self.penalty, self.concavity, self.ridge)
        if strangers := set(self.baseline or ()) - set(self.features):
            raise ValueError(f"`baseline` names {listing(strangers)}, which is not in `features`")
        return self


def _own_log_odds(scores: Floats, case: Bools) -> tuple[float, float]:
    """The score is already the log-odds under equal priors."""
    return 1.0, 0.0


def derive(
    settings: SparseLogisticSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result:
    data, columns = usable_columns(cohort, everything)
    design = Design.of(cohort)
    penalty = Penalty(settings.penalty, settings.concavity, settings.ridge)
    sparse = SparseLogistic(
        data.values[design.rows],
        design.participants,
        penalty,
        n_inner_folds=settings.inner_folds,
        seed=context.seed,
    )
    whole = sparse.fit(design.labels, design.train)
    learnt = "the imputation, the scaling, the penalty's strength, the selection"
    validation = validate(
        sparse, design, settings, cohort, context, learnt, _own_log_odds, settings.prevalence
    )
    model = draft_model("sparse-logistic", whole.model, cohort, data, context)
    model = operating_point(model, whole.inner_scores, design, _own_log_odds, settings.prevalence)
    selected = labels_of(data)[whole.model.scaling.columns]
    warnings = []
    if not len(selected):
        warnings.append("No feature was selected, so everyone gets the same score and probability.")
    if whole.separated:
        warnings.append(
            "The selected features separate the groups completely, so the ridge and not the data "
            "sets the size of the coefficients, and probabilities near 0 or 1 are overconfident."
        )
    model = model.model_copy(update={"cautions": tuple(warnings)})
    shape = (
        f" (a = {settings.concavity or {'mcp': 3, 'scad': 3.7}[settings.penalty]:g})"
        if settings.penalty != "lasso"
        else ""
    )
    account = Account(
        [
            f"The model uses {counted(len(selected), 'feature')} of {data.space.size}: "
            f"{listing(selected)}."
        ],
        warnings,
        [
            Section("Selected features", _selection(settings, sparse, whole, design, data)),
            Section(
                "Other models",
                _rivals(settings, sparse, design, validation, cohort, data, context.seed),
            ),
        ],
        [
            f"Logistic regression with the {_PENALTIES[settings.penalty]} penalty{shape} and a "
            "ridge of "
            f"{settings.ridge:g} was fitted by local linear approximation, with lambda "
            f"({whole.strength:.3g}) chosen by "
            f"deviance in an inner loop of up to {settings.inner_folds} folds (after “Folded "
            "concave penalized "
            "learning in identifying multimodal MRI marker for Parkinson’s disease”)."
        ],
    )
    return conclude(
        Fit(model, data, design, validation, columns.around(account)), settings, cohort, context
    )


def _selection(
    settings: SparseLogisticSettings,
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
    forward = forward_order(values, labels, scaling, settings.ridge)
    frame = frame.loc[forward.columns].assign(
        order=np.arange(len(frame)) + 1, deviance=forward.deviance
    )
    blocks: list[Block] = []
    if settings.subsamples:
        share = selection_frequency(sparse, design.labels, design.train, settings.subsamples)
        frame["selection_frequency"] = share[frame.index]
        use = np.where(np.isin(np.arange(len(names)), scaling.columns), "in the model", "left out")
        every = pd.DataFrame({"feature": names, "frequency": share, "use": use}).sort_values(
            "frequency", ascending=False, kind="stable"
        )
        every["drawn"] = np.arange(len(every)) < _MOST_DRAWN
        caption = (
            f"The share of {settings.subsamples} subsamples, each of 55% of the people, that "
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


def _rivals(
    settings: SparseLogisticSettings,
    sparse: SparseLogistic,
    design: Design,
    validation: Validation,
    cohort: Cohort,
    data: Measurements,
    seed: int,
) -> list[Block]:
    assert isinstance(data.space, MeasureSpace)
    clinical = [r.name for r in cohort.recipes if r.source == "table" and not r.table_names]
    baseline = np.isin(
        data.space.sets, clinical if settings.baseline is None else settings.baseline
    )
    rivals: dict[str, Procedure] = {}
    if baseline.any() and not baseline.all():
        alone = replace(sparse, features=sparse.features[:, baseline])
        rivals["clinical alone"] = PCALogistic(alone, int(baseline.sum()))
    if settings.penalty != "lasso":
        rivals["lasso"] = replace(sparse, penalty=Penalty("lasso", ridge=settings.ridge))
    rivals["PCA-logistic"] = PCALogistic(sparse)
    held_out = {
        name: cross_validate(rival, design, validation.folds) for name, rival in rivals.items()
    }
    outcomes = {
        name: Outcomes.of(found, design)
        for name, found in ({_PENALTIES[settings.penalty]: validation.held_out} | held_out).items()
    }

    curves = []
    share = settings.prevalence or 0.5
    for name, found in outcomes.items():
        called = (
            expit(found.scores + prior_shift(settings.prevalence))[..., np.newaxis] > _THRESHOLDS
        )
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
        f"{prior_text(settings.prevalence)}."
    )
    table = Table("thresholds", "Against the threshold", caption, pd.concat(curves), shown=0)
    panels = [
        Panel("line", table, "threshold", y, "Threshold", y.capitalize(), "model") for y in columns
    ]
    description = (
        "Held out, on the same folds. The clinical model is plain logistic regression, and "
        "PCA-logistic has as many components as the main model selects features."
    )
    results = {name: discrimination(found, seed) for name, found in outcomes.items()}
    return [
        performance_table("models", "Against other models", description, results, "model"),
        Chart(
            "ROC curves, and results by threshold",
            caption,
            (roc_panel("modelroc", outcomes), *panels),
        ),
    ]
