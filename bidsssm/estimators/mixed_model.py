"""A linear mixed model with a random intercept and slope for each person, by REML.

statsmodels has such a model, but is too slow to bootstrap, and often fails to converge where a
variance is near zero.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import scipy

from bidsssm.estimators.types import CannotFitError, Floats, Ints

_STARTS = ((1.0, 0.0, 1.0), (5.0, 0.0, 0.3))
_LARGEST_RATIO = 1e4  # of a random effect's SD to the residual one


class MixedFit(NamedTuple):
    coefficients: Floats
    covariance: Floats  # of those
    random: Floats  # (2, 2) the covariance of people's intercepts and slopes
    residual_variance: float
    root: Floats  # the three parameters that were searched for


@dataclass(frozen=True)
class MixedModel:
    """Each of m people's sums of products, for Z = (1, time) and W = (design, values)."""

    zz: Floats  # (m, 2, 2)
    zw: Floats  # (m, 2, k + 1)
    ww: Floats  # (m, k + 1, k + 1)
    time_unit: float

    @classmethod
    def of(cls, values: Floats, design: Floats, times: Floats, people: Ints) -> Self:
        """`design` (n, k) must have full rank, and `people` (n,) count from 0."""
        time_unit = float(times.std()) or 1
        both = np.column_stack([np.ones(len(times)), times / time_unit, design, values])
        products = np.zeros((people.max() + 1, both.shape[1], both.shape[1]))
        for person, rows in enumerate(_by_person(both, people)):
            products[person] = rows.T @ rows
        return cls(products[:, :2, :2], products[:, :2, 2:], products[:, 2:, 2:], time_unit)

    def fit(self, counts: Floats | None = None, start: Floats | None = None) -> MixedFit:
        """With `counts` (m,), each person counts that many times, as in a bootstrap."""
        counts = np.ones(len(self.zz)) if counts is None else counts
        totals = np.tensordot(counts, self.ww, 1)
        degrees = counts @ self.zz[:, 0, 0] - (len(totals) - 1)
        entries = self.zz.reshape(-1, 4)
        adjugates = entries[:, ::-1] * (1, -1, -1, 1)
        own_determinants = np.linalg.det(self.zz).clip(0)
        stacked = self.zw.reshape(-1, len(totals))

        def whitened(root: Floats) -> tuple[Floats, float]:
            """W'V⁻¹W and log |V|, by Woodbury's identity."""
            lower = np.array([[root[0], 0], [root[1], root[2]]])
            random = lower @ lower.T
            (a, b), (_, c) = random
            # With S = Z'Z, L (I + L'SL)⁻¹ L' = (R + |R| adj S) / |I + RS|, for R = LL'.
            size = (root[0] * root[2]) ** 2
            determinants = 1 + entries @ (a, b, b, c) + size * own_determinants
            weights = (random.ravel() + size * adjugates) * (counts / determinants)[:, np.newaxis]
            explained = stacked.T @ (weights.reshape(-1, 2, 2) @ self.zw).reshape(stacked.shape)
            return totals - explained, counts @ np.log(determinants)

        def deviance(root: Floats) -> float:
            products, log_determinant = whitened(root)
            logs = 2 * np.log(np.diag(np.linalg.cholesky(products)))
            return float(log_determinant + logs[:-1].sum() + degrees * logs[-1])

        try:
            searches = [
                scipy.optimize.minimize(
                    deviance,
                    first,
                    method="L-BFGS-B",
                    jac="3-point" if start is None else None,
                    bounds=[(-_LARGEST_RATIO, _LARGEST_RATIO)] * 3,
                    tol=1e-12 if start is None else 1e-7,
                )
                for first in (_STARTS if start is None else [start])
            ]
            root = min(searches, key=lambda search: search.fun).x
            products, _ = whitened(root)
            inverse = np.linalg.inv(products[:-1, :-1])
        except np.linalg.LinAlgError:
            raise CannotFitError("the values do not vary between a person's visits") from None
        coefficients = inverse @ products[:-1, -1]
        variance = (products[-1, -1] - coefficients @ products[:-1, -1]) / degrees
        lower = np.array([[root[0], 0], root[1:] / self.time_unit])
        return MixedFit(
            coefficients, variance * inverse, variance * lower @ lower.T, variance, root
        )


def _by_person(rows: Floats, people: Ints) -> list[Floats]:
    return np.split(rows[np.argsort(people, kind="stable")], np.bincount(people).cumsum()[:-1])
