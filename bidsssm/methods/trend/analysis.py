"""Fitting and validating the pattern that rises within people over their visits."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import scipy

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.derivation.build_model import AnalysisResult, build_model
from bidsssm.derivation.regression_pattern import RegressionDetails, RegressionPlan
from bidsssm.derivation.settings import EVERYONE, Context
from bidsssm.estimators.statistics import Estimate, mean_change
from bidsssm.estimators.types import Floats, Ints
from bidsssm.methods.trend.settings import TrendSettings
from bidsssm.validation.blocks import LoopResults
from bidsssm.validation.change import Visits, slopes
from bidsssm.validation.performance import Outcomes


@dataclass(frozen=True)
class TrendDetails(RegressionDetails):
    people: pd.DataFrame  # each held-out person's group, visits and rate, in z per unit of time
    rates: dict[str, Estimate]  # the mean of everyone, and of each group
    difference: Estimate | None  # the second group's rate less the first's


class TrendPlan(RegressionPlan):
    def __init__(
        self, settings: TrendSettings, cohort: Cohort, everything: Measurements, context: Context
    ) -> None:
        super().__init__(settings, cohort, everything, context, Visits.of(cohort), settings.learner)
        self.settings = settings
        self.context = context

    def finish(self, results: LoopResults) -> AnalysisResult[TrendDetails]:
        result: AnalysisResult[Any] = build_model(self.fit(results), self.settings, self.context)
        held_out = result.fit.validation.outcomes(self.target)
        sd = result.model.controls.sd or np.nan
        units = cast(Ints, held_out.units)
        _, first_visits, visits = np.unique(units, return_index=True, return_counts=True)
        rows = self.target.rows[self.target.train[first_visits]]
        people = self.cohort.scans.iloc[rows][["participant_id", "group"]]
        people = people.assign(visits=visits, rate=_rates(held_out, sd)).dropna(subset="rate")
        by_group = {
            str(name): members["rate"].to_numpy()
            for name, members in people.groupby("group", observed=True)
            if len(members) > 1
        }
        rates = {EVERYONE: _mean_rate(people["rate"].to_numpy(), held_out, sd)}
        rates |= {name: mean_change(values)._replace(p=np.nan) for name, values in by_group.items()}
        difference = _difference(*by_group.values()) if len(by_group) == 2 else None
        details = TrendDetails(
            **vars(result.details), people=people, rates=rates, difference=difference
        )
        return result.with_details(details)


def _rates(outcomes: Outcomes, sd: float) -> Floats:
    """(people,) each one's change in z per unit of time."""
    return slopes(outcomes.scores, outcomes.truth, cast(Ints, outcomes.units)).mean(axis=0) / sd


def _mean_rate(rates: Floats, held_out: Outcomes, sd: float) -> Estimate:
    """With an interval that allows for the training of the pattern."""
    plain = mean_change(rates)
    resampled = [float(np.nanmean(_rates(refit, sd))) for refit in held_out.refitted]
    bounds = (-np.inf, np.inf)
    lower, upper = held_out.widened(plain.value, (plain.lower, plain.upper), resampled, bounds)
    return Estimate(plain.value, lower, upper, np.nan)


def _difference(first: Floats, second: Floats) -> Estimate:
    """The pattern never saw the groups, so comparing their rates needs no more than a t-test."""
    test = scipy.stats.ttest_ind(second, first, equal_var=False)
    lower, upper = test.confidence_interval()
    return Estimate(float(second.mean() - first.mean()), lower, upper, test.pvalue)
