"""Whether a scan belongs with the derivation's, and a person's values within their range."""

from collections.abc import Sequence

import numpy as np

from bidsssm.core.cohort import Measurements
from bidsssm.core.errors import Verdict, listing
from bidsssm.core.features import MAY_BE_EMPTY, ImageRecipe, Recipe, TableRecipe
from bidsssm.core.spaces import MeasureSpace
from bidsssm.estimators.gram import is_valid, resemblance
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.alignment import fitted_sets, is_aligned, judge_fit, judge_lesions
from bidsssm.model.schema import FittedModel
from bidsssm.model.stages import MeasureStage, ProfileStage, RadialDecision

FLAG_COVERAGE, DECLINE_COVERAGE = 0.99, 0.95
# Multiples of the derivation's medians. Severe disease moves one measure, or both a little;
# a misaligned scan moves both a long way.
_FLAG_RMS, _DECLINE_RMS, _EXTREME_RMS = 2.5, 3.0, 10.0
_USUAL_RMS, _FLAG_ALIGNED_RMS = 1.5, 5.0
_LOW_CORRELATION, _NO_CORRELATION = 0.5, 0.15
_SOFT_EDGE = 0.15
_FEWEST_FOR_A_SHAPE = 12
_FLAG_SDS, _DECLINE_SDS, _OTHER_UNIT = 2.0, 10.0, 10.0
_OTHER_UNIT_IN_A_PATTERN = 50.0
_FLAG_GAIN, _DECLINE_GAIN = 2.5, 3.0


def compare_profile(checks: ProfileStage, data: Measurements, row: int) -> tuple[float, float]:
    if checks.probe_typical is None or data.probes is None:
        return resemblance(data.rows[row], checks.typical, signed=checks.signed)
    return resemblance(data.probes[row, checks.probe_points], checks.probe_typical)


def has_usual_shape(
    recipes: Sequence[Recipe], checks: ProfileStage, data: Measurements, row: int
) -> bool:
    """Whether a scan is plainly of the usual kind, however far its disease has gone.

    An image shows that by its anatomy. A row of a table does so if it is like the others in all
    but its lowest quarter of regions.
    """
    if not data.is_table:
        return is_aligned(recipes, data, row)
    valid = is_valid(data.rows[row])
    if checks.signed or valid.sum() < _FEWEST_FOR_A_SHAPE:
        return False
    residuals = np.sort(np.log(data.rows[row][valid]) - checks.typical[valid])
    return bool(residuals[len(residuals) // 4 :].std() < _USUAL_RMS * checks.rms)


def covered_columns(checks: ProfileStage, data: Measurements, row: int) -> Floats:
    """How much of each column a scan has, from 0 to 1."""
    valid = is_valid(data.rows[row], signed=checks.signed).astype(np.float64)
    if checks.coverage is None or data.coverage is None:
        return valid
    # A region's edge varies from scan to scan, so only a clear loss counts.
    share = data.coverage[row] / np.maximum(checks.coverage, 1e-9)
    return valid * np.where(share < 0.9, share, 1)


def judge_profile(
    checks: ProfileStage,
    coverage: float,
    rms: float,
    correlation: float,
    *,
    is_aligned: bool = False,
    is_table: bool = False,
) -> Verdict:
    """A scan that `is_aligned` is known by its anatomy, however far its disease has gone."""
    extent = f"it covers {np.floor(1000 * coverage) / 10:g}% of the pattern"
    if coverage < DECLINE_COVERAGE:
        return Verdict("declined", f"{extent}, and {DECLINE_COVERAGE:.0%} is needed")
    if np.isnan(correlation):
        if is_table and checks.signed and rms <= _EXTREME_RMS * checks.rms:
            return Verdict()  # as counts of abnormal voxels are in someone who has none
        return Verdict("declined", "it is blank: the same value everywhere")
    distance = rms / max(checks.rms, 1e-12)
    # A scan as near to the mean as the others is like them, however flat that mean is.
    is_like = is_aligned or distance < _USUAL_RMS
    likeness = 1 if checks.correlation is None or is_like else correlation / checks.correlation
    figures = f"its residual is {distance:.1f} times the usual one"
    if checks.correlation is not None:
        figures += f", and it correlates with their mean at {correlation:.2f}"
        figures += f" where {checks.correlation:.2f} is usual"
    if (
        distance > _EXTREME_RMS
        or likeness < _NO_CORRELATION
        or (distance > _DECLINE_RMS and likeness < _LOW_CORRELATION)
    ):
        advice = "check how it was measured" if is_table else "check its alignment and orientation"
        return Verdict("declined", f"it is unlike the derivation scans ({figures}); {advice}")
    doubts = []
    if coverage < FLAG_COVERAGE:
        doubts.append(f"{extent}, which biases the score")
    if distance > (_FLAG_ALIGNED_RMS if is_aligned else _FLAG_RMS) or likeness < _LOW_CORRELATION:
        doubts.append(f"it is unusual beside the derivation scans ({figures})")
    return Verdict("flagged", "; ".join(doubts)) if doubts else Verdict()


def unscorable(checks: ProfileStage, data: Measurements) -> Bools:
    """Which scans no pattern could score, with every column weighing the same."""
    verdicts = (
        judge_profile(
            checks,
            covered_columns(checks, data, row).mean(),
            *compare_profile(checks, data, row),
            is_table=data.is_table,
        )
        for row in range(len(data.rows))
    )
    return np.array([verdict.status == "declined" for verdict in verdicts])


def stated_ranges(recipes: tuple[Recipe, ...], space: MeasureSpace) -> Floats:
    """(2, p) the values that each measure's scale allows; NaN where that is not known."""
    known = {
        (r.name, name): scale
        for r in recipes
        if isinstance(r, TableRecipe) and not r.normalise_by
        for name, scale in r.ranges.items()
    }
    pairs = zip(space.sets, space.names, strict=True)
    return np.transpose([known.get(pair, (np.nan, np.nan)) for pair in pairs])


def is_bounded(least: Floats, most: Floats) -> Bools:
    """Which of the `stated_ranges` have both ends."""
    return (least > -1e299) & (most < 1e299)


def judge_measures(model: FittedModel, values: Floats, needed: Bools) -> Verdict:
    spread, decision = model.preparation, model.decision
    assert isinstance(spread, MeasureStage) and isinstance(model.space, MeasureSpace)
    least, most = stated_ranges(model.recipes, model.space)
    excess = np.maximum(spread.lowest - values, values - spread.highest) / spread.sd
    excess = np.where(needed & (excess > 0), excess, 0)
    far = excess > _FLAG_SDS
    has_floor = (spread.lowest > 0) & (True if spread.may_be_zero is None else ~spread.may_be_zero)
    gross = (excess > _DECLINE_SDS) | ((spread.lowest >= 0) & (values < 0))
    halved = needed & has_floor & (values < spread.lowest / 2)
    gross |= halved & (values * _OTHER_UNIT < np.maximum(spread.highest, spread.lowest * 2))
    gross |= far & (spread.lowest > 0) & (values > spread.highest * _OTHER_UNIT)
    # What a scale allows is a measurement, however severe, and what it does not is none.
    is_free = ~is_bounded(least, most)
    far |= halved & is_free
    gross = needed & ((gross & is_free) | (values < least) | (values > most))
    # Without limits, an RBF score drifts back to the intercept beyond its kernel's reach.
    if (
        isinstance(decision, RadialDecision)
        and decision.limits is None
        and 2 * decision.gamma * (excess @ excess) > 1
    ):
        gross |= far | (excess == excess.max())
    lowest, highest = np.fmax(spread.lowest, least), np.fmin(spread.highest, most)
    named = listing(
        (
            f"{model.space.labels[at]} is {values[at]:g}, where the derivation has about "
            f"{lowest[at]:.4g} to {highest[at]:.4g}"
            for at in np.flatnonzero(gross if gross.any() else far)
        ),
        3,
    )
    if gross.any():
        return Verdict("declined", f"{named}; check the value and its unit")
    return Verdict("flagged", f"{named}, so the score is extrapolated") if far.any() else Verdict()


def judge_regions(space: MeasureSpace, values: Floats, typical: Floats) -> Verdict:
    """For a pattern, in which one wrong cell among many would hardly show in the residual."""
    residual = np.log(np.where(values > 0, values, np.nan)) - typical
    level = np.nanmedian(residual) if (values > 0).any() else 0
    is_far = np.abs(residual - level) > np.log(_OTHER_UNIT_IN_A_PATTERN)
    gross = (values < 0) | (is_far & ~np.isin(space.names, list(MAY_BE_EMPTY)))
    named = listing((f"{space.labels[at]} is {values[at]:g}" for at in np.flatnonzero(gross)), 3)
    reason = f"{named}, out of all proportion to the rest; check the value and its unit"
    return Verdict("declined", reason) if gross.any() else Verdict()


def judge_gain(global_means: tuple[float, float, float], own: float) -> Verdict:
    """For a transform that does not remove a scan's overall level."""
    lowest, median, highest = global_means
    if lowest == 0 and own <= highest:  # as with counts, whose level is the finding itself
        return Verdict()
    words = (
        f"its global mean is {own:.3g}, where {median:.3g} is usual, and this model's score "
        "depends on the scan's units"
    )
    if not lowest / _DECLINE_GAIN < own < highest * _DECLINE_GAIN:
        return Verdict("declined", words)
    return Verdict() if 1 / _FLAG_GAIN < own / median < _FLAG_GAIN else Verdict("flagged", words)


def check_scan(
    model: FittedModel, data: Measurements, row: int, *, is_known: bool, is_derived: bool
) -> tuple[Verdict, dict[str, float]]:
    """The verdict on one scan, and the figures that it rests on.

    It `is_known` if the validation scored it, and `is_derived` if the model was fitted on it.
    """
    verdict, figures = _check_values(model, data, row, is_known=is_known, is_derived=is_derived)
    if row in data.failures:
        return Verdict("declined", data.failures[row]), figures
    for _, template, fits in fitted_sets(model.used_recipes, data):
        own = judge_fit(template, fits, row)
        # What is missing from a scan that could not be normalised says nothing.
        verdict = own.joined(verdict) if fits.figures.at[row, "is_native"] else verdict.joined(own)
    if verdict.status != "declined":
        verdict = verdict.joined(judge_lesions(model, data, row))
    return verdict, figures


def _check_values(
    model: FittedModel, data: Measurements, row: int, *, is_known: bool, is_derived: bool
) -> tuple[Verdict, dict[str, float]]:
    stage, values, space = model.preparation, data.rows[row], model.space
    if isinstance(stage, MeasureStage):
        assert isinstance(space, MeasureSpace)
        verdict = judge_measures(model, values, model.decision.needs)
        if not len(lacking := np.array(space.labels)[np.isnan(values) & model.decision.needs]):
            return verdict, {}
        if is_known:
            return Verdict("flagged", f"imputed for it: {listing(lacking)}").joined(verdict), {}
        return Verdict("declined", f"it lacks what the model needs: {listing(lacking)}"), {}
    coverage = _coverage(model, stage, covered_columns(stage, data, row))
    rms, correlation = compare_profile(stage, data, row)
    # The derivation has already taken its own scans' empty regions as missing values.
    is_imputed = is_derived and isinstance(space, MeasureSpace)
    verdict = judge_profile(
        stage,
        1 if is_imputed and coverage < DECLINE_COVERAGE else coverage,
        rms,
        correlation,
        is_aligned=has_usual_shape(model.used_recipes, stage, data, row),
        is_table=data.is_table,
    )
    if isinstance(space, MeasureSpace):
        empty = np.array(space.labels)[~is_valid(values, signed=stage.signed)]
        if len(empty) and (verdict.reason or is_derived):
            doubts = filter(None, (verdict.reason, f"it has no value for {listing(empty, 6)}"))
            status = "declined" if verdict.status == "declined" else "flagged"
            verdict = Verdict(status, "; ".join(doubts))
        if not stage.signed:
            verdict = verdict.joined(judge_regions(space, values, stage.typical))
    if stage.transform.keeps_gain:
        level = np.abs(stage.filled(values)).mean(dtype=np.float64)
        verdict = verdict.joined(judge_gain(stage.global_means, level))
    figures = {"coverage": coverage, "residual_rms": rms, "profile_correlation": correlation}
    return verdict.joined(_judge_edge(model.recipes[0], data, row)), figures


def _coverage(model: FittedModel, stage: ProfileStage, present: Floats) -> float:
    """The least share that a scan has of any pattern's squared weight, or of a reference region."""
    if present.min() == 1:
        return 1.0
    weights = [pattern.weights**2 for pattern in model.patterns]
    if stage.transform.reference is not None:
        weights.append(stage.transform.reference)
    return min(float(present @ weight / weight.sum()) for weight in weights)


def _judge_edge(recipe: Recipe, data: Measurements, row: int) -> Verdict:
    if not (isinstance(recipe, ImageRecipe) and recipe.sharp_edge):
        return Verdict()
    if data.edges is None or not data.edges[row] <= _SOFT_EDGE:
        return Verdict()
    words = "its edge fades out, where the pattern's scans are cut off sharply by a mask"
    if recipe.smooth_fwhm:
        return Verdict("declined", f"{words}; give it masked and unsmoothed, as those were")
    return Verdict("flagged", words)
