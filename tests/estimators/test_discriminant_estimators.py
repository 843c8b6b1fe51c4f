import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_estimator

from bidsssm.estimators.discriminant.estimators import (
    PCALogisticPattern,
    PCASVMPattern,
    SVMPattern,
)

each_estimator = pytest.mark.parametrize("make", [PCALogisticPattern, PCASVMPattern, SVMPattern])


def cohort(n_controls, n_cases, effect, seed):
    labels = np.repeat(["HC", "PD"], [n_controls, n_cases])
    scans = 100 + 10 * np.arange(30) + np.random.default_rng(seed).normal(size=(len(labels), 30))
    scans[labels == "PD", 10:14] += effect
    return scans, labels


@each_estimator
def test_scikit_learns_checks_pass(make):
    # The checks use one or two features, of which normalising leaves nothing.
    model = make(normalise=False, n_inner_folds=3)
    exempt = {"check_classifiers_train": "calibration moves the boundary, as it does for SVC"}
    check_estimator(model, expected_failed_checks=exempt, on_skip=None)


def test_decisions_and_predictions_are_those_of_an_svc():
    scans, labels = cohort(30, 20, 1, seed=0)
    new = cohort(50, 50, 1, seed=1)[0]
    model = SVMPattern(costs=[64]).fit(scans, labels)
    scans, plain_new = (normalize(x - x.mean(axis=1, keepdims=True)) for x in (scans, new))
    centre = scans.mean(axis=0)
    cost = 64 / ((scans - centre) ** 2).sum()
    plain = SVC(C=cost, kernel="linear", class_weight="balanced", tol=1e-8)
    plain.fit(scans - centre, labels)
    expected = plain.decision_function(plain_new - centre)
    np.testing.assert_allclose(model.decision_function(new), expected, atol=1e-4)
    np.testing.assert_array_equal(model.predict(new), plain.predict(plain_new - centre))


@each_estimator
def test_new_scans_are_classified_whatever_their_scale_and_offset(make):
    model = make().fit(*cohort(30, 20, 3, seed=0))
    scans, labels = cohort(50, 50, 3, seed=1)
    assert model.score(scans, labels) > 0.9
    np.testing.assert_allclose(model.transform(400 * scans + 7), model.transform(scans), atol=1e-12)


@each_estimator
def test_probabilities_assume_equal_priors_whatever_was_recruited(make):
    model = make().fit(*cohort(160, 40, 0.8, seed=0))
    scans, labels = cohort(1000, 1000, 0.8, seed=1)
    probability = model.predict_proba(scans)[:, 1]
    assert probability.mean() == pytest.approx(0.5, abs=0.05)
    high = probability > 0.6
    assert np.mean(labels[high] == "PD") == pytest.approx(probability[high].mean(), abs=0.08)


def test_groups_keep_repeat_scans_from_making_noise_look_certain():
    scans, labels = cohort(12, 12, 0, seed=0)
    rows = np.tile(np.arange(24), 3)
    doubt = [
        SVMPattern().fit(scans[rows], labels[rows], groups).predict_proba(scans).min(axis=1).mean()
        for groups in (None, rows)
    ]
    assert doubt[0] < doubt[1] / 2


def test_scores_feed_the_next_step_of_a_pipeline():
    pipeline = make_pipeline(PCASVMPattern(), LogisticRegression(C=1e8))
    assert pipeline.fit(*cohort(20, 20, 3, seed=0)).score(*cohort(50, 50, 3, seed=1)) > 0.9


@pytest.mark.parametrize(
    ("model", "named"),
    [
        (SVMPattern(costs=[0]), "costs"),
        (PCASVMPattern(n_components=[2.5]), "n_components"),
        (PCALogisticPattern(penalties=[1]), "penalties"),
        (PCALogisticPattern(l1_ratios=[]), "l1_ratios"),
    ],
)
def test_an_impossible_grid_is_refused_by_name(model, named):
    with pytest.raises(ValueError, match=named):
        model.fit(*cohort(10, 10, 1, seed=0))
