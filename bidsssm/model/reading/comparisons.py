"""The readings of scans that have been checked, and the columns that they add to the scores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import scipy
from propcache import cached_property

from bidsssm.core.cohort import SITE, Measurements
from bidsssm.core.features import TemplateRecipe
from bidsssm.core.reasons import Reason, reason
from bidsssm.estimators.threads import in_threads
from bidsssm.estimators.types import Floats
from bidsssm.model.covariates import covariate_matrix, strange_covariates
from bidsssm.model.deviation import Deviation, covariate_marks, deviation_of
from bidsssm.model.eligibility import OF_OTHER_SCANNERS
from bidsssm.model.reading.anatomy import Anatomy, Region, anatomy_of
from bidsssm.model.reading.extents import Extent, extents_in, foci_outside, strongest_p
from bidsssm.model.reading.findings import Finding, described, low_outside
from bidsssm.model.reading.scan_statistics import SIGNIFICANT, ScanStatistics
from bidsssm.model.schema import ModelStages
from bidsssm.model.stages import ProfileStage
from bidsssm.model.status import codes_of, is_true
from bidsssm.model.stored_norms import Norms, ReadingLimits

WIDENED = "reading_widened"
# A scan with one of these has a map, but the controls cannot say whether that is abnormal.
_NOT_READ = {
    "other_age": "not_read_at_this_age",
    "confounded": "not_read_if_confounded",
    "acquisition_too_large": "not_read_for_acquisition",
}
_DEEPEST_RATIO = 0.1


@dataclass(frozen=True)
class Reading:
    statistics: ScanStatistics
    limits: ReadingLimits
    patterns: tuple[Floats, ...]

    @cached_property
    def deviations(self) -> list[Finding]:
        """The findings, the strongest first, or else the largest deviations."""
        return [described(self.statistics, extent, self.limits) for extent in self._extents]

    @property
    def strongest(self) -> Finding:
        return described(self.statistics, self._extents[0], self.limits)

    @cached_property
    def _extents(self) -> list[Extent]:
        extents = extents_in(self.statistics, self.limits)
        if not (extents and self.is_equivocal):
            return extents
        # The places that would be significant are shown, and none is surer than the whole scan.
        return [each.no_stronger_than(extents[0]) for each in self.unwidened()._extents]

    @cached_property
    def is_equivocal(self) -> bool:
        """It would be abnormal, but for the widened limits."""
        return self.is_widened and self.p >= SIGNIFICANT and self.unwidened().is_abnormal

    @cached_property
    def other_foci(self) -> list[Finding]:
        foci = foci_outside(self.statistics, self.limits, self._extents)
        return [described(self.statistics, focus, self.limits) for focus in foci]

    @property
    def also_low(self) -> list[tuple[Region, float]]:
        low_foci = [focus for focus in self.other_foci if focus.change_percent < 0]
        return low_outside(self.statistics, self.findings + low_foci)

    @property
    def findings(self) -> list[Finding]:
        return self.deviations if self.is_abnormal else []

    @cached_property
    def p(self) -> float:
        return strongest_p(self.statistics, self.limits)

    @property
    def is_abnormal(self) -> bool:
        return self.p < SIGNIFICANT and bool(self._extents)

    @property
    def is_widened(self) -> bool:
        return self.statistics.deviation.is_widened

    def unwidened(self) -> "Reading":
        """As it would be on the controls' own scanner."""
        deviation = replace(self.statistics.deviation, is_widened=False)
        return replace(self, statistics=replace(self.statistics, deviation=deviation))

    @property
    def explained(self) -> float:
        """The share of the change in the findings that the patterns account for."""
        if not (self.is_abnormal and self.patterns):
            return np.nan
        observed, fitted = self._with_patterns
        weights = np.sum([self._contrast(each) for each in self._extents], axis=0) * self._ml
        return float(np.clip(weights @ fitted / max(weights @ observed, 1e-12), 0, 1))

    def _contrast(self, extent: Extent) -> Floats:
        """Where either side may be the abnormal one, the finding is their difference."""
        weights = extent.columns.astype(float)
        if extent.is_side_in_doubt:
            weights -= self.statistics.anatomy.mirrored(extent.columns)
        return extent.direction * weights

    @property
    def _ml(self) -> Floats:
        return self.statistics.anatomy.ml

    @cached_property
    def _with_patterns(self) -> tuple[Floats, Floats]:
        """The scan's log deviation, and the sum of the patterns that fits it best.

        A pattern that is turned round is not that disease, so none may have a negative weight.
        """
        deviation = self.statistics.deviation
        logs = np.log1p(deviation.change.clip(100 * (_DEEPEST_RATIO - 1)) / 100)
        seen = np.isfinite(logs)
        observed = np.where(seen, logs - logs[seen].mean(), 0)
        patterns = np.array([(each - each[seen].mean()) * seen for each in self.patterns])
        gram = patterns @ patterns.T
        along = patterns @ observed
        if len(patterns) == 1:  # which spares the import of the solver
            return observed, along.clip(0) / gram[0].clip(1e-300) @ patterns
        amounts, _ = scipy.optimize.nnls(gram, along)
        return observed, amounts @ patterns


@dataclass(frozen=True)
class Comparison:
    """One scan against the controls. It may have a deviation map although it has no reading."""

    deviation: Deviation | None = None
    reading: Reading | None = None
    why_not: Reason | None = None  # there is no reading


def compare_scans(
    model: ModelStages,
    data: Measurements,
    facts: pd.DataFrame,
    *,
    scores: pd.DataFrame,
    held_out: pd.DataFrame,
    rows: Sequence[int] | None = None,
) -> Iterator[Comparison]:
    """For these rows, or all. `scores` has their checks, and `held_out` the model's own scans."""
    norms = model.norms
    rows = range(len(data.rows)) if rows is None else rows
    if norms is None:
        return (Comparison(why_not=reason("no_norms")) for _ in rows)
    controls = _among_the_controls(norms, held_out, facts)
    strange = strange_covariates(model.adjustment, facts) if model.adjustment else {}
    anatomy = None
    if norms.limits:
        anatomy = anatomy_of(model.space, model.recipes[0], norms.limits.volumes)

    def compare(row: int) -> Comparison:
        checked = scores.iloc[row]
        if checked["status"] == "declined":
            return Comparison(why_not=reason("declined_scan", why=checked["reason"]))
        is_elsewhere = not OF_OTHER_SCANNERS.isdisjoint(codes_of(checked))
        is_widened = is_true(checked, WIDENED)
        if is_elsewhere and not is_widened:
            return Comparison(why_not=reason("no_controls_of_scanner"))
        design = _design(norms, facts.iloc[[row]], is_elsewhere=is_elsewhere)
        if row in strange or np.isnan(design).any():
            return Comparison(why_not=reason("no_such_controls", needs=_needs(norms)))
        deviation = deviation_of(norms, data.rows[row], design, is_among=row in controls)
        return _read(model, replace(deviation, is_widened=is_widened), anatomy, codes_of(checked))

    return in_threads(compare, rows)


def _read(
    model: ModelStages, deviation: Deviation, anatomy: Anatomy | None, codes: list[str]
) -> Comparison:
    limits = deviation.norms.limits
    if np.isnan(deviation.residual).all():
        return Comparison(why_not=reason("no_reference", name=deviation.norms.reference_name))
    if limits is None or anatomy is None:
        return Comparison(deviation, why_not=_why_never(model))
    if obstacle := next((code for code in _NOT_READ if code in codes), None):
        return Comparison(deviation, why_not=reason(_NOT_READ[obstacle]))
    statistics = ScanStatistics(deviation, anatomy, limits.contrast_sds, limits.scanner)
    patterns = tuple(pattern.weights for pattern in model.patterns)
    return Comparison(deviation, Reading(statistics, limits, patterns))


def _why_never(model: ModelStages) -> Reason:
    stage = model.preparation
    is_of_uptake = isinstance(stage, ProfileStage) and not stage.signed
    if is_of_uptake and isinstance(model.recipes[0], TemplateRecipe):
        return reason("no_reading_limits")
    return reason("no_reading")


def _needs(norms: Norms) -> tuple[str, ...]:
    return tuple(name.strip() for name in norms.levels)


def _design(norms: Norms, facts: pd.DataFrame, *, is_elsewhere: bool) -> Floats:
    """A scanner that the model does not know is taken for the average of those that it does."""
    if not (is_elsewhere and SITE in norms.levels and facts[SITE].isna().all()):
        return covariate_matrix(norms.levels, facts)[0]
    at_each = pd.concat([facts.assign(**{SITE: site}) for site in norms.levels[SITE]])
    return np.asarray(covariate_matrix(norms.levels, at_each).mean(axis=0))


def _among_the_controls(norms: Norms, known: pd.DataFrame, facts: pd.DataFrame) -> set[int]:
    """The rows that can be taken out of the norms, as they went into them just so."""
    if "is_control" not in known:
        return set()
    is_among = (known["is_control"] == 1).to_numpy()
    if "covariate_mark" in known:
        marks = covariate_marks(norms, facts)[known.index]
        is_among = is_among & np.isclose(marks, known["covariate_mark"])
    return set(known.index[is_among])


def reading_columns(comparisons: Iterator[Comparison]) -> pd.DataFrame:
    def row_of(comparison: Comparison) -> tuple[bool | None, float, float]:
        reading = comparison.reading
        if reading is None:
            return None, np.nan, np.nan
        return reading.is_abnormal, reading.p, reading.explained

    rows = list(in_threads(row_of, comparisons))
    frame = pd.DataFrame(rows, columns=["abnormal", "abnormal_p", "explained"])
    return frame.astype({"abnormal": object})
