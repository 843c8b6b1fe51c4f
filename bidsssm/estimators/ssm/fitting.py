"""The Scaled Subprofile Model: its components, and their weights.

Everything takes P sets of labels at once, so that permutations share one PCA.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np
from scipy.special import stdtrit

from bidsssm.estimators.gram import Components, principal_components
from bidsssm.estimators.regression import fit_logistic
from bidsssm.estimators.ssm.subsets import best_subsets, forward_stepwise, gathered
from bidsssm.estimators.statistics import pearson, student_t
from bidsssm.estimators.types import Bools, CannotFitError, Floats, FoldScores, Ints

RuleName: TypeAlias = Literal[
    "variance",
    "variance-strict",
    "best",
    "significant",
    "aic",
    "aic-all",
    "scree",
    "shrinkage",
    "difference",
]
BY_VARIANCE = ("variance", "variance-strict")
OF_EVERY_COMPONENT = ("shrinkage", "difference")
Rule: TypeAlias = RuleName | Sequence[int]
LEADING = 10
VARIANCE_SHARE = 0.5
ALPHA = 0.05
_OF_A_GLOBAL_FACTOR = 0.8  # R²
PcaGroup: TypeAlias = Literal["both", "case", "control"]


class Combination(NamedTuple):
    weights: Floats  # (P, k), unit length, zero for components left out
    fell_back: Bools  # (P,) nothing qualified, so the best candidate was taken
    separated: Bools  # (P,) the weights are Firth's


def combine_components(
    eigenvalues: Floats,
    scores: Floats,
    labels: Bools,
    rule: Rule,
    *,
    share: float = 1,
    paired: bool = False,
    has_global_factor: bool = False,
) -> Combination:
    """Weights of the components, given training scores (m, k) and labels (P, m).

    Cases score higher. Shrinkage weights PC j by d_j / (l_j + l_1), for the group difference d
    and the eigenvalue l. Weights of d_j give the difference between the groups' means.
    Every other rule selects components and fits a logistic regression.
    The eigenvalues are a `share` of all the variance. `paired` scores are centred within each
    person, so that every difference is there twice, which the tests allow for.
    """
    candidates = candidate_components(eigenvalues, rule, share)
    if has_global_factor and rule in (*BY_VARIANCE, "scree") and len(eigenvalues) > 1:
        # It can hold nearly all of the variance, so the rule is of what it leaves.
        rest = eigenvalues[1:]
        share_of_rest = rest.sum() / (eigenvalues.sum() / share - eigenvalues[0])
        candidates = np.append(True, candidate_components(rest, rule, share_of_rest))
    scores = scores[:, : len(candidates)]
    difference, t = student_t(scores, labels)
    fell_back, separated = np.zeros((2, len(labels)), dtype=bool)
    if rule == "shrinkage":
        weights = difference / (eigenvalues + eigenvalues[0])
    elif rule == "difference":
        weights = difference.copy()
    else:
        selected = _qualifying(scores, labels, t, candidates, rule, paired=paired)
        empty = selected.sum(axis=1) == 0
        selected[empty, np.abs(t[empty]).argmax(axis=1)] = True
        if rule != "best":
            fell_back = empty
        weights, separated = _logistic_weights(scores, labels, selected)
    weights[~weights.any(axis=1), 0] = 1
    weights *= np.where((weights * difference).sum(axis=1, keepdims=True) < 0, -1, 1)
    weights /= np.linalg.norm(weights, axis=1, keepdims=True)
    return Combination(weights, fell_back, separated)


def candidate_components(eigenvalues: Floats, rule: Rule, share: float) -> Bools:
    """Which of the leading components a rule may use; the last one is True."""
    if not isinstance(rule, str):
        if max(rule) > len(eigenvalues):
            raise CannotFitError(
                f"components names PC{max(rule)}, but a fit has only {len(eigenvalues)}"
            )
        return np.isin(np.arange(1, max(rule) + 1), rule)
    if rule in BY_VARIANCE:
        half = VARIANCE_SHARE * eigenvalues.sum() / share
        within = int(np.searchsorted(eigenvalues.cumsum(), half))
        count = min(within + 1, len(eigenvalues)) if rule == "variance" else max(1, within)
    elif rule == "scree":
        # Cattell's elbow: the eigenvalue farthest below the line from the first to the last.
        chord = np.linspace(eigenvalues[0], eigenvalues[-1], len(eigenvalues))
        count = max(1, int(np.argmax(chord - eigenvalues)))
    else:
        count = len(eigenvalues) if rule in OF_EVERY_COMPONENT else min(LEADING, len(eigenvalues))
    return np.ones(count, dtype=bool)


def _qualifying(
    scores: Floats, labels: Bools, t: Floats, candidates: Bools, rule: Rule, *, paired: bool
) -> Bools:
    """(P, k) the candidates that pass the rule's test, of which there may be none."""
    copies = 2 if paired else 1
    if rule in (*BY_VARIANCE, "significant"):
        degrees = len(scores) / 2 - 1 if paired else len(scores) - 2
        return candidates & (np.abs(t) > np.sqrt(copies) * stdtrit(degrees, 1 - ALPHA / 2))
    if rule == "aic":
        return forward_stepwise(scores, labels, 2 * copies).selected
    if rule == "aic-all":
        return best_subsets(scores, labels, 2 * copies)
    if rule == "best":
        return np.zeros(t.shape, dtype=bool)
    return np.broadcast_to(candidates, t.shape).copy()


def _logistic_weights(scores: Floats, labels: Bools, selected: Bools) -> tuple[Floats, Bools]:
    """Slopes (P, k) of the selected components, and which sets of labels (P,) they separate."""
    weights = selected.astype(np.float64)
    separated = np.zeros(len(labels), dtype=bool)
    sizes = selected.sum(axis=1)
    for size in set(sizes.tolist()) - {1}:
        rows = sizes == size
        fits = fit_logistic(gathered(scores, selected[rows]), labels[rows])
        weights[selected & rows[:, np.newaxis]] = fits.slopes.ravel()
        separated[rows] = fits.separated
    return weights, separated


def is_a_global_factor(rows: Floats, levels: Floats) -> bool:
    """Whether the first component of rows (n, k) is little else than each scan's level (n,)."""
    first = principal_components(rows, np.arange(len(rows))).scores[:, 0]
    return pearson(first, levels).value ** 2 > _OF_A_GLOBAL_FACTOR


@dataclass(frozen=True)
class SsmFit:
    rows: Ints  # the scans that were centred and decomposed
    components: Components
    combination: Combination

    @property
    def scores(self) -> Floats:
        """(P, n) scores of every scan, for each set of labels."""
        weights = self.combination.weights
        return weights @ self.components.scores[:, : weights.shape[1]].T

    @property
    def patterns(self) -> Floats:
        """(P, k) the unit-length pattern of each set of labels."""
        weights = self.combination.weights
        return weights @ self.components.axes[:, : weights.shape[1]].T

    @property
    def weights(self) -> Floats:
        """(k,) the pattern of the first set of labels."""
        return self.patterns[0]


@dataclass(frozen=True)
class Ssm:
    """Centring, PCA and the choice of components, for rows (n, k)."""

    rows: Floats
    rule: Rule = "variance"
    pca_on: PcaGroup = "both"
    share: float = 1  # of the scans' variance that the rows hold
    paired: bool = False
    has_global_factor: bool = False  # as its first component, since the scans keep their gain

    def fit(self, labels: Ints, train: Ints) -> SsmFit:
        """`labels` is (n,), or (P, n) when the PCA is of both groups. 1 marks a case."""
        case = np.atleast_2d(labels)[:, train] == 1
        decomposed = train
        if self.pca_on == "case":
            decomposed = train[case[0]]
        elif self.pca_on == "control":
            decomposed = train[~case[0]]
        components = principal_components(self.rows, decomposed)
        combination = combine_components(
            components.eigenvalues,
            components.scores[train],
            case,
            self.rule,
            share=self.share,
            paired=self.paired,
            has_global_factor=self.has_global_factor,
        )
        return SsmFit(decomposed, components, combination)

    def __call__(self, labels: Ints, train: Ints, test: Ints) -> FoldScores:
        scores = self.fit(labels, train).scores[0]
        return FoldScores(scores[train], scores[test])

    def permuted(self, labels: Ints, train: Ints, test: Ints) -> Floats:
        """(P, len(test)) scores for P sets of labels, which share the PCA where they can."""
        if self.pca_on != "both":
            return np.array([self(labelling, train, test).test for labelling in labels])
        fit = self.fit(labels, train)
        weights = fit.combination.weights
        return weights @ fit.components.scores[test, : weights.shape[1]].T


@dataclass(frozen=True, kw_only=True)
class SingleComponent(Ssm):
    """One PC of one group alone, where no second group gives it a direction.

    Its sign makes its scores agree with `like`, the scores (n,) of a fit to everyone.
    """

    like: Floats | None = None

    def fit(self, labels: Ints, train: Ints) -> SsmFit:
        components = principal_components(self.rows, train)
        candidates = candidate_components(components.eigenvalues, self.rule, 1)
        weights = candidates[np.newaxis].astype(float)
        scores = components.scores[train, len(candidates) - 1]
        if self.like is not None and self.like[train] @ scores < 0:
            weights = -weights
        never = np.zeros(1, dtype=bool)
        return SsmFit(train, components, Combination(weights, never, never))
