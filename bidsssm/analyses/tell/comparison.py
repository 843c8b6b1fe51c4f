"""The analyses of one study against each other."""

from itertools import combinations

import numpy as np
import pandas as pd

from bidsssm.analyses.assess.performance import (
    Outcomes,
    discrimination,
    performance_table,
    roc_panel,
)
from bidsssm.core.blocks import Block, Chart, Section, Table
from bidsssm.core.result import Account, Comparable, SharedSplit
from bidsssm.core.spaces import FeatureSpace, MeasureSpace, VoxelSpace
from bidsssm.estimators.arrays import Floats
from bidsssm.estimators.roc import resampled_auc
from bidsssm.estimators.statistics import pearson, rv_coefficient

_FEWEST_SHARED = 4


def compare(analyses: list[Comparable], seed: int) -> Account:
    alike: dict[tuple[object, ...], dict[str, SharedSplit]] = {}
    for analysis in analyses:
        if split := analysis.shared:
            # Swapping which group is the case changes neither the folds nor the AUC.
            partition = tuple(split.labels == split.labels[0])
            alike.setdefault((split.scans, partition), {})[analysis.name] = split
    contests = [splits for splits in alike.values() if len(splits) > 1]
    blocks: list[Block] = []
    for number, splits in enumerate(contests, start=1):
        blocks += _on_identical_folds(splits, str(number) * (len(contests) > 1), seed)
    if apart := [name for splits in alike.values() if len(splits) == 1 for name in splits]:
        blocks.append(
            f"No other analysis has the same scans and groups as {', '.join(apart)}, so there are "
            "no identical folds on which to compare their performance."
        )
    if rows := [row for pair in combinations(analyses, 2) for row in _similarities(*pair)]:
        description = (
            "Pearson's r of the weights, over the voxels or regions that both have, and of the "
            "scores, over the scans that both have (held-out ones for derivation scans). Sets of "
            "scores are compared by the RV coefficient."
        )
        frame = pd.DataFrame(rows).dropna(axis=1, how="all")
        blocks.append(Table("similarity", "Similarity", description, frame, shown=36))
    return Account(sections=[Section("", blocks)])


def _on_identical_folds(splits: dict[str, SharedSplit], key: str, seed: int) -> list[Block]:
    outcomes = {
        name: Outcomes(split.scores, split.called, split.labels == 1, split.participants)
        for name, split in splits.items()
    }
    results = {name: discrimination(found, seed) for name, found in outcomes.items()}
    description = (
        "Held-out results on one shared split of the same scans. SDs are over its ten repeats."
    )
    table = performance_table(
        f"performance{key}", "Performance on identical folds", description, results, "analysis"
    )
    assert table.display is not None
    if len(set(cases := [split.case for split in splits.values()])) > 1:
        for frame in (table.frame, table.display):
            frame.insert(1, "case", cases)
    for name in ("auc", "sensitivity", "specificity"):
        spread = [found.per_repeat()[name].std() for found in outcomes.values()]
        table.frame[f"{name}_sd_over_repeats"] = spread
        table.display[f"{name[:4]}_sd"] = spread

    draws = next(iter(outcomes.values())).draws(seed)
    resampled = {
        name: resampled_auc(o.scores, o.case, o.participants, draws) for name, o in outcomes.items()
    }
    rows = []
    for first, second in combinations(outcomes, 2):
        lower, upper = np.nanpercentile(resampled[first] - resampled[second], [2.5, 97.5])
        difference = results[first].auc - results[second].auc
        rows.append(
            {
                "first": first,
                "second": second,
                "auc_difference": difference,
                "lower": lower,
                "upper": upper,
            }
        )
    paired = (
        "The first AUC less the second, with a 95% interval from the same resamples of "
        "participants. It is not corrected for the number of pairs."
    )
    return [
        table,
        Chart(
            "ROC curves on identical folds",
            "Each is the mean of the ten repeats.",
            (roc_panel(f"roc{key}", outcomes),),
        ),
        Table(f"differences{key}", "Paired differences", paired, pd.DataFrame(rows), shown=45),
    ]


def _similarities(first: Comparable, second: Comparable) -> list[dict[str, object]]:
    a, b = first.scores.dropna().align(second.scores.dropna(), join="inner", axis=0)
    rows: list[dict[str, object]] = []
    if len(a) >= _FEWEST_SHARED and min(a.shape[1], b.shape[1]) > 1:
        rv = rv_coefficient(a.to_numpy(), b.to_numpy())
        rows.append({"first": first.name, "second": second.name, "scans": len(a), "rv_scores": rv})
    for one in a:
        for other in b:
            weights = np.nan
            if one in first.patterns and other in second.patterns:
                both = _overlap(
                    first.space, first.patterns[one], second.space, second.patterns[other]
                )
                weights = pearson(*both).value
            scores = pearson(a[one].to_numpy(), b[other].to_numpy()).value
            if not (np.isnan(weights) and np.isnan(scores)):
                row = {"first": one, "second": other, "scans": len(a), "r_pattern": weights}
                rows.append(
                    row | {"r2_pattern": weights**2, "r_scores": scores, "r2_scores": scores**2}
                )
    return rows


def _overlap(a: FeatureSpace, on_a: Floats, b: FeatureSpace, on_b: Floats) -> tuple[Floats, Floats]:
    if isinstance(a, VoxelSpace) and isinstance(b, VoxelSpace) and a.grid == b.grid:
        return on_a[b.mask[a.mask]], on_b[a.mask[b.mask]]
    if isinstance(a, MeasureSpace) and isinstance(b, MeasureSpace):
        _, in_a, in_b = np.intersect1d(a.labels, b.labels, return_indices=True)
        return on_a[in_a], on_b[in_b]
    return on_a[:0], on_b[:0]
