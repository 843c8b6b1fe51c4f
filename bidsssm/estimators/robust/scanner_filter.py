"""The filter that takes what scanners change out of a pattern's weights.

For the simulated changes N (m, p), the filter of strength s is F = (I + s N'N)^-1. A robust score
is (x - centre) @ F w, divided by the scan's contrast.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from bidsssm.estimators.gram import combine_rows, gram_matrix, row_products
from bidsssm.estimators.types import AnyArray, Floats, Ints

STRENGTHS = (0, 1, 3, 10, 30)  # 0 leaves the published score
KEPT_SEPARATION = 0.98
_CONTRAST_RIDGE = 0.01
_MOST_LOG_CONTRAST = 0.4  # beyond this, the estimate is of a disease or an artefact
_LEAST_RESPONSE = 1e-3


def contrast_factor(log_contrast: Floats | float) -> Floats:
    return np.exp(np.clip(log_contrast, -_MOST_LOG_CONTRAST, _MOST_LOG_CONTRAST))


@dataclass(frozen=True)
class ScannerFilter:
    """In the columns of some rows, which may be a compact form of the voxels."""

    directions: Floats  # (m, k) N, scaled so that the largest eigenvalue of `gram` is 1
    gram: Floats  # (m, m) N N' over all the voxels
    contrast: Floats  # (k,) a centred scan times this is the log of its contrast

    @classmethod
    def of(cls, changes: Floats, contrasts: Floats) -> Self:
        """From changes (m, p) of a scan, and what each does to the log of its contrast (m,)."""
        length = float(np.sqrt(np.linalg.eigvalsh(gram_matrix(changes))[-1]))
        directions = changes / length
        gram = gram_matrix(directions)
        amounts = np.linalg.solve(gram + _CONTRAST_RIDGE * np.eye(len(gram)), contrasts / length)
        return cls(directions, gram, combine_rows(amounts, directions))

    def projected(self, project: Callable[[Floats], Floats]) -> Self:
        """For other columns. `project` takes vectors (j, k) to those."""
        return replace(
            self,
            directions=project(self.directions),
            contrast=project(self.contrast[np.newaxis])[0],
        )

    @cached_property
    def _removals(self) -> dict[float, Floats]:
        """(m, m) Q of each strength, where F = I - N'QN."""
        identity = np.eye(len(self.gram))
        return {s: s * np.linalg.inv(identity + s * self.gram) for s in STRENGTHS}

    def candidates(self, weights: Floats) -> Floats:
        """(J, P, k) the weights (P, k) under each of the `STRENGTHS`."""
        removals = np.array(list(self._removals.values()))
        return weights - weights @ self.directions.T @ removals @ self.directions

    def filtered(self, weights: Floats, strength: float) -> Floats:
        """(k,) F w."""
        along = row_products(self.directions, weights)
        return weights - combine_rows(along @ self._removals[strength], self.directions)

    def unfiltered(self, weights: Floats, strength: float) -> Floats:
        """(p,) the inverse of `filtered`, over all the voxels."""
        along = row_products(self.directions, weights)
        return weights + strength * combine_rows(along, self.directions)

    def square_root(self, strength: float) -> tuple[Floats, Floats]:
        """Orthonormal axes (r, k), and the factor (r,) by which the root of F shrinks each."""
        root = np.linalg.cholesky(self._removals[strength]).T @ self.directions
        _, removed, axes = np.linalg.svd(root, full_matrices=False)
        return axes, np.sqrt((1 - removed**2).clip(1 / (1 + strength)))

    def contrasts(self, rows: Floats) -> Floats:
        """(n,) of centred rows: under 1 where a scan's deviations are flattened."""
        return contrast_factor(rows @ self.contrast)


class RobustFit(NamedTuple):
    """The robust weights are `source` under the filter of that strength."""

    strength: float
    source: Floats  # (k,)
    scores: Floats  # (n,) of every row
    train_scores: Floats  # what a cut-off is learnt from
    published: Floats  # (n,)
    known_terms: tuple[float, ...] = (0,)  # in a prediction: the intercept, and covariates' slopes


class Candidates(NamedTuple):
    scores: Floats  # (J, P, n) under each of the `STRENGTHS`, of which the first is as published
    scales: Floats  # (J, P) by which the filtered weights were multiplied

    def chosen(self, positions: Ints) -> Floats:
        """(P, n) under the strength at each of these positions (P,)."""
        return self.scores[positions, np.arange(len(positions))]


def candidates_of(
    scanner: ScannerFilter, rows: Floats, weights: Floats, centred_on: Ints, train: Ints
) -> Candidates:
    """Of patterns (P, k), about the mean of the rows `centred_on`."""
    centred = rows - rows[centred_on].mean(axis=0)
    scores = scanner.candidates(weights) @ centred.T
    scores[1:] /= scanner.contrasts(rows)
    scales = scale_to(scores[0][:, train], scores[..., train])
    scores *= scales[..., np.newaxis]
    return Candidates(scores, scales)


def scale_to(published: Floats, robust: Floats) -> Floats:
    """What gives robust scores (..., m) a slope of 1 on the published ones.

    Folds that choose different strengths then still give scores that can be pooled.
    """
    centred = published - published.mean(axis=-1, keepdims=True)
    squares = np.vecdot(centred, centred).clip(1e-300)
    return 1 / (np.vecdot(robust, centred) / squares).clip(_LEAST_RESPONSE)


def separation(scores: Floats, truth: AnyArray) -> Floats:
    """(J, P) how well scores (J, P, m) go with the truth (P, m).

    For two groups, it is proportional to their distance in SDs within the groups.
    """
    scores = scores - scores.mean(axis=-1, keepdims=True)
    truth = truth - truth.mean(axis=-1, keepdims=True)
    lengths = np.sqrt(np.vecdot(scores, scores) * np.vecdot(truth, truth))
    r = np.vecdot(scores, truth) / lengths.clip(1e-300)
    return r / np.sqrt((1 - r**2).clip(1e-12))


def strongest_keeping(scores: Floats, truth: AnyArray) -> Ints:
    """(P,) the last of the J candidates (J, P, m) that keeps the first's `separation`."""
    separations = separation(scores, truth)
    keeps = separations >= separations[0] - (1 - KEPT_SEPARATION) * np.abs(separations[0])
    return len(keeps) - 1 - keeps[::-1].argmax(axis=0)
