"""The analyses of one study against each other."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any, Self

import numpy as np
import pandas as pd

from bidsssm.core.cohort import scan_names
from bidsssm.core.spaces import Canvas, FeatureSpace, MeasureSpace
from bidsssm.derivation.build_model import AnalysisResult
from bidsssm.derivation.method_fit import PairAssessments
from bidsssm.estimators.statistics import Estimate, pearson, rv_coefficient
from bidsssm.estimators.types import Floats
from bidsssm.images.preparation import resample
from bidsssm.model.privacy import FEWEST_PEOPLE
from bidsssm.validation.performance import Assessment, Outcomes, assess_two_groups, auc_difference

_FEWEST_SHARED = 4


@dataclass(frozen=True)
class Comparable:
    """The little that comparing analyses needs of each."""

    name: str
    groups: tuple[str, ...]
    canvas: Canvas | None
    in_mni: bool
    space: FeatureSpace
    patterns: dict[str, Floats]
    scores: pd.DataFrame  # by scan name, held-out where a scan was used; a column per pattern
    scans: tuple[str, ...]  # of the derivation
    counted: tuple[str, ...]  # those too, and the other people of its groups
    pairs: PairAssessments
    shared: Outcomes | None  # held out on the split that all analyses of these people share

    @classmethod
    def of(cls, result: AnalysisResult[Any]) -> Self:
        model = result.model
        fit = result.fit
        columns = _score_columns(result)
        patterns = zip(columns, model.patterns, strict=False)
        shared = None
        if fit.validation.shared is not None:
            shared = fit.validation.outcomes(fit.target, shared=True)
        return cls(
            name=model.name,
            groups=model.groups,
            canvas=fit.data.canvas,
            in_mni=fit.cohort.in_mni,
            space=model.space,
            patterns={name: pattern.weights for name, pattern in patterns},
            scores=pd.DataFrame(columns, result.scores.index).set_axis(scan_names(result.scores)),
            scans=tuple(scan_names(result.scores[fit.cohort.deriving])),
            counted=tuple(scan_names(result.scores[fit.cohort.deriving | fit.cohort.independent])),
            pairs=fit.pairs,
            shared=shared,
        )


def _score_columns(result: AnalysisResult[Any]) -> dict[str, pd.Series]:
    """Every scan's score on each pattern, by the name that the comparison gives the pattern."""
    model = result.model
    scores = result.scores
    if not model.has_score:
        return {}
    if len(model.patterns) > 1:
        return {f"{model.name} ({name})": scores[f"score_{name}"] for name in model.groups[1:]}
    if "predicted" in scores:
        return {model.name: scores["predicted"]}
    return {model.name: scores["score_held_out"].fillna(scores["score"])}


@dataclass(frozen=True)
class Contest:
    """Analyses of the same scans and groups, on identical folds."""

    cases: list[str]
    assessments: dict[str, Assessment]
    spread: pd.DataFrame  # each one's SDs over the repeats
    differences: dict[tuple[str, str], Estimate]
    staged: dict[str, Assessment]  # differential diagnoses, between the same two groups


@dataclass(frozen=True)
class Comparison:
    contests: list[Contest]
    apart: list[str]  # the analyses that no other shares its scans with
    similarity: pd.DataFrame
    analyses: list[Comparable]
    revealing: list[tuple[str, str, int]]  # two analyses, and the few people in only one of them


def compare(analyses: list[Comparable], seed: int) -> Comparison:
    """Set analyses of the same scans against each other, and correlate every two."""
    alike: dict[tuple[object, ...], list[Comparable]] = {}
    for analysis in analyses:
        shared = analysis.shared
        if shared is not None:
            # Swapping which group is the case changes neither the folds nor the AUC.
            design = (analysis.scans, *shared.families, *(shared.truth == shared.truth[0]))
            alike.setdefault(design, []).append(analysis)
    rows = [row for pair in combinations(analyses, 2) for row in _similarities(*pair)]
    return Comparison(
        [_contest(rivals, analyses, seed) for rivals in alike.values() if len(rivals) > 1],
        [rivals[0].name for rivals in alike.values() if len(rivals) == 1],
        pd.DataFrame(rows).dropna(axis=1, how="all"),
        analyses,
        _revealing(analyses),
    )


def _revealing(analyses: list[Comparable]) -> list[tuple[str, str, int]]:
    """The pairs that differ by so few scans that their two models would give those away."""
    pairs = []
    for first, second in combinations(analyses, 2):
        count = len(set(first.scans) ^ set(second.scans))
        if 0 < count < FEWEST_PEOPLE:
            pairs.append((first.name, second.name, count))
    return pairs


def _contest(rivals: list[Comparable], analyses: list[Comparable], seed: int) -> Contest:
    outcomes = {rival.name: rival.shared for rival in rivals if rival.shared is not None}
    assessments = {name: assess_two_groups(held_out, seed) for name, held_out in outcomes.items()}
    return Contest(
        [rival.groups[-1] for rival in rivals],
        assessments,
        pd.DataFrame([held_out.per_repeat().std() for held_out in outcomes.values()]),
        {(a, b): auc_difference(outcomes[a], outcomes[b]) for a, b in combinations(outcomes, 2)},
        dict(_staged(rivals[0], analyses)),
    )


def _staged(rival: Comparable, analyses: list[Comparable]) -> Iterator[tuple[str, Assessment]]:
    for analysis in analyses:
        if not set(rival.scans) <= set(analysis.scans):
            continue
        for groups, assessment in analysis.pairs.items():
            if groups == rival.groups:
                yield analysis.name, assessment
            elif groups[::-1] == rival.groups:
                yield analysis.name, assessment.with_groups_swapped()


def _similarities(first: Comparable, second: Comparable) -> list[dict[str, object]]:
    a, b = first.scores.dropna().align(second.scores.dropna(), join="inner", axis=0)
    is_counted = a.index.isin([*first.counted, *second.counted])
    a = a[is_counted]
    b = b[is_counted]
    rows: list[dict[str, object]] = []
    if len(a) >= _FEWEST_SHARED and min(a.shape[1], b.shape[1]) > 1:
        rv = rv_coefficient(a.to_numpy(), b.to_numpy())
        rows.append({"first": first.name, "second": second.name, "scans": len(a), "rv_scores": rv})
    for name, other in product(a.columns, b.columns):
        r_pattern = np.nan
        if name in first.patterns and other in second.patterns:
            r_pattern = pearson(*_overlap(first, name, second, other)).value
        r_scores = pearson(a[name].to_numpy(), b[other].to_numpy()).value
        if np.isnan(r_pattern) and np.isnan(r_scores):
            continue
        rows.append(
            {
                "first": name,
                "second": other,
                "scans": len(a),
                "r_pattern": r_pattern,
                "r2_pattern": r_pattern**2,
                "r_scores": r_scores,
                "r2_scores": r_scores**2,
            }
        )
    return rows


def _overlap(first: Comparable, name: str, second: Comparable, other: str) -> tuple[Floats, Floats]:
    """The weights of two patterns in the regions that both have, or else in the voxels."""
    on_first = first.patterns[name]
    on_second = second.patterns[other]
    if isinstance(first.space, MeasureSpace) and isinstance(second.space, MeasureSpace):
        _, in_a, in_b = np.intersect1d(first.space.labels, second.space.labels, return_indices=True)
        return on_first[in_a], on_second[in_b]
    a = first.canvas
    b = second.canvas
    if a is None or b is None:
        return on_first[:0], on_second[:0]
    columns = resample(b.column, b.grid, a.grid, nearest=True)
    both = a.mask & (columns > 0)
    return on_first[a.column[both] - 1], on_second[columns[both] - 1]
