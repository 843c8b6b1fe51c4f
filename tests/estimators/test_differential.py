from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bidsssm.estimators.discriminant.paths import svm
from bidsssm.estimators.discriminant.second_stage import class_performance, fit_second_stage
from bidsssm.estimators.discriminant.tuning import Discriminant
from bidsssm.estimators.discriminant.two_stages import TwoStages
from bidsssm.estimators.resampling import splits, stratified_folds
from bidsssm.estimators.statistics import UNDECIDED, decide, rv_coefficient
from bidsssm.estimators.types import FoldScores
from bidsssm.validation.classes import Classes
from bidsssm.validation.folds import cross_validate
from bidsssm.validation.task import Task


def cohort(sizes, effect, seed=0, p=150):
    """Controls, and diseases that share half of their topography."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    means = np.zeros((len(sizes), p))
    means[1:, : len(sizes)] = effect * np.eye(len(sizes))[1:]
    means[1:, 0] = effect
    return means[labels] + np.random.default_rng(seed).normal(size=(len(labels), p)), labels


def first_stages(scans, labels):
    return [Discriminant(scans, np.arange(len(scans)), svm(), 3)] * labels.max()


def folds_of(labels, n_folds=5, n_repeats=1):
    return stratified_folds(labels, np.arange(len(labels)), n_folds, n_repeats, 0)


def plain_probabilities(scores, labels, new):
    regression = LogisticRegression(C=4, class_weight="balanced", tol=1e-10, max_iter=1000)
    fit, classes = make_pipeline(StandardScaler(), regression).fit(scores, labels), labels.max() + 1
    balanced = 1 / np.bincount(labels)[labels]
    loss = log_loss(labels, fit.predict_proba(scores), sample_weight=balanced)
    ratio = 2 * len(labels) * (np.log(classes) - loss)
    shrinkage = 1 / (1 + (4.5 * scores.shape[1] * (classes - 1) / ratio) ** 2)
    return softmax(shrinkage * fit.predict_log_proba(new), axis=1)


def validate_differential(procedures, labels, folds):
    rows, count = np.arange(len(labels)), len(procedures)
    groups = tuple(map(str, range(count + 1)))
    target = Classes(
        rows=rows,
        values=labels,
        participants=rows,
        families=rows,
        fitted=rows >= 0,
        groups=groups,
        threshold=0.75,
        priors=None,
    )
    said = cross_validate(Task(lambda _: TwoStages(procedures), rows[:, None], target), folds)[
        "score"
    ]
    scores = said[..., :count]
    return SimpleNamespace(
        scores=scores,
        probabilities=said[..., count:],
        second_stage=fit_second_stage(scores, labels),
    )


def test_both_stages_equal_plainly_nested_loops():
    scans, labels = cohort([14, 10, 12], 3)
    fold = folds_of(labels)[0]

    def mean_difference(case, train, test):
        pattern = scans[train][case[train] == 1].mean(0) - scans[train][case[train] == 0].mean(0)
        return FoldScores(scans[train] @ pattern, scans[test] @ pattern)

    def scores(train, test):
        means = np.array([scans[train][labels[train] == group].mean(0) for group in range(3)])
        return scans[test] @ (means[1:] - means[0]).T

    found = validate_differential([mean_difference] * 2, labels, fold[np.newaxis])

    for train, test in splits(fold):
        inner = np.empty((len(train), 2))
        for fitted, left_out in splits(fold[train]):
            inner[left_out] = scores(train[fitted], train[left_out])
        expected = plain_probabilities(inner, labels[train], scores(train, test))
        np.testing.assert_allclose(found.scores[0, test], scores(train, test))
        np.testing.assert_allclose(found.probabilities[0, test], expected, atol=1e-6)


def test_three_planted_diseases_are_told_apart_in_new_scans():
    scans, labels = cohort([25, 20, 15, 20], 6)
    procedures = first_stages(scans, labels)
    found = validate_differential(procedures, labels, folds_of(labels, 5, 2))
    assert class_performance(decide(found.probabilities), labels).sensitivity.min() > 0.7

    new_scans, new_labels = cohort([50] * 4, 6, seed=1)
    new_scores = []
    for disease, procedure in enumerate(procedures, start=1):
        train = np.flatnonzero(np.isin(labels, [0, disease]))
        pattern = procedure.fit((labels == disease).astype(int), train).weights
        new_scores.append((new_scans - scans[train].mean(axis=0)) @ pattern)
    decisions = decide(found.second_stage.probabilities(np.transpose(new_scores)))
    assert np.mean(decisions == new_labels) > 0.8


def test_shuffled_labels_are_at_chance_and_mostly_indeterminate():
    scans, labels = cohort([20, 20, 20], 4)
    rng, accuracy, undecided = np.random.default_rng(0), [], []
    for _ in range(30):
        shuffled = rng.permutation(labels)
        found = validate_differential(first_stages(scans, labels), shuffled, folds_of(shuffled))
        accuracy.append(np.mean(found.probabilities.argmax(axis=-1) == shuffled))
        undecided.append(np.mean(decide(found.probabilities) == UNDECIDED))
    assert np.mean(accuracy) == pytest.approx(1 / 3, abs=0.04)
    assert np.mean(undecided) > 0.9


def test_a_folds_own_labels_do_not_reach_its_probabilities():
    scans, labels = cohort([15, 15, 15], 3)
    folds, procedures = folds_of(labels), first_stages(scans, labels)
    out = folds[0] == 2
    before, after = (
        validate_differential(procedures, given, folds).probabilities[0]
        for given in (labels, np.where(out, (labels + 1) % 3, labels))
    )
    np.testing.assert_array_equal(after[out], before[out])
    assert not np.allclose(after[~out], before[~out])


def test_four_participants_in_a_class_suffice_and_three_are_refused():
    scans, labels = cohort([12, 12, 4], 3)
    found = validate_differential(first_stages(scans, labels), labels, folds_of(labels, 10))
    np.testing.assert_allclose(found.probabilities.sum(axis=-1), 1)
    scans, labels = scans[:-1], labels[:-1]
    with pytest.raises(ValueError, match="at least 4 folds"):
        validate_differential(first_stages(scans, labels), labels, folds_of(labels, 10))


@pytest.mark.parametrize("prevalence", [None, np.array([0.7, 0.2, 0.1])])
def test_probabilities_follow_bayes_rule_and_ignore_recruitment(prevalence):
    rng = np.random.default_rng(0)
    means = np.array([[0, 0], [2, 1], [1, 2]])
    labels = np.repeat([0, 1, 2], [2000, 12000, 4000])
    scores = means[labels] + rng.normal(size=(len(labels), 2))
    log_priors = 0 if prevalence is None else np.log(prevalence)
    truth = softmax(scores @ means.T - (means**2).sum(axis=1) / 2 + log_priors, axis=1)
    found = fit_second_stage(scores, labels, prevalence).probabilities(scores)
    np.testing.assert_allclose(found, truth, atol=0.04)


def test_repeats_add_no_confidence_even_to_separable_classes():
    labels = np.repeat([0, 1, 2], 5)
    scores = np.eye(3)[labels, 1:]
    once, tenfold = (fit_second_stage(each, labels) for each in (scores, np.stack([scores] * 10)))
    np.testing.assert_allclose(tenfold.weights, once.weights)
    assert 0.9 < once.probabilities(scores).max() < 0.99


def test_a_decision_needs_to_reach_the_threshold():
    probabilities = np.array([[0.25, 0.75, 0], [0.74, 0.26, 0], [0.1, 0.1, 0.8], [np.nan] * 3])
    assert decide(probabilities).tolist() == [1, UNDECIDED, 2, UNDECIDED]


def test_performance_matches_a_table_worked_by_hand():
    labels = np.array([0, 0, 0, 0, 1, 1, 2, 2])
    decisions = np.array([0, 0, 1, UNDECIDED, 1, 1, 1, UNDECIDED])
    equal = class_performance(np.stack([decisions] * 2), labels)
    assert equal.confusion.tolist() == [[2, 1, 0, 1], [0, 2, 0, 0], [0, 1, 0, 1]]
    np.testing.assert_allclose(equal.sensitivity, [0.5, 1, 0])
    np.testing.assert_allclose(equal.specificity, [1, 0.625, 1])
    np.testing.assert_allclose(equal.predictive_value, [1, 1 / 1.75, np.nan])
    np.testing.assert_allclose(equal.indeterminate, [0.25, 0, 0.5])
    rare = class_performance(decisions, labels, np.array([0.8, 0.1, 0.1]))
    assert rare.predictive_value[1] == pytest.approx(0.1 / (0.2 + 0.1 + 0.05))


def test_rv_is_r_squared_for_single_scores_and_ignores_rotation():
    rng = np.random.default_rng(0)
    first = rng.normal(size=(30, 2))
    second = first + rng.normal(size=(30, 2))
    r = np.corrcoef(first[:, 0], second[:, 0])[0, 1]
    assert rv_coefficient(first[:, 0], second[:, 0]) == pytest.approx(r**2)
    assert rv_coefficient(first, first @ [[3, 4], [-4, 3]] + 7) == pytest.approx(1)
