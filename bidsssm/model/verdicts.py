"""What may be concluded from a z-score: one rule for the page, the terminal and the tables."""

import numpy as np
import pandas as pd
from scipy.special import logit

from bidsssm.model.privacy import QUANTILES
from bidsssm.model.schema import ModelStages
from bidsssm.model.scoring import no_verdict
from bidsssm.model.stages import ControlReference

ABOVE = "above"
INCONCLUSIVE = "inconclusive"
WITHIN = "within"
# A score that this share of the patients stay under does not speak against the disease.
COMMON = 0.1


def leading_z(model: ModelStages, scores: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """The z that a person is judged by, and its limit."""
    if model.adjustment is not None:
        return scores["z_adjusted"], scores["z_adjusted_limit"]
    return scores["z"], scores["normal_limit"]


def leading_quantiles(model: ModelStages) -> dict[str, tuple[float, ...]]:
    """Each group's quantiles of the `leading_z`."""
    return model.controls.adjusted_quantiles if model.adjustment else model.controls.quantiles


def with_verdicts(model: ModelStages, scores: pd.DataFrame, facts: pd.DataFrame) -> pd.DataFrame:
    """`facts` has a row for each of the first rows of `scores`; the others were declined."""
    reference = model.reference
    if not isinstance(reference, ControlReference) or "z" not in scores:
        return scores
    z, limit = leading_z(model, scores)
    is_above = z > limit
    is_unclear = pd.Series(False, index=scores.index)
    cases = leading_quantiles(model).get(model.groups[1]) if len(model.groups) == 2 else None
    if cases:
        is_common_in_cases = np.interp(z, cases, QUANTILES) > COMMON
        # Above the limit, it tells only if patients get there far more often than controls do.
        few_cases_are_above = np.interp(limit, cases, QUANTILES) > 0.85
        is_unclear |= np.where(is_above, few_cases_are_above, is_common_in_cases)
    if odds := reference.probability:
        prior = 0.5 if odds.prevalence is None else odds.prevalence
        favours_disease = logit(scores["probability"].astype(float)) > logit(prior)
        is_unclear |= is_above != favours_disease
    words = np.select([is_unclear, is_above], [INCONCLUSIVE, ABOVE], WITHIN)
    verdict = pd.Series(words, index=scores.index, dtype=object)
    withheld = pd.Series(no_verdict(model, facts), dtype=object).reindex(scores.index).notna()
    after_status = scores.columns.tolist().index("status") + 1
    scores = scores.copy()
    scores.insert(after_status, "verdict", verdict.mask(z.isna() | withheld))
    return scores
