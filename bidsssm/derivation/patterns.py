"""What all patterns share: the scans as centred rows, and what a scan should look like."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.spaces import VoxelSpace
from bidsssm.derivation.ingredients import Ingredients
from bidsssm.derivation.other_pattern import OtherPattern
from bidsssm.derivation.scanner_changes import ScannerChanges
from bidsssm.derivation.site_effects import correction_of
from bidsssm.estimators.gram import (
    Compact,
    combine_rows,
    compact,
    fill_missing,
    is_valid,
    row_products,
    transform_scans,
)
from bidsssm.estimators.robust.procedures import RobustProcedure
from bidsssm.estimators.robust.scanner_filter import RobustFit, ScannerFilter
from bidsssm.estimators.taking_out import RefittedPattern, without
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Floats, Ints, Procedure
from bidsssm.estimators.wide import release, wide_array
from bidsssm.model.checks import compare_profile
from bidsssm.model.correction import Correction
from bidsssm.model.stages import LinearDecision, ProfileStage, RobustWeights, Transform
from bidsssm.validation.targets import Target
from bidsssm.validation.task import Harmoniser, HarmoniserSettings, Task

# Where the scans share little anatomy, a correlation with their mean says nothing.
_INFORMATIVE_CORRELATION = 0.5
_FEWEST_CORRELATED = 6  # regions; over fewer, a healthy row can correlate at anything
_DIM_PROBE = 0.35


@dataclass(frozen=True)
class Prepared:
    """`residuals` has the target's rows, transformed, less the derivation's mean `profile`.

    They are corrected for sites and covariates as the saved model will correct a scan. Folds must
    learn that for themselves, so they get the rows from before.
    """

    data: Measurements
    stage: ProfileStage
    target: Target
    profile: Floats
    residuals: Floats
    harmonising: HarmoniserSettings
    correction: Correction | None = None
    uncorrected: Floats | None = None
    harmoniser: Harmoniser | None = None
    scanner_changes: ScannerChanges | None = None
    uncorrected_scanner: ScannerFilter | None = None  # in the columns of `uncorrected`
    # With `independent_of`, the residuals are orthogonal to that pattern's direction.
    other: OtherPattern | None = None
    direction: Floats | None = None
    with_other: Floats | None = None  # the residuals before that
    refitted: RefittedPattern | None = None  # in the columns of `uncorrected`

    @property
    def whole_residuals(self) -> Floats:
        """With no other pattern taken out, so that each column is a place's own change."""
        return self.residuals if self.with_other is None else self.with_other

    @cached_property
    def compact(self) -> Compact:
        return compact(self.residuals)

    @cached_property
    def scanner(self) -> ScannerFilter | None:
        """In the columns of the compact rows. None unless scores are to be robust."""
        return _in_compact_form(self.scanner_changes, self.compact, self.residuals)

    def task(self, learner: Callable[[Task], Procedure], **settings: Any) -> Task:
        """For validation."""
        rows = self.compact.rows if self.uncorrected is None else self.uncorrected
        scanner = self.scanner if self.uncorrected is None else self.uncorrected_scanner
        task = Task(learner, rows, self.target, self.harmonising, **settings)
        return replace(task, scanner=scanner, taken_out=self.refitted)

    def whole(self, task: Task) -> Any:
        """The task's procedure for fits to everyone, whose weights `pattern` takes."""
        return self._for_everyone(task, None)

    def robust_fit(self, task: Task) -> RobustFit | None:
        """The task's robust score, fitted to everyone. None if there is to be none."""
        if self.scanner is None:
            return None
        procedure = cast(RobustProcedure, self._for_everyone(task, self.scanner))
        return procedure.fit(task.target.values, task.target.train)

    def robust_scores(self, fit: RobustFit, centred_on: Ints) -> Floats:
        """(n,) of the scans themselves, where the fit may have seen changes within people."""
        assert self.scanner is not None
        rows = self.compact.rows
        weights = self.scanner.filtered(fit.source, fit.strength)
        contrasts = self.scanner.contrasts(rows) if fit.strength else 1
        return (rows - rows[centred_on].mean(axis=0)) @ weights / contrasts

    def _for_everyone(self, task: Task, scanner: ScannerFilter | None) -> Procedure:
        rows = self.compact.rows
        corrected = replace(task, rows=rows, harmonising=HarmoniserSettings(), taken_out=None)
        return replace(corrected, scanner=scanner).procedure(self.target.train)

    def pattern(
        self,
        weights: Floats,
        centred_on: Ints,
        intercept: float = 0,
        robust: RobustFit | None = None,
    ) -> LinearDecision:
        """From weights of the compact rows, with the mean of the rows `centred_on` as profile."""
        mean = np.bincount(centred_on, minlength=len(self.residuals)) / len(centred_on)
        profile = self.profile + combine_rows(mean, self.residuals)
        return LinearDecision(
            profile=profile,
            weights=self.compact.expanded(weights, self.residuals),
            intercept=intercept,
            robust=robust and self.robust_weights(robust, profile),
        )

    def robust_weights(self, fit: RobustFit, profile: Floats) -> RobustWeights:
        """Of a fit to the compact rows, for a pattern that is centred on this profile."""
        assert self.scanner_changes is not None
        source = self.compact.expanded(fit.source, self.residuals)
        weights = self.scanner_changes.robust_weights(source, fit.strength)
        if (direction := self.direction) is not None:  # which the filter would bring back in
            arrays = {"weights": weights.weights, "contrast": weights.contrast}
            left = {
                name: array - array @ direction * direction
                for name, array in arrays.items()
                if array is not None
            }
            weights = weights.changed(**left)
        offset = (profile - self.profile) @ self.scanner_changes.filter.contrast
        return weights.changed(contrast_offset=offset, intercept=fit.known_terms[0])

    def ingredients(self, *centred_on: Ints) -> Ingredients:
        """Of patterns that were centred on these rows."""
        if self.with_other is None:
            return Ingredients(self.residuals, self.compact, self.harmoniser, centred_on)
        return Ingredients(self.with_other, compact(self.with_other), self.harmoniser, centred_on)

    def as_other_pattern(self, name: str, refit: Callable[[Ints], Floats]) -> OtherPattern:
        """For another analysis to take out. `refit` gives compact weights from training rows."""
        target = self.target
        axes = self.compact.expanded(np.eye(self.compact.rows.shape[1]), self.residuals)
        return OtherPattern(
            name=name,
            space=self.data.space,
            takes_logs=self.stage.transform.log,
            weights=self.compact.expanded(refit(target.train), self.residuals),
            axes=axes,
            refit=partial(_refitted_without, refit, target),
            people=frozenset(target.participants.tolist()),
        )

    def scores(self, weights: Floats, cohort: Cohort) -> Floats:
        """(n, k) every scan's expression of the patterns (k, p), in sample where it derived."""
        scores = np.empty((len(cohort.scans), len(weights)))
        scores[self.target.rows] = row_products(self.residuals, weights)
        for row, values in self._others(cohort):
            scores[row] = weights @ (values - self.profile)
        return scores

    def scores_by(self, pattern: LinearDecision, cohort: Cohort) -> Floats:
        """(n,) as `scores`, of the score that a model with this pattern would use."""
        scores = np.empty(len(cohort.scans))
        for row, residual in zip(self.target.rows, self.residuals, strict=True):
            scores[row] = pattern(self.profile + residual)
            release(self.residuals)
        for row, values in self._others(cohort):
            scores[row] = pattern(values)
        return scores

    def _others(self, cohort: Cohort) -> Iterator[tuple[int, Floats]]:
        """The row and the prepared values of each scan that is not the target's."""
        corrected = self.correction.for_scans(cohort.facts) if self.correction else None
        for row in np.flatnonzero(~cohort.familiar).tolist():
            values = self.stage(self.data.rows[row])
            yield row, corrected(values, row) if corrected else values


def _refitted_without(
    refit: Callable[[Ints], Floats], target: Target, people: Collection[str]
) -> Floats:
    families = target.families[np.isin(target.participants, list(people))]
    return refit(target.train[~np.isin(target.families[target.train], families)])


def prepare(
    cohort: Cohort,
    data: Measurements,
    stage: ProfileStage,
    *,
    target: Target,
    harmonising: HarmoniserSettings,
    scanner_changes: ScannerChanges | None = None,
    keeps_columns: bool = False,
    other: OtherPattern | None = None,
) -> Prepared:
    """The target's scans as residuals. With `keeps_columns`, folds never get the compact form."""
    profile, residuals = _centred_rows(data, stage, target)
    if scanner_changes and target.within_person:
        scanner_changes = scanner_changes.without_contrast()
    prepared = Prepared(
        data, stage, target, profile, residuals, harmonising, scanner_changes=scanner_changes
    )
    harmoniser = harmonising.fit(residuals, target, target.train)
    if keeps_columns or (harmoniser and harmoniser.effects.scales is not None):
        scanner = scanner_changes.filter if scanner_changes and scanner_changes.is_robust else None
        prepared = replace(prepared, uncorrected=residuals, uncorrected_scanner=scanner)
    elif harmoniser:
        small = compact(residuals)
        scanner = _in_compact_form(scanner_changes, small, residuals)
        prepared = replace(prepared, uncorrected=small.rows, uncorrected_scanner=scanner)
    if harmoniser:
        prepared = replace(
            prepared,
            residuals=harmoniser.apply(residuals, target),
            correction=correction_of(harmoniser, cohort, profile),
            harmoniser=harmoniser,
        )
    return _independent_of(other, prepared, residuals) if other else prepared


def _independent_of(other: OtherPattern, prepared: Prepared, uncorrected: Floats) -> Prepared:
    """Folds get the rows with the other pattern still in them, and take it out for themselves."""
    space = prepared.data.space
    direction = other.direction(space, prepared.stage)
    everyone = frozenset(prepared.target.participants.tolist())
    fixed = RefittedPattern(direction[np.newaxis], _whoever_is_left_out, everyone)
    refitted = other.for_folds(space, prepared.stage, prepared.target, prepared.residuals) or fixed
    changes = prepared.scanner_changes
    scanner = changes.filter if changes and changes.is_robust else None
    if not (prepared.harmoniser and prepared.harmoniser.effects.scales is not None):
        # At the size of the rows, so that a compact form of a large cohort keeps these axes.
        size = np.linalg.norm(uncorrected[0]) / np.linalg.norm(refitted.axes, axis=1).max()
        both = np.vstack([uncorrected, (size * refitted.axes).astype(uncorrected.dtype)])
        small = compact(both)
        scanner = _in_compact_form(changes, small, both)
        refitted = replace(refitted, axes=small.rows[len(uncorrected) :])
        uncorrected = small.rows[: len(uncorrected)]
    return replace(
        prepared,
        residuals=without(direction, prepared.residuals),
        uncorrected=uncorrected,
        uncorrected_scanner=scanner,
        other=other,
        direction=direction,
        with_other=prepared.residuals,
        refitted=refitted,
    )


def _whoever_is_left_out(people: Collection[str]) -> Floats:
    return np.ones(1)


def _in_compact_form(
    changes: ScannerChanges | None, small: Compact, wide: Floats
) -> ScannerFilter | None:
    if changes is None or not changes.is_robust:
        return None
    return changes.filter.projected(partial(small.projected, wide=wide))


def _centred_rows(data: Measurements, stage: ProfileStage, target: Target) -> tuple[Floats, Floats]:
    """(p,) the mean of the transformed scans that train, and (n, p) the target's scans less it."""
    precision = np.float32 if isinstance(data.space, VoxelSpace) else np.float64
    residuals = wide_array(len(target.rows), data.space.size, precision)
    # Single precision is enough for differences, so the first scan is subtracted on the way in.
    first = stage(data.rows[target.rows[target.train[0]]])
    differences = in_threads(lambda row: stage(data.rows[row]) - first, target.rows)
    for number, difference in enumerate(differences):
        residuals[number] = difference
        release(residuals)
    offset = combine_rows(target.fitted / target.fitted.sum(), residuals)
    for residual in residuals:
        residual -= offset
        release(residuals)
    return first + offset, residuals


def _mean_log_profile(
    scans: Sequence[Floats] | Floats, rows: list[int], *, signed: bool = False
) -> Floats:
    """An empty region takes the typical value of the scans that have it."""
    usual = None
    if isinstance(scans, np.ndarray) and not all(
        is_valid(scans[row], signed=signed).all() for row in rows
    ):
        valid = is_valid(scans[rows], signed=signed)
        values = np.ma.array(scans[rows] if signed else np.log(np.where(valid, scans[rows], 1)))
        values[~valid] = np.ma.masked
        columns = values.mean(axis=0)
        levels = (values - columns).mean(axis=1, keepdims=True)
        usual = (values - levels).mean(axis=0).filled(0)

    def centred(row: int) -> Floats:
        scan = scans[row] if usual is None else fill_missing(scans[row], usual, signed=signed)
        return transform_scans(scan, log=not signed)

    return np.asarray(sum(in_threads(centred, rows))) / len(rows)


def fit_profile(cohort: Cohort, data: Measurements, transform: Transform) -> ProfileStage:
    """Learn what the derivation scans look like."""
    rows = np.flatnonzero(cohort.deriving).tolist()
    levels = [np.nan_to_num(np.abs(data.rows[row])).mean(dtype=np.float64) for row in rows]
    means = np.quantile(levels, (0, 0.5, 1))
    stage = ProfileStage(
        transform=transform,
        typical=_mean_log_profile(data.rows, rows, signed=data.signed),
        signed=data.signed,
        rms=0,
        correlation=0,
        global_means=tuple(means),
        coverage=None if data.coverage is None else np.median(data.coverage[rows], axis=0),
    )
    if data.probes is not None and not data.signed:
        points = np.asarray(is_valid(data.probes[rows]).all(axis=0))
        if points.any():
            typical = _mean_log_profile(data.probes[:, points], rows)
            bright = typical > typical.max() + np.log(_DIM_PROBE)
            points[points] = bright
            stage = stage.changed(probe_points=points, probe_typical=typical[bright])
    measured = np.array(list(in_threads(partial(compare_profile, stage, data), rows)))
    rms, correlation = np.median(np.nan_to_num(measured), axis=0)
    # If the mean profile is mostly the disease, one group correlates with it and the other not.
    least = pd.Series(measured[:, 1]).fillna(0).groupby(cohort.labels[rows]).median().min()
    is_informative = least >= _INFORMATIVE_CORRELATION and data.space.size >= _FEWEST_CORRELATED
    return stage.changed(rms=rms, correlation=correlation if is_informative else None).rounded()
