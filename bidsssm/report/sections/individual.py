"""What one model says of one person, for a reader who has a minute."""

from itertools import combinations
from typing import cast

import numpy as np
import pandas as pd
from scipy.special import chdtri

from bidsssm.core.cohort import Measurements
from bidsssm.model.eligibility import of_the_model
from bidsssm.model.schema import Discrimination, FittedModel
from bidsssm.model.scoring import INDETERMINATE, OF_THE_MODEL, contributions
from bidsssm.model.stages import (
    ClassReference,
    DifferentialDecision,
    OutcomeReference,
)
from bidsssm.model.status import has_no_verdict
from bidsssm.model.verdicts import (
    ABOVE,
    INCONCLUSIVE,
    WITHIN,
    hangs_on_the_scanner,
    leading_quantiles,
)
from bidsssm.report.parts import (
    Block,
    Chart,
    LinePanel,
    RankingPanel,
    ReportPart,
    ResultTable,
    Section,
)
from bidsssm.report.sections.class_scores import score_axes
from bidsssm.report.sections.follow_up import change_sentence, sessions_table
from bidsssm.report.sections.headline import figure_text, standing
from bidsssm.report.sections.performance_tables import limit_name
from bidsssm.report.sections.person_result import PersonResult
from bidsssm.report.wording import (
    chance_text,
    class_priors_text,
    joined,
    prior_text,
    so_many,
)

_REGIONS_DRAWN = 8
_FEATURES_DRAWN = 25


def _which(result: PersonResult) -> str:
    what = "scan" if result.model.is_pattern else "record"
    session = result.row["session_id"]
    return f"The {what} of {session}" if session and len(result.sessions) > 1 else f"This {what}"


def _no_verdict(result: PersonResult) -> str:
    """Why a scan that has a score has nothing concluded from it."""
    model = result.model
    if model.found is False or model.sites.confounded:
        return cast(str, standing(model))
    absent = [name for name in model.covariates if pd.isna(result.facts.get(name))]
    if absent:
        return f"{model.name} gives no verdict, since it needs this person's {joined(absent)}."
    return f"{model.name} gives no verdict on this scan, for the reason below."


def individual_part(result: PersonResult) -> ReportPart:
    """The result in sentences, its warnings, and this model's own figures."""
    model = result.model
    row = result.row
    blocks: list[Block] = []
    if row["status"] == "declined":
        summary = [f"{_which(result)} was declined, and has no score: {row['reason']}."]
    elif isinstance(model.decision, DifferentialDecision):
        summary = _diagnosis(result, model.decision)
        blocks = [_clouds(model, row)]
    elif "predicted" in row:
        summary = _prediction(result)
    elif not result.has_z:
        summary = [
            f"{_which(result)} scores {row['score']:.3g}, and the model has no z to judge that by."
        ]
    else:
        summary = _expression(result)
        blocks = list(_background(result))
        regions = _contributions(model, *result.scan) if result.scan else None
        if regions:
            caption = (
                "Each one's part in the distance from the controls' average. A large region "
                "counts for more, and a loss where the pattern is negative raises the score."
            )
            blocks.append(Chart("What the score is made of", caption, (regions,)))
    if result.is_provisional:
        summary[0] = f"Provisional result. {summary[0]}"
        summary.insert(1, _why_provisional(result))
    if row["is_held_out"] and row["status"] != "declined":
        summary.append("This person was in the derivation, so the result is the held-out one.")
    if len(result.sessions) > 1:
        blocks.append(sessions_table(model, result.sessions, result.ordered))
        change = change_sentence(model, result.sessions) if result.ordered else None
        if change:
            summary.append(change)
    warnings = [text for text in _warnings(result) if text not in summary]
    return ReportPart(summary, warnings, [Section("", blocks)], _track_record(model))


def _why_provisional(result: PersonResult) -> str:
    allowed = "Any decision holds across" if "decision" in result.row else "The interval includes"
    return (
        f"The model does not know this scanner. {allowed} the shift of up to "
        f"{result.row['scanner_shift']:.1f} SD that another scanner can cause."
    )


def _warnings(result: PersonResult) -> list[str]:
    model = result.model
    row = result.row
    facts = result.facts
    warnings = list(filter(None, [standing(model), *model.cautions]))
    if row["status"] == "flagged" and row.get("reason_codes") not in OF_THE_MODEL:
        warnings.insert(0, f"{_which(result)} is flagged: {row['reason']}.")
    if row["role"] == "derivation" and row["status"] == "scored" and not row["is_held_out"]:
        warnings.append("This scan was in the derivation, and its z is in sample.")
    if result.has_z and result.z.value < -2 * result.z.limit:
        warnings.append("A z this far below the controls' is unusual too, so check the data.")
    if model.adjustment and result.is_adjusted:
        warnings += [
            f"This person's {name} ({facts[name]:g}) is outside the controls' range ({low:g} to "
            f"{high:g}), so the adjustment is an extrapolation."
            for name, (low, high) in model.adjustment.ranges.items()
            if name in facts and not low <= facts[name] <= high
        ]
    for _, visit in result.sessions.iterrows():
        if visit["status"] == "scored" or visit["session_id"] == row["session_id"]:
            continue
        if visit["reason"] != row["reason"]:
            warnings.append(
                f"The other visit {visit['session_id']} is {visit['status']}: {visit['reason']}."
            )
    if len(result.sessions) > 1 and not result.ordered:
        warnings.append(
            "The order of the sessions is unknown, so this may not be the latest, and no "
            "change is given. Give each a scan_date, in a table or as --fact scan_date=2024-03-05."
        )
    return warnings


def _z_text(result: PersonResult) -> str:
    z, lower, upper, limit = result.z
    name = f"z adjusted for {joined(result.model.covariates)}" if result.is_adjusted else "z"
    return (
        f"{name} = {z:z.2f} (95% interval {lower:z.2f} to {upper:z.2f}), and the limit is "
        f"{limit:.2f}"
    )


def _on_this_side(result: PersonResult) -> str | None:
    """How many of each group fall on the person's side of the limit."""
    model = result.model
    figures = result.model.performance.held_out
    if (
        not isinstance(figures, Discrimination)
        or figures.sensitivity_at_limit is None
        or figures.specificity_at_limit is None
    ):
        return None
    shares = np.array([figures.sensitivity_at_limit, 1 - figures.specificity_at_limit])
    is_above = result.z.value > result.z.limit
    if not is_above:
        shares = 1 - shares
    cases, controls = (
        f"{round(share * size)} of {so_many(size, group)} ({round(share * size) / size:.0%})"
        for share, size, group in zip(
            shares, (figures.cases, figures.controls), model.groups[::-1], strict=True
        )
    )
    return f"{cases} and {controls} were {'above' if is_above else 'within'} the limit"


def _expression(result: PersonResult) -> list[str]:
    model = result.model
    which = _which(result)
    z = result.z
    if result.verdict is None:
        return [_no_verdict(result), f"For the record, {_z_text(result)}."]
    lead = (
        f"{which} is {result.verdict} the {limit_name(model)} for {model.name}: {_z_text(result)}."
    )
    if result.verdict == INCONCLUSIVE and hangs_on_the_scanner(model, result.row):
        lead = (
            f"{which} is inconclusive for {model.name}, since its scanner or acquisition could "
            f"have changed the result: {_z_text(result)}."
        )
    elif result.verdict == INCONCLUSIVE:
        patients = model.groups[1] if len(model.groups) > 1 else "patients"
        lead = (
            f"{which} does not tell {patients} from {model.groups[0]}, since its score "
            f"occurs in both: {_z_text(result)}."
        )
    summary = [lead]
    if side := _on_this_side(result):
        summary.append(f"In held-out scans, {side}.")
    elif quantiles := result.quantiles:
        ranges = [f"{group} from {q[0]:.1f} to {q[-1]:.1f}" for group, q in quantiles.items()]
        summary.append(f"Nine in ten of each reference group lie within these z: {joined(ranges)}.")
    if result.verdict == WITHIN and len(leading_quantiles(model)) == 2:
        summary[-1] += (
            f" At most about one in ten of the {model.groups[1]} scans scored as low as this."
        )
    elif result.verdict == WITHIN and model.controls.origin_quantiles:
        summary[-1] += " At most about one in ten of the original patients scored as low as this."
    if result.verdict != INCONCLUSIVE and z.lower < z.limit < z.upper:
        summary.append(
            "The interval includes the limit, so another cohort's model might put this scan "
            f"{'within' if z.value > z.limit else 'above'} it."
        )
    return summary


def _background(result: PersonResult) -> list[str]:
    model = result.model
    reference = result.model.controls
    at_site = reference.sites.get(result.row.get("site", ""))
    controls = so_many((at_site or reference).count, model.groups[0])
    site = result.row["site"] if at_site else reference.site
    share = "5%" if reference.held_out else "5% or more"
    meaning = (
        f"z counts standard deviations from {controls} of “{site}”, and {share} of such people "
        "exceed the limit."
    )
    if model.acquisition:
        meaning += (
            " Another scanner or reconstruction shifts z by about "
            f"{model.acquisition.shift.used:.1f}, unless the model is calibrated for it."
        )
    elif model.is_pattern:
        meaning += (
            " Another scanner or reconstruction shifts z, unless the model is calibrated for it."
        )
    texts = [meaning]
    published = result.row.get("z_published", result.row["z"])
    if abs(published - result.row["z"]) >= 0.005:
        texts.append(
            "The score is corrected for scanner effects. As the papers compute it, "
            f"z = {published:z.2f}."
        )
    if result.is_adjusted:
        texts.append(f"Without the adjustment, z = {result.row['z']:z.2f}.")
    return texts + (_probability(model, result.row) if result.verdict else [])


def _probability(model: FittedModel, row: pd.Series) -> list[str]:
    if model.controls.probability is None:
        return []
    case = model.groups[1] if len(model.groups) > 1 else "the disease"
    return [
        f"The probability of {case} rather than {model.groups[0]} is "
        f"{chance_text(row['probability'])}, assuming "
        f"{prior_text(model.controls.probability.prevalence)}."
    ]


def _may_predict(result: PersonResult) -> bool:
    is_withheld = of_the_model(result.model) or has_no_verdict(result.row)
    return not is_withheld and not np.isnan(result.row["predicted"])


def _prediction(result: PersonResult) -> list[str]:
    model = result.model
    row = result.row
    name = cast(OutcomeReference, model.reference).column
    if np.isnan(row["predicted"]):
        return [_no_verdict(result)]
    summary = [
        f"The predicted {name} is {row['predicted']:.3g} (95% prediction interval "
        f"{row['predicted_lower']:.3g} to {row['predicted_upper']:.3g})."
    ]
    if not _may_predict(result):
        return [_no_verdict(result), *summary]
    if pd.notna(row["observed"]):
        is_inside = row["predicted_lower"] <= row["observed"] <= row["predicted_upper"]
        side = "inside" if is_inside else "outside"
        summary.append(
            f"The observed {name} is {row['observed']:g}, {side} that interval; predicted less "
            f"observed is {row['difference']:+.3g}."
        )
    return summary


def _how_often_right(model: FittedModel, decided: str) -> float | None:
    figures = model.performance.held_out
    if not isinstance(figures, Discrimination) or not figures.per_class:
        return None
    return figures.per_class.get(decided, {}).get("PredictiveValue")


def _diagnosis(result: PersonResult, decision: DifferentialDecision) -> list[str]:
    model = result.model
    row = result.row
    expressions = [
        f"{row[f'z_{name}']:z.2f} for {name}" for name in model.groups[1:] if f"z_{name}" in row
    ]
    scores = []
    if expressions:
        scores.append(f"Against {model.groups[0]}, the patterns' z are {joined(expressions)}.")
    if pd.isna(row["decision"]):
        return [_no_verdict(result), *scores]
    priors = class_priors_text(model.groups, decision.prevalence)
    outcome = f"{_which(result)} is most like {row['decision']}."
    right = _how_often_right(model, row["decision"])
    if row["decision"] == INDETERMINATE:
        outcome = (
            "The result is indeterminate: no class reaches a probability of "
            f"{decision.threshold:.0%}."
        )
    elif right is not None:
        outcome += f" In held-out scans, {right:.0%} of such decisions were right."
    chances = joined(
        f"{group} {chance_text(row[f'probability_{group}'])}" for group in model.groups
    )
    return [
        outcome,
        *scores,
        f"The probabilities are {chances}, assuming {priors}, and that the person belongs to one "
        "of these classes.",
    ]


def _clouds(model: FittedModel, row: pd.Series) -> Chart:
    columns = [f"score_{group}" for group in model.groups[1:]]
    angles = np.linspace(0, 2 * np.pi, 49)
    circle = np.sqrt(chdtri(2, 0.1)) * np.column_stack([np.cos(angles), np.sin(angles)])
    outlines = []
    for group, ellipse in cast(ClassReference, model.reference).group_scores.items():
        for pair in map(list, combinations(range(len(columns)), 2)):
            variances, axes = np.linalg.eigh(np.array(ellipse.covariance)[np.ix_(pair, pair)])
            points = np.array(ellipse.mean)[pair] + circle * np.sqrt(variances.clip(0)) @ axes.T
            outlines.append(
                pd.DataFrame(points, columns=[columns[at] for at in pair]).assign(group=group)
            )
    caption = (
        "This person (star), and ellipses that hold about 90% of each group's held-out scores."
    )
    table = ResultTable("reference", "Reference scores", caption, pd.concat(outlines), 0)
    panels = tuple(
        LinePanel(table, *pair, by="group", star=(row[pair.x], row[pair.y]))
        for pair in score_axes(model)
    )
    return Chart("Score against score", caption, panels)


def _brief_diagnosis(model: FittedModel, decided: object) -> tuple[str, str]:
    no_choice = f"It does not choose among {joined(model.groups)}."
    if not isinstance(decided, str):
        return "no verdict", no_choice
    if decided == INDETERMINATE:
        return INDETERMINATE, no_choice
    right = _how_often_right(model, decided)
    meaning = "" if right is None else f"{right:.0%} of such held-out decisions were right."
    return f"most like {decided}", meaning


def brief(result: PersonResult) -> tuple[str, str]:
    """The result and what it means, for a table of several models."""
    outcome, meaning = _brief(result)
    return f"{outcome} (provisional)" if result.is_provisional else outcome, meaning


def _brief(result: PersonResult) -> tuple[str, str]:
    model = result.model
    row = result.row
    flag = " Flagged." if row["status"] == "flagged" else ""
    if row["status"] == "declined":
        return "declined", "There is no score."
    if isinstance(model.decision, DifferentialDecision):
        outcome, meaning = _brief_diagnosis(model, row["decision"])
        return outcome, meaning + flag
    if "predicted" in row:
        outcome = f"predicts {row['predicted']:.3g}" if _may_predict(result) else "no verdict"
        return outcome, " ".join(_prediction(result)) + flag
    if result.verdict is None:
        return "no verdict", _no_verdict(result)
    words = {ABOVE: "above the limit", WITHIN: "within the limit", INCONCLUSIVE: "does not tell"}
    side = _on_this_side(result)
    return f"{words[result.verdict]}, z = {result.z.value:z.2f}", (
        f"{side}." if side else ""
    ) + flag


def _track_record(model: FittedModel) -> list[str]:
    known = {"held-out": model.performance.held_out, "prospective": model.performance.prospective}
    figures = [f"a {name} {figure_text(result)}" for name, result in known.items() if result]
    origin = f" It is calibrated from {model.origin.name}." if model.origin else ""
    record = f" and has {joined(figures)}" if figures else ""
    blind = ""
    if model.known_scans is None and not model.fingerprints:
        blind = (
            " The model file cannot recognise the people it was derived from, whose results would "
            "be in sample; for them, use the group level's output folder."
        )
    return [f"{model.name} was made by the method '{model.method}'{record}.{origin}{blind}"]


def _contributions(model: FittedModel, data: Measurements, at: int) -> RankingPanel | None:
    parts = contributions(model, data, at)
    if parts is None:
        return None
    frame = pd.DataFrame({"name": parts.index, "contribution": parts.to_numpy()})
    frame = frame[frame["contribution"] != 0].sort_values(
        "contribution", key=lambda v: -v.abs(), kind="stable"
    )
    most = _REGIONS_DRAWN if model.is_pattern else _FEATURES_DRAWN
    frame["largest"] = (frame.index > 0) & ((frame.index > 0).cumsum() <= most)
    description = (
        "Each region's or feature's part of the score's distance from the controls, in SDs. They "
        "need not sum to z, which refers to the controls' held-out mean and not to that in sample."
    )
    table = ResultTable("contributions", "Contributions", description, frame, shown=0)
    return RankingPanel(
        table, "contribution", "name", "Contribution to z", "", where={"largest": True}
    )
