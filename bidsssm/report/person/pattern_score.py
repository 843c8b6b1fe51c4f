"""Whether a person expresses a pattern: z, its band, and how such scores fared in validation."""

import pandas as pd

from bidsssm.model.schema import FittedModel
from bidsssm.model.scoring import contributions
from bidsssm.model.verdicts import (
    BORDERLINE,
    HIGH,
    INCONCLUSIVE,
    LOW,
    WITHIN,
    case_quantiles,
    hangs_on_the_scanner,
)
from bidsssm.report.group_names import group_name, pattern_name
from bidsssm.report.parts import Contributions, ResultTable
from bidsssm.report.person.caveats import no_verdict
from bidsssm.report.person.result import Answer, PersonResult
from bidsssm.report.sections.performance_tables import limit_name
from bidsssm.report.wording import capitalised, chance_text, joined, prior_text

_REGIONS_DRAWN = 8
_FEATURES_DRAWN = 25


def expression(result: PersonResult) -> Answer:
    if not result.has_z:
        score = result.row["score"]
        sentence = f"{result.subject} scores {score:.3g}, and the model has no z to judge that by."
        return Answer([sentence], "no verdict")
    if result.verdict is None:
        return Answer([no_verdict(result), f"For the record, {_z_text(result)}."], "no verdict")
    word = {HIGH: "raised", LOW: "not raised"}.get(result.band or "", BORDERLINE)
    lead = f"{capitalised(pattern_name(result.model))} is {word}: {_z_text(result)}."
    sentences = [" ".join([lead, *_qualifications(result)]), *_in_validation(result)]
    return Answer(sentences, f"{word}, z = {result.z.value:z.2f}", result.band != LOW)


def _z_text(result: PersonResult) -> str:
    z, lower, upper, limit = result.z
    name = f"z adjusted for {joined(result.model.covariates)}" if result.is_adjusted else "z"
    return (
        f"{name} = {z:z.2f} (95% interval {lower:z.2f} to {upper:z.2f}), where the "
        f"{limit_name(result.model)} is {limit:.2f}"
    )


def _qualifications(result: PersonResult) -> list[str]:
    """What the band and the verdict add to the side of the limit that z is on."""
    model = result.model
    is_inconclusive = result.verdict == INCONCLUSIVE
    sentences = []
    if result.band == BORDERLINE and result.z.value > result.z.limit:
        sentences.append("The score is above the limit, but its interval is not wholly so.")
    if is_inconclusive and hangs_on_the_scanner(model, result.row):
        sentences.append("It is inconclusive, since the scanner could have changed the result.")
    elif is_inconclusive and result.band == LOW:
        sentences.append("Some patients score as low, so this does not rule the disease out.")
    elif is_inconclusive and result.band == HIGH:
        sentences.append("It is inconclusive, since the model's patients seldom score as high.")
    elif is_inconclusive:
        sentences.append("It is inconclusive, since patients and controls both have such scores.")
    elif result.verdict == WITHIN and case_quantiles(model):
        sentences.append("At most about one patient in ten scores as low.")
    return sentences


def _in_validation(result: PersonResult) -> list[str]:
    """How many of each group fell on the person's side of the limit."""
    model = result.model
    counts = model.controls.above_limit
    if len(counts) == 2:
        is_above = result.z.value > result.z.limit
        cases, controls = (
            f"{above if is_above else size - above} of {size}"
            for above, size in (counts[group] for group in model.groups[::-1])
        )
        where = "In cross-validation" if model.controls.held_out else "In the derivation cohort"
        side = "above" if is_above else "within"
        return [f"{where}, {cases} patients and {controls} controls were {side} the limit."]
    ranges = [
        f"from {quantiles[0]:.1f} to {quantiles[-1]:.1f} in {group_name(model, group)}"
        for group, quantiles in result.quantiles.items()
    ]
    return [f"Nine in ten z-scores lay {joined(ranges)}."] if ranges else []


def further_figures(result: PersonResult) -> list[str]:
    """Those that the impression leaves out."""
    model = result.model
    row = result.row
    if not result.has_z:
        return []
    sentences = []
    if result.verdict and model.controls.probability:
        case = group_name(model, model.groups[1]) if len(model.groups) > 1 else "the disease"
        sentences.append(
            f"The probability of {case} rather than {group_name(model, model.groups[0])} is "
            f"{chance_text(row['probability'])}, assuming "
            f"{prior_text(model.controls.probability.prevalence)} and no other disease."
        )
    if result.is_adjusted:
        sentences.append(f"Without the adjustment, z = {row['z']:z.2f}.")
    published = row.get("z_published", row["z"])
    if abs(published - row["z"]) >= 0.005:
        sentences.append(
            f"The score is corrected for scanner effects. As the papers compute it, "
            f"z = {published:z.2f}."
        )
    return sentences


def contributions_chart(result: PersonResult) -> Contributions | None:
    parts = contributions(result.model, *result.scan) if result.scan and result.has_z else None
    if parts is None:
        return None
    caption = (
        "Each one's part in the distance from the controls' average. A large region "
        "counts for more, and a loss where the pattern is negative raises the score."
    )
    return Contributions("Contributions to the score", caption, _ranked(result.model, parts))


def _ranked(model: FittedModel, parts: "pd.Series[float]") -> ResultTable:
    frame = pd.DataFrame({"name": parts.index, "contribution": parts.to_numpy()})
    frame = frame[frame["contribution"] != 0].sort_values(
        "contribution", key=lambda v: -v.abs(), kind="stable"
    )
    most = _REGIONS_DRAWN if model.is_pattern else _FEATURES_DRAWN
    frame["largest"] = (frame.index > 0) & ((frame.index > 0).cumsum() <= most)
    frame["effect"] = (frame["contribution"] > 0).map({True: "raises z", False: "lowers z"})
    description = (
        "Each region's or feature's part of the score's distance from the controls, in SDs. They "
        "need not sum to z, which refers to the controls' held-out mean and not to that in sample."
    )
    return ResultTable("contributions", "Contributions", description, frame, shown=0)
