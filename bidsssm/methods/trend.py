"""The pattern that rises within people over their visits."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self, cast

import numpy as np
import pandas as pd
import scipy
from pydantic import model_validator

from bidsssm.core.cohort import Cohort, Measurements
from bidsssm.core.records import Keyword, Label, OneOrMore
from bidsssm.estimators.outcome.fitting import RegressionRuleName
from bidsssm.estimators.statistics import Estimate, mean_change
from bidsssm.estimators.types import Floats, Ints
from bidsssm.methods.conclusion import Result, conclude
from bidsssm.methods.outcome import RegressionDetails, RegressionSettings, fit_regression
from bidsssm.methods.settings import EVERYONE, Context, PcNumbers
from bidsssm.validation.change import Visits, slopes
from bidsssm.validation.performance import Outcomes


class TrendSettings(RegressionSettings):
    smallest_group: ClassVar[int] = 5

    order: OneOrMore[Label] = ()
    time: str | None = None
    case: OneOrMore[Label] = ()
    control: OneOrMore[Label] = ()
    components: Keyword[RegressionRuleName] | PcNumbers = "variance"

    def time_column(self) -> str | None:
        return self.time

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.order) == bool(self.time):
            raise ValueError("a trend needs either the `order` of the sessions, or a `time` column")
        if self.order and not len(set(self.order)) == len(self.order) > 1:
            raise ValueError("`order` needs two or more different sessions")
        if self.covariates:
            raise ValueError("a trend compares people with themselves, so it takes no `covariates`")
        if bool(self.case) != bool(self.control) or (self.case and not self.group_column):
            raise ValueError("`group_column`, `case` and `control` go together")
        return self


@dataclass(frozen=True)
class TrendDetails(RegressionDetails):
    people: pd.DataFrame  # each held-out person's group, visits and rate, in z per unit of time
    rates: dict[str, Estimate]  # the mean of everyone, and of each group
    difference: Estimate | None  # the second group's rate less the first's


def derive(
    settings: TrendSettings, cohort: Cohort, everything: Measurements, context: Context
) -> Result[TrendDetails]:
    target = Visits.of(cohort)
    fit, _ = fit_regression(settings, cohort, everything, target=target, context=context)
    result = conclude(fit, settings, context)
    held_out, sd = fit.validation.outcomes(target), result.model.controls.sd or np.nan

    def rates(of: Outcomes) -> Floats:
        return slopes(of.scores, of.truth, cast(Ints, of.units)).mean(axis=0) / sd

    first = np.unique(cast(Ints, held_out.units), return_index=True, return_counts=True)
    people = cohort.scans.iloc[target.rows[target.train[first[1]]]][["participant_id", "group"]]
    people = people.assign(visits=first[2], rate=rates(held_out)).dropna(subset="rate")
    everyone = mean_change(people["rate"].to_numpy())
    again = [float(np.nanmean(rates(one))) for one in held_out.resampled or () if one]
    interval = held_out.widened(
        everyone.value, (everyone.lower, everyone.upper), again, (-np.inf, np.inf)
    )
    found, difference = {EVERYONE: Estimate(everyone.value, *interval, np.nan)}, None
    # The pattern never saw the groups, so comparing their rates needs no more than a t-test.
    by_group = {
        str(name): own["rate"].to_numpy()
        for name, own in people.groupby("group", observed=True)
        if len(own) > 1
    }
    found |= {name: mean_change(own)._replace(p=np.nan) for name, own in by_group.items()}
    if len(by_group) == 2:
        test = scipy.stats.ttest_ind(*list(by_group.values())[::-1], equal_var=False)
        lower, upper = test.confidence_interval()
        difference = Estimate(
            float(np.diff([own.mean() for own in by_group.values()])[0]),
            lower,
            upper,
            test.pvalue,
        )
    details = TrendDetails(**vars(fit.details), people=people, rates=found, difference=difference)
    return cast(Result[TrendDetails], replace(result, fit=replace(fit, details=details)))
