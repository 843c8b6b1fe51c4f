"""A pattern that was derived in what another one leaves."""

from typing import Any

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.independence import ALL_GROUPS, Independence
from bidsssm.report.parts import ReportPart, ResultTable, section_of
from bidsssm.report.wording import joined, with_interval

_NEARLY_WHOLE = 0.95


def independence_part(result: AnalysisResult[Any]) -> ReportPart:
    independence = result.independence
    if independence is None:
        return ReportPart()
    name = independence.name
    frame = independence.correlations
    overall = frame[frame["group"] == ALL_GROUPS]
    figures = joined(
        with_interval(r, ends) for r, *ends in overall[["r", "lower", "upper"]].to_numpy()
    )
    summary = [f"The pattern was derived after “{name}” had been taken out of the scans."]
    is_partial = independence.share_taken_out < _NEARLY_WHOLE
    if is_partial:
        summary.append(
            f"These features hold only {independence.share_taken_out:.0%} of its weight, and only "
            "that part could be taken out."
        )
    theirs = name
    if is_partial and independence.is_of_that_part:
        theirs = f"the part of {name} that these features hold"
        summary.append(
            f"The new score correlates with that part at r = {figures}. Its correlation with the "
            "whole pattern is not known, and may be very different."
        )
    elif figures:
        summary.append(f"Their scores correlate at r = {figures}.")
    are_related = overall["lower"].gt(0).any() or overall["upper"].lt(0).any()
    if are_related and result.model.found is not False:
        summary.append("So it may show more of the same disease, and need not be another process.")
    if independence.may_overlap:
        summary.append(
            f"It cannot be checked whether these people were in the derivation of {name}."
        )
    score = "final pattern's" if independence.is_in_sample else "cross-validated"
    description = (
        f"Pearson's r of the {score} score with the expression of {theirs}, and its 95% "
        "interval. Two patterns that share nothing can still rise together in the same people."
    )
    table = ResultTable("independence", f"Correlation with {name}", description, frame)
    methods = (
        f"Each scan's expression of “{name}” was first projected out of it, so that the "
        f"two patterns are orthogonal. {_in_folds(independence)}"
    )
    part = ReportPart([" ".join(summary)], methods=[methods.strip()])
    return part + section_of(f"Beside {name}", [table], is_main=True)


def _in_folds(independence: Independence) -> str:
    name = independence.name
    if not independence.shares_people:
        return ""
    if independence.is_a_file:
        return (
            f"Some of these people were in the derivation of {name}, so in each fold the share "
            "that the held-out scans have in it was subtracted from it."
        )
    return f"In each fold, {name} was fitted again without the held-out people."
