"""Working out a model's `AcquisitionCheck`, from the simulated scanners and its own scans."""

import math
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.special import ndtri, stdtrit

from bidsssm.core.acquisition import ScannerEffect
from bidsssm.core.cohort import SITE
from bidsssm.derivation.method_fit import MethodFit
from bidsssm.derivation.scanner_changes import ScannerChanges
from bidsssm.estimators.gram import row_products
from bidsssm.estimators.resampling import block_means, crossed
from bidsssm.estimators.types import Floats, Ints
from bidsssm.model.acquisition_check import RMS_TO_LIMIT, AcquisitionCheck, Shift, expression_of
from bidsssm.model.privacy import rounded
from bidsssm.model.schema import ModelStages
from bidsssm.model.stages import LinearDecision

_MOST_COLUMNS = 2000
# The filter cancels the very changes that were simulated, and a real scanner's are not quite
# those. This share of the published score's shift remains on scanners simulated by other means.
_UNFORESEEN = 0.3
_USUAL_DEVIATION = 1.5  # a person's z from the cohort's mean, which a loss of contrast shrinks
_MOST_LOOKED_AT = 500  # scans
_MOTION_RIDGE = 0.3
_MOST_EXPRESSION = 1.5  # times its RMS
_WINSORISED_SDS = 3
_LEAST_SPREAD = 0.1  # of the size by which scanners differ


class _Reach(NamedTuple):
    """(m,) how far each simulated change moves z."""

    used: Floats
    published: Floats
    as_simulated: Floats  # of the score that is used, with nothing unforeseen


def acquisition_check(fit: MethodFit[Any], stages: ModelStages) -> AcquisitionCheck | None:
    """None for data whose scanners cannot be simulated, and for a score that has no z.

    A normal database has no score to be moved, and only measures each scan's effects.
    """
    changes = fit.scanner_changes
    sds = stages.score_sds
    if sds is None and stages.has_score:
        return None
    if changes is None:
        inherited = fit.inheritance.acquisition if fit.inheritance else None
        if inherited is None or sds is None:
            return None
        local = inherited.scaled(*(1 / rounded(sd.item(), 3) for sd in sds))
        return local.changed(usual=_usual(local, fit, stages).usual)
    by_pattern = (
        [
            _reach(changes, pattern, sd, published_sd)
            for pattern, sd, published_sd in zip(stages.patterns, *sds, strict=True)
        ]
        if sds
        else [_Reach(*np.zeros((3, len(changes.effects))))]
    )
    reach = max(by_pattern, key=lambda of_pattern: np.linalg.norm(of_pattern.used))
    furthest = np.max([_in_one_scan(changes, each) for each in by_pattern], axis=0)
    columns = np.arange(0, stages.space.size, math.ceil(stages.space.size / _MOST_COLUMNS))
    check = AcquisitionCheck(
        shifts=_by_effect(changes, reach),
        columns=columns,
        probes=tuple(_probes(changes, stages.patterns, columns)),
        effects=tuple(np.array(changes.effects)[changes.is_sought]),
        reach=tuple(map(rounded, furthest[changes.is_sought])),
        usual={},
        spread=(),
        expression=0,
    )
    return _usual(check, fit, stages)


def _reach(
    changes: ScannerChanges, pattern: LinearDecision, sd: float, published_sd: float
) -> _Reach:
    weights = np.array([pattern.scoring_weights / sd, pattern.weights / published_sd])
    used, published = changes.size * row_products(changes.filter.directions, weights).T
    of_contrast = _USUAL_DEVIATION * changes.contrasts
    whole = np.hypot(published, of_contrast)
    robust = pattern.robust
    if robust is None or not robust.strength:
        return _Reach(whole, whole, whole)
    as_simulated = np.hypot(used, of_contrast) if robust.contrast is None else np.abs(used)
    return _Reach(np.hypot(as_simulated, _UNFORESEEN * whole), whole, as_simulated)


def _in_one_scan(changes: ScannerChanges, reach: _Reach) -> Floats:
    """(m,) how far each change may have moved the z of a scan in which it is seen."""
    # A gain does the same to every brain. A blur does more to some than to others.
    is_a_gain = changes.contrasts == 0
    furthest = np.where(is_a_gain, reach.as_simulated, RMS_TO_LIMIT * reach.used)
    # An error of attenuation follows the head's outline, so it may have any of these shapes.
    of_attenuation = np.array(changes.effects) == ScannerEffect.ATTENUATION
    furthest[of_attenuation] = np.sqrt(np.mean(reach.used[of_attenuation] ** 2))
    return furthest


def _by_effect(changes: ScannerChanges, reach: _Reach) -> dict[ScannerEffect, Shift]:
    shifts = {}
    for effect in ScannerEffect:
        of_effect = np.array(changes.effects) == effect
        used, published = np.linalg.norm(np.array(reach)[:2, of_effect], axis=1).round(3)
        shifts[effect] = Shift(used=used, published=published)
    return shifts


def _probes(changes: ScannerChanges, patterns: tuple[LinearDecision, ...], columns: Ints) -> Floats:
    """Each sought change, less all that the disease or a wide loss could account for."""
    diseases = [*(pattern.weights for pattern in patterns), *changes.wide_losses]
    sampled = np.array([disease[columns] for disease in diseases], dtype=float)
    lengths = np.linalg.norm(sampled, axis=1, keepdims=True)
    basis = scipy.linalg.orth((sampled / lengths.clip(1e-300)).T, rcond=1e-2)
    whole = changes.size * changes.filter.directions[:, columns].astype(float)
    left = whole - whole @ basis @ basis.T
    is_motion = np.array(changes.effects) == ScannerEffect.MOTION
    others = left[~is_motion]
    probes = []
    for at in np.flatnonzero(changes.is_sought):
        probe = left[at]
        square = whole[at] @ whole[at]
        if is_motion[at]:  # which is told from a wider filter by its direction alone
            gram = others @ others.T + _MOTION_RIDGE * square * np.eye(len(others))
            probe = probe - np.linalg.lstsq(gram, others @ probe)[0] @ others
        # Among a few regions, nothing of an effect may be left to tell it by.
        probes.append(probe / max(probe @ whole[at], 0.01 * square, 1e-300))
    return np.array(probes)


def _usual(check: AcquisitionCheck, fit: MethodFit[Any], stages: ModelStages) -> AcquisitionCheck:
    """With what is usual in the model's own scans. A few spoilt ones hardly change that."""
    cohort = fit.cohort
    rows = np.flatnonzero(cohort.references if fit.inheritance else cohort.deriving)
    sites = cohort.facts[SITE].to_numpy(dtype=str)
    per_site = math.ceil(_MOST_LOOKED_AT / len(set(sites[rows])))
    rows = np.concatenate([_some(rows[sites[rows] == site], per_site) for site in set(sites[rows])])
    rows.sort()
    sites = sites[rows]
    prepared = stages.prepared(fit.data, cohort.facts, rows.tolist())
    measured = [(check.amounts(each), expression_of(stages.patterns, each)) for each in prepared]
    amounts, expressions = map(np.array, zip(*measured, strict=True))
    at_site = crossed(sites)
    medians = np.array([np.median(amounts[at_site == at], axis=0) for at in np.unique(at_site)])
    residuals = amounts - medians[at_site]
    limit = _WINSORISED_SDS * 1.48 * np.median(np.abs(residuals), axis=0)
    amounts = medians[at_site] + residuals.clip(-limit, limit)
    means = block_means(amounts, at_site)
    degrees = max(1, len(rows) - len(medians))
    sds = np.sqrt(((amounts - means) ** 2).sum(axis=0) / degrees)
    sds *= stdtrit(degrees, 0.999) / ndtri(0.999)  # as the SD of a few scans may be far too low
    usual = dict(zip(sites.tolist(), means, strict=True)) | {"": amounts.mean(axis=0)}
    names = [site for site in ("", *cohort.sites.names) if site in usual]
    named = {site: tuple(usual[site].round(2)) for site in names}
    return check.changed(
        usual=named,
        spread=tuple(map(rounded, sds.clip(_LEAST_SPREAD))),
        expression=rounded(max(_MOST_EXPRESSION * np.sqrt((expressions**2).mean()), 1e-12)),
    )


def _some(rows: Ints, most: int) -> Ints:
    return rows[:: math.ceil(len(rows) / most)]
