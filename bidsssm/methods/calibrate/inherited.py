"""What a calibrated model takes over from the existing pattern."""

from bidsssm.core.features import FileRecipe
from bidsssm.estimators.statistics import normal_limit
from bidsssm.estimators.types import Bools
from bidsssm.model.acquisition_check import AcquisitionCheck
from bidsssm.model.schema import FittedModel, LegacyPattern, Origin
from bidsssm.model.stages import Probability
from bidsssm.model.stored_norms import ScannerSpread


def acquisition_of(origin: FittedModel | LegacyPattern, kept: Bools) -> AcquisitionCheck | None:
    """In raw scores, since the local controls have another SD."""
    if not (isinstance(origin, FittedModel) and origin.acquisition and origin.score_sds):
        return None
    used, published = origin.score_sds
    return origin.acquisition.subset(kept).scaled(used.item(), published.item())


def scanner_spread_of(origin: FittedModel | LegacyPattern, kept: Bools) -> ScannerSpread | None:
    norms = origin.norms if isinstance(origin, FittedModel) else None
    if norms is None or norms.reference is not None:  # it is of the origin's own scaling
        return None
    spread = norms.limits.scanner if norms.limits else None
    return spread and spread.changed(columns=spread.columns[kept])


def cautions_of(origin: FittedModel | LegacyPattern) -> tuple[str, ...]:
    if isinstance(origin, LegacyPattern):
        return ()
    of_its_cohort = (f"Before calibration: {text}" for text in origin.weaknesses)
    return (*origin.cautions, *of_its_cohort)


def record_of(origin: FittedModel | LegacyPattern) -> Origin:
    if isinstance(origin, LegacyPattern):
        return Origin(name=origin.name, method="legacy image", checksum=origin.checksum)
    (recipe,) = origin.recipes
    return Origin(
        name=origin.name,
        method=origin.method,
        checksum=origin.checksum,
        site=origin.controls.site,
        space=recipe.space if isinstance(recipe, FileRecipe) else None,
    )


def cutoff_and_odds_of(
    origin: FittedModel | LegacyPattern, n_controls: int
) -> tuple[float, Probability | None]:
    """The origin's cut-off and log-odds in units of z, which is what two sites have in common."""
    reference = origin.controls if isinstance(origin, FittedModel) else None
    if reference is None or reference.cutoff is None or not reference.sd or reference.sites:
        return normal_limit(n_controls), None
    mean = reference.mean
    sd = reference.sd
    odds = reference.probability
    if odds is not None:
        odds = odds.changed(slope=odds.slope * sd, intercept=odds.intercept + odds.slope * mean)
    return (reference.cutoff - mean) / sd, odds
