"""From expression scores to class probabilities, decisions and their accuracy."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from bidsssm.estimators.statistics import UNDECIDED
from bidsssm.estimators.types import Bools, Floats, Ints

_RIDGE = 0.25
_CHANCE_PER_DEGREE = 4.5  # set on simulated cohorts of three groups of 20


@dataclass(frozen=True)
class SecondStage:
    """The probabilities of k classes from d expression scores: softmax(weights @ s + offsets)."""

    weights: Floats  # (k, d)
    offsets: Floats  # (k,)

    def probabilities(self, scores: Floats) -> Floats:
        """(..., d) scores to (..., k) probabilities."""
        return softmax(scores @ self.weights.T + self.offsets, axis=-1)


def fit_second_stage(
    scores: Floats, labels: Ints, prevalence: Floats | None = None, *, by_svm: bool = False
) -> SecondStage:
    """Multinomial logistic regression on out-of-fold scores, (n, d) or (repeats, n, d).

    `labels` (n,) are 0 to k - 1. Classes weigh the same, so priors are equal unless `prevalence`
    (k,) gives others. Repeats share their scan's weight: their average would be less noisy than
    a new scan's score. Weights on the standardised scores have a normal prior of SD 2, which
    keeps separable classes finite. The log-odds then shrink by L² / (L² + (4.5 df)²), for the
    likelihood ratio statistic L, since a weak fit is partly luck (after van Houwelingen and
    le Cessie 1990).
    With `by_svm`, the paper's linear SVM tells the diseases from each other.
    """
    counts = np.bincount(labels)
    if len(counts) < 2 or not counts.all():
        raise ValueError(f"Every class needs scans, but the counts are {counts.tolist()}.")
    if not np.isfinite(scores).all():
        raise ValueError("The expression scores are not all finite.")
    rows = scores.reshape(-1, scores.shape[-1])
    classes = np.broadcast_to(labels, scores.shape[:-1]).ravel()
    mean = rows.mean(axis=0)
    spread = rows.std(axis=0)
    spread[np.ptp(rows, axis=0) == 0] = np.inf
    weight = len(labels) / (len(counts) * np.bincount(classes)[classes])
    slopes, intercepts = _multinomial((rows - mean) / spread, classes, weight, len(counts))
    if by_svm:
        is_ill = classes > 0
        repeats = len(rows) // len(labels)
        planes = _svm_planes((rows[is_ill] - mean) / spread, classes[is_ill], repeats)
        slopes[1:] = slopes[1:].mean(axis=0) + planes[:, :-1]
        intercepts[1:] = intercepts[1:].mean() + planes[:, -1]
    weights = slopes / spread
    offsets = intercepts - weights @ mean
    right = log_softmax(rows @ weights.T + offsets, axis=1)[np.arange(len(rows)), classes]
    likelihood_ratio = max(0, 2 * weight @ (right + np.log(len(counts))))
    degrees = rows.shape[1] * (len(counts) - 1)
    shrinkage = likelihood_ratio**2 / (likelihood_ratio**2 + (_CHANCE_PER_DEGREE * degrees) ** 2)
    offsets = shrinkage * offsets + np.log(_priors(prevalence, len(counts)))
    return SecondStage(shrinkage * weights, offsets - offsets.mean())


def linear_svm(rows: Floats, is_case: Bools, cost: float = 1) -> Floats:
    """(d + 1,) the slopes and then the intercept, for standardised rows (m, d)."""
    with config_context(assume_finite=True, skip_parameter_validation=True):
        fit = SVC(kernel="linear", C=cost, tol=1e-6).fit(rows, is_case)
    return np.append(fit.coef_[0], fit.intercept_)


def _svm_planes(rows: Floats, diseases: Ints, repeats: int) -> Floats:
    """(k - 1, d + 1) an SVM of each disease against the others, scaled to give log-odds."""
    names, disease = np.unique(diseases, return_inverse=True)
    planes = np.array([linear_svm(rows, diseases == name, 1 / repeats) for name in names])
    planes -= planes.mean(axis=0)
    decisions = rows @ planes[:, :-1].T + planes[:, -1]

    def loss(scale: float) -> float:
        right = log_softmax(scale * decisions, axis=1)[np.arange(len(rows)), disease]
        return float(_RIDGE / 2 * scale**2 * (planes[:, :-1] ** 2).sum() - right.sum() / repeats)

    return minimize_scalar(loss, bounds=(1e-3, 20), method="bounded").x * planes


def _multinomial(
    rows: Floats, classes: Ints, weight: Floats, n_classes: int
) -> tuple[Floats, Floats]:
    """Slopes (k, d) and intercepts (k,) of a ridge logistic regression on weighted rows (m, d)."""
    # With two classes scikit-learn fits the one difference of their weights, of twice the variance.
    cost = (2 if n_classes == 2 else 1) / _RIDGE
    fit = LogisticRegression(C=cost, solver="newton-cholesky", tol=1e-8)
    with config_context(assume_finite=True, skip_parameter_validation=True):
        fit.fit(rows, classes, sample_weight=weight)
    halves = np.array([-0.5, 0.5]) if n_classes == 2 else np.ones(n_classes)
    return halves[:, np.newaxis] * fit.coef_, halves * fit.intercept_


@dataclass(frozen=True)
class ClassPerformance:
    """Each class against the rest. An indeterminate scan is a miss, and is no false alarm."""

    confusion: Floats  # (k, k + 1) scans per repeat: true class by decision, indeterminate last
    sensitivity: Floats  # (k,) share of the class that was given its name
    specificity: Floats  # (k,) share of the others, mixed by the priors, that was not
    predictive_value: Floats  # (k,) under the priors; NaN for a class that was never named
    indeterminate: Floats  # (k,) share of the class


def class_performance(
    decisions: Ints, labels: Ints, prevalence: Floats | None = None
) -> ClassPerformance:
    """Judge decisions, (n,) or (repeats, n), against `labels` (n,), which are 0 to k - 1.

    The predictive value of class j is p_j P(j | j) / sum_i p_i P(j | i), with equal priors p
    unless `prevalence` (k,) is given, so that it does not depend on who was recruited.
    """
    counts = np.bincount(labels)
    if not counts.all() or decisions.max() >= len(counts):
        raise ValueError(f"Every class needs scans, but the counts are {counts.tolist()}.")
    priors = _priors(prevalence, len(counts))
    repeats = np.atleast_2d(decisions)
    confusion = np.zeros((len(counts), len(counts) + 1))
    np.add.at(confusion, (labels, np.where(repeats == UNDECIDED, len(counts), repeats)), 1)
    confusion /= len(repeats)
    rates = confusion / counts[:, np.newaxis]
    joint = priors[:, np.newaxis] * rates[:, :-1]
    right = np.diag(joint)
    named = joint.sum(axis=0)
    return ClassPerformance(
        confusion=confusion,
        sensitivity=np.diag(rates).copy(),
        specificity=1 - (named - right) / (1 - priors),
        predictive_value=right / np.where(named > 0, named, np.nan),
        indeterminate=rates[:, -1],
    )


def _priors(prevalence: Floats | None, n_classes: int) -> Floats:
    shares = np.ones(n_classes) if prevalence is None else np.asarray(prevalence, dtype=float)
    if shares.shape != (n_classes,) or not (np.isfinite(shares) & (shares > 0)).all():
        raise ValueError(f"prevalence must be {n_classes} positive numbers, not {prevalence}.")
    return shares / shares.sum()
