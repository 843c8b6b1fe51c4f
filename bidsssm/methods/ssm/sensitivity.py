"""An SSM pattern again under other masks, component rules and transforms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.errors import InputError, listing
from bidsssm.core.spaces import Canvas, VoxelSpace, positions
from bidsssm.derivation.patterns import Prepared, fit_profile, prepare
from bidsssm.derivation.scanner_changes import simulate_scanners
from bidsssm.derivation.selection import choose_columns
from bidsssm.estimators.gram import compact
from bidsssm.estimators.ssm.fitting import OF_EVERY_COMPONENT, RuleName, Ssm, SsmFit
from bidsssm.estimators.statistics import pearson
from bidsssm.estimators.types import Bools, CannotFitError, Floats, FoldScores, Ints
from bidsssm.methods.ssm.components import leading_components, separation_of
from bidsssm.methods.ssm.settings import SsmSettings
from bidsssm.methods.ssm.tasks import has_global_factor, ssm_task, ssm_transform
from bidsssm.validation.folds import cross_validate, held_out_metric
from bidsssm.validation.task import Task

REPORTED = "as reported"
MASKS = "Other masks"
TRANSFORMS = "Other transforms"
_RULES = "Other rules for the components"
_SUBSETS = "Parts of the data"
UNSCALED = "no log, unscaled"
UNCENTRED = "log, no row centring"
DECENTRED = "log, reference-region centring"
_POSITIVE_HALF = "re-derived in the positive half"
_THRESHOLDS = (0.15, 0.25, 0.35, 0.45, 0.55)
_TRANSFORMS = {
    "log, centred (standard)": (True, "none", "global"),
    UNSCALED: (False, "none", "global"),
    "no log, global-mean scaling": (False, "global", "global"),
    "no log, reference-region scaling": (False, "reference", "global"),
    UNCENTRED: (True, "none", "none"),
    DECENTRED: (True, "none", "reference"),
}


def _variants(settings: SsmSettings, voxels: bool) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each one's kind, its name, and the keys that it changes."""
    if voxels and not settings.mask:
        for threshold in _THRESHOLDS:
            yield MASKS, f"mask threshold {threshold:.0%}", {"mask_threshold": threshold}
        for coverage in (0.9, 1.0):
            yield MASKS, f"mask coverage {coverage:.0%}", {"mask_coverage": coverage}
    for rule in get_args(RuleName):
        if rule != "difference":  # which takes no PCA
            yield _RULES, f"components: {rule}", {"components": rule}
    for name, (log, scaling, centring) in _TRANSFORMS.items():
        yield TRANSFORMS, name, {"log": log, "scaling": scaling, "centring": centring}
    for group in ("case", "control"):
        yield _SUBSETS, f"PCA of the {group}s alone", {"pca_on": group}


class VariantComponents(NamedTuple):
    """The leading PCs under one transform."""

    tests: pd.DataFrame
    weights: list[Floats]  # over all columns, NaN outside the mask
    scores: Floats  # (n, k) of the derivation scans


@dataclass(frozen=True)
class Sensitivity:
    variants: pd.DataFrame
    impossible: dict[str, str]  # and why
    weights: dict[str, Floats]  # over all columns, NaN outside a variant's own
    canvas: Canvas | None  # of all columns
    pairs: pd.DataFrame  # R² of each two variants
    components: dict[str, VariantComponents]  # under each transform
    kinds: dict[str, str]  # of the variants
    log_means: Floats  # of the derivation scans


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
    reruns = _Reruns(settings, cohort, everything, main=main, new=new, seed=seed)
    rows = [reruns.of_variant(REPORTED, {})]
    impossible = {}
    kinds = {REPORTED: TRANSFORMS, _POSITIVE_HALF: _SUBSETS}
    for kind, name, change in _variants(settings, isinstance(main.data.space, VoxelSpace)):
        kinds[name] = kind
        if settings.model_copy(update=change).model_dump() == settings.model_dump():
            continue
        try:
            rows.append(reruns.of_variant(name, change))
        except (InputError, CannotFitError) as error:
            impossible[name] = str(error).splitlines()[0]
    if main.correction or main.target.within_person:
        impossible["the positive half"] = "each fold has rows of its own"
    elif np.count_nonzero(reruns.maps[REPORTED] > 0) > 2:
        try:
            rows.append(reruns.of_positive_half())
        except CannotFitError:
            impossible["the positive half"] = "a fold has too few positive weights"
    return Sensitivity(
        variants=pd.DataFrame(rows),
        impossible=impossible,
        weights=reruns.maps,
        canvas=everything.canvas,
        pairs=reruns.pairs(),
        components=reruns.components,
        kinds=kinds,
        log_means=reruns.log_means,
    )


def _r2(first: Floats, second: Floats) -> float:
    """Where neither is NaN."""
    both = ~np.isnan(first + second)
    return pearson(first[both], second[both]).value ** 2


class _Reruns:
    """Fits each variant on the same folds, and keeps its pattern and scores for comparison.

    The reported variant must come first.
    """

    def __init__(
        self,
        settings: SsmSettings,
        cohort: Cohort,
        everything: Measurements,
        *,
        main: Prepared,
        new: Bools,
        seed: int,
    ) -> None:
        self.settings = settings
        self.cohort = cohort
        self.everything = everything
        self.main = main
        self.new = new
        self.seed = seed
        self.target = main.target
        self.folds = self.target.split(settings.folds, settings.repeats, seed)
        rows = np.flatnonzero(cohort.deriving).tolist()
        scans = (np.abs(main.stage.filled(main.data.rows[row])) for row in rows)
        self.log_means = np.array([np.log(scan[scan > 0]).mean(dtype=float) for scan in scans])
        self.maps: dict[str, Floats] = {}
        self.expressions: dict[str, Floats] = {}  # of the derivation scans
        self.components: dict[str, VariantComponents] = {}

    def of_variant(self, name: str, change: dict[str, Any]) -> dict[str, Any]:
        """The table's row for the settings with this `change`."""
        variant = self.settings.model_copy(update=change)
        if self.main.data.signed and not variant.takes_signed_values:
            raise CannotFitError("the values are signed")
        prepared = self._prepared(variant, change)
        task = ssm_task(variant, prepared, self.seed)
        fit = prepared.whole(task).fit(self.target.values, self.target.train)
        pattern = prepared.pattern(fit.weights, fit.rows, robust=prepared.robust_fit(task))
        scores = prepared.scores_by(pattern, self.cohort)
        row = self._assess(name, task, prepared, pattern.weights, scores)
        if "log" in change or not change:
            self.components[name] = self._leading(fit, prepared)
        used = np.flatnonzero(fit.combination.weights[0])
        eigenvalues = fit.components.eigenvalues
        percent = 100 * prepared.compact.share * eigenvalues[used].sum() / eigenvalues.sum()
        row["components"] = "all" if variant.rule in OF_EVERY_COMPONENT else listing(used + 1, 6)
        row["variance_percent"] = percent
        return row

    def of_positive_half(self) -> dict[str, Any]:
        half = _PositiveHalf(self.settings, self.main)
        weights, _ = half.fit(self.target.values, self.target.train)
        scores = self.main.scores(np.nan_to_num(weights)[np.newaxis], self.cohort)[:, 0]
        task = Task(lambda _: half, self.main.compact.rows, self.target)
        return self._assess(_POSITIVE_HALF, task, self.main, weights, scores)

    def pairs(self) -> pd.DataFrame:
        rows = []
        for first, second in combinations(self.maps, 2):
            r2_pattern = _r2(self.maps[first], self.maps[second])
            r2_scores = _r2(self.expressions[first], self.expressions[second])
            rows.append((first, second, r2_pattern, r2_scores))
        return pd.DataFrame(rows, columns=["first", "second", "r2_pattern", "r2_scores"])

    def _prepared(self, variant: SsmSettings, change: dict[str, Any]) -> Prepared:
        """The scans are prepared again only for another transform or another mask."""
        main = self.main
        cohort = self.cohort
        if "log" in change:
            data = main.data
            stage = main.stage.changed(transform=ssm_transform(variant, cohort, data))
        elif "mask_threshold" in change or "mask_coverage" in change:
            data, _ = choose_columns(variant, cohort, self.everything)
            stage = fit_profile(cohort, data, ssm_transform(variant, cohort, data))
        else:
            return main
        changes = None
        if main.scanner is not None:
            changes = simulate_scanners(variant, cohort, self.everything, data, stage)
        return prepare(
            cohort,
            data,
            stage,
            target=self.target,
            harmonising=main.harmonising,
            scanner_changes=changes,
            other=main.other,
        )

    def _assess(
        self, name: str, task: Task, prepared: Prepared, weights: Floats, scores: Floats
    ) -> dict[str, Any]:
        held_out = held_out_metric(cross_validate(task, self.folds), self.target)  # which may fail
        self.maps[name] = self._on_all_columns(weights, prepared)
        self.expressions[name] = scores[self.cohort.deriving]
        metric = "right_way" if self.target.within_person else "auc_held_out"
        row: dict[str, Any] = {
            "variant": name,
            prepared.data.space.unit: int((~np.isnan(weights)).sum()),
            metric: held_out,
        }
        tests = separation_of(scores[:, np.newaxis], self.cohort, self.new)
        row |= {str(key): column.item() for key, column in tests.items()}
        row["r2_pattern"] = _r2(self.maps[name], self.maps[REPORTED])
        row["r2_scores"] = _r2(self.expressions[name], self.expressions[REPORTED])
        return row

    def _leading(self, fit: SsmFit, prepared: Prepared) -> VariantComponents:
        """A variant's leading PCs, against the reported pattern and the global mean."""
        leading = leading_components(fit, prepared, self.cohort, self.new)
        maps = [self._on_all_columns(weights, prepared) for weights in leading.weights]
        in_sample = leading.scores[self.cohort.deriving]
        table = leading.tests.assign(
            r2_pattern=[_r2(weights, self.maps[REPORTED]) for weights in maps],
            r2_log_global_mean=[_r2(scores, self.log_means) for scores in in_sample.T],
        )
        used = np.flatnonzero(fit.combination.weights[0]) + 1
        table["selected"] = table["component"].isin(used)
        return VariantComponents(table, maps, in_sample)

    def _on_all_columns(self, weights: Floats, prepared: Prepared) -> Floats:
        painted = np.full(self.everything.space.size, np.nan, dtype=np.float32)
        painted[positions(prepared.data.space, self.everything.space)] = weights
        return painted


class _PositiveHalf:
    """SSM within the positive weights of a first SSM. That sub-mask depends on the labels, so
    each fold finds its own."""

    def __init__(self, settings: SsmSettings, prepared: Prepared) -> None:
        self.settings = settings
        self.residuals = prepared.residuals
        self.compact = prepared.compact
        self.first = Ssm(
            prepared.compact.rows,
            settings.rule,
            settings.pca_on,
            prepared.compact.share,
            has_global_factor=has_global_factor(prepared),
        )

    def fit(self, labels: Ints, train: Ints) -> tuple[Floats, Floats]:
        """(p,) the weights, NaN outside the positive half, and (n,) every row's score."""
        positive = self.compact.expanded(self.first.fit(labels, train).weights, self.residuals) > 0
        rows = self.residuals[:, positive]
        if self.settings.centring == "global":
            rows -= rows.mean(axis=1, keepdims=True)
        rule = self.settings.rule if isinstance(self.settings.rule, str) else "variance"
        small = compact(rows)
        fit = replace(self.first, rows=small.rows, rule=rule, share=small.share).fit(labels, train)
        weights = np.full(len(positive), np.nan)
        weights[positive] = small.expanded(fit.weights, rows)
        return weights, fit.scores[0]

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        _, scores = self.fit(labels, train)
        return FoldScores(scores[train], scores[test])
