"""The Cox model by Newton's method.

statsmodels gives the same fit, but is too slow for the thousands that a validation needs.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dposv
from scipy.special import chdtrc

from bidsssm.estimators.event_times.risk_sets import RiskSets
from bidsssm.estimators.resampling import crossed
from bidsssm.estimators.types import AnyArray, CannotFitError, Floats, Ints

_MOST_STEPS = 40
_EXACT = 1e-18  # twice the gain in log-likelihood that one more step promises
_WIDEST_LOG_HAZARDS = 30  # beyond this, a coefficient is on its way to infinity


class _State(NamedTuple):
    """At some coefficients, with the people in the order of the risk sets."""

    log_likelihood: float
    hazards: Floats  # (n,) relative
    at_risk: Floats  # (m,) the sum of those
    means: Floats  # (m, k) of the columns, weighted by them


class _Expansion(NamedTuple):
    """The log-likelihood about some coefficients, to the second order and with no penalty."""

    coefficients: Floats
    log_likelihood: float
    gradient: Floats
    information: Floats


class Baseline(NamedTuple):
    """The log of the cumulative hazard at the columns' `means`, where it is best known."""

    log_hazard: float
    variance: float
    means: Floats


@dataclass(frozen=True)
class CoxFit:
    coefficients: Floats
    information: Floats  # with any penalty
    log_determinant: float  # of that
    log_likelihood: float  # with any penalty
    expansion: _Expansion  # from which the last step was taken


class Cox:
    """Of columns (n, k), with a baseline hazard of its own for each stratum."""

    def __init__(self, columns: Floats, follow_up: Floats, strata: Ints | None = None) -> None:
        self.sets = RiskSets(follow_up, strata)
        if not len(self.sets.events):
            raise CannotFitError("nobody has the event")
        self.centre = columns.mean(axis=0)
        self.columns = columns[self.sets.order] - self.centre
        self._with_ones = np.column_stack([np.ones(len(columns)), self.columns])
        self._of_events = self.columns[self.sets.events].sum(axis=0)

    def fit(
        self, penalties: Floats | None = None, near: CoxFit | None = None, settled: float = _EXACT
    ) -> CoxFit:
        """The log-likelihood is penalised by half of penalties @ coefficients².

        A fit that is `near`, as under another penalty, saves the first step.
        """
        ridge = np.zeros(self.columns.shape[1]) if penalties is None else penalties
        here = near.expansion if near else self._at_zero
        if not len(ridge):  # a model with no terms
            return CoxFit(here.coefficients, here.information, 0, here.log_likelihood, here)
        for _ in range(_MOST_STEPS):
            coefficients = here.coefficients
            value = here.log_likelihood - ridge @ coefficients**2 / 2
            gradient = here.gradient - ridge * coefficients
            information = here.information + np.diag(ridge)
            factor, step, is_singular = dposv(information, gradient)
            if is_singular:
                break
            if (gain := gradient @ step) < settled:
                if penalties is None and np.ptp(self.columns @ coefficients) > _WIDEST_LOG_HAZARDS:
                    break
                return CoxFit(
                    coefficients=coefficients + step,
                    information=information,
                    log_determinant=2 * np.log(factor.diagonal()).sum(),
                    log_likelihood=value + gain / 2,
                    expansion=here,
                )
            for _ in range(_MOST_STEPS):
                moved = coefficients + step
                state = self._state(moved)
                if state.log_likelihood - ridge @ moved**2 / 2 > value - 1e-9:
                    break
                step /= 2
            here = self._expansion(moved, state)
        raise CannotFitError("a hazard ratio is infinite, or the terms cannot be told apart")

    @cached_property
    def _at_zero(self) -> _Expansion:
        zeros = np.zeros(self.columns.shape[1])
        return self._expansion(zeros, self._state(zeros))

    def _expansion(self, coefficients: Floats, state: _State) -> _Expansion:
        gradient = self._of_events - state.means.sum(axis=0)
        return _Expansion(coefficients, state.log_likelihood, gradient, self._information(state))

    def _state(self, coefficients: Floats) -> _State:
        logs = self.columns @ coefficients
        logs -= logs.max()
        hazards = np.exp(logs)
        sums = self.sets.sums(self._with_ones * hazards[:, np.newaxis])
        at_risk = np.maximum(sums[:, 0], 1e-100)
        log_likelihood = float((logs[self.sets.events] - np.log(at_risk)).sum())
        return _State(log_likelihood, hazards, at_risk, sums[:, 1:] / at_risk[:, np.newaxis])

    def _information(self, state: _State, weights: Floats | None = None) -> Floats:
        """(k, k) the covariance of the columns among those at risk, summed over the events."""
        weights = np.ones(len(state.at_risk)) if weights is None else weights
        expected = state.hazards * self.sets.spread(weights / state.at_risk)
        return (self.columns.T * expected) @ self.columns - (state.means.T * weights) @ state.means

    def martingale_residuals(self, coefficients: Floats) -> Floats:
        """(n,) each person's event, less the number that the model expects of them."""
        state = self._state(coefficients)
        residuals = -state.hazards * self.sets.spread(1 / state.at_risk)
        residuals[self.sets.events] += 1
        return residuals[np.argsort(self.sets.order)]

    def covariance(self, fit: CoxFit, families: AnyArray | None = None) -> Floats:
        """With `families`, the sandwich estimate that allows for relatives (Lin and Wei 1989)."""
        inverse = np.linalg.inv(fit.information)
        if families is None:
            return inverse
        sets = self.sets
        state = self._state(fit.coefficients)
        expected = [sets.spread(means / state.at_risk) for means in state.means.T]
        exposure = sets.spread(1 / state.at_risk)[:, np.newaxis]
        scores = state.hazards[:, np.newaxis] * (np.transpose(expected) - self.columns * exposure)
        tie = crossed(sets.tie)
        of_ties = np.transpose(
            [np.bincount(tie, each) / np.bincount(tie) for each in state.means.T]
        )
        scores[sets.events] += self.columns[sets.events] - of_ties[tie]
        family = crossed(families[sets.order])
        influence = np.transpose([np.bincount(family, each) for each in scores.T]) @ inverse
        return influence.T @ influence

    def baseline(self, coefficients: Floats, horizon: float) -> Baseline:
        """Of a model that has no strata."""
        state = self._state(coefficients)
        steps = (self.sets.times <= horizon) / state.at_risk
        if not steps.any():
            raise CannotFitError("nobody has the event before the horizon")
        means = steps @ state.means / steps.sum()
        log_hazard = (
            np.log(steps.sum()) + means @ coefficients - (self.columns @ coefficients).max()
        )
        return Baseline(log_hazard, steps @ steps / steps.sum() ** 2, means + self.centre)

    def proportionality_p(self, fit: CoxFit, scale: Floats) -> Floats:
        """(k,) the score test that each log hazard ratio has no slope on a `scale` (m,) of the
        events' times (Grambsch and Therneau 1994)."""
        state = self._state(fit.coefficients)
        scale = scale - scale.mean()
        score = scale @ (self.columns[self.sets.events] - state.means)
        crossing = self._information(state, scale)
        explained = crossing @ np.linalg.solve(fit.information, crossing)
        variance = np.diag(self._information(state, scale**2) - explained)
        return chdtrc(1, score**2 / np.where(variance > 1e-12, variance, np.nan))


def weak_penalties(columns: Floats) -> Floats:
    """(k,) just enough to keep a hazard ratio finite, where a fold has no event in a category."""
    return 0.01 * columns.var(axis=0) + 1e-12
