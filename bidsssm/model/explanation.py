"""Whether a model's patterns account for what a scan shows."""

import numpy as np
import pandas as pd
from scipy.special import chdtri

from bidsssm.core.cohort import Cohort
from bidsssm.estimators.types import Floats
from bidsssm.model.eligibility import of_the_model
from bidsssm.model.privacy import FEWEST_PEOPLE
from bidsssm.model.schema import ModelStages
from bidsssm.model.stages import ClassReference, OutcomeReference

_LEAST_EXPLAINED = 0.1
_RARELY = 0.001  # the share of a class that lies too far from it


def least_explained(cohort: Cohort, scores: pd.DataFrame) -> float:
    """Half of the share that the patterns explain in three of four patients with findings.

    Real patients differ much from their pattern, and simulated ones little.
    """
    shares = scores.loc[cohort.deriving & (cohort.labels > 0), "explained"].dropna()
    if len(shares) < FEWEST_PEOPLE:
        return _LEAST_EXPLAINED
    return max(_LEAST_EXPLAINED, round(shares.quantile(0.25) / 2, 1))


def unexplained(model: ModelStages, scores: pd.DataFrame) -> pd.Series:
    """True or false for each scan, and None where the question has no answer."""
    answers = pd.Series(None, index=scores.index, dtype=object)
    if not model.patterns or isinstance(model.reference, OutcomeReference):
        return answers
    if of_the_model(model) or model.is_only_prognostic:
        return answers
    has_a_reading = scores["abnormal"].notna()
    is_abnormal = scores["abnormal"].eq(True)
    limits = model.norms.limits if model.norms else None
    least = limits.least_explained if limits and limits.least_explained else _LEAST_EXPLAINED
    is_unexplained = is_abnormal & (scores["explained"] < least)
    if isinstance(model.reference, ClassReference):
        is_unexplained |= is_abnormal & (scores["decision"] == model.groups[0])
        is_unexplained |= _is_unlike_every_class(model, model.reference, scores)
        return answers.mask(has_a_reading | scores["decision"].notna(), is_unexplained)
    # A pattern that is not expressed explains nothing.
    is_unexplained |= is_abnormal & (scores["band"] == "low")
    return answers.mask(has_a_reading, is_unexplained)


def _is_unlike_every_class(
    model: ModelStages, reference: ClassReference, scores: pd.DataFrame
) -> pd.Series:
    """By the patterns' scores. A disease that is only more severe is still like its class."""
    ellipses = reference.group_scores
    if set(ellipses) != set(model.groups):
        return pd.Series(False, index=scores.index)
    values = scores[[f"score_{name}" for name in model.groups[1:]]].to_numpy(dtype=float)
    pooled = np.mean([ellipse.covariance for ellipse in ellipses.values()], axis=0)
    variances, axes = np.linalg.eigh(pooled)
    whitening = axes / np.sqrt(variances.clip(1e-12 * variances.max()))
    normal = np.array(ellipses[model.groups[0]].mean)
    points = (values - normal) @ whitening
    distances = [
        _from_a_course(points, (np.array(ellipses[disease].mean) - normal) @ whitening)
        for disease in model.groups[1:]
    ]
    is_far = np.min(distances, axis=0) ** 2 > chdtri(values.shape[1], _RARELY)
    return pd.Series(is_far, index=scores.index)


def _from_a_course(points: Floats, typical: Floats) -> Floats:
    """(n,) the distance from the ray that runs from the controls through a typical patient."""
    severity = (points @ typical / max(float(typical @ typical), 1e-12)).clip(0)
    distances = np.linalg.norm(points - np.outer(severity, typical), axis=1)
    return np.asarray(distances / severity.clip(1))
