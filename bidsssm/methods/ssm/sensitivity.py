"""An SSM pattern again under other masks, component rules and transforms."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, get_args

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import InputError, listing
from bidsssm.core.spaces import Canvas, VoxelSpace, positions
from bidsssm.derivation.patterns import Prepared, fit_profile, prepare
from bidsssm.derivation.selection import choose_columns
from bidsssm.estimators.gram import compact
from bidsssm.estimators.ssm.fitting import OF_EVERY_COMPONENT, RuleName, Ssm
from bidsssm.estimators.statistics import pearson
from bidsssm.estimators.types import Bools, CannotFitError, Floats, FoldScores, Ints
from bidsssm.methods.ssm.components import leading_components, separation_of
from bidsssm.methods.ssm.settings import SsmSettings
from bidsssm.methods.ssm.tasks import ssm_task, ssm_transform
from bidsssm.validation.folds import cross_validate, held_out_metric
from bidsssm.validation.task import Task

_REPORTED = "as reported"
_THRESHOLDS = (0.15, 0.25, 0.35, 0.45, 0.55)
_TRANSFORMS = {
    "log, centred (standard)": (True, "none", "global"),
    "no log, unscaled": (False, "none", "global"),
    "no log, global-mean scaling": (False, "global", "global"),
    "no log, reference-region scaling": (False, "reference", "global"),
    "log, no row centring": (True, "none", "none"),
    "log, reference-region centring": (True, "none", "reference"),
}


def _variants(settings: SsmSettings, voxels: bool) -> Iterator[tuple[str, dict[str, Any]]]:
    if voxels and not settings.mask:
        for threshold in _THRESHOLDS:
            yield f"mask threshold {threshold:.0%}", {"mask_threshold": threshold}
        for coverage in (0.9, 1.0):
            yield f"mask coverage {coverage:.0%}", {"mask_coverage": coverage}
    for rule in get_args(RuleName):
        if rule != "difference":  # which takes no PCA
            yield f"components: {rule}", {"components": rule}
    for name, (log, scaling, centring) in _TRANSFORMS.items():
        yield name, {"log": log, "scaling": scaling, "centring": centring}
    for group in ("case", "control"):
        yield f"PCA of the {group}s alone", {"pca_on": group}


@dataclass(frozen=True)
class Sensitivity:
    variants: pd.DataFrame
    impossible: dict[str, str]  # and why
    weights: dict[str, Floats]  # over all columns, NaN outside a variant's own
    canvas: Canvas | None  # of all columns
    pairs: pd.DataFrame  # R² of each two variants
    components: pd.DataFrame  # the leading ones under each transform


def sensitivity_of(
    settings: SsmSettings,
    cohort: Cohort,
    everything: Measurements,
    *,
    main: Prepared,
    new: Bools,
    seed: int,
) -> Sensitivity:
    """`new` marks the prospective scans."""
    target, deriving = main.target, cohort.deriving
    folds = target.split(settings.folds, settings.repeats, seed)
    maps, expressions, components = dict[str, Floats](), dict[str, Floats](), list[pd.DataFrame]()
    log_means = np.log(
        [
            np.abs(main.stage.filled(main.data.rows[row])).mean()
            for row in np.flatnonzero(deriving).tolist()
        ]
    )

    def spread_out(weights: Floats, prepared: Prepared) -> Floats:
        painted = np.full(everything.space.size, np.nan, dtype=np.float32)
        painted[positions(prepared.data.space, everything.space)] = weights
        return painted

    def r2(first: Floats, second: Floats) -> float:
        both = ~np.isnan(first + second)
        return pearson(first[both], second[both]).value ** 2

    def assess(
        name: str, task: Task, prepared: Prepared, weights: Floats, scores: Floats
    ) -> dict[str, Any]:
        maps[name], expressions[name] = spread_out(weights, prepared), scores[deriving]
        metric = held_out_metric(cross_validate(task, folds), target)
        return {
            "variant": name,
            prepared.data.space.unit: int((~np.isnan(weights)).sum()),
            "right_way" if target.within_person else "auc_held_out": metric,
            **{
                str(key): own.item()
                for key, own in separation_of(scores[:, np.newaxis], cohort, new).items()
            },
            "r2_pattern": r2(maps[name], maps[_REPORTED]),
            "r2_scores": r2(expressions[name], expressions[_REPORTED]),
        }

    def rerun(name: str, change: dict[str, Any]) -> dict[str, Any]:
        variant, prepared = settings.model_copy(update=change), main
        if main.data.signed and not variant.takes_signed_values:
            raise CannotFitError("the values are signed")
        if change.keys() & {"mask_threshold", "mask_coverage", "log"}:
            data = main.data if "log" in change else choose_columns(variant, cohort, everything)[0]
            transform = ssm_transform(variant, cohort, data)
            stage = (
                main.stage.changed(transform=transform)
                if "log" in change
                else fit_profile(cohort, data, transform)
            )
            prepared = prepare(cohort, data, stage, target=target, harmonising=main.harmonising)
        task = ssm_task(variant, prepared, seed)
        fit = prepared.whole(task).fit(target.values, target.train)
        used, weights = (
            np.flatnonzero(fit.combination.weights[0]),
            prepared.pattern(fit.weights, fit.rows).weights,
        )
        row = assess(
            name, task, prepared, weights, prepared.scores(weights[np.newaxis], cohort)[:, 0]
        )
        if "log" in change or not change:
            leading = leading_components(fit, prepared, cohort, new)
            components.append(
                leading.tests.assign(
                    r2_pattern=[
                        r2(spread_out(own, prepared), maps[_REPORTED]) for own in leading.weights
                    ],
                    r2_log_global_mean=[r2(own, log_means) for own in leading.scores[deriving].T],
                )
                .set_axis(pd.Index([name] * len(leading.tests), name="variant"))
                .reset_index()
            )
        eigenvalues = fit.components.eigenvalues
        return row | {
            "components": "all" if variant.rule in OF_EVERY_COMPONENT else listing(used + 1, 6),
            "variance_percent": 100
            * prepared.compact.share
            * eigenvalues[used].sum()
            / eigenvalues.sum(),
        }

    rows, skipped = [rerun(_REPORTED, {})], {}
    for name, change in _variants(settings, isinstance(main.data.space, VoxelSpace)):
        if settings.model_copy(update=change).model_dump() != settings.model_dump():
            try:
                rows.append(rerun(name, change))
            except (InputError, CannotFitError) as error:
                skipped[name] = str(error).splitlines()[0]
    half = _PositiveHalf(settings, main)
    if main.correction or target.within_person:
        skipped["the positive half"] = "each fold has rows of its own"
    elif np.count_nonzero(maps[_REPORTED] > 0) > 2:
        weights = half.fit(target.values, target.train)[0]
        scores = main.scores(np.nan_to_num(weights)[np.newaxis], cohort)[:, 0]
        rows.append(
            assess(
                "re-derived in the positive half",
                Task(lambda _: half, main.compact.rows, target),
                main,
                weights,
                scores,
            )
        )
    pairs = [
        (a, b, r2(maps[a], maps[b]), r2(expressions[a], expressions[b]))
        for a, b in combinations(maps, 2)
    ]
    return Sensitivity(
        pd.DataFrame(rows),
        skipped,
        maps,
        everything.canvas,
        pd.DataFrame(pairs, columns=["first", "second", "r2_pattern", "r2_scores"]),
        pd.concat(components),
    )


class _PositiveHalf:
    """SSM within the positive weights of a first SSM. That sub-mask depends on the labels, so
    each fold finds its own."""

    def __init__(self, settings: SsmSettings, prepared: Prepared) -> None:
        self.settings, self.residuals = settings, prepared.residuals
        self.compact = prepared.compact
        self.first = Ssm(prepared.compact.rows, settings.rule, settings.pca_on)

    def fit(self, labels: Ints, train: Ints) -> tuple[Floats, Floats]:
        positive = self.compact.expanded(self.first.fit(labels, train).weights, self.residuals) > 0
        rows = self.residuals[:, positive]
        if self.settings.centring == "global":
            rows -= rows.mean(axis=1, keepdims=True)
        rule = self.settings.rule if isinstance(self.settings.rule, str) else "variance"
        small = compact(rows)
        fit = Ssm(small.rows, rule, self.settings.pca_on).fit(labels, train)
        weights = np.full(len(positive), np.nan)
        weights[positive] = small.expanded(fit.weights, rows)
        return weights, fit.scores[0]

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        scores = self.fit(labels, train)[1]
        return FoldScores(scores[train], scores[test])
