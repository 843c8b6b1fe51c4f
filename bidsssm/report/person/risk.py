"""A person's risk of an event."""

import pandas as pd

from bidsssm.model.prognosis import Prognosis
from bidsssm.model.status import has_no_verdict
from bidsssm.report.person.caveats import no_verdict
from bidsssm.report.person.pattern_score import expression
from bidsssm.report.person.result import Answer, PersonResult
from bidsssm.report.wording import chance_text, joined


def risk(result: PersonResult, prognosis: Prognosis) -> Answer:
    row = result.row
    of_the_z = _of_the_z(result, prognosis)
    if has_no_verdict(row):
        return Answer([no_verdict(result)], "no verdict")
    if pd.isna(row["risk"]):
        names = list(prognosis.levels | result.model.covariates)
        needed = joined([name for name in names if pd.isna(result.facts.get(name))] or names)
        sentence = f"{result.model.name} gives no risk, since it needs a usable {needed}."
        return Answer(
            [" ".join([sentence, *of_the_z.sentences[:1]])], "no risk", of_the_z.is_positive
        )
    chance = chance_text(row["risk"])
    lead = (
        f"The risk of {prognosis.event} within {prognosis.period} of the scan is {chance} (95% "
        f"interval {chance_text(row['risk_lower'])} to {chance_text(row['risk_upper'])}), against "
        f"{chance_text(prognosis.cohort_risk)} in all {prognosis.people} people who were followed "
        f"at “{prognosis.site}”. It holds only for a person who could have been in that cohort."
    )
    if prognosis.sites > 1:
        lead += (
            f" It is the average for its {prognosis.sites} sites, and the interval includes how "
            "much those differ."
        )
    terms = joined(["z", *prognosis.levels])
    is_raised = row["risk_lower"] > prognosis.cohort_risk
    brief = f"risk of {prognosis.event} {chance} within {prognosis.period}"
    if of_the_z.is_positive:
        brief += f"; the pattern is {of_the_z.brief}"
    return Answer(
        [
            " ".join([lead, *of_the_z.sentences[:1]]),
            f"The risk is from {terms}.",
            *of_the_z.sentences[1:],
        ],
        brief,
        is_raised or of_the_z.is_positive,
    )


def _of_the_z(result: PersonResult, prognosis: Prognosis) -> Answer:
    """A pattern that was derived for the prognosis has no healthy controls to be judged by."""
    if not result.model.is_only_prognostic:
        return expression(result)
    if prognosis.pattern:
        return Answer([f"The z of {prognosis.pattern} is {result.z.value:z.2f}."], "")
    return Answer([f"The pattern's z is {result.z.value:z.2f}, where their average is 0."], "")
