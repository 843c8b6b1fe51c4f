"""Making a model safe to send: by pooling, by evening out a pattern, and by leaving arrays out."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SITE, Cohort, Measurements
from bidsssm.core.features import Recipe, TemplateRecipe
from bidsssm.core.records import Record
from bidsssm.derivation.ingredients import Ingredients, Mixture, SourceBuilder
from bidsssm.derivation.method_fit import MethodFit
from bidsssm.derivation.norms import common_controls, fit_norms
from bidsssm.derivation.reference_region import reading_reference
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.gram import combine_rows
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.exposure import PATTERN_FIELDS, Sources, person_shares
from bidsssm.model.privacy import FEWEST_PEOPLE, SHARE_LIMIT, rests_on_few
from bidsssm.model.stages import (
    Decision,
    DifferentialDecision,
    LinearDecision,
    MeasureStage,
    Preparation,
    Reference,
)
from bidsssm.model.stored_norms import Norms

# A margin for what the weights leave out, such as the logarithm and ComBat's shrinkage.
_WORKING_LIMIT = 0.9 * SHARE_LIMIT
_SAME_PATTERN = 0.95  # the least correlation of an evened pattern with the fitted one
_EVENING_STEP = 0.05
_MOST_EVENING_STEPS = 200
_CONTROL_FIELDS = ("ControlReference.mean_values", "Norms.coefficients", "Norms.inverse_gram")


@dataclass(frozen=True)
class Protection:
    """What was done to a fit so that its file gives nobody away."""

    sources: Sources
    evened: tuple[str, ...] = ()  # the people whose weight in a pattern was lowered
    likeness: float = 1  # of the stored pattern to the fitted one
    lost_mirror_check: bool = False
    out_of_norms: tuple[str, ...] = ()  # controls who would otherwise be in the deviation maps


def patterns_of(decision: Decision) -> tuple[LinearDecision, ...]:
    if isinstance(decision, DifferentialDecision):
        return decision.patterns
    return (decision,) if isinstance(decision, LinearDecision) else ()


def _with_patterns(decision: Decision, patterns: list[LinearDecision]) -> Decision:
    if isinstance(decision, DifferentialDecision):
        return decision.changed(patterns=tuple(patterns))
    return patterns[0] if patterns else decision


def centred_on(decision: Decision, profile: Floats) -> Decision:
    """The same scores, from patterns that hold this profile in place of their own."""
    patterns = [pattern.centred_on(profile) for pattern in patterns_of(decision)]
    return _with_patterns(decision, patterns)


def _parts(fit: MethodFit[Any]) -> list[Record | None]:
    return [*fit.cohort.recipes, fit.preparation, fit.correction, fit.decision]


def _sums_of_scans(fit: MethodFit[Any]) -> list[Floats]:
    """Each pattern's weights, and then any robust ones as they were before the filter."""
    patterns = patterns_of(fit.decision)
    sums = [pattern.weights for pattern in patterns]
    for robust in (pattern.robust for pattern in patterns):
        if robust and fit.scanner_changes:
            sums.append(fit.scanner_changes.filter.unfiltered(robust.weights, robust.strength))
    return sums


def _with_sums_of_scans(fit: MethodFit[Any], sums: list[Floats]) -> Decision:
    """The inverse of `_sums_of_scans`."""
    patterns = list(patterns_of(fit.decision))
    for at, pattern in enumerate(patterns):
        robust = pattern.robust
        if robust and fit.scanner_changes:
            weights = fit.scanner_changes.filter.filtered(sums[len(patterns) + at], robust.strength)
            robust = robust.changed(weights=weights)
        patterns[at] = pattern.changed(weights=sums[at], robust=robust)
    return _with_patterns(fit.decision, patterns)


def _mixtures(fit: MethodFit[Any]) -> list[Mixture]:
    if fit.ingredients is None:  # the pattern is not of these people
        return [Mixture(np.zeros(len(fit.target.rows)), 0) for _ in patterns_of(fit.decision)]
    return [fit.ingredients.mixture(weights, fit.target) for weights in _sums_of_scans(fit)]


def _sources(fit: MethodFit[Any], mixtures: list[Mixture]) -> Sources:
    builder = SourceBuilder(fit.cohort, len(patterns_of(fit.decision)))
    made = fit.ingredients
    learnt_from = fit.cohort.references if fit.inheritance else fit.cohort.deriving
    if (
        fit.inheritance and learnt_from.sum() < FEWEST_PEOPLE
    ):  # then a calibration keeps its origin's
        learnt_from = np.zeros_like(learnt_from)
    return (
        builder.of_scans(fit.data, fit.preparation, learnt_from)
        .adding(builder.of_correction(made.harmoniser if made else None, fit.target))
        .adding(builder.of_patterns(mixtures, made.centred_on if made else (), fit.target))
        .adding(builder.of_reference())
    )


def protected(fit: MethodFit[Any]) -> tuple[MethodFit[Any], Protection]:
    """The fit with the arrays that scoring needs made safe, if that can be done.

    Each remedy is tried only if those before it were not enough.
    """
    mixtures = _mixtures(fit)

    def largest_share(of: MethodFit[Any]) -> float:
        return float(person_shares(_parts(of), _sources(of, mixtures)).max())

    if largest_share(fit) >= _WORKING_LIMIT:
        fit = _pooled(fit)
    lost_mirror_check = False
    share = largest_share(fit)
    if share >= _WORKING_LIMIT:
        unsided = _without_sides(fit)
        lost_mirror_check = largest_share(unsided) < share - 0.01
        if lost_mirror_check:
            fit = unsided
    protection = Protection(_sources(fit, mixtures), lost_mirror_check=lost_mirror_check)
    if largest_share(fit) >= _WORKING_LIMIT:
        return _evened(fit, mixtures, protection)
    return fit, protection


def _pooled(fit: MethodFit[Any]) -> MethodFit[Any]:
    """A group's own mean, beside everyone's, gives the other group's too."""
    made = fit.ingredients
    train = fit.target.train
    if made is None or all(len(rows) == len(train) for rows in made.centred_on):
        return fit
    share = np.bincount(made.centred_on[0], minlength=len(made.rows)) / len(made.centred_on[0])
    everyone = patterns_of(fit.decision)[0].profile - combine_rows(share, made.rows)
    return replace(
        fit,
        decision=centred_on(fit.decision, everyone),
        made_from=replace(made, centred_on=[train]),
    )


def _without_sides(fit: MethodFit[Any]) -> MethodFit[Any]:
    recipes = list(fit.cohort.recipes)
    for at, recipe in enumerate(recipes):
        if isinstance(recipe, TemplateRecipe) and recipe.template:
            recipes[at] = cast(Recipe, recipe.changed(template=recipe.template.changed(sides=None)))
    return replace(fit, cohort=replace(fit.cohort, recipes=tuple(recipes)))


def _evened(
    fit: MethodFit[Any], mixtures: list[Mixture], protection: Protection
) -> tuple[MethodFit[Any], Protection]:
    """With less weight on whoever dominates a pattern, provided that it stays the same pattern."""
    made = fit.ingredients
    if made is None or not mixtures:
        return fit, protection
    lowered = [Mixture(weights.copy(), rest) for weights, rest in mixtures]
    evened: dict[str, None] = {}
    for _ in range(_MOST_EVENING_STEPS):
        sources = _sources(fit, lowered)
        shares = person_shares(_parts(fit), sources)
        if shares.max() < _WORKING_LIMIT:
            break
        person = str(shares.idxmax())
        evened[person] = None
        rows = fit.target.participants == person
        for mixture, excess in zip(lowered, _own_part(sources, fit), strict=True):
            mixture.weights[rows] -= _EVENING_STEP * excess[rows]
    else:
        return fit, protection
    sums, likeness = _remixed(_sums_of_scans(fit), made, mixtures, lowered)
    if not likeness >= _SAME_PATTERN:
        return fit, protection
    return (
        replace(fit, decision=_with_sums_of_scans(fit, sums)),
        replace(protection, sources=sources, evened=tuple(evened), likeness=likeness),
    )


def _remixed(
    sums: list[Floats], made: Ingredients, mixtures: list[Mixture], lowered: list[Mixture]
) -> tuple[list[Floats], float]:
    """The weights of the `lowered` mixtures, and the least likeness of any to its fitted one."""
    remixed: list[Floats] = []
    likeness = 1.0
    for weights, before, after in zip(sums, mixtures, lowered, strict=True):
        fitted = weights * made.units
        stored = fitted + combine_rows(after.weights - before.weights, made.rows)
        stored *= np.linalg.norm(fitted) / np.linalg.norm(stored)
        likeness = min(likeness, float(stored @ fitted / (fitted @ fitted)))
        remixed.append(stored / made.units)
    return remixed, likeness


def _own_part(sources: Sources, fit: MethodFit[Any]) -> Floats:
    """(patterns, rows of the target) the weights that the other stored arrays cannot cancel."""
    weights = dict(sources.of_features)
    patterns = np.vstack([weights.pop(field) for field in PATTERN_FIELDS])
    others = np.vstack(list(weights.values()))
    left = patterns - np.linalg.lstsq(others.T, patterns.T)[0].T @ others
    return left[:, fit.target.rows]


@dataclass(frozen=True)
class ControlArrays:
    """What a model keeps of its controls beside their scores. It can do without any of it."""

    controls: Bools  # the rows of the cohort that are in these
    mean_values: Floats | None
    norms: Norms | None


def control_arrays(
    fit: MethodFit[Any], reference: Reference, protection: Protection, settings: AnalysisSettings
) -> tuple[ControlArrays, Protection]:
    """Of as many controls as can be in them without giving anyone away."""
    cohort = fit.cohort
    builder = SourceBuilder(cohort, len(patterns_of(fit.decision)))
    wanted = common_controls(cohort, cohort.references)
    controls = common_controls(cohort, wanted & ~_beside_few(fit, wanted))
    parts = [*_parts(fit), reference]
    unavoidable = person_shares(parts, protection.sources)
    allowed = (unavoidable + 1e-9).clip(lower=_WORKING_LIMIT)
    while controls.sum() >= FEWEST_PEOPLE:
        sources = protection.sources.adding(builder.of_norms(controls))
        shares = person_shares(parts, sources, planned=_CONTROL_FIELDS)
        if (shares < allowed).all():
            break
        controls = common_controls(cohort, controls & ~_culprits(cohort, controls, shares, allowed))
    else:
        controls = np.zeros_like(controls)
        sources = protection.sources
    has_norms = len(cohort.groups) > 1 or fit.ingredients is None
    norms = None
    if has_norms and controls.any():
        norms = fit_norms(
            cohort,
            fit.data,
            fit.preparation,
            controls,
            reference_region=reading_reference(settings, cohort, fit.data),
            scanner_changes=fit.scanner_changes,
        )
    inherited = fit.inheritance.scanner_spread if fit.inheritance else None
    if inherited and norms and norms.limits and norms.reference is None:
        norms = norms.changed(limits=norms.limits.changed(scanner=inherited))
    left_out = cohort.participants[wanted & ~controls] if has_norms else ()
    return (
        ControlArrays(controls, _mean_values(fit, controls), norms),
        replace(protection, sources=sources, out_of_norms=tuple(left_out)),
    )


def _sites(cohort: Cohort) -> "pd.Series[str]":
    return cohort.facts[SITE] if cohort.sites.names else pd.Series("", cohort.facts.index)


def _beside_few(fit: MethodFit[Any], controls: Bools) -> Bools:
    """Rows whose site has so few other people that its two means would give a mean of those."""
    cohort = fit.cohort
    if fit.ingredients is None:  # a calibration stores no mean of its patients
        return np.zeros_like(controls)
    is_harmonised = fit.correction is not None and bool(fit.correction.sites)
    sites = _sites(cohort) if is_harmonised else np.zeros(len(controls))
    others = cohort.scans["person"].where(cohort.deriving & ~controls)
    counts = others.groupby(sites).transform("nunique")
    return ((counts > 0) & (counts < FEWEST_PEOPLE)).to_numpy()


def _culprits(
    cohort: Cohort, controls: Bools, shares: "pd.Series[float]", allowed: "pd.Series[float]"
) -> Bools:
    """The controls to leave out next, so that the most exposed person is hidden again."""
    exposed = cohort.participants == (shares - allowed).idxmax()
    if (exposed & controls).any():
        return exposed
    if (exposed & cohort.deriving & (cohort.labels == 0)).any():  # left out, and needs company
        return cohort.participants == shares[cohort.participants[controls]].idxmax()
    neighbours = _sites(cohort).isin(_sites(cohort)[exposed]).to_numpy()
    return neighbours if (neighbours & controls).any() else controls


def _mean_values(fit: MethodFit[Any], controls: Bools) -> Floats | None:
    """It stands for every site's controls, so it must have some of each."""
    sites = _sites(fit.cohort)
    has_every_site = set(sites[controls]) == set(sites[fit.cohort.references])
    if not (isinstance(fit.decision, LinearDecision) and has_every_site):
        return None
    mean = mean_scan(fit.preparation, fit.data, controls)
    if isinstance(fit.preparation, MeasureStage):
        values = fit.data.values[controls]
        hidden = rests_on_few(values)
        mean[hidden] = np.nanmedian(values[:, hidden], axis=0)
    return mean


def mean_scan(stage: Preparation, data: Measurements, among: Bools) -> Floats:
    """(p,) the mean of these scans, each as the stage prepares it."""
    rows = np.flatnonzero(among).tolist()
    return np.asarray(sum(stage(data.rows[row]) for row in rows)) / len(rows)
