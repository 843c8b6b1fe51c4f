"""The paper's own figure of merit beside the held-out one, and any departure from the paper."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.settings import AnalysisSettings
from bidsssm.estimators.statistics import auc, equal_error_accuracy, group_p, t_test_name
from bidsssm.estimators.types import Bools, Floats
from bidsssm.model.schema import Discrimination
from bidsssm.report.parts import ReportPart, ResultTable, section_of
from bidsssm.report.sections.performance_tables import adjustment_of_raw_scores
from bidsssm.report.themes import TABLE_AS_PUBLISHED
from bidsssm.report.wording import joined, p_cell, with_interval

AS_PUBLISHED = "as published"


class Merit(NamedTuple):
    """One figure. Its `lower` and `upper` are a range or an interval, as the table then says."""

    measure: str
    value: float
    sd: float = np.nan
    lower: float = np.nan
    upper: float = np.nan
    is_p: bool = False

    @property
    def text(self) -> str:
        if self.is_p:
            # The papers' criterion is 0.001, so the side of it must show.
            return f"{self.value:.2g}" if round(self.value, 3) == 0.001 else p_cell(self.value)
        if not np.isnan(self.lower):
            return with_interval(self.value, (self.lower, self.upper))
        if not np.isnan(self.sd):
            return f"{self.value:.2f} ± {self.sd:.2f}"
        return f"{self.value:.2f}"


def conventions_part(settings: AnalysisSettings) -> ReportPart:
    if not settings.as_published:
        return ReportPart()
    if not settings.paper:
        note = f"The method {settings.method} has no paper's conventions for `as_published` to set."
        return ReportPart(warnings=[note])
    methods = f"The analysis followed the published conventions [@{settings.paper}]"
    if not settings.departures:
        return ReportPart(methods=[f"{methods}."])
    keys = joined(f"`{key}` = {_as_written(value)}" for key, value in settings.departures.items())
    return ReportPart(
        warnings=[f"The study departs from the paper by {keys}."],
        methods=[f"{methods}, except for {keys}."],
    )


def _as_written(value: object) -> str:
    if isinstance(value, tuple):
        return str(list(value))
    return str(value).lower()


def in_sample_part(result: AnalysisResult[Any]) -> ReportPart:
    """For the papers that judge a pattern by a t-test of its own people, and then of others."""
    cohort = result.cohort
    scores = result.scores["score_published"].to_numpy()
    sets = {"the derivation": cohort.deriving}
    sets |= {f"the {name} cohort": members for name, members in cohort.test_cohorts.items()}
    merits = []
    for name, members in sets.items():
        at = members & ~np.isnan(scores)
        case = cohort.labels[at] == 1
        if min(case.sum(), (~case).sum()) > 1:
            (p,) = group_p(scores[at, np.newaxis], case, cohort.participants[at])
            test = t_test_name(case, cohort.participants[at])
            merits.append(Merit(f"p of the {test} in {name}", p, is_p=True))
            merits.append(Merit(f"AUC in {name}", float(auc(scores[at], case))))
    if not merits:
        return ReportPart()
    how = "a test of the scans that the pattern was fitted to, which is optimistic"
    if cohort.test_cohorts:
        how += ". The figures of other cohorts are of new people"
    return published_part(result, merits, how)


def merits_over_repeats(scores: Floats, case: Bools, of: str = "") -> list[Merit]:
    """The means and SDs over scores (repeats, n)."""
    areas = auc(scores, case)
    equal = np.array([equal_error_accuracy(repeat, case) for repeat in scores])
    return [
        Merit(f"{name}{of}", each.mean(), each.std(ddof=1) if len(each) > 1 else np.nan)
        for name, each in (("AUC", areas), ("accuracy where sensitivity equals specificity", equal))
    ]


def published_part(result: AnalysisResult[Any], merits: Sequence[Merit], how: str) -> ReportPart:
    """The first of the `merits` is the paper's main figure. `how` completes "That is ..."."""
    if result.cohort.covariates or result.cohort.sites.names:
        how += f". {adjustment_of_raw_scores(result.model)}"
    rows = [(AS_PUBLISHED, merit) for merit in merits]
    held_out = result.model.performance.held_out
    beside = ""
    if isinstance(held_out, Discrimination):
        lower, upper = held_out.auc_interval
        name = "mean AUC of the classes" if held_out.per_class else "AUC"
        if result.model.covariates and not held_out.per_class:
            name = "adjusted AUC"
        area = Merit(f"{name} (95% interval)", held_out.auc, lower=lower, upper=upper)
        rows.append(("held-out", area))
        beside = f" The held-out {name} is {area.text}."
        test = "p by permutation"
        if change := held_out.within_person:
            lower, upper = change.right_way_interval
            name = "share of people whose score rises (95% interval)"
            rows.append(("held-out", Merit(name, change.right_way, lower=lower, upper=upper)))
            test = "p of that share, by permutation"
        if held_out.permutation_p is not None:
            rows.append(("held-out", Merit(test, held_out.permutation_p, is_p=True)))
    frame = pd.DataFrame([{"set": name} | merit._asdict() for name, merit in rows])
    display = frame[["set", "measure"]].assign(value=[merit.text for _, merit in rows])
    description = f"The published figure is {how}."
    if held_out and held_out.permutation_p is not None:
        description += " Whether a pattern was found rests on the held-out permutation test."
    table = ResultTable(
        "published",
        "The paper's figure of merit",
        description,
        frame.drop(columns="is_p").dropna(axis=1, how="all"),
        display=display,
        manuscript=TABLE_AS_PUBLISHED,
    )
    summary = f"As published, the {merits[0].measure} is {merits[0].text}. That is {how}.{beside}"
    return ReportPart([summary]) + section_of("As published", [table], is_main=True)
