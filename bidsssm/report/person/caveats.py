"""Why a model gives no verdict on a person, and what to bear in mind where it gives one."""

from typing import cast

import pandas as pd

from bidsssm.model.schema import FittedModel
from bidsssm.model.scoring import OF_THE_MODEL
from bidsssm.report.person.follow_up import incomparable_sentence
from bidsssm.report.person.result import PersonResult
from bidsssm.report.sections.headline import standing
from bidsssm.report.wording import joined


def no_verdict(result: PersonResult) -> str:
    """Why a scan that has a score has nothing concluded from it."""
    model = result.model
    if model.found is False or model.sites.confounded:
        return cast(str, standing(model))
    absent = [name for name in model.covariates if pd.isna(result.facts.get(name))]
    if absent:
        return f"{model.name} gives no verdict, since it needs this person's {joined(absent)}."
    return f"{model.name} gives no verdict on this scan, for the reason below."


def warnings_of(result: PersonResult) -> list[str]:
    model = result.model
    row = result.row
    warnings = list(filter(None, [standing(model), *model.weaknesses, *model.cautions]))
    if row["status"] == "flagged" and row.get("reason_codes") not in OF_THE_MODEL:
        warnings.insert(0, f"{result.subject} is flagged: {row['reason']}.")
    if row["role"] == "derivation" and row["status"] == "scored" and not row["is_held_out"]:
        warnings.append("This scan was in the derivation cohort, so its result is optimistic.")
    if result.has_z and not model.is_only_prognostic and result.z.value < -2 * result.z.limit:
        warnings.append("A z this far below the controls' is unusual too, so check the data.")
    return warnings + _extrapolations(result) + _of_other_visits(result)


def _extrapolations(result: PersonResult) -> list[str]:
    adjustment = result.model.adjustment
    facts = result.facts
    if adjustment is not None and result.is_adjusted:
        ranges = adjustment.ranges
    elif result.reading and "" in result.model.ages:  # a normal database keeps only their ages
        of_age = [name for name in result.model.covariates if name.lower() == "age"]
        ranges = dict.fromkeys(of_age, result.model.ages[""])
    else:
        return []
    whose = "cohort's" if result.model.is_only_prognostic else "controls'"
    return [
        f"This person's {name} ({facts[name]:g}) is outside the {whose} range ({low:g} to "
        f"{high:g}), so the adjustment is an extrapolation."
        for name, (low, high) in ranges.items()
        if name in facts and not low <= facts[name] <= high
    ]


def _of_other_visits(result: PersonResult) -> list[str]:
    row = result.row
    warnings = []
    for _, visit in result.sessions.iterrows():
        if visit["status"] == "scored" or visit["session_id"] == row["session_id"]:
            continue
        if visit["reason"] != row["reason"]:
            warnings.append(
                f"The other visit {visit['session_id']} is {visit['status']}: {visit['reason']}."
            )
    if result.ordered and len(result.sessions) > 1:
        warnings += filter(None, [incomparable_sentence(result.model, result.sessions)])
    if len(result.sessions) > 1 and not result.ordered:
        warnings.append(
            "The order of the sessions is unknown, so this may not be the latest, and no "
            "change is given. Give each a scan_date, in a table or as --fact scan_date=2024-03-05."
        )
    return warnings


def _warnings_that_name(model: FittedModel) -> list[str | None]:
    """Its standing, and the last caution of a pattern of one group, which nothing validates."""
    is_of_one_group = len(model.groups) == 1 and model.origin is None
    if is_of_one_group and model.performance.held_out is None:
        return [standing(model), *model.cautions[-1:]]
    return [standing(model)]


def shared_warnings(results: list[PersonResult]) -> list[str]:
    """Each once, with the models that it is of, unless it is of all or names its model itself."""
    models_of: dict[str, list[FittedModel]] = {}
    for result in results:
        declined = [declined_sentence(result)] if result.is_declined else []
        for text in (*declined, *warnings_of(result)):
            models_of.setdefault(text, []).append(result.model)
    warnings = []
    for text, models in models_of.items():
        if len(models) == len(results) or text in _warnings_that_name(models[0]):
            warnings.append(text)
        else:
            warnings.append(f"{', '.join(model.name for model in models)}: {text}")
    return warnings


def declined_sentence(result: PersonResult) -> str:
    return f"{result.subject} was declined, and has no score: {result.row['reason']}."
