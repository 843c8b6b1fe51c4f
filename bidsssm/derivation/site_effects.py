"""Sites in a result: the stage that corrects for them, each one's controls, and its performance."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from bidsssm.core.cohort import Cohort
from bidsssm.core.errors import listing, refusal
from bidsssm.estimators.resampling import block_means, crossed
from bidsssm.estimators.types import AnyArray, Floats, FoldScores
from bidsssm.model.correction import Correction, SiteEffect
from bidsssm.model.covariates import covariate_matrix, usable_levels
from bidsssm.model.privacy import FEWEST_PEOPLE
from bidsssm.model.schema import Figures
from bidsssm.model.stages import SiteReference
from bidsssm.validation.cross_validation import CvResult
from bidsssm.validation.outcome_target import Outcome, q_squared
from bidsssm.validation.targets import HeldOut, Target
from bidsssm.validation.task import Harmoniser

# A site's own SD is uncertain, so it is drawn toward the pooled one as if by this many people.
_POOLED_DEGREES = 20


def correction_of(
    harmoniser: Harmoniser, cohort: Cohort, profile: Floats | float = 0
) -> Correction:
    """`cleaned` was learnt from values less the `profile`."""
    effects, sites = harmoniser.effects, []
    for number, name in enumerate(cohort.sites.names if harmoniser.harmonises else ()):
        gain = None if effects.scales is None else 1 / effects.scales[number]
        at_zero = effects.without_site(np.zeros(len(effects.centre)) - profile, number) + profile
        sites.append(SiteEffect(name=name, shift=at_zero, gain=gain))
    if harmoniser.slopes is None:
        return Correction(sites=tuple(sites))
    facts = cohort.facts[list(cohort.covariates)]
    levels = usable_levels(facts[cohort.references])
    counts = np.nansum(covariate_matrix(levels, facts[cohort.deriving])[:, 1:] != 0, axis=0)
    if counts.min() < FEWEST_PEOPLE:
        cause = (
            f"have a category of fewer than {FEWEST_PEOPLE} people, whose mean the model would hold"
        )
        raise refusal(
            f"covariates {listing(levels)}", cause, "Merge categories, or do not remove them."
        )
    return Correction(
        sites=tuple(sites),
        levels=levels,
        means=tuple(harmoniser.covariate_means),
        slopes=tuple(harmoniser.slopes),
    )


def site_references(scores: Floats, sites: AnyArray) -> dict[str, SiteReference]:
    """From the controls' (repeats, n) scores, and the name of each one's site."""
    own = {str(name): scores[:, sites == name] for name in np.unique(sites)}
    squares = {name: part.var(axis=1).mean() * part.shape[1] for name, part in own.items()}
    degrees = scores.shape[1] - len(own)
    pooled, prior = sum(squares.values()) / degrees, min(degrees, _POOLED_DEGREES)
    return {
        name: SiteReference(
            count=(count := part.shape[1]),
            mean=part.mean(),
            sd=np.sqrt((prior * pooled + squares[name]) / (prior + count - 1)),
            normal_limit=stdtrit(min(degrees, prior + count - 1), 0.95) * np.sqrt(1 + 1 / count),
        )
        for name, part in own.items()
    }


@dataclass(frozen=True)
class SitePerformance:
    """By site, of the usual held-out scores and of those from fits that had none of its people."""

    held_out: dict[str, Figures]
    left_out: dict[str, Figures]
    # For an outcome, Q²: of the site's mean alone, within sites, and with each site left out.
    q2: dict[str, float] = field(default_factory=dict)


def site_performance(
    cohort: Cohort, target: Target, validation: CvResult, seed: int
) -> SitePerformance | None:
    if target.sites is None or len(cohort.groups) == 1 == len(set(target.values)):
        return None
    sites, elsewhere = target.sites, validation.without_own_site

    def by_site(held_out: HeldOut) -> Iterator[tuple[str, Figures]]:
        for number, name in enumerate(cohort.sites.names):
            own = target.outcomes(held_out, sites == number)
            if len(own.truth) and (found := target.assess(own, seed)):
                yield name, found.summary

    left_out, q2 = {}, {}
    if elsewhere is not None:
        known = ~np.isnan(elsewhere["score"][0]).reshape(len(sites), -1).any(axis=1)
        said = FoldScores(np.zeros(0), np.nan_to_num(elsewhere["score"][0]))
        results = {
            name: part[np.newaxis] for name, part in target.fold_results(said, target.train).items()
        }
        left_out = {
            name: found
            for name, found in by_site(target.finished(results, validation.folds[:1]))
            if known[sites == cohort.sites.names.index(name)].all()
        }
    if isinstance(target, Outcome):
        own, at = target.outcomes(validation.held_out), crossed(sites[target.judged])
        means, sizes = block_means(own.truth, at), np.bincount(at)[at]
        others = (means * sizes - own.truth) / np.maximum(sizes - 1, 1)
        within = own.scores - block_means(own.scores.T, at).T
        q2 = {
            "site alone": float(q_squared(others, own.truth)),
            "within sites": float(q_squared(within, own.truth - means, own.covariates).mean()),
        }
        if elsewhere is not None:
            away = target.outcomes(elsewhere)
            q2["each site left out"] = float(q_squared(away.scores, away.truth, away.covariates)[0])
    return SitePerformance(dict(by_site(validation.held_out)), left_out, q2)
