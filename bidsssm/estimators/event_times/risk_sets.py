"""Who is at risk at each event, with Efron's rule for ties.

A follow-up is one number: the time, which is negative if it ended without an event. So time and
event are always resampled and permuted together.
"""

import numpy as np

from bidsssm.estimators.types import Floats, Ints


class RiskSets:
    """Of n people with m events. Rows are taken in `order`: by stratum, and the longest first."""

    def __init__(self, follow_up: Floats, strata: Ints | None = None) -> None:
        strata = np.zeros(len(follow_up), dtype=int) if strata is None else strata
        self.order = np.lexsort((follow_up > 0, -np.abs(follow_up), strata))
        follow_up = follow_up[self.order]
        strata = strata[self.order]
        self.events = np.flatnonzero(follow_up > 0)
        self.times = follow_up[self.events]
        is_new = np.append(True, (np.diff(follow_up) != 0) | (np.diff(strata) != 0))
        run = np.cumsum(is_new)
        self.tie = run[self.events]  # a number that tied events share
        self._first = np.searchsorted(strata, strata[self.events])
        self._first_tied = np.searchsorted(run, self.tie)
        self._end = np.searchsorted(run, self.tie, side="right")
        # The share of its tied events that each is taken to follow.
        self._gone = (self.events - self._first_tied) / (self._end - self._first_tied)

    def sums(self, values: Floats) -> Floats:
        """(m, k) of values (n, k), over those at risk at each event."""
        running = np.zeros((len(values) + 1, values.shape[1]))
        np.cumsum(values, axis=0, out=running[1:])
        whole = running[self._end]
        tied = whole - running[self._first_tied]
        return whole - running[self._first] - self._gone[:, np.newaxis] * tied

    def spread(self, values: Floats) -> Floats:
        """(n,) of values (m,), over the events that each person was at risk of."""
        size = len(self.order) + 1
        edges = np.bincount(self._first, values, size)
        edges -= np.bincount(self._first_tied, self._gone * values, size)
        edges -= np.bincount(self._end, (1 - self._gone) * values, size)
        return np.cumsum(edges[:-1])
