"""An existing pattern, referred to this site's controls. With patients, an external validation."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np
import pandas as pd
from pydantic import model_validator

from bidsssm.core.cohort import SITE, Cohort, Measurements, scan_names
from bidsssm.core.errors import listing, refusal
from bidsssm.core.features import TemplateRecipe
from bidsssm.core.records import FileName
from bidsssm.core.sites import Sites
from bidsssm.core.spaces import MeasureSpace, positions
from bidsssm.estimators.gram import is_valid, transform_scans
from bidsssm.estimators.resampling import block_means, crossed
from bidsssm.estimators.statistics import normal_limit, pearson
from bidsssm.estimators.types import AnyArray, Bools, Floats
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.fit import Fit
from bidsssm.methods.patterns import fit_profile
from bidsssm.methods.protection import centred_on, mean_scan
from bidsssm.methods.settings import Context, Permutations, TwoGroupSettings, check_sizes
from bidsssm.model.checks import DECLINE_COVERAGE
from bidsssm.model.privacy import FEWEST_PEOPLE
from bidsssm.model.schema import FittedModel, LegacyPattern, Origin, Privacy
from bidsssm.model.scoring import score_scans
from bidsssm.model.stages import LinearDecision, Probability, ProfileStage, SiteReference, Transform
from bidsssm.validation.change import two_groups
from bidsssm.validation.loops import Plan, Testing, Validation, held_out_metric
from bidsssm.validation.task import fixed_task

_LEAST_LIKENESS = 0.5
_ENOUGH_TO_REFUTE = 10
# The median squared difference in standard errors, which is over 0.45 in other people.
_SAME_PEOPLE, _FEWEST_COMPARED = 0.04, 15
_SAME_PATTERN = 0.999  # of the squared weight


class CalibrateSettings(TwoGroupSettings):
    needs_both_groups: ClassVar[bool] = False

    model: FileName | None = None
    weights: FileName | None = None
    mean_profile: FileName | None = None
    mask: FileName | None = None
    permutations: Permutations = 1000

    def fewest_people(self) -> list[int]:
        # A pattern image has no mean profile to fall back on, so the controls' own is stored.
        return [FEWEST_PEOPLE if self.weights else self.smallest_group, 0][: len(self.groups())]

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if bool(self.model) == bool(self.weights):
            raise ValueError("give either `model` or `weights`")
        if self.model and (self.mean_profile or self.mask):
            raise ValueError("`mean_profile` and `mask` go with `weights`; a model has its own")
        if self.case and not self.control:
            raise ValueError("calibration needs `control`")
        if self.remove_covariates:
            raise ValueError(
                "`remove_covariates` would change the pattern, which calibration keeps"
            )
        return self


@dataclass(frozen=True)
class CalibrateDetails:
    origin: FittedModel | LegacyPattern
    coverage: float  # the share of the squared weight that every control has
    least_covered: dict[str, float]
    reused: list[str]  # scans that the origin has seen, which keep their held-out scores
    in_sample: list[str]  # and those that have none, which do not count
    may_overlap: bool  # the origin has no means of knowing its own people


def derive(
    settings: CalibrateSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[CalibrateDetails]:
    origin = context.origin
    assert origin is not None
    original = origin.preparation if isinstance(origin, FittedModel) else None
    whole = replace(everything.within(origin.space), signed=getattr(original, "signed", False))
    optimism, in_sample = _optimism(origin, whole, cohort)
    scans = cohort.scans.copy()
    scans.loc[in_sample, ["counted", "role"]] = False, "copy"
    cohort, seen = replace(cohort, scans=scans), scan_names(scans[in_sample])
    check_sizes(context.name, settings, scans, f"These shaped {origin.name}: {listing(seen, 6)}.")
    if (
        isinstance(origin, FittedModel)
        and origin.sites.confounded
        and (cohort.labels[cohort.deriving] == 1).sum() < _ENOUGH_TO_REFUTE
    ):
        cause = "could not tell its groups from their scanners, so its pattern may be a scanner's"
        remedy = f"Test it here, with `case` and at least {_ENOUGH_TO_REFUTE} patients."
        raise refusal(origin.name, cause, remedy)
    # Only the controls are learnt from. A patient's scan can be declined like any new one.
    controls = cohort.references
    only_controls = replace(
        cohort, scans=scans.assign(role=np.where(controls, "derivation", "prospective"))
    )
    kept, coverage, least_covered = _shared_columns(origin, only_controls, whole)
    data = whole.within(origin.space.subset(kept))
    stage, pattern = _local_stages(origin, kept, only_controls, data)
    may_overlap = _cannot_recognise(origin)
    if may_overlap and isinstance(data.space, MeasureSpace):
        _check_other_people(cast(FittedModel, origin), kept, cohort, data)
    if (may_overlap or (optimism.notna() | in_sample).any()) and controls.sum() >= FEWEST_PEOPLE:
        # The origin's mean and the local one would differ by whoever is in only one of them.
        local_mean = mean_scan(stage, data, controls)
        pattern = cast(LinearDecision, centred_on(pattern, local_mean))
    fair = np.array([pattern(stage(row)) for row in data.rows]) - optimism.fillna(0).to_numpy()
    mean, sd = fair[controls].mean(), fair[controls].std(ddof=1)
    cutoff_z, odds = _carried_over(origin, int(controls.sum()))
    z = _leave_one_out_z(fair, cohort.families, controls)
    results = pd.DataFrame({"score_held_out": fair} | ({} if cohort.sites.names else {"z": z}))
    if cohort.sites.names or cohort.covariates:
        odds = None
    if odds is not None:
        results["probability"] = odds(z)
        odds = odds.changed(
            slope=odds.slope / sd, intercept=odds.intercept - odds.slope * mean / sd
        )
    target, reused = two_groups(cohort), optimism.notna().to_numpy()
    # The AUC is that of the scores: leaving one out spreads the controls' z, and would lower it.
    held_out = {
        "score": fair[np.newaxis, target.rows],
        "called": z[np.newaxis, target.rows] > cutoff_z,
    }
    folds, test = target.split(None, 1, context.seed), None
    if target.case.sum() > 1:
        task = fixed_task(fair[target.rows], target)
        test = Testing(
            task, Plan(permutations=settings.permutations, seed=context.seed), folds
        ).result(held_out_metric(held_out, target))
    found = test.found if test else None
    # A handful of patients can confirm a pattern, but cannot refute one.
    if not found and target.case.sum() < _ENOUGH_TO_REFUTE:
        found = origin.found if isinstance(origin, FittedModel) else None
    fit = Fit(
        cohort=cohort,
        data=data,
        selection=None,
        ingredients=None,
        preparation=stage,
        decision=pattern,
        target=target,
        validation=Validation(target.finished(held_out, folds), folds, test),
        details=CalibrateDetails(
            origin, coverage, least_covered, scan_names(scans[reused]), seen, may_overlap
        ),
        origin=_record_of(origin),
        found=found,
        operating_point=(None if target.adjusts else float(mean + sd * cutoff_z), odds),
        held_out=results[reused | cohort.familiar],
    )
    result = conclude(fit, settings, context)
    model = _with_earlier_sites(result.model, origin, coverage)
    return replace(result, model=model.changed(privacy=_joint_privacy(model, origin)))


def _cannot_recognise(origin: FittedModel | LegacyPattern) -> bool:
    """A model of tables has no fingerprints, so it needs the private file of its output folder."""
    return isinstance(origin, FittedModel) and not origin.fingerprints and not origin.known_scans


def _check_other_people(
    origin: FittedModel, kept: Bools, cohort: Cohort, data: Measurements
) -> None:
    """Other people's mean differs from the stored one by at least its own standard error."""
    stage = cast(ProfileStage, origin.preparation)
    rows = data.values[cohort.deriving]
    is_whole = is_valid(rows, signed=data.signed).all(axis=1)
    if rows.shape[1] < _FEWEST_COMPARED or is_whole.sum() < FEWEST_PEOPLE:
        return
    profiles = transform_scans(rows[is_whole], log=not data.signed)
    residuals = profiles - block_means(profiles, cohort.labels[cohort.deriving][is_whole])
    stored = stage.typical[kept] - stage.typical[kept].mean()
    squares = (profiles.mean(axis=0) - stored) ** 2
    if np.median(squares * len(profiles) / residuals.var(axis=0).clip(1e-300)) < _SAME_PEOPLE:
        cause = "was derived from these very people, as their mean profile shows"
        remedy = (
            "Calibrate it on other people. Or give its output folder as `model`, which has these "
            "people's held-out scores."
        )
        raise refusal(origin.name, cause, remedy)


def _joint_privacy(model: FittedModel, origin: FittedModel | LegacyPattern) -> Privacy:
    """The file has arrays of the origin's people too."""
    assert model.privacy is not None
    if not isinstance(origin, FittedModel) or origin.privacy is None:
        return model.privacy.changed(covers_pattern=False)
    return Privacy(
        largest_share=max(model.privacy.largest_share, origin.privacy.largest_share),
        covers_pattern=origin.privacy.covers_pattern,
    )


def _with_earlier_sites(
    model: FittedModel, origin: FittedModel | LegacyPattern, coverage: float
) -> FittedModel:
    """The origin's sites stay, provided that a scan from one of them still gets the same z."""
    if (
        not isinstance(origin, FittedModel)
        or coverage < _SAME_PATTERN
        or _aligns_by_components(origin)
        or model.covariates
        or origin.covariates
    ):
        return model
    local = [one for site in model.sites.known for one in site.signatures]
    kept = tuple(
        site
        for site in origin.sites.known
        if all(Sites(known=(site,)).of(one) is None for one in local)
        and site.name not in {s.name for s in model.sites.known}
    )
    if not (local and kept and origin.controls.sd and model.controls.sd):
        return model

    def references(of: FittedModel) -> dict[str, SiteReference]:
        return of.controls.sites or {
            of.sites.known[0].name: SiteReference(
                **{name: getattr(of.controls, name) for name in SiteReference.model_fields}
            )
        }

    names, keys = [site.name for site in kept], (*model.sites.recorded, *origin.sites.recorded)
    correction = origin.correction and origin.correction.subset(
        np.isin(np.arange(origin.space.size), positions(model.space, origin.space))
    )
    return model.changed(
        sites=Sites(known=(*model.sites.known, *kept), told_by=tuple(dict.fromkeys(keys))),
        correction=correction
        and correction.changed(
            sites=tuple(site for site in correction.sites if site.name in names)
        ),
        # Deviation maps are of the local controls alone.
        norms=model.norms
        and model.norms.changed(levels=model.norms.levels or {SITE: (model.sites.known[0].name,)}),
        reference=model.controls.changed(
            sites={name: references(origin)[name] for name in names} | references(model)
        ),
    )


def _aligns_by_components(model: FittedModel) -> bool:
    """As one of format 2 may. Its calibrated copy does not, and so scores a little otherwise."""
    (recipe,) = model.recipes
    template = recipe.template if isinstance(recipe, TemplateRecipe) else None
    return template is not None and template.modes is not None and bool(template.modes.any())


def _weights(origin: FittedModel | LegacyPattern) -> Floats:
    return origin.weights if isinstance(origin, LegacyPattern) else origin.patterns[0].weights


def _record_of(origin: FittedModel | LegacyPattern) -> Origin:
    if isinstance(origin, LegacyPattern):
        return Origin(name=origin.name, method="legacy image", checksum=origin.checksum)
    return Origin(
        name=origin.name,
        method=origin.method,
        checksum=origin.checksum,
        site=origin.controls.site,
        space=getattr(origin.recipes[0], "space", None),
    )


def _local_stages(
    origin: FittedModel | LegacyPattern, kept: Bools, controls: Cohort, data: Measurements
) -> tuple[ProfileStage, LinearDecision]:
    local, weights = fit_profile(controls, data, Transform()), _weights(origin)[kept]
    if isinstance(origin, LegacyPattern):
        # Under z-scoring on local controls any profile cancels, so theirs will do.
        profile = local.typical if origin.profile is None else origin.profile[kept]
        return local, LinearDecision(profile=profile, weights=weights)
    original = cast(ProfileStage, origin.preparation)
    likeness = pearson(local.typical, original.typical[kept]).value
    if original.correlation and likeness < _LEAST_LIKENESS * original.correlation:
        cause = (
            f"do not look like the scans of {origin.name}: the mean images correlate at "
            f"{likeness:.2f}"
        )
        raise refusal("The controls", cause, "Check their alignment, orientation and tracer.")
    region = original.transform.reference
    # Controls vary less than patients, so the looser of the two sites' limits applies.
    local = local.changed(
        transform=original.transform.changed(reference=None if region is None else region[kept]),
        rms=max(local.rms, original.rms),
        correlation=local.correlation and min(local.correlation, original.correlation or 1),
    )
    if controls.deriving.sum() < FEWEST_PEOPLE:  # too few for their mean to be stored
        local = local.changed(
            typical=original.typical[kept],
            probe_points=original.probe_points,
            probe_typical=original.probe_typical,
            coverage=None,
        )
    (pattern,) = origin.patterns
    return local, pattern.changed(profile=pattern.profile[kept], weights=weights)


def _carried_over(
    origin: FittedModel | LegacyPattern, n_controls: int
) -> tuple[float, Probability | None]:
    """The origin's cut-off and log-odds in units of z, which is what two sites have in common."""
    reference = origin.controls if isinstance(origin, FittedModel) else None
    if reference is None or reference.cutoff is None or not reference.sd or reference.sites:
        return normal_limit(n_controls), None
    mean, sd, odds = reference.mean, reference.sd, reference.probability
    odds = odds and odds.changed(
        slope=odds.slope * sd, intercept=odds.intercept + odds.slope * mean
    )
    return (reference.cutoff - mean) / sd, odds


def _optimism(
    origin: FittedModel | LegacyPattern, data: Measurements, cohort: Cohort
) -> tuple[pd.Series, Bools]:
    """In-sample less held-out score of the scans that the origin has seen; NaN for the others.

    Also gives the scans that it has seen without having their held-out score.
    """
    rows = pd.RangeIndex(len(data.rows))
    if isinstance(origin, LegacyPattern):
        return pd.Series(np.nan, index=rows), np.zeros(len(rows), dtype=bool)
    scores = score_scans(origin, data, pd.DataFrame(index=rows), participants=cohort.participants)
    optimism = scores["score"] - scores["score_held_out"]
    return optimism, (
        (scores["role"] != "prospective") & optimism.isna() & scores["score"].notna()
    ).to_numpy()


def _shared_columns(
    origin: FittedModel | LegacyPattern, cohort: Cohort, data: Measurements
) -> tuple[Bools, float, dict[str, float]]:
    """The pattern's columns that every control has."""
    rows, weight = np.flatnonzero(cohort.deriving).tolist(), _weights(origin) ** 2
    valid = np.array([is_valid(data.rows[row], signed=data.signed) for row in rows])
    kept = valid.sum(axis=0) == len(valid)
    share = weight[kept].sum() / weight.sum()
    names = np.array(scan_names(cohort.scans[cohort.deriving]))
    own = np.array([weight[row].sum() for row in valid]) / weight.sum()
    least = {names[at]: own[at] for at in np.argsort(own)[:3] if own[at] < 1}
    if share < DECLINE_COVERAGE:
        worst = listing(f"{name} ({part:.0%})" for name, part in least.items())
        words = f"together cover {share:.1%} of the squared weight of {origin.name}; least: {worst}"
        remedy = (
            f"{DECLINE_COVERAGE:.0%} is needed. Check the pattern's space and mask. If a scan is "
            "at fault, correct it or leave it out with `exclude`."
        )
        raise refusal("The controls", words, remedy)
    return kept, share, least


def _leave_one_out_z(scores: Floats, families: AnyArray, controls: Bools) -> Floats:
    family, centred = crossed(families), scores - scores[controls].mean()
    count, total, squares = (
        own.sum() - np.bincount(family, own)[family]
        for own in (controls * centred**power for power in range(3))
    )
    return (centred - total / count) / np.sqrt((squares - total**2 / count) / (count - 1))
