"""The report of a trial: each arm's course, the effect, and the people that a trial needs."""

import numpy as np
import pandas as pd

from bidsssm.core.cohort import SITE, Cohort
from bidsssm.core.errors import listing
from bidsssm.estimators.statistics import Estimate
from bidsssm.methods.trial.rates import Unsteady
from bidsssm.methods.trial.sample_size import RESAMPLES, has_uneven_screening
from bidsssm.methods.trial.settings import TrialSettings
from bidsssm.methods.trial.size_report import sizes_part
from bidsssm.methods.trial.trial_result import TrialResult
from bidsssm.report.group_names import group_name
from bidsssm.report.parts import (
    Block,
    Chart,
    ForestPanel,
    LinePanel,
    PathPanel,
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
_UNSTEADY = 0.01  # the p of a steady difference under which no slowing is stated
_ESTIMATE = ["estimate", "lower", "upper", "p"]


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
    findings += sizes_part(result, settings) + ReportPart(warnings=_warnings(result))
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
    frame = pd.DataFrame([difference, rates.slowing], columns=list(Estimate._fields))
    frame = frame.set_axis(_ESTIMATE, axis=1)
    frame.insert(0, "term", ["slope_difference", "slowing_percent"])
    description = (
        f"The rate with {treated} less that with {untreated}, in z {per}, and how much slower that "
        "is in percent. Intervals are 95%. The slowing has none unless the untreated arm changes."
    )
    unsteady = result.unsteady
    if unsteady and unsteady.p < _UNSTEADY:
        summary = _unsteady_text(result, unsteady, per)
        description += (
            " The difference does not grow steadily, so this is no slowing of the disease."
        )
    elif not unsteady and difference.p < SIGNIFICANCE:
        summary.append("These visits cannot tell a change of the rate from an immediate effect.")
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
    if unsteady:
        tables.append(_unsteady_table(unsteady, result.cohort.time_unit, per))
    return ReportPart(summary) + section_of("Effect", tables, is_main=True)


def _unsteady_text(result: TrialResult, unsteady: Unsteady, per: str) -> list[str]:
    """In place of a slowing, which a symptomatic drug would seem to give too."""
    untreated, treated = (group_name(result.cohort, group) for group in result.cohort.groups[:2])
    later = unsteady.later_rate
    return [
        f"The z of {result.locked.model.name} takes another course with {treated} than with "
        f"{untreated}, but the difference does not grow steadily ({p_text(unsteady.p)}). An "
        "immediate effect on symptoms can do that, and so can a washout or a delay.",
        f"By the first follow-up, the change with {treated} less that with {untreated} is "
        f"{_text(unsteady.at_first_follow_up)}. From then on the rates differ by {_text(later)} "
        f"{per}, {p_text(later.p)}. Over the whole trial they differ by "
        f"{_text(result.rates.difference)}, which is no measure of how much the disease is slowed.",
    ]


def _unsteady_table(unsteady: Unsteady, unit: str, per: str) -> ResultTable:
    frame = pd.DataFrame([unsteady.at_first_follow_up, unsteady.later_rate])
    frame = frame.set_axis(_ESTIMATE, axis=1)
    frame.insert(0, "term", ["change_by_first_follow_up", "later_slope_difference"])
    time = f"{unsteady.first_follow_up:.3g} {unit}".strip()
    description = (
        f"The treated arm less the other: in the change of z by the first follow-up (at {time}), "
        f"and in z {per} from then on. The test of a difference that grows steadily from the start "
        f"has {p_text(unsteady.p)}."
    )
    title = "The early and the later effect"
    return ResultTable("phases", title, description, frame, display=_rounded(frame))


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
    if result.unsteady:
        methods.append("An immediate effect was tested by adding a shift at follow-up in each arm.")
    excess = " in excess of that of healthy people" if settings.healthy else ""
    methods.append(
        f"Sample sizes are for a slowing of the untreated rate{excess} [@Ard2011], with intervals "
        f"from {RESAMPLES} bootstrap resamples of people."
    )
    if rates.has_arms:
        methods.append("For these, each arm was given its own baseline.")
    return methods
