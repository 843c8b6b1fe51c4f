"""95% intervals of each class's rates, which stay wide when a rate rests on few scans."""

import numpy as np

from bidsssm.analyses.assess.performance import share_interval
from bidsssm.core.model import Interval
from bidsssm.estimators.arrays import Floats, Ints
from bidsssm.estimators.roc import perfect_share_bound


def class_intervals(
    resampled: dict[str, Floats], number: int, sizes: Ints, priors: Floats | None
) -> dict[str, Interval]:
    """`resampled` has each measure of class `number`, (resamples,), NaN where it is undefined."""
    shares = np.ones(len(sizes)) if priors is None else priors
    own, others = shares[number] / shares.sum(), np.delete(shares, number)
    # False calls are weighted by prior, so the class with the most weight a scan sets the bound.
    rivals = others.sum() / (others / np.delete(sizes, number)).max()
    sensitivity = share_interval(resampled["sensitivity"], sizes[number])
    specificity = share_interval(resampled["specificity"], rivals)

    def predictive(hits: float, false_calls: float) -> float:
        return own * hits / (own * hits + (1 - own) * false_calls)

    lower = upper = np.nan
    if not np.isnan(resampled["predictive_value"]).all():
        lower, upper = np.nanpercentile(resampled["predictive_value"], [2.5, 97.5])
        # Resampling cannot show the false calls, or the hits, of which the sample has none.
        unseen_false = 1 - perfect_share_bound(rivals)
        unseen_hits = 1 - perfect_share_bound(sizes[number])
        lower = min(lower, predictive(sensitivity[0], unseen_false))
        upper = max(upper, predictive(unseen_hits, max(0, 1 - specificity[1])))
    return {
        "sensitivity": sensitivity,
        "specificity": specificity,
        "predictive_value": (lower, upper),
        "indeterminate": share_interval(resampled["indeterminate"], sizes[number]),
    }
