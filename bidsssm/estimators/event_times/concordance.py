"""Harrell's C: of two people, how often the one who had the event first has the higher score."""

from typing import NamedTuple

import numpy as np

from bidsssm.estimators.resampling import crossed
from bidsssm.estimators.types import AnyArray, Floats, Ints

_PAIRS_AT_ONCE = 2**22


class Pairs(NamedTuple):
    """For each person, the pairs that they are in and whose order is known, and the concordant."""

    known: Floats
    concordant: Floats

    @property
    def concordance(self) -> float:
        return float(self.concordant.sum() / self.known.sum()) if self.known.any() else np.nan

    @property
    def influence(self) -> Floats:
        """(n,) of each person on the concordance."""
        return 2 * (self.concordant - self.concordance * self.known) / max(self.known.sum(), 1)


def pairs_of(scores: Floats, follow_up: Floats, strata: Ints | None = None) -> Pairs:
    """Within strata, and averaged over the repeats of scores (R, n). Equal scores count a half."""
    known = np.zeros(len(follow_up))
    concordant = np.zeros(len(follow_up))
    events = np.flatnonzero(follow_up > 0)
    for some in np.array_split(events, 1 + len(events) * scores.size // _PAIRS_AT_ONCE):
        times = follow_up[some, np.newaxis]
        outlasts = (np.abs(follow_up) > times) | (follow_up == -times)
        if strata is not None:
            outlasts &= strata == strata[some, np.newaxis]
        signs = np.sign(scores[:, some, np.newaxis] - scores[:, np.newaxis]).mean(axis=0)
        for totals, counts in ((known, outlasts), (concordant, outlasts * (1 + signs) / 2)):
            totals += counts.sum(axis=0)
            totals[some] += counts.sum(axis=1)
    return Pairs(known, concordant)


def standard_error(influence: Floats, families: AnyArray) -> float:
    """By the infinitesimal jackknife, over whole families."""
    return float(np.linalg.norm(np.bincount(crossed(families), influence)))
