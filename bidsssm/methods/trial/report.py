"""The report of a trial: each arm's course, the effect, and the people that a trial needs."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SITE, Cohort
from bidsssm.core.errors import listing
from bidsssm.derivation.locked import LockedScores
from bidsssm.estimators.statistics import Estimate
from bidsssm.estimators.types import Floats
from bidsssm.methods.trial.rates import Rates
from bidsssm.methods.trial.sample_size import RESAMPLES, Progression, has_uneven_screening, sizes_of
from bidsssm.methods.trial.settings import TrialSettings
from bidsssm.report.group_names import group_name
from bidsssm.report.parts import (
    Block,
    Chart,
    ForestPanel,
    LinePanel,
    PathPanel,
    PointPanel,
    ReportPart,
    ResultTable,
    section_of,
    with_group_colours,
)
from bidsssm.report.sections.locked_model import framed_as_locked
from bidsssm.report.themes import TABLE_OF_A_METHOD, TABLE_OF_PERFORMANCE, Theme
from bidsssm.report.wording import joined, p_text
from bidsssm.validation.permutation import SIGNIFICANCE

_COURSE = Theme(3.1, "The course of the endpoint")
_RATES = Theme(6.9, "Rates of change")
_SIZE = Theme(7.1, "The size of a trial")
_SLOWINGS = tuple(percent / 100 for percent in range(10, 61, 5))
_SHORTEST_TRIAL = 0.125  # over the longest follow-up, before it gets a warning
_LONGEST_TRIAL = 3
_UNSTEADY = 0.01  # the p of an immediate effect under which no slowing is stated
_ESTIMATE = ["estimate", "lower", "upper", "p"]


class TrialResult(NamedTuple):
    cohort: Cohort
    locked: LockedScores
    reported: dict[str, Rates]  # of each endpoint
    shifted: Rates | None  # of z, with room for an immediate effect
    endpoints: dict[str, Progression]  # z first, and then the clinical scales
    visits: Floats  # of the trial that is sized
    sizes: pd.DataFrame
    unsized: dict[str, str]  # the other clinical scales, and why

    @property
    def rates(self) -> Rates:
        """Of z."""
        return self.reported[self.locked.model.name]


def describe(result: TrialResult, settings: TrialSettings) -> ReportPart:
    cohort = result.cohort
    per = _per_time(cohort, settings)
    findings = _effect(result, per) if result.rates.has_arms else _natural_course(result, per)
    if adjustment := result.locked.model.adjustment:
        names = joined(name.strip() for name in adjustment.levels)
        findings += ReportPart([f"Here z is `z_adjusted`, which allows for {names}."])
    rates = _rates_table(result, per)
    course: list[Block] = [_course_chart(result, settings), rates, _rates_chart(rates, per)]
    findings += section_of("Course", course, is_main=True)
    findings += _sizes(result, settings) + ReportPart(warnings=_warnings(result))
    findings += ReportPart(methods=_methods(result, settings))
    return with_group_colours(framed_as_locked(cohort, result.locked, findings), cohort.groups)


def _per_time(cohort: Cohort, settings: TrialSettings) -> str:
    unit = cohort.time_unit.removesuffix("s")
    return f"a {unit}" if unit else f"per unit of {settings.time}"


def _text(estimate: Estimate) -> str:
    """A rate a day needs more decimals than a rate a year."""
    return f"{estimate.value:+.3g} (95% interval {estimate.lower:+.3g} to {estimate.upper:+.3g})"


def _effect(result: TrialResult, per: str) -> ReportPart:
    rates = result.rates
    untreated, treated = (group_name(result.cohort, group) for group in result.cohort.groups[:2])
    difference = rates.difference
    subject = f"The rate of the z of {result.locked.model.name}"
    claim = f"{subject} has not been shown to differ between {treated} and {untreated}"
    if difference.p < SIGNIFICANCE:
        side = "lower" if difference.value < 0 else "higher"
        claim = f"{subject} is {side} with {treated} than with {untreated}"
    summary = [
        f"{claim}: the difference is {_text(difference)} {per}, {p_text(difference.p)}.",
        f"z changes by {rates.rate(1).value:+.3g} {per} with {treated}, and by "
        f"{rates.rate(0).value:+.3g} with {untreated}. {_slowing_text(rates.slowing, untreated)}",
    ]
    if result.shifted and result.shifted.shift.p < _UNSTEADY:
        summary = _unsteady(result, result.shifted, per)
    elif not result.shifted and difference.p < SIGNIFICANCE:
        summary.append("These visits cannot tell a change of the rate from an immediate effect.")
    frame = pd.DataFrame([difference, rates.slowing], columns=list(Estimate._fields))
    frame = frame.set_axis(_ESTIMATE, axis=1)
    frame.insert(0, "term", ["slope_difference", "slowing_percent"])
    description = (
        f"The rate with {treated} less that with {untreated}, in z {per}, and how much slower that "
        "is in percent. Intervals are 95%. The slowing has none unless the untreated arm changes."
    )
    table = ResultTable(
        "effect",
        "Effect of the treatment",
        description,
        frame,
        display=_rounded(frame),
        manuscript=TABLE_OF_PERFORMANCE,
    )
    if not _knows_the_start(result.cohort):
        summary.append(
            "The times do not begin at 0, so they count from the first visit, at which the arms "
            "were allowed to differ."
        )
    elif has_uneven_screening(result.cohort.scans[result.cohort.deriving]):
        summary.append("The treatment is taken to act from time 0 on.")
    elif start := _starting_session(result.cohort):
        summary.append(f"The treatment is taken to act from {start} on.")
    tables: list[Block] = [table]
    if result.shifted:
        tables.append(_shift_table(result.shifted, per))
    return ReportPart(summary) + section_of("Effect", tables, is_main=True)


def _unsteady(result: TrialResult, shifted: Rates, per: str) -> list[str]:
    """In place of a slowing, which a symptomatic drug would seem to give too."""
    untreated, treated = (group_name(result.cohort, group) for group in result.cohort.groups[:2])
    overall = result.rates.difference
    is_early = shifted.shift.value * overall.value > 0
    course = "It begins with a shift the other way, or only after a delay."
    if is_early:
        course = "It comes early, as a symptomatic effect would."
    return [
        f"The z of {result.locked.model.name} takes another course with {treated} than with "
        f"{untreated}, but the difference does not grow steadily. {course} The immediate "
        f"shift is {_text(shifted.shift)}, {p_text(shifted.shift.p)}.",
        f"From the first follow-up on, the rates differ by {_text(shifted.difference)} {per}, "
        f"{p_text(shifted.difference.p)}. Over the whole trial they differ by {_text(overall)}, "
        "which includes that shift, and so is no measure of how much the disease is slowed.",
    ]


def _shift_table(shifted: Rates, per: str) -> ResultTable:
    frame = pd.DataFrame([shifted.shift, shifted.difference]).set_axis(_ESTIMATE, axis=1)
    frame.insert(0, "term", ["immediate_shift", "later_slope_difference"])
    description = (
        "The same model, in which each arm's z may also shift between the baseline and the first "
        f"follow-up. Both terms are the treated arm's less the other's, in z and in z {per}."
    )
    return ResultTable("shift", "An immediate effect", description, frame, display=_rounded(frame))


def _rounded(estimates: pd.DataFrame) -> pd.DataFrame:
    return estimates.assign(
        **{end: estimates[end].map("{:.3g}".format, "ignore") for end in _ESTIMATE[:3]}
    )


def _knows_the_start(cohort: Cohort) -> bool:
    return bool(cohort.scans["knows_the_start"].all())


def _starting_session(cohort: Cohort) -> str | None:
    """The one that most people had at the time 0."""
    scans = cohort.scans[cohort.deriving]
    sessions = scans.loc[scans["value"] == 0, "session_id"].mode()
    return str(sessions.iloc[0]) if len(sessions) else None


def _slowing_text(slowing: Estimate, untreated: str) -> str:
    if np.isnan(slowing.lower):
        return (
            f"A slowing in percent means little, since z does not clearly change with {untreated}."
        )
    percent, lower, upper, _ = slowing
    negative = ", where a negative one is a faster change" if lower < 0 else ""
    return f"That is a slowing of {percent:z.0f}% ({lower:z.0f}% to {upper:z.0f}%){negative}."


def _natural_course(result: TrialResult, per: str) -> ReportPart:
    of_z = next(iter(result.endpoints.values()))
    sentence = f"The z of {result.locked.model.name} changes by {_text(result.rates.rate(0))} {per}"
    if of_z.healthy:
        sentence += f", and in healthy people by {_text(of_z.healthy.rate(0))}"
    return ReportPart([f"{sentence}."])


def _course_chart(result: TrialResult, settings: TrialSettings) -> Chart:
    cohort = result.cohort
    visits = cohort.scans[["participant_id", "session_id"]].assign(
        group=cohort.group_names, time=cohort.scans["value"], z=result.locked.z
    )
    visits = visits[cohort.deriving].sort_values(["participant_id", "time"])
    fitted = [(result.rates, arm) for arm in range(1 + result.rates.has_arms)]
    if healthy := next(iter(result.endpoints.values())).healthy:
        fitted.append((healthy, 0))
    rows = []
    for group, (rates, arm) in zip(cohort.groups, fitted, strict=True):
        times = visits.loc[visits["group"] == group, "time"]
        for time in np.linspace(times.min(), times.max(), 21):
            rows.append((group, time, *rates.level(arm, time)[:3]))
    means = pd.DataFrame(rows, columns=["group", "time", "z", "lower", "upper"])
    caption = (
        "Each person's z, and each group's mean course by the mixed model with its 95% interval."
    )
    label = f"{cohort.time_unit.capitalize() or settings.time} since the start"
    people = ResultTable("trajectories", "Trajectories", "z at each visit.", visits, shown=0)
    course = ResultTable("course", "Mean course", "By the mixed model.", means, shown=0)
    panels = (
        PathPanel(people, "time", "z", label, "z", by="group", path="participant_id"),
        LinePanel(course, "time", "z", label, "Mean z", by="group", band=("lower", "upper")),
    )
    return Chart("Course of z", caption, panels, theme=_COURSE)


def _rates_table(result: TrialResult, per: str) -> ResultTable:
    groups = result.cohort.groups
    rows = []
    for endpoint, progression in result.endpoints.items():
        patients = result.reported[endpoint]
        by_group = [(groups[arm], patients, arm) for arm in range(1 + patients.has_arms)]
        if progression.healthy:
            by_group.append((groups[-1], progression.healthy, 0))
        for group, rates, arm in by_group:
            sds = np.sqrt([rates.fit.random[1, 1], rates.fit.residual_variance])
            sds = sds if rates.shows_noise else np.full(2, np.nan)
            rows.append((endpoint, group, *rates.rate(arm), *sds))
    columns = ["endpoint", "group", "rate", "lower", "upper", "p", "sd_of_rates", "residual_sd"]
    description = (
        f"The mean change {per}, with its 95% interval; the SD of people's true rates; and the SD "
        "of one visit about a person's own line."
    )
    frame = pd.DataFrame(rows, columns=columns)
    # Each endpoint has its own unit, so the rows cannot share their decimals.
    amounts = frame.drop(columns=["endpoint", "group", "p"])
    return ResultTable(
        "rates",
        "Rates of change",
        description,
        frame,
        display=frame.assign(**dict(amounts.map("{:z.3g}".format, na_action="ignore"))),
        manuscript=TABLE_OF_A_METHOD,
    )


def _rates_chart(table: ResultTable, per: str) -> Chart:
    panels = tuple(
        ForestPanel(
            table,
            "rate",
            "group",
            f"Change {per}",
            "",
            title=endpoint,
            where={"endpoint": endpoint},
            x_range=("lower", "upper"),
        )
        for endpoint in table.frame["endpoint"].unique()
    )
    return Chart("Rates of change", "Each group's, with its 95% interval.", panels, theme=_RATES)


def _sizes(result: TrialResult, settings: TrialSettings) -> ReportPart:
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


def _warnings(result: TrialResult) -> list[str]:
    cohort = result.cohort
    rates = result.rates
    warnings = []
    if rates.has_arms and not rates.shares_baseline and _knows_the_start(cohort):
        warnings.append(
            f"The groups differ at the start by {_text(rates.difference_at_baseline)} in z, which "
            "randomised arms would not. Each was given its own baseline, and the difference "
            "between their rates need not be that of a treatment."
        )
    if rates.rate(0).upper < 0:
        warnings.append(
            "z falls without treatment, although a disease should raise it. Check the order of the "
            "visits, and whether the scanner changed."
        )
    scans = cohort.scans.assign(site=cohort.facts[SITE])[cohort.deriving]
    if len(moved := scans.groupby("person")["site"].nunique().loc[lambda count: count > 1]):
        warnings.append(
            f"These people changed scanner, which the model allows for by a shift of each "
            f"scanner's z: {listing(moved.index, 6)}."
        )
    facts = cohort.facts[cohort.deriving].filter(cohort.covariates)
    values = facts.groupby(cohort.participants[cohort.deriving]).nunique()
    varying = [str(name) for name in values if values[name].max() > 1]
    if changing := [name for name in varying if name.lower() != "age"]:
        warnings.append(
            "Only the first visit's value of a covariate is used, since treatment may affect later "
            f"ones. These change between visits, which is not allowed for: {listing(changing)}. If "
            "one of them is the scanner, name it in `site_column` instead."
        )
    if cohort.family_column:
        warnings.append(
            "Relatives count as independent people here, so the intervals may be too narrow."
        )
    return warnings


def _methods(result: TrialResult, settings: TrialSettings) -> list[str]:
    cohort = result.cohort
    rates = result.rates
    terms = joined([*cohort.covariates, *(["site"] if cohort.sites.names else [])])
    adjusted = f", with the level and the rate adjusted for {terms}" if terms else ""
    if cohort.covariates:
        adjusted += ". Covariates had their values at the first visit"
    people = len(set(cohort.participants[cohort.deriving]))
    methods = [
        f"The course of z in {cohort.deriving.sum():,} scans of {people:,} people was fitted by "
        "restricted maximum likelihood, in a linear mixed model with a random intercept and slope "
        f"for each person [@Laird1982]{adjusted}. Missed visits were taken to be missing at random."
    ]
    if rates.has_arms:
        baseline = "a common baseline" if rates.shares_baseline else "separate baselines"
        reported = result.reported.items()
        if others := [
            name for name, its in reported if its.shares_baseline != rates.shares_baseline
        ]:
            baseline += f" (but not for {joined(others)})"
        methods.append(
            f"The arms had {baseline}, and their rates were compared by a t-test with "
            f"{rates.degrees} degrees of freedom between people. The interval of the slowing is "
            "Fieller's [@Fieller1954]."
        )
    if result.shifted:
        methods.append("An immediate effect was tested by adding a shift at follow-up in each arm.")
    excess = " in excess of that of healthy people" if settings.healthy else ""
    methods.append(
        f"Sample sizes are for a slowing of the untreated rate{excess} [@Ard2011], with intervals "
        f"from {RESAMPLES} bootstrap resamples of people."
    )
    if rates.has_arms:
        methods.append("For these, each arm was given its own baseline.")
    return methods
