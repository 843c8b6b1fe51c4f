"""The paper's figure of merit: a linear SVM, cross-validated on the patterns' held-out scores."""

from itertools import combinations
from typing import Any

import numpy as np

from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.estimators.discriminant.second_stage import linear_svm
from bidsssm.estimators.resampling import splits
from bidsssm.estimators.types import Bools, Floats, Ints
from bidsssm.report.parts import ReportPart
from bidsssm.report.sections.as_published import merits_over_repeats, published_part


def two_stage_part(result: AnalysisResult[Any]) -> ReportPart:
    target = result.fit.target
    validation = result.fit.validation
    groups = result.model.groups
    merits = []
    for first, second in combinations(range(1, len(groups)), 2):
        at = target.fitted & np.isin(target.values, (first, second))
        is_second = target.values[at] == second
        expression = validation.held_out["score"][:, at][..., [first - 1, second - 1]]
        repeats = zip(expression, validation.folds[:, at], strict=True)
        decisions = np.array([_decisions(scores, is_second, fold) for scores, fold in repeats])
        merits += merits_over_repeats(
            decisions, is_second, f" of {groups[second]} against {groups[first]}"
        )
    how = (
        "the mean ± SD over the repeats, for a linear SVM on the two patterns' held-out scores. "
        "Those of its training scans come from patterns that saw its test scans"
    )
    return published_part(result, merits, how)


def _decisions(scores: Floats, is_case: Bools, fold: Ints) -> Floats:
    decisions = np.empty(len(scores))
    for train, test in splits(fold):
        standard = (scores - scores[train].mean(axis=0)) / scores[train].std(axis=0)
        *slopes, intercept = linear_svm(standard[train], is_case[train])
        decisions[test] = standard[test] @ slopes + intercept
    return decisions
