"""Differential diagnosis: a pattern per disease, a second stage, and a loop around both."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bidsssm.estimators.arrays import Bools, Floats, Ints
from bidsssm.estimators.discriminant.second_stage import SecondStage, fit_second_stage
from bidsssm.estimators.errors import CannotFitError
from bidsssm.estimators.folds import Procedure

# Two folds are set aside at a time, and a first stage splits what remains to tune itself.
FEWEST_FOLDS = 4


@dataclass(frozen=True)
class Differential:
    """Held-out results of n scans for d diseases, and the second stage for new scans."""

    scores: Floats  # (repeats, n, d)
    probabilities: Floats  # (repeats, n, d + 1), controls first
    second_stage: SecondStage  # takes the scores of patterns that were fitted to all scans


def validate_differential(
    procedures: Sequence[Procedure], labels: Ints, folds: Ints, prevalence: Floats | None = None
) -> Differential:
    """Cross-validate both stages on `folds` (repeats, n).

    `labels` (n,) are 0 for controls and j for the disease of `procedures[j - 1]`, which is
    trained on that disease and the controls alone, as 1 and 0. Rows labelled -1 are scored
    and never learnt from. `prevalence` is (d + 1,).

    The second stage that judges fold a learns from each other fold b, scored by patterns that
    saw neither a nor b. Those patterns serve (b, a) too, which halves the cost. The paper
    cross-validates its second stage on scores whose patterns had seen its test scans.
    """
    known = labels >= 0
    if set(labels[known].tolist()) != set(range(len(procedures) + 1)):
        raise ValueError(
            f"Labels must be 0 to {len(procedures)}, not {np.unique(labels).tolist()}."
        )
    spread = min(
        len(np.unique(fold[labels == group])) for fold in folds for group in set(labels[known])
    )
    if spread < FEWEST_FOLDS:
        raise CannotFitError(
            f"Every class must appear in at least {FEWEST_FOLDS} folds, but one is in {spread}."
        )
    repeats = [_one_repeat(procedures, labels, fold, prevalence) for fold in folds]
    scores, probabilities = (np.stack(part) for part in zip(*repeats, strict=True))
    return Differential(
        scores, probabilities, fit_second_stage(scores[:, known], labels[known], prevalence)
    )


def _one_repeat(
    procedures: Sequence[Procedure], labels: Ints, fold: Ints, prevalence: Floats | None
) -> tuple[Floats, Floats]:
    members = [fold == number for number in np.unique(fold)]
    # seen[a] holds every scan's scores while fold a is out.
    seen = np.empty((len(members), len(labels), len(procedures)))
    for a, b in combinations(range(len(members)), 2):
        out = members[a] | members[b]
        both = _expression_scores(procedures, labels, out)
        seen[a, members[b]] = both[members[b][out]]
        seen[b, members[a]] = both[members[a][out]]
    scores = np.empty((len(labels), len(procedures)))
    probabilities = np.empty((len(labels), len(procedures) + 1))
    for out, training_scores in zip(members, seen, strict=True):
        train = ~out & (labels >= 0)
        stage = fit_second_stage(training_scores[train], labels[train], prevalence)
        scores[out] = _expression_scores(procedures, labels, out)
        probabilities[out] = stage.probabilities(scores[out])
    return scores, probabilities


def _expression_scores(procedures: Sequence[Procedure], labels: Ints, out: Bools) -> Floats:
    """Scores of the scans `out`, one column per disease, on patterns learnt without them."""
    columns = []
    for disease, procedure in enumerate(procedures, start=1):
        case = labels == disease
        train = np.flatnonzero(~out & (case | (labels == 0)))
        columns.append(procedure(case.astype(np.int64), train, np.flatnonzero(out)).test)
    return np.column_stack(columns)
