"""The part of a trial's report that gives the people needed in each arm."""

import pandas as pd

from bidsssm.methods.trial.sample_size import sizes_of
from bidsssm.methods.trial.settings import TrialSettings
from bidsssm.methods.trial.trial_result import TrialResult
from bidsssm.report.parts import (
    Block,
    Chart,
    PointPanel,
    ReportPart,
    ResultTable,
    section_of,
)
from bidsssm.report.themes import TABLE_OF_A_METHOD, Theme
from bidsssm.report.wording import joined

_SIZE = Theme(7.1, "The size of a trial")
_SLOWINGS = tuple(percent / 100 for percent in range(10, 61, 5))
_SHORTEST_TRIAL = 0.125  # over the longest follow-up, before it gets a warning
_LONGEST_TRIAL = 3


def sizes_part(result: TrialResult, settings: TrialSettings) -> ReportPart:
    unit = result.cohort.time_unit
    schedule = f"visits at {joined(f'{time:g}' for time in result.visits)} {unit}".strip()
    if unit == "visits":
        schedule = f"{len(result.visits)} visits like these"
    firsts = result.sizes.drop_duplicates("endpoint")
    unclear = "change faster than in healthy people" if settings.healthy else "change"
    needs = [
        _need(row, unclear, is_z=number == 0) for number, (_, row) in enumerate(firsts.iterrows())
    ]
    what = "the change beyond that of healthy people" if settings.healthy else "the change"
    adjusters = [*result.cohort.covariates, *(["the site"] if result.cohort.sites.names else [])]
    condition = f" Its analysis must adjust the rate for {joined(adjusters)}." if adjusters else ""
    sentence = (
        f"To show a slowing of {what} by {_percent(settings.slowing[0])}, with "
        f"{_percent(settings.power[0])} power and {schedule}, each arm needs "
        f"{joined(needs)}.{condition}"
    )
    description = (
        f"For a two-sided test at 5%, with {schedule} and nobody lost. Intervals are 95%, and "
        f"have no upper end if the endpoint does not clearly {unclear}. Fewer people may do where "
        "the analysis gives the arms a common baseline." + condition
    )
    table = ResultTable(
        "samplesize",
        "People needed in each arm",
        description,
        result.sizes,
        display=result.sizes.assign(**dict(result.sizes[["slowing", "power"]].map(_percent))),
        manuscript=TABLE_OF_A_METHOD,
    )
    warnings = [f"No trial is sized for {scale}: {why}." for scale, why in result.unsized.items()]
    warnings += _unlike_the_follow_up(result)
    part = section_of(
        "Size of a trial",
        [table, *_power_chart(result, settings)],
        is_main=not result.rates.has_arms,
    )
    return ReportPart([sentence, *_slowing_beyond_health(result)], warnings) + part


def _unlike_the_follow_up(result: TrialResult) -> list[str]:
    """The `visits` may be in months where the rates are in years."""
    cohort = result.cohort
    longest = cohort.scans.loc[cohort.deriving, "value"].max()
    length = result.visits.max()
    if _SHORTEST_TRIAL <= length / longest <= _LONGEST_TRIAL:
        return []
    unit = f" {cohort.time_unit}".rstrip()
    return [
        f"The sizes are for a trial of {length:g}{unit}, and these people were followed for up to "
        f"{longest:.3g}{unit}. Check that `visits` is in the unit of the rates."
    ]


def _slowing_beyond_health(result: TrialResult) -> list[str]:
    """A trial is then sized for another slowing than the one that is reported."""
    rates = result.rates
    healthy = result.endpoints[result.locked.model.name].healthy
    if not (healthy and rates.has_arms) or rates.rate(0).lower <= healthy.rate(0).upper:
        return []
    slowing = -rates.difference.value / (rates.rate(0).value - healthy.rate(0).value)
    return [f"Of the change beyond that of healthy people, the observed slowing is {slowing:z.0%}."]


def _percent(share: float) -> str:
    """A setting, with all of its digits."""
    return f"{100 * share:g}%"


def _power_chart(result: TrialResult, settings: TrialSettings) -> list[Block]:
    varied = settings.model_copy(update={"slowing": _SLOWINGS, "power": settings.power[:1]})
    frame = sizes_of(varied, result.endpoints).dropna(subset="per_arm")
    if frame.empty:
        return []
    frame = frame.assign(percent=100 * frame["slowing"], per_arm=frame["per_arm"].astype(int))
    caption = f"People needed in each arm for {_percent(settings.power[0])} power."
    table = ResultTable("sizecurve", "Size by slowing", caption, frame, 0)
    panel = PointPanel(
        table, "percent", "per_arm", "Slowing (%)", "People in each arm", by="endpoint", log_y=True
    )
    return [Chart("Size by slowing", caption, (panel,), theme=_SIZE)]


def _need(size: pd.Series, unclear: str, *, is_z: bool) -> str:
    endpoint = "z" if is_z else size["endpoint"]
    if pd.isna(size["per_arm"]):
        return f"an unknown number for {endpoint} (which changes no faster than in healthy people)"
    if pd.isna(size["upper"]):
        why = f"which does not clearly {unclear}"
        people = f"{size['per_arm']:,} people (at least {size['lower']:,}, with no upper limit)"
        return f"{people} for {endpoint}, {why}"
    return f"{size['per_arm']:,} people ({size['lower']:,} to {size['upper']:,}) for {endpoint}"
