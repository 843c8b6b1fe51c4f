"""Whether every site wrote its times in the same unit."""

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SITE, Cohort
from bidsssm.core.errors import refusal
from bidsssm.methods.survival.hazards import Followed
from bidsssm.methods.survival.settings import SurvivalSettings

_RATIO_OF_UNITS = 5  # well under that of months to years
_FEWEST_EVENTS = 3


def check_one_unit(settings: SurvivalSettings, cohort: Cohort, followed: Followed) -> None:
    """Years among months would leave the hazard ratios right, and every risk wrong.

    A site that joined late has short times too, but not many more events for each unit of time.
    """
    are_dates = len(settings.time) == 2
    if are_dates or not cohort.sites.names:
        return
    people = pd.DataFrame({"time": np.abs(followed.follow_up), "event": followed.follow_up > 0})
    by_site = people.groupby(cohort.facts[SITE].to_numpy()[followed.target.rows])
    events = by_site["event"].sum()
    longest = by_site["time"].max()
    rates = events / by_site["time"].sum()
    for site in events.index[events >= _FEWEST_EVENTS]:
        is_longer = longest >= _RATIO_OF_UNITS * longest[site]
        is_slower = rates * _RATIO_OF_UNITS <= rates[site]
        if len(others := longest[is_longer & is_slower]):
            cause = (
                f"reaches {others.max():.4g} at {others.idxmax()} and only {longest[site]:.4g} at "
                f"{site}, whose events come far sooner, so the sites seem to use different units"
            )
            remedy = "Give everyone's times in one unit. If they are right, give two dates instead."
            raise refusal(f"time '{settings.time[0]}'", cause, remedy)
